"""Writes a report's files so that a reader never sees half of one."""

import uuid
from collections.abc import Mapping
from pathlib import Path

from lockstep.errors import InputError

PNG_AUTHOR = "Lockstep report"
"""The Software field of our PNG files, which tells them from a user's own in the same folder."""


def write_report(folder: Path, page: str, figures: Mapping[str, bytes]) -> None:
    """Writes the page last, so that its figures exist whenever it does."""
    try:
        _replace_figures(folder / "figures", figures)
        write_atomically(folder / "index.html", page.encode())
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}") from error


def write_atomically(path: Path, content: bytes) -> None:
    # Not tempfile, whose files only their owner can read: reports get published.
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def _replace_figures(folder: Path, figures: Mapping[str, bytes]) -> None:
    if figures:
        folder.mkdir(exist_ok=True)
    for name, png in figures.items():
        write_atomically(folder / name, png)
    # A figure left by an earlier run in this folder would pass for one of this run.
    for path in folder.glob("*.png"):
        if path.name not in figures and _is_ours(path):
            path.unlink(missing_ok=True)


def _is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return f"Software\0{PNG_AUTHOR}".encode() in file.read(256)
    except OSError:
        return False
