"""The faults that the numpy engine can plant, and the commands that should find them."""

import json
import random
import subprocess
from dataclasses import dataclass

from program import PROGRAM, SUPPORT, random_tokens, token_list

ENGINE = f"exec:{SUPPORT / 'numpy_engine.py'}"
LEVELS = ("nodes", "layers", "logits")
TYPES = {"f32": "f32", "f16": "f16", "bf16": "bf16", "int8": "q8_0"}
DENSE, EXPERTS = "synth:tiny", "synth:tiny-mixtral"


@dataclass(frozen=True)
class Fault:
    name: str
    node: str  # That `explain` should name, where the engine shows its nodes.
    model: str = DENSE
    tokens: int = 96
    first: int = 1  # No earlier position can have it.
    in_head: bool = False


FAULTS = [
    Fault("overflow", "ffn_down"),
    Fault("bf16-positions", "rope_q", tokens=320, first=257),
    Fault("lost-tail", "ffn_down"),
    Fault("stride", "attn_v"),
    Fault("heads", "attention"),
    Fault("nan", "attention"),
    Fault("dead-cell", "attention"),
    Fault("epsilon", "ffn_norm"),
    Fault("window", "attention", "synth:tiny-mistral", first=70),
    Fault("other-token", "logits", in_head=True),
    Fault("rope-style", "rope_q"),
    Fault("rope-base", "rope_q"),
    Fault("activation", "swiglu"),
    Fault("scale", "ffn_down"),
    Fault("window-in-chunks", "attention", "synth:tiny-mistral", first=70),
    Fault("raw-router", "expert_sum", EXPERTS),
    Fault("wrong-expert", "route", EXPERTS),
    Fault("one-column", "ffn_down"),
    Fault("one-token", "ffn_down"),
    Fault("one-logit", "output", in_head=True),
]


def place_of(fault, seed):
    """A layer and a position, after which some tokens are still scored."""
    generator = random.Random(f"{fault.name} {seed}")
    first = max(fault.first, fault.tokens // 2 if fault.name == "one-token" else 1)
    return generator.randrange(2), generator.randrange(first, fault.tokens - 20)


def engine_words(level, precision="f32", **axes):
    words = ["--engine", ENGINE, "--env.ACCESS", level, "--engine.precision", precision]
    words += ["--type", TYPES[precision]]
    return words + [word for axis, value in axes.items() for word in (f"--engine.{axis}", value)]


def input_words(model, count, seed=0):
    tokens = random_tokens(count)
    random.Random(seed).shuffle(tokens)
    return ["-m", model, "--tokens", token_list(tokens), "-c", count]


def fault_words(fault, level, seed, precision="f32", **axes):
    layer, position = place_of(fault, seed)
    return input_words(fault.model, fault.tokens, seed) + engine_words(
        level, precision, fault=fault.name, layer=layer, position=position, **axes
    )


def outcome(*words):
    """The exit status and the JSON of a command, whichever way it ends."""
    command = [str(word) for word in (PROGRAM, *words, "--json")]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=900)
    assert done.returncode in {0, 1}, done.stderr
    return done.returncode, json.loads(done.stdout)
