"""Folders with FP8 weights, against torch's `weight.float() * scale`."""

import json
from pathlib import Path

import gguf
import pytest
import torch
from program import complaint, lockstep, logits_digest
from safetensors.torch import save_file

from outside.checkpoint import random_weights, write_checkpoint
from outside.models import MODELS

# Blocks of 128 are partial in both directions, and 192 rows would also divide evenly in two.
CONFIG = MODELS["llama"] | {"hidden_size": 160, "intermediate_size": 192, "num_hidden_layers": 1}
UP = "model.layers.0.mlp.up_proj.weight"
E4M3 = torch.float8_e4m3fn


def random_codes(shape, dtype):
    """Every finite code, subnormals and both zeros included."""
    codes = torch.arange(256, dtype=torch.uint8)
    finite = codes[codes.view(dtype).float().isfinite()]
    return finite[torch.randint(len(finite), shape)].view(dtype)


def random_scales(shape, dtype):
    """As they are stored, and as floats."""
    if dtype in (torch.uint8, torch.float8_e8m0fnu):
        stored = torch.randint(110, 120, shape, dtype=torch.uint8)
        stored.view(-1)[0] = 0  # 2^-127, which makes subnormal weights.
        return stored.view(dtype), stored.view(torch.float8_e8m0fnu).float()
    stored = (torch.rand(shape) / 2000).to(dtype)
    return stored, stored.float()


