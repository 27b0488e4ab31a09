"""`golden update`, `golden diff`, and how `run` uses what they store."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    HELD,
    MATMUL,
    MODEL,
    NORM,
    complaint,
    distinct,
    lockstep,
    lockstep_json,
    results_of,
    write_cases,
)

FLAGS = ("cases.json", "--golden", "goldens")
OTHER_DIGEST = "0123456789abcdef" * 2


def golden(command, *flags, status=HELD):
    """The changes, as (case, change, moved)."""
    changes = lockstep_json("golden", command, *FLAGS, *flags, status=status)["changes"]
    return {(change["case"], change["change"], change["moved"]) for change in changes}


def run(*flags, status=HELD):
    return lockstep_json("run", *FLAGS, *flags, status=status)


def states(report):
    return {(result["case"], result["golden"]["state"]) for result in report["results"]}


def stored():
    return {path: path.read_bytes() for path in Path("goldens").rglob("*.json")}


@contextmanager
def editing(subject):
    path = Path("goldens/digests", f"{subject}.json")
    document = json.loads(path.read_text())
    yield document
    path.write_text(json.dumps(document))


@pytest.fixture
def updated():
    write_cases(MATMUL, MODEL)
    golden("update")


def test_a_missing_golden_fails_until_it_is_stored():
    write_cases(MATMUL)
    assert golden("diff", status=CHECK_FAILED) == {("product", "added", "")}
    assert not Path("goldens").exists()
    Path("goldens").mkdir()
    assert states(run(status=CHECK_FAILED)) == {("product", "missing")}
    assert golden("update") == {("product", "added", "")}
    assert states(run()) == {("product", "matched")}


@pytest.mark.usefixtures("updated")
class TestExactGoldens:
    def test_one_golden_serves_every_setup(self):
        before = stored()
        setup = ("-b", "2,5", "-t", 3, "--isa", "scalar")
        assert states(run(*setup)) == {("product", "matched"), ("tiny", "matched")}
        assert golden("diff", *setup) == golden("update", *setup) == set()
        assert stored() == before

    @pytest.mark.parametrize(
        ("factor", "moved"),
        [(2, "toward the truth"), (0.5, "away from the truth"), (1, "as far from the truth")],
    )
    def test_a_changed_digest_fails_and_says_which_way_it_moved(self, factor, moved):
        original = stored()
        with editing("matmul") as document:
            document["cases"]["product"]["digest"] = OTHER_DIGEST
            document["cases"]["product"]["error"] *= factor
        tampered = stored()
        assert states(run(status=CHECK_FAILED)) == {("product", "differs"), ("tiny", "matched")}
        assert golden("diff", status=CHECK_FAILED) == {("product", "changed", moved)}
        assert stored() == tampered
        assert golden("update") == {("product", "changed", moved)}
        assert stored() == original

    def test_the_first_layer_that_differs_is_named(self):
        with editing("model") as document:
            document["cases"]["tiny"]["layers"][1:] = [OTHER_DIGEST[:16]] * 2
        assert "layer 1" in results_of(run(status=CHECK_FAILED), case="tiny")[0]["reason"]

    @pytest.mark.parametrize(("key", "length"), [("digest", 16), ("digest", 0), ("layers", 2)])
    def test_a_clipped_golden_does_not_match(self, key, length):
        with editing("model") as document:
            document["cases"]["tiny"][key] = document["cases"]["tiny"][key][:length]
        assert ("tiny", "differs") in states(run(status=CHECK_FAILED))

    def test_another_numerics_version_needs_an_update(self):
        with editing("matmul") as document:
            document["cases"]["product"]["numerics"] -= 1
        report = run(status=CHECK_FAILED)
        assert ("product", "outdated") in states(report)
        assert "golden update" in results_of(report, case="product")[0]["reason"]
        renewed = {("product", "renewed", "as far from the truth")}
        assert golden("diff", status=CHECK_FAILED) == golden("update") == renewed
        assert ("product", "matched") in states(run())

    def test_a_case_with_other_inputs_is_outdated_rather_than_wrong(self):
        write_cases(MATMUL | {"tokens": 10}, MODEL | {"kv_type": "f32"})
        assert states(run(status=CHECK_FAILED)) == {("product", "outdated"), ("tiny", "outdated")}

    def test_another_seed_is_not_compared_and_says_so(self):
        assert "seed 0" in complaint("run", "cases.json", "--golden", "goldens", "--seed", 1)
        report = lockstep_json("run", "quick", "--filter", "silu_back", "--seed", 1)
        assert not any("golden" in result for result in report["results"])
        assert any("seed" in note for note in report["summary"]["notes"])

    def test_only_prune_removes_a_golden(self):
        write_cases(MODEL, NORM)
        assert golden("update") == {("norm", "added", "")}
        removed = {("product", "removed", "")}
        assert golden("diff", "--prune", status=CHECK_FAILED) == removed
        assert golden("update", "--prune") == removed
        write_cases(MATMUL, MODEL)
        assert states(run(status=CHECK_FAILED)) == {("product", "missing"), ("tiny", "matched")}

    def test_a_later_format_is_refused(self):
        with editing("matmul") as document:
            document["format"] += 1
        assert "goldens/digests/matmul.json: format" in complaint("run", *FLAGS)

    def test_a_cut_file_is_refused(self):
        path = Path("goldens/digests/matmul.json")
        path.write_text(path.read_text()[:-10])
        assert str(path) in complaint("run", *FLAGS)


class TestBaselines:
    @pytest.fixture(autouse=True)
    def library(self, cblas, monkeypatch):
        """One file, and so one environment, whose arithmetic a test can change."""
        setups = {"backend": "blas", "blas-library": str(cblas()), "batch": [1, "all"]}
        write_cases(MATMUL, setups=setups)
        monkeypatch.setenv("TEST_CBLAS", "right")

    def test_a_folder_that_does_not_exist_is_refused_before_the_work(self):
        for command, folder_flag in (("run", "--out"), ("nightly", "--history")):
            done = lockstep(command, *FLAGS, folder_flag, "out", status=2)
            assert "no folder goldens" in done.stderr
            assert not Path("out").exists()
        assert golden("diff", status=CHECK_FAILED) == {("product", "added", "")}

    def test_an_environment_with_none_is_new_and_passes_once_the_case_is_known(self):
        Path("goldens").mkdir()
        assert states(run(status=CHECK_FAILED)) == {("product", "missing")}
        golden("update", "--backend", "cpu")
        assert states(run()) == {("product", "new")}
        assert golden("diff") == {("product", "added", "")}

    def test_a_new_environment_is_shown_against_the_nearest(self, cblas):
        golden("update")
        (known,) = distinct(run()["results"], "environment")
        for result in run("--blas-library", cblas("precise"))["results"]:
            assert result["environment"] != known
            assert result["golden"].items() >= {"state": "new", "environment": known}.items()

    def test_one_ulp_turns_the_run_red(self, monkeypatch):
        golden("update")
        assert states(run()) == {("product", "matched")}
        monkeypatch.setenv("TEST_CBLAS", "one_ulp")
        report = run(status=CHECK_FAILED)
        assert states(report) == {("product", "differs")}
        assert all(result["bound"]["worst"] < 1 for result in report["results"])

    def test_better_arithmetic_moves_toward_the_truth_and_worse_away(self, monkeypatch):
        golden("update")
        monkeypatch.setenv("TEST_CBLAS", "precise")
        assert golden("update") == {("product", "changed", "toward the truth")}
        monkeypatch.setenv("TEST_CBLAS", "right")
        assert golden("update") == {("product", "changed", "away from the truth")}

    def test_a_wrong_result_is_never_stored(self, monkeypatch):
        golden("update")
        before = stored()
        monkeypatch.setenv("TEST_CBLAS", "one_percent")
        assert golden("update", status=CHECK_FAILED) == set()
        assert stored() == before
