"""The pages in headless Chromium, used as a reader would."""

import csv
import io

import large_history
import pytest
from browser import CHROMIUM, DRIVER, Browser
from explanation_samples import rounding
from matplotlib.image import imread
from night_samples import change, changes_document, night_document, write_json, write_night
from pages import draw, run_command
from samples import model_result, op_result, skipped
from selenium.webdriver.support.select import Select

pytestmark = pytest.mark.skipif(
    not (CHROMIUM and DRIVER), reason="needs Debian's chromium and chromium-driver"
)

AWKWARD = "=</script><!--<img src=x onerror=alert(1)>\"'$x$ &amp; 数"
LONG = "matmul/" + "x" * 200
CORES = ["blas", "blas,blas-core=haswell"]
EXPLANATION = {"folder": "explanations/4f0a", "verdict": "rounding"}


def started(tmp_path_factory, scripts):
    browser = Browser(tmp_path_factory.mktemp("downloads"), scripts)
    yield browser
    browser.driver.quit()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    yield from started(tmp_path_factory, scripts=True)


@pytest.fixture
def browser_without_scripts(tmp_path_factory):
    yield from started(tmp_path_factory, scripts=False)


def results():
    rows = [
        op_result("matmul/a", family, batch, 1e-7 * (batch - 1), bound={"worst": batch / 20.0001})
        for family in CORES
        for batch in range(1, 21)
    ]
    failure = {"status": "failed", "reason": AWKWARD, "replay": f"lockstep run --case {LONG}"}
    failure["replay_words"] = failure["replay"].split()
    rows.append(op_result(AWKWARD, "blas", drift=None, explanation=EXPLANATION, **failure))
    rows += [model_result(LONG, "blas", batch, drift) for batch, drift in ((1, 0.0), (8, 1e-3))]
    return [*rows, op_result(), op_result(batch=2), skipped(family="cuda")]


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    history = tmp_path_factory.mktemp("history")
    entries = [change("bits_moved", f"matmul/{index}") for index in range(8)]
    entries.append(change("new_failure", LONG, drift={"before": 1e-7, "after": 1e-3}))
    write_night(history, 0)
    night = write_night(history, 1, night_document(1, results()), changes_document(entries))
    write_json(night / "explanations/4f0a/explanation.json", rounding())
    write_json(history / "diff/changes.json", changes_document(entries, command="diff"))
    for folder in (history, history / "diff", night / "explanations/4f0a"):
        draw(folder)
    return night


@pytest.mark.parametrize("width", [1280, 375])
@pytest.mark.parametrize(
    "name", ["index.html", "blas.html", "cuda.html", "../index.html", "../diff/index.html"]
)
def test_a_page_loads_alone_without_errors_and_fits_the_window(browser, night, name, width):
    path = (night / name).resolve()
    browser.open(path, width)
    browser.evaluate("document.querySelectorAll('details').forEach((part) => (part.open = true))")
    decoded = "Promise.all([...document.images].map((i) => ((i.loading = 'eager'), i.decode())))"
    assert len(browser.evaluate(decoded)) == path.read_text().count("<figure")
    assert browser.evaluate("document.documentElement.scrollWidth") <= width
    assert (browser.errors(), browser.requests()) == ([], [path.as_uri()])


@pytest.mark.parametrize("name", ["index.html", "blas.html"])
def test_a_failure_is_read_and_explained_without_scripts(browser_without_scripts, night, name):
    browser = browser_without_scripts
    browser.open(night / name)
    assert "needs JavaScript" in browser.one("#results").text
    assert browser.texts("#failures pre") == [f"lockstep run --case {LONG}"]
    browser.control("failures", "Explanation: rounding").click()
    assert browser.texts("h1") == ["Rounding"]


