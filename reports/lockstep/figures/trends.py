"""A backend night by night: what failed, how far it drifted, and when its environment changed."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from lockstep import wording
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Canvas, Picture, label_rows, room_for
from lockstep.figures.cells import marks
from lockstep.figures.scale import DriftScale
from lockstep.history.trends import Trend
from lockstep.results import Standing

MOST_NAMED = 4
MOST_MARKS_LISTED = 5

_STRIP_ROW = 0.17
_PANEL = 1.15
_FLAT_PANEL = 0.3
_BETWEEN = 0.42
_LINE = 0.22
_PASSED_FILL = "#cfe8de"

Values = Sequence[float | None]


@dataclass(frozen=True)
class _Measure:
    title: str
    of: Callable[[Standing], float | None]
    is_share: bool = False


_MEASURES = (
    _Measure("Largest drift of an op", lambda standing: standing.op_drift),
    _Measure("Largest drift of a model's logits", lambda standing: standing.model_drift),
    _Measure("Largest error, as a share of its bound", lambda standing: standing.bound, True),
)


@dataclass(frozen=True)
class _Panel:
    measure: _Measure
    lines: Mapping[str, Values]

    @property
    def sizes(self) -> set[float]:
        return {value for line in self.lines.values() for value in line if value is not None}

    @property
    def flat(self) -> bool:
        return self.sizes == {0} and not self.measure.is_share

    @property
    def height(self) -> float:
        return _FLAT_PANEL if self.flat else _PANEL


def draw_trend(trend: Trend) -> Picture:
    panels = [panel for measure in _MEASURES if (panel := _panel(trend, measure)).sizes]
    # An exact backend's share of the bound is that of one rounding, night after night.
    if all(p.flat or (p.measure.is_share and max(p.sizes) <= 1) for p in panels):
        panels = [panel for panel in panels if panel.flat]
    names = {family: _short_name(family) for family in trend.families}
    looks = _looks(trend, panels)
    notes = _mark_notes(trend)
    strip = _STRIP_ROW * len(names)
    bottom = 0.3 + strip + sum(panel.height + _BETWEEN for panel in panels)
    canvas = Canvas(*_heading(trend), bottom + 0.85 + _LINE * len(notes))

    left = max(room_for(list(names.values())), 1.05)
    width = style.WIDTH - style.MARGIN - 0.25 - left
    stack = [canvas.axes(left, 0.3, width, strip)]
    _draw_strip(stack[0], trend, list(names.values()))
    top = 0.3 + strip
    for panel in panels:
        stack.append(canvas.axes(left, top + _BETWEEN, width, panel.height))
        _draw_panel(stack[-1], panel, looks)
        top += _BETWEEN + panel.height
    _draw_nights(stack, trend)

    canvas.key(style.MARGIN, bottom + 0.52, _key(looks, names))
    for row, note in enumerate(notes):
        canvas.text(style.MARGIN, bottom + 0.85 + _LINE * row, note, size=9)
    return canvas.finish()


def _heading(trend: Trend) -> tuple[str, str]:
    nights = zip(*trend.families.values(), strict=True)
    failing = sum(any(standing and standing.failed for standing in night) for night in nights)
    total = wording.counted(len(trend.dates), "run")
    finding = (
        f"failed results in {failing} of {total}" if failing else f"no failed result in {total}"
    )
    marked = "A dashed line marks a change of the environment."
    return (
        f"{trend.backend}: {finding}",
        f"Drift is against the same family at its smallest batch. "
        f"{marked if trend.marks else 'The environment did not change.'}",
    )


def _short_name(family: str) -> str:
    return wording.shortened(family.partition(",")[2] or family, 30)


def _panel(trend: Trend, measure: _Measure) -> _Panel:
    lines = {
        family: [measure.of(standing) if standing else None for standing in nights]
        for family, nights in trend.families.items()
    }
    return _Panel(measure, lines)


def _movement(values: Values) -> float:
    """The decades between a line's extremes. Leaving zero counts for more than any of them."""
    logs = [math.log10(min(max(value, 1e-30), 1e30)) for value in values if value is not None]
    return max(logs, default=0) - min(logs, default=0)


def _looks(trend: Trend, panels: Sequence[_Panel]) -> dict[str, tuple[str, str]]:
    """A colour and a marker for the first family and those that moved most. The rest are grey."""
    first, *others = trend.families
    others.sort(key=lambda name: -max((_movement(p.lines[name]) for p in panels), default=0))
    looks = zip(style.SERIES_COLOURS, style.SERIES_MARKERS, strict=False)
    return dict(zip([first, *others][:MOST_NAMED], looks, strict=False))


