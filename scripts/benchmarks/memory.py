"""How fast the host's memory is read, which bounds decoding."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def read_bandwidth(size: int, threads: int) -> float:
    """Bytes a second, at best. A buffer of a model's size gets as much from the caches as it."""
    shares = [np.ones(max(1, size // threads // 8), np.uint64) for _ in range(threads)]
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(20):
            start = time.perf_counter()
            list(pool.map(np.max, shares))
            seconds.append(time.perf_counter() - start)
    return sum(share.nbytes for share in shares) / min(seconds)
