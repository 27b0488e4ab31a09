"""The squares and marks of the figures that are grids."""

from collections.abc import Sequence

from matplotlib.lines import Line2D
from matplotlib.path import Path

from lockstep.figures import canvas as style

Cell = tuple[int, int]
"""A column and a row."""

_EQUALS = Path(
    [(-1, 0.4), (1, 0.4), (-1, -0.4), (1, -0.4)],
    [Path.MOVETO, Path.LINETO, Path.MOVETO, Path.LINETO],
)


def outline(cell: Cell, reach: float) -> list[tuple[float, float]]:
    corners = ((-1, -1), (1, -1), (1, 1), (-1, 1))
    return [(cell[0] + reach * x, cell[1] + reach * y) for x, y in corners]


def marks(cells: Sequence[Cell], marker: Path | str, colour: str, size: float) -> Line2D:
    return Line2D(
        [column for column, _ in cells],
        [row for _, row in cells],
        linestyle="none",
        marker=marker,
        markersize=size,
        markeredgewidth=0.9,
        color=colour,
    )


def identical_marks(cells: Sequence[Cell]) -> Line2D:
    return marks(cells, _EQUALS, style.IDENTICAL_INK, 5.5)


def not_run_marks(cells: Sequence[Cell]) -> Line2D:
    return marks(cells, ".", style.FAINT, 2)
