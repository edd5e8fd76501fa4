"""Puts defrost in ONNX Runtime's place, for libraries that import it themselves."""

import importlib.util
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType

from defrost import _binding, _errors, _session

# The release whose API this follows. Libraries compare it with the oldest that they accept.
_VERSION = "1.32.0"


class _ProviderError(_errors.Error):
    """Stands for the exceptions that only ONNX Runtime's own machinery raises."""


def _ignore(*arguments: object, **keywords: object) -> None:
    """There is no telemetry, log or GPU library to set up."""


def _set_seed(seed: int) -> None:
    raise _errors.UnsupportedError("defrost has no seed for the whole process: use `defrost.load(model, seed=...)`")


_EXCEPTIONS = {
    "Fail": _errors.Error,
    "RuntimeException": _errors.Error,
    "InvalidArgument": _errors.InputError,
    "NoSuchFile": _errors.FileError,
    "InvalidProtobuf": _errors.InvalidModelError,
    "InvalidGraph": _errors.InvalidModelError,
    "NotImplemented": _errors.UnsupportedError,
    "DeviceReset": _ProviderError,
    "EngineError": _ProviderError,
    "EPFail": _ProviderError,
    "ModelLoadCanceled": _ProviderError,
    "ModelLoaded": _ProviderError,
    "ModelRequiresCompilation": _ProviderError,
    "NoModel": _ProviderError,
    "NotFound": _ProviderError,
}

_API = {
    "ExecutionMode": _session.ExecutionMode,
    "ExecutionOrder": _session.ExecutionOrder,
    "GraphOptimizationLevel": _session.GraphOptimizationLevel,
    "InferenceSession": _session.InferenceSession,
    "IOBinding": _binding.IOBinding,
    "ModelMetadata": _session.ModelMetadata,
    "NodeArg": _session.NodeArg,
    "OrtValue": _binding.OrtValue,
    "RunOptions": _session.RunOptions,
    "SessionOptions": _session.SessionOptions,
    "disable_telemetry_events": _ignore,
    "enable_telemetry_events": _ignore,
    "get_all_providers": _session.get_available_providers,
    "get_available_providers": _session.get_available_providers,
    "get_device": _session.get_device,
    "get_version_string": lambda: _VERSION,
    "preload_dlls": _ignore,
    "set_default_logger_severity": _ignore,
    "set_default_logger_verbosity": _ignore,
    "set_seed": _set_seed,
}


def replace_onnxruntime() -> None:
    """Makes every later `import onnxruntime` in this process give defrost, whether or not that package is installed.

    Call it before importing a library that sits on ONNX Runtime. A module that has imported it already keeps it.
    """
    present = sys.modules.get("onnxruntime")
    if getattr(present, "InferenceSession", None) is _session.InferenceSession:
        return
    # An installed package keeps its tools that are written in Python, such as `onnxruntime.quantization`.
    installed = importlib.util.find_spec("onnxruntime")
    folders = list(installed.submodule_search_locations or ()) if installed else []
    _install("onnxruntime", {**_API, "__version__": _VERSION}, folders)
    _install("onnxruntime.capi", {}, [])
    _install("onnxruntime.capi.onnxruntime_inference_collection", _API)
    _install("onnxruntime.capi.onnxruntime_pybind11_state", _API | _EXCEPTIONS)
    _install("onnxruntime.capi._pybind_state", _API | _EXCEPTIONS)


def _install(name: str, contents: Mapping[str, object], folders: list[str] | None = None) -> None:
    """A package has `folders` in which its other modules are looked for."""
    spec = ModuleSpec(name, None)
    module = ModuleType(name, "defrost, in ONNX Runtime's place.")
    if folders is not None:
        spec.submodule_search_locations = module.__path__ = folders
    module.__spec__ = spec
    vars(module).update(contents)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
