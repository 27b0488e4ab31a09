"""Times both engines on the same file and the same workload, in alternating runs."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import gpu_memory, models
from benchmarks.programs import Finished, installed, run
from processes import Word

GPU_PEER = "llama.cpp=7700=cuda130*"
# Instruction sets that both sides can be held to, by our name and by their makers'.
FORCED_ISAS = {"avxvnni": "AVX-VNNI", "avx2": "AVX2"}

Measure = Callable[..., Finished]


@dataclass(frozen=True)
class Workload:
    model: models.Model
    flags: tuple[Word, ...] = ()  # For `lockstep bench`, on both sides.
    isa: str | None = None  # One of FORCED_ISAS, or the machine's best.
    long: bool = False  # Too long to repeat.
    watched: bool = False  # Its peak is that of the GPU's memory.


@dataclass(frozen=True)
class Runs:
    """One side's rounds."""

    rounds: list[Finished]

    def reported(self, key: str) -> list[Any]:
        return [json.loads(each.output)[key] for each in self.rounds]

    def speed(self, key: str) -> float:
        return float(statistics.median(self.reported(key)))

    def seconds(self) -> float:
        return statistics.median(each.seconds for each in self.rounds)

    def peak_bytes(self) -> int:
        return max(each.peak_bytes for each in self.rounds)


@dataclass(frozen=True)
class Comparison:
    ours: Runs
    theirs: list[Runs]  # With flash attention and without; for sequences, with each cache.

    def peer_speed(self, key: str) -> float:
        return max(runs.speed(key) for runs in self.theirs)


class Runner:
    def __init__(self, options: argparse.Namespace) -> None:
        self.program: Path = options.program
        self.gpu: bool = options.gpu
        self.threads: int = options.threads
        self.rounds: int = options.rounds
        self.folder: Path = options.work
        self.shape: str | None = options.shape
        self.peers: dict[str, str] = {}  # What each build that was used says of itself.
        self.records: list[dict[str, Any]] = []  # Every run, for those who want the spread.
        self._options = options
        self._adapters: dict[str, Path] = {}

    def file(self, model: models.Model) -> Path:
        return models.make_file(model, self.program, self.folder, self._options.quantiser)

    def model(self, shape: str, weights: str) -> models.Model:
        return models.Model(self.shape or shape, weights)

    def compare(self, workload: Workload) -> Comparison:
        shared: list[Word] = ["-m", self.file(workload.model), "--repetitions", 1, *workload.flags]
        if "--threads" not in workload.flags:
            shared += ["--threads", self.threads]
        ours = ["--backend", "cuda" if self.gpu else "cpu"]
        ours += ["--isa", workload.isa] if workload.isa else []
        peer: list[Word] = ["--engine", "llama.cpp", "--llama-build", self._adapter(workload.isa)]
        peer += ["--gpu-layers", "all" if self.gpu else "0", "--flash-attention"]
        sides = [[*shared, *side] for side in (ours, [*peer, "on"], [*peer, "off"])]
        if "--sequences" in workload.flags:
            sides += [[*side, "--engine.kv-unified", "on"] for side in sides[1:]]
        measure = gpu_memory.run_watched if workload.watched else run
        own, *theirs = self.interleaved(sides, 1 if workload.long else self.rounds, measure)
        return Comparison(own, theirs)

    def interleaved(
        self, sides: Sequence[Sequence[Word]], rounds: int, measure: Measure = run
    ) -> list[Runs]:
        """A machine's speed wanders, so each round runs every side."""
        runs = [Runs([]) for _ in sides]
        for _ in range(rounds):
            for words, each in zip(sides, runs, strict=True):
                each.rounds.append(self.bench(*words, measure=measure))
        return runs

    def bench(self, *words: Word, measure: Measure = run) -> Finished:
        print("bench", *words, file=sys.stderr, flush=True)
        done = measure(self.program, "bench", *words, "--json")
        self.records.append(
            {
                "arguments": [str(word) for word in words],
                "seconds": done.seconds,
                "peak_bytes": done.peak_bytes,
                "reported": json.loads(done.output),
            }
        )
        return done

    def _adapter(self, isa: str | None) -> Path:
        name = "cuda" if self.gpu else isa or "native"
        if name not in self._adapters:
            folder = getattr(self._options, f"{isa}_peer" if isa else "peer")
            if folder is None:
                print(f"Preparing llama.cpp for {name}", file=sys.stderr, flush=True)
                source = ("conda-package", GPU_PEER) if self.gpu else ("llama-source", name)
                folder = installed(*source)
            path = self.folder / f"llama-{name}"
            built = run(self.program, "adapter", folder, "--output", path, "--json")
            facts = json.loads(built.output)["facts"]
            self.peers[name] = f"{facts['version']}, with {facts['core']}, on {facts['hardware']}"
            self._adapters[name] = path
        return self._adapters[name]
