"""`explain` on a model and two setups. The libraries of cblas.c make the right answers known."""

import shutil

import pytest
from program import (
    CHECK_FAILED,
    HELD,
    MACHINE_LACKS,
    MATMUL,
    axes_of,
    batches_on,
    complaint,
    explain,
    finding,
    lockstep,
    logits,
    random_tokens,
    token_list,
    write_cases,
)

TINY = ("-m", "synth:tiny", "-c", 12)
BATCHES = ("--a", "batch=1", "--b", "batch=12")
LAYERS = [0, 1, 2]
LAYER_PRODUCTS = {"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"}


def spot(found):
    return found["node"], found["op"], found["layer"], found["sequence"], found["position"]


def sources(found):
    return {source["name"]: source for source in found["sources"]}


def mattering(found):
    return {axis["axis"]: axis.get("boundary") for axis in found["axes"] if axis["matters"]}


def terms_of(order, node=None):
    """A tree of additions as nested sets of terms."""
    terms, additions = order["terms"], order["additions"]
    node = terms + len(additions) - 1 if node is None else node
    if node < terms:
        return node
    return frozenset(terms_of(order, child) for child in additions[node - terms])


def chain(parts):
    total, *rest = parts
    for part in rest:
        total = frozenset((total, part))
    return total


@pytest.fixture(scope="module")
def drift(cblas):
    return explain(*batches_on(cblas("threshold"), tokens=24))


def test_exact_setups_are_identical():
    found = explain(*TINY, "--a", "batch=1,threads=1,isa=scalar", "--b", "batch=12,threads=3")
    assert (found["verdict"], found["passed"]) == ("identical", True)
    assert found["first"] is found["cure"] is None
    assert found["sources"] == []
    assert found["inheritors"] == 0
    assert found["a"]["promise"] == found["b"]["promise"] == "exact"


def test_a_steady_library_is_identical_too(cblas):
    found = explain(*batches_on(cblas("panels")))
    assert found["verdict"] == "identical"
    assert found["a"]["promise"] == found["b"]["promise"] == "bounded"


def test_another_order_is_rounding(drift):
    assert (drift["format"], drift["command"]) == (1, "explain")
    assert (drift["verdict"], drift["passed"]) == ("rounding", True)
    assert drift["subject"] == {"name": "synth:tiny, f32", "tokens": 24}
    assert "fault" not in drift
    for side in (drift["a"], drift["b"]):
        assert side["facts"]["library"] == "libthreshold.so"
        assert (side["runs"], side["odd_runs"], side["odd_node_runs"]) == (2, 0, 0)


def test_the_first_node_comes_with_its_shapes_and_kernels(drift):
    first = drift["first"]
    assert spot(first) == ("blk.0.attn_q", "matmul", 0, 0, 0)
    assert first["inputs"] == ["f32[128, 128]", "f32[24, 128]"]
    assert first["output"] == "f32[24, 128]"
    assert first["kernels"] == {"a": "blas.matmul", "b": "blas.matmul"}


def test_the_sources_are_the_librarys_products_and_nothing_else(drift):
    stages = {"attention's scores", "attention's values"}
    assert set(sources(drift)) == LAYER_PRODUCTS | stages | {"logits"}
    for name, source in sources(drift).items():
        assert source["kind"] == "rounding"
        assert source["layers"] == ([] if name == "logits" else LAYERS)
        assert 0 < source["relative"] < 1e-5


def test_growth_tells_sources_from_inheritors(drift):
    growth = drift["growth"]
    own = {point["node"] for point in growth if point["own"] > 0}
    roles = LAYER_PRODUCTS | {"attention"}
    assert own == {f"blk.{layer}.{role}" for layer in LAYERS for role in roles} | {"logits"}
    differing = [point["node"] for point in growth if point["relative"] > 0]
    assert differing[0] == drift["first"]["node"]
    assert len(set(differing) - own) == drift["inheritors"]
    assert [point["layer"] for point in growth if point["layer_output"]] == LAYERS
    assert growth[-1]["relative"] == pytest.approx(drift["logits"]["relative"])


def test_the_range_gives_the_headroom(drift):
    assert drift["range"]["f16_headroom"] == pytest.approx(65504 / drift["range"]["largest"])
    assert "first_non_finite" not in drift["range"]


