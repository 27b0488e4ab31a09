"""Runs the program, and keeps what it prints."""

import json
import os
import subprocess
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]

SHARDS = 8
Json = dict[str, Any]


class StepError(Exception):
    """A step did not show what it is there to show."""


def expect(condition: bool, message: str) -> None:
    if not condition:
        raise StepError(message)


@dataclass(frozen=True)
class Program:
    """The program, with a folder for its output and the real model and text to use."""

    out: Path
    model: str
    text: Path
    update_goldens: bool
    quantised: Path | None = None

    @property
    def path(self) -> str:
        return os.environ.get("LOCKSTEP_PROGRAM", str(ROOT / "build" / "lockstep"))

    def ask(self, name: str, words: Sequence[str], under: Sequence[str] = ()) -> Json:
        """Runs a command that must succeed, perhaps `under` another program, and gives its JSON."""
        self.out.mkdir(parents=True, exist_ok=True)
        answer, log = self.out / f"{name}.json", self.out / f"{name}.log"
        with answer.open("w") as stdout, log.open("w") as stderr:
            command = [*under, self.path, *words, "--json"]
            status = subprocess.run(command, stdout=stdout, stderr=stderr, check=False).returncode
        expect(status == 0, f"{name} ended with status {status}; see {answer} and {log}")
        result: Json = json.loads(answer.read_text(errors="replace"))
        return result

    def run_cases(
        self, name: str, words: Sequence[str], *, stores: bool = False, under: Sequence[str] = ()
    ) -> Json:
        """`lockstep run`, with no skips allowed. With `stores`, it may update goldens."""
        if stores and self.update_goldens:
            self.ask(f"{name}-update", ["golden", "update", *words])
        report = self.ask(name, ["run", *words], under)
        expect(report["summary"]["skipped"] == 0, f"{name} skipped some results")
        return report

    def run_suites(self, name: str, words: Sequence[str], *, stores: bool = False) -> Json:
        """The same in shards at once, for their results and kernels: the oracle takes most time."""
        if stores and self.update_goldens:
            self.ask(f"{name}-update", ["golden", "update", *words])

        def run_shard(shard: int) -> Json:
            return self.run_cases(f"{name}-{shard}", [*words, "--shard", f"{shard}/{SHARDS}"])

        with ThreadPoolExecutor(SHARDS) as pool:
            reports = list(pool.map(run_shard, range(1, SHARDS + 1)))
        kernels: Counter[str] = Counter()
        for report in reports:
            kernels.update(report["kernels"])
        results = [result for report in reports for result in report["results"]]
        return {"results": results, "kernels": kernels}
