"""engine=llama.cpp, on conda-forge's build. It gives products of 32 tokens or more to MKL."""

import shutil
import subprocess
from pathlib import Path

import pytest
from gguf_files import rename_architecture
from llama_adapter import ADAPTER, LLAMA, flags_of, needs_adapter, preloadable
from program import (
    CHECK_FAILED,
    MACHINE_LACKS,
    complaint,
    distinct,
    lockstep,
    lockstep_json,
    results_of,
    write_cases,
)

from lockstep.trace import read_trace
from outside.checkpoint import random_weights, write_checkpoint
from outside.models import MODELS

SCENARIO = {"model": "synth:tiny", "type": "q8_0", "prompt_tokens": 66, "new_tokens": 4}

pytestmark = needs_adapter


def explain(a, b, axes=None, model=("-m", "synth:tiny", "--type", "q8_0"), tokens=32, **options):
    words = (*model, "-c", tokens, "--repeats", 2, *flags_of(LLAMA | (axes or {})))
    return lockstep_json("explain", *words, "--a", a, "--b", b, **options)


def classes(found, side):
    tallies = found["outside"]["classes"][side]
    assert all(tally["class"] for tally in tallies), tallies
    return {(tally["op"], tally["class"]) for tally in tallies}


@pytest.mark.parametrize(
    ("weights", "narrowed"), [("q8_0", "int8/32"), ("f16", "f16"), ("bf16", "bf16")]
)
def test_its_ordinary_steps_are_classes_and_no_bugs(weights, narrowed):
    found = explain("batch=1", "batch=32", model=("-m", "synth:tiny", "--type", weights))
    assert found["verdict"] == "precision"
    assert (found["first"]["node"], found["first"]["layer"]) == ("Qcur-0:MUL_MAT", 0)
    assert found["outside"]["first"] == {"a": narrowed, "b": "f32"}
    assert found["axes"][0]["boundary"] == [31, 32]
    assert {source["role"] for source in found["sources"]} == {
        *("Qcur", "Kcur", "Vcur", "attn_out", "ffn_gate", "ffn_up", "ffn_out", "result_output")
    }
    assert found["nearer"] == "b"
    assert not found["a"]["tracing_changes_it"]
    assert {op for op, _ in classes(found, "a")} == {
        "rms_norm",
        "matmul",
        "attention",
        "rope",
        "swiglu",
        "add",
        "mul",
    }


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (("synth:tiny-qwen3", "q4_k"), {("matmul", "int8/256"), ("softmax", "f32")}),
        (("synth:tiny-qwen3", "q5_1"), {("matmul", "int8/32"), ("scores", "f16")}),
        (("synth:tiny-mixtral", "q8_0"), {("expert_matmul", "int8/32"), ("values", "f16")}),
        (("synth:tiny-gpt2", "f32"), {("layer_norm", "f32"), ("matmul", "f32")}),
    ],
)
def test_every_op_that_we_know_finds_its_class(model, expected):
    words = ("-m", model[0], "--type", model[1])
    found = explain("batch=1", "batch=12", {"flash-attention": "off"}, words, tokens=12)
    assert found["passed"]
    assert classes(found, "a") >= expected
    assert classes(found, "b") >= expected


@pytest.mark.parametrize("flash", ["on", "off"])
def test_rows_line_up_with_as_many_tokens_as_heads_and_masked_cells_are_left_out(flash):
    for batch in (1, 4):
        words = ("-m", "synth:tiny", "--type", "q8_0", "-c", 8, "-b", batch, "-fa", flash)
        lockstep("trace", *words, *flags_of(LLAMA), "-o", f"{batch}.st")
    compared = lockstep_json("compare", "1.st", "4.st")
    coverage = compared["coverage"]["nodes"]
    assert coverage == {
        "shared": len(compared["nodes"]),
        "only_in_a": 0,
        "only_in_b": 0,
        "absent": 0,
    }
    ops = {node["op"] for node in compared["nodes"]}
    assert ops >= {"rope", "softmax" if flash == "off" else "attention"}
    names = [node.name for node in read_trace("4.st").nodes]
    assert {"Qcur-0:MUL_MAT", "Qcur-0:ROPE", "norm-0:RMS_NORM#2"} <= set(names)


def test_the_thread_count_changes_nothing():
    assert explain("threads=1", "threads=3", {"batch": 8})["verdict"] == "identical"


