"""Finds the nights of a history, and reads of each only what a trend needs."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lockstep.changes import Changes, load_changes_head
from lockstep.errors import InputError
from lockstep.results import Run, Standing, load_head

_NAME_OF_A_NIGHT = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z")


@dataclass(frozen=True)
class Night:
    folder: Path
    run: Run
    """Without its results."""
    standings: Mapping[str, Standing]
    changes: Changes | None
    """Without its entries. Only the nights of a history have them read."""


@dataclass(frozen=True)
class Damage:
    """A night that could not be read."""

    folder: Path
    cause: str


def night_folders(history: Path) -> list[Path]:
    """Oldest first. A folder of any other name is unfinished, or the user's own."""
    try:
        folders = [path for path in history.iterdir() if _NAME_OF_A_NIGHT.match(path.name)]
    except OSError:
        return []
    files = ("results.json", "changes.json")
    nights = (f for f in folders if all(os.path.lexists(f / name) for name in files))
    return sorted(nights, key=lambda folder: folder.name)


def read_nights(folders: Iterable[Path], with_changes: bool) -> tuple[list[Night], list[Damage]]:
    nights, damaged = [], []
    for folder in folders:
        try:
            nights.append(_read_night(folder, with_changes))
        except InputError as error:
            # One that is gone was pruned meanwhile by another writer, and is not damaged.
            if os.path.lexists(folder):
                damaged.append(Damage(folder, str(error).removeprefix(f"{folder}/")))
    return nights, damaged


def by_date(nights: Sequence[Night]) -> list[Night]:
    """Oldest first. Runs of the same date keep their order."""
    return sorted(nights, key=lambda night: night.run.date)


def _read_night(folder: Path, with_changes: bool) -> Night:
    run = load_head(folder / "results.json")
    changes = load_changes_head(folder / "changes.json") if with_changes else None
    return Night(
        folder,
        replace(run, results=(), questions=()),
        run.standings or {},
        changes and replace(changes, entries=()),
    )
