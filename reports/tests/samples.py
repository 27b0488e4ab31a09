"""Builders for small results.json documents."""

import hashlib

from lockstep.families import families_of
from lockstep.results import parse_run


def difference(relative=0.0, against="backend=cpu,batch=1", **more):
    """The same bits if `relative` is 0, and not finite if it is None."""
    differing = 0 if relative == 0 else 40
    return {
        "against": against,
        "values": 100,
        "differing": differing,
        "share": differing / 100,
        "max_ulps": differing,
        "max_absolute": relative and 10 * relative,
        "max_relative": relative,
        "relative": relative,
    } | more


def model_difference(relative=0.0, verdict="rounding", **more):
    growth = [0.0, relative and relative / 10, relative]
    details = {
        "rows": 64,
        "kl_mean": relative and relative**2,
        "kl_max": relative,
        "flips": 0 if relative == 0 else 3,
        "flip_margin": relative,
        "by_layer": [difference(size) for size in growth],
        "by_position": {"positions": [0, 16, 32], "relative": growth},
        "loss_change": {
            "mean": relative and relative / (1 if verdict == "unexplained" else 20),
            "standard_error": relative and relative / 10,
        },
        "verdict": "identical" if relative == 0 else verdict,
    }
    return difference(relative, **details | more)


def skipped(case="matmul/a", family="cpu", batch=1, reason="no AVX-512 here", **axes):
    return {
        "case": case,
        "subject": case.partition("/")[0],
        "setup": {"backend": family.partition(",")[0], "batch": batch, "threads": 2} | axes,
        "family": family,
        "status": "skipped",
        "reason": reason,
    }


def op_result(case="matmul/a", family="cpu", batch=1, drift=0.0, threads=2, **more):
    result = skipped(case, family, batch, threads=threads)
    del result["reason"]
    measurements = {
        "status": "passed",
        "promise": "exact" if family == "cpu" else "bounded",
        "kernels": [],
        "seconds": 0.01,
        "digest": hashlib.sha256(ascii((case, family, drift)).encode()).hexdigest()[:32],
        "checks": [{"name": "repeat", "passed": True}],
        "drift": difference(drift),
    }
    return result | measurements | more


def model_result(case="tiny", family="cpu", batch=1, drift=0.0, verdict="rounding", **more):
    value = None if drift is None else 20 + drift
    result = op_result(case, family, batch, drift, subject="model")
    result["drift"] = model_difference(drift, verdict)
    result["input"] = {"model": "synth:tiny", "type": "q8_0", "kv_type": "f16", "tokens": 64}
    result["perplexity"] = {
        "value": value,
        "standard_error": 1.5,
        "predictions": 30,
        "chunks": [{"alone": 18.25, "running": 18.25}, {"alone": 21.75, "running": value}],
    }
    return result | more


def document(results, command="run", **more):
    counts = {
        status: sum(result["status"] == status for result in results)
        for status in ("passed", "failed", "skipped")
    }
    verdict = "passed" if counts["passed"] and not counts["failed"] else "failed"
    return {
        "format": 1,
        "command": command,
        "seed": 7,
        "environment": {
            "lockstep": "0.1.0",
            "isas": ["scalar", "avx2"],
            "libraries": {"openblas-zen": {"library": "OpenBLAS", "version": "0.3.21"}},
        },
        "summary": counts | {"seconds": 1.5, "verdict": verdict, "problems": [], "notes": []},
        "kernels": {},
        "results": results,
    } | more


def family_of(results):
    (family,) = families_of(parse_run(document(results)))
    return family
