"""Scores a DataFrame on Apache Spark. The driver and the executors need the packages pyspark and pyarrow."""

import hashlib
import pickle
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql.functions import monotonically_increasing_id
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import ArrayType, StructField, StructType, UserDefinedType

from defrost import InputError, Model, Port, UnsupportedError
from defrost._columns import column_type, to_column, to_feed
from defrost._values import Array

_KEPT_MODELS = 4
_ROW_NUMBER = "defrost_row_number"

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

    Rows run together only where the model's graph proves them independent, and otherwise one by one. A row with a null
    in one of its inputs gets nulls.

    Args:
        inputs: For each input, its column of values, arrays or ML vectors, or its columns of values. By default
            that of its name.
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
    for name, own in columns.items():
        for column in own:
            if column not in frame.columns:
                raise InputError(f"there is no column `{column}` for the input `{name}`")
    for column in outputs.values():
        if column in frame.columns:
            raise InputError(f"there is a column `{column}` already: give the output another with `outputs`")
    if batch_size < 1:
        raise InputError("the batch size must be at least 1")

    ranks = [(name, _rank(ports[name], frame, own)) for name, own in columns.items()]
    batching = model._graph.batching(ranks, list(outputs))
    fixed_size = batching.fixed_size
    has_batch_axis = dict(zip(outputs, batching.has_batch_axis, strict=True))
    for name in outputs:
        if fixed_size not in (None, 1) and not has_batch_axis[name]:
            raise UnsupportedError(f"the model takes {fixed_size} rows at once, and `{name}` has no part for each")

    parcel = pickle.dumps(model)
    task = _Task(
        parcel=parcel,
        digest=hashlib.sha256(parcel).hexdigest(),
        inputs=[(ports[name], own) for name, own in columns.items()],
        outputs={
            name: pa.field(column, column_type(model, ports[name], has_batch_axis[name]))
            for name, column in outputs.items()
        },
        has_batch_axis=has_batch_axis,
        batch_size=batch_size,
        most_together=1 if batching.obstacle else fixed_size or batch_size,
        fixed_size=fixed_size,
        changes_state=batching.changes_state,
        model_seed=model._running.seed,
        rows_seed=_seed_of_rows(model) if batching.is_random else None,
    )
    added = [StructField(field.name, from_arrow_type(field.type)) for field in task.outputs.values()]
    schema = StructType([*frame.schema.fields, *added])
    if batching.is_random:
        # Unlike a task's partition, this number tells the rows apart even if the partitions are coalesced afterwards.
        frame = frame.select("*", monotonically_increasing_id().alias(_ROW_NUMBER))
    return frame.mapInArrow(task.score, schema)


def _seed_of_rows(model: Model) -> int:
    """It is chosen on the driver, so that a task that is run again draws the same numbers."""
    return model._running.seed if model._running.is_seeded else secrets.randbits(64)


def _rank(port: Port, frame: DataFrame, columns: list[str]) -> int:
    """The number of axes that `to_feed` gives the input."""
    if port.shape is not None:
        return len(port.shape)
    if len(columns) != 1:
        return 2
    rank = 1
    kind = frame.schema[columns[0]].dataType
    while isinstance(kind, ArrayType):
        rank += 1
        kind = kind.elementType
    # Spark's only such types are ML's vectors and matrices, and the latter are refused.
    return rank + isinstance(kind, UserDefinedType)


@dataclass(frozen=True)
class _Task:
    parcel: bytes
    digest: str
    inputs: list[tuple[Port, list[str]]]
    outputs: dict[str, pa.Field]
    has_batch_axis: dict[str, bool]
    batch_size: int
    """The rows that are handed on at a time."""
    most_together: int
    """The most rows in one run."""
    fixed_size: int | None
    changes_state: bool
    model_seed: int
    rows_seed: int | None
    """For a model that draws random numbers, what the rows' seeds follow from. Their numbers are the last column."""

    def score(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        model = self._model()
        for batch in batches:
            for rows in _slices(batch, self.batch_size):
                parts = [part for some in _slices(rows, self.most_together) for part in self._score_rows(model, some)]
                added = [pa.concat_arrays(column) for column in zip(*parts, strict=True)]
                own = rows if self.rows_seed is None else rows.select(range(rows.num_columns - 1))
                schema = pa.schema([*own.schema, *self.outputs.values()])
                yield pa.RecordBatch.from_arrays([*own.columns, *added], schema=schema)

    def _model(self) -> Model:
        context = TaskContext.get()
        key = self.digest, max(int(context.cpus()), 1) if context else 0
        if key not in _loaded:
            if len(_loaded) == _KEPT_MODELS:
                del _loaded[next(iter(_loaded))]
            # Variables that are initialised at random must be the same in all workers.
            _loaded[key] = pickle.loads(self.parcel).with_options(threads=key[1], seed=self.model_seed)
        return _loaded[key]

    def _score_rows(self, model: Model, rows: pa.RecordBatch) -> Iterator[list[pa.Array]]:
        """Gives the added columns, part by part. Halves the rows until they have one shape and no nulls."""
        feeds = {}
        for port, names in self.inputs:
            feed = to_feed(port, [rows.column(name) for name in names])
            # The proof that rows are independent doesn't cover empty arrays.
            if feed is not None and (feed.size > 0 or rows.num_rows == 1):
                feeds[port.name] = feed
        if len(feeds) == len(self.inputs):
            yield self._run(self._prepared_for(model, rows), feeds, rows.num_rows)
        elif rows.num_rows == 1:
            yield [pa.nulls(1, field.type) for field in self.outputs.values()]
        else:
            yield from self._score_rows(model, rows.slice(0, rows.num_rows // 2))
            yield from self._score_rows(model, rows.slice(rows.num_rows // 2))

    def _prepared_for(self, model: Model, rows: pa.RecordBatch) -> Model:
        """The model in a state that shows nothing of earlier rows."""
        if self.changes_state:
            model = model.with_options()
        if self.rows_seed is not None:
            number = rows.column(rows.num_columns - 1)[0].as_py()
            digest = hashlib.sha256(f"{self.rows_seed} {number}".encode()).digest()
            model._runner.reseed(int.from_bytes(digest[:8], "little"))
        return model

    def _run(self, model: Model, feeds: dict[str, Array], rows: int) -> list[pa.Array]:
        count = self.fixed_size or rows
        if count > rows:
            feeds = {name: feed[np.arange(count) % rows] for name, feed in feeds.items()}
        results = model.run(feeds, list(self.outputs))
        added = []
        for name, field in self.outputs.items():
            array = np.asarray(results[name] if self.has_batch_axis[name] else [results[name]])
            if array.shape[:1] != (count,):
                raise InputError(f"the output `{name}` has the shape {array.shape} for {count} rows")
            added.append(to_column(array[:rows], field.type))
        return added


def _slices(rows: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    for start in range(0, rows.num_rows, size):
        yield rows.slice(start, size)
