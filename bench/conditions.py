"""Measures runs under the conditions of a service: new input lengths, a busy core, and no work at all.

usage: conditions.py MODELS
MODELS is the folder from make_models.py. Needs Linux, two cores, and a release build of the Python package.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import defrost

Tensors = dict[str, np.ndarray]


def load(folder: Path, threads: int) -> tuple[defrost.Model, Tensors]:
    model, inputs = defrost.load(next(folder.glob("model.*")), threads=threads), dict(np.load(folder / "inputs.npz"))
    model.run(inputs)
    return model, inputs


def seconds(model: defrost.Model, inputs: Tensors) -> float:
    start = time.perf_counter()
    model.run(inputs)
    return time.perf_counter() - start


def new_length(folder: Path) -> float:
    """What the first run at a length takes more than the next ones, as a share of those."""
    model, longest = load(folder, 2)
    most = max(value.shape[-1] for value in longest.values())
    shares = []
    for length in np.random.default_rng(0).permutation(np.arange(most // 4, most)):
        inputs = {name: value[:, :length] if value.ndim == 2 else value for name, value in longest.items()}
        inputs |= {"input_lengths": np.array([length])} if "input_lengths" in inputs else {}
        first, *later = (seconds(model, inputs) for _ in range(4))
        shares.append(first / statistics.median(later) - 1)
    return statistics.median(shares)


def busy_core(folder: Path) -> float:
    """The time of two threads over that of one, while another process keeps a core busy."""
    (one, inputs), (two, _) = load(folder, 1), load(folder, 2)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            times = [[sum(seconds(model, inputs) for _ in range(5)) for model in (one, two)] for _ in range(9)]
        finally:
            hog.kill()
    return statistics.median(both / alone for alone, both in times)


def idle(folder: Path) -> float:
    """The processor time of the second that follows a run, in seconds."""
    model, inputs = load(folder, 2)
    model.run(inputs)
    before = time.process_time()
    time.sleep(1)
    return time.process_time() - before


def main(models: Path) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for name in ("minilm", "minilm_int8", "piper_tts"):
        print(f"{name}: a new length costs {new_length(models / name):.1%} of a run")
    for name in ("resnet50", "mobilenet_v2", "minilm_short", "bilstm", "piper_tts"):
        print(f"{name}: beside a busy core, two threads take {busy_core(models / name):.2f} of one's time")
    print(f"idle: {idle(models / 'mobilenet_v2') * 1e3:.1f} ms of processor time in the second after a run")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
