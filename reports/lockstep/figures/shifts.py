"""Drift and error before and after, for the cases that changed most."""

import math
import re
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from lockstep import wording
from lockstep.changes import Change, Shift
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Canvas, Picture, label_rows, room_for
from lockstep.figures.scale import DriftScale

MOST_ROWS = 16

_ROW = 0.25
_GAP = 0.4
_MARKS = {
    "before": ("o", style.MUTED, "white"),
    "grew": (">", style.SERIES_COLOURS[1], style.SERIES_COLOURS[1]),
    "shrank": ("<", style.SERIES_COLOURS[0], style.SERIES_COLOURS[0]),
    "within 1%": (".", style.INK, style.INK),
}

Row = tuple[Shift | None, Shift | None]
"""Drift, and error against float64."""


def shifted(changes: Sequence[Change]) -> dict[tuple[str, str], Row]:
    """One row for each case and family that has numbers, the largest move first."""
    rows: dict[tuple[str, str], Row] = {}
    for change in changes:
        drift, error = rows.get((change.case, change.family), (None, None))
        rows[change.case, change.family] = drift or change.drift, error or change.error
    ranked = sorted(rows.items(), key=lambda item: -max(map(_reach, item[1])))
    return {place: row for place, row in ranked if any(row)}


def draw_shifts(rows: dict[tuple[str, str], Row]) -> Picture:
    names = [_name(*place) for place in list(rows)[:MOST_ROWS]]
    shown = list(rows.values())[:MOST_ROWS]
    titles = ("drift, against its smallest batch", "error, against float64")
    panels = {title: [row[i] for row in shown] for i, title in enumerate(titles)}
    panels = {title: shifts for title, shifts in panels.items() if any(shifts)}
    subtitle = "Relative differences."
    if len(rows) > MOST_ROWS:
        subtitle += f" The {MOST_ROWS} that moved most, of {len(rows):,}."
    height = _ROW * len(names) + 0.1
    canvas = Canvas("Before and after", subtitle, height + 1.05)

    left = room_for(names)
    pitch = (style.WIDTH - style.MARGIN - left + _GAP) / len(panels)
    for column, (title, shifts) in enumerate(panels.items()):
        axes = canvas.axes(left + column * pitch, 0.05, pitch - _GAP, height)
        _draw_panel(axes, shifts, "same bits" if title == titles[0] else "no error")
        label_rows(axes, [""] * len(names) if column else names)
        axes.set_xlabel(title)
    canvas.key(left, height + 0.82, [(_mark(kind, [], []), kind) for kind in _MARKS])
    return canvas.finish()


def _name(case: str, family: str) -> str:
    """A family's values say enough without the names of their axes."""
    family = wording.shortened(re.sub(r",[a-z-]+=", " ", family), 20)
    return f"{wording.shortened(case, 50 - len(family))} on {family}"


def _reach(shift: Shift | None) -> float:
    if shift is None or shift.before == shift.after:
        return 0
    return abs(math.log(shift.factor)) if shift.factor else math.inf


def _mark(kind: str, xs: Sequence[float], ys: Sequence[int]) -> Line2D:
    marker, colour, fill = _MARKS[kind]
    return Line2D(xs, ys, ls="none", marker=marker, color=colour, mfc=fill, ms=6)


def _draw_panel(axes: Axes, shifts: Sequence[Shift | None], zero: str) -> None:
    sizes = (size for shift in shifts if shift for size in (shift.before, shift.after))
    scale = DriftScale.covering(sizes, lane_share=0.3)
    for row, shift in enumerate(shifts):
        if shift is None:
            continue
        kind = "grew" if shift.after > shift.before else "shrank"
        kind = "within 1%" if _reach(shift) < 0.01 else kind
        before, after = scale.place(shift.before), scale.place(shift.after)
        axes.add_line(Line2D([before, after], [row, row], color=_MARKS[kind][1], linewidth=1.2))
        axes.add_line(_mark("before", [before], [row]))
        axes.add_line(_mark(kind, [after], [row]))
    scale.apply_across(axes, zero, most=4)
    axes.grid(axis="y")
