"""Checks that `defrost batch` takes no more memory for 10,000 items than for 1,000. Needs only Python, on Linux.

python bench/batch_memory.py --defrost target/release/defrost
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MODEL = Path(__file__).parents[1] / "testdata/digits/onnx/model.onnx"
COUNTS = (1_000, 10_000)
# The names of the files are held, to sort them.
MOST_GROWTH_MIB = 2.0


def pictures(folder: Path, count: int) -> Path:
    for index in range(count):
        (folder / f"{index:05}.ppm").write_bytes(b"P6 64 64 255\n" + random.randbytes(64 * 64 * 3))
    return folder


def rows(folder: Path, count: int) -> Path:
    with (folder / "rows.csv").open("w") as table:
        for _ in range(count):
            print(*(f"{random.random():.4f}" for _ in range(64)), sep=",", file=table)
    return folder / "rows.csv"


def peak_mib(defrost: str, make: Callable[[Path, int], Path], count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        items, results = make(Path(folder), count), Path(folder, "results.csv")
        start = time.perf_counter()
        job = subprocess.Popen([defrost, "batch", MODEL, items, "--save", results], stderr=subprocess.DEVNULL)
        # The peak that the system reports at a child's end starts from its parent's, so this watches its own.
        peak = 0.0
        while job.poll() is None:
            lines = Path(f"/proc/{job.pid}/status").read_text().splitlines()
            peak = next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), peak)
            time.sleep(0.002)
        with results.open() as records:
            if job.returncode != 0 or sum(1 for _ in records) != count + 1:
                sys.exit(f"the job on {count} {make.__name__} failed")
        print(f"{count:6} {make.__name__:8} {peak:6.1f} MiB {time.perf_counter() - start:6.2f} s")
        return peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--defrost", default="defrost")
    defrost = parser.parse_args().defrost
    peaks = [[peak_mib(defrost, make, count) for count in COUNTS] for make in (pictures, rows)]
    return 0 if all(many - few < MOST_GROWTH_MIB for few, many in peaks) else 1


if __name__ == "__main__":
    sys.exit(main())
