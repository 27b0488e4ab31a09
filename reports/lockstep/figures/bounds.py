"""Each case's error as a share of its bound."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from lockstep import wording
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Canvas, Picture, label_rows, room_for
from lockstep.figures.scale import DriftScale
from lockstep.series import BoundRow

_ROW = 0.24
_GAP = 0.45
_MARKS = {
    "exact kernels": ("o", style.MUTED),
    "the library": ("s", style.DRIFT),
    "over the bound": ("X", style.ALARM),
}


def draw_bounds(family: str, rows: Sequence[BoundRow]) -> Picture:
    names = [wording.shortened(row.subject, 28) for row in rows]
    panels = {"largest error / worst-case bound": [row.shares for row in rows]}
    if any(row.rms_scores for row in rows):
        panels["RMS score"] = [row.rms_scores for row in rows]
    height = _ROW * len(rows) + 0.1
    canvas = Canvas(
        f"{family}: {_finding(rows)}",
        "Error against float64 as a share of its bound: a mark for each case, at its worst setup.",
        height + 1.15,
    )

    left = room_for(names)
    room = style.WIDTH - style.MARGIN - left - _GAP * (len(panels) - 1)
    widths = [0.6 * room, 0.4 * room] if len(panels) == 2 else [room]
    drawn: set[str] = set()
    for (title, values), width in zip(panels.items(), widths, strict=True):
        axes = canvas.axes(left, 0.15, width, height)
        drawn |= _draw_panel(axes, rows, values)
        axes.set_xlabel(title)
        label_rows(axes, names if width == widths[0] else [""] * len(names))
        left += width + _GAP
    key = [(_line(kind, []), kind) for kind in _MARKS if kind in drawn]
    canvas.key(room_for(names), height + 0.92, key)
    return canvas.finish()


def _finding(rows: Sequence[BoundRow]) -> str:
    worst = max(value for row in rows for value in (*row.shares, *row.rms_scores))
    if worst == math.inf:
        return "an error is not finite"
    if worst > 1:
        return f"over the bound, at worst {wording.share_of_bound(worst)} times it"
    return "every error is within its bound"


def _line(kind: str, points: Sequence[tuple[float, int]]) -> Line2D:
    marker, colour = _MARKS[kind]
    xs, ys = [x for x, _ in points], [y for _, y in points]
    size = 7 if marker == "X" else 5
    return Line2D(xs, ys, ls="none", marker=marker, color=colour, ms=size, mew=0, alpha=0.75)


def _draw_panel(
    axes: Axes, rows: Sequence[BoundRow], values: Sequence[Sequence[float]]
) -> set[str]:
    """Returns the kinds of mark that it drew."""
    # Shares under a millionth are all equally safe, and would squeeze those that matter.
    shares = [0.01, 1, *(share for row in values for share in row)]
    scale = DriftScale.covering(shares, lane_share=0.17, floor=-6)
    points: dict[str, list[tuple[float, int]]] = {}
    for index, row in enumerate(rows):
        usual = "the library" if row.by_library else "exact kernels"
        for share in sorted(set(values[index])):
            kind = "over the bound" if share > 1 else usual
            points.setdefault(kind, []).append((scale.place(share), index))
    for kind, found in points.items():
        axes.add_line(_line(kind, found))
    scale.apply_across(axes, zero="no error", most=7)
    axes.grid(axis="y")
    axes.axvline(0, color=style.INK, linewidth=1.1, zorder=1.5)
    axes.text(0, 1.01, "bound", transform=axes.get_xaxis_transform(), ha="center", va="bottom")
    return set(points)
