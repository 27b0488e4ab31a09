"""`nightly`: its verdicts from night to night, its explanations, and its history."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from program import (
    CHECK_FAILED,
    EVEN,
    HELD,
    MATMUL,
    MODEL,
    NORM,
    ON_VENDOR,
    PROGRAM,
    change_of,
    complaint,
    distinct,
    lockstep,
    lockstep_json,
    read_results,
    results_of,
    sorted_changes,
    write_cases,
)

pytestmark = pytest.mark.usefixtures("without_pages")

OWN = ("cases.json", "--golden", "goldens")
NIGHT = ("nightly", *OWN, "--history", "nights")
GREW = {("drift_grew", "product", "blas")}


def night(*flags, status=HELD):
    return lockstep_json(*NIGHT, *flags, status=status)


def folder_of(changes):
    return Path("nights", changes["new"]["name"])


def nights():
    return sorted(path.name for path in Path("nights").glob("2*[0-9Z]"))


def regressions(changes):
    return sorted_changes(changes, regressions_only=True)


@pytest.fixture
def first(install, without_pages):
    """The name of a first, good night."""
    install("right")
    write_cases(EVEN, NORM, setups=ON_VENDOR)
    lockstep("golden", "update", *OWN)
    return night("--label", "commit 1")["new"]["name"]


def test_a_quiet_night_is_compared_with_the_one_before(first):
    changes = night("--out", "copy")
    assert (changes["old"]["name"], changes["old"]["label"]) == (first, "commit 1")
    assert (changes["changes"], changes["environment"]) == ([], [])
    assert changes["same_bits"] == changes["compared"] == 8
    assert nights() == [first, changes["new"]["name"]]
    for name in ("results.json", "changes.json", "junit.xml", "summary.md"):
        assert Path("copy", name).read_bytes() == (folder_of(changes) / name).read_bytes()
    assert Path("copy/summary.md").read_text().startswith("# PASSED: nothing changed")


def test_a_new_failure_is_explained_stays_red_and_is_fixed(first, install):
    install("wrong_from_5")
    broke = night(status=CHECK_FAILED)
    failure = change_of(broke, "new_failure", "product")
    assert failure["explanation"]["verdict"] == "bug"
    assert broke["environment"][0]["what"] == "libvendor.so"
    (failed,) = results_of(read_results(folder_of(broke)), status="failed")
    assert failed["explanation"] == failure["explanation"]
    lockstep(*shlex.split(failure["replay"])[1:], status=CHECK_FAILED)
    explained = folder_of(broke) / failure["explanation"]["folder"]
    explanation = json.loads((explained / "explanation.json").read_text())
    reproducer = shlex.split(explanation["reproducer"]["command"])
    lockstep(*reproducer[1:], cwd=explained, status=CHECK_FAILED)

    (explained / "mark").touch()
    again = night(status=CHECK_FAILED)
    failure = change_of(again, "still_failing", "product")
    assert (failure["since"], again["counts"]["new_failure"]) == (first, 0)
    assert (folder_of(again) / failure["explanation"]["folder"] / "mark").exists()

    install("right")
    assert ("fixed", "product", "blas") in sorted_changes(night())


def test_grown_drift_stays_red_until_it_goes_back(first, install):
    install("noisy")
    assert regressions(night(status=CHECK_FAILED)) == GREW
    for _ in range(2):
        changes = night(status=CHECK_FAILED)
        assert regressions(changes) == GREW
        assert change_of(changes, "drift_grew", "product")["since"] == first
    assert read_results(folder_of(changes))["summary"]["failed"] == 0
    junit = ElementTree.parse(folder_of(changes) / "junit.xml").getroot()
    assert junit.get("failures") == "1"

    install("right")
    assert ("drift_shrank", "product", "blas") in sorted_changes(night())
    assert night()["changes"] == []


@pytest.mark.parametrize("by", ["reason", "flag"])
def test_grown_drift_can_be_accepted(first, install, by):
    install("noisy")
    night(status=CHECK_FAILED)
    if by == "reason":
        lockstep("golden", "update", *OWN, "--reason", "the vendor's new kernels")
    changes = night(*(("--allow", "drift_grew") if by == "flag" else ()))
    expected = "the vendor's new kernels" if by == "reason" else "--allow drift_grew"
    assert change_of(changes, "drift_grew", "product")["accepted"] == expected
    assert night()["changes"] == []


def test_growth_cannot_hide_behind_a_night_without_numbers(first, install):
    install("crash")
    changes = night(status=CHECK_FAILED)
    assert change_of(changes, "new_failure", "product")["detail"].startswith("crash:")
    install("noisy")
    changes = night(status=CHECK_FAILED)
    assert ("fixed", "product", "blas") in sorted_changes(changes)
    assert regressions(changes) == GREW


def with_other_inputs():
    lockstep("nightly", "cases.json", "--history", "nights", "--seed", 1)


def without_the_library():
    Path("libvendor.so").rename("away.so")
    changes = night(status=CHECK_FAILED)
    assert {backend for kind, _, backend in regressions(changes) if kind == "new_failure"} == {
        "blas"
    }
    Path("away.so").rename("libvendor.so")


def with_the_library_elsewhere():
    Path("v2").mkdir()
    shutil.copy("libvendor.so", "v2")
    assert regressions(night("--blas-library", "v2/libvendor.so", status=CHECK_FAILED)) == GREW


def without_the_case():
    night("--case", "norm", status=CHECK_FAILED)
    night("--case", "norm", "--keep", 1)


def without_the_batch_size():
    night("--batch", 1, status=CHECK_FAILED)
    night("--batch", 1)


@pytest.mark.parametrize("seen_before", [True, False])
@pytest.mark.parametrize(
    "odd_night",
    [
        with_other_inputs,
        without_the_library,
        with_the_library_elsewhere,
        without_the_case,
        without_the_batch_size,
    ],
)
def test_no_odd_night_makes_a_regression_normal(first, install, odd_night, seen_before):
    install("noisy")
    if seen_before:
        night(status=CHECK_FAILED)
    odd_night()
    changes = night(status=CHECK_FAILED)
    assert regressions(changes) == GREW
    assert change_of(changes, "drift_grew", "product")["since"] == first
    install("right")
    assert first not in {hold["night"] for hold in night()["holds"]}


def test_a_hold_on_a_case_that_never_returns_lapses(first):
    night("--case", "norm", status=CHECK_FAILED)
    for _ in range(30):
        assert night("--case", "norm", "--keep", 1)["holds"]
    assert first in nights()
    assert night("--case", "norm", "--keep", 1)["holds"] == []
    assert len(nights()) == 1


def test_results_without_their_goldens_stay_red_and_become_a_night_once(first):
    given = ("nightly", "--from", "results", "--history", "nights")
    for _ in range(2):
        lockstep("run", "cases.json", "--out", "results")
        changes = lockstep_json(*given, status=CHECK_FAILED)
        assert ("coverage_lost", "product", "cpu") in regressions(changes)
    assert "already" in complaint(*given)


def test_only_so_many_failures_are_explained(first, install):
    write_cases(EVEN, EVEN | {"name": "second"}, NORM, setups=ON_VENDOR)
    lockstep("golden", "update", *OWN)
    install("one_percent")
    changes = night("--max-explanations", 1, status=CHECK_FAILED)
    failures = [change for change in changes["changes"] if change["kind"] == "new_failure"]
    assert ["explanation" in failure for failure in failures] == [True, False]


def test_no_output_replaces_a_history_or_a_night(first):
    for folder in ("nights", f"nights/{first}/"):
        for command in (NIGHT, ("run", "cases.json"), ("sweep", "-m", "synth:tiny")):
            assert "history" in complaint(*command, "--out", folder)
    assert "name one of its nights" in complaint("diff", "nights", "nights")


def test_a_night_that_cannot_start_leaves_no_old_verdict_in_its_copy(first):
    night("--out", "copy")
    Path("goldens/digests/matmul.json").write_text("<<<<<<< HEAD")
    complaint(*NIGHT, "--out", "copy")
    assert list(Path("copy").iterdir()) == []


def test_a_backend_that_is_gone_stays_red_until_it_is_no_longer_asked_for(request):
    write_cases(MATMUL, setups={"backend": ["cpu", "blas"], "batch": 1, "threads": 1})
    lockstep("golden", "update", *OWN)
    night("--blas-core", "default")
    request.getfixturevalue("without_openblas")
    for _ in range(2):
        changes = night("--blas-core", "default", status=CHECK_FAILED)
        assert regressions(changes) == {("coverage_lost", "product", "blas")}
        assert "OpenBLAS is not installed" in changes["changes"][0]["detail"]
    night("--backend", "cpu")


def test_a_case_that_was_taken_out_is_red_once(first):
    write_cases(EVEN, setups=ON_VENDOR)
    assert ("coverage_lost", "norm", "cpu") in regressions(night(status=CHECK_FAILED))
    night()


def test_a_model_that_is_gone_fails_its_case_and_not_the_run():
    lockstep("convert", "-m", "synth:tiny", "-o", "model.gguf")
    write_cases(MODEL | {"model": "model.gguf"}, NORM)
    lockstep("golden", "update", *OWN)
    night()
    Path("model.gguf").unlink()
    changes = night(status=CHECK_FAILED)
    assert "model.gguf" in change_of(changes, "new_failure", "tiny")["detail"]
    assert changes["same_bits"] == 2


def test_a_missing_golden_fails(first):
    write_cases(EVEN, NORM, NORM | {"name": "fresh"}, setups=ON_VENDOR)
    changes = night(status=CHECK_FAILED)
    assert regressions(changes) == {("new_failure", "fresh", name) for name in ("cpu", "blas")}
    assert not any("explanation" in change for change in changes["changes"])
    assert "--golden" in complaint("nightly", "cases.json", "--history", "nights")


def test_openblas_runs_under_each_core_type_that_the_processor_has(info):
    write_cases(MATMUL, NORM, setups={"backend": "blas", "batch": [1, "all"], "threads": 1})
    lockstep("golden", "update", *OWN)
    report = read_results(folder_of(night()))
    libraries = report["environment"]["libraries"]
    forced = [r for r in results_of(report, status="passed") if "blas-core" in r["setup"]]
    for result in forced:
        assert libraries[result["environment"]]["core"].lower() == result["setup"]["blas-core"]
    assert distinct(forced, "case") == {"product"}
    assert distinct(forced, "blas-core") >= {"prescott", "nehalem"}
    assert ("haswell" in distinct(forced, "blas-core")) == ("avx2" in info["isas"])
    assert len(distinct(results_of(report, case="product", batch=9), "digest")) > 1


def test_shards_become_the_same_night(first, install):
    install("wrong_from_5")
    write_cases(EVEN | {"cost": 2}, NORM | {"cost": 1}, setups=ON_VENDOR)
    lockstep("nightly", *OWN, "--shard", "1/2", "--out", "a", status=CHECK_FAILED)
    lockstep("nightly", *OWN, "--shard", "2/2", "--out", "b")
    Path("libvendor.so").unlink()  # The machine that merges does not have it.
    assert "merge" in complaint("nightly", "--from", "a", "--history", "nights")
    lockstep("merge", "a", "b", "--out", "merged", status=CHECK_FAILED)
    changes = lockstep_json(
        "nightly", "--from", "merged", "--history", "nights", status=CHECK_FAILED
    )
    explanation = change_of(changes, "new_failure", "product")["explanation"]
    assert (folder_of(changes) / explanation["folder"] / "explanation.txt").exists()
    assert changes["counts"]["coverage_lost"] == 0


def test_concurrent_writers_each_add_a_whole_night_to_one_chain(first):
    writers = [
        subprocess.Popen([PROGRAM, *NIGHT, "--label", str(number)], stdout=subprocess.DEVNULL)
        for number in range(8)
    ]
    assert [writer.wait(300) for writer in writers] == [HELD] * 8
    names = nights()
    verdicts = [json.loads(Path("nights", name, "changes.json").read_text()) for name in names]
    assert [verdict["old"]["name"] for verdict in verdicts[1:]] == names[:-1]
    assert sorted(verdict["new"]["label"] for verdict in verdicts[1:]) == list("01234567")
    assert all(len(read_results(Path("nights", name))["results"]) == 8 for name in names)


def test_keep_spares_the_night_that_a_regression_needs_and_what_is_not_a_night(first, install):
    shutil.copytree(Path("nights", first), f"nights/{first}.mine")
    night()
    good = night()["new"]["name"]
    install("noisy")
    night(status=CHECK_FAILED)
    last = night("--keep", 1, status=CHECK_FAILED)["new"]["name"]
    assert nights() == [good, last]
    assert Path(f"nights/{first}.mine/results.json").exists()


def test_a_damaged_night_is_passed_over(first):
    damaged = folder_of(night())
    (damaged / "results.json").write_text("{")
    changes = night()
    assert changes["old"]["name"] == first
    assert damaged.name in changes["notes"][0]


def test_a_night_follows_one_from_a_machine_whose_clock_is_ahead(first):
    Path("nights", first).rename("nights/2999-01-01T000000Z")
    names = [night()["new"]["name"] for _ in range(2)]
    assert nights() == ["2999-01-01T000000Z", *names]


def test_names_stay_text(install):
    name = "<b>&\"'|[x](y) \uffff `z`"
    install("wrong_from_5")
    write_cases(EVEN | {"name": name}, setups=ON_VENDOR)
    Path("goldens").mkdir()
    folder = folder_of(night("--max-explanations", 0, "--label", name, status=CHECK_FAILED))
    suite = ElementTree.parse(folder / "junit.xml").getroot()[0]
    assert suite.get("name") == name.replace("\uffff", "\ufffd")
    for line in (folder / "summary.md").read_text().splitlines():
        assert line.startswith("    ") or not any(mark in line for mark in ("<b>", "[x]", "`z`"))


def test_the_pages_lead_from_a_failure_to_its_explanation(first, install, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_PYTHON", sys.executable)
    install("wrong_from_5")
    changes = night("--out", "copy", status=CHECK_FAILED)
    page = change_of(changes, "new_failure", "product")["explanation"]["folder"] + "/index.html"
    assert changes["new"]["name"] in Path("nights/index.html").read_text()
    for folder in (folder_of(changes), Path("copy")):
        assert f'href="./{page}"' in (folder / "index.html").read_text()
        assert (folder / page).exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((), "--history"),
        (("--shard", "1/2"), "--out"),
        (("--shard", "1/2", "--out", "a", "--history", "nights"), "does not go with --shard"),
        (("--from", "a", "--history", "nights", "--seed", 1), "does not go with --from"),
        (("quick", "--history", "nights", "--keep", 0), "--keep"),
        (("quick", "--history", "nights", "--filter", "typo"), "no case"),
        (("quick", "--history", "nights", "--out", "nights"), "another folder"),
    ],
)
def test_bad_usage_is_refused_before_any_work(words, cause):
    assert cause in complaint("nightly", *words)
