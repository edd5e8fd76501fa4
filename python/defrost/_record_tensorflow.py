"""Records a graph or a SavedModel in TensorFlow."""

import contextlib
import importlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from defrost._errors import InputError
from defrost._inline import inline_calls
from defrost._model import load
from defrost._values import Array

_SAVED_MODEL_FOLDERS = ("variables", "assets")


def in_tensorflow(
    file: Path, signature: str | None, inputs: Mapping[str, Array], wanted: Sequence[str], folder: Path
) -> tuple[Path, str, dict[str, Any]]:
    """Puts the model into the folder. Gives its path there, the engine's name, and the tensors."""
    # Importing it registers its operators.
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("tensorflow_text")
    tf.get_logger().setLevel(logging.ERROR)
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.compat.v1.Session(graph=tf.Graph(), config=config) as session:
        if file.stem == "saved_model":
            model = folder / "saved_model"
            fed, fetched = _load_saved_model(session, file, signature, [*inputs, *wanted], model)
        else:
            model = folder / "model.pb"
            fed, fetched = _load_graph(file, inputs, wanted, model), {}
        find = session.graph.get_tensor_by_name
        fetches = {name: find(_full(fetched.get(name, name))) for name in wanted}
        fetches = {name: tensor for name, tensor in fetches.items() if tensor.dtype not in (tf.resource, tf.variant)}
        values = session.run(fetches, {find(_full(fed.get(name, name))): value for name, value in inputs.items()})
    return model, f"TensorFlow {tf.__version__}", values


def _full(name: str) -> str:
    return name if name.rpartition(":")[2].isdigit() and ":" in name else f"{name}:0"


def _parse(file: Path, into: Any) -> Any:  # noqa: ANN401
    try:
        into.ParseFromString(file.read_bytes())
    except message.DecodeError:
        into.Clear()
        text_format.Parse(file.read_bytes(), into)
    return into


def _load_graph(file: Path, inputs: Mapping[str, Array], wanted: Sequence[str], copy: Path) -> dict[str, str]:
    """Imports what lies between the inputs and the wanted tensors. Gives the placeholder of each input."""
    graph = _parse(file, tf.compat.v1.GraphDef())
    copy.write_bytes(graph.SerializeToString())
    inline_calls(graph, [*inputs, *wanted])
    # What only the inputs need, such as an input pipeline, may have operators that TensorFlow no longer knows.
    placeholders = {_full(name): f"defrost_input_{number}" for number, name in enumerate(inputs)}
    for node in graph.node:
        node.input[:] = [placeholders.get(_full(name), name) for name in node.input]
        node.attr.pop("_class", None)
    for name, value in inputs.items():
        node = graph.node.add(name=placeholders[_full(name)], op="Placeholder")
        node.attr["dtype"].type = tf.as_dtype(value.dtype).as_datatype_enum
    roots = [*(_full(name).rpartition(":")[0] for name in wanted), *placeholders.values()]
    tables = _table_initializers(graph, roots)
    graph = tf.compat.v1.graph_util.extract_sub_graph(graph, roots + tables)
    tf.import_graph_def(graph, name="")
    tf.compat.v1.get_default_session().run(tables)
    return {name: placeholders[_full(name)] for name in inputs}


def _table_initializers(graph: Any, roots: list[str]) -> list[str]:  # noqa: ANN401
    """The nodes that fill the tables that the roots need."""
    needed = {node.name for node in tf.compat.v1.graph_util.extract_sub_graph(graph, roots).node}
    fillers = [node for node in graph.node if node.op.startswith(("InitializeTable", "LookupTableImport"))]
    return [node.name for node in fillers if node.input[0].partition(":")[0] in needed]


def _load_saved_model(
    session: Any,  # noqa: ANN401
    file: Path,
    signature: str | None,
    tensors: Sequence[str],
    copy: Path,
) -> tuple[dict[str, str], dict[str, str]]:
    """Restores the variables and fills the tables. Gives the tensors of the signature's input and output keys."""
    saved = _parse(file, SavedModel())
    graphs = [graph for graph in saved.meta_graphs if list(graph.meta_info_def.tags) == ["serve"]] or saved.meta_graphs
    if len(graphs) != 1:
        raise InputError("of a SavedModel with several graphs, only the one tagged `serve` can be recorded")
    # A case is made to be handed on, so it gets the files that defrost reads, and nothing else from their folder.
    for path, contents in load(file)._graph.files():
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        (copy / path).write_bytes(contents)

    graph = graphs[0]
    inline_calls(graph.graph_def, tensors)
    with TemporaryDirectory() as scratch:
        Path(scratch, "saved_model.pb").write_bytes(saved.SerializeToString())
        for name in _SAVED_MODEL_FOLDERS:
            Path(scratch, name).symlink_to((copy / name).absolute())
        tf.compat.v1.saved_model.load(session, graph.meta_info_def.tags, scratch)
    if signature is None:
        return {}, {}
    definition = graph.signature_def[signature]
    return dict(_keys(definition.inputs)), dict(_keys(definition.outputs))


def _keys(infos: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each name that defrost makes of a signature's keys, with its tensor."""
    for key, info in infos.items():
        if info.HasField("coo_sparse"):
            yield f"{key}/indices", info.coo_sparse.indices_tensor_name
            yield f"{key}/values", info.coo_sparse.values_tensor_name
            yield f"{key}/dense_shape", info.coo_sparse.dense_shape_tensor_name
        elif info.HasField("composite_tensor"):
            yield from ((f"{key}/{number}", part.name) for number, part in enumerate(info.composite_tensor.components))
        else:
            yield key, info.name
