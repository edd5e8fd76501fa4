"""What the scripts that make models share. They run in environments of their own, so this needs only NumPy."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

Tensors = dict[str, np.ndarray]
Maker = Callable[[Path], None]


def floats(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def save(folder: Path, inputs: Tensors, expected: Tensors, share: float) -> None:
    """The tolerance is a share of the largest expected value for each element, and twice that of the whole's norm."""
    np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
    np.savez(folder / "expected.npz", allow_pickle=False, **expected)
    largest = max(float(np.abs(v).max()) for v in expected.values() if v.dtype.kind == "f")
    (folder / "case.json").write_text(
        json.dumps({"rtol": 1e-3, "atol": share * largest, "relative_l2": 2 * share}) + "\n"
    )


def main(models: dict[str, Maker]) -> None:
    for name in sys.argv[2:] or models:
        folder = Path(sys.argv[1]) / name
        if not (folder / "case.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            models[name](folder)
            print("made", name, flush=True)
