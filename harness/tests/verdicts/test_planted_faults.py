"""Faults in an outside engine, at each level of access. docs/verdicts.md reports these results."""

import pytest
from planted import (
    DENSE,
    ENGINE,
    EXPERTS,
    FAULTS,
    LEVELS,
    PRECISIONS,
    SMALLEST_SCALE_ERRORS,
    engine_words,
    fault_words,
    model_words,
    named,
    place_of,
    token_words,
)
from program import CHECK_FAILED, explain, finding, lockstep, lockstep_json, results_of, write_cases

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]
every_fault = pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
every_level = pytest.mark.parametrize("level", LEVELS)


def failure_of(*words, batches="1,96"):
    """Of a sweep in which only the larger batch has the fault."""
    right, wrong = lockstep_json("sweep", *words, "-b", batches, status=CHECK_FAILED)["results"]
    assert (right["status"], wrong["status"]) == ("passed", "failed")
    assert wrong["drift"]["verdict"] in {"bug", "unexplained"}
    return wrong["reason"]


def statuses_of(model, scenario, fault, level):
    """Of a scenario without and with a fault."""
    setups = {"engine": ENGINE, "env.ACCESS": level, "batch": 8, "engine.layer": "1"}
    case = {"model": model, "prompt_tokens": 20, "new_tokens": 6, "repeat": False} | scenario
    file = write_cases(case, setups=setups | {"engine.fault": ["none", fault]})
    report = lockstep_json("run", file, status=CHECK_FAILED)
    return [result["status"] for result in report["results"]]


def explained(fault, level, seed, /, **options):
    sides = ("--a", "batch=1", "--b", f"batch={fault.batch}")
    return explain(*fault_words(fault, level, seed, **options), *sides, status=CHECK_FAILED)


@pytest.mark.parametrize("seed", SEEDS)
@every_level
@every_fault
def test_a_sweep_finds_it(fault, level, seed):
    reason = failure_of(*fault_words(fault, level, seed), batches=f"1,{fault.batch}")
    if level != "logits" and not fault.in_head and not reason.startswith("finite"):
        assert f"blk.{place_of(fault, seed)[0]}." in reason


@pytest.mark.parametrize("seed", SEEDS)
@every_fault
def test_explain_names_the_node_the_side_and_the_position(fault, seed):
    found = explained(fault, "nodes", seed)
    layer, position = place_of(fault, seed)
    cause = found["cause"]
    assert (found["verdict"], cause["side"]) == ("bug", "b")
    assert cause["node"] == (fault.node if fault.in_head else f"blk.{layer}.{fault.node}")
    assert position <= cause["position"] < position + 8


@pytest.mark.parametrize("level", ["layers", "logits"])
@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(fault, marks=[pytest.mark.slow] * (index % 5 > 0), id=fault.name)
        for index, fault in enumerate(FAULTS)
    ],
)
def test_with_less_access_explain_names_the_layer_or_the_position(fault, level):
    found = explained(fault, level, 0)
    layer, position = place_of(fault, 0)
    assert found["cause"]["side"] == "b"
    assert position <= found["cause"]["position"] < position + 8
    if level == "layers":
        assert found["verdict"] == "bug"
        assert found["cause"].get("layer") == (None if fault.in_head else layer)
    else:
        assert found["verdict"] == ("bug" if fault.name in {"overflow", "nan"} else "unexplained")


@pytest.mark.parametrize("seed", SEEDS)
@every_level
@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_smallest_scale_error_that_the_manual_gives_is_found(precision, level, seed):
    size = SMALLEST_SCALE_ERRORS[precision][level]
    assert failure_of(*fault_words(named("scale"), level, seed, precision, size=size))


@pytest.mark.parametrize(("position", "tokens"), [(0, 2), (20, 1)])
def test_a_fault_of_the_size_of_bf16_does_not_pass_for_it(position, tokens):
    """The smaller batch, or else the earlier tokens, show that the engine is finer than that."""
    words = fault_words(named("scale"), "logits", 0, position=position, tokens=tokens)
    report = lockstep_json("sweep", *words, "-b", "1,96", status=CHECK_FAILED)
    assert report["results"][1]["reason"].startswith("envelope:")


