"""Runs work so that none of its processes is left when cleaning up begins."""

import contextlib
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
GRACE_SECONDS = 5


def stop_by_exception() -> None:
    """The first signal to stop raises KeyboardInterrupt. More would cut the cleaning short."""

    def stop(*_: object) -> None:
        _handle_stops(signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, stop)


def in_own_group(work: Callable[[], int]) -> int:
    """The exit status of `work`, run in a process group that is then ended."""
    child = os.fork()
    if child == 0:
        status = 1
        try:
            os.setsid()
            _handle_stops(signal.SIG_DFL)
            status = work()
        except Exception:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(status)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    finally:
        _handle_stops(signal.SIG_IGN)
        _end_group(child)


def _handle_stops(handler: signal.Handlers) -> None:
    for number in STOPS:
        signal.signal(number, handler)


def _end_group(leader: int) -> None:
    """Asks first, since ninja's compilers have groups of their own, which only ninja can end."""
    deadline = time.monotonic() + GRACE_SECONDS
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGTERM)
        while time.monotonic() < deadline:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(leader, os.WNOHANG)
            os.killpg(leader, 0)
            time.sleep(0.05)
        os.killpg(leader, signal.SIGKILL)
