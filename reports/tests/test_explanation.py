import base64
import io
import json
import re

import numpy as np
import pytest
import samples
from explanation_samples import bug, identical, order, rounding, side, spot, step, unknown_order
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from pages import Page, run_command

from lockstep import report
from lockstep.documents import FormatError
from lockstep.explanation.contents import parse_explanation
from lockstep.explanation.page import draw_figures
from lockstep.figures import canvas

pytestmark = pytest.mark.filterwarnings("error")

DASH = "\N{EN DASH}"


@pytest.fixture
def render(tmp_path):
    def render(content):
        (tmp_path / "explanation.json").write_text(json.dumps(content))
        assert report.main([str(tmp_path)]) == 0
        return Page(tmp_path)

    return render


def figure_names(folder):
    return {path.name for path in folder.glob("figures/*")}


def links(page):
    return [attributes["href"] for tag, attributes in page.tags if tag == "a"]


def orders(a, b):
    return {"node": "blk.0.attention", "stage": "scores", "a": a, "b": b}


def growth_has(colour, steps, **more):
    picture = draw_figures(parse_explanation(identical(growth=steps, **more)))["growth"]
    pixels = imread(io.BytesIO(picture.png))[..., :3]
    return bool((np.abs(pixels - to_rgb(colour)).max(axis=-1) < 0.003).sum() > 100)


def test_the_answer_comes_first_and_every_part_follows(render):
    content = rounding()
    page = render(content)
    assert page.sections == [
        *("verdict", "growth", "orders", "sources", "axes", "logits"),
        *("cure", "sides", "reproducer", "environment"),
    ]
    assert page.text("verdict").startswith("Rounding smollm2-135m-f32, 128 tokens")
    assert f"{content['headline']} Axis batch: the bits change" in page.text("verdict")
    assert page.rows("growth")[1][:5] == ["First difference", "blk.0.attn_q matmul", "0", "0", "2"]
    assert page.rows("orders")[2][:3] == ["B", "panels, size 192", "576"]
    first, last = page.rows("sources")[2:]
    assert first[1:7] == [f"0{DASH}11, 14, 29", "14", "rounding", "4.1e-7", "1.1e-7", "3.2e-7"]
    assert last[:2] == ["logits matmul", DASH]
    assert "329 other nodes is only inherited. A is nearer float64." in page.text("sources")
    assert page.rows("axes")[1] == ["batch", "1", "16", "yes", "1 and 2"]
    assert page.rows("axes")[2] == ["isa", "avx2", "scalar", "no", DASH]
    flip = ["0", "41", "260", '" the"', "1.9e-6", "198", '"\\n"', "3.8e-6"]
    assert page.rows("logits")[2] == flip
    cost = ["2 s", "2.5 s", "1.25\N{MULTIPLICATION SIGN}", "3.0e-7", "1.0e-7"]
    assert page.rows("cure")[3][1:] == cost
    assert "weights" not in page.text("reproducer")


def test_the_page_needs_nothing_but_itself(render, tmp_path):
    page = render(rounding())
    anchors = [f"#{section}" for section in page.sections[1:]]
    assert links(page) == [*anchors, "./case.json", "./blas_call.c"]
    assert "script" not in {tag for tag, _ in page.tags}
    images = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    for image, name in zip(images, ("growth.png", "orders.png"), strict=True):
        embedded = imread(io.BytesIO(base64.b64decode(image.partition(",")[2])))
        assert (embedded == imread(tmp_path / "figures" / name)).all()


def test_identical_sides_have_no_figures_and_leave_no_stale_ones(render, tmp_path):
    render(rounding())
    page = render(identical(growth=[step("a", 0, 0), step("b", 0, 0)]))
    assert page.sections == ["verdict", "sides", "environment"]
    assert figure_names(tmp_path) == set()


def test_a_race_shows_its_rate_and_its_node(render):
    racing = side(16, runs=40, odd_runs=3, node_runs=0, facts={"openblas-zen": {"core": "Zen"}})
    page = render(identical(verdict="race", passed=False, b=racing, first=spot("logits", None)))
    assert page.rows("growth")[1][:3] == ["First differs from itself", "logits matmul", DASH]
    rows = {row[0]: row[1:] for row in page.rows("sides")}
    assert rows["setup"][1] == "backend=blas,batch=16,threads=2"
    assert rows["repeats of the whole"][1] == "3 of 40 runs differed"
    assert rows["repeats of the suspect node"] == [
        "60 runs, all with the same bits",
        "not repeated",
    ]
    assert rows["openblas-zen: core"] == [DASH, "Zen"]


