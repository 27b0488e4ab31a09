"""The index of a history: its nights with their verdicts, and the trends."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lockstep.history.nights import Damage, Night
from lockstep.pages.inputs import PageInputs
from lockstep.pages.run import Drawn
from lockstep.pages.templates import render


@dataclass(frozen=True)
class _Line:
    name: str
    night: Night | None
    damage: Damage | None
    way: str | None
    """To the folder of its pages, if they have been drawn."""


def draw_history(inputs: PageInputs, last: Drawn, out: Path) -> Mapping[str, bytes]:
    """The last night's pages are in `out` already, in a folder of its name."""
    lines = [_Line(n.folder.name, n, None, _way(out, n.folder)) for n in inputs.nights]
    lines += [_Line(d.folder.name, None, d, _way(out, d.folder)) for d in inputs.damaged]
    lines.sort(key=lambda line: line.name, reverse=True)
    page = render(
        "history.html",
        lines=lines,
        damaged=inputs.damaged,
        trends=last.trends,
        pictures=last.pictures,
    )
    return {"index.html": page}


def _way(out: Path, night: Path) -> str | None:
    folders = (folder for folder in (out / night.name, night) if _has_page(folder))
    return next((os.path.relpath(folder, out) for folder in folders), None)


def _has_page(folder: Path) -> bool:
    return os.path.lexists(folder / "index.html")
