"""Shows that time and memory grow in step with a graph, whatever its form.

    python bench/scaling.py --defrost target/release/defrost [--nodes 200000] [FORM...]

Each form is run with a tenth of the nodes and with all of them. Times are CPU seconds from start to exit.
"""

import argparse
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

FLOAT, TF_INT32, ONNX_INT64 = 1, 3, 7
STEEPEST = 20
Form = Callable[[int], Iterable[bytes]]


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, *values: int | str | bytes) -> bytes:
    """A protobuf field, once for each value."""

    def encode(value: int | str | bytes) -> bytes:
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        contents = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(contents)) + contents

    return b"".join(map(encode, values))


def tf(name: str, operator: str, *inputs: str, **attributes: bytes) -> bytes:
    entries = (field(1, key) + field(2, value) for key, value in attributes.items())
    return field(1, field(1, name) + field(2, operator) + field(3, *inputs) + field(5, *entries))


def tf_shape(*sizes: int) -> bytes:
    return field(2, *(field(1, size) for size in sizes))


def tf_constant(name: str, dtype: int, sizes: list[int], content: bytes) -> bytes:
    return tf(name, "Const", value=field(8, field(1, dtype) + field(2, tf_shape(*sizes)) + field(4, content)))


def tf_input(name: str) -> bytes:
    return tf(name, "Placeholder", dtype=field(6, FLOAT), shape=field(7, tf_shape(-1, 2)))


def onnx(name: str, operator: str, *inputs: str, **attributes: bytes) -> bytes:
    entries = (field(1, key) + value for key, value in attributes.items())
    return field(1, field(1, *inputs) + field(2, name) + field(4, operator) + field(5, *entries))


def onnx_constant(name: str, dtype: int, sizes: list[int], content: bytes) -> bytes:
    return field(5, field(1, *sizes) + field(2, dtype) + field(8, name) + field(9, content))


def onnx_input(name: str) -> bytes:
    shape = field(1, field(2, "n"), field(1, 2))
    return field(11, field(1, name) + field(2, field(1, field(1, FLOAT) + field(2, shape))))


def onnx_graph(nodes: bytes, inputs: list[str], outputs: list[str]) -> bytes:
    ports = field(11, *(field(1, name) for name in inputs)) + field(12, *(field(1, name) for name in outputs))
    return field(20, 5) + field(6, nodes + ports)