def test_a_bug_names_its_fault_and_what_is_not_finite(render):
    page = render(bug())
    _, _, fault, overflow = page.rows("growth")
    assert (fault[0], fault[-1]) == ("Breaks its bound on B", "310 times its bound")
    assert overflow[:2] == ["First value that is not finite on A and B", "blk.20.ffn_up matmul"]
    assert page.rows("sources")[2][3:7] == ["bug", "not finite", "1.0e-7", "not finite"]
    assert not re.search(r"\b(inf|nan|None)\b", " ".join(map(page.text, page.sections)))


def test_optional_keys_within_the_parts_may_be_absent(render):
    content = rounding(growth=[], cure=None)
    del content["orders"], content["nearer"], content["trial"]["kl_mean"]
    del content["logits"]["flips"][0]["a"]["text"]
    content["trial"]["works"] = False
    content["trial"]["a"]["seconds_before"] = 0
    content["reproducer"] |= {"shows": False, "holds_weights": True}
    page = render(content)
    assert page.rows("logits")[2][2:5] == ["260", "", "1.9e-6"]
    assert "but the sides still differ" in page.text("cure")
    assert page.rows("cure")[2][3] == DASH
    assert "These files hold weights" in page.text("reproducer")
    assert "did not show the difference" in page.text("reproducer")


@pytest.mark.parametrize(
    ("other", "figures"),
    [(unknown_order(), set()), (order("sequential", 11008), {"orders.png", "orders.svg"})],
)
def test_one_node_has_no_plot_and_an_unknown_order_only_words(render, tmp_path, other, figures):
    single = [step("matmul", None, 1e-7, 1e-7)]
    page = render(rounding(growth=single, orders=orders(unknown_order(), other)))
    assert figure_names(tmp_path) == figures
    assert page.rows("orders")[1] == ["A", unknown_order()["words"], "576", DASH]


def test_the_plot_keeps_the_same_bits_apart_from_tiny_and_not_finite():
    def steps(size):
        return [step("a", None, size), step("b", None, 1e-7)]

    assert growth_has(canvas.IDENTICAL_FILL, steps(0))
    assert not growth_has(canvas.IDENTICAL_FILL, steps(1e-300))
    assert growth_has(canvas.ALARM_FILL, steps(None))
    assert not growth_has(canvas.ALARM, steps(1e30))
    assert growth_has(canvas.ALARM, steps(1e-7), fault=spot("b"))


def test_text_stays_text_and_the_command_stays_silent(tmp_path):
    name = '<marquee title="x">$\\frac{$ {{ 7 * 7 }} 日本語'
    text = json.dumps(bug())
    for word in ("smollm2-135m-f32", "blk.0.attn_q", "blas/sgemm", "OpenBLAS", " the", "avx2"):
        text = text.replace(word, json.dumps(f"{name}\ud800\0")[1:-1])
    content = json.loads(text)
    content["orders"]["a"]["words"] = content["cure"] = content["fault"]["complaint"] = name
    content["reproducer"] |= {"files": [name, "mailto:a#b", "/outside", "../up"], "command": name}
    (tmp_path / "explanation.json").write_text(json.dumps(content))

    done = run_command(tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    page = Page(tmp_path)
    assert "marquee" not in {tag for tag, _ in page.tags}
    assert all("<marquee" in page.text(section) for section in page.sections[:-1])
    assert links(page)[-2].startswith("./%3Cmarquee")
    assert links(page)[-1] == "./mailto%3Aa%23b"
    assert "/outside ../up" in page.text("reproducer")


def test_results_come_before_an_explanation(render, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(samples.document([])))
    assert render(identical()).text("verdict").startswith("Failed 0 passed")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 1, "verd', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "expected an object, got []"),
        ('{"format": 2}', "format: expected 1"),
        (json.dumps(identical(verdict="fine")), "verdict: expected identical, rounding"),
        (json.dumps(identical(b={})), "b.setup: missing"),
        (json.dumps(identical(growth=[step("a", 0, -1)])), "growth[0].relative: expected a"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_one_line_and_exit_2(tmp_path, capsys, text, cause):
    (tmp_path / "explanation.json").write_text(text)
    assert report.main([str(tmp_path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {tmp_path}/explanation.json: {cause}")
    assert not (tmp_path / "index.html").exists()


@pytest.mark.parametrize(
    ("terms", "additions", "cause"),
    [
        (3, [[0, 1], [3]], "[1]: expected two or more nodes, got 1"),
        (3, [[0, 3], [1, 2]], "[0]: node 3 does not come before its sum"),
        (3, [[0, 1], [3, 1]], "[1]: node 1 is added twice"),
        (3, [[0, -1]], "[0][1]: expected a count"),
        (10**12, [[0, 1]], ": the last sum does not hold all"),
    ],
)
def test_additions_that_are_not_a_tree_are_refused(terms, additions, cause):
    broken = order("sequential", 3) | {"terms": terms, "additions": additions}
    with pytest.raises(FormatError, match=re.escape(f"orders.b.additions{cause}")):
        parse_explanation(identical(orders=orders(unknown_order(), broken)))
