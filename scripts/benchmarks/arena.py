"""Where the two engines meet: the same file, the same work, by turns."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import card, models
from benchmarks.programs import Finished, installed, run
from processes import Word

GPU_PEER = "llama.cpp=7700=cuda130*"
# Instruction sets that both sides can be held to, by our name and by their makers'.
HELD_ISAS = {"avxvnni": "AVX-VNNI", "avx2": "AVX2"}

Runner = Callable[..., Finished]


@dataclass(frozen=True)
class Work:
    model: models.Model
    flags: tuple[Word, ...] = ()  # For `lockstep bench`, on both sides.
    isa: str | None = None  # One of HELD_ISAS, or the machine's best.
    long: bool = False  # Too long to repeat.
    watched: bool = False  # Its peak is that of the card's memory.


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
class Contest:
    ours: Runs
    theirs: list[Runs]  # With flash attention, and without.

    def peer_speed(self, key: str) -> float:
        return max(runs.speed(key) for runs in self.theirs)


class Arena:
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

    def contest(self, work: Work) -> Contest:
        shared: list[Word] = ["-m", self.file(work.model), "--repetitions", 1, *work.flags]
        if "--threads" not in work.flags:
            shared += ["--threads", self.threads]
        ours = ["--backend", "cuda" if self.gpu else "cpu"]
        ours += ["--isa", work.isa] if work.isa else []
        peer: list[Word] = ["--engine", "llama.cpp", "--llama-build", self._adapter(work.isa)]
        peer += ["--gpu-layers", "all" if self.gpu else "0", "--flash-attention"]
        sides = [[*shared, *side] for side in (ours, [*peer, "on"], [*peer, "off"])]
        runner = card.run_watched if work.watched else run
        own, *theirs = self.by_turns(sides, 1 if work.long else self.rounds, runner)
        return Contest(own, theirs)

    def by_turns(
        self, sides: Sequence[Sequence[Word]], rounds: int, runner: Runner = run
    ) -> list[Runs]:
        """A machine's speed wanders, so each round runs every side."""
        runs = [Runs([]) for _ in sides]
        for _ in range(rounds):
            for words, each in zip(sides, runs, strict=True):
                each.rounds.append(self.bench(*words, runner=runner))
        return runs

    def bench(self, *words: Word, runner: Runner = run) -> Finished:
        print("bench", *words, file=sys.stderr, flush=True)
        done = runner(self.program, "bench", *words, "--json")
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
