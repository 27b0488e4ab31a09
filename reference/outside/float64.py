"""Runs a model of `transformers` with every step in float64."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy


class _Widened(torch.overrides.TorchFunctionMode):
    """Norms, RoPE and routers ask for float32 whatever the model's type, and get float64 here.

    So the formulas stay those of `transformers`. Any narrower result is an error, so that a new
    version cannot quietly round the reference.
    """

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        def widen(value: object) -> object:
            return torch.float64 if value is torch.float32 else value

        if function is torch.Tensor.float:
            function = torch.Tensor.double
        keywords = {key: widen(value) for key, value in (kwargs or {}).items()}
        result = function(*map(widen, args), **keywords)
        is_float = isinstance(result, torch.Tensor) and result.is_floating_point()
        if is_float and result.dtype != torch.float64:
            raise TypeError(f"{function} gave {result.dtype}")
        return result


@contextmanager
def _only_float64() -> Iterator[None]:
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widened():
            yield
    finally:
        torch.set_default_dtype(usual)


def _load(folder: Path | str, *, has_head: bool = True) -> torch.nn.Module:
    auto: Any = transformers.AutoModelForCausalLM if has_head else transformers.AutoModel
    has_sinks = transformers.AutoConfig.from_pretrained(folder).model_type == "gpt_oss"
    loaded: Any = auto.from_pretrained(
        folder,
        dtype=torch.float64,
        attn_implementation="eager" if has_sinks else "sdpa",
        experts_implementation="eager",
        output_loading_info=True,
    )
    model, report = loaded
    if report["missing_keys"] or report["unexpected_keys"]:
        raise ValueError(f"{folder} does not fit its configuration: {report}")
    # Its frequencies were rounded while loading.
    if rotary := getattr(model.base_model, "rotary_emb", None):
        with _only_float64():
            model.base_model.rotary_emb = type(rotary)(model.config)
    return cast(torch.nn.Module, model.double())


def reference_logits(folder: Path | str, tokens: Sequence[int]) -> NDArray[np.float64]:
    model = _load(folder)
    with torch.no_grad(), _only_float64():
        return np.asarray(model(torch.tensor([tokens]), use_cache=False).logits[0])


def reference_states(
    folder: Path | str, inputs: Sequence[Sequence[int]]
) -> list[NDArray[np.float64]]:
    """An encoder's last hidden states, for each input by itself."""
    model = _load(folder, has_head=False)
    with torch.no_grad(), _only_float64():
        return [np.asarray(model(torch.tensor([ids])).last_hidden_state[0]) for ids in inputs]


def reference_gradients(
    folder: Path | str, sequences: Sequence[Sequence[int]], scale: float
) -> tuple[float, dict[str, NDArray[np.float64]]]:
    """`scale` times the summed loss of next tokens, and autograd's gradients by parameter."""
    model = _load(folder)
    with _only_float64():
        loss = torch.zeros(())
        for sequence in map(torch.tensor, sequences):
            logits = model(sequence[None], use_cache=False).logits[0, :-1]
            loss = loss + scale * cross_entropy(logits, sequence[1:], reduction="sum")
        names, parameters = zip(*model.named_parameters(), strict=True)
        gradients = torch.autograd.grad(loss, parameters)
    return loss.item(), dict(zip(names, map(np.asarray, gradients), strict=True))