def test_a_table_is_filtered_sorted_and_paged(browser, night):
    browser.open(night / "blas.html")
    assert browser.texts("#results output") == ["1\N{EN DASH}25 of 43"]
    browser.control("results", "Next").click()
    assert browser.texts("#results output") == ["26\N{EN DASH}43 of 43"]

    Select(browser.one("#results [aria-label=bits]")).select_by_visible_text("differ")
    browser.one("#results input").send_keys("HASWELL matmul/")
    browser.control("results", "drift").click()
    assert browser.texts("#results output") == ["1\N{EN DASH}19 of 19"]
    cells = browser.texts("#results tbody tr:first-child td")
    assert [cells[index] for index in (3, 6, 8)] == ["20", "1.9e-6", "0.999"]

    browser.one("#results input").send_keys(" batch=2")
    assert browser.texts("#results tbody td:nth-child(4)") == ["2"]
    browser.one("#results input").send_keys(" nothing")
    assert browser.texts("#results output") == ["No row matches"]
    assert browser.errors() == []


def test_a_name_stays_text_in_a_table(browser, night):
    browser.open(night / "index.html")
    cells = browser.texts("#results tbody tr:first-child td")
    assert (cells[1], cells[6]) == (AWKWARD, "not finite")
    assert f"reason: {AWKWARD}" in browser.texts("#results .under p")
    assert browser.evaluate("document.querySelectorAll('img[src=x]').length") == 0


def read_csv(content):
    return list(csv.reader(io.StringIO(content.decode()), quoting=csv.QUOTE_NONNUMERIC))


def test_the_export_is_the_csv_file_or_the_rows_that_pass(browser, night):
    browser.open(night / "index.html")
    browser.control("results", "CSV").click()
    rows = read_csv(browser.downloaded("results.csv"))
    assert rows == read_csv((night / "results.csv").read_bytes())

    Select(browser.one("#results [aria-label=status]")).select_by_visible_text("failed")
    browser.control("results", "CSV").click()
    assert [row[1] for row in read_csv(browser.downloaded("results.csv"))] == [
        "case",
        f"'{AWKWARD}",
    ]
    browser.control("changes", "CSV").click()
    assert len(read_csv(browser.downloaded("changes.csv"))) == 10


def test_a_figure_is_saved_as_png_and_svg(browser, night):
    browser.open(night / "blas.html")
    browser.control("trends", "SVG").click()
    svg = browser.downloaded("blas-trends.svg")
    assert (night / "figures/blas-trends.svg").read_bytes().endswith(svg)
    browser.control("trends", "PNG").click()
    saved = imread(io.BytesIO(browser.downloaded("blas-trends.png")))
    drawn = imread(night / "figures/blas-trends.png")
    assert saved.shape == drawn.shape
    assert abs(saved - drawn).mean() < 0.03
    assert browser.errors() == []


def test_a_filter_finds_a_change_among_those_folded_away(browser, night):
    browser.open(night / "index.html")
    assert "matmul/7 on blas" not in browser.texts("#changes h4")
    browser.one("#changes input").send_keys("matmul/7")
    assert browser.texts("#changes output") == ["1 of 9"]
    shown = "[...document.querySelectorAll('#changes h4')].filter((h) => h.checkVisibility())"
    assert browser.evaluate(f"{shown}.map((h) => h.textContent)") == ["matmul/7 on blas"]


def test_a_link_to_a_family_opens_it(browser, night):
    browser.open(night / "index.html")
    browser.control("families", CORES[1]).click()
    assert browser.evaluate("document.querySelector(':target').open") is True


def test_50_000_results_and_90_nights_stay_usable(browser, tmp_path):
    night = large_history.write_history(tmp_path)
    done = run_command(tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert large_history.RESULTS >= 50_000

    browser.open(tmp_path / "index.html")
    assert browser.evaluate("document.querySelectorAll('#nights .entry').length") == 90
    for name, families in (("index.html", 15), ("blas.html", 14)):
        assert (night / name).stat().st_size < 16e6
        browser.open(night / name)
        assert browser.evaluate("document.querySelectorAll('*').length") < 50_000
        assert browser.one("#results output").text.endswith(f"{families * 3340:,}")
        browser.one("#results input").send_keys("penryn gelu batch=8")
        assert browser.one("#results output").text.endswith(" of 10")
        assert browser.errors() == []
