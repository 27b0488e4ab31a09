import base64
import json

import pytest
from pages import Page, run_command
from samples import difference, document, model_difference, model_result, op_result, skipped

from lockstep import report


@pytest.fixture
def render(tmp_path):
    def render(content):
        (tmp_path / "results.json").write_text(json.dumps(content))
        assert report.main([str(tmp_path)]) == 0
        return Page(tmp_path)

    return render


def test_the_verdict_comes_first_and_the_environment_last(render):
    failure = op_result(batch=2, status="failed", reason="row 3 moved", replay="lockstep run -b 2")
    failure["checks"] = [{"name": "guard", "passed": False, "detail": "wrote past the end"}]
    content = document([op_result(), failure, skipped(family="blas")], kernels={"a": 2, "dot": 0})
    content["summary"] |= {"problems": ["a forced kernel never ran"], "notes": ["a new library"]}
    page = render(content)

    assert page.sections[:5] == ["verdict", "failures", "skips", "family-cpu", "family-blas"]
    assert page.sections[-1] == "environment"
    assert page.text("verdict").startswith("Failed 1 passed 1 failed 1 skipped")
    assert "a forced kernel never ran" in page.text("verdict")
    assert "a new library" in page.text("verdict")
    assert "skipped blas: did not run" in page.text("verdict")
    assert "row 3 moved guard: wrote past the end lockstep run -b 2" in page.text("failures")
    assert "says nothing about it: dot " in page.text("environment")


def test_every_failure_keeps_its_replay_command(render):
    results = [
        skipped(f"add/{case}", batch=batch) | {"status": "failed", "replay": f"[{case} {batch}]"}
        for case in range(12)
        for batch in (1, 2)
    ]
    text = render(document(results)).text("failures")
    assert [result["replay"] for result in results if result["replay"] not in text] == []


def test_skips_are_grouped_by_reason(render):
    results = [skipped("a/1", reason="rare"), skipped("a/2"), skipped("a/3"), skipped("a/3")]
    text = render(document(results)).text("skips")
    assert "3 skipped on cpu: no AVX-512 here a/2a/3 1 skipped on cpu: rare a/1" in text


def test_a_run_of_nothing_is_a_failed_page_without_figures(render, tmp_path):
    assert render(document([])).text("verdict").startswith("Failed 0 passed")
    assert not (tmp_path / "figures").exists()


def test_drift_accuracy_and_gap_stand_under_their_own_references(render):
    measures = {"accuracy": difference(2e-6, "float64"), "bound": {"worst": 0.09, "rms": 0.2}}
    gap = difference(4e-3, "backend=cpu,batch=1,threads=2")
    results = [
        op_result(family="cpu"),
        op_result(family="blas", gap=gap, environment="openblas-zen", **measures),
        op_result(family="blas", batch=8, drift=3e-7, state={"library threads": "2"}),
    ]
    page = render(document(results))
    groups, _, row, _, _, case_row = page.rows("family-blas")
    assert case_row == ["matmul/a", *row[1:]]
    assert groups[1:] == [
        "Drift against itself at batch 1",
        "Accuracy against float64",
        "Gap against cpu",
    ]
    assert row[:6] == ["matmul", "2", "1 of 1", "40%", "40", "3.0e-7"]
    assert row[6:] == ["2.0e-6", "0.09", "0.2", "4.0e-3"]
    assert "OpenBLAS version0.3.21 library threads2" in page.text("family-blas")


def test_a_new_environment_is_shown_against_the_nearest_baseline(render):
    golden = {"state": "new", "environment": "openblas-haswell", "error": 1e-7}
    result = op_result(family="blas", golden=golden, accuracy=difference(3e-7, "float64"))
    page = render(document([result]))
    assert "1 new nearest baselineopenblas-haswell" in page.text("family-blas")
    assert "3.0e-7 baseline 1.0e-7" in page.rows("family-blas")[-1]


