"""The manual's links lead somewhere, and the README leads to every page."""

import re

import pytest
from program import ROOT

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").rglob("*.md"))
SOURCE_FOLDERS = ("ci", "engine", "harness", "reports", "scripts")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_every_link_has_its_file_and_heading(page):
    broken = [
        (file, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    assert {file for file, _ in links(README)} >= set(PAGES)


def test_the_pages_that_sources_name_exist():
    files = [file for name in SOURCE_FOLDERS for file in (ROOT / name).rglob("*") if file.is_file()]
    sources = [file.read_bytes() for file in files if "__pycache__" not in file.parts]
    named = {name for text in sources for name in re.findall(rb"docs/[\w/-]+\.md", text)}
    assert named
    assert not [name for name in named if not (ROOT / name.decode()).exists()]
