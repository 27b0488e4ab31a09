"""Single ops on ggml's devices, and reproducers on its interface."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from gguf_files import rename_architecture
from llama_adapter import ADAPTER, LLAMA, flags_of, needs_adapter
from program import (
    CHECK_FAILED,
    distinct,
    explain,
    finding,
    lockstep,
    lockstep_json,
    results_of,
    write_cases,
)

pytestmark = needs_adapter

ON_CPU = LLAMA | {"devices": "cpu"}


def matmul(weights="f32", **keys):
    parameters = {"type": weights, "rows": 40, "width": 256}
    return {"op": "matmul", "parameters": parameters, "tokens": 37} | keys


def run(*cases, axes=ON_CPU, batch="edges", **options):
    return lockstep_json("run", write_cases(*cases, setups=axes | {"batch": batch}), **options)


def run_program(folder, llama_prefix, environment=None):
    """Builds and runs a reproducer as its opening comment says."""
    build = ["cc", "-Wall", "-Werror", "ggml.c", f"-I{llama_prefix}/include", "-o", "ggml"]
    build += [f"-L{llama_prefix}/lib", "-lggml", "-lggml-base", "-lm"]
    subprocess.run(build, cwd=folder, check=True)
    variables = {"LD_LIBRARY_PATH": f"{llama_prefix}/lib"} | (environment or {})
    command = ["./ggml", f"{llama_prefix}/bin"]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def test_the_suites_run_every_op_that_ggml_has_and_fail_only_on_its_known_faults():
    words = ("ops", "backward", *flags_of(ON_CPU), "--batch", "1,all")
    report = lockstep_json("run", *words, status=CHECK_FAILED)
    assert distinct(results_of(report, status="failed"), "case") == {
        "attention/outliers",
        "matmul/f16/outliers",
        "matmul/q4_1/rows=96/width=512/tokens=35/outliers",
        "cross_entropy_back/padded",
        "rms_norm_back/width=70/heads=3/in_place",
        "silu_back/width=70/heads=3/padded",
        "softmax_back/width=70/heads=3/padded",
    }
    ran = distinct(results_of(report, status="passed"), "subject")
    not_in_ggml = {"expert_sum", "gradients", "identity_routes", "mean_rows"}
    assert distinct(report["results"], "subject") - ran == not_in_ggml


@pytest.mark.parametrize(
    ("weights", "precision"),
    [("f32", "f32"), ("f16", "f16"), ("q4_0", "int8/32"), ("q6_k", "int8/256")],
)
def test_each_device_has_its_own_precision_and_a_short_last_batch_may_have_another(
    weights, precision
):
    report = run(matmul(weights), axes=LLAMA, batch=[1, 32])
    found = {
        (result["setup"]["devices"], result["setup"]["batch"]): result["bound"]["precision"]
        for result in results_of(report, status="passed")
    }
    assert found == {("cpu", 1): precision, ("cpu", 32): precision, ("blas", 32): "f32"}
    (skipped,) = results_of(report, status="skipped", devices="blas")
    assert "BLAS does not support" in skipped["reason"]


@pytest.mark.parametrize(
    ("fault", "batch", "reason"),
    [
        ("seven", 7, "bound:"),
        ("narrow", 16, "bound:"),
        ("overrun", 3, "guards: the kernel wrote outside"),
        ("abort", 5, "crash:"),
    ],
)
def test_a_fault_at_one_batch_size_fails_there(faults, fault, batch, reason):
    batches = [1, 2, 3, 5, 7, 16, "all"]
    case = matmul(tokens=3 * 5 * 7 * 16, parameters={"rows": 8, "width": 64})
    report = run(case, axes=ON_CPU | faults(fault), batch=batches, status=CHECK_FAILED)
    (failed,) = results_of(report, status="failed")
    assert failed["setup"]["batch"] == batch
    assert failed["reason"].startswith(reason)
    assert report["summary"]["passed"] == len(batches) - 1


@pytest.mark.parametrize("inputs", ["normal", "subnormals", "zeros", "outliers"])
def test_two_percent_is_no_rounding_and_underflow_is_no_fault(faults, inputs):
    with_offsets = "q4_k" if inputs == "outliers" else "q4_1"  # Whose sums would overflow.
    cases = [matmul(weights, inputs=inputs) for weights in ("q8_0", with_offsets, "q6_k")]
    assert run(*cases, batch=[4])["summary"]["passed"] == len(cases)
    if inputs != "subnormals":
        report = run(*cases, axes=ON_CPU | faults("scale"), batch=[4], status=CHECK_FAILED)
        (failed,) = results_of(report, status="failed")
        assert "the nearest is int8/32" in failed["reason"]


def test_the_summary_says_where_the_bits_change():
    cases = (matmul(tokens=64), {"op": "rms_norm", "tokens": 9})
    file = write_cases(*cases, setups=LLAMA | {"devices": "cpu", "batch": [1, 2, 8, 64]})
    rows = {line.split()[0]: line for line in lockstep("run", file).stdout.splitlines() if line}
    assert rows["rms_norm"].split() == ["rms_norm", "f32", "never"]
    attention = {"op": "attention", "parameters": {"sequences": 1, "past": 50}}
    printed = lockstep("run", write_cases(attention, setups=ON_CPU | {"batch": [1, 63, 64]})).stdout
    assert re.search(r"f16 with f16 sums, f32 +64\n", printed)


def test_probe_finds_where_the_library_takes_over():
    words = ("--engine", "llama.cpp", "--type", "q8_0", "--shape", "64x256", "-t", 1)
    printed = lockstep("probe", *words, "-b", "1-33").stdout
    assert "1-31" in printed
    assert lockstep("probe", "--engine", "llama.cpp", "--type", "q4_k", "-t", 1, "-b", 1).stdout


def test_the_ops_of_a_model_that_we_cannot_run():
    lockstep("convert", "-m", "synth:tiny", "--type", "q8_0", "-o", "llama.gguf")
    rename_architecture("llama.gguf", "other.gguf", "smollm3")
    done = lockstep("run", "--ops-of", "other.gguf", *flags_of(ON_CPU), "-b", "1,8", "--json")
    theirs = json.loads(done.stdout)
    assert distinct(theirs["results"], "status") == {"passed"}
    assert "are not run: get_rows, swiglu." in done.stderr
    ours = lockstep_json("run", "--ops-of", "llama.gguf", "--backend", "cpu", "-b", 1)
    products = [distinct(results_of(one, subject="matmul"), "case") for one in (ours, theirs)]
    assert products[0] == products[1]
    assert len(products[0]) >= 4


def test_explain_replays_the_cause_alone_and_writes_a_program(llama_prefix):
    words = ("-m", "synth:tiny", "--type", "f32", "-c", 40, *flags_of(LLAMA), "-fa", "off")
    words += ("--kv-type", "f32")
    found = explain(*words, "--a", "batch=1", "--b", "batch=40", "--out", "why")
    assert {"Qcur", "ffn_up", "result_output"} <= {source["role"] for source in found["sources"]}
    assert "terms" in finding(found, "Order")
    assert "batch size" in finding(found, "Cure")
    assert lockstep_json("run", "why/case.json")["results"][1]["drift"]["differing"] > 0
    done = run_program("why", llama_prefix)
    assert (done.returncode, "values differ" in done.stdout) == (1, True)
    assert "lockstep" not in Path("why/ggml.c").read_text().lower()


def test_the_program_of_a_bug_fails_only_with_the_fault(faults, llama_prefix, monkeypatch):
    file = write_cases(matmul("q8_0"), setups=ON_CPU | faults("scale") | {"batch": 4})
    lockstep("run", file, "--out", "results", status=CHECK_FAILED)
    variables = {axis.removeprefix("env."): value for axis, value in faults("scale").items()}
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        assert explain("results", "--out", "why", status=CHECK_FAILED)["verdict"] == "bug"
    assert run_program("why", llama_prefix, variables).returncode == 1
    assert run_program("why", llama_prefix).returncode == 0


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        (matmul("f16"), "one-percent"),
        ({"op": "rms_norm"}, "fused"),
        (matmul(parameters={"rows": 2048, "width": 2048}, tokens=256, sample=True), "unwritten"),
        ({"op": "rope_table", "parameters": {"position": 100000}}, "rope"),
    ],
)
def test_neither_a_coarse_class_nor_a_sample_hides_a_fault(faults, case, fault):
    assert run(case, batch="all")["summary"]["passed"] == 1
    run(case, axes=ON_CPU | faults(fault), batch="all", status=CHECK_FAILED)


def test_what_cannot_be_checked_is_skipped():
    far = {"op": "rope_table", "parameters": {"position": 10**9}}
    axes = ON_CPU | {"engine.cache-type-k": "q8_0"}
    report = run(matmul(), far, {"op": "attention"}, axes=axes, batch=1)
    assert [result["status"] for result in report["results"]] == ["passed", "skipped", "skipped"]


def test_there_is_no_program_for_a_fault_that_it_would_not_show():
    words = ("backward", "--case", "rms_norm_back/width=70/heads=3/in_place", "-b", 4)
    lockstep("run", *words, *flags_of(ON_CPU), "--out", "results", status=CHECK_FAILED)
    found = explain("results", "--out", "why", status=CHECK_FAILED)
    assert found["reproducer"]["files"] == ["case.json", "operands.safetensors"]


def test_two_builds_show_the_ops_whose_bits_changed(faults):
    script = Path("other")
    variables = " ".join(f"{axis[4:]}={value}" for axis, value in faults("scale").items())
    script.write_text(f"#!/bin/sh\n{variables} exec {ADAPTER}\n")
    script.chmod(0o755)
    setups = ON_CPU | {"llama-build": ["default", "./other"], "batch": 4}
    file = write_cases(matmul("q8_0"), matmul("q4_0"), setups=setups)
    changed = lockstep("run", file, status=CHECK_FAILED).stdout.partition("first build")[2]
    assert re.findall(r"matmul +(\w+) +1 of 1", changed) == ["q8_0"]
