"""`diff OLD NEW`, which reads nothing but the two folders."""

import json
import subprocess
from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    EVEN,
    HELD,
    MODEL,
    NORM,
    ON_VENDOR,
    ROOT,
    VENDOR,
    change_of,
    complaint,
    lockstep,
    lockstep_json,
    read_results,
    results_of,
    sorted_changes,
    write_cases,
)

pytestmark = pytest.mark.usefixtures("without_pages")


@pytest.fixture
def record(install):
    write_cases(EVEN, NORM, MODEL, setups=ON_VENDOR)

    def run_on(behaviour, folder, *flags, status=HELD):
        install(behaviour)
        report = lockstep_json("run", "cases.json", "--out", folder, *flags, status=status)
        Path(VENDOR).unlink()
        return report

    return run_on


def diff(*flags, status=HELD, folders=("old", "new")):
    """With --strict, since rounding accounts for the drift of these legal libraries."""
    return lockstep_json("diff", *folders, "--strict", *flags, status=status)


def rewrite(folder, change):
    report = read_results(folder)
    change(report)
    Path(folder, "results.json").write_text(json.dumps(report))


def test_the_same_run_twice_has_no_change(record):
    total = len(record("drifting", "old")["results"])
    record("drifting", "new")
    changes = diff()
    assert (changes["changes"], changes["environment"]) == ([], [])
    assert changes["compared"] == changes["same_bits"] == total
    assert "PASSED: nothing changed" in lockstep("diff", "old", "new").stdout


def test_an_upgrade_that_brings_drift_is_a_regression(record):
    old, new = record("right", "old"), record("drifting", "new")
    changes = diff("--out", "changes", status=CHECK_FAILED)
    grew = {("drift_grew", case, "blas") for case in ("product", "tiny")}
    assert sorted_changes(changes, regressions_only=True) == grew
    assert sorted_changes(changes) - grew == {("bits_moved", case, "blas") for _, case, _ in grew}

    (upgrade,) = changes["environment"]
    assert (upgrade["what"], upgrade["fact"], upgrade["backends"]) == (VENDOR, "version", ["blas"])
    moved = change_of(changes, "bits_moved", "tiny")
    assert moved["first_layer"] == 0
    for side, report in (("before", old), ("after", new)):
        results = results_of(report, case="tiny", backend="blas")
        assert moved["error"][side] == max(result["accuracy"]["relative"] for result in results)
        assert moved["drift"][side] == max(result["drift"]["relative"] for result in results)
    assert json.loads(Path("changes/changes.json").read_text()) == changes
    assert "Drift grew: 2" in Path("changes/summary.md").read_text()

    assert change_of(diff("--allow", "drift_grew"), "drift_grew", "tiny")["accepted"]
    assert ("drift_shrank", "product", "blas") in sorted_changes(diff(folders=("new", "old")))


def test_other_bits_of_the_same_quality_are_no_regression(record):
    write_cases(EVEN, setups=ON_VENDOR)
    record("right", "old", "--batch", 1)
    record("one_ulp", "new", "--batch", 1)
    assert sorted_changes(diff()) == {("bits_moved", "product", "blas")}


def test_by_default_only_growth_beyond_rounding_is_a_regression(record):
    record("right", "old")
    record("drifting", "new")
    changes = lockstep_json("diff", "old", "new")
    assert change_of(changes, "drift_grew", "tiny")["accepted"] == "rounding accounts for it"
    write_cases(EVEN, setups=ON_VENDOR)
    record("right", "old")
    record("noisy", "noisy")
    changes = lockstep_json("diff", "old", "noisy", status=CHECK_FAILED)
    assert change_of(changes, "drift_grew", "product")["regression"]


def test_the_limit_on_growth_is_the_cases_own_or_the_flags(record):
    write_cases(EVEN, setups=ON_VENDOR)
    record("precise", "old")
    record("right", "new")
    error = change_of(diff(status=CHECK_FAILED), "drift_grew", "product")["error"]
    ratio = error["after"] / error["before"]
    diff("--max-growth", ratio * 1.01)
    diff("--max-growth", ratio * 0.99, status=CHECK_FAILED)

    write_cases(EVEN | {"limits": {"growth": ratio * 1.01}}, setups=ON_VENDOR)
    record("right", "new")
    diff("--max-growth", 1)


