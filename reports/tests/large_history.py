"""A history of 90 nights whose last has over 50,000 results in 15 families.

`python reports/tests/large_history.py DIR`, with reports/ on PYTHONPATH, writes it for timing.
The older nights have a full head and few results, since a report reads only their heads.
"""

import math
import random
import sys
from pathlib import Path

from night_samples import (
    OPENBLAS,
    change,
    changes_document,
    night_document,
    standing,
    write_night,
)
from samples import difference, model_difference, model_result, op_result

NIGHTS = 90
CORES = (
    *("prescott", "core2", "penryn", "dunnington", "nehalem", "atom", "opteron"),
    *("barcelona", "bobcat", "sandybridge", "haswell", "zen", "skylakex"),
)
FAMILIES = ("cpu", "blas", *(f"blas,blas-core={core}" for core in CORES))
FAULTY = "blas,blas-core=haswell"
OPS = (
    *("matmul", "attention", "matmul", "rms_norm", "matmul", "layer_norm", "softmax", "rope"),
    *("rope_table", "silu", "gelu", "add", "mul", "get_rows", "cache_write"),
)
OP_CASES = [f"{OPS[index % len(OPS)]}/q8_0/rows={index}/width=352" for index in range(155)]
MODEL_CASES = [f"synth:tiny/chunk=128/chunks={index + 1}/f32" for index in range(12)]
BATCHES = (*range(1, 10), 11, 12, 13, 16, 32, 64, 95, 96, 97, 128, 131)
RESULTS = len(FAMILIES) * len(OP_CASES + MODEL_CASES) * len(BATCHES)


def drift_of(family, case, batch):
    """Batch sizes of one remainder share a drift, and so a digest."""
    moves = family != "cpu" and case.startswith(("matmul", "attention", "synth"))
    group = min(batch - 1, 3 + batch % (2 + (len(family) + len(case)) % 5))
    return random.Random(f"{family}{case}{group}").uniform(1e-7, 9e-7) if moves and group else 0.0


def model_drift(size, against):
    """With 12 layers and 64 positions."""
    dice = random.Random(size)
    layers = [difference(size * (layer + dice.random()) / 12) for layer in range(12)]
    sizes = [size * dice.uniform(0.5, 2) for _ in range(64)]
    positions = {"positions": list(range(64, 128)), "relative": sizes}
    return model_difference(size, against=against, by_layer=layers, by_position=positions)


def result_of(family, case, batch):
    drift, dice = drift_of(family, case, batch), random.Random(f"{family}{case}{batch}")
    if case in MODEL_CASES:
        result = model_result(case, family, batch, 100 * drift)
        result["drift"] = model_drift(100 * drift, result["drift"]["against"])
        result["accuracy"] = model_drift(dice.uniform(1e-4, 1e-3), "float64")
    else:
        result = op_result(case, family, batch, drift)
        result["accuracy"] = difference(dice.uniform(1e-8, 1e-6), "float64")
    result["bound"] = {"worst": 0.2 * random.Random(case).random() ** 3 * dice.uniform(0.5, 1)}
    result["kernels"] = [f"{family.partition(',')[0]}.{result['subject']}"]
    result["checks"] = [{"name": n, "passed": True} for n in ("guards", "repeat", "golden")]
    if family != "cpu":
        result["environment"] = family
    if family == FAULTY and case.startswith("matmul") and batch >= 5:
        detail = f"value 0 is {dice.random()}; the worst error is 40 times its bound"
        result["checks"].append({"name": "bound", "passed": False, "detail": detail})
        result |= {"status": "failed", "reason": f"bound: {detail}", "bound": {"worst": 40.0}}
        result["replay"] = f"lockstep run ops --case {case} --setup backend={family},batch={batch}"
        result["explanation"] = {"folder": "explanations/001", "verdict": "fault"}
    return result


def head_of(day):
    version = "0.3.21" if day < 35 else "0.3.26" if day < 70 else "0.3.30"
    libraries, families = {}, {"cpu": standing(0.0, [], model_drift=0.0, bound=0.999)}
    for index, family in enumerate(FAMILIES[1:]):
        core = family.partition("=")[2] or "zen"
        libraries[family] = OPENBLAS | {"version": version, "core": core.capitalize()}
        drift = 3e-7 * (1 + index / 9) * (4 if day >= 35 and index % 6 == 0 else 1)
        model = 1e-4 * (1 + index / 5) * math.exp(-(day >= 70))
        families[family] = standing(drift, [family], model_drift=model, bound=0.1 + index / 100)
    if day in (50, 51) or day == NIGHTS - 1:
        families[FAULTY] |= {"failed": 496, "bound": 40.0}
    return {"libraries": libraries, "families": families}


def last_changes(results):
    failed = {r["case"]: r for r in results if r["status"] == "failed"}
    entries = [
        change("new_failure", case, FAULTY, replay=r["replay"], explanation=r["explanation"])
        for case, r in failed.items()
    ]
    for family in FAMILIES[1:]:
        for case in OP_CASES + MODEL_CASES:
            if drift := drift_of(family, case, 131):
                shift = {"before": 3e-7, "after": drift}
                kind = "drift_grew" if drift > 8.5e-7 else "bits_moved"
                entries.append(change(kind, case, family, drift=shift, error=shift))
    return changes_document(entries, NIGHTS - 1)


def write_history(history):
    """Returns the last night's folder."""
    for day in range(NIGHTS - 1):
        write_night(history, day, night_document(day, **head_of(day)))
    cases = OP_CASES + MODEL_CASES
    results = [result_of(f, case, batch) for case in cases for f in FAMILIES for batch in BATCHES]
    last = night_document(NIGHTS - 1, results, **head_of(NIGHTS - 1))
    return write_night(history, NIGHTS - 1, last, last_changes(results))


if __name__ == "__main__":
    write_history(Path(sys.argv[1]))
