"""ONNX Runtime's session and its options, so that `import defrost as ort` is the whole change."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

from defrost._binding import IOBinding, OrtValue, tensor_type_name
from defrost._errors import InputError, UnsupportedError
from defrost._model import PathLike, Port, load
from defrost._native import Cancellation, OnnxHeader

_PROVIDER = "CPUExecutionProvider"

_Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
_Shape: TypeAlias = list[int | str | None]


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


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _refusal(name: str, instead: str) -> Callable[..., NoReturn]:
    """A method of ONNX Runtime's that changes results, and so can't be ignored."""

    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise UnsupportedError(f"defrost has no `{name}`: {instead}")

    return refuse


class _Entries:
    """ONNX Runtime's settings by key, which tune its own machinery."""

    @cached_property
    def _entries(self) -> dict[str, str]:
        return {}

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry `{key}`")
        return self._entries[key]


class SessionOptions(_Entries):
    """The first two settings have an effect. The others may be set and read, since they don't change results."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    add_session_config_entry = _Entries._add_entry
    get_session_config_entry = _Entries._entry

    add_initializer = _refusal("add_initializer", "feed the tensor by its name")
    add_external_initializers = _refusal("add_external_initializers", "load the model from a path, beside its data")
    add_external_initializers_from_files_in_memory = _refusal(
        "add_external_initializers_from_files_in_memory", "load the model from a path, beside its data"
    )
    register_custom_ops_library = _refusal("register_custom_ops_library", "custom operators are written in Rust")

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        """Has no effect: a dynamic shape costs no speed here."""

    def add_free_dimension_override_by_denotation(self, dim_denotation: str, dim_value: int) -> None:
        """Has no effect: a dynamic shape costs no speed here."""


class RunOptions(_Entries):
    """Setting `terminate` from another thread stops the runs that were given this object."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    add_run_config_entry = _Entries._add_entry
    get_run_config_entry = _Entries._entry
    add_active_adapter = _refusal("add_active_adapter", "feed the adapter's tensors by their names")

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
    shape: _Shape


@dataclass(frozen=True)
class ModelMetadata:
    """What an ONNX file says of itself. A TensorFlow model's is empty."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`, and takes TensorFlow's models too."""

    # Not public in ONNX Runtime either, but libraries look for their other files beside it.
    _model_path: str | None = None

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: SessionOptions | None = None,
        providers: _Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: object,
    ) -> None:
        """ONNX Runtime's further keywords only tune it, and it ignores those that it doesn't know."""
        _warn_of_other(providers)
        self._options = sess_options or SessionOptions()
        if self._options.optimized_model_filepath:
            raise UnsupportedError("defrost does not save optimised models: leave `optimized_model_filepath` empty")
        if self._options.enable_profiling:
            warnings.warn("`enable_profiling` writes no file here: use `defrost bench --profile`", stacklevel=2)
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        optimize = int(self._options.graph_optimization_level) != GraphOptimizationLevel.ORT_DISABLE_ALL
        self._model = load(path_or_bytes, threads=self._options.intra_op_num_threads, optimize=optimize)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        cancellation = run_options._cancellation if run_options else None
        feeds = {name: value._value if type(value) is OrtValue else value for name, value in input_feed.items()}
        results = self._model._runner.run(feeds, output_names, cancellation)
        names = output_names or self._declared_outputs or results
        return [results[name] for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(result) for result in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], object, str], None],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which calls back with the results, `user_data`, and an error's message or else ''."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                results = self.run(output_names, feeds, run_options)
            except Exception as error:
                # The caller waits for the callback, whatever has gone wrong.
                callback([], user_data, str(error))
            else:
                callback(results, user_data, "")

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        names = list(iobinding._targets)
        if not names:
            raise InputError("no output is bound")
        iobinding._deliver(dict(zip(names, self.run(names, iobinding._inputs, run_options), strict=True)))

    def get_inputs(self) -> list[NodeArg]:
        if header := self._header():
            return [NodeArg(name, kind or "", shape or []) for name, kind, shape in header.inputs]
        return [_argument(port) for port in self._model.inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        if header := self._header():
            return [NodeArg(name, kind or "", shape or []) for name, kind, shape in header.inputs_with_defaults]
        return [_argument(port) for port in self._model.inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        inferred = {port.name: _argument(port) for port in self._model.outputs}
        if header := self._header():
            return [_merged(inferred[name], kind, shape) for name, kind, shape in header.outputs]
        return list(inferred.values())

    def get_modelmeta(self) -> ModelMetadata:
        header = self._header()
        if header is None:
            return ModelMetadata()
        return ModelMetadata(
            producer_name=header.producer,
            graph_name=header.graph_name,
            domain=header.domain,
            description=header.description,
            graph_description=header.graph_description,
            version=header.version,
            custom_metadata_map=dict(header.properties),
        )

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(
        self, providers: _Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        _warn_of_other(providers)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def disable_fallback(self) -> None:
        """Has no effect: there is one provider."""

    def enable_fallback(self) -> None:
        """Has no effect: there is one provider."""

    @cached_property
    def _declared_outputs(self) -> list[str]:
        """An ONNX graph may list an output twice, and then gives it twice."""
        header = self._header()
        return [name for name, _, _ in header.outputs] if header else []

    def _header(self) -> OnnxHeader | None:
        return self._model._graph.onnx_header()


def _warn_of_other(providers: _Providers | None) -> None:
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers or ()]
    if names and _PROVIDER not in names:
        warnings.warn(f"defrost runs on the CPU, not with {', '.join(names)}", stacklevel=3)


def _argument(port: Port) -> NodeArg:
    *containers, element = (port.dtype, *port.item_types)
    text = tensor_type_name(element)
    for container in reversed(containers):
        text = f"{'seq' if container == 'sequence' else container}({text})"
    return NodeArg(port.name, text, list(port.shape or ()))


def _merged(inferred: NodeArg, kind: str | None, declared: _Shape | None) -> NodeArg:
    """An output as the file declares it, with the sizes that follow from the graph."""
    shape = inferred.shape if declared is None else declared
    if len(shape) == len(inferred.shape):
        pairs = zip(shape, inferred.shape, strict=True)
        shape = [known if isinstance(known, int) or size is None else size for size, known in pairs]
    return NodeArg(inferred.name, kind or inferred.type, shape)
