"""A sweep at a glance: all families side by side, in a figure that stands on its own."""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lockstep import series, wording
from lockstep.families import Family
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Canvas, Picture, label_columns
from lockstep.figures.perplexity import WIDE_BAR, Mark, Unit, centre_on_zero, draw_changes
from lockstep.figures.scale import DriftScale
from lockstep.results import Result
from lockstep.series import Curve

_KEY_ROW = 0.25
_PANEL_HEIGHT = 2.6


@dataclass(frozen=True)
class _Entry:
    family: Family
    colour: str
    marker: str

    @property
    def label(self) -> str:
        name = wording.shortened(self.family.name, 44)
        if self.family.library:
            name += f" ({wording.shortened(self.family.library, 30)})"
        return wording.shortened(f"{name}: {self.family.sentence}", 150)

    def plot(self, axes: Axes, curve: Curve, scale: DriftScale, marker_size: float) -> None:
        heights = [scale.place(size) for size in curve.values()]
        axes.plot(list(curve), heights, color=self.colour, marker=self.marker, ms=marker_size)


def draw_overview(measured: Sequence[Family], processor: str | None) -> Picture:
    """Each of the families ran under two setups or more."""
    looks = itertools.cycle(style.SERIES_COLOURS), itertools.cycle(style.SERIES_MARKERS)
    entries = list(map(_Entry, measured, *looks))
    results = [result for family in measured for result in family.measured]
    batches = sorted({batch for batch, _ in series.batch_drifts(results)})
    panels = [_draw_logits]
    if any(result.drift and result.drift.by_layer for result in results):
        panels.append(_draw_layers)
    if any(series.case_losses(family.results) for family in measured):
        panels.append(_draw_losses)

    top = _KEY_ROW * len(entries) + 0.7
    canvas = Canvas(*_heading(results, processor), top + _PANEL_HEIGHT + 0.65)
    for row, entry in enumerate(entries):
        handle = Line2D([], [], color=entry.colour, marker=entry.marker, markersize=5)
        canvas.key(style.MARGIN, _KEY_ROW * (row + 0.3), [(handle, entry.label)])
    cell = (style.WIDTH - style.MARGIN) / len(panels)
    for column, draw in enumerate(panels):
        axes = canvas.axes(column * cell + 0.9, top, cell - 0.9, _PANEL_HEIGHT)
        draw(axes, entries, batches, cell - 0.9)
    return canvas.finish()


def _heading(results: Sequence[Result], processor: str | None) -> tuple[str, str]:
    model = results[0].case
    details = [f"Each backend against itself at {series.reference_batch(results)}"]
    if given := results[0].input:
        model = given.model.removeprefix("hf:")
        tokens = wording.counted(given.tokens, "token")
        details.append(f"{given.type} weights, {given.kv_type} KV cache, {tokens}")
    if processor:
        details.append(processor)
    return f"What batch size changes in {model}", "  \N{MIDDLE DOT}  ".join(details)


def _title(axes: Axes, title: str, detail: str) -> None:
    axes.set_title(title, pad=20, weight="bold")
    axes.annotate(
        detail,
        (0, 1),
        xycoords="axes fraction",
        xytext=(0, 7),
        textcoords="offset points",
        color=style.MUTED,
        size=8.5,
    )


def _draw_logits(axes: Axes, entries: Sequence[_Entry], batches: list[int], width: float) -> None:
    curves = [
        series.envelope(
            (batches.index(batch), 0 if d.identical else max(d.max_absolute, sys.float_info.min))
            for batch, d in series.batch_drifts(entry.family.results)
        )
        for entry in entries
    ]
    _draw_lines(axes, entries, curves, marker_size=5)
    label_columns(axes, batches, width)
    axes.set_xlabel("batch size")
    _title(axes, "Logits", "largest absolute difference")


def _draw_layers(axes: Axes, entries: Sequence[_Entry], batches: list[int], width: float) -> None:
    curves = [
        series.envelope(
            point
            for _, drift in series.batch_drifts(entry.family.results)
            for point in series.layer_curve(drift).items()
        )
        for entry in entries
    ]
    _draw_lines(axes, entries, curves, marker_size=2.8)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.set_xlabel("layer")
    _title(axes, "Layer outputs", "relative drift, worst batch size")


def _draw_lines(
    axes: Axes, entries: Sequence[_Entry], curves: Sequence[Curve], marker_size: float
) -> None:
    scale = DriftScale.covering(size for curve in curves for size in curve.values())
    # Later families get smaller markers, so that those with equal values all stay visible.
    for index, (entry, curve) in enumerate(zip(entries, curves, strict=True)):
        entry.plot(axes, curve, scale, marker_size * max(1.2 - 0.2 * index, 0.6))
    scale.apply(axes)
    if not any(size for curve in curves for size in curve.values()):
        axes.set_yticks([scale.place(0)], ["same bits"])
        _say_identical(axes)


def _say_identical(axes: Axes) -> None:
    place = axes.transAxes
    axes.text(0.5, 0.7, "bit-identical", transform=place, ha="center", color=style.IDENTICAL_INK)


def _draw_losses(axes: Axes, entries: Sequence[_Entry], batches: list[int], width: float) -> None:
    cases = [
        (entry, case) for entry in entries for case in series.case_losses(entry.family.results)
    ]
    changes = [change for _, case in cases for change in case.changes.values()]
    unit = Unit.fitting(changes)
    pitch = 0.6 / len(cases)
    for index, (entry, case) in enumerate(cases):
        offset = pitch * (index - (len(cases) - 1) / 2)
        placed = {batches.index(batch) + offset: c for batch, c in case.changes.items()}
        failing = {x: change for x, change in placed.items() if change.fails}
        others = {x: change for x, change in placed.items() if x not in failing}
        draw_changes(axes, others, unit, Mark(entry.colour, entry.marker, entry.colour))
        draw_changes(axes, failing, unit, Mark(entry.colour, "D", style.INK))
    label_columns(axes, batches, width)
    centre_on_zero(axes)
    axes.set_xlabel("batch size")
    verdicts = {change.verdict for change in changes}
    if verdicts == {"identical"}:
        axes.set_yticks([0])
        _say_identical(axes)
    title = "Perplexity"
    if any(change.fails for change in changes):
        title += ": \N{BLACK DIAMOND} is more than rounding"
    _title(axes, title, f"change in {unit.name}; 1 and {WIDE_BAR} standard errors")
