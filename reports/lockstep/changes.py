"""The contents of changes.json, which `nightly` and `diff` write."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field, StrictBool

from lockstep.documents import (
    Count,
    Display,
    Number,
    Size,
    read_document,
    read_head,
    validate_document,
)
from lockstep.grouping import group_by
from lockstep.results import Explained, Verdict


@dataclass(frozen=True)
class Kind:
    key: str
    title: str
    tone: str
    """A class of the style sheet, which gives a symbol and a colour."""
    meaning: str


KINDS = (
    Kind("new_failure", "new failure", "failed", "These fail now, and did not before."),
    Kind("still_failing", "still failing", "failed", "These failed before too."),
    Kind("drift_grew", "drift grew", "grew", "Drift grew by more than the limit."),
    Kind("coverage_lost", "coverage lost", "skipped", "These ran before, and did not now."),
    Kind("bits_moved", "bits moved", "moved", "The same inputs gave other bits."),
    Kind("fixed", "fixed", "passed", "These failed before, and pass now."),
    Kind("drift_shrank", "drift shrank", "shrank", "Drift is smaller than it was."),
    Kind("known_variance", "known variance", "known", "Accepted for a reason, until they grow."),
    Kind("inputs_changed", "inputs changed", "moved", "Other inputs, so bits were not compared."),
)
ENVIRONMENT_CHANGED = Kind("environment_changed", "environment changed", "environment", "")


def kind_of(key: str) -> Kind:
    """A kind that a later version added is still shown."""
    known = (kind for kind in (*KINDS, ENVIRONMENT_CHANGED) if kind.key == key)
    return next(known, Kind(key, key.replace("_", " "), "moved", ""))


@dataclass(frozen=True)
class Side:
    name: str
    date: str = ""
    label: str | None = None


@dataclass(frozen=True)
class EnvironmentChange:
    what: str
    fact: str
    before: Display
    after: Display
    backends: tuple[str, ...] = ()
    """Empty if it concerns all."""

    def concerns(self, backend: str) -> bool:
        return not self.backends or backend in self.backends

    @property
    def sentence(self) -> str:
        before, after = self.before or "none", self.after or "none"
        return f"{self.what} {self.fact}: {before} \N{RIGHTWARDS ARROW} {after}"


@dataclass(frozen=True)
class Shift:
    before: Size
    after: Size

    @property
    def factor(self) -> float | None:
        if 0 < self.before < math.inf and 0 < self.after < math.inf:
            return self.after / self.before
        return None


@dataclass(frozen=True, kw_only=True)
class Change:
    """What happened to one case of one family."""

    kind: str
    case: str
    family: str
    regression: StrictBool
    results: Count
    setup: str | None = None
    detail: str
    since: str | None = None
    accepted: str | None = None
    first_layer: Count | None = None
    drift: Shift | None = None
    error: Shift | None = None
    replay: str | None = None
    replay_words: tuple[str, ...] = ()
    explanation: Explained | None = None


@dataclass(frozen=True, kw_only=True)
class Changes:
    """One changes.json, or the head of one, which has no entries."""

    by_reference: Annotated[StrictBool, Field(validation_alias="secrets_by_reference")] = False
    command: str
    verdict: Verdict
    old: Side | None = None
    new: Side
    growth_limit: Number | None = None
    compared: Count = 0
    same_bits: Count = 0
    counts: Mapping[str, Count] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    environment: tuple[EnvironmentChange, ...] = ()
    entries: Annotated[tuple[Change, ...], Field(validation_alias="changes")] = ()

    @property
    def tally(self) -> list[tuple[Kind, int]]:
        """The kinds that occur, the gravest first."""
        keys = dict.fromkeys([*(kind.key for kind in KINDS), *self.counts])
        return [(kind_of(key), self.counts[key]) for key in keys if self.counts.get(key)]

    @property
    def groups(self) -> list[tuple[Kind, list[Change]]]:
        """The entries by kind, the gravest first, and regressions first within a kind."""
        entries = sorted(self.entries, key=lambda change: not change.regression)
        groups = group_by(entries, lambda change: change.kind)
        keys = dict.fromkeys([*(kind.key for kind in KINDS), *groups])
        return [(kind_of(key), groups[key]) for key in keys if key in groups]


def parse_changes(document: object) -> Changes:
    return validate_document(Changes, document)


def load_changes(path: Path) -> Changes:
    return read_document(path, parse_changes)


def load_changes_head(path: Path) -> Changes:
    """Reads no further than `changes`, unless the file's keys have been reordered."""
    return read_head(path, "changes", lambda head: validate_document(Changes, head, "counts"))
