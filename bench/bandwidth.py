"""Measures how fast one and two threads read memory, which bounds a decoder's step.

usage: OPENBLAS_NUM_THREADS=1 bandwidth.py
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

BYTES = 512 << 20


def read(values: np.ndarray) -> None:
    """A product with a vector reads several rows at once, which one stream of addresses would not keep up with."""
    rows = values.reshape(-1, 4096)
    rows @ rows[0]


def main() -> None:
    values = np.ones(BYTES // 4, np.float32)
    for threads in (1, 2):
        times = []
        with ThreadPoolExecutor(threads) as pool:
            for _ in range(15):
                start = time.perf_counter()
                list(pool.map(read, np.split(values, threads)))
                times.append(time.perf_counter() - start)
        print(f"{threads} threads: {BYTES / min(times) / 1e9:.1f} GB/s")


if __name__ == "__main__":
    main()
