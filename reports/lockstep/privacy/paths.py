"""Cuts each path in a text down to the name of its file."""

import posixpath
import re
from collections.abc import Iterable

from lockstep.privacy.details import HOME

FOLDER = "\N{HORIZONTAL ELLIPSIS}"

_LETTER = r"""[^\s,:;'"`()<>\[\]|]"""
_START = r"(?<![\w/.~-])"
_ENDING = r"\.(?:gguf|safetensors|json|so(?:\.\d+)*)(?![\w-])"
_UNKNOWN = "|".join(
    (
        r"""(?<=['"])~?/[^'"\n]+(?=['"])""",
        rf"{_START}(?:~[\w.-]*|\$\{{?HOME\}}?|\.\.?)?/{_LETTER}+",
        rf"{HOME}{_LETTER}+",
        # Only its ending tells a relative path from a case's name, such as matmul/q8_0.
        rf"{_START}(?:[\w.-]+/)+[\w.-]+{_ENDING}",
    )
)


class Distinct:
    """Numbers the later of several things that would get the same public name."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()

    def name(self, private: str, public: str) -> str:
        if private not in self._names:
            free, copy = public, 1
            while free in self._taken:
                copy += 1
                free = f"{public}#{copy}"
            self._names[private] = free
            self._taken.add(free)
        return self._names[private]


class PathCutter:
    """Knows the run's own files, whose paths may hold any character, and guesses at others.

    Files of one name get numbers, in the order in which the run used them.
    """

    def __init__(self, files: Iterable[str], directory: str) -> None:
        self._directory = directory
        self._distinct = Distinct()
        # A bare name is left alone in a text, so no other file may take it.
        ordered = sorted(files, key=lambda path: "/" in path)
        self._known = {path: self._alias(path) for path in ordered}
        # A case's name has its model as the case file gave it, relative to that file.
        for path in ordered:
            for tail in _tails(path) + _tails(self._absolute(path)):
                self._known.setdefault(tail, self._known[path])
        self._folders = {
            folder for path in (*ordered, "file") for folder in _folders(self._absolute(path))
        }
        self._pattern = re.compile(
            rf"{_START}(?:\.\.?/)*(?P<known>{any_of(p for p in self._known if '/' in p)})"
            r"(?![\w-]|\.\w)"
            rf"|{_START}(?:{any_of(self._folders)})(?![\w-]){_LETTER}*|{_UNKNOWN}"
        )

    def cut(self, text: str) -> str:
        return self._pattern.sub(self._replacement, text) if "/" in text else text

    def _replacement(self, match: re.Match[str]) -> str:
        if match["known"]:
            return self._known[match["known"]]
        path = match[0].rstrip(".")
        # What follows a model's file is the rest of a case's name, as in /models/a.gguf/q8_0.
        if ending := re.search(f"{_ENDING}(?=/)", path):
            path = path[: ending.end()]
        alias = FOLDER if path.rstrip("/") in self._folders else self._alias(path)
        return alias + match[0][len(path) :]

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._directory, path))

    def _alias(self, path: str) -> str:
        absolute = self._absolute(path)
        name = posixpath.basename(absolute)
        if not name or name.startswith("~") or re.search(f"{HOME}[^/]+$", absolute):
            name = FOLDER
        return self._distinct.name(absolute, name)


def any_of(texts: Iterable[str]) -> str:
    """A pattern that prefers the longest, and matches nothing if there are none."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts) - 1)]


def _folders(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(2, len(parts))] if path.startswith("/") else []
