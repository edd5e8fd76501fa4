"""Checks a model's tensors against references, and names the first node that diverges."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from defrost import _native
from defrost._model import Model


@dataclass(frozen=True)
class Comparison:
    """The findings, with the keys of `defrost compare --json`. It is true if nothing failed."""

    passed: int
    failed: int
    harmless: int
    first_divergence: dict[str, Any] | None
    tensors: list[dict[str, Any]] = field(repr=False)
    notes: list[str]
    summary: str = field(repr=False)

    def __bool__(self) -> bool:
        return self.failed == 0

    def __str__(self) -> str:
        return self.summary


@dataclass(frozen=True)
class Request:
    expected: dict[str, Any]
    against: _native.Model | str | None
    names: list[tuple[str, str]]
    outputs: Sequence[str]
    isolate: bool
    rtol: float | None
    atol: float | None


def compare(
    model: Model,
    inputs: Mapping[str, Any],
    expected: Mapping[str, Any] | None = None,
    *,
    against: Model | Literal["unoptimized", "float64"] | None = None,
    names: Mapping[str, str] | None = None,
    outputs: Sequence[str] = (),
    isolate: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Runs the model, and checks its tensors in graph order.

    Args:
        expected: References for any of the model's tensors.
        against: Where to compute references: in another model, or in this one without rewrites or in float64.
        names: The other model's names for ours, where they differ.
        outputs: The tensors that decide a comparison with `against`; by default the model's own outputs.
        isolate: Feed each node the references of its inputs, so that no error is handed on.
        rtol, atol: A float may be off by `atol + rtol * abs(expected)`. The defaults depend on its type.
    """
    other = against._graph if isinstance(against, Model) else against
    request = Request(dict(expected or {}), other, list((names or {}).items()), outputs, isolate, rtol, atol)
    text, summary = model._runner.compare(dict(inputs), request)
    found = json.loads(text)
    keys = ("passed", "failed", "harmless", "first_divergence", "tensors", "notes")
    return Comparison(**{key: found[key] for key in keys}, summary=summary)