def test_flash_attention_changes_a_node_that_the_sides_do_not_share():
    found = explain("flash-attention=on", "flash-attention=off,threads=2", {"batch": 8})
    assert found["passed"]
    assert found["first"]["layer"] == 0
    assert {axis["axis"]: axis["matters"] for axis in found["axes"]} == {
        "flash-attention": True,
        "threads": False,
    }


@pytest.mark.parametrize(
    ("fault", "flash", "node", "side"),
    [
        ("tail", "on", "Qcur-0:MUL_MAT", "a"),
        ("heads", "on", "__fattn__-0:FLASH_ATTN_EXT", "b"),
        ("softmax", "off", "kq_soft_max-0:SOFT_MAX", "b"),
    ],
)
def test_a_planted_fault_is_found_and_is_a_bug(faults, fault, flash, node, side, monkeypatch):
    setups = LLAMA | faults(fault) | {"flash-attention": flash, "batch": [1, "all"]}
    case = {"model": "synth:tiny", "type": "q8_0", "sequences": [32]}
    report = lockstep_json("run", write_cases(case, setups=setups), "--out", "results", status=1)
    (failed,) = results_of(report, status="failed")
    assert failed["reason"].startswith(f"bound: {node}")
    for axis, value in faults(fault).items():
        monkeypatch.setenv(axis.removeprefix("env."), value)
    found = lockstep_json("explain", "results", "--repeats", 2, status=CHECK_FAILED)
    assert (found["verdict"], found["fault"]["node"]) == ("bug", node)
    faulty = found[found["fault"]["sides"][0]]["setup"]
    assert len(found["fault"]["sides"]) == 1
    assert ("batch=1," in faulty) == (side == "a")


@pytest.mark.parametrize(
    ("fault", "model", "node", "position"),
    [
        ("rope", "synth:tiny", "Qcur-0:ROPE", 1),
        ("swiglu", "synth:tiny", "ffn_swiglu-0:SWIGLU", None),
        ("scale", "synth:tiny", "Qcur-0:MUL_MAT", 0),
        ("route", "synth:tiny-mixtral", "ffn_moe_argsort-0:ARGSORT", 0),
        ("one-value", "synth:tiny", "ffn_inp-1:ADD", 13),
    ],
)
def test_a_fault_behind_a_harmless_difference_is_the_cause(faults, fault, model, node, position):
    words = ("-m", model, "--type", "q8_0")
    lockstep(
        "sweep",
        *words,
        "-c",
        24,
        "--chunks",
        1,
        "-b",
        24,
        *flags_of(LLAMA | faults(fault)),
        status=1,
    )
    sides = ("batch=1,env.FAULT=none", f"batch=24,env.FAULT={fault}")
    found = explain(*sides, faults(fault), words, tokens=24, status=CHECK_FAILED)
    assert (found["verdict"], found["cause"]["node"], found["cause"]["side"]) == ("bug", node, "b")
    assert position in {None, found["cause"]["position"]}


def test_f16_sums_in_attention_are_the_cause_and_not_the_first_difference():
    words = ("-m", "synth:tiny", "--type", "f32")
    found = explain("batch=8", "batch=256", {"flash-attention": "on"}, words, tokens=256)
    assert (found["verdict"], found["cause"]["op"], found["nearer"]) == (
        "precision",
        "attention",
        "b",
    )
    assert found["first"]["op"] == "matmul"


def test_the_two_engines_line_up_at_layer_outputs_and_logits():
    model = ("-m", "synth:tiny", "--type", "f32", "--kv-type", "f32", "-c", 32, "--repeats", 2)
    sides = ("--a", "engine=llama.cpp,flash-attention=off", "--b", "backend=cpu")
    found = lockstep_json("explain", *model, *sides, "--out", "why")
    assert found["verdict"] == "rounding"
    growth = {step["node"]: step["relative"] for step in found["growth"]}
    assert list(growth) == [*(f"blk.{layer}.layer_output" for layer in range(3)), "logits"]
    assert 0 < max(growth.values()) < 1e-5
    assert Path("why/figures/growth.svg").exists()


def test_another_reading_of_the_file_is_a_bug():
    """llama.cpp ignores this architecture's window."""
    words = ("-m", "synth:tiny-mistral", "-c", 150, "--repeats", 2)
    sides = ("--a", "engine=llama.cpp", "--b", "backend=cpu")
    cause = lockstep_json("explain", *words, *sides, status=CHECK_FAILED)["cause"]
    assert (cause["op"], cause["layer"], cause["position"], cause["side"]) == (
        "attention",
        0,
        70,
        "a",
    )


