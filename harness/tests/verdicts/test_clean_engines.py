"""No false alarm, and a verdict that says what it rests on."""

import pytest
from planted import (
    DENSE,
    ENGINE,
    EXPERTS,
    LEVELS,
    PRECISIONS,
    engine_words,
    model_words,
    token_words,
)
from program import explain, lockstep, lockstep_json, write_cases

every_model = pytest.mark.parametrize("model", [DENSE, EXPERTS])
every_precision = pytest.mark.parametrize("precision", PRECISIONS)


def sweep_passes(model, precision, level, seed, *, readable):
    words = (*model_words(model, precision, readable=readable), *token_words(64, seed))
    report = lockstep_json("sweep", *words, *engine_words(level, precision), "-b", "1,64")
    for result in report["results"]:
        made = {check["name"] for check in result["checks"]}
        assert ("bound" in made) == (level == "nodes")
        assert ("layer" in made) == (readable and level != "logits")
        assert ("envelope" in made) == readable
    assert readable or "ceiling" in made


@every_model
@every_precision
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 3)) for seed in range(100)]
)
def test_a_right_engine_passes(model, precision, seed):
    sweep_passes(model, precision, LEVELS[seed % 3], seed, readable=True)


@pytest.mark.parametrize(("precision", "seed"), [("bf16", 50), ("int8", 43)])
def test_other_experts_at_one_token_bring_later_scores_to_a_tie(precision, seed):
    sweep_passes(EXPERTS, precision, LEVELS[seed % 3], seed, readable=True)


def test_an_early_near_tie_that_goes_the_other_way_moves_every_later_token():
    sweep_passes(EXPERTS, "f16", "logits", 42, readable=True)


@every_model
@every_precision
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 2)) for seed in range(20)]
)
def test_it_passes_on_a_model_that_we_cannot_run(model, precision, seed):
    sweep_passes(model, precision, LEVELS[(seed + 1) % 3], seed, readable=False)


@every_model
@every_precision
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 1)) for seed in range(10)]
)
def test_the_logits_are_followed_through_many_shifts(model, precision, seed):
    setups = {"engine": ENGINE, "env.ACCESS": "logits", "batch": 8, "engine.precision": precision}
    case = {"scenario": "shift", "shifts": 5, "prompt_tokens": 20, "repeat": False}
    case |= {"name": f"seed-{seed}", "model": model, "type": model_words(model, precision)[-1]}
    (result,) = lockstep_json("run", write_cases(case, setups=setups))["results"]
    assert result["reference"]["logits_ratio"] > 0


@pytest.mark.parametrize("level", LEVELS)
def test_logits_may_be_stored_in_bf16(level):
    words = (*model_words(DENSE), *token_words(32), *engine_words(level, output="bf16"))
    assert lockstep_json("sweep", *words, "-b", "1,32")["summary"]["passed"] == 2


@pytest.mark.parametrize("readable", [True, False])
def test_log_probabilities_are_as_good_as_logits(readable):
    words = (*model_words(DENSE, readable=readable), *token_words(32), *engine_words("logits"))
    sides = ("--a", "engine.output=logits", "--b", "engine.output=log-probabilities")
    assert explain(*words, *sides)["verdict"] == "different"


@pytest.mark.parametrize(
    ("level", "other", "verdict"),
    [
        ("nodes", "batch=32", "rounding"),
        ("layers", "batch=32", "rounding"),
        ("logits", "batch=32", "different"),
        ("nodes", "engine.precision=int8", "precision"),
        ("nodes", "engine.precision=int8-rows", "precision"),
        ("layers", "engine.precision=int8", "different"),
    ],
)
def test_a_verdict_claims_no_more_than_the_engine_shows(level, other, verdict):
    words = (*model_words(DENSE, "int8"), *token_words(32), *engine_words(level))
    assert explain(*words, "-b", 1, "--a", "batch=1", "--b", other)["verdict"] == verdict


@pytest.mark.parametrize(
    ("batches", "counted"),
    [("1,8", "2 passed (2 with no float64 model to check against)"), ("8", "(1 not compared)")],
)
def test_the_last_line_counts_what_could_not_be_checked(batches, counted):
    words = (*model_words(DENSE, readable=False), *token_words(16), *engine_words("logits"))
    assert counted in lockstep("sweep", *words, "-b", batches).stdout.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("engine", [("--backend", "cpu,blas"), ("--engine", "llama.cpp")])
@pytest.mark.parametrize("weights", ["f16", "q8_0", "q4_0"])
def test_real_models_pass(real_model, weights, engine):
    words = ("-m", real_model, "--type", weights, "-c", 128, "--chunks", 1, "-b", "1,8,128")
    for result in lockstep_json("sweep", *words, *engine)["results"]:
        assert result["reference"]["layers"] in {12, 30}