def chain(size: int, link: Callable[[str, str], bytes]) -> Form:
    """Repeats `link(output, input)`, which has `size` nodes, from `x` to `y`."""

    def form(nodes: int) -> Iterator[bytes]:
        names = ["x", *(f"n{number}" for number in range(nodes // size - 1)), "y"]
        return map(link, names[1:], names)

    return form


def fan(size: int, spoke: Callable[[str], bytes], hub: Callable[[list[str]], bytes]) -> Form:
    def form(nodes: int) -> Iterator[bytes]:
        names = [f"n{number}" for number in range(nodes // size)]
        yield from map(spoke, names)
        yield hub(names)

    return form


def number(name: str) -> bytes:
    return struct.pack("<f", int(name[1:] or 0))


def tf_branch(y: str, x: str) -> bytes:
    return tf(f"{y}s", "Switch", x, "p") + tf(f"{y}n", "Neg", f"{y}s:1") + tf(y, "Merge", f"{y}s", f"{y}n")


def tf_loop(y: str, x: str) -> bytes:
    frame, constant = field(2, y), field(5, 1)
    entries = tf(f"{y}e", "Enter", x, frame_name=frame) + tf(
        f"{y}p", "Enter", "p", frame_name=frame, is_constant=constant
    )
    head = (
        tf(f"{y}m", "Merge", f"{y}e", f"{y}n")
        + tf(f"{y}c", "LoopCond", f"{y}p")
        + tf(f"{y}s", "Switch", f"{y}m", f"{y}c")
    )
    return entries + head + tf(f"{y}n", "NextIteration", f"{y}s:1") + tf(y, "Exit", f"{y}s")


def onnx_branch(y: str, x: str) -> bytes:
    then, otherwise = (onnx_graph(onnx(y + arm, arm, x), [], [y + arm]) for arm in ("Neg", "Abs"))
    return onnx(y, "If", "p", then_branch=then, else_branch=otherwise)


def onnx_loop(y: str, x: str) -> bytes:
    return onnx(y, "Loop", "two", "", x, body=onnx_graph(onnx("t", "Neg", "s"), ["i", "c", "s"], ["c", "t"]))


def common(node: Callable[..., bytes], constant: Callable[..., bytes], port: Callable[[str], bytes]) -> dict[str, Form]:
    total = "AddN" if node is tf else "Sum"
    return {
        "chain": chain(1, lambda y, x: node(y, "Tanh", x)),
        "backwards": lambda nodes: reversed(list(chain(1, lambda y, x: node(y, "Neg", x))(nodes))),
        "identities": chain(1, lambda y, x: node(y, "Identity", x)),
        "scales": chain(2, lambda y, x: constant(f"{y}c", FLOAT, [], number(y)) + node(y, "Mul", x, f"{y}c")),
        "layers": chain(
            3,
            lambda y, x: node(f"{y}m", "MatMul", x, "w") + node(f"{y}a", "Add", f"{y}m", x) + node(y, "Relu", f"{y}a"),
        ),
        "ladder": chain(
            3, lambda y, x: node(f"{y}a", "Neg", x) + node(f"{y}b", "Abs", x) + node(y, "Add", f"{y}a", f"{y}b")
        ),
        "reshapes": chain(2, lambda y, x: node(f"{y}s", "Shape", x) + node(y, "Reshape", x, f"{y}s")),
        "fan": fan(
            2,
            lambda y: constant(f"{y}c", FLOAT, [], number(y)) + node(y, "Mul", "x", f"{y}c"),
            lambda xs: node("y", total, *xs),
        ),
        "twins": fan(1, lambda y: node(y, "Neg", "x"), lambda xs: node("y", total, *xs)),
        "siblings": fan(
            2,
            lambda y: constant(f"{y}c", FLOAT, [2, 2], number(y) * 4) + node(y, "MatMul", "x", f"{y}c"),
            lambda xs: node("y", total, *xs),
        ),
        "inputs": fan(1, port, lambda xs: node("y", total, *xs)),
    }


TENSORFLOW = common(tf, tf_constant, tf_input) | {
    "transposes": chain(1, lambda y, x: tf(y, "Transpose", x, "swap")),
    "concat": fan(1, lambda y: tf(y, "Neg", "x"), lambda xs: tf("y", "ConcatV2", *xs, "zero")),
    "orders": fan(1, lambda y: tf(y, "NoOp", "^x"), lambda xs: tf("y", "Neg", "x", *(f"^{x}" for x in xs))),
    "branches": chain(3, tf_branch),
    "loops": chain(7, tf_loop),
    "calls": chain(2, lambda y, x: tf(y, "negate", x)),
}
ONNX = common(onnx, onnx_constant, onnx_input) | {
    "transposes": chain(1, lambda y, x: onnx(y, "Transpose", x)),
    "concat": fan(
        1, lambda y: onnx(y, "Neg", "x"), lambda xs: onnx("y", "Concat", *xs, axis=field(20, 2) + field(3, 0))
    ),
    "branches": chain(3, onnx_branch),
    "loops": chain(7, onnx_loop),
    "calls": chain(2, lambda y, x: field(1, field(1, x) + field(2, y) + field(4, "Negate") + field(7, "own"))),
}
WEIGHTS = ("w", FLOAT, [2, 2], struct.pack("<4f", 0, -1, -1, 0))


def tensorflow_file(nodes: bytes) -> bytes:
    axes = tf_constant("swap", TF_INT32, [2], struct.pack("<2i", 1, 0)) + tf_constant("zero", TF_INT32, [], bytes(4))
    never = (
        tf("size", "Size", "x") + tf("p", "Greater", "size", "many") + tf_constant("many", TF_INT32, [], b"\0\1\0\0")
    )
    signature = field(1, "negate") + field(2, field(1, "a")) + field(3, field(1, "b"))
    body = field(1, "n") + field(2, "Neg") + field(3, "a")
    function = field(1, signature) + field(3, body) + field(4, field(1, "b") + field(2, "n:y:0"))
    return (
        tf_input("x")
        + tf_constant(*WEIGHTS)
        + axes
        + never
        + nodes
        + field(2, field(1, function))
        + field(4, field(1, 2000))
    )


def onnx_file(nodes: bytes) -> bytes:
    constants = onnx_constant(*WEIGHTS) + onnx_constant("two", ONNX_INT64, [], struct.pack("<q", 2))
    condition = onnx("size", "Size", "x") + onnx("p", "Less", "size", "two")
    graph = onnx_input("x") + constants + condition + nodes + field(12, field(1, "y"))
    body = field(1, "a") + field(2, "b") + field(4, "Neg")
    function = field(1, "Negate") + field(4, "a") + field(5, "b") + field(7, body) + field(10, "own")
    return field(1, 8) + field(7, graph) + field(8, field(2, 18), field(1, "own") + field(2, 1)) + field(25, function)


def measure(command: list[str], contents: bytes) -> tuple[float, float]:
    """CPU seconds and peak megabytes; infinite if the run fails."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "model").write_bytes(contents)
        # A child of this process would start out with its peak of memory, so a shell starts the run.
        script = 'ulimit -t 20; /usr/bin/time -f "%U %S %M" -o times "$@"'
        ended = subprocess.run(["sh", "-c", script, "sh", *command], cwd=folder, capture_output=True, check=False)
        user, system, peak = map(float, (Path(folder) / "times").read_text().split()[-3:])
    return (user + system, peak / 1024) if ended.returncode == 0 else (float("inf"), float("inf"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("forms", nargs="*")
    parser.add_argument("--defrost", type=os.path.abspath, required=True)
    parser.add_argument("--nodes", type=int, default=200_000)
    arguments = parser.parse_args()
    command = [arguments.defrost, "run", "model", "--random-inputs", "--output", "y", "--threads", "1"]
    print("| format | form | seconds | × a tenth's | MB | × a tenth's |\n|---|---|---|---|---|---|")
    steepest = 0.0
    for name, forms, wrap in [("TensorFlow", TENSORFLOW, tensorflow_file), ("ONNX", ONNX, onnx_file)]:
        for form in (form for form in forms if form in (arguments.forms or forms)):
            sizes = (arguments.nodes // 10, arguments.nodes)
            (few_seconds, few_bytes), (seconds, peak) = (
                measure(command, wrap(b"".join(forms[form](n)))) for n in sizes
            )
            ratios = (seconds / max(few_seconds, 0.01), peak / few_bytes)
            print(f"| {name} | {form} | {seconds:.2f} | {ratios[0]:.1f} | {peak:.0f} | {ratios[1]:.1f} |", flush=True)
            steepest = max(steepest, *ratios) if seconds < float("inf") else seconds
    return int(steepest > STEEPEST)


if __name__ == "__main__":
    sys.exit(main())
