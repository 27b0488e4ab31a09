"""Runs the report command, and reads the page that it writes."""

import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import lockstep


class Page(HTMLParser):
    """A report's tags, and its text and table rows by section."""

    def __init__(self, folder):
        super().__init__()
        self.tags = []
        self._section = None
        self._texts = {}
        self._rows = {}
        self._cell = None
        self.feed((folder / "index.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes)["id"]
            self._texts[self._section], self._rows[self._section] = "", []
        elif tag == "tr":
            self._rows[self._section].append([])
        elif tag in ("td", "th"):
            self._cell = ""
        elif tag == "small":
            self.handle_data(" ")

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._rows[self._section][-1].append(" ".join(self._cell.split()))
            self._cell = None

    def handle_data(self, data):
        if self._section:
            self._texts[self._section] += data
        if self._cell is not None:
            self._cell += data

    @property
    def sections(self):
        return list(self._texts)

    def text(self, section):
        return " ".join(self._texts[section].split())

    def rows(self, section):
        return self._rows[section]


def run_command(folder):
    environment = os.environ | {"PYTHONPATH": str(Path(lockstep.__file__).parent.parent)}
    command = [sys.executable, "-m", "lockstep.report", str(folder)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
