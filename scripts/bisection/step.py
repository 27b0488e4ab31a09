"""The command of `git bisect run`: says by its exit status whether HEAD's bits have moved."""

import sys
import traceback

from bisection.git import git, resolve
from bisection.runner import CaseRunner, NoBitsError

SAME, MOVED, SKIP, ABORT = 0, 1, 125, 255


def classify(runner: CaseRunner) -> int:
    commit = resolve(runner.tree, "HEAD")
    # This is GOOD itself, unless the commit is on a branch that left before it. Such a branch may
    # lack an older change of the bits, and is not to blame for that.
    base = git(runner.tree, "merge-base", runner.good, commit)
    try:
        moved = runner.bits_at(commit) != runner.bits_at(base)
    except NoBitsError as error:
        print(f"  skipped: {error}", file=sys.stderr)
        return SKIP
    finally:
        git(runner.tree, "checkout", "--quiet", "--force", "--detach", commit)
    print("  other bits" if moved else "  the same bits", file=sys.stderr)
    return MOVED if moved else SAME


if __name__ == "__main__":
    try:
        sys.exit(classify(CaseRunner.from_json(sys.argv[1])))
    except Exception:
        # Python would exit with 1, which git takes for a verdict.
        traceback.print_exc()
        sys.exit(ABORT)
