"""Runs a model in TensorFlow or ONNX Runtime, and saves its inputs and all inner tensors as a case folder."""

import argparse
import json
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

from defrost import Error, FileError, InputError, load
from defrost._values import Array, numpy_type

# ONNX Runtime has no way to give the others to NumPy.
_PLAIN_TYPES = ("bool", "int8", "int16", "int32", "int64", "float", "float16", "double", "string")


@dataclass(frozen=True)
class _Recording:
    model: Path
    engine: str
    tensors: dict[str, Any]


def record(model: Path, folder: Path, input_options: Sequence[str] = ()) -> Path:
    """Makes the case folder, whole or not at all, and gives the path of its model.

    `input_options` give inputs as they do to `defrost run`. Inputs without a value get seeded random ones.
    """
    if folder.exists() or folder.is_symlink():
        raise FileError(f"{folder} exists already")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent, prefix=".defrost-") as scratch:
        partial = Path(scratch, "case")
        partial.mkdir()
        if model.is_dir():
            model = _freeze(model, partial / "model.pb")
        inputs = _save_inputs(model, partial / "inputs.npz", input_options)
        is_onnx = load(model)._graph.format().startswith("ONNX")
        recording = (_in_onnx_runtime if is_onnx else _in_tensorflow)(model, inputs, partial)
        _save(partial / "expected.npz", recording.tensors)
        (partial / "case.json").write_text(json.dumps({"recorded_with": recording.engine}) + "\n")
        shutil.move(partial, folder)
    return folder / recording.model.name


def _save_inputs(model: Path, archive: Path, options: Sequence[str]) -> dict[str, Array]:
    """The command reads every form of input, and gives an input back when it is asked for as an output."""
    ports = {port.name: port for port in load(model).inputs}
    if not ports:
        _save(archive, {})
        return {}
    command = [sys.executable, "-m", "defrost", "run", str(model), "--random-inputs", "--save", str(archive)]
    ended = subprocess.run([*command, *options, *(f"--output={name}" for name in ports)], stdout=subprocess.DEVNULL)
    if ended.returncode != 0:
        raise InputError("the inputs could not be read")
    with np.load(archive) as arrays:
        if any(name not in arrays for name in ports):
            raise InputError("only inputs that are tensors can be recorded")
        types = {name: object if port.dtype == "string" else numpy_type(port.dtype) for name, port in ports.items()}
        return {name: arrays[name].astype(dtype) for name, dtype in types.items()}


def _in_onnx_runtime(path: Path, inputs: Mapping[str, Array], folder: Path) -> _Recording:
    import onnx
    import onnxruntime

    model = onnx.load(path, format="protobuf")
    onnx.save(model, folder / "model.onnx")
    declared = {value.name for value in model.graph.output}
    inner = [name for name in load(path)._graph.inner_tensors() if name not in declared]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def is_plain(kind: str) -> bool:
        return kind.removeprefix("seq(").removeprefix("tensor(").rstrip(")").removeprefix("u") in _PLAIN_TYPES

    names = [output.name for output in session.get_outputs() if is_plain(output.type)]
    as_text = np.vectorize(bytes.decode, otypes=[object])
    needed = {value.name for value in session.get_inputs() + session.get_overridable_initializers()}
    feeds = {
        name: as_text(value) if value.dtype == object else value for name, value in inputs.items() if name in needed
    }
    tensors = dict(zip(names, session.run(names, feeds), strict=True))
    return _Recording(folder / "model.onnx", f"ONNX Runtime {onnxruntime.__version__}", tensors)


def _freeze(saved_model: Path, path: Path) -> Path:
    """TensorFlow can't fetch from inside a function, so the case gets the graph with its functions inlined."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    loaded = tf.saved_model.load(str(saved_model))
    if not loaded.signatures:
        raise InputError(f"{saved_model} has no signature")
    function = loaded.signatures.get("serving_default") or next(iter(loaded.signatures.values()))
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    return path


def _in_tensorflow(path: Path, inputs: Mapping[str, Array], folder: Path) -> _Recording:
    import tensorflow as tf
    from google.protobuf import text_format

    definition = tf.compat.v1.GraphDef()
    if path.suffix == ".pbtxt":
        text_format.Parse(path.read_text(), definition)
    else:
        definition.ParseFromString(path.read_bytes())
    (folder / "model.pb").write_bytes(definition.SerializeToString())
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")
    # Inner tensors of called functions have names in defrost only.
    tensors = {tensor.name: tensor for operation in graph.get_operations() for tensor in operation.outputs}
    tensors |= {name.removesuffix(":0"): tensor for name, tensor in tensors.items()}
    fetches = {name: tensors[name] for name in load(path)._graph.inner_tensors() if name in tensors}
    fetches = {name: tensor for name, tensor in fetches.items() if tensor.dtype not in (tf.resource, tf.variant)}
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        values = session.run(fetches, {tensors[name]: value for name, value in inputs.items()})
    return _Recording(folder / "model.pb", f"TensorFlow {tf.__version__}", values)


def _arrays(name: str, value: object) -> Iterator[tuple[str, Array]]:
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _arrays(f"{name}/{number}", item)
        return
    array = np.asarray(value)
    if array.dtype.kind in "OU":
        strings = [item.encode() if isinstance(item, str) else item for item in array.flat]
        if any(string.endswith(b"\0") for string in strings):
            raise InputError(f"a string of `{name}` ends in a zero byte, which an .npz file can't keep")
        array = np.array(strings, bytes).reshape(array.shape)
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
    parser.add_argument("inputs", nargs=argparse.REMAINDER, help="as for `defrost run`; by default random")
    arguments = parser.parse_args()
    try:
        model = record(arguments.model, arguments.folder, arguments.inputs)
    except ModuleNotFoundError as error:
        print(f"error: recording this model needs the package {error.name}", file=sys.stderr)
        return 2
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    files = ["--inputs", model.with_name("inputs.npz"), "--expected", model.with_name("expected.npz")]
    print(shlex.join(map(str, ["defrost", "compare", model, *files])))
    return 0


if __name__ == "__main__":
    sys.exit(main())
