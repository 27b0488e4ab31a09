"""`gradients` against PyTorch's autograd in float64, and gradient cases as a user runs them."""

from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from program import (
    CHECK_FAILED,
    HELD,
    complaint,
    explain,
    finding,
    lockstep,
    lockstep_json,
    logits,
    random_tokens,
    results_of,
    token_list,
    write_cases,
)
from safetensors.numpy import load_file

from outside.checkpoint import write_checkpoint
from outside.float64 import reference_gradients
from outside.models import MODELS, VOCABULARY, WINDOW

LENGTH = WINDOW + 20
TOKENS = random_tokens(2 * LENGTH + 31, VOCABULARY)
SEQUENCES = [TOKENS[first : first + LENGTH] for first in range(0, len(TOKENS), LENGTH)]
# The limit that logits have against the same reference.
TOLERANCE = 2e-5
TINY = ("gradients", "-m", "synth:tiny", "--type", "f32")
CASE = {"name": "back", "model": "synth:tiny", "type": "f32", "sequences": [12, 7, 3]}


def gradients(model, *flags):
    words = ("gradients", "-m", model, "--tokens", token_list(TOKENS), "-c", LENGTH)
    printed = lockstep_json(*words, "--kv-type", "f32", "-o", "gradients.safetensors", *flags)
    return printed, load_file("gradients.safetensors")


