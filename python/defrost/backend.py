"""An `onnx.backend` backend, through which ONNX's own test runner can drive defrost. It needs the package onnx."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from defrost import InputError, UnsupportedError, load


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = load(model.SerializeToString())
        constants = {tensor.name for tensor in model.graph.initializer}
        # Inputs that have a value in the file come last, and may be left out.
        self._inputs = sorted((value.name for value in model.graph.input), key=constants.__contains__)
        self._outputs = [value.name for value in model.graph.output]
        self._result = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: object, **kwargs: object) -> tuple[Any, ...]:
        """The inputs are a mapping by name, a list in the graph's order, or a single array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self._inputs):
                raise InputError(f"the model has {len(self._inputs)} inputs, but is given {len(values)}")
            inputs = dict(zip(self._inputs, values, strict=False))
        results = self._model.run(inputs)
        return self._result(*(results[name] for name in self._outputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: object) -> BackendRep:
        if not cls.supports_device(device):
            raise UnsupportedError(f"defrost runs on the CPU, not on {device}")
        return BackendRep(model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: object,
    ) -> tuple[Any, ...]:
        """Runs one node on arrays, in the newest operator set unless `opset_version` names another."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        typed = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        untyped = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        version = kwargs.get("opset_version")
        if not isinstance(version, int):
            version = onnx.defs.get_schema(node.op_type, domain=node.domain).since_version
        opsets = [onnx.helper.make_opsetid(node.domain, version)]
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", typed, untyped), opset_imports=opsets)
        return cls.prepare(model, device).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
