"""Checks both ends, drives `git bisect run` between them, and prints what it found."""

import os
import shutil
import subprocess
import sys
from itertools import zip_longest
from pathlib import Path

from bisection.bench import BAD_INPUT, Bench, Bits, NoBitsError
from bisection.git import GIT, GitError, git, title

CHECKOUT = Path(__file__).resolve().parents[2]
FOUND, AMBIGUOUS = 0, 1
ONLY_SKIPPED_LEFT = 2  # The status of `git bisect run`.


def find_suspects(bench: Bench, bad: str) -> list[str]:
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
    step = [sys.executable, "-P", "-m", "bisection.step", bench.to_json()]
    done = subprocess.run(
        [*GIT, "bisect", "run", *step],
        cwd=bench.tree,
        env={**os.environ, "PYTHONPATH": bench.scratch},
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


def report(bench: Bench, suspects: list[str], bad: str) -> None:
    last = suspects[-1]
    if len(suspects) == 1:
        print(f"{bench.case} changed in {title(CHECKOUT, last)}")
    else:
        print(f"{bench.case} changed in one of these; all but the last were skipped:")
        print("\n".join(f"  {title(CHECKOUT, commit)}" for commit in suspects))
    base = git(CHECKOUT, "merge-base", bench.good, last)
    for row in zip(bench.setups, bench.bits_at(base), bench.bits_at(last), strict=True):
        print("\n".join(describe(*row)))
    if bench.bits_at(last) != bench.bits_at(bad):
        print(f"BAD has yet other bits: bisect again with {last[:12]} as GOOD.")


def bisect(bench: Bench, bad: str) -> int:
    ends = []
    for name, commit in (("GOOD", bench.good), ("BAD", bad)):
        try:
            ends.append(bench.bits_at(commit))
        except NoBitsError as error:
            return complain(f"{name}, {title(CHECKOUT, commit)}: {error}", error.status)
    if ends[0] == ends[1]:
        digests = ", ".join(bits.digest for bits in ends[0])
        return complain(f"GOOD and BAD give {bench.case} the same bits here: {digests}")
    try:
        suspects = find_suspects(bench, bad)
        report(bench, suspects, bad)
    except (GitError, NoBitsError) as error:
        return complain(str(error))
    return FOUND if len(suspects) == 1 else AMBIGUOUS


def complain(message: str, status: int = BAD_INPUT) -> int:
    print(f"error: {message}", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(bisect(Bench.from_json(sys.argv[1]), sys.argv[2]))
