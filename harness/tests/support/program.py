"""Starts the program under test, and writes the files that it reads."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np

SUPPORT = Path(__file__).resolve().parent
ROOT = SUPPORT.parents[2]
PROGRAM = Path(os.environ.get("LOCKSTEP_PROGRAM", ROOT / "build" / "lockstep")).absolute()

HELD, CHECK_FAILED, BAD_INPUT, MACHINE_LACKS = range(4)

REAL_MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
TINY_VOCABULARY = 515

# Cases that take milliseconds.
MATMUL = {"name": "product", "op": "matmul", "parameters": {"rows": 17, "width": 300}, "tokens": 9}
EVEN = MATMUL | {"tokens": 8}  # `drifting` sums it in one order at batch 1, and another at 8.
NORM = {"name": "norm", "op": "rms_norm", "tokens": 9}
MODEL = {"name": "tiny", "model": "synth:tiny", "sequences": [9, 5]}
# No machine has the memory, so it is skipped everywhere.
TOO_LARGE = {"name": "huge", "op": "matmul", "parameters": {"rows": 2**28, "width": 2**28}}

VENDOR = "libvendor.so"
ON_VENDOR = {"backend": ["cpu", "blas"], "blas-library": VENDOR, "batch": [1, "all"], "threads": 1}
VENDOR_FAMILY = f"blas,blas-library={VENDOR}"


def lockstep(*words, status=HELD, cwd=None):
    """Runs the program, and checks its exit status."""
    command = [str(word) for word in (PROGRAM, *words)]
    done = subprocess.run(
        command,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=900,
    )
    assert done.returncode == status, (
        f"{shlex.join(command)[:400]}\n{done.stdout[:3000]}\n{done.stderr}"
    )
    return done


def strict_json(text):
    """Python's parser would accept NaN and Infinity, which are not JSON."""

    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def lockstep_json(*words, **options):
    """The one object that a command prints with --json."""
    printed = strict_json(lockstep(*words, "--json", **options).stdout)
    assert isinstance(printed, dict)
    return printed


def complaint(*words, status=BAD_INPUT):
    """The one line, and nothing else, that a command prints when it cannot start."""
    done = lockstep(*words, status=status)
    assert done.stdout == ""
    lines = done.stderr.splitlines()
    assert len(lines) == 1, done.stderr
    assert lines[0].startswith("error: ")
    return lines[0]


def token_list(tokens):
    return ",".join(str(token) for token in tokens)


def random_tokens(count, vocabulary=TINY_VOCABULARY):
    return np.random.default_rng(count).integers(vocabulary, size=count).tolist()


def logits(model, tokens, *flags):
    lockstep("logits", "-m", model, "--tokens", token_list(tokens), "-o", "logits.npy", *flags)
    return np.load("logits.npy")


def logits_digest(model, tokens, *flags):
    return lockstep_json("logits", "-m", model, "--tokens", token_list(tokens), *flags)["digest"]


def explain(*words, **options):
    """What `explain` finds, with the fewest repeats."""
    return lockstep_json("explain", *words, "--repeats", 2, **options)


def batches_on(library, tokens=12):
    """The words that set batch 1 against one whole batch of synth:tiny, on a CBLAS library."""
    shared = ("-m", "synth:tiny", "-c", tokens, "--backend", "blas", "--blas-library", library)
    return (*shared, "--a", "batch=1", "--b", f"batch={tokens}")


def axes_of(setup):
    return dict(part.split("=", 1) for part in setup.split(","))


def finding(explanation, label):
    """The printed lines under a label, as one string."""
    return "\n".join(
        line
        for topic in explanation["findings"]
        if topic["label"] == label
        for line in topic["lines"]
    )


def write_cases(*cases, path="cases.json", setups=None, **keys):
    """Setups name their backend: the default of all would depend on the machine."""
    setups = setups or {"backend": "cpu", "batch": [1, "all"], "threads": 1}
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": 1, "setups": setups, "cases": cases, **keys}))
    return path


def results_of(report, **wanted):
    """The results with these keys or axes, of which there must be one at least."""
    found = [
        result
        for result in report["results"]
        if wanted.items() <= {**result["setup"], **result}.items()
    ]
    assert found, f"no result has {wanted}"
    return found


def distinct(results, key):
    return {{**result["setup"], **result}[key] for result in results}


def read_results(folder):
    return strict_json(Path(folder, "results.json").read_text())


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def timeless(report):
    """The results without what differs between two runs of the same thing."""
    return [result | {"seconds": 0} for result in report["results"]]


def sorted_changes(changes, *, regressions_only=False):
    """Those of a changes.json, as (kind, case, backend)."""
    return {
        (change["kind"], change["case"], change["family"].split(",")[0])
        for change in changes["changes"]
        if change["regression"] or not regressions_only
    }


def change_of(changes, kind, case):
    (found,) = [one for one in changes["changes"] if (one["kind"], one["case"]) == (kind, case)]
    return found
