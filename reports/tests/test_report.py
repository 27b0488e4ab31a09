import csv
import json
import shutil
import sys
import urllib.parse

import pytest
from pages import Page, draw, run_command
from samples import difference, document, model_difference, model_result, op_result, skipped

from lockstep import report

DASH = "\N{EN DASH}"


@pytest.fixture
def render(tmp_path):
    def render(content, name="index.html"):
        (tmp_path / "results.json").write_text(json.dumps(content))
        draw(tmp_path)
        return Page(tmp_path, name)

    return render


def test_the_verdict_comes_first_and_the_environment_last(render):
    failure = op_result(batch=2, status="failed", reason="row 3 moved", replay="lockstep run -b 2")
    failure["checks"] = [{"name": "guard", "passed": False, "detail": "wrote past the end"}]
    content = document([op_result(), failure, skipped(family="blas")], kernels={"a": 2, "dot": 0})
    content["summary"] |= {"problems": ["a forced kernel never ran"], "notes": ["a new library"]}
    page = render(content)

    assert page.sections[:5] == ["verdict", "failures", "families", "skips", "results"]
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
    page = render(document(results), "blas.html")
    groups, _, row = page.rows("families")
    (case,) = page.table("cases")
    assert [case[name] for name in ("drift", "accuracy", "gap")] == [3e-7, 2e-6, 4e-3]
    assert groups[1:] == [
        "Drift against itself at batch 1",
        "Accuracy against float64",
        "Gap against cpu",
    ]
    assert row[:6] == ["matmul", "2", "1 of 1", "40%", "40", "3.0e-7"]
    assert row[6:] == ["2.0e-6", "0.09", "0.2", "4.0e-3"]
    assert "OpenBLAS version0.3.21 library threads2" in page.text("families")


def test_a_new_environment_is_shown_against_the_nearest_baseline(render):
    golden = {"state": "new", "environment": "openblas-haswell", "error": 1e-7}
    result = op_result(family="blas", golden=golden, accuracy=difference(3e-7, "float64"))
    page = render(document([result]), "blas.html")
    assert "1 new nearest baselineopenblas-haswell" in page.text("families")
    assert "3.0e-7 baseline 1.0e-7" in page.rows("families")[-1]