def test_a_sweep_has_drift_by_layer_and_the_gap_to_our_engine():
    words = ("-m", "synth:tiny", "--type", "q4_0", "-c", 32, "--chunks", 3, "-b", "1,64")
    report = lockstep_json(
        "sweep", *words, "--engine", "llama.cpp", "--backend", "cpu", "-o", "out"
    )
    first, second = results_of(report, family="llama.cpp")
    assert 1e-3 < first["gap"]["relative"] < 0.05
    assert len(second["drift"]["by_layer"]) == 3
    assert first["perplexity"]["value"] == pytest.approx(
        report["results"][0]["perplexity"]["value"], rel=0.01
    )
    assert Path("out/llama-cpp.html").exists()


def test_an_architecture_that_we_refuse_runs_and_is_judged():
    lockstep("convert", "-m", "synth:tiny", "--type", "q8_0", "-o", "llama.gguf")
    rename_architecture("llama.gguf", "other.gguf", "smollm3")
    assert "smollm3" in complaint("perplexity", "-m", "other.gguf")
    found = explain("batch=1", "batch=32", model=("-m", "other.gguf"))
    assert found["outside"]["first"] == {"a": "int8/32", "b": "f32"}


def test_decoding_draws_as_ours_does():
    words = ("generate", "-m", "synth:tiny", "--type", "f32", "--kv-type", "f32", "-n", 24, "-b", 3)
    words += ("-p", "The valley was measured.", "--temp", 1, "--ignore-eos")
    theirs = lockstep_json(*words, "--engine", "llama.cpp", "-fa", "off")
    assert len(set(theirs["tokens"])) > 10
    assert theirs == lockstep_json(*words)


@pytest.mark.parametrize("engine", ["lockstep", "llama.cpp"])
def test_both_engines_are_timed_at_depth_and_over_sequences(engine):
    words = ("bench", "-m", "synth:tiny", "-p", 9, "-n", 3, "-r", 2, "--engine", engine)
    words += ("--depth", 70, "--sequences", 4)
    figures = lockstep_json(*words)
    assert figures["pp"] > 0
    assert figures["tg"] > 0
    assert ("facts" in figures) == (engine == "llama.cpp")
    assert "decoding     12 tokens" in lockstep(*words).stdout
    assert "passes the context" in complaint("bench", "-m", "synth:tiny-gpt2", "-d", 10**6)


def test_builds_are_an_axis():
    shutil.copy(ADAPTER, "other")
    words = ("-m", "synth:tiny", "-c", 16, "--chunks", 1, "-b", 4, *flags_of(LLAMA))
    report = lockstep_json("sweep", *words, "--llama-build", "default,./other")
    assert distinct(report["results"], "family") == {"llama.cpp", "llama.cpp,llama-build=./other"}
    assert report["results"][1]["gap"]["differing"] == 0


def test_a_gpu_that_is_not_there_is_not_passed_over():
    words = ("-m", "synth:tiny", "-c", 16, "--chunks", 1, "-ngl", 2, "--engine", "llama.cpp")
    assert "finds no GPU" in complaint("sweep", *words, status=MACHINE_LACKS)
    assert "no llama.h" in complaint("adapter", ".")


@pytest.mark.parametrize(
    ("axes", "expected"),
    [
        ({"gpu-layers": 1}, "1 layers, split by layer, main 0, shares 0/0"),
        ({"gpu-layers": 2, "split-mode": "row", "tensor-split": "3/1"}, "row, main 0, shares 3/1"),
        ({"gpu-layers": 2, "split-mode": "none", "main-gpu": 1}, "split by none, main 1"),
        ({"gpu-layers": 0, "split-mode": "none"}, "0 layers, split by layer"),
    ],
)
def test_the_placement_reaches_libllama(axes, expected, tmp_path, llama_prefix):
    stand_in = {"env.LD_PRELOAD": preloadable("llama_gpu", tmp_path, llama_prefix)}
    words = ("-m", "synth:tiny", "-c", 16, "--chunks", 1, "-b", 4)
    lockstep("sweep", *words, *flags_of(LLAMA | stand_in | axes))
    assert expected in Path("placement.txt").read_text()


