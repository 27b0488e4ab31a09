"""Runs a command that may hang or start others, so that none of its processes outlives the call.

The tools under scripts/ and ci/ use it, so it needs only the standard library. A short command
that starts nothing else needs no more than `subprocess.run`.
"""

import contextlib
import os
import resource
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

Word = str | int | Path

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 10
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Exit:
    status: int
    """Negative for a signal, as in `subprocess`."""
    seconds: float
    peak_bytes: int
    """Of the command or a larger one that it waited for. At least the caller's own peak."""


def run(
    words: Sequence[Word],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdout: IO[str] | None = None,
    stderr: IO[str] | None = None,
    timeout: float | None = None,
) -> Exit:
    """Runs a command in a process group of its own, which is ended however the call ends.

    `env` is added to the caller's environment. Raises TimeoutError after `timeout` seconds, and
    another OSError if the command cannot start. Call `raise_on_stop_signals` first, since a
    terminal's signals do not reach that group.
    """
    start = time.perf_counter()
    process = subprocess.Popen(
        [str(word) for word in words],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        process_group=0,
    )
    try:
        process.returncode, usage = _wait(process.pid, timeout)
        return Exit(process.returncode, time.perf_counter() - start, usage.ru_maxrss * 1024)
    finally:
        _end_group(process)


def raise_on_stop_signals() -> None:
    """The first signal to stop raises KeyboardInterrupt. More would cut the cleaning up short."""

    def stop(*_: object) -> None:
        ignore_stop_signals()
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, stop)


def ignore_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _wait(pid: int, timeout: float | None) -> tuple[int, resource.struct_rusage]:
    """Popen.wait would discard the resource usage."""
    start = time.monotonic()
    while True:
        ended, status, usage = os.wait4(pid, 0 if timeout is None else os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status), usage
        if timeout is not None and time.monotonic() - start > timeout:
            raise TimeoutError
        time.sleep(_POLL_SECONDS)


def _end_group(leader: subprocess.Popen[bytes]) -> None:
    """Asks first, since ninja's compilers have groups of their own, which only ninja can end."""
    deadline = time.monotonic() + _GRACE_SECONDS
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            leader.poll()
            os.killpg(leader.pid, 0)  # Raises once the group is empty.
            time.sleep(_POLL_SECONDS)
        os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()
