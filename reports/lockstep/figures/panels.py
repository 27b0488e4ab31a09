"""Small multiples: a panel for each model case."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes

from lockstep import wording
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Canvas

_LEFT = 1.05
_ABOVE = 0.3
_BELOW = 0.65


@dataclass(frozen=True)
class Panels:
    canvas: Canvas
    axes: Sequence[Axes]
    width: float
    bottom: float
    """Where the footer begins."""


def lay_out(
    title: str, subtitle: str, names: Sequence[str], beside: float = 0, footer: float = 0
) -> Panels:
    """Leaves `beside` inches to the right of each panel, and `footer` inches under them all."""
    columns = 1 if len(names) == 1 else 2
    height = 2.7 if columns == 1 else 1.85
    pitch = _ABOVE + height + _BELOW
    bottom = pitch * math.ceil(len(names) / columns)
    canvas = Canvas(title, subtitle, bottom + footer)

    cell = (style.WIDTH - style.MARGIN) / columns
    width = cell - _LEFT - beside
    panels = []
    for index, name in enumerate(names):
        row, column = divmod(index, columns)
        axes = canvas.axes(column * cell + _LEFT, row * pitch + _ABOVE, width, height)
        axes.set_title(wording.shortened(name, int((cell - _LEFT) / 0.08)))
        panels.append(axes)
    return Panels(canvas, panels, width, bottom)


def left_out(cases: int, moving: int, shown: int) -> str:
    """Sentences for the end of a subtitle, so that no case goes missing silently."""
    text = ""
    if moving > shown:
        text += f" The {shown} worst of {moving} cases that drift."
    if moving < cases:
        text += f" Bit-identical and not drawn: {cases - moving} of {cases}."
    return text
