"""Draws figures on several cores, since matplotlib takes most of a report's time."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress

from lockstep.figures.canvas import Picture, drawing

Job = Callable[[], Picture]
"""It is sent to another process, so it is a `functools.partial` of plain data."""

_MOST_WORKERS = 8
_LEAST_JOBS_EACH = 2


def draw_all(jobs: Mapping[str, Job]) -> dict[str, Picture]:
    workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS, len(jobs) // _LEAST_JOBS_EACH)
    if workers > 1:
        # A sandbox may have no semaphores, and a worker may be killed for memory.
        with suppress(OSError, NotImplementedError, BrokenExecutor):
            return dict(zip(jobs, _draw_in_workers(list(jobs.values()), workers), strict=True))
    return {name: _draw(job) for name, job in jobs.items()}


def _draw(job: Job) -> Picture:
    with drawing():
        return job()


def _draw_in_workers(jobs: list[Job], workers: int) -> list[Picture]:
    # A forked worker has matplotlib loaded already.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _follow_parent)
    try:
        return list(pool.map(_draw, jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leaves Ctrl-C to the parent, and ends with it even if it is killed."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
