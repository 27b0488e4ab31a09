"""`run --shard` and `merge`."""

import json
import shutil
from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    HELD,
    MATMUL,
    MODEL,
    NORM,
    ON_VENDOR,
    TOO_LARGE,
    complaint,
    lockstep,
    lockstep_json,
    read_results,
    timeless,
    write_cases,
)

pytestmark = pytest.mark.usefixtures("without_pages")

CASES = [MATMUL, NORM, MODEL, MATMUL | {"name": "second"}, NORM | {"name": "last"}]


def shard(index, count, *flags, status=HELD, out=None):
    out = out or f"shard-{index}"
    words = ("run", "cases.json", "--shard", f"{index}/{count}", "--out", out)
    return lockstep_json(*words, *flags, status=status)


def names(report):
    return [case["name"] for case in report["cases"]]


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_merged_shards_are_the_whole_run(count):
    write_cases(*CASES, setups={"backend": ["cpu", "blas"], "batch": [1, "all"], "threads": 1})
    whole = lockstep_json("run", "cases.json")
    shards = [shard(index, count) for index in range(1, count + 1)]
    assert sorted(name for part in shards for name in names(part)) == sorted(names(whole))

    folders = [f"shard-{index}" for index in range(count, 0, -1)]
    merged = lockstep_json("merge", *folders, "--out", "merged")
    assert timeless(merged) == timeless(whole)
    for key in ("cases", "kernels", "families"):
        assert merged[key] == whole[key]
    assert merged["summary"] | {"seconds": 0} == whole["summary"] | {"seconds": 0}
    assert "shard" not in merged
    assert [machine["shard"] for machine in merged["machines"]] == list(range(1, count + 1))
    assert read_results("merged") == merged
    assert {"junit.xml", "summary.md"} <= {path.name for path in Path("merged").iterdir()}


def test_shards_are_balanced_by_cost_and_not_by_count():
    small = [NORM | {"name": f"small {number}"} for number in range(6)]
    large = {"name": "large", "op": "matmul", "parameters": {"rows": 1024, "width": 1024}}
    write_cases(*small[:3], large, *small[3:])
    assert names(shard(1, 2)) == ["large"]

    write_cases(*small[:5], small[5] | {"cost": 3600}, large)
    assert names(shard(1, 2)) == ["small 5"]


def test_sizes_that_a_case_does_not_use_cost_nothing():
    sizes = {"rows": 64, "width": 64}
    gradient = {"name": "gradient", "op": "out_prod", "parameters": sizes | {"form": "weights"}}
    write_cases(gradient, {"name": "large", "op": "matmul", "parameters": sizes | {"rows": 256}})
    assert names(shard(1, 2)) == ["large"]


def test_shards_may_find_their_files_in_different_places():
    for index, place in enumerate(("here", "there"), start=1):
        Path(place).mkdir()
        Path(place, "text.txt").write_text("The same words in both places. " * 8)
        text = {"name": "text", "model": "synth:tiny", "text": "text.txt", "chunk": 8, "chunks": 1}
        write_cases(text, NORM, path=f"{place}/cases.json")
        lockstep("run", "cases.json", "--shard", f"{index}/2", "--out", "shard", cwd=place)
    assert names(lockstep_json("merge", "here/shard", "there/shard")) == ["text", "norm"]


def test_a_failure_in_one_shard_fails_the_whole(install):
    install("one_percent")
    write_cases(MATMUL | {"cost": 2}, NORM | {"cost": 1}, setups=ON_VENDOR)
    shard(1, 2, status=CHECK_FAILED)
    shard(2, 2)
    merged = lockstep_json("merge", "shard-1", "shard-2", status=CHECK_FAILED)
    assert merged["summary"]["failed"] == 2


def test_what_holds_of_a_whole_run_is_judged_after_merging():
    write_cases(TOO_LARGE, NORM)
    assert "skipped" in shard(1, 2, status=CHECK_FAILED)["summary"]["problems"][0]
    shard(2, 2)
    assert lockstep_json("merge", "shard-1", "shard-2")["summary"]["problems"] == []

    write_cases(MATMUL, NORM)
    for index in (1, 2):
        shard(index, 2, "--kernel", "no.such.kernel")
    merged = lockstep_json("merge", "shard-1", "shard-2", status=CHECK_FAILED)
    assert "never ran" in merged["summary"]["problems"][0]


def test_a_shard_of_nothing_at_all_fails():
    write_cases()
    report = shard(1, 2, status=CHECK_FAILED)
    assert "no case" in report["summary"]["problems"][0]


class TestMergeRefuses:
    @pytest.fixture(autouse=True)
    def first_two_of_three(self, workplace, without_pages):
        write_cases(*CASES)
        shard(1, 3)
        shard(2, 3)

    def refusal(self, *folders):
        line = complaint("merge", "shard-1", "shard-2", *folders, "--out", "merged")
        assert not Path("merged").exists()
        return line

    def test_a_missing_shard(self):
        assert "missing: 3" in self.refusal()
        assert "shard-3" in self.refusal("shard-3")

    def test_a_repeated_shard(self):
        shard(3, 3)
        shutil.copytree("shard-2", "again")
        assert "shard-2 and again are both shard 2/3" in self.refusal("shard-3", "again")

    @pytest.mark.parametrize(
        ("count", "flags", "cause"),
        [
            (4, (), "number of shards"),
            (3, ("--seed", 1), "seed"),
            (3, ("--batch", 2), "setups"),
            (3, ("--filter", "t"), "cases"),
            (3, ("--kernel", "other"), "cases"),
        ],
    )
    def test_a_shard_of_another_run(self, count, flags, cause):
        shard(3, count, *flags)
        assert cause in self.refusal("shard-3")

    def test_a_shard_with_other_goldens(self):
        lockstep("golden", "update", "cases.json", "--golden", "goldens")
        shard(3, 3, "--golden", "goldens")
        assert "goldens" in self.refusal("shard-3")

    def test_a_shard_of_another_build(self):
        report = shard(3, 3)
        report["environment"]["build"] = "0123456789abcdef"
        Path("shard-3/results.json").write_text(json.dumps(report))
        assert "build" in self.refusal("shard-3")

    def test_a_shard_that_lost_a_case(self):
        report = shard(3, 3)
        gone = report["cases"][0]["name"]
        report["results"] = [result for result in report["results"] if result["case"] != gone]
        Path("shard-3/results.json").write_text(json.dumps(report))
        assert gone in self.refusal("shard-3")

    def test_the_last_runs_shard_when_this_one_died_at_its_start(self):
        shard(3, 3)
        complaint("run", "cases.json", "--shard", "3/3", "--out", "shard-3", "--batch", 0)
        assert "not finished" in self.refusal("shard-3")
        shard(3, 3, "--resume")
        lockstep("merge", "shard-1", "shard-2", "shard-3")

    def test_a_shard_of_another_label(self):
        report = shard(3, 3) | {"label": "monday"}
        Path("shard-3/results.json").write_text(json.dumps(report))
        assert "monday" in self.refusal("shard-3")

    def test_a_whole_run(self):
        lockstep("run", "cases.json", "--out", "whole")
        assert "whole run" in self.refusal("whole")

    def test_to_write_over_a_shard(self):
        shard(3, 3)
        assert "replaced" in complaint("merge", "shard-1", "shard-2", "shard-3", "--out", "shard-1")


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/0", "a/2", "1/2/3", "-1/2"])
def test_a_bad_shard_is_refused(text):
    assert "--shard" in complaint("run", f"--shard={text}")
