"""Builders for changes.json and for histories, in the harness's layout."""

import datetime
import json

from samples import document, op_result

OPENBLAS = {"library": "OpenBLAS", "version": "0.3.21", "core": "Zen", "hardware": "EPYC"}


def date_of(day):
    return f"{datetime.date(2026, 9, 1) + datetime.timedelta(days=day)}T02:00:00Z"


def name_of(day):
    return date_of(day).replace(":", "")


def change(kind, case="matmul/a", family="blas", **more):
    regression = kind in ("new_failure", "still_failing", "drift_grew", "coverage_lost")
    entry = {"kind": kind, "case": case, "family": family, "regression": regression}
    return entry | {"results": 2, "detail": f"The detail of {kind}."} | more


def changes_document(entries=(), day=1, environment=(), **more):
    kinds = [entry["kind"] for entry in entries]
    counts = {kind: kinds.count(kind) for kind in ("new_failure", *kinds)}
    old = {"old": {"name": name_of(day - 1), "date": date_of(day - 1)}} if day else {}
    head = {
        "format": 1,
        "command": "nightly",
        "verdict": "failed" if any(entry["regression"] for entry in entries) else "passed",
        **old,
        "new": {"name": name_of(day), "date": date_of(day)},
        "growth_limit": 1.5,
        "compared": 40,
        "same_bits": 38,
        "counts": counts | {"environment_changed": len(environment)},
        "problems": [],
        "notes": [],
        "environment": list(environment),
    }
    return head | more | {"changes": list(entries)}


def standing(drift=1e-7, environments=("openblas",), **more):
    counts = {"passed": 2, "failed": 0, "skipped": 0}
    return counts | {"op_drift": drift, "bound": 0.1, "environments": list(environments)} | more


def night_document(day, results=None, libraries=None, environment=None, **more):
    """Two results of blas, unless others are given."""
    results = results or [
        op_result(family="blas", batch=batch, drift=drift, environment="openblas")
        for batch, drift in ((1, 0.0), (8, 1e-7))
    ]
    facts = {"processor": "EPYC", "build": f"build-{day}", "date": date_of(day)}
    facts |= (environment or {}) | {"libraries": libraries or {"openblas": OPENBLAS}}
    head = document(results, "nightly", environment=facts, families={"blas": standing()})
    del head["results"]
    return head | {"cases": []} | more | {"results": results}


def write_json(path, content):
    """A line for each top-level key, and for each of the results."""
    members = []
    for key in sorted(content, key=lambda key: (key in ("results", "changes"), key == "cases")):
        text = json.dumps(content[key])
        if key == "results":
            text = "[\n    " + ",\n    ".join(map(json.dumps, content[key])) + "\n  ]"
        members.append(f'  "{key}": {text}')
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(members) + "\n}\n")


def write_night(history, day, results=None, changes=None):
    folder = history / name_of(day)
    write_json(folder / "results.json", results or night_document(day))
    write_json(folder / "changes.json", changes or changes_document(day=day))
    return folder
