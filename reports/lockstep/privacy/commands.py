"""Replay commands as words. `shlex.split` would take longer than the rest of a report."""

import re
from collections.abc import Iterator
from typing import Literal

Role = Literal["program", "prompt", "tokens", "file", "other"]

_PIECE = r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^\s'"\\]+)"""
_PIECES = re.compile(_PIECE, re.DOTALL)
_WORD = re.compile(f"(?:{_PIECE})+", re.DOTALL)

_ROLE_AFTER: dict[str, Role] = {
    "-p": "prompt",
    "--prompt": "prompt",
    "--tokens": "tokens",
    "-m": "file",
    "--model": "file",
    "-f": "file",
    "--file": "file",
    "--golden": "file",
    "--blas-library": "file",
    "run": "file",
}


def words_of(command: str) -> list[tuple[Role, str]]:
    """Each word without its quotes, and what it is. Empty if a quote is left open."""
    if _WORD.sub("", command).strip():
        return []
    words = (
        "".join("".join(piece) for piece in _PIECES.findall(match[0]))
        for match in _WORD.finditer(command)
    )
    return list(_with_roles(words))


def _with_roles(words: Iterator[str]) -> Iterator[tuple[Role, str]]:
    role: Role = "program"
    for word in words:
        flag, equals, value = word.partition("=")
        if role == "other" and equals and flag in _ROLE_AFTER:
            yield from (("other", flag), (_ROLE_AFTER[flag], value))
        else:
            yield role, word
            role = _ROLE_AFTER.get(word, "other") if role == "other" else "other"
