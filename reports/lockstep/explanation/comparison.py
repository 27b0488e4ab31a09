"""Draws the growth of the difference between two traces, from what `compare --json` prints."""

import functools
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AliasPath, Field

from lockstep import wording
from lockstep.documents import Count, OptionalSize, read_document, validate
from lockstep.errors import InputError
from lockstep.explanation.contents import Step
from lockstep.explanation.growth_figure import draw_steps
from lockstep.figures.canvas import drawing
from lockstep.files import write_atomically


@dataclass(frozen=True)
class _Node:
    node: str
    differing: Count = 0
    layer: Count | None = None
    relative: Annotated[OptionalSize, Field(validation_alias=AliasPath("values", "relative"))] = (
        None
    )
    """None unless both traces kept the node's values."""


@dataclass(frozen=True)
class _Comparison:
    nodes: tuple[_Node, ...] = ()
    first: Annotated[str | None, Field(validation_alias=AliasPath("first", "node"))] = None

    @property
    def steps(self) -> list[Step]:
        return [
            Step(
                node=node.node,
                layer=node.layer,
                layer_output=node.node.endswith(".layer_output"),
                relative=max(node.relative, sys.float_info.min) if node.differing else 0.0,
                own=0.0,
            )
            for node in self.nodes
            if node.relative is not None
        ]


def draw(source: Path, file: Path) -> None:
    comparison = read_document(source, functools.partial(validate, _Comparison))
    steps, first = comparison.steps, comparison.first
    with drawing():
        picture = draw_steps(
            f"First difference: {wording.shortened(first, 70)}" if first else "The same bits",
            f"The norm of b - a over that of a, at the {wording.counted(len(steps), 'node')} "
            "whose values both traces kept.",
            steps,
            ("first difference", first),
        )
    try:
        write_atomically(file, picture.png if file.suffix == ".png" else picture.svg.encode())
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
