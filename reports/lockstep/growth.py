"""`python -m lockstep.growth COMPARISON.json FILE` draws the figure of `compare --plot`."""

import logging
import sys
from pathlib import Path

from lockstep import wording
from lockstep.errors import CommandError, InputError, MachineError
from lockstep.explanation.contents import Step
from lockstep.files import write_atomically
from lockstep.json_value import JsonValue, read_document


def _step(node: JsonValue) -> Step:
    differs = node["differing"].count() > 0
    return Step(
        node=node["node"].text(),
        layer=node.nullable("layer", JsonValue.count),
        layer_output=node["node"].text().endswith(".layer_output"),
        relative=max(node["values"]["relative"].size(), sys.float_info.min) if differs else 0.0,
        own=0.0,
    )


def draw(comparison: Path, file: Path) -> None:
    root = read_document(comparison, JsonValue)
    steps = [_step(node) for node in root.each("nodes", lambda node: node) if "values" in node]
    first = root.nullable("first", lambda spot: spot["node"].text())
    try:
        from lockstep.explanation.growth_figure import draw_steps
        from lockstep.figures.canvas import drawing
    except ModuleNotFoundError as error:
        raise MachineError(f"{sys.executable}: plots need the module {error.name}") from error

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


if __name__ == "__main__":
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        draw(Path(sys.argv[1]), Path(sys.argv[2]))
    except CommandError as failure:
        sys.exit(failure.report())
