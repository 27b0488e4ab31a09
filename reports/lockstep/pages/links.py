"""Keeps the links to explanations right when pages are drawn into another folder."""

import os
import posixpath
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from lockstep.changes import Change
from lockstep.results import Result

T = TypeVar("T", Result, Change)


def relinked(rows: tuple[T, ...], folder: Path, out: Path) -> tuple[T, ...]:
    """For rows that were read in `folder` and go on a page in `out`."""
    way_to_results = os.path.relpath(folder, out)
    return tuple(_relinked(row, way_to_results) for row in rows)


def _relinked(row: T, way_to_results: str) -> T:
    if not row.explanation or not row.explanation.folder:
        return row
    folder = posixpath.normpath(f"{way_to_results}/{row.explanation.folder}")
    return replace(row, explanation=replace(row.explanation, folder=folder))
