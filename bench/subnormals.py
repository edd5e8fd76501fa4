"""Measures what subnormal weights and inputs cost a convolution and a matrix product, as a ratio to normal ones.

usage: subnormals.py
Needs a release build of the Python package.
"""

import statistics
import timeit
from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import defrost

# An operator, with the shapes of its input and its weights.
LAYERS = [("Conv", (1, 64, 56, 56), (64, 64, 3, 3)), ("MatMul", (128, 768), (768, 768))]
SUBNORMAL = 1e-40
SHARES = [0.1, 0.5, 1.0]


def values(shape: tuple[int, ...], subnormal_share: float) -> np.ndarray:
    random = np.random.default_rng(0)
    scales = np.where(random.random(shape) < subnormal_share, SUBNORMAL, 1.0)
    return (random.standard_normal(shape) * scales).astype("float32")


def runner(operator: str, x: np.ndarray, weights: np.ndarray) -> Callable[[], object]:
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", "w"], ["y"])],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    loaded = defrost.load(model.SerializeToString(), threads=1)
    return lambda: loaded.run({"x": x})


def seconds(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, number=1, repeat=10))


def main() -> None:
    for operator, x, weights in LAYERS:
        normal = runner(operator, values(x, 0), values(weights, 0))
        for share in SHARES:
            variants = {
                "weights": runner(operator, values(x, 0), values(weights, share)),
                "inputs": runner(operator, values(x, share), values(weights, 0)),
            }
            for name, run in variants.items():
                ratio = statistics.median(seconds(run) / seconds(normal) for _ in range(15))
                print(f"{operator}, {share:.0%} of the {name} subnormal: {ratio:.2f}")


if __name__ == "__main__":
    main()
