"""What users stored with an earlier format opens whole.

harness/tests/stored/N has a sample of each kind from format N. They are never written again:
a new format adds a folder. A unit test in C++ restores their saved sequences.
"""

import shutil
from pathlib import Path

import pytest
from program import ROOT, distinct, lockstep, lockstep_json, read_results, results_of

from lockstep.trace import read_trace

SAMPLES = sorted((ROOT / "harness" / "tests" / "stored").iterdir())
CASES = 4


@pytest.fixture(params=SAMPLES, ids=[folder.name for folder in SAMPLES], autouse=True)
def samples(request, workplace):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def test_cases_still_match_their_goldens():
    report = lockstep_json("run", "cases.json", "--golden", "goldens")
    exact = results_of(report, backend="cpu")
    assert len(distinct(exact, "case")) == CASES
    assert {result["golden"]["state"] for result in exact} == {"matched"}


def test_results_are_read_without_loss():
    lockstep("nightly", "--from", "results", "--history", "h", "--out", "new")
    stored, again = read_results("results"), read_results("new")
    for before, after in zip(stored["results"], again["results"], strict=True):
        for figure in ("drift", "gap", "accuracy"):
            # The words `noise` and `bias` follow from the mean and the standard error beside them.
            before.get(figure, {}).get("loss_change", {}).pop("verdict", None)
        assert after.items() >= before.items()
    assert again["cases"] == stored["cases"]


def test_results_are_drawn_and_compared_with_todays():
    lockstep("report", "results")
    assert "gradients/synth:tiny" in Path("results/index.html").read_text()
    lockstep("run", "cases.json", "--golden", "goldens", "--backend", "cpu", "--out", "today")
    stored = results_of(read_results("results"), backend="cpu")
    changes = lockstep_json("diff", "results", "today", "--allow", "coverage_lost")
    assert changes["compared"] >= len(stored)


def test_a_trace_lines_up_with_todays():
    keep = ("--keep", "blk.0.attn_norm")
    lockstep("trace", "-m", "synth:tiny", "--tokens", "1,2", *keep, "-o", "today.safetensors")
    compared = lockstep_json("compare", "trace.safetensors", "today.safetensors")
    assert compared["verdict"] == "identical"
    kept = [node for node in read_trace("trace.safetensors").nodes if node.values is not None]
    assert [(node.name, node.values.shape) for node in kept] == [("blk.0.attn_norm", (2, 128))]
