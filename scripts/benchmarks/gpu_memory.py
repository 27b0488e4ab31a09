"""How much of a GPU's memory a program takes, by the driver's count, so with CUDA's own."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks.programs import BenchmarkError, Finished, run
from processes import Word

QUERY = ("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits")


def _used_bytes() -> int:
    """On all GPUs."""
    done = subprocess.run(QUERY, capture_output=True, text=True, check=False)
    mebibytes = done.stdout.split()
    if done.returncode != 0 or not all(word.isdecimal() for word in mebibytes):
        said = (done.stdout + done.stderr).strip()
        raise BenchmarkError(f"nvidia-smi does not tell the memory in use: {said}")
    return sum(map(int, mebibytes)) << 20


def run_watched(*words: Word) -> Finished:
    """With the GPUs' peak in place of the host's. It is sampled, so it must last, and nothing
    else may use the GPUs."""
    before, ended = _used_bytes(), threading.Event()

    def sample() -> int:
        peak = before
        while not ended.wait(0.02):
            peak = max(peak, _used_bytes())
        return peak

    # The program runs on the main thread, which is the one that a signal interrupts.
    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(sample)
        try:
            finished = run(*words)
        finally:
            ended.set()
        return replace(finished, peak_bytes=peak.result() - before)
