"""Runs a model in TensorFlow or ONNX Runtime, and saves its inputs and inner tensors as a case folder."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from defrost import Error, FileError, InputError
from defrost._values import Array, numpy_type

# ONNX Runtime has no way to give the others to NumPy.
_PLAIN_TYPES = ("bool", "int8", "int16", "int32", "int64", "float", "float16", "double", "string")


@dataclass(frozen=True)
class Plan:
    """What the command has found between the inputs and the outputs."""

    file: Path
    format: str
    signature: str | None
    inputs: dict[str, Array]
    outputs: list[str]
    inner: list[str]


@dataclass(frozen=True)
class Recording:
    model: Path
    engine: str
    tensors: dict[str, Any]


def record(model: Path, folder: Path, input_options: Sequence[str] = ()) -> Path:
    """Makes the case folder, whole or not at all, and gives the path of its model.

    `input_options` choose the inputs, the outputs and the signature as they do for `defrost run`. Inputs without a
    value get seeded random ones.
    """
    return _record(model, folder, input_options)[0]


def _record(model: Path, folder: Path, options: Sequence[str]) -> tuple[Path, Plan]:
    if folder.exists() or folder.is_symlink():
        raise FileError(f"{folder} exists already")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent, prefix=".defrost-") as scratch:
        partial = Path(scratch, "case")
        partial.mkdir()
        plan = _plan(model, partial / "inputs.npz", options)
        recording = _in_own_engine(plan, partial)
        # A file can't keep such strings. An inner tensor can be done without.
        kept = {
            name: value
            for name, value in recording.tensors.items()
            if name in plan.outputs or not _has_string_ending_in_zero(value)
        }
        _save(partial / "expected.npz", kept)
        settings = {"recorded_with": recording.engine} | ({"signature": plan.signature} if plan.signature else {})
        (partial / "case.json").write_text(json.dumps(settings) + "\n")
        shutil.move(partial, folder)
    return folder / recording.model.name, plan


def _plan(model: Path, archive: Path, options: Sequence[str]) -> Plan:
    """The command reads every form of input, and saves them in the archive."""
    command = [sys.executable, "-m", "defrost", "plan-recording", "--save", str(archive), str(model), *options]
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode != 0:
        raise InputError(ended.stderr[max(ended.stderr.find("error: "), 0) :].removeprefix("error: ").rstrip())
    sys.stderr.write(ended.stderr)
    found = json.loads(ended.stdout)
    with np.load(archive) as arrays:
        if any(name not in arrays for name in found["inputs"]):
            raise InputError("only inputs that are tensors can be recorded")
        inputs = {name: _as_input(arrays[name], dtype) for name, dtype in found["inputs"].items()}
    return Plan(Path(found["file"]), found["format"], found["signature"], inputs, found["outputs"], found["inner"])


def _as_input(array: Array, dtype: str) -> Array:
    return array.astype(object if dtype == "string" else numpy_type(dtype))


def _in_own_engine(plan: Plan, folder: Path) -> Recording:
    is_onnx = plan.format.startswith("ONNX")
    try:
        if is_onnx:
            return _in_onnx_runtime(plan, folder)
        # TensorFlow logs its start, and each error before it raises it.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        from defrost._record_tensorflow import in_tensorflow

        return Recording(*in_tensorflow(plan.file, plan.signature, plan.inputs, plan.outputs + plan.inner, folder))
    except (Error, OSError, ModuleNotFoundError):
        raise
    except Exception as error:
        # Neither engine's exceptions have a common base. TensorFlow's go on with the stack that built the node.
        cause = str(getattr(error, "message", error)).partition("\nOriginal stack trace")[0].strip()
        raise Error(f"{'ONNX Runtime' if is_onnx else 'TensorFlow'} can't run the model: {cause}") from error


def _in_onnx_runtime(plan: Plan, folder: Path) -> Recording:
    import onnx
    import onnxruntime

    model = onnx.load(plan.file, format="protobuf")
    onnx.save(model, folder / "model.onnx")
    _cut(model.graph, plan)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def is_plain(kind: str) -> bool:
        return kind.removeprefix("seq(").removeprefix("tensor(").rstrip(")").removeprefix("u") in _PLAIN_TYPES

    names = [output.name for output in session.get_outputs() if is_plain(output.type)]
    as_text = np.vectorize(bytes.decode, otypes=[object])
    feeds = {name: as_text(value) if value.dtype == object else value for name, value in plan.inputs.items()}
    tensors = dict(zip(names, session.run(names, feeds), strict=True))
    return Recording(folder / "model.onnx", f"ONNX Runtime {onnxruntime.__version__}", tensors)


def _cut(graph: Any, plan: Plan) -> None:  # noqa: ANN401
    """Leaves of an ONNX graph the nodes between the plan's inputs and outputs, with all their results as outputs."""
    import onnx

    wanted = dict.fromkeys(plan.outputs + plan.inner)
    nodes = [node for node in graph.node if any(name in wanted and name not in plan.inputs for name in node.output)]
    for node in nodes:
        node.output[:] = [f"{name} (not fed)" if name in plan.inputs else name for name in node.output]
    declared = {value.name: value for value in [*graph.input, *graph.output]}
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in plan.inputs.items()
    ]
    outputs = [declared.get(name) or onnx.ValueInfoProto(name=name) for name in wanted]
    weights = [tensor for tensor in graph.initializer if tensor.name not in plan.inputs]
    cut = onnx.helper.make_graph(nodes, graph.name, inputs, outputs, weights)
    cut.sparse_initializer.extend(graph.sparse_initializer)
    graph.CopyFrom(cut)


