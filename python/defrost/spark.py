"""Scores a DataFrame on Apache Spark. The driver and the executors need the packages pyspark and pyarrow."""

import hashlib
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from defrost import InputError, Model, Port, UnsupportedError
from defrost._values import Array, converted

# Spark has no unsigned or short types.
_WIDENED = {"uint8": "int16", "uint16": "int32", "uint32": "int64", "float16": "float32", "bfloat16": "float32"}
_STORED = ("bool", "int8", "int16", "int32", "int64", "float32", "float64", "string")
_KEPT_MODELS = 4

# The models that this worker process has loaded, by the digests of their pickles and their threads.
_loaded: dict[tuple[str, int], Model] = {}


def score(
    frame: DataFrame,
    model: Model,
    inputs: Mapping[str, str | Sequence[str]] | None = None,
    outputs: Mapping[str, str] | None = None,
    *,
    batch_size: int = 256,
) -> DataFrame:
    """Adds a column for each of the model's outputs. A row is one item of a batch.

    A row with a null in one of its inputs gets nulls.

    Args:
        inputs: For each input, its column of values or arrays, or its columns of values. By default that of its name.
        outputs: The outputs to add, each with the name of its column. By default all, under their own names.
        batch_size: The most rows in one run of the model.
    """
    ports = {port.name: port for port in (*model.outputs, *model.inputs)}
    inputs = {port.name: port.name for port in model.inputs if not port.has_default} | dict(inputs or {})
    outputs = outputs or {port.name: port.name for port in model.outputs}
    columns = {name: [column] if isinstance(column, str) else list(column) for name, column in inputs.items()}
    for name in (*columns, *outputs):
        if name not in ports:
            raise InputError(f"`{name}` is none of the model's inputs and outputs: {', '.join(ports)}")
    for name, column in ((name, column) for name, own in columns.items() for column in own):
        if column not in frame.columns:
            raise InputError(f"there is no column `{column}` for the input `{name}`")
    for column in set(outputs.values()) & set(frame.columns):
        raise InputError(f"there is a column `{column}` already: give the output another with `outputs`")
    if batch_size < 1:
        raise InputError("the batch size must be at least 1")

    parcel = pickle.dumps(model)
    is_single = any((ports[name].shape or (None,))[0] == 1 for name in columns)
    task = _Task(
        parcel=parcel,
        digest=hashlib.sha256(parcel).hexdigest(),
        inputs=[(ports[name], own) for name, own in columns.items()],
        outputs={name: pa.field(column, _arrow_type(ports[name])) for name, column in outputs.items()},
        batch_size=1 if is_single else batch_size,
    )
    added = [StructField(field.name, from_arrow_type(field.type)) for field in task.outputs.values()]
    return frame.mapInArrow(task.score, StructType([*frame.schema.fields, *added]))


def _arrow_type(port: Port) -> pa.DataType:
    """An array for each axis after the first; a flat one if their number is open."""
    dtype = _WIDENED.get(port.dtype, port.dtype)
    if dtype not in _STORED or port.shape == ():
        raise UnsupportedError(f"no column can hold the output `{port.name}`, of {port.dtype} {port.shape}")
    kind = pa.type_for_alias(dtype)
    for _ in range(1 if port.shape is None else len(port.shape) - 1):
        kind = pa.list_(kind)
    return kind


@dataclass(frozen=True)
class _Task:
    parcel: bytes
    digest: str
    inputs: list[tuple[Port, list[str]]]
    outputs: dict[str, pa.Field]
    batch_size: int

    def score(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        model = self._model()
        for batch in batches:
            for start in range(0, batch.num_rows, self.batch_size):
                yield from self._score_rows(model, batch.slice(start, self.batch_size))

    def _model(self) -> Model:
        context = TaskContext.get()
        key = self.digest, max(int(context.cpus()), 1) if context else 0
        if key not in _loaded:
            if len(_loaded) == _KEPT_MODELS:
                del _loaded[next(iter(_loaded))]
            _loaded[key] = pickle.loads(self.parcel).with_options(threads=key[1])
        return _loaded[key]

    def _score_rows(self, model: Model, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Halves the rows until they have one shape and no nulls."""
        feeds = {port.name: _feed(port, [rows.column(name) for name in names]) for port, names in self.inputs}
        if all(feed is not None for feed in feeds.values()):
            results = model.run(feeds, list(self.outputs))
            added = [_column(name, results[name], field.type, rows.num_rows) for name, field in self.outputs.items()]
        elif rows.num_rows == 1:
            added = [pa.nulls(1, field.type) for field in self.outputs.values()]
        else:
            yield from self._score_rows(model, rows.slice(0, rows.num_rows // 2))
            yield from self._score_rows(model, rows.slice(rows.num_rows // 2))
            return
        yield pa.RecordBatch.from_arrays(
            [*rows.columns, *added], schema=pa.schema([*rows.schema, *self.outputs.values()])
        )


def _feed(port: Port, columns: list[pa.Array]) -> Array | None:
    parts = [part for column in columns if (part := _dense(port.name, column)) is not None]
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


def _dense(name: str, column: pa.Array) -> Array | None:
    """`None` if there are nulls, or if the rows differ in shape."""
    shape = [len(column)]
    while not column.null_count and (pa.types.is_list(column.type) or pa.types.is_large_list(column.type)):
        lengths = np.unique(column.value_lengths().to_numpy())
        if len(lengths) > 1:
            if shape[0] == 1:
                raise InputError(f"the arrays within one row of `{name}` differ in length")
            return None
        shape.append(int(lengths[0]) if len(lengths) else 0)
        column = column.flatten()
    return None if column.null_count else column.to_numpy(zero_copy_only=False).reshape(shape)


def _column(name: str, array: Array, kind: pa.DataType, rows: int) -> pa.Array:
    if array.shape[:1] != (rows,):
        raise InputError(f"the output `{name}` has the shape {array.shape} for {rows} rows, so it has no batch axis")
    if not pa.types.is_list(kind):
        return pa.array(array.astype(kind.to_pandas_dtype(), copy=False), kind)
    is_innermost = not pa.types.is_list(kind.value_type)
    width = array.size // max(rows, 1) if is_innermost else array.shape[1]
    items = array.reshape(rows * width, *(() if is_innermost else array.shape[2:]))
    offsets = pa.array(np.arange(rows + 1) * width, pa.int32())
    return pa.ListArray.from_arrays(offsets, _column(name, items, kind.value_type, rows * width))
