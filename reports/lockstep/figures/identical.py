"""The figure for cases that do not drift at all, where a plot would be empty."""

from collections.abc import Mapping

from matplotlib.patches import Rectangle

from lockstep import wording
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Canvas, Picture

_ROW = 0.3
_MOST_ROWS = 16


def draw_identical(title: str, subtitle: str, coverage: Mapping[str, str]) -> Picture:
    """A bar for each case, which says how much was compared and found the same."""
    rows = [(wording.shortened(case, 54), text) for case, text in coverage.items()]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 1 :] = [(f"and {len(rows) - _MOST_ROWS + 1} more cases", "likewise")]
    canvas = Canvas(title, subtitle, _ROW * len(rows) + 0.15)
    left = style.MARGIN + 0.2 + 0.074 * max(len(case) for case, _ in rows)
    width = style.WIDTH - style.MARGIN - left
    for index, (case, text) in enumerate(rows):
        middle = _ROW * (index + 0.5)
        x0, y0 = canvas.point(left, middle + 0.13)
        x1, y1 = canvas.point(left + width, middle - 0.13)
        canvas.figure.add_artist(Rectangle((x0, y0), x1 - x0, y1 - y0, color=style.IDENTICAL_FILL))
        canvas.text(style.MARGIN, middle, case, size=9)
        text = wording.shortened(f"=  {text}", int(width / 0.068))
        canvas.text(left + 0.1, middle, text, color=style.IDENTICAL_INK, size=9)
    return canvas.finish()
