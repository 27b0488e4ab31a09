"""How the difference between the sides grows along the nodes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from lockstep import wording
from lockstep.explanation.contents import Explanation, Step
from lockstep.figures import canvas as style
from lockstep.figures.canvas import Canvas, Picture
from lockstep.figures.scale import DriftScale

_LEFT = 1.05
_WIDTH = style.WIDTH - _LEFT - 0.3
_HEIGHT = 3.6
_MOST_LAYER_LABELS = 33

_OTHER_NODE = {"marker": "o", "markersize": 2.4, "color": style.FAINT, "markeredgewidth": 0}
_OWN = {"marker": "^", "markersize": 4.6, "color": style.DRIFT, "markeredgewidth": 0}
_NOT_FINITE = {"marker": "x", "markersize": 4, "color": style.ALARM, "markeredgewidth": 0.8}
_LAYER_OUTPUT = {"marker": "o", "markersize": 3.6, "color": style.INK, "linestyle": "-"}
_LAST_NODE = {"marker": "s", "markersize": 6, "color": style.INK, "markerfacecolor": "white"}


def draw_growth(explanation: Explanation) -> Picture | None:
    """None if there is no growth to see: a single node, or no difference."""
    steps = explanation.growth
    if len(steps) < 2 or not any(step.relative or step.own for step in steps):
        return None

    first = "first differs from itself" if explanation.verdict == "race" else "first difference"
    return draw_steps(
        f"{wording.shortened(explanation.subject, 60)}: how the difference grows",
        f"The norm of the sides' difference over that of A's values, at each of {len(steps):,} "
        "nodes in the order that they run.",
        steps,
        (first, explanation.first.node if explanation.first else None),
        explanation.fault.node if explanation.fault else None,
    )


def draw_steps(
    title: str,
    subtitle: str,
    steps: Sequence[Step],
    first: tuple[str, str | None],
    fault: str | None = None,
) -> Picture:
    """`first` is a label and the node to mark with it."""
    canvas = Canvas(title, subtitle, _HEIGHT + 1.35)
    axes = canvas.axes(_LEFT, 0.4, _WIDTH, _HEIGHT)
    sizes = [step.relative for step in steps] + [step.own for step in steps if step.own]
    scale = DriftScale.covering(sizes)
    key = _draw_series(axes, steps, scale)
    scale.apply(axes)
    axes.set_ylabel("relative difference", labelpad=-8 if scale.has_identical else 4)
    _label_nodes(axes, steps)

    _mark_spot(axes, steps, first[1], first[0], is_fault=False)
    _mark_spot(axes, steps, fault, "breaks its bound", is_fault=True)
    canvas.key(_LEFT, _HEIGHT + 1.1, key)
    return canvas.finish()


def _draw_series(axes: Axes, steps: Sequence[Step], scale: DriftScale) -> list[tuple[Line2D, str]]:
    """Returns the key's entries, for the series that have points."""
    relative = {index: step.relative for index, step in enumerate(steps)}
    outputs = {index: size for index, size in relative.items() if steps[index].layer_output}
    others = {index: size for index, size in relative.items() if index not in outputs}
    own = {index: step.own for index, step in enumerate(steps) if step.own}
    not_finite = {index: size for index, size in relative.items() if size == math.inf}
    last = len(steps) - 1
    series: list[tuple[Mapping[int, float], Mapping[str, Any], int, str]] = [
        (outputs, _LAYER_OUTPUT, 4, "a layer's output"),
        (others, _OTHER_NODE, 2, "other nodes"),
        (own, _OWN, 5, "a source's own difference, on identical inputs"),
        (not_finite, _NOT_FINITE, 3, wording.NOT_FINITE),
        ({last: relative[last]}, _LAST_NODE, 6, wording.shortened(steps[last].node, 20)),
    ]
    key = []
    for sizes, look, order, label in series:
        if sizes:
            line = Line2D(list(sizes), [scale.place(size) for size in sizes.values()], zorder=order)
            line.set(**{"linestyle": "", **look})
            key.append((axes.add_line(line), label))
    return key


def _label_nodes(axes: Axes, steps: Sequence[Step]) -> None:
    """Puts a layer's number under its middle, and a tick at each of its ends."""
    padding = max(0.012 * len(steps), 0.5)
    axes.set_xlim(-padding, len(steps) - 1 + padding)
    spans: dict[int, list[int]] = {}
    for index, step in enumerate(steps):
        if step.layer is not None:
            spans.setdefault(step.layer, []).append(index)
    if not spans:
        named = range(0, len(steps), math.ceil(len(steps) / 8))
        axes.set_xticks(named, [wording.shortened(steps[index].node, 14) for index in named])
        axes.set_xlabel("node")
        return

    layers = list(spans)[:: math.ceil(len(spans) / _MOST_LAYER_LABELS)]
    middles = [(spans[layer][0] + spans[layer][-1]) / 2 for layer in layers]
    axes.set_xticks(middles, [str(layer) for layer in layers])
    edges = {edge for span in spans.values() for edge in (span[0] - 0.5, span[-1] + 0.5)}
    axes.set_xticks(sorted(edges), minor=True)
    axes.tick_params(axis="x", which="major", length=0, pad=5)
    axes.tick_params(axis="x", which="minor", length=5)
    axes.set_xlabel("layer")


def _mark_spot(
    axes: Axes, steps: Sequence[Step], node: str | None, label: str, is_fault: bool
) -> None:
    """The fault's label stands a line above the other, since both are often at one node."""
    nodes = [step.node for step in steps]
    if node is None or node not in nodes:
        return
    index = nodes.index(node)
    colour = style.ALARM if is_fault else style.MUTED
    on_the_left = index < len(steps) / 2
    height = 1.085 if is_fault else 1.03
    axes.plot(
        [index, index],
        [0, height + 0.02 if is_fault else 1.0],
        transform=axes.get_xaxis_transform(),
        color=colour,
        linestyle="-" if is_fault else "--",
        linewidth=1,
        clip_on=False,
        zorder=1.5,
    )
    axes.annotate(
        f"{label}: {wording.shortened(node, 40)}",
        (index, height),
        xycoords=axes.get_xaxis_transform(),
        xytext=(4 if on_the_left else -4, 0),
        textcoords="offset points",
        horizontalalignment="left" if on_the_left else "right",
        verticalalignment="center",
        color=colour,
        size=9,
        bbox={"facecolor": "white", "linewidth": 0, "pad": 1},
    )
