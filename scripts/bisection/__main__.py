"""Finds the commit that changed a case's bits: the first after GOOD whose digests are not GOOD's.

Commits are built in a temporary worktree, with the settings of build/ if there is one. Exits with
0 for one commit, with 1 if skipped commits leave several, and with 2 if GOOD and BAD agree.
"""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

import processes
from bisection.git import GitError, git, resolve, worktree
from bisection.runner import CaseRunner
from bisection.search import CHECKOUT, print_error

INTERRUPTED = 130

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


def make_runner(arguments: argparse.Namespace, scratch: str, good: str) -> CaseRunner:
    cache = CHECKOUT / "build" / "CMakeCache.txt"
    inherited = (
        [found[0] for found in SETTING.finditer(cache.read_text())] if cache.exists() else []
    )
    cases = Path(arguments.cases)
    return CaseRunner(
        scratch=scratch,
        directory=str(Path.cwd()),
        cases=str(cases.absolute()) if cases.is_file() else arguments.cases,
        case=arguments.case,
        setups=arguments.setup or ["backend=cpu"],
        definitions=[f"-D{each}" for each in inherited + arguments.definitions],
        timeout=arguments.timeout,
        good=good,
    )


def main() -> int:
    arguments = parse_arguments()
    good, bad = resolve(CHECKOUT, arguments.good), resolve(CHECKOUT, arguments.bad)
    if good == bad:
        return print_error("GOOD and BAD are the same commit")
    if git(CHECKOUT, "rev-list", "--max-count=1", good, "--not", bad):
        return print_error(f"GOOD ({arguments.good}) is not an ancestor of BAD ({arguments.bad})")
    # The worktree has no Python packages of its own, with which to fetch a model.
    if (python := CHECKOUT / ".venv" / "bin" / "python").exists():
        os.environ.setdefault("LOCKSTEP_PYTHON", str(python))
    with tempfile.TemporaryDirectory(prefix="lockstep-bisect-") as scratch:
        runner = make_runner(arguments, scratch, good)
        with worktree(CHECKOUT, runner.tree, good):
            # One process group holds every build and run, so none is left when the worktree goes.
            search = [sys.executable, "-P", "-m", "bisection.search", runner.to_json(), bad]
            try:
                return processes.run(search).status
            finally:
                processes.ignore_stop_signals()


if __name__ == "__main__":
    processes.raise_on_stop_signals()
    try:
        sys.exit(main())
    except GitError as failure:
        sys.exit(print_error(str(failure)))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
