"""The command that a failure prints, pasted into a shell."""

import json
import subprocess
from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    MATMUL,
    MODEL,
    NORM,
    lockstep,
    lockstep_json,
    results_of,
    strict_json,
    write_cases,
)

AWKWARD = """it's "odd": $HOME * [a]; \\"""


def check_replay(*words):
    """The last failure must come back alone, with the same setup, bits and reason."""
    failures = results_of(lockstep_json(*words, status=CHECK_FAILED), status="failed")
    assert failures[0]["replay"] in lockstep(*words, status=CHECK_FAILED).stdout
    failure = failures[-1]
    done = subprocess.run(f"{failure['replay']} --json", shell=True, capture_output=True)
    assert done.returncode == CHECK_FAILED, done.stderr
    (again,) = strict_json(done.stdout)["results"]
    for key in ("case", "setup", "status", "reason", "digest"):
        assert again.get(key) == failure.get(key), key


@pytest.mark.parametrize("behaviour", ["dropped_tail", "crash"])
@pytest.mark.parametrize("case", [MATMUL, MODEL], ids=["op", "model"])
def test_a_users_case_with_awkward_names_and_a_seed(cblas, case, behaviour):
    setups = {"backend": "blas", "blas-library": str(cblas(behaviour)), "batch": [1, 4]}
    cases = [case | {"name": AWKWARD}, NORM | {"name": f"{AWKWARD} too"}]
    check_replay("run", write_cases(*cases, path="my cases/it's.json", setups=setups), "--seed", 5)


def test_a_name_that_looks_like_a_flag(cblas):
    flags = ("--backend", "blas", "--blas-library", cblas("dropped_tail"))
    check_replay("run", write_cases(MATMUL | {"name": "-ub"}), *flags)


def test_a_shipped_case(cblas):
    flags = ("--backend", "blas", "--blas-library", cblas("one_percent"), "-b", 3)
    check_replay("run", "quick", "--filter", "matmul/f32", *flags)


def test_a_golden_that_differs():
    flags = (write_cases(MATMUL), "--golden", "my goldens")
    lockstep("golden", "update", *flags)
    path = Path("my goldens/digests/matmul.json")
    document = json.loads(path.read_text())
    document["cases"]["product"]["digest"] = "0" * 32
    path.write_text(json.dumps(document))
    check_replay("run", *flags)


def test_a_sweep(cblas):
    model = ("-m", "synth:tiny", "--type", "q8_0", "--kv-type", "f32")
    text = ("-p", AWKWARD * 3, "-c", 16, "--chunks", 2)
    setups = ("-b", "1,5", "--backend", "cpu,blas", "--blas-library", cblas("one_percent"))
    check_replay("sweep", *model, *text, *setups, "--place", "attention@0-1:cpu")
