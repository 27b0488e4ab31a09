import urllib.parse

import pytest
from explanation_samples import rounding
from night_samples import (
    OPENBLAS,
    change,
    changes_document,
    date_of,
    name_of,
    night_document,
    standing,
    write_json,
    write_night,
)
from pages import Page, draw
from samples import op_result

from lockstep import report
from lockstep.history.nights import night_folders, read_nights
from lockstep.history.trends import trends_of

GPU = {"hardware": "NVIDIA H200", "driver": "580.1"}


def marks_of(tmp_path, *nights):
    for day, more in enumerate(nights):
        write_night(tmp_path, day, night_document(day, **more))
    read, _ = read_nights(night_folders(tmp_path), with_changes=False)
    return {
        (trend.backend, mark.night): [change.sentence for change in mark.changes]
        for trend in trends_of(read)
        for mark in trend.marks
    }


def openblas(**facts):
    return {"libraries": {"openblas": OPENBLAS | facts}}


def test_a_new_build_or_compiler_alone_is_no_new_environment(tmp_path):
    assert marks_of(tmp_path, {}, {"environment": {"lockstep": "0.2", "compiler": "GCC 15"}}) == {}


def test_an_upgrade_is_one_mark_for_all_families(tmp_path):
    def night(version):
        libraries = {
            core: OPENBLAS | {"version": version, "core": core, "configuration": version + core}
            for core in ("zen", "atom")
        }
        families = {f"blas,blas-core={core}": standing(1e-7, [core]) for core in libraries}
        return {"libraries": libraries, "families": families | {"cpu": standing(0.0, [])}}

    marks = marks_of(tmp_path, night("0.3.21"), night("0.3.21"), night("0.3.30"))
    assert marks == {("blas", 2): ["OpenBLAS version: 0.3.21 → 0.3.30"]}


def test_a_driver_is_marked_for_the_exact_backend_too_and_across_a_gap(tmp_path):
    def night(driver):
        libraries = {"cuda-nvidia-h200": GPU | {"driver": driver}}
        return {"libraries": libraries, "families": {"cuda": standing(0.0, [])}}

    without_gpu = {"families": {"cuda": standing(passed=0, skipped=2)}}
    marks = marks_of(tmp_path, night("580.1"), without_gpu, night("590.2"))
    assert marks == {("cuda", 2): ["NVIDIA H200 driver: 580.1 → 590.2"]}


def test_a_processor_is_named_once(tmp_path):
    moved = openblas(hardware="Xeon") | {"environment": {"processor": "Xeon"}}
    assert marks_of(tmp_path, {}, moved) == {("blas", 1): ["machine processor: EPYC → Xeon"]}


def test_a_library_built_another_way_is_marked(tmp_path):
    nights = [openblas(configuration=f"OpenBLAS MAX_THREADS={n}") for n in (64, 128)]
    assert marks_of(tmp_path, *nights) == {
        ("blas", 1): ["OpenBLAS configuration: MAX_THREADS=64 → MAX_THREADS=128"]
    }


def test_a_history_draws_its_index_and_only_its_last_night(tmp_path):
    first = write_night(tmp_path, 0)
    (first / "index.html").write_text("Drawn that night.")
    write_night(tmp_path, 1, changes=changes_document([change("drift_grew")], 1))
    last = write_night(tmp_path, 2, night_document(2, label="<abc>", **openblas(version="0.4")))
    write_night(tmp_path / ".unfinished", 3).rename(tmp_path / ".9999")
    write_night(tmp_path / ".unfinished", 4).rename(tmp_path / "my copy")
    draw(tmp_path)

    index = Page(tmp_path)
    assert index.text("verdict").startswith("The last night passed")
    assert "2 of 3 nights passed" in index.text("verdict")
    assert [(row[0], row[1], row[5]) for row in index.rows("nights")[1:]] == [
        (f"{name_of(2)} <abc>", "passed", "none"),
        (name_of(1), "failed", "drift grew: 1"),
        (name_of(0), "passed", "none"),
    ]
    assert set(index.links) == {f"./{night.name}/index.html" for night in (first, last)}
    assert (first / "index.html").read_text() == "Drawn that night."
    for page in (index, Page(last), Page(last, "blas.html")):
        assert page.figures[0] == "blas-trends"
        assert [row["date"] for row in page.table("trends")] == list(map(date_of, (2, 1, 0)))
        assert page.rows("trends")[1][2] == "OpenBLAS version: 0.3.21 → 0.4"


