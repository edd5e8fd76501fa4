"""ONNX Runtime's `OrtValue` and I/O binding, over NumPy's arrays."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from defrost._errors import InputError, UnsupportedError
from defrost._values import Array, numpy_type

if TYPE_CHECKING:
    from defrost._session import InferenceSession

_ONNX_NAMES = {"float32": "float", "float64": "double", "float8_e8m0fnu": "float8e8m0", "float4_e2m1fn": "float4e2m1"}
# The values of ONNX's `TensorProto.DataType`.
_ELEMENT_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "string",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
}


def tensor_type_name(dtype: str) -> str:
    """A tensor's type in ONNX's notation, such as `tensor(float)`."""
    return f"tensor({_ONNX_NAMES.get(dtype, dtype.replace('_', ''))})"


class OrtValue:
    """A tensor that shares its memory with an array, or another result of a model."""

    def __init__(self, value: object) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        _insist_on_cpu(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> "OrtValue":
        """Reads the array's bytes as another type of the same width."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InputError(f"the elements of an array of {data.dtype} can't be read as {dtype}")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: npt.DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        _insist_on_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise InputError(f"the value is a {type(self._value).__name__}, not a tensor")
        return self._value

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def update_inplace(self, data: "Array | OrtValue") -> None:
        _copy_into(self.numpy(), np.asarray(data), "the new contents")

    def data_ptr(self) -> int:
        if not self.numpy().flags.c_contiguous:
            raise InputError("the array is not contiguous, so no address stands for it")
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if isinstance(self._value, list) and self._value:
            return f"seq({OrtValue(self._value[0]).data_type()})"
        return tensor_type_name(self._element_name())

    def element_type(self) -> int:
        numbers = {name: number for number, name in _ELEMENT_TYPES.items()}
        if self._element_name() not in numbers:
            raise UnsupportedError(f"ONNX packs {self._element_name()} in another way than NumPy")
        return numbers[self._element_name()]

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def _element_name(self) -> str:
        dtype = self.numpy().dtype
        return "string" if dtype.kind in "OSUT" else dtype.name


class IOBinding:
    """The inputs of later runs, and the memory for their outputs. A run reads what the inputs hold when it starts."""

    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, Any] = {}
        # `None` stands for an output that each run allocates.
        self._targets: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue._value

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: npt.DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The memory at `buffer_ptr` must stay valid for as long as it is bound."""
        _insist_on_cpu(device_type)
        self._inputs[name] = _array_at(buffer_ptr, _dtype(element_type), shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: npt.DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """The memory at `buffer_ptr` must stay valid for as long as it is bound. Without it, each run allocates."""
        _insist_on_cpu(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise InputError(f"the buffer for `{name}` needs an `element_type` and a `shape`")
        else:
            self._targets[name] = OrtValue(_array_at(buffer_ptr, _dtype(element_type), shape))

    def get_outputs(self) -> list[OrtValue]:
        """The bound outputs, in the order of their binding."""
        return [target or self._results.get(name) or OrtValue(None) for name, target in self._targets.items()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() if value.is_tensor() else value._value for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """The CPU has nothing to wait for."""

    def _deliver(self, results: Mapping[str, Any]) -> None:
        for name, target in self._targets.items():
            if target is None:
                self._results[name] = OrtValue(results[name])
            else:
                _copy_into(target.numpy(), results[name], f"the output `{name}`")


def _insist_on_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"defrost runs on the CPU, and can't use the memory of `{device_type}`")


def _dtype(element_type: npt.DTypeLike | int) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if _ELEMENT_TYPES.get(element_type, "string") == "string":
        raise UnsupportedError(f"no buffer can hold ONNX's element type {element_type}")
    return numpy_type(_ELEMENT_TYPES[element_type])


def _array_at(address: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    if dtype.kind in "OSUT":
        raise UnsupportedError("a buffer can't hold strings")
    if any(size < 0 for size in shape):
        raise InputError(f"a buffer can't have the shape {list(shape)}")
    length = math.prod(shape) * dtype.itemsize
    if length == 0:
        return np.empty(shape, dtype)
    if not address:
        raise InputError("the buffer's address is null")
    # As with ONNX Runtime, the caller vouches for the address and the length.
    return np.ndarray(shape, dtype, memoryview((ctypes.c_byte * length).from_address(address)))


def _copy_into(target: Array, source: object, what: str) -> None:
    if not isinstance(source, np.ndarray):
        raise InputError(f"{what} is no tensor, so a buffer can't hold it")
    if (source.dtype, source.shape) != (target.dtype, target.shape):
        raise InputError(
            f"{what}: {source.dtype} {source.shape} does not fit a buffer of {target.dtype} {target.shape}"
        )
    np.copyto(target, source)
