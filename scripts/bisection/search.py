"""Checks both ends, drives `git bisect run` between them, and prints what it found."""

import os
import shutil
import subprocess
import sys
from itertools import zip_longest
from pathlib import Path

from bisection.git import GIT, GitError, git, title
from bisection.runner import BAD_INPUT, Bits, CaseRunner, NoBitsError

CHECKOUT = Path(__file__).resolve().parents[2]
FOUND, AMBIGUOUS = 0, 1
ONLY_SKIPPED_LEFT = 2  # The status of `git bisect run`.


def find_candidates(runner: CaseRunner, bad: str) -> list[str]:
    """The first commit whose bits moved; and before it any skipped ones that may be the first."""
    git(runner.tree, "bisect", "start", bad, runner.good, "--")
    if len(_remaining(runner)) > 1:
        _run(runner)
    return _remaining(runner)


def _remaining(runner: CaseRunner) -> list[str]:
    words = ["--topo-order", "--reverse", "refs/bisect/bad", "--not", "--glob=refs/bisect/good-*"]
    return git(runner.tree, "rev-list", *words).split()


def _run(runner: CaseRunner) -> None:
    # The steps use a copy of this package, so that the checkout may change branches meanwhile.
    shutil.copytree(Path(__file__).parent, Path(runner.scratch, "bisection"))
    step = [sys.executable, "-P", "-m", "bisection.step", runner.to_json()]
    done = subprocess.run(
        [*GIT, "bisect", "run", *step],
        cwd=runner.tree,
        env={**os.environ, "PYTHONPATH": runner.scratch},
        stdout=subprocess.DEVNULL,
    )
    if done.returncode not in (0, ONLY_SKIPPED_LEFT):
        raise GitError(f"git bisect run ended with {done.returncode}")


def describe(setup: str, before: Bits, after: Bits) -> list[str]:
    if before == after:
        return [f"{setup}: unchanged, {before.digest}"]
    lines = [f"{setup}:"]
    for word, bits in (("before", before), ("after", after)):
        error = "" if bits.error is None else f", error against float64 {bits.error:.4g}"
        lines.append(f"  {word:7}{bits.digest}{error}")
    pairs = enumerate(zip_longest(before.layers, after.layers))
    if moved := [layer for layer, (old, new) in pairs if old != new]:
        lines.append(f"  first layer that moved: {moved[0]}")
    elif before.layers:
        lines.append("  no layer moved, only the logits")
    if before.inputs != after.inputs:
        lines.append("  the inputs changed too, so the arithmetic may not have")
    return lines


def report(runner: CaseRunner, candidates: list[str], bad: str) -> None:
    last = candidates[-1]
    if len(candidates) == 1:
        print(f"{runner.case} changed in {title(CHECKOUT, last)}")
    else:
        print(f"{runner.case} changed in one of these; all but the last were skipped:")
        print("\n".join(f"  {title(CHECKOUT, commit)}" for commit in candidates))
    base = git(CHECKOUT, "merge-base", runner.good, last)
    for row in zip(runner.setups, runner.bits_at(base), runner.bits_at(last), strict=True):
        print("\n".join(describe(*row)))
    if runner.bits_at(last) != runner.bits_at(bad):
        print(f"BAD has yet other bits: bisect again with {last[:12]} as GOOD.")


def bisect(runner: CaseRunner, bad: str) -> int:
    ends = []
    for name, commit in (("GOOD", runner.good), ("BAD", bad)):
        try:
            ends.append(runner.bits_at(commit))
        except NoBitsError as error:
            return print_error(f"{name}, {title(CHECKOUT, commit)}: {error}", error.status)
    if ends[0] == ends[1]:
        digests = ", ".join(bits.digest for bits in ends[0])
        return print_error(f"GOOD and BAD give {runner.case} the same bits here: {digests}")
    try:
        candidates = find_candidates(runner, bad)
        report(runner, candidates, bad)
    except (GitError, NoBitsError) as error:
        return print_error(str(error))
    return FOUND if len(candidates) == 1 else AMBIGUOUS


def print_error(message: str, status: int = BAD_INPUT) -> int:
    print(f"error: {message}", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(bisect(CaseRunner.from_json(sys.argv[1]), sys.argv[2]))
