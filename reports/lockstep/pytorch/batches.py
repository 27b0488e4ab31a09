"""Runs a `transformers` model over batch sizes and padding, against each sequence alone."""

import inspect
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from lockstep.errors import InputError
from lockstep.pytorch.recorder import LOGITS, record
from lockstep.trace import Trace, write_trace

Ids = Sequence[int]


@dataclass(frozen=True)
class Drift:
    """One setup, against each sequence alone and unpadded."""

    batch: int
    padding: str
    first: str | None
    """The first module that differs; None for the same bits."""
    relative: float
    """The norm of the logits' difference over theirs."""
    flips: int
    """Tokens whose largest logit is another."""
    trace: Path | None


@dataclass(frozen=True)
class Sweep:
    drifts: Sequence[Drift]
    reference: Path | None
    repeats: bool
    """Whether the reference gave its own bits again. If not, the drifts say nothing of batches."""

    def __str__(self) -> str:
        lines = [
            f"{'batch':>5}  {'padding':<7}  {'logits':>8}  {'flips':>5}  first module that differs"
        ]
        lines += [
            f"{row.batch:>5}  {row.padding:<7}  {row.relative:>8.2g}  {row.flips:>5}  "
            f"{row.first or 'none: the same bits'}"
            for row in self.drifts
        ]
        if not self.repeats:
            lines.append("The sequences alone gave other bits in a second run, so this is a race.")
        return "\n".join(lines)


def sweep(
    model: torch.nn.Module,
    sequences: Sequence[Ids],
    *,
    batches: Sequence[int] = (1, 2, 8),
    paddings: Sequence[str] = ("left", "right"),
    pad_to_multiple_of: int = 1,
    out: str | os.PathLike[str] | None = None,
) -> Sweep:
    """`sequences` are token ids, and a batch is so many of them, padded to its longest.

    With `out`, each setup's trace goes into that folder, for `lockstep compare`.
    """
    if len(sequences) == 0 or any(isinstance(ids, str) or len(ids) == 0 for ids in sequences):
        raise InputError("sequences: expected lists of token ids, as tokenizer(texts).input_ids")
    if min(*batches, pad_to_multiple_of, 1) < 1 or not set(paddings) <= {"left", "right"}:
        raise InputError('expected batches of 1 or more, and paddings of "left" or "right"')

    def stored(trace: Trace, name: str) -> Path | None:
        if out is None:
            return None
        Path(out).mkdir(parents=True, exist_ok=True)
        write_trace(trace, Path(out, f"{name}.safetensors"))
        return Path(out, f"{name}.safetensors")

    with _inference(model):
        alone = _run(model, sequences, 1, "right", 1)
        repeats = _first_difference(alone, _run(model, sequences, 1, "right", 1)) is None
        drifts = []
        for batch in sorted({min(batch, len(sequences)) for batch in batches}):
            for padding in paddings:
                trace = _run(model, sequences, batch, padding, pad_to_multiple_of)
                path = stored(trace, f"batch-{batch}-{padding}")
                first = _first_difference(alone, trace)
                drifts.append(Drift(batch, padding, first, *_effect(alone, trace), path))
    return Sweep(drifts, stored(alone, "alone"), repeats)


@contextmanager
def _inference(model: torch.nn.Module) -> Iterator[None]:
    """Without dropout, and afterwards as it was."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def _run(
    model: torch.nn.Module, sequences: Sequence[Ids], batch: int, padding: str, multiple: int
) -> Trace:
    device = next(model.parameters()).device
    takes_positions = "position_ids" in inspect.signature(model.forward).parameters
    with record(model) as recorder:
        for first in range(0, len(sequences), batch):
            group = sequences[first : first + batch]
            length = -(-max(map(len, group)) // multiple) * multiple
            ids = torch.zeros((len(group), length), dtype=torch.int64)
            mask = torch.zeros_like(ids)
            for row, tokens in enumerate(group):
                start = length - len(tokens) if padding == "left" else 0
                ids[row, start : start + len(tokens)] = torch.as_tensor(tokens)
                mask[row, start : start + len(tokens)] = 1
            inputs = {"input_ids": ids, "attention_mask": mask}
            if takes_positions:
                # As `generate` does. Otherwise padding on the left would move every position.
                inputs["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)
            model(**{name: tensor.to(device) for name, tensor in inputs.items()})
    trace = recorder.trace()
    trace.facts["setup"] += f", batch {batch}, padded on the {padding}"
    return trace


def _first_difference(alone: Trace, other: Trace) -> str | None:
    """Both have their rows in one order."""
    theirs = {node.name: node.digests for node in other.nodes}
    for node in alone.nodes:
        digests = theirs.get(node.name)
        if node.digests is None or digests is None or len(digests) != len(node.digests):
            continue
        if not np.array_equal(node.digests, digests):
            return node.name
    return None


def _effect(alone: Trace, other: Trace) -> tuple[float, int]:
    found = [
        next((node.values for node in trace.nodes if node.name == LOGITS), None)
        for trace in (alone, other)
    ]
    if found[0] is None or found[1] is None or found[0].shape != found[1].shape:
        raise InputError("the model's output has no row for each token or sequence")
    reference, logits = found[0].astype(np.float64), found[1]
    relative = np.linalg.norm(logits - reference) / np.linalg.norm(reference)
    return float(relative), int((logits.argmax(1) != reference.argmax(1)).sum())
