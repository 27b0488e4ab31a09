"""What all figures share: size, colours, type and the way to PNG and SVG.

Figures are laid out in inches by hand. An automatic layout draws everything twice, and lets a long
name squeeze the data out.
"""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from lockstep import wording
from lockstep.figures.svg import compact_svg

WIDTH = 11.0
MARGIN = 0.2
HEADER = 0.8
DPI = 170

INK = "#1f2933"
MUTED = "#5f6b7a"
FAINT = "#aab4c0"
RULE = "#d5dae1"
GRID = "#edf0f3"
# Blue for the same bits and orange for drift, which colour-blind readers can tell apart.
IDENTICAL_FILL = "#dcebf5"
IDENTICAL_INK = "#1c5d8c"
DRIFT = "#d9730d"
ALARM = "#b3261e"
ALARM_FILL = "#fbe9e7"
# Okabe and Ito's colours, which stay apart for colour-blind readers. Each goes with a marker.
SERIES_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000", "#56b4e9")
SERIES_MARKERS = "so^vPX<>"

_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    # Text stays text, which can be searched and is smaller, and the same data gives the same file.
    "svg.fonttype": "none",
    "svg.hashsalt": "lockstep",
    "font.family": "DejaVu Sans",
    "font.size": 9.5,
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    # A fixed height spares matplotlib from measuring every tick label to place a title.
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.title_fontsize": 9,
}


@dataclass(frozen=True)
class Picture:
    """A finished figure. `description` is its heading, for readers who cannot see it."""

    png: bytes
    svg: str
    size: tuple[int, int]
    """Of the PNG, in pixels."""
    description: str


def figure_files(pictures: Mapping[str, Picture]) -> dict[str, bytes]:
    """Both forms of each picture, by their paths in a report's folder."""
    files = {}
    for name, picture in pictures.items():
        files[f"figures/{name}.png"] = picture.png
        files[f"figures/{name}.svg"] = picture.svg.encode()
    return files


@contextmanager
def drawing() -> Iterator[None]:
    """Sets our style over the defaults, so that a user's matplotlibrc changes nothing."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The page shows a name in full where the figure's font lacks its script.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        warnings.filterwarnings("ignore", message="Matplotlib currently does not support")
        yield


class Canvas:
    """A figure under a heading, with places measured in inches from the top left of its body."""

    def __init__(self, title: str, subtitle: str, body_height: float) -> None:
        self._description = f"{title}. {subtitle}"
        self._height = HEADER + body_height
        self.figure = Figure(figsize=(WIDTH, self._height), dpi=DPI)
        FigureCanvasAgg(self.figure)
        self.text(MARGIN, 0.28 - HEADER, wording.shortened(title, 100), size=12, weight="bold")
        self.text(MARGIN, 0.54 - HEADER, wording.shortened(subtitle, 150), color=MUTED)

    def point(self, left: float, top: float) -> tuple[float, float]:
        return left / WIDTH, 1 - (HEADER + top) / self._height

    def text(self, left: float, top: float, text: str, **style: str | float) -> None:
        self.figure.text(*self.point(left, top), text, verticalalignment="center").set(**style)

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        x, y = self.point(left, top + height)
        return self.figure.add_axes((x, y, width / WIDTH, height / self._height))

    def key(self, left: float, top: float, entries: Sequence[tuple[Any, str]]) -> Artist:
        """A legend in one row."""
        return self.figure.legend(
            [handle for handle, _ in entries],
            [label for _, label in entries],
            loc="center left",
            bbox_to_anchor=self.point(left, top),
            ncols=len(entries),
            borderaxespad=0,
            borderpad=0,
            handleheight=1.3,
            handletextpad=0.6,
        )

    def finish(self) -> Picture:
        png, svg = io.BytesIO(), io.StringIO()
        for axis in (axis for axes in self.figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if not axis.get_label_text():
                # Or matplotlib measures every tick, to place a label that is not there.
                axis.set_label_coords(0, 0)
        # zlib's default level takes as long as the drawing.
        quickly = {"compress_level": 3}
        self.figure.savefig(png, format="png", metadata={"Software": None}, pil_kwargs=quickly)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        self.figure.savefig(svg, format="svg", metadata=no_metadata)
        size = self.figure.canvas.get_width_height()
        return Picture(png.getvalue(), compact_svg(svg.getvalue()), size, self._description)


def label_columns(axes: Axes, labels: Sequence[int], width: float) -> None:
    """Labels evenly spaced columns over `width` inches, turning and thinning them to fit."""
    pitch = width / len(labels)
    crowded = pitch < 0.075 * len(str(max(labels))) + 0.03
    step = 1 + int(0.13 / pitch)
    axes.set_xticks(
        range(0, len(labels), step),
        [str(label) for label in labels[::step]],
        rotation=90 if crowded else 0,
        size=9 if pitch > 0.35 else 8.3,
    )
    axes.set_xlim(-0.5, len(labels) - 0.5)


def label_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Names evenly spaced rows, the first at the top."""
    axes.set_yticks(range(len(labels)), labels, color=INK)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def room_for(labels: Sequence[str]) -> float:
    """Where the axes begin that have these labels to their left."""
    return MARGIN + 0.1 + 0.078 * max(map(len, labels))
