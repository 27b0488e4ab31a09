import io
import math

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from samples import document, model_result, op_result

from lockstep.families import families_of
from lockstep.figures import canvas
from lockstep.figures.gallery import draw_gallery
from lockstep.figures.panels import MOST_PANELS
from lockstep.figures.scale import DriftScale
from lockstep.load import parse_run


def gallery_of(results, command="run"):
    run = parse_run(document(results, command))
    return draw_gallery(run, families_of(run))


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
        return gallery_of(results).by_family["cpu"]["ops"]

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
    pictures = gallery_of(results).by_family["cpu"]
    assert {kind: p.description.partition(".")[0] for kind, p in pictures.items()} == {
        "ops": "cpu: every op is bit-identical wherever it ran",
        "layers": "cpu: bit-identical at every layer",
        "positions": "cpu: bit-identical at every position",
        "perplexity": "cpu: the same perplexity at every batch size",
    }
    assert all(warm_area(picture) == 0 for picture in pictures.values())


def test_figures_without_data_are_left_out():
    unscored = [model_result(batch=1), model_result(batch=2)]
    for result in unscored:
        del result["perplexity"]
    assert set(gallery_of(unscored).files()) == {"cpu-layers.png", "cpu-positions.png"}


def test_one_setup_is_not_drawn_as_if_it_had_been_compared():
    assert gallery_of([model_result()], "sweep").files() == {}


@pytest.mark.parametrize(
    ("drift", "verdict", "finding"),
    [
        (1e-3, "noise", "no more than noise"),
        (1e-3, "bias", "biased"),
        (None, "noise", "not finite"),
    ],
)
def test_the_perplexity_figure_states_its_finding(drift, verdict, finding):
    results = [model_result(), model_result(batch=2, drift=drift, verdict=verdict)]
    assert finding in gallery_of(results).by_family["cpu"]["perplexity"].description


def test_cases_that_are_not_drawn_are_counted():
    drifts = [0.0] + [1e-3] * (MOST_PANELS + 1)
    results = [model_result(f"case {index}") for index in range(len(drifts))]
    results += [model_result(f"case {i}", batch=2, drift=drift) for i, drift in enumerate(drifts)]
    for picture in gallery_of(results).by_family["cpu"].values():
        assert f"The {MOST_PANELS} worst of {MOST_PANELS + 1} cases" in picture.description
        assert f"not drawn: 1 of {MOST_PANELS + 2}" in picture.description


def test_many_batch_sizes_stay_inside_their_figures():
    batches = [*range(1, 60), 4096]
    results = [
        make(batch=batch, drift=1e-6 * (batch - 1))
        for make in (op_result, model_result)
        for batch in batches
    ]
    gallery = gallery_of(results, "sweep")
    for picture in [gallery.overview, *gallery.by_family["cpu"].values()]:
        image = pixels(picture)
        edges = [image[0], image[-1], image[:, 0], image[:, -1]]
        assert all((edge == 1).all() for edge in edges), picture.description


def test_a_users_matplotlib_settings_change_nothing():
    results = [op_result(), op_result(batch=2, drift=1e-7)]
    plain = gallery_of(results).files()
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black"}):
        assert gallery_of(results).files() == plain
