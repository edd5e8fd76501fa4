"""What the server adds to the library: the time of one gRPC call, and the throughput under load.

    python bench/serving.py CASE... --server target/release/defrost-serve

It needs release builds of the server and the Python package, and tensorflow-serving-api. All runs on 127.0.0.1.
"""

import argparse
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from os import cpu_count
from pathlib import Path

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest

import defrost

ROUNDS = 5
CLIENTS_FOR_EACH_CORE = 4

Call = Callable[[], object]


@contextmanager
def served(binary: str, model: Path) -> Iterator[grpc.Channel]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([binary, model, f"--port={port}"], stderr=subprocess.DEVNULL) as server:
        try:
            with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
                grpc.channel_ready_future(channel).result(timeout=120)
                yield channel
        finally:
            server.terminate()


def milliseconds(call: Call, seconds: float) -> float:
    times = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def per_second(call: Call, threads: int, seconds: float) -> float:
    stop = threading.Event()

    def repeat() -> int:
        count = 0
        while not stop.is_set():
            call()
            count += 1
        return count

    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        counts = [pool.submit(repeat) for _ in range(threads)]
        time.sleep(seconds)
        stop.set()
    return sum(count.result() for count in counts) / (time.perf_counter() - start)


def medians(*measures: Callable[[], float]) -> list[float]:
    """The measures take turns, so that a slow spell of the machine falls on all."""
    rounds = [[measure() for measure in measures] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def race(case: Path, binary: str, seconds: float) -> str:
    path = next(path for name in ("saved_model", "model.pb", "model.onnx") if (path := case / name).exists())
    inputs = dict(np.load(case / "inputs.npz"))
    request = PredictRequest(model_spec={"name": "default"})
    for name, value in inputs.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
    message = request.SerializeToString()
    model = defrost.load(path)
    cores = cpu_count() or 1

    with served(binary, path) as channel:
        remote = partial(channel.unary_unary("/tensorflow.serving.PredictionService/Predict"), message)
        local = partial(model.run, inputs)
        # The library's best throughput is with one run on each core.
        narrow = partial(model.with_options(threads=1).run, inputs)
        library, server = medians(*(partial(milliseconds, call, seconds) for call in (local, remote)))
        most, reached = medians(
            partial(per_second, narrow, cores, seconds),
            partial(per_second, remote, cores * CLIENTS_FOR_EACH_CORE, seconds),
        )
    latency = f"{library:.2f} | {server - library:+.2f}"
    return f"| {case.name} | {len(message) / 1000:.0f} | {latency} | {most:.0f} | {reached / most:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--server", default="defrost-serve")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each measure in each round")
    arguments = parser.parse_args()
    print("| model | request, kB | library, ms | gRPC adds, ms | library, runs/s | server under load |")
    print("|---|---|---|---|---|---|")
    for case in arguments.cases:
        print(race(case, arguments.server, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
