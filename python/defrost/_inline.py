"""Rewrites a TensorFlow graph so that TensorFlow can fetch from it what defrost can."""

from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph_def

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def inline_calls(graph: Any, tensors: Iterable[str]) -> None:  # noqa: ANN401
    """Replaces the calls in a GraphDef that hold one of the tensors with their functions' nodes, named `call/node`."""
    functions = {function.signature.name: function for function in graph.library.function}
    scopes = {name[:end] for name in tensors for end, letter in enumerate(name) if letter == "/"}
    with tf.Graph().as_default():
        # Turning a function into a graph looks up the functions that it calls in the default graph.
        tf.import_graph_def(tf.compat.v1.GraphDef(library=graph.library, versions=graph.versions))
        # The graph grows meanwhile, so calls within calls get their turn.
        position = 0
        while position < len(graph.node):
            node = graph.node[position]
            called = functions.get(node.attr["f"].func.name if node.op in _CALLS else node.op)
            if called is not None and node.name in scopes:
                graph.node.extend(list(_inlined(node, called)))
            position += 1


def _inlined(call: Any, function: Any) -> Iterator[Any]:  # noqa: ANN401
    """Gives the function's nodes, and turns the call into a node that passes their results on."""
    body, flat_names = function_def_to_graph_def(function)
    signature = function.signature

    def scoped(name: str) -> str:
        return f"^{call.name}/{name[1:]}" if name.startswith("^") else f"{call.name}/{name}"

    controls = [name for name in call.input if name.startswith("^")]
    arguments = {
        argument.name: (argument, given) for argument, given in zip(signature.input_arg, call.input, strict=False)
    }
    for node in body.node:
        inputs = [scoped(name) for name in node.input]
        if node.name in arguments:
            argument, given = arguments[node.name]
            node.op = "Identity"
            node.ClearField("attr")
            node.attr["T"].type = argument.type
            inputs = [given]
        node.name = scoped(node.name)
        node.input[:] = inputs + controls
        node.ClearField("device")
        node.attr.pop("_class", None)
        yield node

    results = [scoped(flat_names[function.ret[result.name]]) for result in signature.output_arg]
    call.input[:] = results + [scoped(f"^{name}") for name in function.control_ret.values()]
    call.op = "IdentityN" if results else "NoOp"
    call.ClearField("attr")
    call.ClearField("experimental_type")
    if results:
        call.attr["T"].list.type.extend(result.type for result in signature.output_arg)
