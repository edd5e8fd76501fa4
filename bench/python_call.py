"""Checks that a run costs under 5 µs more from Python than from Rust. Needs a release build of the package.

python bench/python_call.py
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import defrost

MOST_MICROSECONDS = 5.0
ROUNDS = 9
SECONDS = 0.2
DIGITS = Path(__file__).parents[1] / "testdata/digits/tensorflow/model.pb"
NEGATION = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Neg" input: "x" }
"""


def from_rust(model: Path, name: str, shape: tuple[int, ...]) -> float:
    """The median microseconds of `Session::run`, as the same build's command times it."""
    options = ["--random-inputs", "--shape", f"{name}={','.join(map(str, shape))}", "--threads", "1", "--json"]
    command = [sys.executable, "-m", "defrost", "bench", str(model), "--seconds", str(SECONDS), *options]
    return 1e3 * json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["median_ms"]


def from_python(call: Callable[[], object]) -> float:
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def race(title: str, path: Path, name: str, shape: tuple[int, ...]) -> bool:
    feed = {name: np.random.default_rng(0).random(shape, np.float32)}
    options = defrost.SessionOptions()
    options.intra_op_num_threads = 1
    model, session = defrost.load(path, threads=1), defrost.InferenceSession(path, options)
    calls = [lambda: model.run(feed), lambda: session.run(None, feed)]
    rounds = [[from_rust(path, name, shape), *map(from_python, calls)] for _ in range(ROUNDS)]
    # Noise only ever adds time.
    rust, *python = np.min(rounds, axis=0)
    print(f"{title:12} {rust:8.2f}", *(f"{own:8.2f} ({own - rust:+.2f})" for own in python))
    return max(python) - rust < MOST_MICROSECONDS


def main() -> int:
    print(f"{'µs':12} {'Rust':>8} {'Model.run':>16} {'InferenceSession':>16}")
    with tempfile.TemporaryDirectory() as folder:
        negation = Path(folder, "negation.pbtxt")
        negation.write_text(NEGATION)
        passed = [race("one operator", negation, "x", (1, 16)), race("digits", DIGITS, "image", (1, 8, 8, 1))]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
