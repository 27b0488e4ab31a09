"""Builds a commit, and takes the digests of the case there."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from bisection.git import git, title

BAD_INPUT, MACHINE_LACKS = 2, 3


class NoBitsError(Exception):
    """A commit gives no digest."""

    def __init__(self, reason: str, status: int = BAD_INPUT) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Bits:
    """One result. Two are equal if their outputs are."""

    digest: str
    layers: list[str]
    inputs: str = field(compare=False)
    error: float | None = field(compare=False)  # Against float64.


@dataclass(frozen=True)
class CaseRunner:
    """Passes as JSON to the search and to each of its steps. Paths are absolute."""

    scratch: str
    directory: str  # The user's, for relative paths in a setup.
    cases: str
    case: str
    setups: list[str]
    definitions: list[str]  # For CMake.
    timeout: float
    good: str

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @property
    def tree(self) -> Path:
        return Path(self.scratch, "tree")

    @property
    def build_log(self) -> Path:
        return Path(self.scratch, "build.log")

    def bits_at(self, commit: str) -> list[Bits]:
        """One for each setup. A commit is built once."""
        stored = Path(self.scratch, f"{commit}.json")
        if not stored.exists():
            print(f"Building {title(self.tree, commit)}", file=sys.stderr, flush=True)
            self._build(commit)
            stored.write_text(json.dumps([asdict(self._steady_run(each)) for each in self.setups]))
        return [Bits(**entry) for entry in json.loads(stored.read_text())]

    def _build(self, commit: str) -> None:
        git(self.tree, "checkout", "--quiet", "--force", "--detach", commit)
        command = [str(self.tree / "scripts" / "build"), *self.definitions]
        env = {**os.environ, "CCACHE_BASEDIR": str(self.tree)}
        try:
            with self.build_log.open("w") as log:
                subprocess.run(command, cwd=self.tree, env=env, stdout=log, stderr=log, check=True)
        except (OSError, subprocess.CalledProcessError):
            lines = self.build_log.read_text(errors="replace").splitlines()
            errors = [line for line in lines if "error:" in line or "CMake Error" in line]
            raise NoBitsError(
                ": ".join(["it does not build", *(errors[:1] or lines[-1:])])
            ) from None
        finally:
            # A build that writes to tracked files would stop the next checkout.
            git(self.tree, "reset", "--quiet", "--hard")

    def _steady_run(self, setup: str) -> Bits:
        first = self._run(setup)
        if self._run(setup) != first:
            raise NoBitsError(f"two runs under {setup} differ, which `lockstep explain` looks into")
        return first

    def _run(self, setup: str) -> Bits:
        # An empty folder of goldens: the commit's own may have moved with its bits.
        goldens = Path(self.scratch, "goldens")
        goldens.mkdir(exist_ok=True)
        command = [str(self.tree / "build" / "lockstep"), "run", self.cases, "--json"]
        command += ["--case", self.case, "--setup", setup, "--golden", str(goldens)]
        try:
            done = subprocess.run(
                command,
                cwd=self.directory,
                env={**os.environ, "LOCKSTEP_HOME": str(self.tree)},
                capture_output=True,
                errors="replace",
                timeout=self.timeout,
            )
        except subprocess.TimeoutExpired:
            raise NoBitsError(f"the case did not end within {self.timeout:g} s") from None
        except OSError as error:
            raise NoBitsError(f"its program does not start: {error.strerror}") from None
        return _bits_of(done)


def _bits_of(done: subprocess.CompletedProcess[str]) -> Bits:
    try:
        (result,) = json.loads(done.stdout)["results"]
    except (ValueError, KeyError):
        said = done.stderr.strip().rpartition("\n")[2].removeprefix("error: ")
        status = MACHINE_LACKS if done.returncode == MACHINE_LACKS else BAD_INPUT
        raise NoBitsError(said or f"its program ended with {done.returncode}", status) from None
    if "digest" not in result:
        status = MACHINE_LACKS if result["status"] == "skipped" else BAD_INPUT
        raise NoBitsError(f"the case gave no result: {result['reason']}", status)
    error = result.get("accuracy", {}).get("relative")
    return Bits(result["digest"], result.get("layer_digests", []), result["inputs_digest"], error)
