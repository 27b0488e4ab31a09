"""Both sides' summation trees, each whole and enlarged at its two ends."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from lockstep import wording
from lockstep.explanation.contents import Order, Orders
from lockstep.explanation.tree_layout import Point, Segment, TreeLayout, lay_out_tree
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Canvas, Picture

_TERM = style.FAINT
_OF_TERMS = "#3b2f80"
_OF_SUMS = style.DRIFT

# Up to this many terms in a panel, each term and each addition can be told from the next.
_MOST_IN_DETAIL = 136
_COLUMN = (style.WIDTH - style.MARGIN) / 2
_LABELS = 1.05
_PANEL_WIDTH = _COLUMN - _LABELS - 0.1
_PANEL_HEIGHT = 2.2
_PANEL_PITCH = _PANEL_HEIGHT + 0.75
_GAP = 0.25
_WORDS_LINE = 0.19


def draw_trees(orders: Orders) -> Picture | None:
    """None if neither order is known."""
    layouts = {
        side: lay_out_tree(order.terms, order.additions)
        for side, order in orders.sides.items()
        if order.known and order.additions
    }
    if not layouts:
        return None

    words = {side: _wrapped(side, order) for side, order in orders.sides.items()}
    top = _WORDS_LINE * max(map(len, words.values())) + 0.4
    enlarged = any(layout.terms > _MOST_IN_DETAIL for layout in layouts.values())
    bottom = top + _PANEL_PITCH * (2 if enlarged else 1) - 0.1
    subject = f"{orders.node}, {orders.stage}" if orders.stage else orders.node
    canvas = Canvas(
        f"Order of summation in {subject}",
        "Each horizontal line is one running sum. Terms enter from below, and a finished sum rises "
        "to the one that takes it.",
        bottom + 0.25,
    )
    for column, side in enumerate(orders.sides):
        left = column * _COLUMN
        for index, line in enumerate(words[side]):
            canvas.text(left + style.MARGIN, 0.1 + index * _WORDS_LINE, line, weight="bold")
        if side in layouts:
            _draw_side(canvas, left + _LABELS, top, layouts[side])
    _draw_key(canvas, bottom, any(layout.fused_additions for layout in layouts.values()))
    return canvas.finish()


def _wrapped(side: str, order: Order) -> list[str]:
    return textwrap.wrap(f"{side}: {wording.shortened(order.words, 300)}", 58)


def _draw_side(canvas: Canvas, left: float, top: float, layout: TreeLayout) -> None:
    whole = canvas.axes(left, top, _PANEL_WIDTH, _PANEL_HEIGHT)
    _draw_panel(whole, layout, range(layout.terms), f"all {layout.terms:,} terms", ticks=6)
    _label_levels(whole, layout)
    if layout.terms <= _MOST_IN_DETAIL:
        return

    # Enough terms to see each of the interleaved sums take more than one.
    ends = min(max(3 * layout.levels[0].abreast, 48), 2 * _MOST_IN_DETAIL, layout.terms // 2)
    width = (_PANEL_WIDTH - _GAP) / 2
    first = canvas.axes(left, top + _PANEL_PITCH, width, _PANEL_HEIGHT)
    _draw_panel(first, layout, range(ends), f"the first {ends}", ticks=3)
    _label_levels(first, layout)
    last = canvas.axes(left + width + _GAP, top + _PANEL_PITCH, width, _PANEL_HEIGHT)
    _draw_panel(last, layout, range(layout.terms - ends, layout.terms), f"the last {ends}", ticks=3)


def _draw_panel(axes: Axes, layout: TreeLayout, shown: range, title: str, ticks: int) -> None:
    detailed = len(shown) < layout.terms or layout.terms <= _MOST_IN_DETAIL
    if detailed:
        _draw_lines(axes, layout.term_inputs, shown, _TERM, 0.6)
    else:
        heights = [end[1] for _, end in layout.term_inputs]
        axes.fill_between([0, layout.terms - 1], min(heights), color=style.GRID, linewidth=0)
    _draw_lines(axes, layout.sum_inputs, shown, _OF_SUMS, 0.6)
    for number, level in enumerate(layout.levels, 1):
        lines = [
            ((running.left, running.height), (running.right, running.height))
            for running in layout.sums
            if running.level == number
        ]
        width = min(1.5, max(14 / level.abreast, 0.3))
        _draw_lines(axes, lines, shown, _OF_TERMS if number == 1 else _OF_SUMS, width)
    if detailed:
        _draw_marks(axes, layout.additions, shown, "o", 2.2)
        _draw_marks(axes, layout.fused_additions, shown, "D", 4)

    result = (layout.root.outlet, 1.1 * layout.top)
    _draw_lines(axes, [((layout.root.outlet, layout.top), result)], shown, style.INK, 0.8)
    _draw_marks(axes, [result], shown, "^", 5)

    padding = 0.02 * len(shown)
    axes.set_xlim(shown[0] - padding, shown[-1] + padding)
    axes.set_ylim(0, 1.15 * layout.top)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 1.6, 2, 3.2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlabel("term", labelpad=2)
    axes.set_title(title, color=style.MUTED, size=9)


def _draw_lines(
    axes: Axes, segments: Sequence[Segment], shown: range, colour: str, width: float
) -> None:
    visible = [
        (start, end)
        for start, end in segments
        if min(start[0], end[0]) <= shown[-1] and max(start[0], end[0]) >= shown[0]
    ]
    lines = LineCollection(visible, colors=colour, linewidths=width, capstyle="projecting")
    # Snapped to pixels, crowded lines show stripes and gaps that look like structure.
    lines.set_snap(len(visible) <= _MOST_IN_DETAIL and width >= 0.6)
    axes.add_collection(lines, autolim=False)


def _draw_marks(
    axes: Axes, points: Sequence[Point], shown: range, marker: str, size: float
) -> None:
    visible = [(x, y) for x, y in points if shown[0] <= x <= shown[-1]]
    xs, ys = [x for x, _ in visible], [y for _, y in visible]
    axes.plot(xs, ys, marker, color=style.INK, markersize=size, markeredgewidth=0)


def _label_levels(axes: Axes, layout: TreeLayout) -> None:
    """Labels the levels from the lowest, leaving out those too near the one before."""
    line = 0.062 * layout.top
    labels: dict[float, str] = {}
    for level in layout.levels:
        if labels and level.middle - max(labels) < line:
            continue
        labels[level.middle] = wording.counted(level.sums, "sum")
        if level is layout.levels[0] and 1 < level.abreast < level.sums:
            labels[level.middle] += f",\n{level.abreast:,} abreast"
    axes.set_yticks(list(labels), list(labels.values()), size=8)
    axes.tick_params(axis="y", length=0)


def _draw_key(canvas: Canvas, top: float, has_fused: bool) -> None:
    def mark(marker: str, size: float) -> Line2D:
        return Line2D([], [], color=style.INK, marker=marker, markersize=size, linestyle="")

    entries = [
        (Line2D([], [], color=_TERM, marker="|", markersize=10, linestyle=""), "term"),
        (Line2D([], [], color=_OF_TERMS), "sum of terms"),
        (Line2D([], [], color=_OF_SUMS), "sum of sums"),
        (mark("o", 2.5), "addition"),
    ]
    if has_fused:
        entries.append((mark("D", 3.5), "fused addition"))
    canvas.key(_LABELS, top, [*entries, (mark("^", 4.5), "result")])
