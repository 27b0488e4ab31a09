"""Draws an explanation's figures and fills its template."""

import math
import urllib.parse
from collections.abc import Mapping
from pathlib import PurePosixPath

from lockstep import wording
from lockstep.explanation.contents import Explanation
from lockstep.explanation.growth_figure import draw_growth
from lockstep.explanation.tree_figure import draw_trees
from lockstep.figures.canvas import Picture, drawing, figure_files
from lockstep.pages.templates import template_environment


def draw_explanation(explanation: Explanation) -> dict[str, bytes]:
    figures = draw_figures(explanation)
    return figure_files(figures) | {"index.html": _render_page(explanation, figures).encode()}


def draw_figures(explanation: Explanation) -> dict[str, Picture]:
    """Those of "growth" and "orders" that there is something to draw for."""
    with drawing():
        figures = {
            "growth": draw_growth(explanation),
            "orders": draw_trees(explanation.orders) if explanation.orders else None,
        }
    return {name: picture for name, picture in figures.items() if picture}


def _render_page(explanation: Explanation, figures: Mapping[str, Picture]) -> str:
    environment = template_environment()
    environment.filters.update(file_link=_file_link, quoted=_quoted, times=_times)
    template = environment.get_template("explanation.html")
    return template.render(explanation=explanation, figures=figures)


def _file_link(name: str) -> str | None:
    """The address of a file beside the page, or None for a name that leads out of the folder."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        return None
    return "./" + urllib.parse.quote(name)


def _quoted(text: str) -> str:
    """A token's text with its spaces and control characters in sight."""
    escaped = (
        character if character.isprintable() and character != "\\" else ascii(character)[1:-1]
        for character in text
    )
    return '"' + "".join(escaped).replace('"', '\\"') + '"'


def _times(after: float, before: float) -> str:
    if not 0 < before < math.inf or after == math.inf:
        return wording.ABSENT
    return f"{after / before:,.2f}\N{MULTIPLICATION SIGN}"