def test_the_orders_are_the_librarys(drift):
    a, b = drift["orders"]["a"], drift["orders"]["b"]
    assert drift["orders"]["node"] == "blk.0.attn_q"
    assert (a["words"], b["words"]) == ("sequential", "16 interleaved sums")
    assert all(order["known"] and order["confirmed"] for order in (a, b))
    assert terms_of(a) == chain(range(128))
    assert terms_of(b) == chain(chain(range(lane, 128, 16)) for lane in range(16))
    assert drift["nearer"] == "b"


def test_two_libraries_differ_in_their_order(cblas):
    sides = ("--a", f"blas-library={cblas('panels')}", "--b", f"blas-library={cblas('right')}")
    found = explain(*TINY, "--backend", "blas", *sides)
    assert mattering(found) == {"blas-library": None}
    assert found["orders"]["a"]["words"] == "sequential in panels of 48 and 32"
    panels = (range(48), range(48, 96), range(96, 128))
    assert terms_of(found["orders"]["a"]) == chain(map(chain, panels))


@pytest.mark.parametrize(("a", "b"), [(1, 12), (12, 2)])
def test_of_several_axes_the_one_that_matters_is_found_with_its_boundary(cblas, a, b):
    sides = ("--a", f"batch={a},threads=1,reuse=off", "--b", f"batch={b},threads=2")
    found = explain(*TINY, "--backend", "blas", "--blas-library", cblas("threshold"), *sides)
    assert {axis["axis"] for axis in found["axes"]} == {"batch", "threads", "reuse"}
    assert mattering(found) == {"batch": [2, 3]}


def test_a_side_overrides_the_flags_for_both():
    found = explain(*TINY, "-b", 3, "-t", 1, "--a", "threads=2", "--b", "batch=5")
    a, b = (axes_of(found[side]["setup"]) for side in "ab")
    assert (a["batch"], a["threads"], b["batch"], b["threads"]) == ("3", "2", "5", "1")


def test_the_cure_cures(drift):
    trial = drift["trial"]
    assert (trial["place"], trial["works"]) == ("matmul:cpu/attention:cpu", True)
    assert axes_of(drift["cure"]) == axes_of(drift["b"]["setup"]) | {"place": trial["place"]}
    cured = explain("-m", "synth:tiny", "-c", 24, "--a", trial["a"]["setup"], "--b", drift["cure"])
    assert cured["verdict"] == "identical"
    assert [axes_of(cured[side]["setup"])["batch"] for side in "ab"] == ["1", "24"]


@pytest.mark.parametrize(
    ("behaviour", "stages"),
    [
        ("scores_drift", ["scores"]),
        ("values_drift", ["values"]),
        ("threshold", ["scores", "values"]),
    ],
)
def test_attention_names_only_the_stages_that_drift(cblas, behaviour, stages):
    # With fewer keys than a head has values, the library can tell the two products by shape.
    flags = ("-c", 24, "--place", "attention:blas", "--blas-library", cblas(behaviour))
    found = explain("-m", "synth:tiny", *flags, "--a", "batch=1", "--b", "batch=24")
    assert found["verdict"] == "rounding"
    assert found["first"]["node"] == "blk.0.attention"
    assert mattering(found) == {"batch": [2, 3]}
    assert [(source["name"], source["stage"], source["layers"]) for source in found["sources"]] == [
        (f"attention's {stage}", stage, LAYERS) for stage in stages
    ]
    assert found["orders"]["stage"] == stages[0]
    assert axes_of(found["cure"])["place"] == "attention:cpu"


def test_the_cure_moves_only_the_sources(cblas):
    flags = ("--place", "ffn_down@1:blas", "--blas-library", cblas("threshold"))
    found = explain(*TINY, *flags, *BATCHES)
    assert found["first"]["node"] == "blk.1.ffn_down"
    assert [(source["name"], source["layers"]) for source in found["sources"]] == [
        ("ffn_down", [1])
    ]
    assert (found["trial"]["nodes"], found["trial"]["works"]) == (1, True)


