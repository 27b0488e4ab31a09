"""The record of the last GPU run, by which anyone can see whether its evidence is current."""

import hashlib
import json
from pathlib import Path

from gpu_evidence.program import ROOT, Json

PATH = ROOT / "ci" / "gpu-record.json"
FORMAT = 1
# Folders of the engine that no build for a GPU compiles into the program.
_NOT_IN_THE_PROGRAM = {"emulator", "examples"}


def sources_hash(root: Path = ROOT) -> str:
    """SHA-256 of the engine's sources and build files; its unit tests are no part of a result."""
    digest = hashlib.sha256()
    for path in sorted(path for top in ("engine", "cmake") for path in (root / top).rglob("*")):
        name = path.relative_to(root)
        is_source = path.suffix in (".h", ".cpp", ".cu", ".cuh", ".cmake", ".txt")
        is_test = path.stem.endswith("_test")
        if is_source and not is_test and _NOT_IN_THE_PROGRAM.isdisjoint(name.parts):
            content = path.read_bytes()
            digest.update(f"{name.as_posix()} {len(content)}\n".encode())
            digest.update(content)
    return digest.hexdigest()[:32]


def read(path: Path = PATH) -> dict[str, Json]:
    """By step. Each has its own date, GPU and sources, since steps may be run apart."""
    steps: dict[str, Json] = json.loads(path.read_text())["steps"] if path.exists() else {}
    return steps


def store(name: str, entry: Json, path: Path = PATH) -> None:
    """A line for each key of each step."""
    blocks = []
    for step, facts in sorted((read(path) | {name: entry}).items()):
        lines = [f"      {json.dumps(key)}: {json.dumps(value)}" for key, value in facts.items()]
        blocks.append(f"    {json.dumps(step)}: {{\n" + ",\n".join(lines) + "\n    }")
    partial = path.with_suffix(".partial")
    body = ",\n".join(blocks)
    partial.write_text(f'{{\n  "format": {FORMAT},\n  "steps": {{\n{body}\n  }}\n}}\n')
    partial.replace(path)


def state_of(entry: Json | None, sources: str) -> str:
    if entry is None:
        return "never run"
    if not entry["passed"]:
        return "failed"
    return "current" if entry["sources"] == sources else "for other sources"
