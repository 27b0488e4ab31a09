"""Collects what a run says about its user: files, and the names of people and hosts."""

import getpass
import os
import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

from lockstep.changes import Changes
from lockstep.history.nights import Night
from lockstep.results import Run, backend_of

HOME = r"/(?:home|Users)/"

_USER = re.compile(rf"(?:{HOME}|(?<![\w~])~(?=[\w.-]+/))([\w.-]+)")
_FILE_FLAGS = ("run", "--model", "--file", "--golden")
_NOT_PATHS = ("hf:", "synth:")
_OWN_WORDS = ("lockstep", "cpu", "blas", "cuda", "cublas", "model", "batch", "bound", "golden")


@dataclass
class Details:
    directory: str = ""
    """Where relative paths start."""
    files: dict[str, None] = field(default_factory=dict)
    """As they were typed, in the order of their first use."""
    settings: set[str] = field(default_factory=set)
    """Each AXIS=VALUE of the files that store by reference whatever could be a secret."""
    users: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)
    own_words: set[str] = field(default_factory=lambda: set(_OWN_WORDS))
    """Lockstep's words, which stay as they are for a user called norm on a host called cuda."""

    def add_files(self, paths: Iterable[str]) -> None:
        self.files |= dict.fromkeys(p for p in paths if p and not p.startswith(_NOT_PATHS))

    def add_users(self, texts: Iterable[str]) -> None:
        """Those whose home folders the texts name."""
        self.users |= {user for text in texts for user in _USER.findall(text)}

    def add_replay(self, words: Sequence[str]) -> None:
        self.add_files(word for flag, word in pairwise(words) if flag in _FILE_FLAGS)

    def add_choices(self, setups: Iterable[str], by_reference: bool) -> None:
        """Of setups or families, such as blas,blas-library=a.so."""
        choices = [choice for setup in setups for choice in setup.split(",")]
        self.add_files(c.partition("=")[2] for c in choices if c.startswith("blas-library="))
        self.settings.update(choices if by_reference else ())


def details_of(run: Run | None, changes: Changes | None, nights: Sequence[Night]) -> Details:
    details = Details()
    if run:
        _add_run(details, run)
    if changes:
        details.add_choices((e.setup or e.family for e in changes.entries), changes.by_reference)
        for entry in changes.entries:
            details.add_replay(entry.replay_words)
            details.add_users([entry.case, entry.detail])
    for night in nights:
        details.add_choices(night.standings, night.run.by_reference)
        details.add_users([night.run.directory or ""])
    details.add_users([details.directory, *details.files])
    details.users |= _users_here()
    host = socket.gethostname()
    details.hosts = {host, host.partition(".")[0]}
    return details


def _add_run(details: Details, run: Run) -> None:
    details.directory = run.directory or ""
    details.own_words |= _own_words(run)
    details.add_files(result.setup.get("blas-library", "") for result in run.results)
    details.add_choices(dict.fromkeys(result.family for result in run.results), run.by_reference)
    details.add_files(result.input.model for result in run.results if result.input)
    for question in run.questions:
        details.add_files(question.files)
    for result in run.results:
        details.add_replay(result.replay_words)
    details.add_users(run.summary.problems + run.summary.notes)
    details.add_users({text for result in run.results for text in (result.case, result.reason)})


def _users_here() -> set[str]:
    users = {os.environ.get("HOME", "").rstrip("/").rpartition("/")[2]}
    # A container may run under a number that has no name.
    with suppress(KeyError, OSError):
        users.add(getpass.getuser())
    return users


def _own_words(run: Run) -> set[str]:
    names = set(run.kernels)
    names |= {name for r in run.results for name in (r.subject, backend_of(r.family))}
    names |= {facts.get("core", "") for facts in run.libraries.values()}
    return {word for name in names for word in re.findall(r"[a-z0-9]+", name.lower())}
