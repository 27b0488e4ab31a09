"""Takes folders and the names of people and hosts out of a text.

Secrets and prompts do not get this far: the program leaves them out where it first records them.
"""

import functools
import re
import shlex
from collections.abc import Iterable, Sequence

from lockstep.privacy.details import Details
from lockstep.privacy.paths import Distinct, PathCutter, any_of

_PLACEHOLDERS = {"$PROMPT": "PROMPT", "$TOKENS": "TOKENS"}
_URL = re.compile(r"""\b[a-z][a-z0-9+]*://[^\s'"]+""")
# user@host. The layers in a rule of `place`, as in attention@0-3, start with a digit.
_LOGIN = re.compile(r"(?<![\w.-])[\w.-]+@[A-Za-z][\w.-]*")
# Files from before values were stored by reference may have a secret in any of these.
_OPEN_CHOICE = re.compile(r"\b((?:env|engine)\.[\w-]+=)(?!\d{1,10}(?![^,\s]))[^,\s]+")
# Shorter texts are as likely to be part of an innocent one.
_SHORTEST_WORD = 3
_SHORTEST_PART_OF_A_WORD = 5


class Anonymiser:
    def __init__(self, details: Details) -> None:
        self._settings = details.settings
        self._paths = PathCutter(details.files, details.directory)
        self._users = _name_pattern(_telling(details.users, details))
        self._hosts = _name_pattern(_telling(details.hosts, details))
        self._names = Distinct()
        self._families = Distinct()
        self.text = functools.cache(self._anonymous)

    def optional(self, text: str | None) -> str | None:
        return text and self.text(text)

    def name(self, name: str) -> str:
        """For the name of a case or an environment: two that differ still do afterwards."""
        return self._names.name(name, self.text(name))

    def family(self, name: str) -> str:
        """Keeps the backend's name before the first comma, whatever number is added."""
        backend, comma, _ = name.partition(",")
        if not comma:
            return self._families.name(name, self.text(name))
        axes = self.text(name[len(backend) :])
        return self._families.name(name, self.family(backend) + axes)

    def command(self, words: Sequence[str]) -> str | None:
        """A replay for a reader who has the files in the working folder."""
        public = (_PLACEHOLDERS.get(word) or self.text(word) for word in words[1:])
        return shlex.join(["lockstep", *public]) if words else None

    def _anonymous(self, text: str) -> str:
        text = _URL.sub("[address]", _OPEN_CHOICE.sub(self._choice, text))
        text = _LOGIN.sub("[address]", self._paths.cut(text))
        return self._users.sub("[user]", self._hosts.sub("[host]", text))

    def _choice(self, match: re.Match[str]) -> str:
        return match[0] if match[0].rstrip(".:;") in self._settings else f"{match[1]}[secret]"


def _telling(texts: Iterable[str], details: Details) -> set[str]:
    return {
        text
        for text in texts
        if len(text.strip()) >= _SHORTEST_WORD and text.lower() not in details.own_words
    }


def _name_pattern(names: set[str]) -> re.Pattern[str]:
    long = {name for name in names if len(name) >= _SHORTEST_PART_OF_A_WORD}
    short = rf"(?<![a-z0-9])(?:{any_of(names - long)})(?![a-z0-9])"
    return re.compile(f"{any_of(long)}|{short}", re.IGNORECASE)
