"""Runs TensorFlow graphs and ONNX models on the CPU, and checks them against reference tensors."""

from defrost._binding import IOBinding, OrtValue
from defrost._compare import Comparison, compare
from defrost._errors import (
    CancelledError,
    Error,
    FileError,
    InputError,
    InvalidModelError,
    LimitError,
    ModelWarning,
    TimedOutError,
    UnsupportedError,
)
from defrost._model import Limits, Model, Port, load
from defrost._native import VERSION, Cancellation
from defrost._replace import replace_onnxruntime
from defrost._session import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from defrost._stream import Stream

__version__ = VERSION
__all__ = [
    "Cancellation",
    "CancelledError",
    "Comparison",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FileError",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "InvalidModelError",
    "LimitError",
    "Limits",
    "Model",
    "ModelMetadata",
    "ModelWarning",
    "NodeArg",
    "OrtValue",
    "Port",
    "RunOptions",
    "SessionOptions",
    "Stream",
    "TimedOutError",
    "UnsupportedError",
    "compare",
    "get_available_providers",
    "get_device",
    "load",
    "replace_onnxruntime",
]
