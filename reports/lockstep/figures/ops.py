"""Op by batch size, as a heat map of drift."""

import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, Normalize, to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from lockstep import wording
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Canvas, Picture, label_columns, label_rows, room_for
from lockstep.figures.cells import Cell, identical_marks, marks, not_run_marks, outline
from lockstep.figures.scale import DriftScale
from lockstep.series import OpGrid

_ROW = 0.27
_WIDEST_COLUMN = 0.8
# The palest part is left out, so that the smallest drift is still a strong colour.
_DRIFT_COLOURS = ListedColormap(matplotlib.colormaps["YlOrBr"](np.linspace(0.33, 1, 128)))
# Always on the scale, so that plain rounding is never drawn in the darkest colour.
_LEAST_RANGE = (1e-8, 1e-4)


def draw_ops(family: str, reference: str, grid: OpGrid) -> Picture:
    names = [wording.shortened(op, 28) for op in grid.ops]
    left = room_for(names)
    width = min(style.WIDTH - style.MARGIN - left, _WIDEST_COLUMN * len(grid.batches))
    height = _ROW * len(grid.ops)
    canvas = Canvas(
        f"{family}: {_finding(grid)}",
        f"Drift by op and batch size, against {reference}: the worst of an op's cases and setups.",
        height + 1.2,
    )
    scale = DriftScale.covering([*grid.sizes.values(), *_LEAST_RANGE])
    colours = ScalarMappable(Normalize(scale.low, scale.high), _DRIFT_COLOURS)

    axes = canvas.axes(left, 0.05, width, height)
    _draw_cells(axes, grid, scale, colours, with_numbers=width / len(grid.batches) >= 0.34)
    label_columns(axes, grid.batches, width)
    label_rows(axes, names)
    axes.set_xlabel("batch size")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)

    _draw_key(canvas, left, height + 0.8, grid, scale, colours)
    return canvas.finish()


def _finding(grid: OpGrid) -> str:
    measured = {op for op, _ in grid.sizes}
    moving = {op for (op, _), size in grid.sizes.items() if size}
    if moving:
        return f"bits move in {len(moving)} of {wording.counted(len(measured), 'op')}"
    return "every op is bit-identical wherever it ran"


def _not_finite_marks(cells: list[Cell]) -> Line2D:
    return marks(cells, "x", "white", 5)


def _draw_cells(
    axes: Axes, grid: OpGrid, scale: DriftScale, colours: ScalarMappable, with_numbers: bool
) -> None:
    cells = {
        (op, batch): (column, row)
        for row, op in enumerate(grid.ops)
        for column, batch in enumerate(grid.batches)
    }
    fills = []
    for key, size in grid.sizes.items():
        if size in (0, math.inf):
            fills.append(to_rgba(style.INK if size else style.IDENTICAL_FILL))
            continue
        level = (scale.place(size) - scale.low) / (scale.high - scale.low)
        fills.append(colours.cmap(float(level)))
        if with_numbers:
            text = f"{size:.0e}".replace("e-0", "e-") if size > 1e-99 else "~0"
            ink = "white" if level > 0.45 else style.INK
            axes.text(*cells[key], text, ha="center", va="center", size=7.5, color=ink)

    squares = [outline(cells[key], 0.5) for key in grid.sizes]
    axes.add_collection(PolyCollection(squares, facecolors=fills, edgecolors="white", lw=1.2))
    frames = [outline(cells[key], 0.44) for key in sorted(grid.failed)]
    for colour, width in (("white", 3.6), (style.ALARM, 1.8)):
        axes.add_collection(PolyCollection(frames, facecolors="none", edgecolors=colour, lw=width))
    axes.add_line(identical_marks([cells[k] for k in cells if grid.sizes.get(k) == 0]))
    axes.add_line(_not_finite_marks([cells[k] for k in cells if grid.sizes.get(k) == math.inf]))
    axes.add_line(not_run_marks([cells[k] for k in cells if k not in grid.sizes]))


def _draw_key(
    canvas: Canvas,
    left: float,
    top: float,
    grid: OpGrid,
    scale: DriftScale,
    colours: ScalarMappable,
) -> None:
    entries: list[tuple[object, str]] = [
        ((Patch(color=style.IDENTICAL_FILL), identical_marks([])), "bit-identical"),
        ((Patch(facecolor="white", edgecolor=style.GRID), not_run_marks([])), "not run"),
    ]
    if scale.has_not_finite:
        entries.append(((Patch(color=style.INK), _not_finite_marks([])), wording.NOT_FINITE))
    if grid.failed:
        entries.append((Patch(facecolor="white", edgecolor=style.ALARM, linewidth=1.8), "failed"))
    canvas.key(left, top, entries)

    if any(0 < size < math.inf for size in grid.sizes.values()):
        canvas.text(8.1, top, "relative drift", horizontalalignment="right", size=9)
        bar = canvas.figure.colorbar(
            colours, cax=canvas.axes(8.3, top - 0.07, 2.3, 0.14), orientation="horizontal"
        )
        decades = scale.decades(most=5)
        bar.set_ticks(list(decades), labels=list(decades.values()))
        bar.ax.spines[:].set_visible(False)
