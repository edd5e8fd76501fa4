"""A loaded model."""

import os
import secrets
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from defrost import _native
from defrost._parcel import NAMED_CHECKPOINT, LoadedFiles, Parcel
from defrost._stream import Stream

PathLike: TypeAlias = str | os.PathLike[str]

_KEPT_GRADIENTS = 4


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a model may take of the machine. `None` leaves a limit at its default."""

    memory: int | None = None
    """The bytes of all tensors at once."""
    tensor: int | None = None
    """The bytes of one tensor."""
    rank: int | None = None
    """The number of a tensor's axes."""
    nodes: int | None = None
    """The number of operators, with functions inlined."""
    nesting: int | None = None
    """The depth of branches, loops, function calls or lists inside each other."""
    unpacked: int | None = None
    """The bytes that a checkpoint's index may unpack to."""
    pixels: int | None = None
    """The pixels of a decoded image."""


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    name: str
    dtype: str
    """NumPy's name of the type, or `string`, `sequence`, `optional`, `map` or `unknown`."""
    shape: tuple[int | str | None, ...] | None
    """A dynamic size is its name, or `None`. The whole is `None` if the rank is unknown."""
    has_default: bool = False
    """Whether it is an input that need not be fed."""
    item_types: tuple[str, ...] = ()
    """The types of what lies in a container, from the outside in."""


@dataclass(frozen=True)
class Loading:
    signature: str | None
    tags: Sequence[str] | None
    checkpoint: Path | None
    allow_newer_opset: bool
    limits: Limits


@dataclass(frozen=True)
class Running:
    threads: int
    optimize: bool
    seed: int
    timeout: float | None
    is_seeded: bool = True
    """Whether the user has chosen the seed. If not, each pickled or forked copy takes one of its own."""


def load(
    model: PathLike | bytes,
    *,
    threads: int = 0,
    optimize: bool = True,
    seed: int | None = None,
    timeout: float | None = None,
    limits: Limits | None = None,
    signature: str | None = None,
    tags: Sequence[str] | None = None,
    checkpoint: PathLike | None = None,
    allow_newer_opset: bool = False,
) -> "Model":
    """Loads a TensorFlow graph, a SavedModel folder or an ONNX model, from its path or its bytes.

    The model keeps its own copy of its files, so they may be rewritten, replaced or deleted once this has returned.

    Args:
        threads: The most threads that one run uses; 0 is one for each core.
        optimize: Whether to rewrite the graph for speed, which may change rounding and nothing else.
        seed: The seed of the model's random operators. Without one it is 0, but each pickled or forked copy of the
            model takes a random one.
        timeout: The seconds after which a run raises `TimedOutError`.
        limits: What the model may take of the machine.
        signature: The SavedModel's signature whose keys name the inputs and outputs.
        tags: The tags of the SavedModel's graph.
        checkpoint: The checkpoint with a TensorFlow graph's variables.
        allow_newer_opset: Load an ONNX model that is newer than defrost knows, at the risk of wrong results.
    """
    source = bytes(model) if isinstance(model, bytes | bytearray | memoryview) else Path(model).absolute()
    checkpoint = None if checkpoint is None else Path(checkpoint).absolute()
    loading = Loading(signature, _names(tags), checkpoint, allow_newer_opset, limits or Limits())
    return Model(Parcel(source), loading, Running(threads, optimize, seed or 0, timeout, seed is not None))


