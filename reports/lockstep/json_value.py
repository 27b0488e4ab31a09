"""Typed access to parsed JSON, with errors that say where the bad value is."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from lockstep.errors import InputError

T = TypeVar("T")


class FormatError(ValueError):
    """A value is missing or of the wrong kind."""


def read_document(path: Path, parse: Callable[[object], T]) -> T:
    """Reads a JSON file, or raises an InputError that names it and the cause."""
    try:
        return parse(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except FormatError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error


def read_head(path: Path, bulky_key: str, parse: Callable[[object], T]) -> T | None:
    """Reads the members before a top-level key, in a file laid out as the harness writes it.

    None if that fails for any reason: reading the whole document then succeeds or names the cause.
    """
    end = f'  "{bulky_key}":'.encode()
    lines: list[bytes] = []
    try:
        with path.open("rb") as file:
            for line in file:
                if line.startswith(end):
                    return parse(json.loads(b"".join(lines).rstrip().removesuffix(b",") + b"}"))
                lines.append(line)
    except (OSError, ValueError, RecursionError):
        pass
    return None


@dataclass(slots=True)
class JsonValue:
    """A value with its path in the document, such as `results[2].setup`."""

    raw: object
    path: str = ""

    def __getitem__(self, key: str) -> "JsonValue":
        members = self._object()
        if key not in members:
            raise FormatError(f"{self._path_to(key)}: missing")
        return JsonValue(members[key], self._path_to(key))

    def __contains__(self, key: str) -> bool:
        return key in self._object()

    def optional(self, key: str, read: Callable[["JsonValue"], T]) -> T | None:
        """Reads a member that may be absent."""
        return read(self[key]) if key in self else None

    def nullable(self, key: str, read: Callable[["JsonValue"], T]) -> T | None:
        """Reads a member that may be absent or null."""
        return None if self._object().get(key) is None else read(self[key])

    def each(self, key: str, read: Callable[["JsonValue"], T]) -> tuple[T, ...]:
        """Reads every element of a list. An absent list is empty."""
        return self[key].elements(read) if key in self else ()

    def elements(self, read: Callable[["JsonValue"], T]) -> tuple[T, ...]:
        if not isinstance(self.raw, list):
            raise self.unexpected("a list")
        return tuple(
            read(JsonValue(raw, f"{self.path}[{index}]")) for index, raw in enumerate(self.raw)
        )

    def mapping(self, read: Callable[["JsonValue"], T]) -> dict[str, T]:
        """Reads every member of an object."""
        return {_encodable(key): read(self[key]) for key in self._object()}

    def text(self) -> str:
        if not isinstance(self.raw, str):
            raise self.unexpected("a string")
        return _encodable(self.raw)

    def one_of(self, *words: str) -> str:
        if self.raw not in words:
            raise self.unexpected(f"{', '.join(words[:-1])} or {words[-1]}")
        return self.text()

    def flag(self) -> bool:
        if not isinstance(self.raw, bool):
            raise self.unexpected("true or false")
        return self.raw

    def count(self) -> int:
        if type(self.raw) is not int or not 0 <= self.raw < 2**64:
            raise self.unexpected("a count")
        return self.raw

    def number(self) -> float:
        """Reads a number. Null becomes infinity, which `max` ranks worst, as it would not NaN."""
        if self.raw is None:
            return math.inf
        if type(self.raw) is float:
            return self.raw if math.isfinite(self.raw) else math.inf
        if type(self.raw) is int and abs(self.raw) < 2**64:
            return float(self.raw)
        raise self.unexpected("a number")

    def size(self) -> float:
        """Reads a number that goes on a logarithmic scale."""
        if (size := self.number()) < 0:
            raise self.unexpected("a number that is not negative")
        return size

    def display(self) -> str:
        """Any value as text, for facts that are only shown."""
        if isinstance(self.raw, str):
            return self.text()
        if isinstance(self.raw, list):
            return ", ".join(JsonValue(raw).display() for raw in self.raw)
        return json.dumps(self.raw)

    def unexpected(self, expected: str) -> FormatError:
        found = json.dumps(self.raw)
        if len(found) > 40:
            found = found[:37] + "..."
        where = f"{self.path}: " if self.path else ""
        return FormatError(f"{where}expected {expected}, got {found}")

    def _object(self) -> dict[str, object]:
        if not isinstance(self.raw, dict):
            raise self.unexpected("an object")
        return self.raw

    def _path_to(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key


def _encodable(text: str) -> str:
    """JSON can spell half a surrogate pair, which neither UTF-8 nor a font accepts."""
    return text if text.isascii() else text.encode(errors="replace").decode()
