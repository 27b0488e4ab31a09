"""Drift by layer and by position, with a line for each batch size."""

from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from lockstep import wording
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Picture
from lockstep.figures.identical import draw_identical
from lockstep.figures.panels import MOST_PANELS, lay_out
from lockstep.figures.scale import DriftScale
from lockstep.series import CaseLines, Line

_MEASURES = {
    "layer": "Drift of each layer's output",
    "position": "Drift of the logits by position",
}
_LEGEND_ROWS = 10
_DASHES = ("solid", (0, (4, 1.5)), (0, (1, 1.2)))


def draw_curves(family: str, reference: str, along: str, cases: Sequence[CaseLines]) -> Picture:
    """`along` is "layer" or "position"."""
    subtitle = f"{_MEASURES[along]}, against {reference}."
    moving = [case for case in cases if case.worst]
    if not moving:
        coverage = {case.case: _coverage(case, along) for case in cases}
        return draw_identical(f"{family}: bit-identical at every {along}", subtitle, coverage)

    shown = sorted(moving, key=lambda case: -case.worst)[:MOST_PANELS]
    if len(shown) < len(moving):
        subtitle += f" The {len(shown)} worst of {len(moving)} cases that drift."
    if len(moving) < len(cases):
        subtitle += f" Bit-identical and not drawn: {len(cases) - len(moving)} of {len(cases)}."
    label_limit = 30 if len(shown) == 1 else 16
    panels = lay_out(
        f"{family}: drift by {along}",
        subtitle,
        [case.case for case in shown],
        beside=max(_legend_width(case, label_limit) for case in shown),
    )
    scale = DriftScale.covering(
        size for case in shown for line in case.lines for size in line.curve.values()
    )
    for axes, case in zip(panels.axes, shown, strict=True):
        _draw_case(axes, case, scale, label_limit)
        axes.set_xlabel(along)
        axes.set_ylabel("relative drift", labelpad=-8 if scale.has_identical else 4)
    return panels.canvas.finish()


def _coverage(case: CaseLines, along: str) -> str:
    count = wording.counted(max(len(line.curve) for line in case.lines), along)
    return f"the same bits in {count} at batch {wording.ranges(case.batches)}"


def _label(line: Line, limit: int) -> str:
    label = wording.ranges(line.batches)
    if len(label) <= limit:
        return label
    return f"{line.batches[0]} and {len(line.batches) - 1} more"


def _legend_columns(case: CaseLines) -> int:
    return 1 if len(case.lines) <= _LEGEND_ROWS else 2


def _legend_width(case: CaseLines, limit: int) -> float:
    longest = max(len(_label(line, limit)) for line in case.lines)
    return min(0.15 + _legend_columns(case) * (0.45 + 0.062 * max(longest, 4)), 2.5)


def _draw_case(axes: Axes, case: CaseLines, scale: DriftScale, label_limit: int) -> None:
    moving = [line for line in case.lines if any(line.curve.values())]
    for line in case.lines:
        if line in moving:
            rank = moving.index(line)
            level = 0.12 + 0.68 * rank / max(len(moving) - 1, 1)
            colour = to_hex(matplotlib.colormaps["inferno"](level if len(moving) > 1 else 0.66))
        else:
            rank, colour = 0, style.IDENTICAL_INK
        axes.plot(
            list(line.curve),
            [scale.place(size) for size in line.curve.values()],
            color=colour,
            linestyle=_DASHES[rank % len(_DASHES)],
            linewidth=1.3,
            marker="o" if len(line.curve) <= 40 else "",
            markersize=2.8,
            label=_label(line, label_limit),
        )
    scale.apply(axes)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    handles, labels = axes.get_legend_handles_labels()
    most = 2 * _LEGEND_ROWS
    axes.legend(
        handles[:most],
        labels[:most],
        title="batch size" if len(labels) <= most else f"first {most} batches",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=_legend_columns(case),
        alignment="left",
        fontsize=8,
        labelspacing=0.3,
        columnspacing=0.8,
        handlelength=1.8,
        handletextpad=0.5,
        borderaxespad=0.9,
        borderpad=0,
    )
