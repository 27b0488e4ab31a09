"""Git, and a worktree that leaves no trace in its repository."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

# The user's hooks are meant for the user's checkout.
GIT = ("git", "-c", "core.hooksPath=/dev/null")


class GitError(Exception):
    pass


def git(folder: Path, *words: str | Path) -> str:
    done = subprocess.run([*GIT, *words], cwd=folder, capture_output=True, errors="replace")
    if done.returncode != 0:
        raise GitError(f"git {words[0]}: {done.stderr.strip()}")
    return done.stdout.strip()


def resolve(folder: Path, name: str) -> str:
    try:
        return git(folder, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except GitError:
        raise GitError(f'"{name}" is not a commit of {folder}') from None


def title(folder: Path, commit: str) -> str:
    return git(folder, "log", "-1", "--no-show-signature", "--format=%h %s", commit)


@contextlib.contextmanager
def worktree(checkout: Path, folder: Path, commit: str) -> Iterator[None]:
    """Git keeps the state of a bisection with its worktree, so that goes with it."""
    try:
        git(checkout, "worktree", "add", "--quiet", "--detach", folder, commit)
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        # Twice forced, since one that was cut off while being added is locked.
        with contextlib.suppress(GitError):
            git(checkout, "worktree", "remove", "--force", "--force", folder)
