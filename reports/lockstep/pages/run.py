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
from lockstep.pages.inputs import PageInputs
from lockstep.pages.templates import render
from lockstep.privacy.anonymiser import Anonymiser
from lockstep.privacy.details import details_of
from lockstep.privacy.public import public_changes, public_run, public_trend
from lockstep.results import backend_of


@dataclass(frozen=True)
class Drawn:
    """The files by their paths, and what the index of a history shows again."""

    files: Mapping[str, bytes]
    trends: Sequence[Trend]
    pictures: Mapping[str, Picture]


def draw_run(inputs: PageInputs) -> Drawn:
    hide = Anonymiser(details_of(inputs.run, inputs.changes, inputs.nights))
    run = public_run(inputs.run, hide)
    changes = inputs.changes and public_changes(inputs.changes, hide)
    trends = [public_trend(trend, hide) for trend in trends_of(inputs.nights)]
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
            unread=len(inputs.damaged),
            pictures=pictures,
        )
    results = data_tables.results(inputs.run.results)
    files["results.csv"] = results.csv().encode()
    files["index.html"] = render(
        "overview.html",
        run=inputs.run,
        backends=backends,
        changes=inputs.changes,
        trends=trends,
        damaged=inputs.damaged,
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
