"""Generates tokens greedily with a key-value cache, through ONNX Runtime's Python calls, in both engines.

usage: tokens.py MODEL.onnx [--threads N] [--prompt 128] [--tokens 64]     (a decoder from make_modern.py)
Unlike race.py, it sees what the first tokens cost and what memory a whole generation takes. The last line gives
ONNX Runtime's figures over defrost's, so more is better.
"""

import argparse
import importlib
import json
import resource
import statistics
import subprocess
import sys
import time

import numpy as np

ENGINES = ["onnxruntime", "defrost"]


def generate(engine: str, args: argparse.Namespace) -> dict[str, float]:
    ort = importlib.import_module(engine)
    options = ort.SessionOptions()
    options.intra_op_num_threads = args.threads
    start = time.perf_counter()
    session = ort.InferenceSession(args.model, options)
    ports = {port.name: port for port in session.get_inputs()}
    names = [port.name for port in session.get_outputs()]
    cache = {
        name: np.zeros((1, port.shape[1], 0, 64), "float16" if "16" in port.type else "float32")
        for name, port in ports.items()
        if name.startswith("past")
    }
    ids, seen, times = np.random.default_rng(0).integers(1000, 20000, (1, args.prompt)), 0, []
    for _ in range(args.tokens):
        end = seen + ids.shape[1]
        known = {
            "input_ids": ids,
            "attention_mask": np.ones((1, end), "int64"),
            "position_ids": np.arange(seen, end)[None],
            **cache,
        }
        outputs = dict(zip(names, session.run(None, {name: known[name] for name in ports}), strict=True))
        ids, seen = outputs.pop("logits")[:, -1:].argmax(-1), end
        cache = {name.replace("present", "past_key_values"): value for name, value in outputs.items()}
        times.append(time.perf_counter() - start)
        start += times[-1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {
        "first_ms": times[0] * 1e3,
        "second_ms": times[1] * 1e3,
        "later_ms": statistics.median(times[2:]) * 1e3,
        "peak_mb": peak,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompt", type=int, default=128)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", choices=ENGINES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print(json.dumps(generate(args.worker, args)))
        return
    rounds = [
        [json.loads(subprocess.check_output([sys.executable, *sys.argv, "--worker", engine])) for engine in ENGINES]
        for _ in range(args.rounds)
    ]
    keys = list(rounds[0][0])
    for index, engine in enumerate(ENGINES):
        print(f"{engine:12}", *(f"{key} {statistics.median(pair[index][key] for pair in rounds):.0f}" for key in keys))
    print(
        f"{'ratio':12}",
        *(f"{key} {statistics.median(theirs[key] / ours[key] for theirs, ours in rounds):.2f}" for key in keys),
    )


if __name__ == "__main__":
    main()
