"""The values that are not plain NumPy arrays: lists, strings, short floats, sequences, optionals and maps."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from defrost._errors import InputError, UnsupportedError

Array: TypeAlias = npt.NDArray[Any]
# A type's name, a shape, and the bytes, the strings or the items.
Packed: TypeAlias = tuple[str, tuple[int, ...], "bytes | list[bytes] | list[Packed]"]

# The engine extends their signs to a byte, and ml_dtypes does not.
_SHORT_INTEGERS = ("int4", "int2")


def numpy_type(name: str) -> np.dtype[Any]:
    if hasattr(np, name) or name == "bool":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedError(f"NumPy has no {name}: install the package ml_dtypes") from None
    return np.dtype(getattr(ml_dtypes, name))


def converted(name: str, array: Array, dtype: str) -> Array:
    """The array in another type. Floats may be rounded, and any other change of a value is an error."""
    if dtype in ("string", "unknown") or array.dtype.name == dtype:
        return array
    if array.dtype.kind not in "biuf" and not (array.dtype.kind == "c" and "complex" in dtype):
        raise InputError(f"`{name}` wants {dtype}, but is given {array.dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(numpy_type(dtype))
        is_rounded = array.dtype.kind in "fc" and ("float" in dtype or "complex" in dtype)
        is_lost = np.isfinite(array) & ~np.isfinite(result) if is_rounded else result != array
    if is_lost.any():
        raise InputError(f"the value {array[is_lost].flat[0]} of `{name}` does not fit {dtype}")
    return result


def pack(name: str, value: object, types: Sequence[str]) -> Packed:
    """`types` are those that the model wants, from the outside in. An array keeps its own."""
    dtype, *inner = types or ["unknown"]
    if dtype == "optional":
        return dtype, (), [] if value is None else [pack(name, value, inner)]
    if dtype == "sequence" and isinstance(value, list | tuple):
        return dtype, (), [pack(name, item, inner) for item in value]
    if isinstance(value, Mapping):
        return "map", (), [pack(name, list(value), []), pack(name, list(value.values()), inner)]
    if dtype in ("sequence", "map"):
        raise InputError(f"`{name}` wants a {dtype}, but is given {type(value).__name__}")
    try:
        # NumPy's own string types would drop the NULs at a string's end.
        array = np.asarray(value, dtype=object if dtype == "string" else None)
        if array.dtype.kind in "SU":
            array = np.asarray(value, dtype=object)
    except ValueError as error:
        raise InputError(f"the value of `{name}` is no array: {error}") from None
    if not hasattr(value, "dtype") and array.dtype.kind == "f" and dtype in ("int64", "uint64"):
        array = _exact_integers(name, value, dtype)
    return _pack_array(name, array if hasattr(value, "dtype") else converted(name, array, dtype))


def _exact_integers(name: str, value: object, dtype: str) -> Array:
    """NumPy makes floats of a list that mixes large integers with other numbers, and so rounds them."""
    numbers = np.asarray(value, dtype=object)
    bounds = np.iinfo(dtype)
    for number in numbers.flat:
        if not bounds.min <= number <= bounds.max or int(number) != number:
            raise InputError(f"the value {number} of `{name}` does not fit {dtype}")
    return numbers.astype(dtype)


def _pack_array(name: str, array: Array) -> Packed:
    if array.dtype.kind in "OSUT":
        return "string", array.shape, [_encoded(name, item) for item in array.flat]
    stored = np.dtype(np.int8) if array.dtype.name in _SHORT_INTEGERS else array.dtype.newbyteorder("=")
    return array.dtype.name, array.shape, array.astype(stored, copy=False).tobytes()


def _encoded(name: str, item: object) -> bytes:
    if isinstance(item, str):
        return item.encode(errors="surrogateescape")
    if isinstance(item, bytes):
        return bytes(item)
    raise InputError(f"`{name}` is given {type(item).__name__}, which is neither an array of numbers nor a string")


def unpack(dtype: str, shape: tuple[int, ...], contents: "list[Any] | bytearray") -> object:
    """The value of an output. A container's items are values already."""
    if not isinstance(contents, list):
        stored = np.int8 if dtype in _SHORT_INTEGERS else numpy_type(dtype)
        return np.ndarray(shape, stored, contents).astype(numpy_type(dtype), copy=False)
    if dtype == "string":
        return np.array([item.decode(errors="surrogateescape") for item in contents], object).reshape(shape)
    if dtype == "optional":
        return contents[0] if contents else None
    if dtype == "map":
        return dict(zip(contents[0].tolist(), contents[1].tolist(), strict=True))
    return contents
