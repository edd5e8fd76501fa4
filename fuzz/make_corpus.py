"""Makes the fuzz targets' first inputs from case folders, and from TensorFlow's definitions of its operators.

python fuzz/make_corpus.py CASES --defrost target/release/defrost
"""

import argparse
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from google.protobuf import text_format
from onnx import numpy_helper
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

LARGEST = 6000
TOKENIZERS = Path(__file__).parent.parent / "testdata" / "tensorflow" / "tokenizers.pbtxt"
REQUESTS = [
    "/v1/models/a%20b/versions/1:predict",
    "/v1/models/a/labels/b/metadata",
    '{"instances": [[1, 2.5e3], [NaN, -Infinity]], "signature_name": "s"}',
    '{"instances": [{"a": [[1]], "b": {"b64": "YQ=="}}, {"a": [[2]], "b": "\\u00e9"}]}',
    '{"inputs": {"a": [true, false]}}',
    '{"context": {"a": 1.0}, "examples": [{"b": [1, true], "c": ["x", {"b64": ""}]}]}',
]
LITERALS = [
    "true",
    "[[1, -2], [3, 4]]",
    '["a", "\\u00e9"]',
    '[1.5e38, "nan", "-inf"]',
    '{"1": 0.5}',
    "null",
    "[[], []]",
]


def add_constant(graph: Any, name: str, value: Any) -> None:
    """Numbers are written as packed bytes, which is the form that the mutator edits."""
    node = graph.node.add(name=name, op="Const")
    tensor = tf.make_tensor_proto(value)
    if tensor.dtype != tf.string.as_datatype_enum:
        tensor = type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape, tensor_content=value.tobytes())
    node.attr["value"].tensor.CopyFrom(tensor)
    node.attr["dtype"].type = tensor.dtype


def case_inputs(case: Path) -> dict[str, Any]:
    return dict(np.load(case / "inputs.npz")) if (case / "inputs.npz").exists() else {}


def closed_graph(path: Path) -> Any:
    """The graph with its case's inputs as constants."""
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    values = {name.removesuffix(":0"): value for name, value in case_inputs(path.parent).items()}
    closed = type(graph)(library=graph.library, versions=graph.versions)
    for node in graph.node:
        if node.name in values:
            add_constant(closed, node.name, values[node.name])
        elif node.op == "Const" and not node.input:
            add_constant(closed, node.name, tf.make_ndarray(node.attr["value"].tensor))
        else:
            closed.node.append(node)
    return closed