def test_a_right_family_with_the_same_small_batch_does_not_hide_it():
    words = fault_words(named("scale"), "logits", 0, position=0, fault="none,scale")
    report = lockstep_json("sweep", *words, "-b", "1,96", status=CHECK_FAILED)
    assert [result["status"] for result in report["results"]] == ["passed"] * 3 + ["failed"]


@pytest.mark.parametrize(("readable", "size"), [(True, 0.1), (False, 0.3)])
def test_explain_is_as_strict_about_it_as_a_sweep(readable, size):
    options = {"position": 0, "size": size, "readable": readable}
    assert failure_of(*fault_words(named("scale"), "logits", 0, **options))
    assert explained(named("scale"), "logits", 0, **options)["verdict"] == "unexplained"


@every_level
def test_an_engine_is_held_to_the_precision_that_it_declares(level):
    words = (*model_words(DENSE, "bf16"), *token_words(24), *engine_words(level, "bf16"))
    report = lockstep_json("sweep", *words, "--env.DECLARES", "bf16,f32", "-b", 24, status=1)
    assert [result["status"] for result in report["results"]] == ["passed", "failed"]


@every_level
def test_a_fault_at_every_batch_size_needs_no_second_setup(level):
    words = fault_words(named("rope-style"), level, 0, tokens=1)
    (result,) = lockstep_json("sweep", *words, "-b", 16, status=CHECK_FAILED)["results"]
    assert result["drift"]["differing"] == 0


@pytest.mark.parametrize("readable", [True, False])
@pytest.mark.parametrize("position", [3, 95])
def test_a_token_whose_prediction_is_not_scored_cannot_hide(position, readable):
    axes = {"layer": 2, "position": position, "readable": readable}
    reason = failure_of(*fault_words(named("one-token"), "logits", 0, **axes))
    assert f"at position {position}" in reason


@every_level
@pytest.mark.parametrize("readable", [True, False])
def test_neither_can_the_logits_of_the_last_token(level, readable):
    axes = {"fault": "one-row", "position": 95, "readable": readable}
    assert "at position 95" in failure_of(*fault_words(named("one-token"), level, 0, **axes))


def test_the_last_token_is_checked_in_the_run_that_nothing_watches():
    axes = {"fault": "unwatched-row", "position": 95}
    assert "at position 95" in failure_of(*fault_words(named("one-token"), "layers", 0, **axes))


def test_a_wrong_embedding_is_blamed_on_the_first_node_that_it_reaches():
    found = explained(named("one-token"), "nodes", 0, fault="wrong-id", layer=0, position=20)
    assert (found["cause"]["node"], found["cause"]["position"]) == ("blk.0.attn_norm", 20)
    assert "is given wrong inputs" in found["headline"]


def test_near_ties_in_int8_do_not_excuse_a_fault_at_every_token():
    axes = {"fault": "unnormalised", "layer": 0, "position": 0}
    assert failure_of(*fault_words(named("raw-router"), "logits", 0, "int8", **axes))


@pytest.mark.parametrize("readable", [True, False])
def test_a_fault_that_watching_hides_fails(readable):
    words = fault_words(named("scale"), "nodes", 0, fault="unwatched", tokens=1, readable=readable)
    assert "FAILED" in lockstep("sweep", *words, "-b", "1,96", status=CHECK_FAILED).stdout
    found = explain(*words, "--a", "batch=1", "--b", "batch=96", status=CHECK_FAILED)
    assert found["verdict"] == "unexplained"


def test_other_top_tokens_throughout_are_over_the_ceiling():
    axes = {"fault": "swapped-top", "position": 0, "readable": False}
    assert "flips of 47" in failure_of(*fault_words(named("scale"), "logits", 0, "int8", **axes))


def test_a_late_chunk_is_checked_and_is_the_one_that_is_explained(without_pages, monkeypatch):
    """Only the third chunk has the token that brings the fault on."""
    tokens = [*range(1, 65), *range(65, 85), 0, *range(86, 97)]
    words = ("-m", DENSE, "--tokens", ",".join(map(str, tokens)), "-c", 32)
    reason = failure_of(
        *words, *engine_words("layers", fault="token-zero"), "-o", "out", batches="1,32"
    )
    assert "at position 20" in reason
    assert reason.endswith("(chunk 3)")
    monkeypatch.setenv("ACCESS", "layers")
    monkeypatch.setenv("ENGINE_FAULT", "token-zero")
    found = explain("out", status=CHECK_FAILED)
    assert (found["verdict"], found["cause"]["position"]) == ("bug", 20)