def test_int8_activations_against_floats_are_precision(cblas):
    sides = ("--a", "backend=cpu", "--b", "backend=blas")
    found = explain(*TINY, "--type", "q8_0", "--blas-library", cblas("right"), *sides)
    assert (found["verdict"], found["passed"], found["nearer"]) == ("precision", True, "b")
    kinds = {(source["op"], source["kind"]) for source in found["sources"]}
    assert kinds == {("matmul", "precision"), ("attention", "rounding")}
    assert not found["orders"]["a"]["known"]
    assert found["orders"]["b"]["words"] == "sequential"


def test_a_library_given_to_both_sides_is_not_an_axis(cblas):
    sides = ("--a", "backend=cpu", "--b", "backend=blas")
    found = explain(*TINY, "--blas-library", cblas("right"), *sides)
    assert [(axis["axis"], axis["matters"]) for axis in found["axes"]] == [("backend", True)]


@pytest.mark.parametrize(("wrong", "a", "b"), [("b", 1, 12), ("a", 12, 1)])
def test_a_bug_names_its_side_and_what_brings_it_on(cblas, wrong, a, b):
    flags = (*TINY, "--backend", "blas", "--blas-library", cblas("wrong_from_5"))
    found = explain(*flags, "--a", f"batch={a}", "--b", f"batch={b}", status=CHECK_FAILED)
    assert (found["verdict"], found["passed"]) == ("bug", False)
    assert spot(found["fault"]) == ("blk.0.attn_q", "matmul", 0, 0, 0)
    assert found["fault"]["sides"] == [wrong]
    assert {found["nearer"], wrong} == {"a", "b"}
    assert mattering(found) == {"batch": [4, 5]}
    assert {source["kind"] for source in found["sources"]} == {"bug"}
    cured = explain(*TINY, "--a", found["trial"]["a"]["setup"], "--b", found["cure"])
    assert cured["verdict"] == "identical"


def test_sides_that_are_wrong_alike_are_not_identical(cblas):
    found = explain(*batches_on(cblas("one_percent")), status=CHECK_FAILED)
    assert found["verdict"] == "bug"
    assert found["first"] is None
    assert found["fault"]["sides"] == ["a", "b"]


def test_the_flips_are_those_of_the_logits(cblas):
    tokens = random_tokens(12)
    flags = ("--backend", "blas", "--blas-library", cblas("wrong_from_5"))
    rows = {"a": logits("synth:tiny", tokens, *flags, "-b", 1)}
    rows["b"] = logits("synth:tiny", tokens, *flags, "-b", 12)
    flipped = (rows["a"].argmax(1) != rows["b"].argmax(1)).nonzero()[0].tolist()
    assert flipped

    found = explain(*TINY, "--tokens", token_list(tokens), *flags, *BATCHES, status=CHECK_FAILED)
    assert [flip["position"] for flip in found["logits"]["flips"]] == flipped
    for flip in found["logits"]["flips"]:
        for side in "ab":
            row = rows[side][flip["position"]]
            second, best = sorted(row)[-2:]
            assert flip[side]["token"] == row.argmax()
            assert flip[side]["margin"] == pytest.approx(best - second, abs=1e-6)


def test_an_unwritten_value_is_a_bug(cblas):
    found = explain(*batches_on(cblas("unwritten")), status=CHECK_FAILED)
    assert found["verdict"] == "bug"
    assert found["fault"]["node"] == "blk.0.attn_q"


def test_an_unwritten_value_has_a_cure(cblas):
    found = explain(*batches_on(cblas("unwritten")), status=CHECK_FAILED)
    assert found["trial"]["works"]


def test_a_race_names_its_side_its_node_and_its_rate(cblas):
    flaky = f"place=ffn_up@1:blas,blas-library={cblas('flaky')},batch=1"
    found = explain(*TINY, "--a", "batch=1", "--b", flaky, status=CHECK_FAILED)
    assert (found["verdict"], found["passed"], found["cure"]) == ("race", False, None)
    assert "side B" in found["headline"]
    assert found["first"]["node"] == "blk.1.ffn_up"
    assert found["a"]["odd_runs"] == found["a"]["odd_node_runs"] == 0
    assert found["b"]["odd_runs"] > 0
    assert found["b"]["odd_node_runs"] >= found["b"]["node_runs"] // 20 > 0


