"""Collects what a run says about its user: files, prompts, and the names of people and hosts."""

import getpass
import os
import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from lockstep.changes import Changes
from lockstep.history.nights import Night
from lockstep.privacy.commands import words_of
from lockstep.results import Run, backend_of

HOME = r"/(?:home|Users)/"

_USER = re.compile(rf"(?:{HOME}|(?<![\w~])~(?=[\w.-]+/))([\w.-]+)")
_LIBRARY = re.compile(r"blas-library=(.+?)(?=,[a-z-]+=|\Z)", re.DOTALL)
_NOT_PATHS = ("hf:", "synth:")
_OWN_WORDS = ("lockstep", "cpu", "blas", "cuda", "cublas", "model", "batch", "bound", "golden")


@dataclass
class Secrets:
    directory: str = ""
    """Where relative paths start."""
    files: dict[str, None] = field(default_factory=dict)
    """As they were typed, in the order of their first use."""
    prompts: set[str] = field(default_factory=set)
    users: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)
    own_words: set[str] = field(default_factory=lambda: set(_OWN_WORDS))
    """Lockstep's words, which stay as they are for a user called norm on a host called cuda."""

    def add_files(self, paths: Iterable[str]) -> None:
        self.files |= dict.fromkeys(p for p in paths if p and not p.startswith(_NOT_PATHS))

    def add_users(self, texts: Iterable[str]) -> None:
        """Those whose home folders the texts name."""
        self.users |= {user for text in texts for user in _USER.findall(text)}

    def add_command(self, command: str) -> None:
        for role, word in words_of(command):
            if role in ("prompt", "tokens"):
                self.prompts.add(word)
            elif role in ("file", "program") and "/" in word:
                self.add_files([word])


def secrets_of(run: Run | None, changes: Changes | None, nights: Sequence[Night]) -> Secrets:
    secrets = Secrets()
    if run:
        _add_run(secrets, run)
    for entry in changes.entries if changes else ():
        secrets.add_files(_LIBRARY.findall(entry.family))
        secrets.add_command(entry.replay or "")
        secrets.add_users([entry.case, entry.detail])
    for night in nights:
        secrets.add_files(path for name in night.standings for path in _LIBRARY.findall(name))
        secrets.add_users([night.run.directory or ""])
    secrets.add_users([secrets.directory, *secrets.files])
    secrets.users |= _users_here()
    host = socket.gethostname()
    secrets.hosts = {host, host.partition(".")[0]}
    return secrets


def _add_run(secrets: Secrets, run: Run) -> None:
    secrets.directory = run.directory or ""
    secrets.own_words |= _own_words(run)
    for family in dict.fromkeys(result.family for result in run.results):
        secrets.add_files(_LIBRARY.findall(family))
    secrets.add_files(result.input.model for result in run.results if result.input)
    for question in run.questions:
        secrets.add_files(question.files)
        ids = list(map(str, question.token_ids))
        secrets.prompts |= {question.prompt or "", ",".join(ids), ", ".join(ids)}
    for result in run.results:
        if result.replay:
            secrets.add_command(result.replay)
    secrets.add_users(run.summary.problems + run.summary.notes)
    secrets.add_users({text for result in run.results for text in (result.case, result.reason)})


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
