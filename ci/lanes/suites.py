"""The lanes that run suites with the ordinary build."""

import secrets
import shlex
import subprocess

from lanes.lane import ROOT, Lane

FRESH_SEEDS = 3
SEEDED_SUITES = ("quick", "ops", "models", "scenarios", "backward")


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()


def night(lane: Lane) -> None:
    """`lockstep nightly`: the whole suite, real models included, against the earlier nights"""
    words = ["--history", lane.options.history, "--out", lane.folder, "--require", "blas"]
    labelled = any(word.startswith("--label") for word in lane.options.night)
    if not labelled and (commit := _commit()):
        words += ["--label", commit]
    lane.check("lockstep nightly", lane.program(), "nightly", *words, *lane.options.night)
    if (summary := lane.folder / "summary.md").exists():
        lane.markdown = summary.read_text()


def seeds(lane: Lane) -> None:
    """The suites quick, ops, models and scenarios on inputs from fresh seeds"""
    chosen = lane.options.seed or [1 + secrets.randbelow(2**31 - 1) for _ in range(FRESH_SEEDS)]
    replay = ["ci/nightly", "seeds", *(f"--seed={seed}" for seed in chosen)]
    lane.note(f"replay with `{shlex.join(replay)}`")
    program = lane.program()
    for seed in chosen:
        words = ["--seed", seed, "--require", "blas", "--out", lane.folder / str(seed)]
        lane.check(f"seed {seed}", program, "run", *SEEDED_SUITES, *words)
