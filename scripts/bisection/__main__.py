"""Finds the commit that changed a case's bits: the first after GOOD whose digests are not GOOD's.

Commits are built in a temporary worktree, with the settings of build/ if there is one. Exits with
0 for one commit, with 1 if skipped commits leave several, and with 2 if GOOD and BAD agree.
"""

import argparse
import os
import re
import sys
import tempfile
from itertools import zip_longest
from pathlib import Path

from bisection import search, shield
from bisection.bench import BAD_INPUT, Bench, Bits, NoBitsError
from bisection.git import GitError, git, resolve, title, worktree

CHECKOUT = Path(__file__).resolve().parents[2]
FOUND, AMBIGUOUS, INTERRUPTED = 0, 1, 130

# Taken over from build/, so that the bits are those that the user saw, and ccache has the objects.
SETTING = re.compile(
    r"^(LOCKSTEP_\w+:BOOL|CMAKE_(?:BUILD_TYPE|CXX_COMPILER|CXX_FLAGS|CUDA_ARCHITECTURES):\w+)=.*",
    re.MULTILINE,
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bisect", description=__doc__)
    add = parser.add_argument
    add("case", metavar="CASE", help="a case's name, as in a report")
    add("good", metavar="GOOD", help="a commit with the old bits")
    add("bad", metavar="BAD", help="a later one with other bits")
    add(
        "--cases",
        default="nightly",
        metavar="SUITE|FILE",
        help="where the case is: a file, or a suite as each commit has it (default: nightly)",
    )
    add("--setup", action="append", help="may repeat (default: backend=cpu, the exact result)")
    add(
        "-D",
        action="append",
        default=[],
        dest="definitions",
        metavar="NAME=VALUE",
        help="for CMake",
    )
    add("--timeout", type=float, default=1800, help="skips a commit whose case takes more seconds")
    return parser.parse_args()


def make_bench(arguments: argparse.Namespace, scratch: str, good: str) -> Bench:
    cache = CHECKOUT / "build" / "CMakeCache.txt"
    inherited = (
        [found[0] for found in SETTING.finditer(cache.read_text())] if cache.exists() else []
    )
    cases = Path(arguments.cases)
    return Bench(
        scratch=scratch,
        directory=str(Path.cwd()),
        cases=str(cases.absolute()) if cases.is_file() else arguments.cases,
        case=arguments.case,
        setups=arguments.setup or ["backend=cpu"],
        definitions=[f"-D{each}" for each in inherited + arguments.definitions],
        timeout=arguments.timeout,
        good=good,
    )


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
        suspects = search.suspects(bench, bad)
        report(bench, suspects, bad)
    except (GitError, NoBitsError) as error:
        return complain(str(error))
    return FOUND if len(suspects) == 1 else AMBIGUOUS


def complain(message: str, status: int = BAD_INPUT) -> int:
    print(f"error: {message}", file=sys.stderr)
    return status


def main() -> int:
    arguments = parse_arguments()
    good, bad = resolve(CHECKOUT, arguments.good), resolve(CHECKOUT, arguments.bad)
    if good == bad:
        return complain("GOOD and BAD are the same commit")
    if git(CHECKOUT, "rev-list", "--max-count=1", good, "--not", bad):
        return complain(f"GOOD ({arguments.good}) is not an ancestor of BAD ({arguments.bad})")
    # The worktree has no Python packages of its own, with which to fetch a model.
    if (python := CHECKOUT / ".venv" / "bin" / "python").exists():
        os.environ.setdefault("LOCKSTEP_PYTHON", str(python))
    with tempfile.TemporaryDirectory(prefix="lockstep-bisect-") as scratch:
        bench = make_bench(arguments, scratch, good)
        with worktree(CHECKOUT, bench.tree, good):
            return shield.in_own_group(lambda: bisect(bench, bad))


if __name__ == "__main__":
    shield.stop_by_exception()
    try:
        sys.exit(main())
    except GitError as failure:
        sys.exit(complain(str(failure)))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
