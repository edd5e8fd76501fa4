"""Finds operators whose scratch space escapes the limit on memory.

    python fuzz/scratch.py CASES --defrost target/release/defrost [--only OPERATOR...]

It takes one small case for each set of operators, repeats its inputs along an axis until they are large, runs it under
`--max-memory`, and reports the runs whose process grows far beyond that.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from make_corpus import closed_graph, closed_model
from onnx import numpy_helper

MEGABYTE = 1 << 20
INPUT_BYTES = 12 * MEGABYTE
LIMIT = 48 * MEGABYTE
# Beside the limit, a process holds its code, and its inputs as a file and as tensors.
CODE_BYTES = 24 * MEGABYTE
STRING_BYTES = 64
LARGEST_MODEL = 6000
MOST_NODES = 4

Arrays = dict[str, Any]


def opened(path: Path) -> tuple[tuple[str, ...], bytes, Arrays]:
    """A case's operators, its model with constants for inputs, and their values. Any constant can be fed any shape."""
    if path.suffix == ".pb":
        graph = closed_graph(path)
        constants = {node.name: tf.make_ndarray(node.attr["value"].tensor) for node in graph.node if node.op == "Const"}
        operators = [node.op for node in graph.node if node.op not in ("Const", "Identity")]
        return tuple(sorted(operators)), graph.SerializeToString(), constants
    model = closed_model(path)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for value in [*model.graph.output, *model.graph.value_info]:
        value.ClearField("type")
    del model.graph.input[:]
    model.graph.input.extend(onnx.ValueInfoProto(name=name) for name in constants)
    return tuple(sorted(node.op_type for node in model.graph.node)), model.SerializeToString(), constants


def weight(array: Any) -> int:
    return int(array.size * STRING_BYTES if array.dtype.kind in "OS" else array.nbytes)


def enlarged(arrays: Arrays, axis: int) -> Arrays:
    times = INPUT_BYTES // sum(map(weight, arrays.values()))
    large = {}
    for name, array in arrays.items():
        array = array.astype(bytes) if array.dtype.kind == "O" else array
        repeats = [times if own == axis % array.ndim else 1 for own in range(array.ndim)]
        large[name] = np.tile(array, repeats)
        if array.dtype.kind == "f":
            # Sets and sorts take most for values that differ.
            large[name] *= np.linspace(0.9, 1, large[name].size, dtype=array.dtype).reshape(large[name].shape)
    return large


def variants(constants: Arrays) -> Iterator[Arrays]:
    """Enlarges each of the first inputs alone, and with all others of its size, along the first and the last axis."""
    arrays = {name: array for name, array in constants.items() if array.ndim and array.size and array.dtype.kind != "V"}
    seen = set()
    for axis in (0, -1):
        for name, array in list(arrays.items())[:3]:
            alike = tuple(other for other in arrays if arrays[other].shape[axis] == array.shape[axis])
            for names in [(name,), alike]:
                key = (names, axis if any(arrays[own].ndim > 1 for own in names) else 0)
                if key not in seen:
                    seen.add(key)
                    yield enlarged({own: arrays[own] for own in names}, axis)


def excess(defrost: Path, folder: Path, feeds: Arrays) -> int:
    """The bytes by which a run's peak passes what it may take."""
    np.savez(folder / "inputs.npz", **feeds)
    run = [defrost, "run", "model", "--inputs=inputs.npz", f"--max-memory={LIMIT}", "--timeout=1", "--threads=1"]
    measured = ["/usr/bin/time", "-f", "%M", "-o", "peak", "timeout", "10", "prlimit", "--as=4000000000"]
    subprocess.run([*measured, *map(str, run)], cwd=folder, capture_output=True, check=False)
    peak = int((folder / "peak").read_text().split()[-1]) * 1024
    return peak - LIMIT - CODE_BYTES - 2 * INPUT_BYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--defrost", type=lambda path: Path(path).absolute(), required=True)
    parser.add_argument("--only", nargs="+", metavar="OPERATOR")
    arguments = parser.parse_args()
    seen: set[tuple[str, str]] = set()
    findings = 0
    with tempfile.TemporaryDirectory() as folder:
        for path in sorted(arguments.cases.rglob("model.*")):
            if path.stat().st_size > LARGEST_MODEL or path.suffix not in (".pb", ".onnx"):
                continue
            operators, model, constants = opened(path)
            is_new = {(path.suffix, operator) for operator in operators} - seen
            if not is_new or len(operators) > MOST_NODES or (arguments.only and not {*operators} & {*arguments.only}):
                continue
            seen |= is_new
            Path(folder, "model").write_bytes(model)
            most = max((excess(arguments.defrost, Path(folder), feeds) for feeds in variants(constants)), default=0)
            if most > 0:
                findings += 1
                print(f"{most // MEGABYTE} MB too much: {' '.join(operators)} in {path.parent}", flush=True)
    print(f"{len(seen)} operators, {findings} findings")
    return int(findings > 0)


if __name__ == "__main__":
    sys.exit(main())
