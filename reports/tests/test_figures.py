import io
import math
from functools import partial
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from night_samples import change, changes_document
from samples import document, model_result, op_result

from lockstep import sharing
from lockstep.backends import backends_of
from lockstep.changes import parse_changes
from lockstep.figures import canvas, shared_bits, shifts, workers
from lockstep.figures.gallery import MOST_PANELS, change_figures, run_figures
from lockstep.figures.scale import DriftScale
from lockstep.figures.workers import draw_all
from lockstep.results import parse_run


def jobs_of(results, command="run"):
    run = parse_run(document(results, command))
    return run_figures(run, backends_of(run))


def picture_of(results, name):
    return draw_all({name: jobs_of(results)[name]})[name]


def words(picture):
    return [text.text for text in ElementTree.fromstring(picture.svg).findall(".//{*}text")]


def pixels(picture):
    return imread(io.BytesIO(picture.png))[..., :3]


def area(picture, colour):
    return int((np.abs(pixels(picture) - to_rgb(colour)).max(axis=-1) < 0.003).sum())


def warm_area(picture):
    image = pixels(picture)
    return int((image[..., 0] - image[..., 2] > 0.3).sum())


def test_the_scale_keeps_identical_tiny_and_not_finite_apart():
    sizes = [0, 1e-300, 1e-7, 1e-3, math.inf]
    scale = DriftScale.covering(sizes)
    places = [scale.place(size) for size in sizes]
    assert places[0] < scale.low <= places[1] < places[2] < places[3] <= scale.high < places[4]
    assert scale.place(1e-7) == pytest.approx(-7)


def test_the_heat_map_draws_identical_tiny_and_not_run_differently():
    def heat_map(*last_cell):
        others = [op_result("add/a", batch=1), op_result("add/a", batch=2, drift=1e-5)]
        results = [*others, op_result("mul/a", batch=1), *last_cell]
        return picture_of(results, "cpu-ops")

    not_run = heat_map()
    identical = heat_map(op_result("mul/a", batch=2))
    tiny = heat_map(op_result("mul/a", batch=2, drift=1e-40))

    half_a_cell = 0.1 * canvas.DPI**2
    blue = canvas.IDENTICAL_FILL
    assert area(identical, blue) - area(not_run, blue) > half_a_cell
    assert area(identical, blue) - area(tiny, blue) > half_a_cell
    assert warm_area(tiny) - warm_area(not_run) > half_a_cell


def test_figures_without_drift_say_so():
    results = [make(batch=batch) for make in (op_result, model_result) for batch in (1, 2)]
    pictures = draw_all(jobs_of(results))
    assert {kind: p.description.partition(".")[0] for kind, p in pictures.items()} == {
        "cpu-ops": "cpu: every op is bit-identical wherever it ran",
        "cpu-layers": "cpu: bit-identical at every layer",
        "cpu-positions": "cpu: bit-identical at every position",
        "cpu-perplexity": "cpu: the same perplexity at every batch size",
    }
    assert all(warm_area(picture) == 0 for picture in pictures.values())


def test_figures_without_data_are_left_out():
    unscored = [model_result(batch=1), model_result(batch=2)]
    for result in unscored:
        del result["perplexity"]
    assert set(jobs_of(unscored)) == {"cpu-layers", "cpu-positions"}


def test_one_setup_is_not_drawn_as_if_it_had_been_compared():
    assert jobs_of([model_result()], "sweep") == {}


@pytest.mark.parametrize(
    ("drift", "verdict", "finding"),
    [
        (1e-3, "rounding", "moves with batch size"),
        (1e-3, "unexplained", "fail their checks"),
        (None, "rounding", "not finite"),
    ],
)
def test_the_perplexity_figure_states_its_finding(drift, verdict, finding):
    results = [model_result(), model_result(batch=2, drift=drift, verdict=verdict)]
    assert finding in picture_of(results, "cpu-perplexity").description