@every_level
@pytest.mark.parametrize("name", ["nan", "stride", "window-in-chunks", "raw-router", "rare-expert"])
def test_in_a_model_that_we_cannot_run_the_difference_is_over_the_ceiling(name, level):
    fault = named(name)
    words = fault_words(fault, level, 0, readable=False)
    reason = failure_of(*words, batches=f"1,{fault.batch}")
    check = "finite:" if name == "nan" else "ceiling:"
    assert reason.startswith((check, "bound:") if level == "nodes" else check)


def test_there_explain_names_the_node_at_which_it_leaps():
    fault = named("raw-router")
    found = explained(fault, "nodes", 0, readable=False)
    assert found["verdict"] == "unexplained"
    assert found["cause"]["node"] == f"blk.{place_of(fault, 0)[0]}.expert_sum"


def test_a_wrong_choice_of_experts_has_a_routes_line():
    assert "other experts" in finding(explained(named("wrong-expert"), "nodes", 0), "Routes")


@pytest.mark.parametrize("readable", [True, False])
def test_constant_logits_never_pass_for_agreement(readable):
    words = fault_words(named("scale"), "logits", 0, readable=readable)
    report = lockstep_json("sweep", *words, "--env.FAULT", "zeros", "-b", "1,8", status=1)
    assert len(results_of(report, status="failed")) == 2


@pytest.mark.parametrize(("fault", "switches"), [("fused-scale", True), ("scale", False)])
def test_a_switch_is_blamed_only_if_the_fault_goes_with_it(fault, switches):
    words = (*model_words(DENSE), *token_words(24), *engine_words("layers", fault=fault))
    found = explain(*words, "--a", "batch=1", "--b", "batch=24", status=CHECK_FAILED)
    assert ("It goes away with engine.fusion=off" in found["headline"]) == switches


def test_a_model_that_follows_the_allocated_context_is_a_bug_of_that_axis():
    words = (*model_words(DENSE), *token_words(24), *engine_words("nodes", fault="follows-context"))
    found = explain(*words, "--a", "context=256", "--b", "context=512", status=CHECK_FAILED)
    assert (found["cause"]["node"], found["cause"]["side"]) == ("blk.0.rope_q", "b")
    assert [axis["axis"] for axis in found["axes"] if axis["matters"]] == ["context"]


@every_level
def test_a_race_fails_a_sweep(level):
    words = (*model_words(DENSE), *token_words(24), *engine_words(level, fault="race"))
    flags = ["--repeat"] if level == "logits" else []  # Else the watched run shows it.
    assert "repeat: " in lockstep("sweep", *words, *flags, "-b", 24, status=CHECK_FAILED).stdout


@every_level
@pytest.mark.parametrize(
    ("scenario", "fault"),
    [
        ({"scenario": "restore"}, "stale-restore"),
        ({"scenario": "shift", "shifts": 2}, "unshifted"),
        ({"scenario": "shift", "shifts": 2}, "overshifted"),
    ],
)
@pytest.mark.parametrize("model", [DENSE, EXPERTS])
def test_wrong_cached_state_in_a_later_layer_fails_and_right_state_passes(
    model, scenario, fault, level
):
    assert statuses_of(model, scenario, fault, level) == ["passed", "failed"]


def test_so_does_a_wrong_shift_among_more_than_the_reference_can_follow():
    scenario = {"scenario": "shift", "shifts": 70}
    assert statuses_of(DENSE, scenario, "overshifted", "logits") == ["passed", "failed"]


@every_level
def test_a_wrong_shift_that_makes_no_drift_is_found_by_run_and_explain(level):
    setups = {"engine": ENGINE, "env.ACCESS": level, "batch": 1, "engine.fault": "overshifted"}
    case = {"model": DENSE, "scenario": "shift", "prompt_tokens": 20, "new_tokens": 6}
    file = write_cases(case, setups=setups | {"engine.layer": "1"})
    (result,) = lockstep_json("run", file, status=CHECK_FAILED)["results"]
    assert result["drift"]["differing"] == 0
    assert explain(file, status=CHECK_FAILED)["verdict"] in {"bug", "unexplained"}