def test_a_sweep_has_its_tables_and_overview(render, tmp_path):
    moved = model_result(family="blas", batch=16, drift=2e-3, verdict="bias")
    first = model_result(family="blas", gap=model_difference(0.05))
    first["drift"]["against"] = "backend=blas,batch=1,threads=2"
    exact = [model_result(batch=1), model_result(batch=16)]
    page = render(document([*exact, first, moved, skipped("tiny", "blas", 32)], "sweep"))

    assert page.sections[:3] == ["verdict", "skips", "overview"]
    assert (tmp_path / "figures" / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert ["16", exact[1]["digest"][:12], "20.000000", "= bit-identical"] in page.rows(
        "family-cpu"
    )
    rows = page.rows("family-blas")
    assert rows[2][-1] == "the reference"
    assert rows[3][:5] == ["16", moved["digest"][:12], "20.002000", "0.02", "4.0e-6"]
    assert rows[3][-2:] == ["+2.0e-3 ± 2.0e-4", "bias"]
    assert rows[4] == ["skipped 32", "", "", "not measured"]
    assert ["2", "20.000000", "20.002000"] in rows
    assert rows[-1][:2] == ["Gap against backend=cpu,batch=1", "0.5"]


@pytest.mark.filterwarnings("error")
def test_numbers_that_are_not_finite_are_named(render):
    broken = {"drift": None, "batch": 2, "bound": {"worst": None, "rms": None}}
    results = [op_result(), op_result(**broken), model_result(), model_result(**broken)]
    for command in ("run", "sweep"):
        page = render(document(results, command))
        cells = {cell for row in page.rows("family-cpu") for cell in row}
        assert "not finite" in cells
        assert not cells & {"inf", "nan", "None"}


def test_the_page_needs_nothing_but_itself(render, tmp_path):
    page = render(document([op_result(), op_result(batch=2)]))
    anchors = {f"#{section}" for section in page.sections}
    links = [a[key] for _, a in page.tags for key in ("src", "href") if key in a]
    assert all(link.startswith("data:") or link in anchors for link in links)
    assert "script" not in {tag for tag, _ in page.tags}
    (image,) = (attributes["src"] for tag, attributes in page.tags if tag == "img")
    embedded = base64.b64decode(image.removeprefix("data:image/png;base64,"))
    assert embedded == (tmp_path / "figures" / "cpu-ops.png").read_bytes()


def test_names_stay_text_and_the_command_stays_silent(tmp_path):
    name = '../<marquee title="x">$\\frac{$ {{ 7 * 7 }} 日本語'
    results = [
        op_result(name, name, subject=name),
        op_result(name, name, 2, 1e-7, subject=name, status="failed", reason=name, replay=name),
        model_result(f"{name}\ud800\0", name),
        model_result(f"{name}\ud800\0", name, 2, 1e-3),
        skipped(name, name, reason=name),
    ]
    content = document(results, "sweep", kernels={name: 0})
    (tmp_path / "results.json").write_text(json.dumps(content))

    done = run_command(tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    page = Page(tmp_path)
    assert "marquee" not in {tag for tag, _ in page.tags}
    assert all(name in page.text(s) for s in ("verdict", "failures", "skips", "environment"))
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", "index.html", "figures"}
    assert len(list((tmp_path / "figures").iterdir())) == 5


def test_a_missing_file_is_one_line_and_exit_2(tmp_path):
    done = run_command(tmp_path)
    line = f"error: {tmp_path}/results.json: No such file or directory\n"
    assert (done.returncode, done.stdout, done.stderr) == (2, "", line)


def test_bad_results_leave_the_earlier_page(render, tmp_path):
    render(document([]))
    before = (tmp_path / "index.html").read_bytes()
    (tmp_path / "results.json").write_bytes(b"\xff\x00\xfe")
    assert report.main([str(tmp_path)]) == 2
    assert (tmp_path / "index.html").read_bytes() == before


def test_a_page_that_cannot_be_written_leaves_nothing_behind(tmp_path, capsys):
    (tmp_path / "results.json").write_text(json.dumps(document([])))
    (tmp_path / "index.html").mkdir()
    assert report.main([str(tmp_path)]) == 2
    assert capsys.readouterr().err == f"error: {tmp_path}/index.html: Is a directory\n"
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", "index.html"}


def test_stale_figures_go_and_a_users_own_stay(render, tmp_path):
    render(document([op_result(family="blas")]))
    (tmp_path / "figures" / "my-ops.png").write_bytes(b"\x89PNG of my own")
    render(document([op_result(family="cpu")]))
    assert {path.name for path in (tmp_path / "figures").iterdir()} == {"cpu-ops.png", "my-ops.png"}
