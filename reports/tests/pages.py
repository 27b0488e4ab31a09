"""Runs the report command, and reads the page that it writes."""

import json
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import lockstep
from lockstep import report


class Page(HTMLParser):
    """A report's tags, and its text and table rows by section."""

    def __init__(self, folder, name="index.html"):
        super().__init__()
        self.tags = []
        self._section = None
        self._texts = {}
        self._rows = {}
        self._cell = None
        self._script = None
        self._tables = {}
        self.feed((folder / name).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes)["id"]
            self._texts[self._section], self._rows[self._section] = "", []
        elif tag == "script":
            self._script = dict(attributes).get("type", "code")
        elif tag == "tr":
            self._rows[self._section].append([])
        elif tag in ("td", "th"):
            self._cell = ""
        elif tag == "small":
            self.handle_data(" ")

    def handle_endtag(self, tag):
        self._script = None
        if tag in ("td", "th"):
            self._rows[self._section][-1].append(" ".join(self._cell.split()))
            self._cell = None

    def handle_data(self, data):
        if self._script == "application/json":
            self._tables[self._section] = json.loads(data)
        elif self._section and not self._script:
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

    def table(self, section):
        """The rows of a section's filterable table."""
        columns = {c["name"]: [c["values"][i] for i in c["rows"]] for c in self._tables[section]}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    @property
    def links(self):
        """Those that lead out of the page."""
        links = [a[key] for _, a in self.tags for key in ("src", "href") if key in a]
        return [link for link in links if not link.startswith(("data:", "#"))]

    @property
    def figures(self):
        return [attributes["data-name"] for tag, attributes in self.tags if tag == "figure"]


def run_command(folder, *first_on_path):
    path = (*first_on_path, Path(lockstep.__file__).parent.parent)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    command = [sys.executable, "-m", "lockstep.report", str(folder)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def draw(*arguments):
    assert report.main(list(map(str, arguments))) == 0
