"""The stored files: tokens.json, which all models read, and MODEL.json with some rows of logits."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outside.models import Config

FORMAT = 1
TOLERANCE = 2e-5
FOLDER = Path(__file__).resolve().parent.parent / "golden" / "outside"
_TOKENS_A_LINE = 25


@dataclass(frozen=True)
class Golden:
    config: Config
    weights: str  # Their digest.
    positions: list[int]
    logits: NDArray[np.float64]  # A row for each position.

    def errors(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        """Of each stored row in a sequence's logits, as a share of its norm. NaN stays NaN."""
        distances = np.linalg.norm(logits[self.positions] - self.logits, axis=1)
        return np.asarray(distances / np.linalg.norm(self.logits, axis=1))


def _read(name: str) -> dict[str, Any]:
    path = FOLDER / f"{name}.json"
    stored: dict[str, Any] = json.loads(path.read_text())
    if stored.get("format") != FORMAT:
        raise ValueError(f"{path}: expected format {FORMAT}, got {stored.get('format')}")
    return stored


def _write(name: str, members: dict[str, str]) -> None:
    """The values are JSON text already, laid out so that a change touches few lines."""
    lines = [f'  "{key}": {text}' for key, text in ({"format": str(FORMAT)} | members).items()]
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _indented(lines: list[str]) -> str:
    return "\n    " + ",\n    ".join(lines) + "\n  "


def read_tokens() -> list[int]:
    return list(_read("tokens")["tokens"])


def write_tokens(tokens: list[int]) -> None:
    starts = range(0, len(tokens), _TOKENS_A_LINE)
    lines = [",".join(map(str, tokens[start : start + _TOKENS_A_LINE])) for start in starts]
    _write("tokens", {"tokens": f"[{_indented(lines)}]"})


def read_golden(name: str) -> Golden:
    stored = _read(name)
    rows = stored["logits"]
    positions = [int(position) for position in rows]
    return Golden(stored["config"], stored["weights"], positions, np.array(list(rows.values())))


def write_golden(name: str, golden: Golden, made_by: str) -> None:
    rows = [
        f'"{position}": [{", ".join(f"{logit:.8f}" for logit in row)}]'
        for position, row in zip(golden.positions, golden.logits, strict=True)
    ]
    plain = {"made_by": made_by, "config": golden.config, "weights": golden.weights}
    members = {key: json.dumps(value) for key, value in plain.items()}
    _write(name, members | {"logits": f"{{{_indented(rows)}}}"})
