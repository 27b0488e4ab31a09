"""The columns of the tables that are filtered in a page and exported as CSV."""

import urllib.parse
from collections.abc import Callable, Sequence
from typing import TypeVar

from lockstep import sharing, tables
from lockstep.changes import Change
from lockstep.families import Family
from lockstep.grouping import by_case
from lockstep.history.trends import Trend
from lockstep.pages.sheet import Column, Kind, Sheet, Value
from lockstep.results import Difference, Explained, Result

T = TypeVar("T")

_IDENTICAL, _DIFFERENT = "bit-identical", "differ"


def page_in(folder: str) -> str:
    """The address of a folder's page. The leading dot keeps a name from reading as a scheme."""
    return f"./{urllib.parse.quote(folder.lstrip('/'), errors='surrogateescape')}/index.html"


def results(rows: Sequence[Result]) -> Sheet:
    """Failures first."""
    return _sheet(
        sorted(rows, key=lambda result: result.status != "failed"),
        ("status", "status", lambda r: r.status),
        ("case", "text", lambda r: r.case),
        ("family", "choice", lambda r: r.family),
        ("batch", "count", lambda r: r.batch),
        ("setup", "text", lambda r: r.setup_within_family(without="batch")),
        ("bits", "bits", _bits),
        ("drift", "number", lambda r: _relative(r.drift)),
        ("KL", "number", lambda r: r.drift.kl_mean if r.drift else None),
        ("accuracy", "number", lambda r: _relative(r.accuracy)),
        ("share of bound", "share", lambda r: r.bound.worst if r.bound else None),
        ("digest", "digest", lambda r: r.digest),
        ("reason", "note", lambda r: r.reason or None),
        ("known variance", "note", lambda r: r.variance.reason if r.variance else None),
        ("replay", "code", lambda r: r.replay),
        ("explanation", "link", lambda r: _link(r.explanation)),
    )


def cases(families: Sequence[Family]) -> Sheet:
    """Each case of each family, at its worst setup."""
    groups = {family.name: by_case(family.results) for family in families}
    return _sheet(
        [(family.name, row) for family in families for row in tables.case_rows(family.results)],
        ("status", "status", lambda p: "failed" if p[1].failed else "passed"),
        ("case", "text", lambda p: p[1].name),
        ("family", "choice", lambda p: p[0]),
        ("results", "count", lambda p: p[1].results),
        ("bits", "bits", lambda p: _worst_bits(p[1])),
        ("drift", "number", lambda p: p[1].drift.relative if p[1].drift else None),
        ("accuracy", "number", lambda p: p[1].accuracy.relative if p[1].accuracy else None),
        ("baseline", "number", lambda p: p[1].baseline_error),
        ("gap", "number", lambda p: p[1].gap.relative if p[1].gap else None),
        ("share of bound", "share", lambda p: p[1].bound_share),
        ("RMS score", "share", lambda p: p[1].rms_score),
        ("batch sizes that share bits", "text", lambda p: _shared(groups[p[0]][p[1].name])),
    )


def nights(trends: Sequence[Trend]) -> Sheet:
    """Each family on each night that it ran, the newest first."""
    rows = [
        (night, trend.dates[night], family, standing)
        for trend in trends
        for family, standings in trend.families.items()
        for night, standing in enumerate(standings)
        if standing
    ]
    return _sheet(
        sorted(rows, key=lambda row: -row[0]),
        ("status", "status", lambda row: "failed" if row[3].failed else "passed"),
        ("date", "text", lambda row: row[1]),
        ("family", "choice", lambda row: row[2]),
        ("passed", "count", lambda row: row[3].passed),
        ("failed", "count", lambda row: row[3].failed),
        ("skipped", "count", lambda row: row[3].skipped),
        ("op drift", "number", lambda row: row[3].op_drift),
        ("model drift", "number", lambda row: row[3].model_drift),
        ("KL", "number", lambda row: row[3].kl),
        ("share of bound", "share", lambda row: row[3].bound),
    )


def changes(rows: Sequence[Change]) -> Sheet:
    return _sheet(
        rows,
        ("kind", "choice", lambda c: c.kind),
        ("regression", "choice", lambda c: "yes" if c.regression else "no"),
        ("case", "text", lambda c: c.case),
        ("family", "choice", lambda c: c.family),
        ("results", "count", lambda c: c.results),
        ("setup", "text", lambda c: c.setup),
        ("first layer", "count", lambda c: c.first_layer),
        ("drift before", "number", lambda c: c.drift.before if c.drift else None),
        ("drift after", "number", lambda c: c.drift.after if c.drift else None),
        ("error before", "number", lambda c: c.error.before if c.error else None),
        ("error after", "number", lambda c: c.error.after if c.error else None),
        ("detail", "note", lambda c: c.detail),
        ("since", "note", lambda c: c.since),
        ("accepted", "note", lambda c: c.accepted),
        ("replay", "code", lambda c: c.replay),
    )


def _sheet(rows: Sequence[T], *columns: tuple[str, Kind, Callable[[T], Value]]) -> Sheet:
    return Sheet([Column(name, kind, list(map(read, rows))) for name, kind, read in columns])


def _relative(difference: Difference | None) -> float | None:
    return None if difference is None else difference.relative


def _bits(result: Result) -> str | None:
    """A word of its own, since +0 and -0 differ by a drift of zero."""
    if result.drift is None:
        return None
    if not result.drift.identical:
        return _DIFFERENT
    against_itself = result.drift.against == result.setup_text and not result.is_scenario
    return "reference" if against_itself else _IDENTICAL


def _worst_bits(row: tables.Row) -> str | None:
    if row.drift is None or (row.results == 1 and not row.scenario):
        return None
    return _IDENTICAL if row.drift.identical else _DIFFERENT


def _shared(case: Sequence[Result]) -> str | None:
    return sharing.in_words(sharing.partition(case)) or None


def _link(explanation: Explained | None) -> str | None:
    return page_in(explanation.folder) if explanation and explanation.folder else None
