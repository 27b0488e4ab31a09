"""Models with recurrent state in llama.cpp: their nodes, their checkpoints and planted faults."""

from pathlib import Path

import pytest
from llama_adapter import LLAMA, flags_of, needs_adapter
from program import CHECK_FAILED, explain, lockstep_json, results_of, write_cases

from outside.checkpoint import random_weights, write_checkpoint
from outside.models import MODELS

pytestmark = needs_adapter

QWEN, LFM = "synth:tiny-qwen35", "synth:tiny-lfm2"
LAYERS = {QWEN: 3, "synth:tiny-qwen35moe": 2, LFM: 3, "synth:tiny-lfm2moe": 3}
FIRST_CONVOLUTION = {
    QWEN: "conv_output_raw-0:SSM_CONV",
    LFM: "model.layers.{}.conv.conv-0:SSM_CONV",
}


def scenario(kind, model, **keys):
    sizes = {"prompt_tokens": 40, "new_tokens": 12, "repeat": False, "every_node": False}
    return {"scenario": kind, "model": model, "type": "f32"} | sizes | keys


def assert_checked_in_every_layer(result, model):
    assert {"bound", "layer", "envelope"} <= {check["name"] for check in result["checks"]}
    assert result["reference"]["layers"] == LAYERS[model]


@pytest.mark.parametrize(
    ("model", "weights"), list(zip(LAYERS, ["f32", "q4_0", "f16", "q8_0"], strict=True))
)
def test_sequences_of_unequal_lengths_in_one_batch_are_checked_in_every_layer(model, weights):
    Path("prompts.jsonl").write_text("".join(f"{list(range(n, 3 * n))}\n" for n in (4, 9, 6)))
    words = ("-m", model, "--type", weights, "-f", "prompts.jsonl", "-b", "1,38", "--every-node")
    report = lockstep_json("sweep", *words, *flags_of(LLAMA), "--engine.kv-unified", "off,on")
    for result in report["results"]:
        assert_checked_in_every_layer(result, model)


def test_the_recurrent_ops_are_float32_and_no_sources():
    words = ("-m", QWEN, "--type", "f32", "-c", 40, *flags_of(LLAMA))
    found = explain(*words, "--a", "batch=1", "--b", "batch=40")
    assert found["verdict"] == "rounding"
    ops = {"causal_conv", "gated_delta_net", "l2_norm", "rope", "softplus"}
    for tallies in found["outside"]["classes"].values():
        assert {(op, "f32") for op in ops} <= {(tally["op"], tally["class"]) for tally in tallies}
    assert not ops & {source["op"] for source in found["sources"]}
    assert not [line for line in found["not_checked"] if any(op in line for op in ops)]


@pytest.mark.parametrize(
    ("fault", "op"),
    [
        ("convolution", "causal_conv"),
        ("delta-net", "gated_delta_net"),
        ("softplus", "softplus"),
        ("l2-norm", "l2_norm"),
    ],
)
def test_a_wrong_kernel_is_named(faults, fault, op):
    words = ("-m", QWEN, "--type", "q8_0", "-c", 24, *flags_of(LLAMA | faults(fault)))
    found = explain(*words, "--a", "batch=1", "--b", "batch=24", status=CHECK_FAILED)
    assert (found["verdict"], found["cause"]["op"], found["cause"]["side"]) == ("bug", op, "b")


def test_a_wrong_delta_net_is_found_among_several_sequences_and_as_a_single_op(faults):
    setups = LLAMA | faults("delta-net") | {"batch": [1, "all"], "devices": "cpu"}
    cases = {"model": QWEN, "sequences": [9, 9, 9]}, {"op": "gated_delta_net", "tokens": 20}
    report = lockstep_json("run", write_cases(*cases, setups=setups), status=CHECK_FAILED)
    assert [result["status"] for result in report["results"]] == ["passed", "failed"] * 2
    assert report["results"][1]["reason"].startswith("bound: node-0:GATED_DELTA_NET")


@pytest.mark.parametrize(("model", "unified"), [(QWEN, "off"), (LFM, "on")])
def test_scenarios_go_back_to_checkpoints_and_a_shift_is_skipped(model, unified):
    kinds = ["neighbours", "chunks", "prefix", "drafts", "restore", "stale"]
    cases = [scenario(kind, model) for kind in kinds]
    cases += [scenario("load", model, requests=6, slots=4, drafts=4), scenario("shift", model)]
    setups = LLAMA | {"batch": 36, "engine.kv-unified": unified}
    *played, shift = lockstep_json("run", write_cases(*cases, setups=setups))["results"]
    for result in played:
        assert_checked_in_every_layer(result, model)
    assert played[kinds.index("prefix")]["scenario"]["reused"] >= 3 * 36
    assert shift["status"] == "skipped"
    assert "recurrent state" in shift["reason"]


@pytest.mark.parametrize("model", [QWEN, LFM])
@pytest.mark.parametrize(("fault", "kind"), [("stale", "stale"), ("third-chunk", "chunks")])
def test_a_state_that_is_stale_or_lost_in_a_scenario_is_a_bug(faults, model, fault, kind):
    setups = LLAMA | faults(fault) | {"batch": "all"}
    file = write_cases(scenario(kind, model, type="q8_0"), setups=setups)
    assert lockstep_json("run", file, status=CHECK_FAILED)["summary"]["failed"] == 1
    found = explain(file, status=CHECK_FAILED)
    assert (found["verdict"], found["fault"]["sides"]) == ("bug", ["b"])
    assert found["cause"]["node"] == FIRST_CONVOLUTION[model]
    assert (found["cause"]["position"] == 0) == (fault == "stale")


@pytest.mark.parametrize("model", [QWEN, LFM])
def test_a_state_that_is_lost_at_the_third_chunk_fails_a_sweep_there(faults, model):
    words = ("-m", model, "--type", "q4_0", "-c", 32, *flags_of(LLAMA | faults("third-chunk")))
    report = lockstep_json("sweep", *words, "--chunks", 1, "-b", "1,8,16", status=CHECK_FAILED)
    (failed,) = results_of(report, status="failed")
    assert failed["setup"]["batch"] == 8
    found = explain(*words, "--a", "batch=1", "--b", "batch=8", status=CHECK_FAILED)
    cause = found["cause"]
    assert found["verdict"] == "bug"
    assert (cause["node"], cause["position"], cause["side"]) == (FIRST_CONVOLUTION[model], 16, "b")


def test_its_norm_of_short_keys_lacks_the_epsilon():
    """A fault of this build of llama.cpp, which docs/engines.md describes."""
    weights = random_weights(MODELS["qwen35"])
    weights |= {name: values / 10 for name, values in weights.items() if "conv1d" in name}
    write_checkpoint(Path("model"), MODELS["qwen35"], weights)
    file = write_cases({"model": "model", "sequences": [20]}, setups=LLAMA | {"batch": 4})
    (result,) = lockstep_json("run", file, status=CHECK_FAILED)["results"]
    assert result["reason"].startswith("layer: the inputs of node-0:GATED_DELTA_NET")