def test_failures_are_new_old_or_fixed(record):
    record("right", "good")
    record("wrong_from_5", "bad", status=CHECK_FAILED)
    record("crash", "dead", status=CHECK_FAILED)
    cases = ("product", "tiny")

    broke = diff(folders=("good", "bad"), status=CHECK_FAILED)
    assert sorted_changes(broke) >= {("new_failure", case, "blas") for case in cases}
    assert "--setup" in change_of(broke, "new_failure", "product")["replay"]
    assert sorted_changes(diff(folders=("bad", "bad"))) == {
        ("still_failing", case, "blas") for case in cases
    }
    crashed = {("new_failure", case, "blas") for case in cases}
    # Only a model on a library has a gate that its products do not take in.
    unreached_kernels = {("coverage_lost", "", backend) for backend in ("blas", "cpu")}
    changes = diff(folders=("good", "dead"), status=CHECK_FAILED)
    assert sorted_changes(changes) == crashed | unreached_kernels
    for before in ("bad", "dead"):
        fixed = diff(folders=(before, "good"))
        assert sorted_changes(fixed) >= {("fixed", case, "blas") for case in cases}


def test_a_failure_that_becomes_a_crash_is_new(record):
    record("one_percent", "old", "--case", "product", status=CHECK_FAILED)
    record("crash", "new", "--case", "product", status=CHECK_FAILED)
    assert change_of(diff(status=CHECK_FAILED), "new_failure", "product")["detail"][:6] == "crash:"


def test_another_processor_may_be_allowed_its_own_drift(record):
    record("right", "old")
    record("drifting", "new")
    diff("--allow", "processor", status=CHECK_FAILED)
    rewrite("new", lambda report: report["environment"].update(processor="Another"))
    diff(status=CHECK_FAILED)
    assert diff("--allow", "processor")["counts"]["drift_grew"] == 2


def test_a_failure_that_did_not_run_again_is_not_fixed(record):
    record("wrong_from_5", "old", "--case", "product", status=CHECK_FAILED)
    record("wrong_from_5", "new", "--case", "product", "--batch", 1)
    lost = {("coverage_lost", "product", backend) for backend in ("cpu", "blas")}
    assert sorted_changes(diff(status=CHECK_FAILED)) == lost


def test_what_no_longer_runs_is_lost(record):
    record("right", "old")
    record("right", "new", "--filter", "product", "--filter", "tiny", "--backend", "cpu")
    lost = {("norm", "cpu"), ("norm", "blas"), ("product", "blas"), ("tiny", "blas")}
    changes = diff(status=CHECK_FAILED)
    assert sorted_changes(changes) == {("coverage_lost", *place) for place in (*lost, ("", "cpu"))}
    # Only a model on a library reaches this kernel of ours.
    assert any(one["detail"].endswith("silu+mul") for one in changes["changes"])
    diff("--allow", "coverage_lost")
    diff(folders=("new", "old"))


def test_a_gpu_that_is_gone_is_named_as_skipped(record, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    record("right", "old", "--case", "norm", "--backend", "cpu")
    skips = record("right", "new", "--case", "norm", "--backend", "cpu,cuda")

    def add_gpu(report):
        setups = [{"backend": "cuda", "batch": batch} for batch in (1, 9)]
        first = report["results"][0]
        report["results"] += [first | {"family": "cuda", "setup": setup} for setup in setups]

    rewrite("old", add_gpu)
    lost = change_of(diff(status=CHECK_FAILED), "coverage_lost", "norm")
    assert (lost["family"], lost["results"]) == ("cuda", 2)
    assert lost["detail"] == "now skipped: " + results_of(skips, status="skipped")[0]["reason"]


def test_a_kernel_that_is_no_longer_reached_is_lost(record):
    record("right", "old")
    record("right", "new")
    kernel = next(name for name, count in read_results("new")["kernels"].items() if count)
    rewrite("new", lambda report: report["kernels"].update({kernel: 0}))
    assert kernel in change_of(diff(status=CHECK_FAILED), "coverage_lost", "")["detail"]


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ({"avx2": 2}, {"avx2": 0, "avxvnni": 2}, HELD),
        ({"avx2": 0, "avxvnni": 2}, {"avx2": 2, "avxvnni": 0}, CHECK_FAILED),
        ({"avx2": 2, "avxvnni": 2}, {"avx2": 0, "avxvnni": 2}, CHECK_FAILED),
    ],
    ids=["a better one takes over", "a worse one does", "the better one ran already"],
)
def test_a_kernel_may_hand_its_work_to_a_better_instruction_set(record, before, after, status):
    for folder, counts in (("old", before), ("new", after)):
        record("right", folder, "--case", "norm")
        kernels = {f"cpu.{isa}.matmul_q8_0": count for isa, count in counts.items()}
        rewrite(folder, lambda report, kernels=kernels: report.update(kernels=kernels))
    lost = {("coverage_lost", "", "cpu")} if status == CHECK_FAILED else set()
    assert sorted_changes(diff(status=status)) == lost


