"""ONNX Runtime's everyday calls, so that `import defrost as ort` is the whole change."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from defrost._model import PathLike, Port, load
from defrost._native import Cancellation

_PROVIDER = "CPUExecutionProvider"
_ONNX_NAMES = {"float32": "float", "float64": "double", "float8_e8m0fnu": "float8e8m0", "float4_e2m1fn": "float4e2m1"}


def get_available_providers() -> list[str]:
    return [_PROVIDER]


def get_device() -> str:
    return "CPU"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only these two settings have an effect. Others may be set, since they don't change results."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect: the keys tune ONNX Runtime's own machinery."""


class RunOptions:
    """Setting `terminate` from another thread stops the runs that were given this object."""

    def __init__(self) -> None:
        self._cancellation = Cancellation()

    @property
    def terminate(self) -> bool:
        return self._cancellation.is_cancelled

    @terminate.setter
    def terminate(self, stops: bool) -> None:
        if stops:
            self._cancellation.cancel()
        else:
            self._cancellation.reset()


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. Its type is written as in `tensor(float)`."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`, and takes TensorFlow's models too."""

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        names = [provider if isinstance(provider, str) else provider[0] for provider in providers or ()]
        if names and _PROVIDER not in names:
            warnings.warn(f"defrost runs on the CPU, not with {', '.join(names)}", stacklevel=2)
        self._options = sess_options or SessionOptions()
        optimize = int(self._options.graph_optimization_level) != GraphOptimizationLevel.ORT_DISABLE_ALL
        self._model = load(path_or_bytes, threads=self._options.intra_op_num_threads, optimize=optimize)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        cancellation = run_options._cancellation if run_options else None
        feeds = input_feed if type(input_feed) is dict else dict(input_feed)
        results = self._model._runner.run(feeds, output_names, cancellation)
        return [results[name] for name in output_names] if output_names else [*results.values()]

    def get_inputs(self) -> list[NodeArg]:
        return [_argument(port) for port in self._model.inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_argument(port) for port in self._model.inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [_argument(port) for port in self._model.outputs]

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_session_options(self) -> SessionOptions:
        return self._options


def _argument(port: Port) -> NodeArg:
    *containers, element = (port.dtype, *port.item_types)
    text = f"tensor({_ONNX_NAMES.get(element, element.replace('_', ''))})"
    for container in reversed(containers):
        text = f"{'seq' if container == 'sequence' else container}({text})"
    return NodeArg(port.name, text, list(port.shape or ()))
