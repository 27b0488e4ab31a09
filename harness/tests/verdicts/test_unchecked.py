"""What was asked for and not checked does not pass."""

import resource
import subprocess

import pytest
from planted import DENSE, engine_words, model_words, token_words
from program import (
    CHECK_FAILED,
    MACHINE_LACKS,
    PROGRAM,
    complaint,
    explain,
    finding,
    lockstep,
    lockstep_json,
    token_list,
    write_cases,
)


@pytest.mark.parametrize("command", [("run",), ("nightly", "--history", "h", "--seed", "1")])
def test_a_setup_that_runs_out_of_memory_leaves_the_run_incomplete(command, without_pages):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    small = {"name": "small", "op": "rms_norm", "tokens": 9}
    large = {"name": "large", "op": "matmul", "parameters": {"rows": 2**15, "width": 2**13}}
    done = subprocess.run(
        [PROGRAM, *command, write_cases(small, large)],
        capture_output=True,
        text=True,
        preexec_fn=limit_memory,
    )
    assert done.returncode == MACHINE_LACKS, done.stdout + done.stderr
    assert "ran out of memory" in done.stdout


def test_a_filter_that_matches_nothing_is_refused_beside_one_that_matches():
    assert "nosuch" in complaint("run", "quick", "--filter", "nosuch", "--filter", "silu_back")


def test_two_sides_that_are_clamped_to_one_batch_are_refused():
    words = ("-m", DENSE, *token_words(8), "--a", "batch=16", "--b", "batch=32")
    assert "the same setup" in complaint("explain", *words)


def test_accuracy_that_cannot_be_measured_is_refused():
    words = (*model_words(DENSE, readable=False), *token_words(16), *engine_words("logits"))
    assert "--accuracy" in complaint("sweep", *words, "--accuracy")


def test_traces_with_little_in_common_are_refused():
    for count in (1, 40):
        lockstep("trace", "-m", DENSE, "--tokens", token_list(range(count)), "-o", f"{count}.st")
    assert "only 1 of 40 tokens" in complaint("compare", "1.st", "40.st")


def test_two_builds_are_compared_at_a_small_batch_too(cblas):
    words = ("-m", DENSE, "-c", 12, "--backend", "blas")
    sides = ("--a", f"blas-library={cblas('right')}", "--b", f"blas-library={cblas('wrong_alone')}")
    found = explain(*words, *sides, status=CHECK_FAILED)
    assert (found["verdict"], found["cause"]["side"]) == ("bug", "b")
    assert "batch=1," in found["b"]["setup"]
    assert "At batch 12" in finding(found, "Note")


@pytest.mark.parametrize("behaviour", ["lost_column", "half_row"])
def test_a_value_outside_the_sample_is_found_at_its_node(cblas, behaviour):
    words = ("-m", DENSE, "--backend", "blas", "--blas-library", cblas(behaviour), "-b", "1,256")
    report = lockstep_json("sweep", *words, "-c", 256, "--chunks", 1, status=CHECK_FAILED)
    assert report["results"][1]["reason"].startswith("bound: blk.0.")


@pytest.mark.parametrize("behaviour", ["zeros", "flaky_from_33"])
def test_the_probe_checks_values_and_repeats_every_batch(cblas, behaviour):
    words = ("--shape", "352x128", "--backend", "blas", "--blas-library", cblas(behaviour))
    assert lockstep("probe", *words, status=CHECK_FAILED).stdout


def test_a_fault_of_the_first_call_alone_is_blamed_on_no_switch(cblas):
    words = ("-m", DENSE, "-c", 8, "--backend", "blas", "--blas-library", cblas("first_call"))
    found = explain(*words, "-t", 1, "--a", "batch=8", "--b", "batch=8", status=CHECK_FAILED)
    assert (found["verdict"], found["cause"]["node"]) == ("race", "blk.0.attn_q")
    assert "switch" not in found
