"""The files of a run or a night: the overview, a page for each backend, figures and CSV."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lockstep.backends import Backend, backends_of
from lockstep.changes import Changes
from lockstep.figures import gallery
from lockstep.figures.canvas import Picture, figure_files
from lockstep.figures.workers import draw_all
from lockstep.history.trends import Trend, trends_of
from lockstep.pages import data_tables
from lockstep.pages.subject import Subject
from lockstep.pages.templates import render
from lockstep.privacy.public import public_changes, public_run, public_trend
from lockstep.privacy.scrubber import Scrubber
from lockstep.privacy.secrets import secrets_of
from lockstep.results import backend_of


@dataclass(frozen=True)
class Drawn:
    """The files by their paths, and what the index of a history shows again."""

    files: Mapping[str, bytes]
    trends: Sequence[Trend]
    pictures: Mapping[str, Picture]


def draw_run(subject: Subject) -> Drawn:
    scrub = Scrubber(secrets_of(subject.run, subject.changes, subject.nights))
    run = public_run(subject.run, scrub)
    changes = subject.changes and public_changes(subject.changes, scrub)
    trends = [public_trend(trend, scrub) for trend in trends_of(subject.nights)]
    backends = backends_of(run)
    pictures = draw_all(
        gallery.trend_figures(trends)
        | gallery.change_figures(changes)
        | gallery.run_figures(run, backends)
    )

    files = figure_files(pictures)
    for backend in backends:
        files[backend.page] = render(
            "backend.html",
            run=run,
            backend=backend,
            changes=changes and _changes_of(backend, changes),
            trends=[trend for trend in trends if trend.backend == backend.name],
            unread=len(subject.damaged),
            pictures=pictures,
        )
    results = data_tables.results(subject.run.results)
    files["results.csv"] = results.csv().encode()
    files["index.html"] = render(
        "overview.html",
        run=subject.run,
        backends=backends,
        changes=subject.changes,
        trends=trends,
        damaged=subject.damaged,
        results=results,
        pictures=pictures,
    )
    return Drawn(files, trends, pictures)


def _changes_of(backend: Backend, changes: Changes) -> Changes:
    return replace(
        changes,
        environment=tuple(c for c in changes.environment if c.concerns(backend.name)),
        entries=tuple(c for c in changes.entries if backend_of(c.family) == backend.name),
    )