def quantised(config, block, codes=E4M3, scales=torch.float32, suffix="_scale_inv"):
    """The stored tensors, and the weights that they stand for. No block means a scalar scale."""
    torch.manual_seed(0)
    plain = {name: torch.from_numpy(values) for name, values in random_weights(config).items()}
    stored = dict(plain)
    for name in filter(lambda name: name.endswith("_proj.weight"), list(plain)):
        rows, columns = plain[name].shape
        grid = (-(-rows // block[0]), -(-columns // block[1])) if block else ()
        stored[name] = random_codes((rows, columns), codes)
        stored[name + suffix], factors = random_scales(grid, scales)
        if block:
            factors = factors[torch.arange(rows) // block[0]][:, torch.arange(columns) // block[1]]
        plain[name] = stored[name].float() * factors
    return stored, plain


def write(tensors, config=CONFIG, name="fp8", **quantization):
    folder = Path(name)
    folder.mkdir()
    stated = {"quantization_config": {"quant_method": "fp8"} | quantization}
    (folder / "config.json").write_text(json.dumps(stated | config))
    save_file(tensors, folder / "model.safetensors")
    return folder


def converted_bytes(folder):
    assert "not used" not in lockstep("convert", "-m", folder, "-o", "model.gguf").stderr
    return {one.name: one.data.tobytes() for one in gguf.GGUFReader("model.gguf").tensors}


def plain_folder(weights, config=CONFIG):
    return write_checkpoint(Path("plain"), config, {k: v.numpy() for k, v in weights.items()})


@pytest.mark.parametrize(
    ("storage", "stated"),
    [
        ({"block": (128, 128)}, {"weight_block_size": [128, 128], "fmt": "e4m3"}),
        ({"block": (128, 128), "scales": torch.bfloat16}, {}),
        ({"block": (7, 48), "scales": torch.float16}, {"weight_block_size": [7, 48]}),
        ({"block": (128, 128), "scales": torch.float8_e8m0fnu}, {"scale_fmt": "ue8m0"}),
        ({"block": (1, 32), "scales": torch.uint8}, {"quant_method": "mxfp8"}),
        ({"block": (128, 128), "codes": torch.float8_e5m2}, {"fmt": "e5m2"}),
        ({"block": None, "scales": torch.bfloat16}, {"weight_block_size": None}),
        ({"block": (1, 999)}, {"weight_block_size": None}),
        ({"block": (1, 999), "suffix": "_scale"}, {"quant_method": "fbgemm_fp8"}),
    ],
    ids=str,
)
def test_weights_have_the_bits_that_torch_gives(storage, stated):
    stored, plain = quantised(CONFIG, **storage)
    assert converted_bytes(write(stored, **stated)) == converted_bytes(plain_folder(plain))


def test_transformers_dequantises_to_the_same_bits():
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    stored, plain = quantised(CONFIG, (16, 32))
    for name in filter(lambda name: f"{name}_scale_inv" in stored, plain):
        pair = {"weight": stored[name], "weight_scale_inv": stored[f"{name}_scale_inv"]}
        plain[name] = Fp8Dequantize(None).convert(pair)["weight"]
    folder = write(stored, weight_block_size=[16, 32])
    assert converted_bytes(folder) == converted_bytes(plain_folder(plain))


def stack_experts(stored, count):
    """As transformers 5 keeps them: one tensor for all the experts, with gate and up joined."""
    owner = "model.layers.0.mlp.experts"
    for suffix in ("", "_scale_inv"):
        gate, up, down = (
            torch.stack(
                [stored.pop(f"{owner}.{at}.{part}_proj.weight{suffix}") for at in range(count)]
            )
            for part in ("gate", "up", "down")
        )
        stored[f"{owner}.gate_up_proj{suffix}"] = torch.cat([gate, up], dim=1)
        stored[f"{owner}.down_proj{suffix}"] = down


@pytest.mark.parametrize("stacked", [False, True])
def test_experts_run_as_their_dequantised_weights(stacked):
    config = MODELS["qwen3moe"] | {
        "hidden_size": 96,
        "num_hidden_layers": 1,
        "moe_intermediate_size": 64,
    }
    stored, plain = quantised(config, (64, 40))
    if stacked:
        stack_experts(stored, config["num_experts"])
    folder = write(stored, config, weight_block_size=[64, 40])
    for flags in ([], ["--type", "q8_0"]):
        expected = logits_digest(plain_folder(plain, config), [1, 2, 3], *flags)
        assert logits_digest(folder, [1, 2, 3], *flags) == expected


def test_scales_may_lie_in_another_shard_and_those_of_activations_are_passed_over():
    stored, plain = quantised(CONFIG, (128, 128))
    stored[UP.replace("weight", "activation_scale")] = torch.ones(1)
    stored["model.position_ids"] = torch.arange(9)
    folder = write(stored, activation_scheme="static")
    (folder / "model.safetensors").unlink()
    files = {name: "b.safetensors" if "scale" in name else "a.safetensors" for name in stored}
    for file in set(files.values()):
        save_file({name: stored[name] for name in stored if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert converted_bytes(folder) == converted_bytes(plain_folder(plain))


@pytest.mark.parametrize(
    ("changes", "stated", "cause"),
    [
        ({f"{UP}_scale_inv": None}, {}, f"its scales, {UP}_scale_inv, are missing"),
        ({f"{UP}_scale_inv": torch.ones(5, 2)}, {}, "F32[5, 2] neither fit weight_block_size"),
        ({f"{UP}_scale_inv": torch.ones(192)}, {}, "F32[192] neither fit"),
        ({f"{UP}_scale_inv": torch.ones(2, 2).int()}, {}, "its scales have type I32"),
        ({f"{UP}_scale_inv": torch.full((2, 2), 3e38)}, {}, "times its scale is NaN or infinite"),
        ({UP: torch.full((192, 160), torch.nan).to(E4M3)}, {}, "times its scale is NaN"),
        ({UP: torch.zeros(192, 80, dtype=torch.int8)}, {}, "its type I8 is not FP8"),
        ({UP: torch.zeros(192).to(E4M3)}, {}, "F8_E4M3[192] is no matrix"),
        ({UP: torch.zeros(192, 160)}, {}, "up_proj.weight_scale_inv has no place"),
        ({}, {"weight_block_size": [128, 0]}, "weight_block_size: expected two positive"),
        ({}, {"quant_method": "compressed-tensors"}, "quantised with compressed-tensors"),
        ({}, {"config": CONFIG | {"quantization_config": None}}, "has no quantization_config"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_its_cause(changes, stated, cause):
    stored = quantised(CONFIG, (128, 128))[0] | changes
    folder = write({name: one for name, one in stored.items() if one is not None}, **stated)
    assert cause in complaint("logits", "-m", folder, "--tokens", "1,2")
