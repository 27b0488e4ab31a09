"""`run`: which cases and setups it takes, and when it passes."""

from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    MATMUL,
    MODEL,
    NORM,
    TOO_LARGE,
    complaint,
    distinct,
    lockstep,
    lockstep_json,
    results_of,
    write_cases,
)


def check_names(result):
    return {check["name"] for check in result["checks"]}


def test_every_case_runs_under_every_setup():
    setups = {"backend": ["cpu", "blas"], "batch": [1, 4], "threads": [1, 3]}
    report = lockstep_json("run", write_cases(MATMUL, MODEL, setups=setups))
    ran = [
        (result["case"], *(result["setup"][axis] for axis in setups))
        for result in report["results"]
    ]
    assert len(ran) == len(set(ran)) == report["summary"]["passed"] == 16
    for result in report["results"]:
        assert {"repeat", "bound"} <= check_names(result)
        assert 0 < result["accuracy"]["relative"] < 1e-2
        assert 0 < result["bound"]["worst"] <= 1
    for case in ("product", "tiny"):
        exact = results_of(report, case=case, backend="cpu")
        assert len(distinct(exact, "digest")) == 1
        assert all("exact" in check_names(result) for result in exact[1:])


def test_edges_are_the_small_batches_the_powers_of_two_and_both_sides_of_tiles():
    report = lockstep_json("run", write_cases(MATMUL | {"tokens": 70}), "-b", "edges")
    assert distinct(report["results"], "batch") >= {*range(1, 10), 16, 32, 64, 70}
    assert max(distinct(report["results"], "batch")) == 70


def test_a_single_setup_may_take_every_token_at_once():
    texts = ("batch=all", "backend=blas,batch=all", "batch=all,batch=2")
    setups = [f"--setup={text}" for text in texts]
    report = lockstep_json("run", write_cases(MATMUL | {"tokens": 70}), *setups)
    ran = {(result["family"], result["setup"]["batch"]) for result in report["results"]}
    assert ran == {("cpu", 70), ("blas", 70), ("cpu", 2)}


def test_every_instruction_set_runs_or_is_skipped(info):
    report = lockstep_json("run", write_cases(MATMUL), "--isa", "all")
    ran = results_of(report, status="passed")
    assert distinct(ran, "isa") == set(info["isas"])
    assert len(distinct(ran, "digest")) == 1
    assert all("scalar" in name for name in results_of(report, isa="scalar")[0]["kernels"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {"product/f16", "product/f32", "norm"}),
        (["--filter", "duct"], {"product/f16", "product/f32"}),
        (["--filter", "p*32"], {"product/f32"}),
        (["--filter", "16", "--filter", "norm"], {"product/f16", "norm"}),
        (["--case", "product/f16", "--case", "norm"], {"product/f16", "norm"}),
    ],
)
def test_cases_are_selected_by_name(flags, expected):
    cases = write_cases(MATMUL | {"parameters": {"type": ["f16", "f32"]}}, NORM)
    assert distinct(lockstep_json("run", cases, *flags)["results"], "case") == expected


def test_a_name_that_no_case_has_is_refused():
    cases = write_cases(MATMUL, NORM)
    assert '--case: no case is called "nor"' in complaint(
        "run", cases, "--case", "product", "--case", "nor"
    )


def test_the_default_suite_is_quick_and_has_goldens():
    report = lockstep_json("run", "--filter", "rms_norm/", "--setup", "backend=cpu,batch=3")
    assert distinct(report["results"], "case") == {"rms_norm/normal", "rms_norm/small"}
    assert {result["golden"]["state"] for result in report["results"]} == {"matched"}


def test_a_run_of_no_cases_fails():
    report = lockstep_json("run", write_cases(), status=CHECK_FAILED)
    assert report["results"] == []
    assert report["summary"]["verdict"] == "failed"
    assert report["summary"]["problems"]


def test_a_run_of_only_skips_fails():
    report = lockstep_json("run", write_cases(TOO_LARGE), status=CHECK_FAILED)
    assert distinct(report["results"], "status") == {"skipped"}
    assert report["summary"]["verdict"] == "failed"


def test_a_skip_has_a_reason_and_is_not_a_pass():
    cases = write_cases(TOO_LARGE, MATMUL)
    report = lockstep_json("run", cases)
    skipped = results_of(report, case="huge", status="skipped")
    assert report["summary"]["skipped"] == len(skipped)
    assert report["summary"]["passed"] == len(results_of(report, case="product"))
    assert "memory" in skipped[0]["reason"]
    assert "needs about" in lockstep("run", cases).stdout


def test_the_seed_chooses_the_inputs():
    def digests(seed):
        report = lockstep_json("run", write_cases(MATMUL, MODEL), "--seed", seed)
        assert report["seed"] == seed
        return distinct(report["results"], "digest")

    assert digests(7) == digests(7)
    assert digests(7).isdisjoint(digests(0))


def test_a_case_file_finds_its_model_text_and_includes_from_any_folder(tmp_path):
    own = {"name": "own", "model": "data/tiny.gguf", "text": "data/text.txt", "chunk": 8}
    write_cases(own, path="my project/cases.json", include="data/more.json")
    write_cases(NORM, path="my project/data/more.json", include="../cases.json")
    Path("my project/data/text.txt").write_text("0123456789" * 2)
    lockstep("convert", "-m", "synth:tiny", "--type", "q8_0", "-o", "my project/data/tiny.gguf")

    reports = [
        lockstep_json("run", "cases.json", cwd="my project"),
        lockstep_json("run", "../cases.json", cwd="my project/data"),
        lockstep_json("run", tmp_path / "my project/cases.json", cwd="/"),
    ]
    for report in reports:
        assert distinct(report["results"], "case") == {"own", "norm"}
        assert distinct(report["results"], "digest") == distinct(reports[0]["results"], "digest")
        assert results_of(report, case="own")[0]["input"]["tokens"] == 16


def test_a_forced_kernel_runs_and_gives_the_same_bits():
    kernel = "cpu.scalar.matmul_float"
    cases = write_cases(MATMUL, MODEL)
    usual = lockstep_json("run", cases)
    forced = lockstep_json("run", cases, "--kernel", kernel)
    for result in forced["results"]:
        assert [name for name in result["kernels"] if "matmul" in name] == [kernel]
    assert forced["kernels"][kernel] == len(forced["results"])
    assert distinct(forced["results"], "digest") == distinct(usual["results"], "digest")


@pytest.mark.parametrize("kernel", ["cpu.scalar.softmax", "cpu.scalar.no_such_kernel"])
def test_a_forced_kernel_that_never_ran_fails_the_run(kernel):
    report = lockstep_json("run", write_cases(MATMUL), "--kernel", kernel, status=CHECK_FAILED)
    assert kernel in report["summary"]["problems"][0]


def test_kernels_that_no_case_reached_are_listed():
    assert lockstep_json("run", write_cases(MATMUL))["kernels"]["cpu.scalar.softmax"] == 0
