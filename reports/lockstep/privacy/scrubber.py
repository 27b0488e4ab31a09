"""Takes a run's secrets out of any text."""

import functools
import re
import shlex
from collections.abc import Iterable

from lockstep.privacy.commands import words_of
from lockstep.privacy.paths import Distinct, PathCutter, any_of
from lockstep.privacy.secrets import Secrets

_PLACEHOLDERS = {"program": "lockstep", "prompt": "PROMPT", "tokens": "TOKENS"}

_URL = re.compile(r"""\b[a-z][a-z0-9+]*://[^\s'"]+""")
# user@host. The layers in a rule of `place`, as in attention@0-3, start with a digit.
_LOGIN = re.compile(r"(?<![\w.-])[\w.-]+@[A-Za-z][\w.-]*")
_SECRET = re.compile(r"(\benv\.[\w-]*(?:TOKEN|KEY|SECRET|PASS|AUTH)[\w-]*=)[^,\s]+", re.IGNORECASE)
# Shorter texts are as likely to be part of an innocent one.
_SHORTEST_WORD = 3
_SHORTEST_PART_OF_A_WORD = 5
_SHORTEST_LINE = 12


class Scrubber:
    def __init__(self, secrets: Secrets) -> None:
        lines = {line.strip() for prompt in secrets.prompts for line in prompt.splitlines()}
        prompts = secrets.prompts | {line for line in lines if len(line) >= _SHORTEST_LINE}
        self._prompts = sorted(_telling(prompts, secrets), key=len, reverse=True)
        self._paths = PathCutter(secrets.files, secrets.directory)
        self._users = _name_pattern(_telling(secrets.users, secrets))
        self._hosts = _name_pattern(_telling(secrets.hosts, secrets))
        self._names = Distinct()
        self._families = Distinct()
        self.text = functools.cache(self._scrub)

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

    def command(self, command: str | None) -> str | None:
        """The command for a reader who has the files in the working folder."""
        words = words_of(command or "")
        return shlex.join(_PLACEHOLDERS.get(role) or self.text(w) for role, w in words) or None

    def _scrub(self, text: str) -> str:
        text = _URL.sub("[address]", self._without_prompts(_SECRET.sub(r"\1[secret]", text)))
        text = _LOGIN.sub("[address]", self._paths.cut(text))
        return self._users.sub("[user]", self._hosts.sub("[host]", text))

    def _without_prompts(self, text: str) -> str:
        for prompt in self._prompts:
            if prompt not in text:
                continue
            if len(prompt) >= _SHORTEST_LINE:
                text = text.replace(prompt, "[prompt]")
            else:
                text = re.sub(rf"(?<![\w=.,/]){re.escape(prompt)}(?![\w/])", "[prompt]", text)
        return text


def _telling(texts: Iterable[str], secrets: Secrets) -> set[str]:
    return {
        text
        for text in texts
        if len(text.strip()) >= _SHORTEST_WORD and text.lower() not in secrets.own_words
    }


def _name_pattern(names: set[str]) -> re.Pattern[str]:
    long = {name for name in names if len(name) >= _SHORTEST_PART_OF_A_WORD}
    short = rf"(?<![a-z0-9])(?:{any_of(names - long)})(?![a-z0-9])"
    return re.compile(f"{any_of(long)}|{short}", re.IGNORECASE)
