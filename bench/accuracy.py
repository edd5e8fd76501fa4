"""Measures what the optimiser costs in accuracy, beside ONNX Runtime, on case folders from make_modern.py.

usage: accuracy.py CASE...
An error is the distance of the first output from defrost's unoptimised one, as a share of that one's length.
Needs a release build of the Python package.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

import defrost


def error(got: np.ndarray, reference: np.ndarray) -> float:
    reference = reference.astype("float64")
    return float(np.linalg.norm(got - reference) / np.linalg.norm(reference))


def main() -> None:
    print(f"{'':20}{'onnxruntime':>14}{'defrost':>14}{'ratio':>8}")
    for folder in map(Path, sys.argv[1:]):
        model = folder / "model.onnx"
        inputs = dict(np.load(folder / "inputs.npz"))
        output = next(iter(np.load(folder / "expected.npz")))
        reference = defrost.load(model, optimize=False).run(inputs)[output]
        theirs = error(onnxruntime.InferenceSession(model).run([output], inputs)[0], reference)
        ours = error(defrost.load(model).run(inputs)[output], reference)
        print(f"{folder.name:20}{theirs:14.2e}{ours:14.2e}{ours / theirs:8.2f}", flush=True)


if __name__ == "__main__":
    main()
