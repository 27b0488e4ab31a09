"""Which token each row of a module's output stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lockstep.errors import InputError


@dataclass(frozen=True)
class Call:
    """One call of the model. Its tensors are [batch, length], on the host."""

    numbers: torch.Tensor
    """Of each token among all that were recorded; -1 for padding."""

    def rows(self, output: torch.Tensor) -> tuple[list[int], torch.Tensor] | None:
        """The tokens' numbers and their rows. None if the output has no axis of tokens."""
        batch, length = self.numbers.shape
        if output.ndim == 2 and len(output) == batch and length > 1:
            # A classifier has one row for a sequence, which stands with its last token.
            last = self.numbers.amax(1)
            return last[last >= 0].tolist(), output[(last >= 0).to(output.device)]
        shaped = self._by_token(output)
        if shaped is None:
            return None
        numbers = self.numbers[:, -shaped.shape[1] :]
        real = numbers >= 0
        values = shaped.expand(len(numbers), *shaped.shape[1:])[real.to(shaped.device)]
        return numbers[real].tolist(), values.reshape(len(values), shaped[0, 0].numel())

    def _by_token(self, output: torch.Tensor) -> torch.Tensor | None:
        batch, length = self.numbers.shape
        shape = tuple(output.shape)
        if output.ndim < 2 or output.numel() == 0:
            return None
        if output.ndim == 2 and shape[0] == batch * length:
            return output.reshape(batch, length, -1)
        if shape[0] not in (batch, 1):
            return output[None] if shape[0] == length and output.ndim == 2 else None
        if output.ndim > 2 and shape[1] == length:
            return output
        if output.ndim == 4 and shape[2] == length:
            return output.transpose(1, 2)  # Heads come before tokens.
        if length == 1:
            return output[:, None]
        # A head may keep only the last tokens' logits.
        return output if output.ndim == 3 and shape[1] < length else None


class Tokens:
    """A call without a cache starts new sequences, so a loop lines up with one batched call."""

    def __init__(self) -> None:
        self.rows: list[tuple[int, int, int]] = []
        """Sequence, position and id."""
        self._first = 0
        self._lengths: list[int] = []

    def add_call(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Call:
        ids = _ids_of(arguments, keywords)
        real = torch.ones_like(ids, dtype=torch.bool)
        mask = keywords.get("attention_mask")
        if isinstance(mask, torch.Tensor) and mask.ndim == 2:
            real = mask[:, -ids.shape[1] :].cpu() != 0
        # Its keyword differs by version and by model.
        cache = next(
            (value for value in keywords.values() if hasattr(value, "get_seq_length")), None
        )
        continues = cache is not None and int(cache.get_seq_length()) > 0
        if not continues:
            self._first += len(self._lengths)
            self._lengths = [0] * len(ids)
        elif len(self._lengths) != len(ids):
            raise InputError("the cache holds other sequences than those that were recorded")

        numbers = torch.full_like(ids, -1)
        for row, column in real.nonzero().tolist():
            numbers[row, column] = len(self.rows)
            self.rows.append((self._first + row, self._lengths[row], int(ids[row, column])))
            self._lengths[row] += 1
        return Call(numbers)


def _ids_of(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> torch.Tensor:
    """Embeddings count as tokens of id 0, and any other input as one such token for each row."""
    embeddings = keywords.get("inputs_embeds")
    if isinstance(embeddings, torch.Tensor):
        return torch.zeros(embeddings.shape[:2], dtype=torch.int64)
    given = (keywords.get("input_ids"), *arguments, *keywords.values())
    first = next((value for value in given if isinstance(value, torch.Tensor)), None)
    if first is None or first.ndim == 0:
        raise InputError("the model was called without a tensor that has a batch axis")
    if first.ndim == 2 and not first.is_floating_point():
        return first.detach().cpu().long()
    return torch.zeros((len(first), 1), dtype=torch.int64)
