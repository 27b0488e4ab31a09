"""Rounding that adds up in a recurrent state, or that a replay puts there, is no bug."""

from pathlib import Path

import numpy as np
import pytest
from program import lockstep_json, token_list, write_cases

from outside.checkpoint import random_weights, write_checkpoint
from outside.models import MODELS


def layer_ratio(model, tokens):
    words = ("-m", model, "--tokens", token_list(tokens), "-c", len(tokens), "-b", 512, "-t", 1)
    (result,) = lockstep_json("sweep", *words)["results"]
    return result["reference"]["layer_ratio"]


def test_a_long_run_of_one_token_repeats_its_errors():
    assert layer_ratio("synth:tiny-qwen35moe", [7] * 2000) < 2.5


@pytest.mark.parametrize("token", [7, 30])
def test_heads_that_hardly_forget_repeat_the_error_of_their_decay(token):
    weights = random_weights(MODELS["qwen35"])
    for name, logs in weights.items():
        if name.endswith("A_log"):
            logs[:] = np.linspace(-11, -7, len(logs))
    model = write_checkpoint(Path("model"), MODELS["qwen35"], weights)
    assert layer_ratio(model, [token] * 1000) < 2.5


def test_a_state_that_a_library_replayed_is_held_to_the_envelope():
    case = {"scenario": "load", "model": "synth:tiny-lfm2", "requests": list(range(8, 20))}
    case |= {"slots": 4, "drafts": 4, "every_node": False, "repeat": False}
    file = write_cases(case, setups={"backend": "blas", "batch": "all"})
    results = lockstep_json("run", file, "--require", "blas")["results"]
    assert len(results) == 12
    for result in results:
        assert {"layer", "envelope"} <= {check["name"] for check in result["checks"]}
