"""The tables of gradients and of loads."""

import json

from pages import Page, draw
from samples import difference, document, op_result


def page_of(folder, results, name):
    (folder / "results.json").write_text(json.dumps(document(results)))
    draw(folder)
    return Page(folder, name)


def gradient_result(case, family, batch, layers, **gradients):
    result = op_result(case, family, batch, max(layers), subject="gradients")
    result["drift"]["layers"] = [difference(size) for size in layers]
    return result | {"gradients": {"of": "activations", "losses": [5.5]} | gradients}


def load_result(family, batch, distinct, logits):
    drawn = {"distinct": distinct, "commonest": 900, "distinct_logits": logits, "digest": "ab12"}
    scenario = {"requests": 1000, "events": 0, "reused": 0, "completions": drawn}
    return op_result("load", family, batch, subject="scenario", scenario=scenario)


def test_gradients_have_their_own_table_and_figure_and_are_no_op(tmp_path):
    results = [
        gradient_result("moving", "blas", 1, [0, 0, 0]),
        gradient_result("moving", "blas", 8, [1e-7, 3e-6, 0], derivative_error=2e-11),
        gradient_result("descent", "blas", 8, [0, 0, 0], losses=[5.5, 4.5, 3.25]),
    ]
    page = page_of(tmp_path, results, "blas.html")

    rows = {row[0]: row for row in page.rows("families")}
    assert rows["moving"][2] == "3.0e-6 most in layer 1"
    assert rows["descent"][2] == "not measured"
    assert rows["descent"][-1] == "5.5000 3.2500 after 2 steps"
    assert "blas-gradients" in page.figures
    assert not {"blas-ops", "blas-layers"} & set(page.figures)


def test_the_overview_shows_each_family_at_its_most_varied_load(tmp_path):
    results = [
        load_result("cpu", 8, 1, 1),
        load_result("blas", 8, 1, 12),
        load_result("blas", 64, 1, 735),
        load_result("blas", 512, 1, 40),
    ]
    assert page_of(tmp_path, results, "index.html").rows("loads")[1:] == [
        ["load", "cpu", "1,000", "1", "1", "ab12"],
        ["load", "blas", "1,000", "1", "735", "ab12"],
    ]
