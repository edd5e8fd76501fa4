"""Measures `defrost batch` on a table of 100,000 rows, as a ratio to the model's own time for as many items.

usage: batch_time.py DEFROST
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MODEL = Path(__file__).parents[1] / "testdata/digits/onnx/model.onnx"
ROWS = 100_000
BATCH = 256


def job_seconds(defrost: str, table: Path, results: Path) -> float:
    start = time.perf_counter()
    subprocess.run([defrost, "batch", MODEL, table, "--save", results], check=True, capture_output=True)
    return time.perf_counter() - start


def model_seconds(defrost: str, batch: Path) -> float:
    report = subprocess.check_output([defrost, "bench", MODEL, f"-iimage={batch}", "--seconds=0.5", "--json"])
    return float(json.loads(report)["median_ms"]) / 1e3 * ROWS / BATCH


def main(defrost: str, folder: Path) -> None:
    pixels = np.random.default_rng(0).random((ROWS, 64), "float32")
    table, batch = folder / "rows.csv", folder / "batch.npy"
    np.savetxt(table, pixels, "%.4f", ",")
    np.save(batch, pixels[:BATCH].reshape(BATCH, 8, 8, 1))
    rounds = [(job_seconds(defrost, table, folder / f"{turn}.csv"), model_seconds(defrost, batch)) for turn in range(9)]
    job, model = map(statistics.median, zip(*rounds, strict=True))
    print(f"the job {job:.2f} s, the model {model:.2f} s, ratio {job / model:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
