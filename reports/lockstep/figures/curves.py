"""Drift by layer and by position, with a line for each batch size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_hex
from matplotlib.ticker import MaxNLocator

from lockstep import wording
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Picture
from lockstep.figures.identical import draw_identical
from lockstep.figures.panels import Panels, lay_out, left_out
from lockstep.figures.scale import DriftScale
from lockstep.series import CaseLines, Line


@dataclass(frozen=True)
class Measure:
    along: str
    subtitle: str
    drifting: str = "drift"
    identical: str = "bit-identical"


LAYERS = Measure("layer", "Drift of each layer's output")
POSITIONS = Measure("position", "Drift of the logits by position")
GRADIENTS = Measure(
    "layer", "Drift of each layer's gradients", "gradient drift", "bit-identical gradients"
)

# With more lines than this, one colour bar takes the place of a legend for each panel.
_LEGEND_ROWS = 10


def draw_curves(
    family: str, reference: str, measure: Measure, cases: Sequence[CaseLines], most_panels: int
) -> Picture:
    along = measure.along
    subtitle = f"{measure.subtitle}, against {reference}."
    moving = [case for case in cases if case.worst]
    if not moving:
        coverage = {case.case: _coverage(case, along) for case in cases}
        return draw_identical(f"{family}: {measure.identical} at every {along}", subtitle, coverage)

    worst = sorted(moving, key=lambda case: -case.worst)[:most_panels]
    shown = [case for case in moving if case in worst]
    lines = [line for case in shown for line in case.lines]
    legends = all(len(case.lines) <= _LEGEND_ROWS for case in shown)
    label_limit = 32 if len(shown) == 1 else 16
    longest_label = max(len(_label(line, label_limit)) for line in lines)
    panels = lay_out(
        f"{family}: {measure.drifting} by {along}",
        subtitle + left_out(len(cases), len(moving), len(shown)),
        [case.case for case in shown],
        beside=0.6 + 0.062 * max(longest_label, 4) if legends else 0,
        footer=0 if legends else 0.55,
    )

    scale = DriftScale.covering(size for line in lines for size in line.curve.values())
    colours = _colours(lines)
    for axes, case in zip(panels.axes, shown, strict=True):
        _draw_case(axes, case, scale, colours, label_limit)
        axes.set_xlabel(along)
        axes.set_ylabel("relative drift", labelpad=-8 if scale.has_identical else 4)
        if legends:
            _draw_legend(axes)
        else:
            _name_identical(axes, case, scale)
    if not legends:
        _draw_colour_bar(panels, colours)
    return panels.canvas.finish()


def _coverage(case: CaseLines, along: str) -> str:
    count = wording.counted(max(len(line.curve) for line in case.lines), along)
    return f"the same bits in {count} at batch {wording.ranges(case.batches)}"


def _label(line: Line, limit: int) -> str:
    label = wording.ranges(line.batches)
    if len(label) <= limit:
        return label
    return f"{line.batches[0]} and {len(line.batches) - 1} more"


def _colours(lines: Sequence[Line]) -> dict[int, str]:
    """By a line's smallest batch size, from dark to light, so that the order needs no hue."""
    batches = sorted({line.batches[0] for line in lines if not line.identical})
    levels = np.linspace(0.12, 0.8, len(batches)) if len(batches) > 1 else [0.66]
    palette = matplotlib.colormaps["inferno"]
    return {batch: to_hex(palette(level)) for batch, level in zip(batches, levels, strict=True)}


def _draw_case(
    axes: Axes, case: CaseLines, scale: DriftScale, colours: Mapping[int, str], label_limit: int
) -> None:
    for index, line in enumerate(case.lines):
        sparse = len(line.curve) <= 32
        axes.plot(
            list(line.curve),
            [scale.place(size) for size in line.curve.values()],
            color=style.IDENTICAL_INK if line.identical else colours[line.batches[0]],
            linewidth=1.2 if sparse else 0.8,
            marker="os^Dv"[index % 5] if sparse else "",
            markersize=2.8,
            label=_label(line, label_limit),
        )
    scale.apply(axes)
    locator = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    axes.xaxis.set_major_locator(locator)


def _draw_legend(axes: Axes) -> None:
    legend = axes.legend(
        title="batch size",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
        fontsize=8,
        labelspacing=0.3,
        handlelength=1.8,
        handletextpad=0.5,
        borderaxespad=0.9,
        borderpad=0,
    )
    for handle in legend.get_lines():
        handle.set_linewidth(1.6)


def _name_identical(axes: Axes, case: CaseLines, scale: DriftScale) -> None:
    """The colour bar does not cover the batch sizes in the lane of the same bits."""
    for line in case.lines:
        if line.identical:
            axes.text(
                0.9,
                scale.place(0),
                f"batch {_label(line, 32)}",
                transform=axes.get_yaxis_transform(),
                horizontalalignment="right",
                verticalalignment="center",
                color=style.IDENTICAL_INK,
                size=8,
                bbox={"facecolor": style.IDENTICAL_FILL, "linewidth": 0, "pad": 0.8},
            )


def _draw_colour_bar(panels: Panels, colours: Mapping[int, str]) -> None:
    canvas, count = panels.canvas, len(colours)
    mappable = ScalarMappable(Normalize(-0.5, count - 0.5), ListedColormap([*colours.values()]))
    place = canvas.axes(1.05, panels.bottom + 0.05, min(0.4 * count, 9.6), 0.12)
    bar = canvas.figure.colorbar(mappable, cax=place, orientation="horizontal")
    step = math.ceil(count / 24)
    bar.set_ticks(range(0, count, step), labels=[str(batch) for batch in colours][::step])
    bar.ax.spines[:].set_visible(False)
    bar.ax.tick_params(length=0)
    canvas.text(0.95, panels.bottom + 0.11, "batch size", horizontalalignment="right", size=9)