def as_in_gguf(config, expected):
    """A llama's file pairs the adjacent rows of a head, where the folder pairs its halves."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    renamed = {}
    for name, values in expected.items():
        key = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if key is None:
            layer, head = name.split(".")[2], name.split(".")[4]
            key = f"blk.{layer}.attn_{head}.weight"
        renamed[key] = values
        if config["model_type"] in ("llama", "mistral") and key.split(".")[-2] in (
            "attn_q",
            "attn_k",
        ):
            width = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
            halves = values.reshape(-1, 2, width // 2, values.shape[-1])
            renamed[key] = halves.swapaxes(1, 2).reshape(values.shape)
    return renamed


@pytest.mark.parametrize("backend", ["cpu", "blas"])
@pytest.mark.parametrize("name", ["llama", "llama3", "llama-yarn", "mistral", "qwen2", "qwen3"])
def test_every_weight_has_autograds_gradient(name, backend):
    folder = write_checkpoint(Path("model"), MODELS[name])
    printed, found = gradients(folder, "--backend", backend, "--scale", 0.25)
    loss, expected = reference_gradients(folder, SEQUENCES, 0.25)
    expected = as_in_gguf(MODELS[name], expected)
    assert printed["loss"] == pytest.approx(loss, rel=1e-6)
    assert found.keys() == expected.keys()
    errors = {
        key: np.linalg.norm(found[key] - values) / np.linalg.norm(values)
        for key, values in expected.items()
    }
    print(f"{name} on {backend}: {len(errors)} weights, at worst {max(errors.values()):.2g}")
    assert all(error < TOLERANCE for error in errors.values()), errors


def test_the_loss_is_a_mean_by_default_and_that_of_the_logits():
    tokens = random_tokens(30)
    printed = lockstep_json(*TINY, "--tokens", token_list(tokens))
    rows = torch.from_numpy(logits("synth:tiny", tokens, "--type", "f32")).double()
    expected = torch.nn.functional.cross_entropy(rows[:-1], torch.tensor(tokens[1:]))
    assert printed["loss"] == pytest.approx(expected.item(), rel=2e-7)
    assert printed["scale"] == pytest.approx(1 / 29)


def test_no_setup_changes_the_gradients_of_cpu():
    def digest(*flags):
        return lockstep_json(*TINY, "-p", "The valley was measured.", "-c", 9, *flags)["digest"]

    usual = digest()
    assert digest("-t", 3, "--isa", "scalar") == usual
    assert digest("--devices", "cpu/cpu", "-sm", "row", "--poison", "on") == usual
    assert digest("--scale", 1) != usual


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("-m", "synth:tiny", "--type", "q4_0", "--tokens", "1,2"), "need float weights"),
        (("-m", "synth:tiny-gpt2", "--tokens", "1,2"), "layer_norm, which has no gradient rule"),
        (("-m", "synth:tiny-mixtral", "--tokens", "1,2"), "which has no gradient rule"),
        (("-m", "synth:tiny-lfm2", "--tokens", "1,2"), "recurrent layers have no gradients"),
        (("-m", "synth:tiny", "--tokens", "1"), "two tokens or more"),
        (("-m", "synth:tiny", "--tokens", "1,9999"), "outside the vocabulary"),
        (("-m", "synth:tiny", "--tokens", "1,2", "-b", 1), "sums over the batch"),
        (("-m", "synth:tiny", "--tokens", "1,2", "--scale", "nan"), "--scale"),
        (("-m", "synth:tiny", "--tokens", "1,2", "--scale", "1e60"), "past the range of F32"),
        (("-m", "synth:tiny", "--tokens", "1,2", "-ub", 1), "sums over the batch"),
        (("-m", "synth:tiny", "--tokens", "1,2", "-c", 1), "expected at least 2"),
    ],
)
def test_what_has_no_gradient_is_refused(words, cause):
    assert cause in complaint("gradients", *words)


def test_gradients_that_overflow_fail():
    words = ("-m", "synth:tiny", "--tokens", "1,2,3", "--scale", "1e38")
    assert "not finite" in lockstep("gradients", *words, status=CHECK_FAILED).stderr


def test_padding_brings_in_no_token_of_its_own():
    """Token 0 alone has a first component, and that makes its attention scores overflow."""
    lockstep("convert", "-m", "synth:tiny-mistral", "--type", "f32", "-o", "model.gguf")
    reader = gguf.GGUFReader("model.gguf", "r+")
    weights = {tensor.name: tensor.data for tensor in reader.tensors}
    weights["token_embd.weight"][1:, 0] = 0
    weights["blk.0.attn_q.weight"][:, 0] = weights["blk.0.attn_k.weight"][:, 0] = 1e25
    reader.data.flush()

    def finite(tokens, status):
        words = ("-m", "model.gguf", "--tokens", tokens, "-c", 4, "-o", "out.safetensors")
        lockstep("gradients", *words, status=status)
        return all(np.isfinite(values).all() for values in load_file("out.safetensors").values())

    assert finite("1,2,3,4,5,6", HELD)
    assert not finite("1,2,3,4,0,6", CHECK_FAILED)


@pytest.mark.parametrize(
    "case",
    [
        {"op": "softmax_back", "parameters": {"width": 2, "scale": 30}, "tokens": 1},
        {"op": "rms_norm_back", "parameters": {"width": 1, "epsilon": 0}},
        {"op": "broadcast_back", "parameters": {"broadcast": ["groups", "tokens"]}},
        {
            "op": "out_prod",
            "parameters": {"form": ["shared", "grouped"], "transposed": ["first", "second"]},
            "tokens": 2,
        },
    ],
)
def test_finite_differences_cover_groups_and_gradients_that_vanish(case):
    report = lockstep_json("run", write_cases(case, setups={"backend": "cpu", "batch": "all"}))
    for result in report["results"]:
        assert {"name": "derivative", "passed": True} in result["checks"]


def run_case(case, setups, **options):
    file = write_cases(CASE | case, setups=setups)
    return lockstep_json("run", file, "--out", "results", **options)


def test_a_batch_is_whole_sequences_and_for_weights_all_of_them():
    setups = {"backend": "cpu", "batch": [1, 25, "all"], "threads": 1}
    report = run_case({"gradients": ["activations", "weights"]}, setups)
    activations = results_of(report, case="back/activations")
    assert [result["setup"]["batch"] for result in activations] == [12, 24, 36]
    assert len({result["digest"] for result in activations}) == 1
    (weights,) = results_of(report, case="back/weights")
    assert weights["setup"]["batch"] == 36
    assert weights["gradients"]["derivative_error"] < 1e-7
    assert len({tuple(result["gradients"]["losses"]) for result in activations}) == 1


def test_a_librarys_gradient_drift_is_measured_by_layer(cblas):
    setups = {"backend": "blas", "blas-library": str(cblas("drifting")), "batch": [1, "all"]}
    case = {"gradients": "activations", "sequences": [9, 7]}
    alone, together = run_case(case, setups)["results"]
    assert alone["drift"]["differing"] == 0
    assert all(0 < layer["relative"] < 1e-2 for layer in together["drift"]["layers"])
    assert len(together["drift"]["layers"]) == 3


def test_a_rate_that_raises_the_loss_fails():
    case = {"gradients": "weights", "steps": 2, "learning_rate": 50}
    (result,) = run_case(case, None, status=CHECK_FAILED)["results"]
    assert "descent" in result["reason"]
    assert len(result["gradients"]["losses"]) == 3


def on_backward_products(library, gradients):
    setups = {"backend": "cpu", "batch": "all", "threads": 1}
    file = write_cases(CASE | {"gradients": gradients}, setups=setups)
    return (file, "--blas-library", library, "--b", "place=out_prod:blas", "--out", "why")


@pytest.mark.parametrize(
    ("gradients", "node", "sequence"),
    [("activations", "logits_back", 0), ("weights", "logits_weight_back", None)],
)
def test_explain_finds_rounding_in_a_backward_node(cblas, gradients, node, sequence):
    found = explain(*on_backward_products(cblas("threshold"), gradients))
    first = found["first"]
    assert (found["verdict"], first["node"], first["op"]) == ("rounding", node, "out_prod")
    assert first["sequence"] == sequence
    assert {source["op"] for source in found["sources"]} == {"out_prod"}
    assert "16 interleaved" in found["orders"]["b"]["words"]
    assert found["orders"]["a"]["confirmed"] and found["orders"]["b"]["confirmed"]
    assert found["trial"]["works"]
    assert "logits" not in finding(found, "Growth").split(" in ")[-1]
    assert Path("why/index.html").exists()
    assert found["reproducer"]["shows"]
    lockstep("run", "why/case.json")


def test_explain_finds_a_bug_in_a_backward_node(cblas):
    found = explain(
        *on_backward_products(cblas("dropped_tail"), "activations"), status=CHECK_FAILED
    )
    assert (found["verdict"], found["fault"]["node"]) == ("bug", "logits_back")


def test_bench_times_op_cases_against_a_copy():
    file = write_cases(
        {"name": "back", "op": "silu_back", "parameters": {"width": 10}, "tokens": 5}
    )
    printed = lockstep_json("bench", file, "-r", 1)
    (row,) = printed["ops"]
    assert (row["case"], row["bytes"]) == ("back", 3 * 50 * 4)
    assert row["share"] == pytest.approx(row["bytes"] / row["seconds"] / printed["copy"], rel=1e-4)
    assert "either --model or" in complaint("bench")
