"""Perplexity by batch size, drawn as the paired change with its standard error."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from lockstep import wording
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Picture, label_columns
from lockstep.figures.identical import draw_identical
from lockstep.figures.panels import lay_out, left_out
from lockstep.results import LossChange
from lockstep.series import CaseLosses, CheckedLoss

WIDE_BAR = 3
"""In standard errors."""


@dataclass(frozen=True)
class Mark:
    colour: str
    marker: str
    fill: str

    def handle(self) -> Line2D:
        return Line2D([], [], ls="none", marker=self.marker, color=self.colour, mfc=self.fill)


@dataclass(frozen=True)
class Unit:
    """A small change in mean loss, in nats, is the same relative change in perplexity."""

    name: str
    per_nat: float

    @classmethod
    def fitting(cls, changes: Iterable[LossChange]) -> "Unit":
        reach = max((abs(c.mean) + c.standard_error for c in changes if c.finite), default=0)
        return cls("%", 100) if reach > 3e-4 else cls("ppm", 1e6)

    def of(self, nats: float) -> float:
        return self.per_nat * math.expm1(min(nats, 100))


_MARKS = {
    "identical": Mark(style.IDENTICAL_INK, "s", style.IDENTICAL_FILL),
    "passes": Mark("#b8650a", "o", "white"),
    "fails": Mark(style.ALARM, "D", style.ALARM),
}


def draw_perplexity(
    family: str, reference: str, cases: Sequence[CaseLosses], most_panels: int
) -> Picture:
    moving = [case for case in cases if not case.identical]
    if not moving:
        return draw_identical(
            f"{family}: the same perplexity at every batch size",
            f"Perplexity by batch size, against {reference}.",
            {case.case: _coverage(case) for case in cases},
        )

    shown = sorted(moving, key=lambda case: case.worst, reverse=True)[:most_panels]
    subtitle = f"Change in perplexity against {reference}, paired token by token."
    subtitle += left_out(len(cases), len(moving), len(shown))
    names = [f"{case.case}, from {wording.fixed(case.perplexity)}" for case in shown]
    panels = lay_out(f"{family}: {_finding(moving)}", subtitle, names, footer=0.35)
    for axes, case in zip(panels.axes, shown, strict=True):
        unit = Unit.fitting(case.changes.values())
        for standing, mark in _MARKS.items():
            columns = enumerate(case.changes.values())
            draw_changes(axes, {x: c for x, c in columns if _standing(c) == standing}, unit, mark)
        label_columns(axes, list(case.changes), panels.width)
        centre_on_zero(axes)
        axes.set_xlabel("batch size")
        axes.set_ylabel(f"change, {unit.name}")
    panels.canvas.key(1.05, panels.bottom + 0.12, _key())
    return panels.canvas.finish()


def draw_changes(axes: Axes, changes: Mapping[float, LossChange], unit: Unit, mark: Mark) -> None:
    """At each place, a point with a thick bar of one standard error and a thin one of three."""
    finite = {x: change for x, change in changes.items() if change.finite}
    for x in sorted(changes.keys() - finite.keys()):
        axes.text(x, 0, wording.NOT_FINITE, color=style.ALARM, rotation=90, ha="center", size=8)
    if not finite:
        return
    for errors, width in ((WIDE_BAR, 0.9), (1, 3)):
        # One line, which NaN breaks into bars, is far quicker than a line for each.
        reaches = (-errors, errors, math.nan)
        xs = [x for x in finite for _ in reaches]
        ys = [unit.of(c.mean + r * c.standard_error) for c in finite.values() for r in reaches]
        axes.plot(xs, ys, color=mark.colour, linewidth=width, solid_capstyle="butt")
    points = mark.handle()
    points.set(data=(list(finite), [unit.of(c.mean) for c in finite.values()]), markersize=5.5)
    axes.add_line(points)


def centre_on_zero(axes: Axes) -> None:
    reach = max(map(abs, axes.get_ylim()))
    axes.set_ylim(-reach, reach)
    axes.axhline(0, color=style.MUTED, linewidth=0.8, zorder=1)
    axes.yaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], symmetric=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: wording.signed(value)))
    axes.grid(axis="y")


def _standing(change: CheckedLoss) -> str:
    if change.fails:
        return "fails"
    return "identical" if change.verdict == "identical" else "passes"


def _coverage(case: CaseLosses) -> str:
    return f"{wording.fixed(case.perplexity)} at batch {wording.ranges(case.changes)}"


def _finding(cases: Sequence[CaseLosses]) -> str:
    changes = [change for case in cases for change in case.changes.values()]
    if not all(change.finite for change in changes):
        return "perplexity is not finite at some batch sizes"
    if any(change.fails for change in changes):
        return "the logits fail their checks at some batch sizes"
    return "perplexity moves with batch size"


def _key() -> list[tuple[Line2D, str]]:
    return [
        (_MARKS["identical"].handle(), "bit-identical"),
        (_MARKS["passes"].handle(), "other bits"),
        (_MARKS["fails"].handle(), "more than rounding"),
        (Line2D([], [], color=style.MUTED, linewidth=3), "1 standard error"),
        (
            Line2D([], [], color=style.MUTED, linewidth=0.9),
            f"{WIDE_BAR} standard errors",
        ),
    ]
