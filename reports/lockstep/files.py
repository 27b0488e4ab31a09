"""Writes a report's files so that a reader never sees half of one, and removes only its own."""

import struct
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path

from lockstep.errors import InputError

_STAMPED = ("*.html", "figures/*.png", "figures/*.svg")
_PNG_HEADER_BYTES = 33


def write_report(folder: Path, files: Mapping[str, bytes]) -> None:
    """`files` are by their paths in the folder. index.html goes last, after all that it links."""
    try:
        for path in (folder / name for name in files):
            if path.suffix in (".html", ".png", ".svg") and path.is_file() and not _is_ours(path):
                raise InputError(f"{path} is not Lockstep's, and would be replaced")
        for name in sorted(files, key=lambda name: name == "index.html"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, _stamped(Path(name), files[name]))
        # What an earlier run left in this folder would pass for part of this one.
        for path in [path for pattern in _STAMPED for path in folder.glob(pattern)]:
            if path.relative_to(folder).as_posix() not in files and _is_ours(path):
                path.unlink(missing_ok=True)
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


def _stamp(path: Path) -> bytes:
    """It holds the file's name, so that a copy kept under another name is the user's."""
    return f"Drawn by Lockstep as {path.name}.".encode(errors="replace")


def _stamped(path: Path, content: bytes) -> bytes:
    if path.suffix == ".png":
        chunk = b"tEXtComment\0" + _stamp(path)
        framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        return content[:_PNG_HEADER_BYTES] + framed + content[_PNG_HEADER_BYTES:]
    if path.suffix in (".html", ".svg"):
        return b"<!-- " + _stamp(path) + b" -->\n" + content
    return content


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return _stamp(path) in file.read(256)
    except OSError:
        return False
