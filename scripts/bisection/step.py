"""The command of `git bisect run`: says by its exit status whether HEAD's bits have moved."""

import sys
import traceback

from bisection.bench import Bench, NoBitsError
from bisection.git import git, resolve

SAME, MOVED, SKIP, ABORT = 0, 1, 125, 255


def judge(bench: Bench) -> int:
    commit = resolve(bench.tree, "HEAD")
    # This is GOOD itself, unless the commit is on a branch that left before it. Such a branch may
    # lack an older change of the bits, and is not to blame for that.
    base = git(bench.tree, "merge-base", bench.good, commit)
    try:
        moved = bench.bits_at(commit) != bench.bits_at(base)
    except NoBitsError as error:
        print(f"  skipped: {error}", file=sys.stderr)
        return SKIP
    finally:
        git(bench.tree, "checkout", "--quiet", "--force", "--detach", commit)
    print("  other bits" if moved else "  the same bits", file=sys.stderr)
    return MOVED if moved else SAME


if __name__ == "__main__":
    try:
        sys.exit(judge(Bench.from_json(sys.argv[1])))
    except Exception:
        # Python would exit with 1, which git takes for a verdict.
        traceback.print_exc()
        sys.exit(ABORT)
