"""A series of runs that carries outputs over to inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from defrost import _native


class Stream:
    """What `Model.stream` gives. It holds one sequence or one batch of them, and serves one thread at a time."""

    def __init__(self, native: _native.Stream) -> None:
        self._native = native

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: str | Sequence[str] | None = None,
        *,
        cancellation: _native.Cancellation | None = None,
    ) -> dict[str, Any]:
        """Like `Model.run`, but carried inputs need not be fed, and carried outputs come only if they are named.

        A value that is fed replaces the carried one. A run that fails leaves the carried values as they were.
        """
        feeds = inputs if type(inputs) is dict else dict(inputs)
        return self._native.run(feeds, [outputs] if type(outputs) is str else outputs, cancellation)

    def carried(self, name: str) -> Any:  # noqa: ANN401
        """A copy of the value that the next run would get for this input."""
        return self._native.carried(name)

    def reset(self) -> None:
        """Drops the carried values, so that the next run starts a new sequence."""
        self._native.reset()
