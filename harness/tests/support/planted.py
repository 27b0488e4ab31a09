"""The faults that the numpy engine can plant, and the commands that should find them."""

import json
import random
import subprocess
from dataclasses import dataclass

from gguf_files import rename_architecture
from program import PROGRAM, SUPPORT, TINY_VOCABULARY, lockstep, token_list

ENGINE = f"exec:{SUPPORT / 'numpy_engine.py'}"
PRECISIONS = ("f32", "f16", "bf16", "int8")
LEVELS = ("nodes", "layers", "logits")
TYPES = {"f32": "f32", "f16": "f16", "bf16": "bf16", "int8": "q8_0", "int8-rows": "q8_0"}
DENSE, EXPERTS = "synth:tiny", "synth:tiny-mixtral"


@dataclass(frozen=True)
class Fault:
    name: str
    node: str  # That `explain` should name, where the engine shows its nodes.
    model: str = DENSE
    tokens: int = 96
    first: int = 1  # No earlier position can have it.
    in_head: bool = False

    @property
    def batch(self):
        return 16 if self.name == "window-in-chunks" else self.tokens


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
    Fault("rare-expert", "route", EXPERTS),
    Fault("one-column", "ffn_down"),
    Fault("one-token", "ffn_down"),
    Fault("one-logit", "output", in_head=True),
]

# In one matmul of one layer, by precision and level.
SMALLEST_SCALE_ERRORS = {
    "f32": {"nodes": 1e-4, "layers": 0.003, "logits": 0.03},
    "f16": {"nodes": 0.01, "layers": 0.01, "logits": 0.03},
    "bf16": {"nodes": 0.003, "layers": 0.1, "logits": 0.1},
    "int8": {"nodes": 0.03, "layers": 0.1, "logits": 0.3},
}


def place_of(fault, seed):
    """A layer and a position."""
    generator = random.Random(f"{fault.name} {seed}")
    return generator.randrange(2), generator.randrange(fault.first, fault.tokens - 20)


def engine_words(level, precision="f32", **axes):
    words = ["--engine", ENGINE, "--env.ACCESS", level, "--engine.precision", precision]
    return words + [word for axis, value in axes.items() for word in (f"--engine.{axis}", value)]


def model_words(model, precision="f32", *, readable=True):
    """Lockstep refuses a model that is not `readable`, and the engine runs it as before."""
    words = ["-m", model, "--type", TYPES[precision]]
    if readable:
        return words
    lockstep("convert", *words, "-o", "known.gguf")
    rename_architecture("known.gguf", "unknown.gguf", "llama_next")
    return ["-m", "unknown.gguf"]


def token_words(count, seed=0):
    tokens = random.Random(seed).choices(range(TINY_VOCABULARY), k=count)
    return ["--tokens", token_list(tokens), "-c", count]


def fault_words(fault, level, seed, precision="f32", /, *, readable=True, **axes):
    layer, position = place_of(fault, seed)
    axes = {"fault": fault.name, "layer": layer, "position": position} | axes
    return [
        *model_words(fault.model, precision, readable=readable),
        *token_words(fault.tokens, seed),
        *engine_words(level, precision, **axes),
    ]


def named(name):
    return next(fault for fault in FAULTS if fault.name == name)


def outcome(*words):
    """The exit status and the JSON of a command, whichever way it ends."""
    command = [str(word) for word in (PROGRAM, *words, "--json")]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=900)
    assert done.returncode in {0, 1}, done.stderr
    return done.returncode, json.loads(done.stdout)
