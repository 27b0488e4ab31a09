import csv
import io
import urllib.parse

from night_samples import change, changes_document, night_document, write_json, write_night
from pages import Page, draw
from samples import op_result

from lockstep import report

UPGRADE = {"what": "OpenBLAS", "fact": "version", "before": "0.3.21", "after": "0.3.30"}
GROWTH = {"before": 1e-7, "after": 4e-7}


def night_page(tmp_path, entries, name="index.html", **more):
    results = [op_result(family=family) for family in ("cpu", "blas")]
    changes = changes_document(entries, **more)
    folder = write_night(tmp_path, 1, night_document(1, results), changes)
    draw(folder)
    return Page(folder, name)


def test_changes_are_sorted_with_the_gravest_first(tmp_path):
    kinds = [
        *("new_failure", "still_failing", "drift_grew", "coverage_lost", "bits_moved"),
        *("fixed", "drift_shrank", "known_variance", "inputs_changed", "of_a_later_version"),
    ]
    page = night_page(tmp_path, [change(kind) for kind in reversed(kinds)], environment=[UPGRADE])
    assert page.sections[:2] == ["verdict", "changes"]
    tally = " ".join(f"{kind.replace('_', ' ')}: 1" for kind in kinds)
    assert f"{tally} environment changed: 1" in page.text("verdict")
    assert sorted(kinds, key=lambda kind: page.text("changes").index(f"of {kind}.")) == kinds
    assert page.rows("changes")[1] == ["OpenBLAS", "version", "0.3.21", "0.3.30", "all backends"]


def test_a_regression_fails_a_night_whose_results_all_passed(tmp_path):
    entries = [change("drift_grew", drift=GROWTH, first_layer=0)]
    page = night_page(tmp_path, entries)
    assert page.text("verdict").startswith("Failed 2 passed 0 failed")
    assert "first layer that moved 0 drift 1.0e-7 → 4.0e-7 (\u00d74)" in page.text("changes")


def test_a_backends_page_has_its_own_changes_alone(tmp_path):
    entries = [change("drift_grew"), change("fixed", family="cpu")]
    more = {"environment": [UPGRADE | {"backends": ["blas"]}]}
    blas = night_page(tmp_path, entries, "blas.html", **more).text("verdict")
    cpu = night_page(tmp_path, entries, "cpu.html", **more).text("verdict")
    assert blas.startswith("blas: failed")
    assert blas.endswith("Changes drift grew: 1 environment changed: 1")
    assert cpu.startswith("cpu: passed")
    assert cpu.endswith("Changes fixed: 1")


def test_a_change_has_its_reason_its_replay_and_its_explanation(tmp_path):
    explanation = {"folder": "explanations/007", "verdict": "fault"}
    entries = [
        change("new_failure", replay="lockstep run -b 2", explanation=explanation),
        change("known_variance", accepted="a vendor's bug", drift={"before": 0, "after": None}),
    ]
    page = night_page(tmp_path, entries)
    assert "./explanations/007/index.html" in page.links
    for words in ("lockstep run -b 2", "Accepted: a vendor's bug", "bit-identical → not finite"):
        assert words in page.text("changes")


def test_a_first_night_says_so(tmp_path):
    folder = write_night(tmp_path, 0)
    draw(folder)
    assert "The first night" in Page(folder).text("verdict")


def test_the_changes_of_an_earlier_run_in_the_folder_are_not_shown(tmp_path):
    folder = write_night(tmp_path, 2, changes=changes_document([change("new_failure")], day=1))
    draw(folder)
    assert Page(folder).text("verdict").startswith("Passed")
    assert "about another run" in Page(folder).text("verdict")


def test_the_page_of_a_diff(tmp_path):
    name = "=<blink>'a'&%20"
    entries = [change("bits_moved", name, error=GROWTH), change("coverage_lost", "", results=0)]
    old = {"name": "runs/<old>", "date": "2026-09-01T02:00:00Z", "label": "v1"}
    write_json(tmp_path / "changes.json", changes_document(entries, command="diff", old=old))
    draw(tmp_path)

    page = Page(tmp_path)
    assert page.text("verdict").startswith("Failed 1 regression 38 of 40 paired results kept")
    assert "Old runs/<old> (v1) 2026-09-01 02:00 UTC" in page.text("verdict")
    assert f"{name} on blas" in page.text("changes")
    assert "error against float64 1.0e-7 → 4.0e-7" in page.text("changes")
    assert (page.figures, page.links) == (["changes"], [])
    (export,) = (a["href"] for _, a in page.tags if a.get("download") == "changes.csv")
    rows = list(csv.DictReader(io.StringIO(urllib.parse.unquote(export.partition(",")[2]))))
    assert [(row["case"], row["error after"]) for row in rows] == [(f"'{name}", "4e-07"), ("", "")]


def test_bad_changes_are_named(tmp_path, capsys):
    write_json(tmp_path / "changes.json", changes_document([change("fixed", results="two")]))
    assert report.main([str(tmp_path)]) == 2
    cause = 'changes[0].results: expected a count, got "two"'
    assert capsys.readouterr().err == f"error: {tmp_path}/changes.json: {cause}\n"
