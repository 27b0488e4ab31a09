"""The four files in --out, for a run in which results pass, fail and are skipped."""

import re
import shutil
import sys
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from program import (
    CHECK_FAILED,
    MATMUL,
    NORM,
    TOO_LARGE,
    lockstep,
    lockstep_json,
    results_of,
    strict_json,
    write_cases,
)

AWKWARD = """<blink>&amp; "a" 'b' ]]> | `c` $HOME \\ 数 {} %s"""
STATUSES = ("passed", "failed", "skipped")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, cblas):
    folder = tmp_path_factory.mktemp("run")
    # The unwritten value stays NaN, which JSON has no word for.
    broken = {"backend": "blas", "blas-library": str(cblas("unwritten")), "batch": [1, "all"]}
    cases = [NORM, MATMUL | {"name": AWKWARD, "setups": broken}, TOO_LARGE]
    file = write_cases(*cases, path=folder / "cases.json")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCKSTEP_PYTHON", sys.executable)
        done = lockstep("run", file, "--out", folder / "a/b", "--json", status=CHECK_FAILED)
    (folder / "a/b/stdout.json").write_text(done.stdout, encoding="utf-8")
    return folder / "a/b"


@pytest.fixture
def report(folder):
    return strict_json((folder / "results.json").read_text(encoding="utf-8"))


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def junit_counts(element):
    """What an element claims, after checking that against what it holds."""
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    if element.tag == "testsuites":
        assert element.get(tags.pop("skipped")) is None  # Jenkins's schema has no such attribute.
    assert float(element.get("time")) >= 0
    counts = {key: int(element.get(key)) for key in tags}
    assert counts == {key: len(list(element.iter(tag))) for key, tag in tags.items()}
    return counts


def test_results_json_counts_its_results(report):
    assert report["format"] == 1
    assert {"lockstep", "numerics", "processor", "libraries"} <= report["environment"].keys()
    counts = Counter(result["status"] for result in report["results"])
    assert counts.keys() == set(STATUSES)
    assert counts == {status: report["summary"][status] for status in STATUSES}
    for result in report["results"]:
        assert result["setup"]["backend"] in ("cpu", "blas")
        assert ("reason" in result) == (result["status"] != "passed")
        assert ("replay" in result) == (result["status"] == "failed")


def test_json_prints_results_json_on_exit_1_too(folder, report):
    assert strict_json((folder / "stdout.json").read_text(encoding="utf-8")) == report


def test_a_failure_records_its_drift_and_a_nan_is_not_a_small_error(report):
    for result in results_of(report, case=AWKWARD, status="failed"):
        assert result["drift"]["values"] == 17 * 9
        assert result["accuracy"]["relative"] is None


def test_junit_agrees_with_results_json(folder, report):
    root = ElementTree.parse(folder / "junit.xml").getroot()
    assert junit_counts(root) == {
        "tests": len(report["results"]),
        "failures": report["summary"]["failed"],
        "errors": 0,
    }
    assert sum(junit_counts(suite)["skipped"] for suite in root) == report["summary"]["skipped"]
    for suite in root:
        assert junit_counts(suite)["tests"] == len(results_of(report, case=suite.get("name")))
    for test, result in zip(root.iter("testcase"), report["results"], strict=True):
        assert test.get("classname") == result["case"]
        for outcome in test:
            assert outcome.get("message") == result["reason"]
            assert outcome.text == result.get("replay")


def test_junit_alone_shows_that_a_run_of_nothing_failed():
    lockstep_json("run", write_cases(), "--out", "out", status=CHECK_FAILED)
    assert junit_counts(ElementTree.parse("out/junit.xml").getroot())["failures"] == 1


def test_the_summary_has_the_verdict_and_keeps_a_name_as_text(folder, report):
    summary = (folder / "summary.md").read_text(encoding="utf-8")
    for status in STATUSES:
        assert f"{report['summary'][status]} {status}" in summary
    assert "blink" in summary
    outside_code = re.sub(r"\\.|(`+).*?(?<!`)\1(?!`)|^    [^\n]*", "", summary, flags=re.S | re.M)
    assert "<blink>" not in outside_code


def test_the_page_opens_offline_and_keeps_a_name_as_text(folder):
    page = Page(folder / "index.html")
    assert AWKWARD in page.text
    assert "blink" not in page.tags
    files = {link.partition("#")[0] for link in page.links if not link.startswith(("#", "data:"))}
    assert [name for name in files if not (folder / name).is_file()] == []


def test_report_draws_the_same_page_from_results_json_alone(folder):
    Path("copy").mkdir()
    shutil.copy(folder / "results.json", "copy")
    lockstep("report", "copy")
    assert Page(Path("copy/index.html")).text == Page(folder / "index.html").text
