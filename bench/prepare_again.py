"""Measures what other orders of inputs, lists of outputs and empty inputs cost after a model's first run.

usage: prepare_again.py
The model has 64 MB of weights. Needs Linux, and a release build of the Python package.
"""

import os
import time
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import defrost

SIDE = 2048
MATRICES = 4


def make_model() -> bytes:
    rng = np.random.default_rng(0)
    weights = [numpy_helper.from_array(rng.random((SIDE, SIDE), np.float32), f"w{index}") for index in range(MATRICES)]
    nodes = [helper.make_node("Add", ["a", "b"], ["x0"])]
    nodes += [helper.make_node("MatMul", [f"x{index}", f"w{index}"], [f"x{index + 1}"]) for index in range(MATRICES)]
    a, b, last = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", SIDE]) for name in ("a", "b", "x4"))
    return helper.make_model(helper.make_graph(nodes, "chain", [a, b], [last], weights)).SerializeToString()


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    model = defrost.load(make_model())
    row = np.ones((1, SIDE), np.float32)
    calls = {
        "the first run": lambda: model.run({"a": row, "b": row}),
        "the same again": lambda: model.run({"a": row, "b": row}),
        "another order of inputs": lambda: model.run({"b": row, "a": row}),
        "another list of outputs": lambda: model.run({"a": row, "b": row}, ["x4", "x1"]),
        "empty inputs": lambda: model.run({"a": row[:0], "b": row[:0]}),
        "another session": lambda: model.with_options(threads=1).run({"a": row, "b": row}),
    }
    for name, call in calls.items():
        before = resident_megabytes()
        start = time.perf_counter()
        call()
        print(f"{name}: {(time.perf_counter() - start) * 1e3:.1f} ms, {resident_megabytes() - before:+.1f} MB")


if __name__ == "__main__":
    main()
