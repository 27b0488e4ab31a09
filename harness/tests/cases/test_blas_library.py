"""`blas-library=PATH`, with the right and the faulty libraries that cblas.c makes."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from program import (
    CHECK_FAILED,
    MATMUL,
    MODEL,
    NORM,
    distinct,
    lockstep_json,
    results_of,
    write_cases,
)

ATTENTION = {"name": "attention", "op": "attention", "tokens": 9}
SWEEP = ("sweep", "-m", "synth:tiny", "-c", 16, "--chunks", 2, "-b", "1,2")


def run_with(library, *cases, **options):
    flags = ("--backend", "cpu,blas", "--blas-library", library)
    return lockstep_json("run", write_cases(*cases), *flags, **options)


def statuses(report, **wanted):
    return distinct(results_of(report, **wanted), "status")


@pytest.mark.parametrize("behaviour", ["right", "precise", "drifting"])
def test_a_right_library_needs_only_sgemm(cblas, behaviour):
    report = run_with(cblas(behaviour), MATMUL, ATTENTION, MODEL)
    assert statuses(report) == {"passed"}
    for result in results_of(report, backend="blas"):
        assert result["promise"] == "bounded"
        assert result["setup"]["blas-library"] == str(cblas(behaviour))
        facts = report["environment"]["libraries"][result["environment"]]
        assert facts["library"] == cblas(behaviour).name


def test_openblas_is_recorded_with_its_version_core_and_threads():
    report = lockstep_json("run", write_cases(MATMUL), "--backend", "blas", "-t", 1)
    (facts,) = report["environment"]["libraries"].values()
    assert facts["library"] == "OpenBLAS"
    assert facts["version"][0].isdigit()
    assert facts["core"] in facts["configuration"]
    assert report["results"][0]["state"]["library threads"] == "1"


def test_so_is_the_openblas_of_numpy_which_has_other_names_and_64_bit_integers():
    (library,) = Path(np.__file__).parents[1].glob("numpy.libs/libscipy_openblas64_*")
    flags = ("--backend", "blas", "--blas-library", library, "-t", 2)
    report = lockstep_json("run", write_cases(MATMUL, MODEL), *flags)
    (facts,) = report["environment"]["libraries"].values()
    assert (facts["library"], "USE64BITINT" in facts["configuration"]) == ("OpenBLAS", True)
    assert report["results"][0]["state"]["library threads"] == "2"


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_reach_blis(threads):
    flags = ("--backend", "blas", "--blas-library", "libblis.so.4", "-t", threads)
    report = lockstep_json("run", write_cases(MATMUL), *flags)
    assert report["results"][0]["state"]["library threads"] == str(threads)


@pytest.mark.parametrize("behaviour", ["one_percent", "dropped_tail", "unwritten"])
@pytest.mark.parametrize("case", [MATMUL, ATTENTION, MODEL], ids=lambda case: case["name"])
def test_a_wrong_library_fails_and_cpu_does_not(cblas, behaviour, case):
    report = run_with(cblas(behaviour), case, status=CHECK_FAILED)
    assert statuses(report, backend="blas") == {"failed"}
    assert statuses(report, backend="cpu") == {"passed"}


def test_a_wrong_library_fails_a_sweep_and_its_gap_is_a_bug(cblas):
    flags = ("-c", 64, "--chunks", 2, "-b", 64, "--backend", "cpu,blas", "--blas-library")
    report = lockstep_json(*SWEEP[:3], *flags, cblas("one_percent"), status=CHECK_FAILED)
    (result,) = results_of(report, backend="blas", status="failed")
    assert result["gap"]["verdict"] == "bug"


def test_a_crash_is_reported_and_the_run_goes_on(cblas):
    report = run_with(cblas("crash"), MATMUL, NORM, MODEL, status=CHECK_FAILED)
    assert statuses(report, case="norm") == {"passed"}
    for case in ("product", "tiny"):
        crashed = results_of(report, case=case, status="failed")[0]
        assert crashed["setup"]["blas-library"] == str(cblas("crash"))
        assert "crash" in crashed["reason"]


def test_a_crash_spares_the_other_setups_of_its_case(cblas):
    flags = ("--backend", "cpu,blas", "--blas-library", f"{cblas('crash')},{cblas('right')}")
    report = lockstep_json(*SWEEP, *flags, status=CHECK_FAILED)
    assert "failed" in statuses(report, family=f"blas,blas-library={cblas('crash')}")
    assert statuses(report, family=f"blas,blas-library={cblas('right')}") == {"passed"}
    assert statuses(report, family="cpu") == {"passed"}


def test_a_library_that_flushes_to_zero_does_not_change_cpu(cblas):
    library = cblas("flush_to_zero")
    probe = "import ctypes, sys; x = 1e-310; ctypes.CDLL(sys.argv[1]); print(x * 2 > 0)"
    assert subprocess.check_output([sys.executable, "-c", probe, library]).strip() == b"False"

    subnormal = {"name": "subnormal", "op": "mul", "inputs": "subnormals", "threads": [1, 3]}
    subnormal |= {"backend": "cpu", "batch": "all"}
    expected = distinct(lockstep_json("run", write_cases(subnormal))["results"], "digest")
    # The library is loaded and called by the case before, and loaded by this one's first setup.
    loaded = {"backend": ["blas", "cpu"], "blas-library": str(library)}
    report = lockstep_json("run", write_cases(MATMUL | loaded, subnormal | loaded))
    assert distinct(results_of(report, case="subnormal"), "digest") == expected


def test_two_libraries_are_two_families_in_one_sweep(cblas):
    steady, drifting = cblas("precise"), cblas("drifting")
    libraries = f"default,{steady},{drifting}"
    report = lockstep_json(*SWEEP, "--backend", "cpu,blas", "--blas-library", libraries)

    def digests(library):
        return distinct(results_of(report, family=f"blas,blas-library={library}"), "digest")

    assert len(digests(steady)) == 1
    assert len(digests(drifting) - digests(steady)) == 2
    assert len(report["environment"]["libraries"]) == 3
    # cpu has no library, so it runs once for each batch.
    assert len(results_of(report, backend="cpu")) == len(results_of(report, family="blas")) == 2


def test_a_bare_name_means_the_file_in_the_working_folder(cblas):
    shutil.copy(cblas("right"), "libmine.so")
    (facts,) = run_with("libmine.so", MATMUL)["environment"]["libraries"].values()
    assert facts["library"] == "libmine.so"


def test_a_case_file_finds_a_library_beside_it(cblas):
    setups = {"backend": "blas", "blas-library": "libmine.so", "batch": 1}
    cases = write_cases(MATMUL, path="elsewhere/cases.json", setups=setups)
    shutil.copy(cblas("right"), Path("elsewhere/libmine.so"))
    (facts,) = lockstep_json("run", cases)["environment"]["libraries"].values()
    assert facts["library"] == "libmine.so"


def test_a_variable_that_changes_a_librarys_bits_makes_another_environment(cblas, monkeypatch):
    def environment():
        return results_of(run_with(cblas("right"), MATMUL), backend="blas")[0]["environment"]

    usual = environment()
    monkeypatch.setenv("MKL_CBWR", "AVX2")
    assert environment().replace("-mkl-cbwr-avx2", "") == usual != environment()
