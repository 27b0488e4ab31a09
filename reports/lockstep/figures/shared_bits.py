"""Which batch sizes share bits, as a grid with a letter for each group."""

import functools
import itertools
import string
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from lockstep import wording
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Canvas, Picture, label_columns, label_rows, room_for
from lockstep.figures.cells import Cell, identical_marks, marks, not_run_marks, outline
from lockstep.sharing import Partition, Pattern

MOST_ROWS = 24

_ROW = 0.25
_WIDEST_COLUMN = 0.6
_FIRST, _ALONE = "=", "\N{NOT EQUAL TO}"
# The letter tells the groups apart and the tint only helps. Blue is kept for the first group.
_TINTS = ("#f5c26b", "#8fd3bf", "#e5b6d0", "#f3ec8f", "#eda071")
_FILLS = {_FIRST: style.IDENTICAL_FILL, _ALONE: "#77828f"} | dict(
    zip(string.ascii_uppercase, itertools.cycle(_TINTS))
)


def draw_shared_bits(family: str, patterns: Sequence[Pattern]) -> Picture:
    """At least one pattern has two groups."""
    split = [pattern for pattern in patterns if len(pattern.groups) > 1]
    common = sorted(split, key=lambda pattern: -len(pattern.cases))[:MOST_ROWS]
    shown = sorted(common, key=lambda pattern: pattern.subject)
    names = list(map(_name, shown))
    batches = sorted({batch for pattern in shown for group in pattern.groups for batch in group})
    height = _ROW * len(shown)
    canvas = Canvas(
        f"{family}: which batch sizes share bits",
        _subtitle(*(sum(len(p.cases) for p in group) for group in (patterns, split, shown))),
        height + 1.1,
    )

    left = room_for(names)
    width = min(style.WIDTH - style.MARGIN - left, _WIDEST_COLUMN * len(batches))
    axes = canvas.axes(left, 0.05, width, height)
    _draw_cells(axes, shown, batches)
    label_columns(axes, batches, width)
    label_rows(axes, names)
    axes.set_xlabel("batch size")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    canvas.key(style.MARGIN, height + 0.85, _key())
    return canvas.finish()


def _subtitle(cases: int, split: int, shown: int) -> str:
    text = f"Batch size changes the bits in {split:,} of {wording.counted(cases, 'case')}."
    if shown < split:
        text += f" Drawn: the {MOST_ROWS} commonest patterns, which cover {shown:,}."
    return f"{text} Letters hold within a row."


def _name(pattern: Pattern) -> str:
    more = f" and {len(pattern.cases) - 1} more" if len(pattern.cases) > 1 else ""
    return wording.shortened(pattern.cases[0], 50 - len(more)) + more


def _symbols(groups: Partition) -> dict[int, str]:
    letters = itertools.cycle(string.ascii_uppercase)
    symbols = [_FIRST, *(next(letters) if len(group) > 1 else _ALONE for group in groups[1:])]
    return {batch: s for group, s in zip(groups, symbols, strict=True) for batch in group}


@functools.cache
def _glyph(symbol: str) -> Path:
    """As markers, hundreds of letters are one artist; as text, each is laid out on its own."""
    path = TextPath((0, 0), symbol)
    box = path.get_extents()
    return path.transformed(Affine2D().translate(-(box.x0 + box.x1) / 2, -(box.y0 + box.y1) / 2))


def _marks(symbol: str, cells: Sequence[Cell]) -> Line2D:
    if symbol == _FIRST:
        return identical_marks(cells)
    line = marks(cells, _glyph(symbol), "white" if symbol == _ALONE else style.INK, 6.5)
    line.set_markeredgewidth(0)
    return line


def _draw_cells(axes: Axes, patterns: Sequence[Pattern], batches: Sequence[int]) -> None:
    cells: dict[str | None, list[Cell]] = {}
    for row, pattern in enumerate(patterns):
        symbols = _symbols(pattern.groups)
        for column, batch in enumerate(batches):
            cells.setdefault(symbols.get(batch), []).append((column, row))
    for symbol, found in cells.items():
        if symbol is None:
            axes.add_line(not_run_marks(found))
            continue
        squares = [outline(cell, 0.5) for cell in found]
        fill = _FILLS[symbol]
        axes.add_collection(PolyCollection(squares, facecolors=fill, edgecolors="white", lw=1.2))
        axes.add_line(_marks(symbol, found))


def _key() -> list[tuple[object, str]]:
    meanings = {
        _FIRST: "the bits of the smallest batch",
        "A": "the same bits as the same letter",
        _ALONE: "bits of its own",
    }
    entries: list[tuple[object, str]] = [
        ((Patch(color=_FILLS[symbol]), _marks(symbol, [])), meaning)
        for symbol, meaning in meanings.items()
    ]
    blank = Patch(facecolor="white", edgecolor=style.GRID)
    return [*entries, ((blank, not_run_marks([])), "not run")]