@pytest.mark.parametrize("file", ["results.json", "changes.json"])
@pytest.mark.parametrize("content", [b"", b"\xff\x00", b'{\n  "format": 9,\n  "cases": []}'])
def test_a_damaged_older_night_is_named_and_left_out(tmp_path, file, content):
    (write_night(tmp_path, 0) / file).write_bytes(content)
    last = write_night(tmp_path, 1)
    draw(tmp_path)
    for page in (Page(tmp_path), Page(last)):
        assert f"{name_of(0)} is left out of the trends: {file}: " in page.text("verdict")
    assert Page(tmp_path).rows("nights")[-1][:2] == [name_of(0), "unread"]
    assert "1 other run could not be read" in Page(last, "blas.html").text("verdict")


def test_a_night_of_impossible_numbers_counts_as_damaged(tmp_path):
    write_night(tmp_path, 0, night_document(0, families={"blas": standing(-1.0)}))
    write_night(tmp_path, 1)
    draw(tmp_path)
    assert "op_drift: expected a number that is not negative" in Page(tmp_path).text("verdict")


def test_a_night_that_does_not_sum_up_its_families_counts_as_damaged(tmp_path):
    content = night_document(0)
    del content["families"]
    write_night(tmp_path, 0, content)
    write_night(tmp_path, 1)
    draw(tmp_path)
    assert "results.json: families: missing" in Page(tmp_path).text("verdict")


def test_an_explanation_without_its_page_gets_one(tmp_path):
    night = write_night(tmp_path, 0)
    write_json(night / "explanations/a1/explanation.json", rounding())
    write_json(night / "explanations/b2/explanation.json", {"format": "damaged"})
    draw(tmp_path)
    assert [path.parent.name for path in night.glob("explanations/*/index.html")] == ["a1"]


def test_a_damaged_last_night_is_an_error(tmp_path, capsys):
    write_night(tmp_path, 0)
    (write_night(tmp_path, 1) / "results.json").write_text("{")
    assert report.main([str(tmp_path)]) == 2
    assert f"{name_of(1)}/results.json: not valid JSON" in capsys.readouterr().err


def test_of_several_folders_the_newest_gets_the_pages(tmp_path):
    for name, day in (("a", 5), ("b", 5), ("c", 1)):
        write_json(tmp_path / name / "results.json", night_document(day, label=name))
    draw(tmp_path / "a", tmp_path / "b", tmp_path / "c", tmp_path / "c" / ".." / "c")

    assert [path.parent.name for path in tmp_path.glob("*/index.html")] == ["b"]
    rows = Page(tmp_path / "b").table("trends")
    assert [(row["date"], row["op drift"]) for row in rows] == [
        (date_of(d), 1e-7) for d in (5, 5, 1)
    ]


def test_a_mistyped_folder_among_several_is_an_error(tmp_path, capsys):
    assert report.main([str(write_night(tmp_path, 0)), str(tmp_path / "typo")]) == 2
    assert f"{tmp_path}/typo: no results.json" in capsys.readouterr().err


def test_pages_drawn_elsewhere_still_reach_their_explanations(tmp_path):
    explanation = {"folder": "explanations/001", "verdict": "fault"}
    failure = op_result(status="failed", explanation=explanation)
    night = write_night(tmp_path / "my history", 0, night_document(0, [failure]))
    draw("--out", tmp_path / "out", night.parent)

    assert {path.name for path in night.parent.rglob("*.*")} == {"results.json", "changes.json"}
    assert set(Page(tmp_path / "out").links) == {f"./{night.name}/index.html"}
    pages = tmp_path / "out" / night.name
    (link,) = (link for link in Page(pages).links if "explanations" in link)
    assert (pages / urllib.parse.unquote(link)).resolve() == night / "explanations/001/index.html"
    assert Page(pages, "cpu.html").links == []
