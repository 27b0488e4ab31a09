"""Drives `git bisect run`."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from bisection.bench import Bench
from bisection.git import GIT, GitError, git

ONLY_SKIPPED_LEFT = 2


def suspects(bench: Bench, bad: str) -> list[str]:
    """The first commit whose bits moved; and before it any skipped ones that may be the first."""
    git(bench.tree, "bisect", "start", bad, bench.good, "--")
    if len(_remaining(bench)) > 1:
        _run(bench)
    return _remaining(bench)


def _remaining(bench: Bench) -> list[str]:
    words = ["--topo-order", "--reverse", "refs/bisect/bad", "--not", "--glob=refs/bisect/good-*"]
    return git(bench.tree, "rev-list", *words).split()


def _run(bench: Bench) -> None:
    # The steps use a copy of this package, so that the checkout may change branches meanwhile.
    shutil.copytree(Path(__file__).parent, Path(bench.scratch, "bisection"))
    step = [sys.executable, "-P", "-m", "bisection.step", json.dumps(asdict(bench))]
    done = subprocess.run(
        [*GIT, "bisect", "run", *step],
        cwd=bench.tree,
        env={**os.environ, "PYTHONPATH": bench.scratch},
        stdout=subprocess.DEVNULL,
    )
    if done.returncode not in (0, ONLY_SKIPPED_LEFT):
        raise GitError(f"git bisect run ended with {done.returncode}")