def test_cases_that_are_not_drawn_are_counted():
    drifts = [0.0] + [1e-3] * (MOST_PANELS + 1)
    results = [model_result(f"case {index}") for index in range(len(drifts))]
    results += [model_result(f"case {i}", batch=2, drift=drift) for i, drift in enumerate(drifts)]
    jobs = jobs_of(results)
    del jobs["cpu-shared-bits"]
    for picture in draw_all(jobs).values():
        assert f"The {MOST_PANELS} worst of {MOST_PANELS + 1} cases" in picture.description
        assert f"not drawn: 1 of {MOST_PANELS + 2}" in picture.description


def test_many_batch_sizes_stay_inside_their_figures():
    batches = [*range(1, 60), 4096]
    results = [
        make(batch=batch, drift=1e-6 * (batch - 1), bound={"worst": batch / 50, "rms": 0.1})
        for make in (op_result, model_result)
        for batch in batches
    ]
    for picture in draw_all(jobs_of(results, "sweep")).values():
        image = pixels(picture)
        edges = [image[0], image[-1], image[:, 0], image[:, -1]]
        assert all((edge == 1).all() for edge in edges), picture.description


def test_a_users_matplotlib_settings_change_nothing():
    results = [op_result(), op_result(batch=2, drift=1e-7)]
    plain = draw_all(jobs_of(results))
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black"}):
        assert draw_all(jobs_of(results)) == plain


@pytest.mark.parametrize(
    ("bound", "finding", "alarms"),
    [
        ({"worst": 1.0}, "every error is within its bound", False),
        ({"worst": 1.0001}, "over the bound, at worst 1.001 times it", True),
        ({"worst": 0.1, "rms": 27.0}, "over the bound, at worst 27 times it", True),
        ({"worst": None}, "an error is not finite", True),
    ],
)
def test_the_figure_of_bounds_marks_what_is_over(bound, finding, alarms):
    results = [op_result("add/a", bound={"worst": 0.0}), op_result("matmul/a", bound=bound)]
    picture = picture_of(results, "cpu-bounds")
    assert picture.description.startswith(f"cpu: {finding}.")
    assert ("over the bound" in words(picture)) == alarms
    assert "no error" in words(picture)


def test_rare_patterns_of_shared_bits_are_counted():
    count = shared_bits.MOST_ROWS + 1
    patterns = [sharing.Pattern("matmul", [f"case {n}"], ((1,), (2 + n,))) for n in range(count)]
    patterns.append(sharing.Pattern("matmul", ["common", "too"], ((1, 2), (3, 4))))
    patterns.append(sharing.Pattern("add", ["steady"], ((1, 2, 3),)))
    picture = draw_all({"a": partial(shared_bits.draw_shared_bits, "blas", patterns)})["a"]
    assert f"in {count + 2} of {count + 3} cases" in picture.description
    assert f"which cover {count}" in picture.description
    assert "common and 1 more" in words(picture)


def test_the_largest_shifts_are_drawn_first():
    afters = [1e-7 * (2 + index) for index in range(shifts.MOST_ROWS)]
    entries = [
        change("drift_grew", f"by {a:.1e}", drift={"before": 1e-7, "after": a}) for a in afters
    ]
    entries.append(change("drift_grew", "from zero", drift={"before": 0, "after": 1e-9}))
    entries.append(change("fixed", "no numbers"))
    picture = draw_all(change_figures(parse_changes(changes_document(entries))))["changes"]
    rows = [word for word in words(picture) if word.endswith("on blas")]
    assert rows[:2] == ["from zero on blas", "by 1.7e-06 on blas"]
    assert f"The {len(rows)} that moved most, of {len(rows) + 1}." in picture.description


def test_a_name_stays_text_in_svg():
    name = "<a>&amp;$x^2$ 0.123456]]>"
    results = [op_result(subject=f"{name}\x01", batch=batch) for batch in (1, 2)]
    assert f"{name} " in words(picture_of(results, "cpu-ops"))


def test_figures_are_the_same_where_workers_cannot_start(monkeypatch):
    def refuse(*arguments):
        raise OSError("no semaphores")

    jobs = jobs_of([make(batch=batch) for make in (op_result, model_result) for batch in (1, 2)])
    monkeypatch.setattr(workers.os, "sched_getaffinity", lambda _: {0, 1})
    in_workers = draw_all(jobs)
    monkeypatch.setattr(workers, "ProcessPoolExecutor", refuse)
    assert draw_all(jobs) == in_workers