def test_exact_bits_must_not_move_and_the_first_layer_is_named(record):
    record("right", "old")
    record("right", "new")

    def move_from_layer_1(report):
        for result in results_of(report, case="tiny", backend="cpu"):
            result["digest"] = "0" * 32
            result["layer_digests"][1:] = ["0" * 16] * 2

    rewrite("new", move_from_layer_1)
    changes = diff(status=CHECK_FAILED)
    assert sorted_changes(changes) == {("bits_moved", "tiny", "cpu")}
    assert changes["changes"][0]["first_layer"] == 1


def test_a_new_driver_is_named(record):
    for folder, driver in (("old", "570.1"), ("new", "580.2")):
        record("right", folder)
        gpu = {"cuda-nvidia-h100": {"hardware": "NVIDIA H100", "driver": driver}}
        rewrite(folder, lambda report, gpu=gpu: report["environment"]["libraries"].update(gpu))
    assert "NVIDIA H100 driver: 570.1 to 580.2" in lockstep("diff", "old", "new").stdout


def test_runs_on_other_threads_and_library_paths_still_line_up(cblas):
    write_cases(EVEN, setups={"backend": "blas", "batch": [1, "all"], "isa": "all"})
    for folder, library, threads in (("old", "right", 1), ("new", "drifting", 3)):
        flags = ("--blas-library", cblas(library), "--threads", threads)
        lockstep("run", "cases.json", "--out", folder, *flags)
    changes = diff(status=CHECK_FAILED)
    assert changes["compared"] == len(results_of(read_results("new"), status="passed"))
    assert changes["counts"]["coverage_lost"] == 0


def test_runs_of_other_inputs_do_not_pass_for_equal(record):
    record("right", "old")
    record("right", "new", "--seed", 1)
    changes = diff(status=CHECK_FAILED)
    assert {change["kind"] for change in changes["changes"]} == {"inputs_changed"}
    assert "nothing was compared" in changes["problems"][0]


def test_bad_folders_and_flags_are_refused(record):
    record("right", "old")
    assert "new/results.json" in complaint("diff", "old", "new")
    assert "replace" in complaint("diff", "old", "old", "--out", "old")
    assert "drift_grew" in complaint("diff", "old", "old", "--allow", "new_failure")
    assert "--max-growth" in complaint("diff", "old", "old", "--max-growth", "0.5")
    rewrite("old", lambda report: report["results"][0].update(status="fine"))
    assert "results[0].status" in complaint("diff", "old", "old")


def test_two_real_versions_of_openblas():
    """Debian's and conda-forge's. What moves between them depends on the processor."""
    done = subprocess.run(
        [ROOT / "scripts" / "conda-package", "libopenblas"], capture_output=True, text=True
    )
    if done.returncode == 3:
        pytest.skip(done.stderr)
    newer = Path(done.stdout.strip(), "lib", "libopenblas.so.0")
    words = ("run", "quick", "--filter", "matmul/f32", "--filter", "synth:tiny/", "-b", "1,8,all")
    old = lockstep_json(*words, "--backend", "cpu,blas", "--out", "old")
    new = lockstep_json(*words, "--backend", "cpu,blas", "--out", "new", "--blas-library", newer)

    changes = diff("--allow", "drift_grew")
    versions = [
        next(facts["version"] for facts in report["environment"]["libraries"].values())
        for report in (old, new)
    ]
    assert versions[0] != versions[1]
    upgrade = {"what": "OpenBLAS", "fact": "version", "backends": ["blas"]}
    assert upgrade | dict(zip(("before", "after"), versions, strict=True)) in changes["environment"]
    pairs = list(zip(*(results_of(run, status="passed") for run in (old, new)), strict=True))
    moved = {after["case"] for before, after in pairs if before["digest"] != after["digest"]}
    assert {case for kind, case, _ in sorted_changes(changes) if kind == "bits_moved"} == moved
    assert changes["compared"] == len(pairs)