class Model:
    """A model that `load` has read. It has one set of variables and tables, which threads share. It can be pickled."""

    def __init__(self, parcel: Parcel, loading: Loading, running: Running) -> None:
        with parcel.opened(loading.checkpoint) as (source, checkpoint):
            self._graph = _native.Model(source, replace(loading, checkpoint=checkpoint))
        self._description = parcel.describe()
        self._files = LoadedFiles(self._graph)
        self._loading = loading
        self._start(running)

    def _start(self, running: Running, runner: _native.Runner | None = None) -> None:
        self._running = running
        self._runner = runner or _native.Runner(self._graph, running)
        self._gradients: dict[tuple[str, ...], tuple[_native.Runner, str]] = {}
        if not running.is_seeded:
            _unseeded.add(self)

    def _reseed(self, seed: int) -> None:
        self._running = replace(self._running, seed=seed)
        self._runner.reseed(seed)

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        """The inputs that the model's own outputs depend on."""
        return tuple(_port(*description) for description in self._graph.inputs())

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        """The model's own outputs. A frozen graph declares none, so these are the likely ones."""
        return tuple(_port(*description) for description in self._graph.outputs())

    @property
    def signatures(self) -> tuple[str, ...]:
        """The names of a SavedModel's signatures. Other models have none."""
        return tuple(self._graph.signatures())

    def signature(self, name: str) -> "Model":
        """The model under the keys of another signature. The two share their weights, variables and tables."""
        other = object.__new__(Model)
        other._graph = self._graph.signature(name)
        other._description = self._description
        other._files = self._files
        other._loading = replace(self._loading, signature=name)
        other._start(self._running, self._runner.share_with(other._graph))
        return other

    def prepare(self) -> None:
        """Does now what the first run would: prepares the graph, packs the weights and fills the tables."""
        self._runner.prepare()

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: str | Sequence[str] | None = None,
        *,
        cancellation: _native.Cancellation | None = None,
    ) -> dict[str, Any]:
        """Computes the named tensors, by default the model's own outputs. Any tensor can be fed or asked for.

        An array must have the input's type. Lists and Python's numbers are converted to it.
        """
        # A small model takes microseconds, so this path makes no call or copy that it can avoid.
        feeds = inputs if type(inputs) is dict else dict(inputs)
        return self._runner.run(feeds, [outputs] if type(outputs) is str else outputs, cancellation)

    def stream(self, carry: Mapping[str, str]) -> Stream:
        """A series of runs, each of which feeds the outputs in `carry` to the next run's inputs that they map to.

        An input that has no value yet is zeros. Each named size is that of a fed axis of the same name, or else 0.
        """
        return Stream(self._runner.stream(list(carry.items())))

    def grad(
        self,
        inputs: Mapping[str, Any],
        of: str,
        wrt: str | Sequence[str],
        upstream: object = None,
        *,
        cancellation: _native.Cancellation | None = None,
    ) -> dict[str, Any]:
        """The gradients of the sum of `of * upstream` with respect to inputs, inner tensors or weights.

        `upstream` has the shape of `of`, and is all ones by default.
        """
        key = (of, *(_names(wrt) or ()))
        known = self._gradients.get(key)
        if known is None:
            graph = self._graph.gradient(of, key[1:])
            known = self._runner.share_with(graph), graph.inputs()[-1][0]
            self._gradients = dict([*self._gradients.items(), (key, known)][-_KEPT_GRADIENTS:])
        runner, upstream_name = known
        return runner.run({**inputs, **({} if upstream is None else {upstream_name: upstream})}, None, cancellation)

    def with_options(
        self,
        *,
        threads: int | None = None,
        optimize: bool | None = None,
        seed: int | None = None,
        timeout: float | None = None,
    ) -> "Model":
        """The model with fresh variables and other options of `load`. The two share their weights."""
        changes: dict[str, Any] = {"threads": threads, "optimize": optimize, "seed": seed, "timeout": timeout}
        if seed is not None:
            changes["is_seeded"] = True
        other = object.__new__(Model)
        vars(other).update(vars(self))
        other._start(replace(self._running, **{key: value for key, value in changes.items() if value is not None}))
        return other

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[object, ...]]:
        checkpoint = None if self._loading.checkpoint is None else NAMED_CHECKPOINT
        return _copy, (self._files, replace(self._loading, checkpoint=checkpoint), self._running)

    def __repr__(self) -> str:
        return f"<defrost.Model {self._description}>"


def _copy(parcel: Parcel, loading: Loading, running: Running) -> Model:
    """Pickles name this function."""
    return Model(parcel, loading, running if running.is_seeded else replace(running, seed=secrets.randbits(64)))


def _reseed_after_fork() -> None:
    for model in list(_unseeded):
        model._reseed(secrets.randbits(64))


_unseeded: "weakref.WeakSet[Model]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed_after_fork)


def _names(names: str | Sequence[str] | None) -> Sequence[str] | None:
    return [names] if isinstance(names, str) else names


def _port(name: str, types: list[str], shape: list[int | str | None] | None, has_default: bool) -> Port:
    is_tensor = shape is not None and len(types) == 1
    return Port(name, types[0], tuple(shape or ()) if is_tensor else None, has_default, tuple(types[1:]))
