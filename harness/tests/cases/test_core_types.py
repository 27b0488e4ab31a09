"""`blas-core`: OpenBLAS under a core type that it would not choose itself."""

import itertools
import shlex
import subprocess
from pathlib import Path

from program import (
    MACHINE_LACKS,
    MATMUL,
    MODEL,
    complaint,
    distinct,
    explain,
    lockstep,
    lockstep_json,
    logits_digest,
    results_of,
    write_cases,
)

TOKENS = list(range(12))


def test_each_copy_in_one_process_has_the_bits_of_openblas_own_switch(monkeypatch):
    write_cases(MATMUL, setups={"backend": "blas", "batch": "all", "threads": 2})
    together = lockstep_json("run", "cases.json", "--blas-core", "default,all")
    forced = [r for r in results_of(together, status="passed") if "blas-core" in r["setup"]]
    assert len(distinct(forced, "digest")) > 1
    assert (
        together["results"][0]["digest"]
        == lockstep_json("run", "cases.json")["results"][0]["digest"]
    )
    for result in forced:
        monkeypatch.setenv("OPENBLAS_CORETYPE", result["setup"]["blas-core"])
        (alone,) = lockstep_json("run", "cases.json")["results"]
        assert (alone["digest"], alone["environment"]) == (result["digest"], result["environment"])


def test_no_change_of_core_type_is_a_regression(monkeypatch, without_pages):
    """As when a hosted runner has another processor tonight."""
    attention = {"name": "attention", "op": "attention", "tokens": 9}
    write_cases(MATMUL, attention, MODEL, setups={"backend": ["cpu", "blas"], "batch": [1, "all"]})
    every = lockstep_json("run", "cases.json", "--blas-core", "all", "--backend", "blas")
    cores = {result["setup"]["blas-core"] for result in results_of(every, status="passed")}
    assert len(cores) > 1
    for core in cores:
        monkeypatch.setenv("OPENBLAS_CORETYPE", core)
        lockstep("run", "cases.json", "--out", core)
    for before, after in itertools.permutations(cores, 2):
        assert lockstep_json("diff", before, after)["compared"] == 12


def test_the_exact_backend_does_not_notice():
    flags = ("--blas-core", "prescott")
    assert logits_digest("synth:tiny", TOKENS, *flags) == logits_digest("synth:tiny", TOKENS)


def test_what_cannot_be_forced_is_refused_with_the_cause(cblas):
    words = ("logits", "-m", "synth:tiny", "--tokens", "1", "--backend", "blas", "--blas-core")
    assert "haswell" in complaint(*words, "haswel")
    other = ("prescott", "--blas-library", cblas("right"))
    assert "OpenBLAS itself" in complaint(*words, *other, status=MACHINE_LACKS)
    # No processor has both.
    write_cases(MATMUL, setups={"backend": "blas", "blas-core": ["default", "opteron", "skylakex"]})
    skipped = results_of(lockstep_json("run", "cases.json", "-b", 1), status="skipped")
    assert "which this processor lacks" in skipped[0]["reason"]


def test_explain_blames_the_core_type_and_its_programs_force_it():
    sides = ("--a", "blas-core=prescott", "--b", "blas-core=default")
    words = ("-m", "synth:tiny", "-c", 12, "--backend", "blas", *sides, "--out", "why")
    explanation = explain(*words)
    assert explanation["verdict"] == "rounding"
    assert [axis["axis"] for axis in explanation["axes"] if axis["matters"]] == ["blas-core"]

    source = Path("why/call_a.c").read_text()
    (line,) = [line for line in source.splitlines() if "OPENBLAS_CORETYPE=prescott" in line]
    command = line.lstrip("/* ").replace("-lopenblas", "-l:libopenblas.so.0")
    assert shlex.split(command)[0] == "cc"
    printed = subprocess.run(command, shell=True, cwd="why", capture_output=True, text=True).stdout
    seen = source.partition("the row's first value is ")[2].split()[0].rstrip(".")
    assert seen in printed
