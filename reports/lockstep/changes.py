"""The contents of changes.json, which `nightly` and `diff` write."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lockstep.grouping import group_by
from lockstep.json_value import JsonValue, read_document, read_head
from lockstep.load import check_format, explained
from lockstep.results import Explained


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
    date: str
    label: str | None


@dataclass(frozen=True)
class EnvironmentChange:
    what: str
    fact: str
    before: str
    after: str
    backends: tuple[str, ...]
    """Empty if it concerns all."""

    def concerns(self, backend: str) -> bool:
        return not self.backends or backend in self.backends

    @property
    def sentence(self) -> str:
        before, after = self.before or "none", self.after or "none"
        return f"{self.what} {self.fact}: {before} \N{RIGHTWARDS ARROW} {after}"


@dataclass(frozen=True)
class Shift:
    before: float
    after: float

    @property
    def factor(self) -> float | None:
        if 0 < self.before < math.inf and 0 < self.after < math.inf:
            return self.after / self.before
        return None


@dataclass(frozen=True)
class Change:
    """What happened to one case of one family."""

    kind: str
    case: str
    family: str
    regression: bool
    results: int
    setup: str | None
    detail: str
    since: str | None
    accepted: str | None
    first_layer: int | None
    drift: Shift | None
    error: Shift | None
    replay: str | None
    explanation: Explained | None


@dataclass(frozen=True)
class Changes:
    """One changes.json, or the head of one, which has no entries."""

    command: str
    verdict: str
    old: Side | None
    new: Side
    growth_limit: float | None
    compared: int
    same_bits: int
    counts: Mapping[str, int]
    problems: tuple[str, ...]
    notes: tuple[str, ...]
    environment: tuple[EnvironmentChange, ...]
    entries: tuple[Change, ...]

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


def load_changes(path: Path) -> Changes:
    return read_document(path, parse_changes)


def load_changes_head(path: Path) -> Changes:
    head = read_head(path, "changes", parse_changes)
    return head if head and head.counts else load_changes(path)


def parse_changes(document: object) -> Changes:
    root = JsonValue(document)
    check_format(root)
    return Changes(
        command=root["command"].text(),
        verdict=root["verdict"].one_of("passed", "failed"),
        old=root.nullable("old", _side),
        new=_side(root["new"]),
        growth_limit=root.nullable("growth_limit", JsonValue.number),
        compared=root.optional("compared", JsonValue.count) or 0,
        same_bits=root.optional("same_bits", JsonValue.count) or 0,
        counts=root.optional("counts", lambda counts: counts.mapping(JsonValue.count)) or {},
        problems=root.each("problems", JsonValue.text),
        notes=root.each("notes", JsonValue.text),
        environment=root.each("environment", _environment_change),
        entries=root.each("changes", _change),
    )


def _side(value: JsonValue) -> Side:
    return Side(
        name=value["name"].text(),
        date=value.optional("date", JsonValue.text) or "",
        label=value.optional("label", JsonValue.text),
    )


def _environment_change(value: JsonValue) -> EnvironmentChange:
    return EnvironmentChange(
        what=value["what"].text(),
        fact=value["fact"].text(),
        before=value["before"].display(),
        after=value["after"].display(),
        backends=value.each("backends", JsonValue.text),
    )


def _shift(value: JsonValue) -> Shift:
    return Shift(before=value["before"].size(), after=value["after"].size())


def _change(value: JsonValue) -> Change:
    return Change(
        kind=value["kind"].text(),
        case=value["case"].text(),
        family=value["family"].text(),
        regression=value["regression"].flag(),
        results=value["results"].count(),
        setup=value.optional("setup", JsonValue.text),
        detail=value["detail"].text(),
        since=value.optional("since", JsonValue.text),
        accepted=value.optional("accepted", JsonValue.text),
        first_layer=value.optional("first_layer", JsonValue.count),
        drift=value.optional("drift", _shift),
        error=value.optional("error", _shift),
        replay=value.optional("replay", JsonValue.text),
        explanation=value.optional("explanation", explained),
    )
