"""Chooses the figures that there is data for, and names their files."""

from collections.abc import Iterator, Sequence
from functools import partial

from lockstep import series, sharing, wording
from lockstep.backends import Backend
from lockstep.changes import Changes
from lockstep.families import Family
from lockstep.figures.bounds import draw_bounds
from lockstep.figures.curves import GRADIENTS, LAYERS, POSITIONS, draw_curves
from lockstep.figures.ops import draw_ops
from lockstep.figures.overview import draw_overview
from lockstep.figures.perplexity import draw_perplexity
from lockstep.figures.shared_bits import draw_shared_bits
from lockstep.figures.shifts import draw_shifts, shifted
from lockstep.figures.trends import draw_trend
from lockstep.figures.workers import Job
from lockstep.history.trends import Trend
from lockstep.results import Run

MOST_PANELS = 8
# A backend with more families than this shows half the panels for each.
_FEW_FAMILIES = 4


def run_figures(run: Run, backends: Sequence[Backend]) -> dict[str, Job]:
    """By the stems of their files: sweep, and for each family SLUG-ops and so on."""
    jobs: dict[str, Job] = {}
    compared = [family for backend in backends for family in backend.families if family.compared]
    if run.command == "sweep" and any(series.batch_drifts(r for f in compared for r in f.results)):
        jobs["sweep"] = partial(draw_overview, compared, run.environment.get("processor"))
    for backend in backends:
        panels = MOST_PANELS if len(backend.families) <= _FEW_FAMILIES else MOST_PANELS // 2
        for family in (f for f in backend.families if f.name not in backend.twins):
            jobs |= {f"{family.slug}-{kind}": job for kind, job in _family_figures(family, panels)}
    return jobs


def trend_figures(trends: Sequence[Trend]) -> dict[str, Job]:
    return {trend.figure: partial(draw_trend, trend) for trend in trends}


def change_figures(changes: Changes | None) -> dict[str, Job]:
    rows = shifted(changes.entries if changes else ())
    return {"changes": partial(draw_shifts, rows)} if rows else {}


def _family_figures(family: Family, panels: int) -> Iterator[tuple[str, Job]]:
    name = wording.shortened(family.name, 44)
    ops = [result for result in family.results if not result.is_model]
    models = series.compared([result for result in family.results if result.is_forward])
    reference = series.reference_batch(models)

    if grid := series.op_grid(ops):
        yield "ops", partial(draw_ops, name, series.reference_batch(ops), grid)
    # One case is one number, which the tables give.
    bounds = series.bound_rows(family.results)
    if sum(len(row.shares) for row in bounds) > 1:
        yield "bounds", partial(draw_bounds, name, bounds)
    patterns = sharing.patterns(family.results)
    if any(len(pattern.groups) > 1 for pattern in patterns):
        yield "shared-bits", partial(draw_shared_bits, name, patterns)
    if layers := series.case_lines(models, series.layer_curve):
        yield "layers", partial(draw_curves, name, reference, LAYERS, layers, panels)
    if positions := series.case_lines(models, series.position_curve):
        yield "positions", partial(draw_curves, name, reference, POSITIONS, positions, panels)
    if losses := series.case_losses(models):
        yield "perplexity", partial(draw_perplexity, name, reference, losses, panels)
    backward = series.compared([result for result in family.results if result.is_backward])
    if gradients := series.case_lines(backward, series.layer_curve):
        reference = series.reference_batch(backward)
        yield "gradients", partial(draw_curves, name, reference, GRADIENTS, gradients, panels)
