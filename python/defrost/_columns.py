"""Between Arrow's columns, as Spark hands them over, and a model's values."""

import numpy as np
import pyarrow as pa

from defrost import InputError, Model, Port, UnsupportedError
from defrost._values import Array, converted

# Spark has no unsigned or short types.
_WIDENED = {"uint8": "int16", "uint16": "int32", "uint32": "int64", "float16": "float32", "bfloat16": "float32"}
_STORED = ("bool", "int8", "int16", "int32", "int64", "float32", "float64", "string")
# What ZipMap makes of a classifier's scores.
_MAPS = {
    "seq(map(string,tensor(float)))": pa.map_(pa.string(), pa.float32()),
    "seq(map(int64,tensor(float)))": pa.map_(pa.int64(), pa.float32()),
}
# How Spark stores an ML vector, and the `type` of a dense one.
_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_DENSE = 1


def column_type(model: Model, port: Port, has_batch_axis: bool) -> pa.DataType:
    """An array for each axis but the batch's; a flat one if their number is unknown."""
    header = model._graph.onnx_header()
    declared = {name: kind for name, kind, _ in header.outputs} if header else {}
    if kind := _MAPS.get(declared.get(port.name) or ""):
        return kind if has_batch_axis else pa.list_(kind)
    dtype = _WIDENED.get(port.dtype, port.dtype)
    if dtype not in _STORED:
        raise UnsupportedError(f"no column can hold the output `{port.name}`, of {port.dtype} {port.shape}")
    kind = pa.type_for_alias(dtype)
    for _ in range(1 if port.shape is None else len(port.shape) - has_batch_axis):
        kind = pa.list_(kind)
    return kind


def to_feed(port: Port, columns: list[pa.Array]) -> Array | None:
    """An input's value for these rows. `None` if there are nulls, or if the rows differ in shape."""
    parts = [part for column in columns if (part := _dense(port, column)) is not None]
    if len(parts) < len(columns):
        return None
    parts = [converted(port.name, part, port.dtype) for part in parts]
    array = parts[0] if len(parts) == 1 else np.hstack([part.reshape(len(part), -1) for part in parts])
    if port.shape is None or array.ndim == len(port.shape) or array.ndim > 2:
        return array
    sizes = [size if isinstance(size, int) else -1 for size in port.shape[1:]]
    try:
        return array.reshape(len(array), *sizes)
    except ValueError:
        raise InputError(f"`{port.name}` has the shape {port.shape}, but a row has {array[0].size} values") from None


def _dense(port: Port, column: pa.Array) -> Array | None:
    shape = [len(column)]
    while not column.null_count and (pa.types.is_list(column.type) or pa.types.is_large_list(column.type)):
        lengths = np.unique(column.value_lengths().to_numpy())
        if len(lengths) > 1:
            if shape[0] == 1:
                raise InputError(f"the arrays within one row of `{port.name}` differ in length")
            return None
        shape.append(int(lengths[0]) if len(lengths) else 0)
        column = column.flatten()
    if column.null_count:
        return None
    if pa.types.is_struct(column.type):
        vectors = _vectors(port.name, column)
        return None if vectors is None else vectors.reshape(*shape, vectors.shape[1])
    if pa.types.is_decimal(column.type):
        column = _numbers(port, column)
    array: Array = column.to_numpy(zero_copy_only=False)
    return array.reshape(shape)


def _vectors(name: str, column: pa.StructArray) -> Array | None:
    """Spark's ML vectors, dense or sparse, as the rows of a matrix. `None` if their sizes differ."""
    if [field.name for field in column.type] != _VECTOR_FIELDS:
        raise InputError(f"`{name}` is given a column of {column.type}, but the only structs that fit are ML vectors")
    kinds, sizes, indices, values = column.flatten()
    is_dense = kinds.to_numpy() == _DENSE
    counts = values.value_lengths().to_numpy()
    widths = np.unique(np.where(is_dense, counts, sizes.fill_null(0).to_numpy()))
    if len(widths) > 1:
        return None
    matrix = np.zeros((len(column), widths[0] if len(widths) else 0))
    stored = values.flatten().to_numpy()
    in_dense_row = np.repeat(is_dense, counts)
    matrix[is_dense] = stored[in_dense_row].reshape(matrix[is_dense].shape)
    rows = np.repeat(np.arange(len(column)), counts)
    matrix[rows[~in_dense_row], indices.filter(~is_dense).flatten().to_numpy()] = stored[~in_dense_row]
    return matrix


def _numbers(port: Port, decimals: pa.Array) -> pa.Array:
    """Decimals as the nearest floats, or as exactly the integers that they are."""
    if "int" not in port.dtype:
        # Arrow's direct cast may miss the nearest float.
        return decimals.cast(pa.string()).cast(pa.float64())
    try:
        return decimals.cast(pa.uint64() if port.dtype == "uint64" else pa.int64())
    except pa.ArrowInvalid:
        raise InputError(f"a decimal of `{port.name}` does not fit {port.dtype}") from None


def to_column(array: Array, kind: pa.DataType) -> pa.Array:
    """An output as a column, with a row for each item of its first axis."""
    if pa.types.is_map(kind):
        return pa.array([list(entries.items()) for entries in array], kind)
    if not pa.types.is_list(kind):
        return pa.array(array.astype(kind.to_pandas_dtype(), copy=False), kind)
    rows = len(array)
    is_innermost = not pa.types.is_list(kind.value_type)
    width = array.size // max(rows, 1) if is_innermost else array.shape[1]
    items = array.reshape(rows * width, *(() if is_innermost else array.shape[2:]))
    offsets = pa.array(np.arange(rows + 1) * width, pa.int32())
    return pa.ListArray.from_arrays(offsets, to_column(items, kind.value_type))
