"""The step that holds the GPU's logits to the goldens from `transformers`."""

import tempfile
from pathlib import Path

import numpy as np

from gpu_evidence.program import Json, Program, expect
from outside.checkpoint import random_weights, write_checkpoint
from outside.golden import TOLERANCE, read_golden, read_tokens
from outside.models import MODELS


def outside(program: Program) -> Json:
    """Every architecture has its golden on `cuda` and `cublas`."""
    tokens = ",".join(map(str, read_tokens()))
    worst = dict.fromkeys(("cuda", "cublas"), 0.0)
    for name in MODELS:
        golden = read_golden(name)
        with tempfile.TemporaryDirectory() as scratch:
            folder = write_checkpoint(
                Path(scratch, "model"), golden.config, random_weights(golden.config)
            )
            file = Path(scratch, "logits.npy")
            for backend in worst:
                words = ["logits", "-m", str(folder), "--tokens", tokens, "--kv-type", "f32"]
                program.ask(f"{name}-{backend}", [*words, "--backend", backend, "-o", str(file)])
                error = float(golden.errors(np.load(file)).max())
                expect(error < TOLERANCE, f"{name} is off by {error:.2g} on {backend}")
                worst[backend] = max(worst[backend], float(f"{error:.2g}"))
    return {"models": len(MODELS), "worst_error": worst}
