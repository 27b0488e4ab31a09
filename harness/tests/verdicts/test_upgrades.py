"""Nights and goldens measure how far a new version of an engine has moved its results."""

import json
import shutil
from pathlib import Path

import pytest
from planted import DENSE, EXPERTS, engine_words, model_words, token_words
from program import (
    BAD_INPUT,
    CHECK_FAILED,
    change_of,
    complaint,
    explain,
    lockstep,
    lockstep_json,
    read_results,
    sorted_changes,
    strict_json,
)

pytestmark = pytest.mark.usefixtures("without_pages")

CASE = ("case.json", "--golden", "goldens")
NIGHT = ("nightly", *CASE, "--history", "nights")


@pytest.fixture(autouse=True)
def access(monkeypatch):
    """A frozen case refers to this variable, and does not store its value."""
    monkeypatch.setenv("ACCESS", "logits")


def freeze(model=DENSE, *, readable=False):
    """With logits alone and no reference, only the earlier version can show an upgrade's fault."""
    words = (*model_words(model, readable=readable), *token_words(48), *engine_words("logits"))
    lockstep("sweep", *words, "-b", "1,48", "--save-case", *CASE)
    lockstep(*NIGHT)


@pytest.fixture
def upgrade(monkeypatch):
    def install(fault="none"):
        monkeypatch.setenv("VERSION", "2")
        monkeypatch.setenv("FAULT", fault)

    return install


def nights():
    return sorted(Path("nights").glob("2*"))


@pytest.mark.parametrize(
    ("model", "readable", "fault"),
    [(DENSE, True, "rope-style"), (DENSE, False, "rope-style"), (EXPERTS, False, "wrong-expert")],
)
def test_an_upgrade_that_is_wrong_at_every_batch_size_fails_the_night(
    model, readable, fault, upgrade
):
    freeze(model, readable=readable)
    upgrade(fault)
    verdict = lockstep(*NIGHT, status=CHECK_FAILED).stdout.splitlines()[-2:]
    assert "the logits moved by" in "".join(verdict)
    assert "perplexity went from" in "".join(verdict)
    explained = {
        result["explanation"]["verdict"] for result in read_results(nights()[1])["results"]
    }
    assert explained == {"unexplained"}
    changes = lockstep_json("diff", *nights(), "--allow", "processor", status=CHECK_FAILED)
    movement = change_of(changes, "drift_grew", "case")["movement"]
    assert movement["relative"] > movement["tolerance"]


def test_a_right_upgrade_passes_and_counts_as_compared(upgrade):
    freeze()
    upgrade()
    changes = lockstep_json(*NIGHT, "--strict")
    assert (changes["compared"], changes["not_compared"]) == (2, 0)
    lockstep("golden", "update", *CASE)


def test_a_worse_result_is_stored_only_with_a_reason(upgrade):
    freeze()
    upgrade("rope-style")
    assert "the logits moved by" in lockstep("golden", "diff", *CASE, status=CHECK_FAILED).stdout
    assert "--reason" in lockstep("golden", "update", *CASE, status=CHECK_FAILED).stdout
    lockstep("golden", "update", *CASE, "--reason", "the old version was wrong")
    lockstep(*NIGHT)


def test_without_a_fingerprint_in_its_baseline_a_night_is_held_to_the_night_before(upgrade):
    """A baseline of format 1 may have none."""
    freeze()
    for file in Path("goldens/baselines").iterdir():
        baselines = strict_json(file.read_text())
        for group in baselines["cases"]["case"]["results"]:
            del group["fingerprint"]
        file.write_text(json.dumps(baselines))
    upgrade("rope-style")
    changes = lockstep_json(*NIGHT, status=CHECK_FAILED)
    assert {kind for kind, _, _ in sorted_changes(changes, regressions_only=True)} == {"drift_grew"}
    found = explain(nights()[1], status=CHECK_FAILED)
    assert found["verdict"] == "unexplained"
    assert "the logits moved by" in found["headline"]


def test_a_run_without_a_fingerprint_gives_its_perplexity_and_counts_as_not_compared(upgrade):
    freeze(readable=True)
    old = read_results(nights()[0])
    for result in old["results"]:
        del result["fingerprint"], result["envelope"], result["reference"]
    (nights()[0] / "results.json").write_text(json.dumps(old))
    upgrade("rope-style")
    changes = lockstep_json(*NIGHT, "--max-explanations", 0, status=CHECK_FAILED)
    assert "perplexity went from" in change_of(changes, "drift_grew", "case")["detail"]
    assert changes["not_compared"] == 2


def test_lost_baselines_fail():
    freeze()
    shutil.rmtree("goldens/baselines")
    changes = lockstep_json(*NIGHT, status=CHECK_FAILED)
    assert "coverage_lost" in {kind for kind, _, _ in sorted_changes(changes)}


def test_a_frozen_case_does_not_run_without_its_goldens():
    freeze()
    assert "--golden" in complaint("run", "case.json", status=BAD_INPUT)