def _has_string_ending_in_zero(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_has_string_ending_in_zero, value))
    array = np.asarray(value, dtype=object if isinstance(value, bytes) else None)
    return array.dtype.kind == "O" and any(_encoded(item).endswith(b"\0") for item in array.flat)


def _encoded(string: str | bytes) -> bytes:
    return string.encode() if isinstance(string, str) else string


def _arrays(name: str, value: object) -> Iterator[tuple[str, Array]]:
    if _has_string_ending_in_zero(value):
        raise InputError(f"a string of `{name}` ends in a zero byte, which an .npz file can't keep")
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _arrays(f"{name}/{number}", item)
        return
    array = np.asarray(value)
    if array.dtype.kind in "OU":
        array = np.array([_encoded(item) for item in array.flat], bytes).reshape(array.shape)
    elif array.dtype.names:
        # TensorFlow's quantised types are records of one field.
        array = array[array.dtype.names[0]]
    elif array.dtype.name.startswith(("bfloat", "float8")):
        array = array.astype(np.float32)
    yield name, array


def _save(path: Path, tensors: Mapping[str, Any]) -> None:
    """`numpy.savez` takes names as keywords, so it can't save a tensor named `file`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in (pair for item in tensors.items() for pair in _arrays(*item)):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m defrost.record", description=__doc__)
    parser.add_argument("model", type=Path, help="a frozen graph, a SavedModel folder or an ONNX model")
    parser.add_argument("folder", type=Path, help="the case folder to make")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="inputs, outputs and signature, as for `defrost run`")
    arguments = parser.parse_args()
    try:
        model, plan = _record(arguments.model, arguments.folder, arguments.options)
    except ModuleNotFoundError as error:
        print(f"error: recording this model needs the package {error.name}", file=sys.stderr)
        return 2
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    files = ["--inputs", model.with_name("inputs.npz"), "--expected", model.with_name("expected.npz")]
    signature = ["--signature", plan.signature] if plan.signature not in (None, "serving_default") else []
    print(shlex.join(map(str, ["defrost", "compare", model, *files, *signature])))
    return 0


if __name__ == "__main__":
    sys.exit(main())