def test_a_sweep_has_its_tables_and_overview(render, tmp_path):
    moved = model_result(family="blas", batch=16, drift=2e-3, verdict="unexplained")
    first = model_result(family="blas", gap=model_difference(0.05))
    first["drift"]["against"] = "backend=blas,batch=1,threads=2"
    exact = [model_result(batch=1), model_result(batch=16)]
    page = render(document([*exact, first, moved, skipped("tiny", "blas", 32)], "sweep"))

    assert page.sections[:2] == ["verdict", "sweep"]
    assert (tmp_path / "figures" / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert ["16", exact[1]["digest"][:12], "20.000000", DASH, "= bit-identical"] in Page(
        tmp_path, "cpu.html"
    ).rows("families")
    rows = Page(tmp_path, "blas.html").rows("families")
    assert rows[3] in page.rows("sweep")
    assert rows[2][-1] == "the reference"
    assert rows[3][:6] == ["16", moved["digest"][:12], "20.002000", DASH, "0.02", "4.0e-6"]
    assert rows[3][-2:] == ["+2.0e-3 ± 2.0e-4", "unexplained"]
    assert rows[4] == ["skipped 32", "", "", DASH, "not measured"]
    assert ["2", "20.000000", "20.002000"] in rows
    assert rows[-1][:2] == ["Gap against backend=cpu,batch=1", "0.5"]


@pytest.mark.filterwarnings("error")
def test_numbers_that_are_not_finite_are_named(render):
    broken = {"drift": None, "batch": 2, "bound": {"worst": None, "rms": None}}
    results = [op_result(), op_result(**broken), model_result(), model_result(**broken)]
    for command in ("run", "sweep"):
        page = render(document(results, command), "cpu.html")
        cells = {cell for row in page.rows("families") for cell in row}
        assert "not finite" in cells
        assert not cells & {"inf", "nan", "None"}


def test_a_backends_page_needs_nothing_but_itself(render, tmp_path):
    page = render(document([op_result(), op_result(batch=2)]), "cpu.html")
    assert page.links == []
    anchors = {a["href"] for _, a in page.tags if a.get("href", "").startswith("#")}
    assert anchors <= {f"#{section}" for section in page.sections}
    (image,) = (attributes["src"] for tag, attributes in page.tags if tag == "img")
    embedded = urllib.parse.unquote(image.partition(",")[2])
    assert (tmp_path / "figures" / "cpu-ops.svg").read_text().endswith(embedded)


def test_the_overview_leads_to_each_backend_and_family(render, tmp_path):
    families = ["cpu", "blas", "blas,blas-core=haswell", "index"]
    page = render(
        document([*(op_result(family=name) for name in families), skipped(family="cuda")])
    )
    assert {link.partition("#")[0] for link in page.links} == {
        *("cpu.html", "blas.html", "cuda.html", "index-2.html")
    }
    for file, _, anchor in (link.partition("#") for link in page.links):
        assert not anchor or anchor in {a.get("id") for _, a in Page(tmp_path, file).tags}
    assert "says nothing about the backend's promise" in Page(tmp_path, "cuda.html").text("verdict")


def test_a_family_with_the_bits_of_another_refers_to_its_figures(render):
    digests = {"blas": "a", "blas,blas-core=zen": "a", "blas,blas-core=atom": "b"}
    results = [op_result(family=family, digest=digest) for family, digest in digests.items()]
    page = render(document(results), "blas.html")
    assert page.figures == ["blas-ops", "blas-blas-core-atom-ops"]
    assert page.text("families").count("Every result has the bits of blas,") == 1


def test_a_backends_page_counts_the_kernels_that_it_reached(render):
    results = [op_result(kernels=["cpu.add"]), op_result(family="blas", kernels=["cpu.add"])]
    offered = {"blas.attention": 0, "cpu.add": 2, "cpu.gelu": 0}
    text = render(document(results, kernels=offered), "blas.html").text("kernels")
    assert "says nothing about it: blas.attention " in text
    assert text.endswith("each kernel cpu.add 1")


def test_a_known_variance_stays_in_sight(render, tmp_path):
    excused = op_result(family="blas", variance={"reason": "a vendor's bug", "date": "2026-09-01"})
    excused["checks"] = [{"name": "bound", "passed": False, "excused": True, "detail": "3 times"}]
    render(document([excused]))
    for page in (Page(tmp_path), Page(tmp_path, "blas.html")):
        assert "1 under a known variance" in page.text("verdict")
        assert "a vendor's bug (2026-09-01) Excused: bound: 3 times" in page.text("variances")


@pytest.mark.parametrize("folder", ["javascript:alert(1)", "//host/share", "a b#c?d"])
def test_an_explanations_folder_is_only_ever_a_folder(render, folder):
    failure = op_result(status="failed", explanation={"folder": folder, "verdict": "fault"})
    (link,) = (link for link in render(document([failure])).links if "cpu.html" not in link)
    assert urllib.parse.unquote(link) == f"./{folder.lstrip('/')}/index.html"
    assert urllib.parse.urlsplit(link).path == link


def test_the_csv_has_every_result_and_no_formula(render, tmp_path):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", 'a,"b"\nc']
    render(document([op_result(name, drift=1 / 3, subject="add") for name in names]))
    with (tmp_path / "results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["case"] for row in rows] == [*(f"'{name}" for name in names[:-1]), names[-1]]
    assert {float(row["drift"]) for row in rows} == {1 / 3}


def test_the_same_bits_are_not_a_drift_of_zero(render):
    signed_zeros = op_result(batch=2) | {"drift": difference(0.0, differing=1)}
    page = render(document([op_result(), signed_zeros]))
    assert [row["bits"] for row in page.table("results")] == ["bit-identical", "differ"]
    assert "under 1e-99" in page.rows("families")[1]


def test_names_stay_text_and_the_command_stays_silent(tmp_path):
    name = '../</script><marquee title="x">$\\frac{$ {{ 7 * 7 }} 日本語'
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
    assert all(name in page.text(s) for s in ("failures", "skips", "environment"))
    assert page.table("results")[0]["case"] == name
    (backend,) = {link.partition("#")[0] for link in page.links}
    assert "marquee" not in {tag for tag, _ in Page(tmp_path, backend).tags}
    written = {"index.html", backend, "results.csv", "figures"}
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", *written}
    assert len(list((tmp_path / "figures").iterdir())) == 12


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
    assert list(tmp_path.glob(".*")) == []


def test_stale_files_go_and_a_users_own_stay(render, tmp_path):
    render(document([op_result(family="blas")]))
    (tmp_path / "figures" / "my-ops.png").write_bytes(b"\x89PNG of my own")
    (tmp_path / "cuda.html").write_text("My notes.")
    shutil.copy(tmp_path / "blas.html", tmp_path / "blas-before.html")
    shutil.copy(tmp_path / "figures" / "blas-ops.svg", tmp_path / "figures" / "kept.svg")
    render(document([op_result(family="cpu")]))
    assert {path.name for path in tmp_path.rglob("*.*")} == {
        *("results.json", "results.csv", "index.html", "cpu.html", "cpu-ops.png", "cpu-ops.svg"),
        *("my-ops.png", "cuda.html", "blas-before.html", "kept.svg"),
    }


@pytest.mark.parametrize("module", ["pydantic", "matplotlib"])
def test_a_missing_module_is_one_line_and_exit_3(tmp_path, module):
    (tmp_path / "results.json").write_text(json.dumps(document([op_result()])))
    (tmp_path / f"{module}.py").write_text(f"raise ModuleNotFoundError(name={module!r})")
    done = run_command(tmp_path, tmp_path)
    assert done.returncode == 3
    assert done.stderr == f"error: {sys.executable}: reports need the module {module}\n"
