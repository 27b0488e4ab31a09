"""What a lane works with: a folder, a log, and commands that may fail."""

import argparse
import os
import shlex
import shutil
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

import processes
from processes import Word

ROOT = Path(__file__).resolve().parents[2]


class LaneError(Exception):
    """The lane cannot go on."""


class Lane:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name = name
        self.options = options
        self.folder: Path = options.out / name
        self.log: Path = options.out / f"{name}.log"
        self.notes: list[str] = []
        self.failures: list[str] = []
        self.markdown = ""  # Follows the table in the summary.
        self.seconds: float | None = None  # Until it has ended.
        self._deadline = 0.0

    def carry_out(self, work: Callable[["Lane"], None]) -> None:
        """Whatever goes wrong in `work` becomes a failure of this lane alone."""
        start = time.monotonic()
        self._deadline = start + self.options.timeout
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.log.write_text("")
        try:
            work(self)
        except LaneError as error:
            self.fail(str(error))
        except Exception as error:
            self._write(traceback.format_exc())
            self.fail(f"{type(error).__name__}: {error}")
        self.seconds = time.monotonic() - start

    def note(self, text: str) -> None:
        """Says something at once, and again in the summary."""
        print(f"{self.name}: {text}", flush=True)
        self._write(text)
        self.notes.append(text)

    def fail(self, text: str) -> None:
        self._write(f"FAILED: {text}")
        self.failures.append(text)

    def check(self, what: str, *words: Word, env: Mapping[str, str] | None = None) -> bool:
        """Runs a command in the checkout. If it fails so does the lane, which goes on."""
        status = self._run([str(word) for word in words], env or {})
        if status != 0:
            ending = f"exit status {status}" if status > 0 else f"signal {-status}"
            self.fail(f"{what}: {ending}")
        return status == 0

    def need(self, what: str, *words: Word, env: Mapping[str, str] | None = None) -> None:
        """As check(), but a failure ends the lane."""
        if not self.check(what, *words, env=env):
            raise LaneError(self.failures.pop())

    def can(self, *words: str) -> bool:
        """Whether a command succeeds, which it need not."""
        return self._run(list(words), {}) == 0

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def program(self) -> Path:
        """The ordinary build of lockstep."""
        if chosen := os.environ.get("LOCKSTEP_PROGRAM"):
            return Path(chosen).absolute()
        self.need("the setup", ROOT / "scripts" / "setup")
        self.need("the build", ROOT / "scripts" / "build")
        return ROOT / "build" / "lockstep"

    def build(self, *targets: str, flags: str = "") -> Path:
        """Builds with the unit tests. `flags` replace those of Release."""
        if not os.environ.get("LOCKSTEP_PROGRAM"):
            self.need("the setup", ROOT / "scripts" / "setup", "--test")
        # A build type that CMake does not know adds no flags, and so leaves the asserts on.
        settings = [f"-DCMAKE_BUILD_TYPE={'Sanitize' if flags else 'Release'}"]
        settings += [f"-DCMAKE_CXX_FLAGS={flags}", "-DLOCKSTEP_TESTS=ON"]
        return self.build_with(settings, *targets)

    def build_with(self, settings: list[str], *targets: str, suffix: str = "") -> Path:
        """Builds in a folder of the lane's own, without CUDA unless the settings ask for it."""
        folder = ROOT / f"build-{self.name}{suffix}"
        configure = ("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "-DLOCKSTEP_CUDA=OFF")
        self.need("the configuration", *configure, *settings)
        command = ("cmake", "--build", folder, "--parallel", self.options.jobs, "--target")
        self.need("the build", *command, *targets)
        return folder

    def _write(self, line: str) -> None:
        with self.log.open("a") as log:
            print(line, file=log)

    def _run(self, words: list[str], env: Mapping[str, str]) -> int:
        settings = [f"{name}={shlex.quote(value)}" for name, value in env.items()]
        self._write(" ".join(["$", *settings, shlex.join(words)]))
        left = self._deadline - time.monotonic()
        with self.log.open("a") as log:
            try:
                return processes.run(
                    words, cwd=ROOT, env=env, stdout=log, stderr=log, timeout=left
                ).status
            except TimeoutError:
                raise LaneError(f"not done within {self.options.timeout:g} s") from None
