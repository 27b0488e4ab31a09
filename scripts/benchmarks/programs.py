"""Running programs, and what they cost."""

import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path

import processes
from processes import Word

ROOT = Path(__file__).resolve().parents[2]


class BenchmarkError(Exception):
    """A program that the benchmark needs has failed."""


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_bytes: int  # Of the program or a larger one that it started; at least Python's own.


def _forget_own_peak() -> None:
    """Linux starts a child's peak at its parent's. This lowers ours to what we hold now."""
    Path("/proc/self/clear_refs").write_text("5")


def run(*words: Word) -> Finished:
    command = [str(word) for word in words]
    _forget_own_peak()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        try:
            ended = processes.run(command, stdout=output, stderr=errors)
        except OSError as error:
            raise BenchmarkError(f"{command[0]}: {error.strerror}") from None
        output.seek(0)
        errors.seek(0)
        if ended.status != 0:
            raise BenchmarkError(f"{shlex.join(command)} failed:\n{errors.read()[-2000:].rstrip()}")
        return Finished(output.read(), ended.seconds, ended.peak_bytes)


def installed(script: str, *words: str) -> Path:
    """The folder that one of our scripts fills and prints."""
    return Path(run(ROOT / "scripts" / script, *words).output.strip())