@pytest.mark.parametrize("unified", ["on", "off"])
def test_every_scenario_plays_and_keeps_its_cache(unified):
    kinds = ["neighbours", "chunks", "prefix", "drafts", "restore", "after", "shift", "load"]
    cases = [SCENARIO | {"scenario": kind, "repeat": False, "every_node": False} for kind in kinds]
    cases[-1] |= {"requests": 6}
    setups = LLAMA | {"batch": "all", "engine.kv-unified": unified}
    report = lockstep_json("run", write_cases(*cases, setups=setups))
    assert report["summary"]["passed"] == len(kinds)
    for result in report["results"]:
        assert result["drift"]["relative"] < 0.05
        assert {"state", "bound", "layer"} <= {check["name"] for check in result["checks"]}


def test_a_state_that_comes_back_wrong_is_a_bug(faults):
    setups = LLAMA | faults("restore") | {"batch": "all"}
    file = write_cases(SCENARIO | {"scenario": "restore"}, setups=setups)
    (result,) = lockstep_json("run", file, status=CHECK_FAILED)["results"]
    assert result["reason"].startswith("state:")
    found = lockstep_json("explain", file, "--repeats", 2, status=CHECK_FAILED)
    assert (found["verdict"], found["scenario"]["event"]) == ("bug", "restore")
    assert found["fault"]["sides"] == ["b"]


def test_its_shift_scales_the_keys_of_a_yarn_model():
    """A fault of this build of llama.cpp, which docs/reference/audit.md describes."""
    case = {"model": "synth:tiny-yarn", "scenario": "shift", "prompt_tokens": 20, "shifts": 2}
    report = lockstep_json("run", write_cases(case, setups=LLAMA | {"batch": 4}), status=1)
    assert report["results"][0]["reason"].startswith("state:")


def test_sequences_with_caches_of_their_own_show_their_nodes_however_the_batch_is_cut(faults):
    Path("prompts.jsonl").write_text("".join(f"{list(range(n, 3 * n))}\n" for n in (4, 9, 6)))
    words = ("sweep", "-m", "synth:tiny", "--type", "q8_0", "-f", "prompts.jsonl", "-b", 38)
    report = lockstep_json(*words, *flags_of(LLAMA), "-fa", "on,off", "--every-node")
    assert [result["reference"]["layers"] for result in report["results"]] == [3, 3]
    wrong = lockstep_json(*words, *flags_of(LLAMA | faults("heads")), "-fa", "on", status=1)
    assert wrong["results"][0]["reason"].startswith("bound:")


def test_a_variable_that_only_its_programs_read_is_refused():
    words = ("-m", "synth:tiny", "--engine", "llama.cpp", "--env.LLAMA_ARG_FLASH_ATTN", "0,1")
    assert "no effect" in complaint("sweep", *words)


def test_backends_that_lie_beside_its_programs_are_loaded(llama_prefix):
    Path("moved/bin").mkdir(parents=True)
    for folder in ("include", "lib"):
        Path("moved", folder).symlink_to(Path(llama_prefix, folder))
    source = '#include <stdio.h>\nint ggml_backend_score() { return !fopen("loaded", "w"); }'
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "moved/bin/libggml-cpu-mine.so"]
    subprocess.run(command, input=source, text=True, check=True)
    lockstep("adapter", "moved", "-o", "adapter")
    assert Path("loaded").exists()


def unloadable_models():
    config = MODELS["qwen2"] | {"head_dim": 32}
    yield config, random_weights(config)
    dense = random_weights(MODELS["qwen3"])
    biased = [name for name in dense if "self_attn" in name and "_proj" in name]
    biases = {name.replace("weight", "bias"): dense[name][:, 0].copy() for name in biased}
    yield MODELS["qwen3"] | {"attention_bias": True}, dense | biases
    sparse = random_weights(MODELS["qwen3moe"])
    mixed = {name: values for name, values in sparse.items() if "layers.0." not in name}
    mixed |= {name: values for name, values in dense.items() if "layers.0." in name}
    yield MODELS["qwen3moe"] | {"mlp_only_layers": [0]}, mixed


def test_convert_says_when_it_will_not_load_the_file():
    for config, weights in unloadable_models():
        folder = write_checkpoint(Path(config["model_type"]), config, weights)
        assert "will not load" in lockstep("convert", "-m", folder, "-o", "model.gguf").stderr
        words = ("-m", "model.gguf", "--tokens", "1,2,3", "--engine", "llama.cpp", "-b", 1)
        cause, error = lockstep("sweep", *words, status=MACHINE_LACKS).stderr.splitlines()
        assert "will not load" in cause
        assert "did not load it" in error
