"""`run`, `sweep` and `explain` ask one checker, so they agree about every library."""

import re

import pytest
from program import CHECK_FAILED, HELD, SUPPORT, explain, lockstep, lockstep_json, write_cases

# With the check that `run` and `sweep` fail, and the verdict of `explain`.
FAULTS = {
    "one_percent": ("bound", "bug"),
    "ten_percent": ("bound", "bug"),
    "dropped_tail": ("bound", "bug"),
    "wrong_from_5": ("bound", "bug"),
    "wrong_alone": ("bound", "bug"),
    "lost_column": ("bound", "bug"),
    "half_row": ("bound", "bug"),
    "zeros": ("bound", "bug"),
    "saturating": ("bound", "bug"),
    "tf32": ("bound", "bug"),
    "unwritten": ("bound", "bug"),
    "reads_c": ("bound", "bug"),
    "overrun": ("guards", "bug"),
    "clobbers": ("guards", "bug"),
    "flaky": ("bound", "race"),
    "flaky_from_33": ("repeat", "race"),
}
FATAL = {
    "crash": ("crash", "crashed"),
    "pipe": ("crash", "crashed"),
    "hang_at_7": ("hang", "hung"),
    "exits": ("crash", "ended"),
    "vanishes": ("crash", "ended"),
}
HARMLESS = [
    *("right", "precise", "drifting", "threshold", "panels", "by_place"),
    *("scores_drift", "values_drift", "one_ulp", "slow", "flush_to_zero", "chatty"),
]
# Other tests plant these. One has an error near the RMS bound, so its verdict follows the width.
# At batch 1 the second spoils only the first token's query, on which no result depends. The third
# is `hang_at_7` at every size.
BORDERLINE = ["noisy", "first_call", "hang"]


def commands(library, behaviour):
    """The words of each command, for batch 1 against one whole batch of the same model."""
    model = "synth:tiny-wide" if behaviour == "tf32" else "synth:tiny"
    tokens = 40 if behaviour in {"half_row", "flaky_from_33"} else 7
    repeats = ["--repeat"] if behaviour == "flaky_from_33" else []
    shared = ("--backend", "blas", "--blas-library", library, "-t", 1)
    shared += ("--timeout", 2) if behaviour in FATAL else ()
    # A library that takes 20 ms a call gets one layer's matmuls.
    shared += ("--place", "attention:cpu/matmul@1-2:cpu") if behaviour == "slow" else ()
    cases = write_cases({"name": "model", "model": model, "sequences": [tokens]})
    text = ("-m", model, "-c", tokens)
    return {
        "run": ("run", cases, *shared),
        "sweep": ("sweep", *text, "--chunks", 1, "-b", f"1,{tokens}", *repeats, *shared),
        "explain": (*text, "--a", "batch=1", "--b", f"batch={tokens}", *shared),
    }


def failed_checks(words):
    report = lockstep_json(*words, status=CHECK_FAILED)
    failed = [result for result in report["results"] if result["status"] == "failed"]
    return {result["reason"].split(":")[0] for result in failed} | {
        check["name"]
        for result in failed
        for check in result.get("checks", [])
        if not check["passed"]
    }


def test_every_behaviour_of_the_library_is_planted():
    listed = re.findall(r"^//   (\w+) ", (SUPPORT / "cblas.c").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted([*FAULTS, *FATAL, *HARMLESS, *BORDERLINE])


@pytest.mark.parametrize("behaviour", [*FAULTS, *FATAL, *HARMLESS])
def test_run_sweep_and_explain_give_one_verdict(cblas, behaviour):
    words = commands(cblas(behaviour), behaviour)
    if behaviour in HARMLESS:
        lockstep(*words["run"], status=HELD)
        lockstep(*words["sweep"], status=HELD)
        assert explain(*words["explain"])["verdict"] in ("identical", "rounding")
        return
    check, verdict = (FAULTS | FATAL)[behaviour]
    assert check in failed_checks(words["run"])
    assert check in failed_checks(words["sweep"])
    if behaviour in FATAL:
        assert verdict in lockstep("explain", *words["explain"], status=CHECK_FAILED).stderr
    else:
        assert explain(*words["explain"], status=CHECK_FAILED)["verdict"] == verdict