def test_one_run_in_twenty_is_caught_by_default(cblas):
    setups = {"backend": "blas", "blas-library": str(cblas("flaky")), "batch": "all"}
    done = lockstep("explain", write_cases(MATMUL, setups=setups), status=CHECK_FAILED)
    assert done.stdout.startswith("race: ")


@pytest.mark.parametrize(
    ("behaviour", "verdict", "status"),
    [
        ("right", "identical", HELD),
        ("threshold", "rounding", HELD),
        ("wrong_from_5", "bug", CHECK_FAILED),
        ("flaky", "race", CHECK_FAILED),
        ("unwritten", "bug", CHECK_FAILED),
    ],
)
def test_the_text_starts_with_the_verdict_and_fits_a_screen(cblas, behaviour, verdict, status):
    shutil.copy(cblas(behaviour), "libmine.so")
    text = lockstep("explain", *batches_on("libmine.so"), "--repeats", 2, status=status).stdout
    assert text.startswith(f"{verdict}: ")
    assert len(text.splitlines()) <= 40
    assert max(map(len, text.splitlines())) <= 100


def test_a_long_input_is_cut_and_that_is_said():
    tokens = token_list(random_tokens(520))
    found = explain("-m", "synth:tiny", "--tokens", tokens, "--a", "batch=64", "--b", "batch=128")
    assert found["subject"]["tokens"] == 512
    assert "first 512 of the input's 520" in finding(found, "Note")


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ((), "two setups"),
        (BATCHES, "give a model"),
        ((*TINY, "--a", "batch=1"), "two setups"),
        ((*TINY, "--a", "batch=0", "--b", "batch=2"), "--a"),
        ((*TINY, "--a", "batch=1", "--b", "bach=2"), "bach"),
        ((*TINY, "--a", "batch=1", "--b", "2"), "--b"),
        ((*TINY, "--a", "batch=1", "--b", "backend=abacus"), "abacus"),
        ((*TINY, *BATCHES, "--place", "matmull:cpu"), "matmull"),
        ((*TINY, *BATCHES, "--backend", "blas", "--blas-library", "absent.so"), "absent.so"),
        ((*TINY, *BATCHES, "--repeats", 1), "--repeats"),
        ((*TINY, *BATCHES, "--tokens", "1,515"), "515"),
        ((*TINY, *BATCHES, "--tokens", "1", "-p", "a"), "only one of"),
        ((*TINY, *BATCHES, "-f", "absent.txt"), "absent.txt"),
        (("-m", "absent.gguf", *BATCHES), "absent.gguf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_usage_is_one_line(words, named):
    assert named in complaint("explain", *words)


def test_an_unknown_kernel_is_refused():
    assert "abacus" in complaint("explain", *TINY, *BATCHES, "--repeats", 2, "--kernel", "abacus")


@pytest.mark.usefixtures("without_openblas")
@pytest.mark.parametrize("side", ["backend=blas", "place=attention:blas"])
def test_an_unavailable_backend_exits_with_3(side):
    line = complaint("explain", *TINY, "--a", "backend=cpu", "--b", side, status=MACHINE_LACKS)
    assert "OpenBLAS" in line


def test_a_crash_names_the_side_that_was_running(cblas):
    sides = ("--a", "backend=cpu", "--b", f"backend=blas,blas-library={cblas('crash')}")
    line = complaint("explain", *TINY, *sides, "--repeats", 2, status=CHECK_FAILED)
    assert "crashed while running side B" in line


def test_each_side_has_its_own_shapes(drift):
    assert drift["first"]["batches"] == {"a": 1, "b": 24}
    assert "f32[1, 128]" in str(finding(drift, "First"))


def test_wider_sums_are_not_taken_for_a_confirmed_order(cblas):
    sides = [f"blas-library={cblas(habit)}" for habit in ("right", "precise")]
    found = explain(*TINY, "--backend", "blas", "--a", sides[0], "--b", sides[1])
    assert [found["orders"][side]["confirmed"] for side in "ab"] == [True, False]
    assert "unconfirmed" in str(finding(found, "Order"))
    assert "not the cause" not in str(finding(found, "Order"))