def closed_model(path: Path) -> Any:
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    values = case_inputs(path.parent) | {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for number, port in enumerate(graph.input):
        file = path.parent / f"test_data_set_0/input_{number}.pb"
        if file.exists() and port.type.HasField("tensor_type"):
            values[port.name] = numpy_helper.to_array(onnx.load_tensor(file))
    rest = [port for port in graph.input if port.name not in values]
    del graph.input[:], graph.initializer[:], graph.value_info[:]
    graph.input.extend(rest)
    for name, value in values.items():
        graph.initializer.append(
            numpy_helper.from_array(value.astype(object) if value.dtype.kind in "SU" else value, name)
        )
    return model


def operator_graph(definition: Any, rank: int) -> Any:
    """One node with plausible attributes. Whether its inputs fit is left to the fuzzer."""
    graph = tf.compat.v1.GraphDef(versions={"producer": 2000})
    node = tf.compat.v1.NodeDef(name="y", op=definition.name)
    for attribute in definition.attr:
        value, allowed = node.attr[attribute.name], attribute.allowed_values.list
        if attribute.HasField("default_value"):
            value.CopyFrom(attribute.default_value)
        elif attribute.type == "type":
            value.type = min(allowed.type, default=1)
        elif attribute.type == "list(type)":
            value.list.type.append(min(allowed.type, default=1))
        elif attribute.type == "string":
            value.s = allowed.s[0] if allowed.s else b"a"
        elif attribute.type == "list(int)":
            value.list.i.extend([1] * max(attribute.minimum, 4))
        elif attribute.type == "int":
            value.i = max(attribute.minimum, 1)
        elif attribute.type in ("float", "bool"):
            setattr(value, attribute.type[0], attribute.type == "float")
    for position, port in enumerate(definition.input_arg):
        types = (
            node.attr[port.type_list_attr].list.type
            if port.type_list_attr
            else [port.type or node.attr[port.type_attr].type]
        )
        for code in list(types) * (node.attr[port.number_attr].i if port.number_attr else 1):
            dtype = tf.as_dtype(code).base_dtype
            shape = [2] * (rank if position == 0 or dtype.is_floating else min(rank // 2, 1))
            name = f"x{len(node.input)}"
            is_plain = dtype.is_numeric and not dtype.is_quantized or dtype.is_bool
            add_constant(graph, name, np.ones(shape, dtype.as_numpy_dtype) if is_plain else np.full(shape, b"1 a"))
            node.input.append(name)
    graph.node.append(node)
    return graph


def tokenizer_models(graph: Any) -> Iterator[bytes]:
    """The models in a graph's SentencePiece operators and constants of bytes."""
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        if node.op == "SentencepieceOp":
            yield node.attr["model"].s
        elif node.op == "Const" and node.attr["dtype"].type == tf.uint8.as_datatype_enum:
            yield node.attr["value"].tensor.tensor_content


def record_files() -> Iterator[bytes]:
    with TemporaryDirectory() as folder:
        for compression in ["", "GZIP", "ZLIB"]:
            with tf.io.TFRecordWriter(f"{folder}/records", compression) as writer:
                for record in [b"first", b"", b"third" * 20]:
                    writer.write(record)
            yield Path(folder, "records").read_bytes()


def requests() -> Iterator[bytes]:
    """For the server, whose fuzz target has the inputs `a` and `b`."""
    yield from (request.encode() for request in REQUESTS)
    values = [([[1, 2]], "float32"), (1, "float16"), ([], "int8"), ([3], "uint64"), (1j, "complex64"), (True, "bool")]
    for value in [np.array([b"a", b""]), *(np.array(value, dtype) for value, dtype in values)]:
        # A PredictRequest with this one input.
        tensor = tf.make_tensor_proto(value).SerializeToString()
        entry = b"\x0a\x01a\x12" + bytes([len(tensor)]) + tensor
        yield b"\x12" + bytes([len(entry)]) + entry


def seeds(cases: Path, operators: list[str]) -> Iterator[tuple[str, bytes]]:
    """Each input, with the target that it is for."""
    seen: set[tuple[str, ...]] = set()
    for path in sorted(cases.rglob("model.*")):
        if path.stat().st_size > 10 * LARGEST or path.suffix not in (".pb", ".onnx"):
            continue
        model = closed_model(path) if path.suffix == ".onnx" else closed_graph(path)
        yield "structured", model.SerializeToString()
        if path.suffix == ".onnx":
            yield "onnx", path.read_bytes()
            continue
        yield "graph_def", path.read_bytes()
        kinds = tuple(sorted({node.op for node in model.node}))
        if kinds not in seen:
            seen.add(kinds)
            yield "text_graph", text_format.MessageToBytes(model, as_one_line=True)
    for definition in filter(None, map(op_def_registry.get, operators)):
        yield from (("structured", operator_graph(definition, rank).SerializeToString()) for rank in (0, 1, 2, 4))
    for root in (cases, Path(__file__).parent.parent / "testdata"):
        yield from (
            ("graph_def", path.read_bytes()) for name in ("saved_model.pb", "*.meta") for path in root.rglob(name)
        )
        for path in root.rglob("*.index"):
            index, shard = path.read_bytes(), min(path.parent.glob(f"{path.stem}.data-*")).read_bytes()
            yield "checkpoint", (len(index) % 65536).to_bytes(2, "little") + index + shard[:LARGEST]
    text = "The ünable ﬁt cats, 日本".encode()
    graphs = [text_format.Parse(TOKENIZERS.read_text(), tf.compat.v1.GraphDef())]
    for node in graphs[0].node:
        if node.name.startswith("got/"):
            yield "structured", tf.compat.v1.graph_util.extract_sub_graph(graphs[0], [node.name]).SerializeToString()
    graphs += [
        SavedModel.FromString(path.read_bytes()).meta_graphs[0].graph_def for path in cases.rglob("saved_model.pb")
    ]
    for graph in graphs:
        yield from (("tokenizer", bytes([len(text)]) + text + model) for model in tokenizer_models(graph))
    yield from (("tfrecord", file) for file in record_files())
    yield from (("request", request) for request in requests())
    yield from (("literal", literal.encode()) for literal in LITERALS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--defrost", default="defrost")
    parser.add_argument("--corpus", type=Path, default=Path(__file__).parent / "corpus")
    arguments = parser.parse_args()
    operators = json.loads(subprocess.check_output([arguments.defrost, "ops", "--json"]))["tensorflow"]
    for number, (target, contents) in enumerate(seeds(arguments.cases, operators)):
        is_rare = target == "checkpoint" or b"saver_filename" in contents or b"save/restore_all" in contents
        if target == "tokenizer" or len(contents) <= LARGEST * (8 if is_rare else 1):
            (arguments.corpus / target).mkdir(parents=True, exist_ok=True)
            (arguments.corpus / target / f"seed-{number}").write_bytes(contents)


if __name__ == "__main__":
    main()