def _draw_strip(axes: Axes, trend: Trend, names: Sequence[str]) -> None:
    boxes, fills, failed = [], [], []
    for row, nights in enumerate(trend.families.values()):
        states = [standing and standing.failed > 0 for standing in nights]
        failed += [(night, row) for night, state in enumerate(states) if state]
        for state, stretch in itertools.groupby(range(len(states)), states.__getitem__):
            members = list(stretch)
            x0, x1, y0, y1 = members[0] - 0.5, members[-1] + 0.5, row - 0.42, row + 0.42
            if state is not None:
                boxes.append([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
                fills.append(style.ALARM if state else _PASSED_FILL)
    axes.add_collection(PolyCollection(boxes, facecolors=fills, linewidths=0))
    if len(trend.dates) <= 120:
        axes.add_line(marks(failed, "x", "white", 3.5))
    label_rows(axes, names)
    axes.tick_params(axis="y", labelsize=8.3)
    axes.spines[:].set_visible(False)


def _marked_nights(values: Values) -> list[int]:
    """A long history has markers where a value differs from a neighbour's, and a few between."""
    step = 1 + len(values) // 16
    padded = [None, *values, None]
    return [
        night
        for night in range(len(values))
        if night % step == 0 or len(set(padded[night : night + 3])) > 1
    ]


def _draw_panel(axes: Axes, panel: _Panel, looks: Mapping[str, tuple[str, str]]) -> None:
    axes.set_title(panel.measure.title, pad=4)
    if panel.flat:
        axes.set_facecolor(style.IDENTICAL_FILL)
        axes.set_yticks([])
        words = "=  bit-identical whenever it ran"
        axes.text(0.01, 0.5, words, transform=axes.transAxes, va="center", c=style.IDENTICAL_INK)
        return
    scale = DriftScale.covering(panel.sizes | ({1} if panel.measure.is_share else set()), 0.25)
    for family, values in panel.lines.items():
        heights = [math.nan if value is None else scale.place(value) for value in values]
        colour, marker = looks.get(family, (style.FAINT, "."))
        # Later families lie on top with smaller markers, so that equal values all stay visible.
        rank = list(looks).index(family) if family in looks else -1
        size = 5.5 * (1 - 0.18 * rank) if family in looks else 2.5
        axes.plot(heights, color=colour, lw=1.1, zorder=3 + rank)[0].set(
            marker=marker, markersize=size, markevery=_marked_nights(values)
        )
    if panel.measure.is_share:
        axes.axhline(0, color=style.INK, linewidth=0.9, zorder=1.5)
        axes.text(1.004, 0, "bound", transform=axes.get_yaxis_transform(), va="center", size=8)
    scale.apply(axes, zero="no error" if panel.measure.is_share else "same bits", most=4)


def _draw_nights(stack: Sequence[Axes], trend: Trend) -> None:
    """The shared axis, with a numbered line before the first night of each new environment."""
    count = len(trend.dates)
    for axes in stack:
        axes.set_xlim(-0.5, count - 0.5)
        axes.set_xticks([])
        places = [mark.night - 0.5 for mark in trend.marks]
        across = axes.get_xaxis_transform()
        axes.vlines(places, 0, 1, transform=across, colors=style.INK, lw=0.8, ls=(0, (3, 2)))
    days = [date[:10] for date in trend.dates]
    labels = (
        days if len(set(days)) > count / 2 else [d[5:16].replace("T", " ") for d in trend.dates]
    )
    ticks = range(count - 1, -1, -math.ceil(count / 8))
    stack[-1].set_xticks(ticks, [wording.shortened(labels[tick], 11) or "?" for tick in ticks])

    last = math.inf
    for number, mark in reversed(list(enumerate(trend.marks, start=1))):
        if last - mark.night >= count / 40:
            last = mark.night
            box = {"boxstyle": "round,pad=0.2", "facecolor": style.INK, "linewidth": 0}
            stack[0].annotate(
                str(number),
                (mark.night - 0.5, 1),
                (0, 5),
                xycoords=("data", "axes fraction"),
                textcoords="offset points",
            ).set(ha="center", color="white", size=8, bbox=box)


def _mark_notes(trend: Trend) -> list[str]:
    notes = [
        f"({number}) From {trend.dates[mark.night][:10]}, "
        + "; ".join(change.sentence for change in mark.changes)
        for number, mark in enumerate(trend.marks, start=1)
    ]
    return [wording.shortened(note, 150) for note in notes[-MOST_MARKS_LISTED:]]


def _key(
    looks: Mapping[str, tuple[str, str]], names: Mapping[str, str]
) -> list[tuple[object, str]]:
    entries: list[tuple[object, str]] = [
        (Patch(color=_PASSED_FILL), "all passed"),
        ((Patch(color=style.ALARM), marks([], "x", "white", 3.5)), "some failed"),
    ]
    if len(names) > 1:
        for family, (colour, marker) in looks.items():
            handle = Line2D([], [], color=colour, marker=marker, ms=4.5, lw=1)
            entries.append((handle, wording.shortened(names[family], 76 // len(looks))))
    if len(names) > len(looks):
        entries.append((Line2D([], [], color=style.FAINT, lw=1), "others"))
    return entries
