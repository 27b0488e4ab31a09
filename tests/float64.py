"""Models from `transformers` with every step in float64, and small random ones to run."""

from unittest import mock

import torch
import transformers
from transformers.models.llama import modeling_llama


def _rms_norm(self, x):
    return self.weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.variance_epsilon)


def _rotations(self, x, position_ids):
    width = self.config.head_dim
    exponents = torch.arange(0, width, 2, dtype=torch.float64) / width
    angles = position_ids[..., None] / self.config.rope_parameters["rope_theta"] ** exponents
    angles = torch.cat((angles, angles), dim=-1)
    return angles.cos(), angles.sin()


class OnlyFloat64(torch.overrides.TorchFunctionMode):
    """Fails at any narrower result, so that a new version cannot quietly round the reference."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_floating_point():
            assert result.dtype == torch.float64, f"{function} gave {result.dtype}"
        return result


def reference_logits(folder, tokens):
    """Llama's norm and RoPE are float32 whatever the model's type, and so is its eager softmax.

    The first two are replaced here. The third is avoided, since sdpa keeps its inputs' type.
    """
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float64, attn_implementation="sdpa"
    )
    with (
        mock.patch.object(modeling_llama.LlamaRMSNorm, "forward", _rms_norm),
        mock.patch.object(modeling_llama.LlamaRotaryEmbedding, "forward", _rotations),
        torch.no_grad(),
        OnlyFloat64(),
    ):
        return model(torch.tensor([tokens]), use_cache=False).logits[0].numpy()


def save_random_model(folder, config, dtype=torch.float32, **save_options):
    """Matrices have a variance of 1/width.

    With the default deviation of 0.02 attention is almost uniform, which hides a wrong RoPE, and
    the default scales of one and biases of zero hide a tensor that is never read.
    """
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(0)
    for module in model.modules():
        for name, tensor in module.named_parameters(recurse=False):
            if tensor.ndim == 2:
                stored_transposed = isinstance(module, transformers.Conv1D)
                mean, deviation = 0, tensor.shape[0 if stored_transposed else 1] ** -0.5
            else:
                mean, deviation = (0 if name == "bias" else 1), 0.25
            tensor.data.normal_(mean, deviation, generator=generator)
    model.to(dtype).save_pretrained(folder, **save_options)
