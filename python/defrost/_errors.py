"""The exceptions and the warning."""

import warnings


class Error(Exception):
    """What went wrong and where. `hint` has advice on the way out, if there is any."""

    hint: str | None = None

    def __str__(self) -> str:
        return super().__str__() + (f"\n  hint: {self.hint}" if self.hint else "")


class FileError(Error, OSError):
    """A file could not be read."""


class InvalidModelError(Error):
    """The model is damaged, or one of its nodes can't work on the values that reach it."""


class UnsupportedError(Error, NotImplementedError):
    """The model needs something that defrost does not have."""


class InputError(Error, ValueError):
    """The caller's values or names don't fit the model."""


class LimitError(Error):
    """One of the `Limits` was passed, or the system has no more memory."""


class TimedOutError(Error, TimeoutError):
    """The run took longer than its timeout."""


class CancelledError(Error):
    """The run was stopped through its `Cancellation`."""


class ModelWarning(UserWarning):
    """The model runs, but perhaps not as its user expects."""


_BY_KIND: dict[str, type[Error]] = {
    "Io": FileError,
    "Invalid": InvalidModelError,
    "Unsupported": UnsupportedError,
    "Input": InputError,
    "Limit": LimitError,
    "TimedOut": TimedOutError,
    "Cancelled": CancelledError,
}

# The engine's hints name its own options. These are Python's, replaced in this order.
_OPTIONS = {
    "Limits::tensor_bytes": "Limits.tensor",
    "Limits::unpacked_bytes": "Limits.unpacked",
    "Limits::image_pixels": "Limits.pixels",
    "Limits::": "Limits.",
    "LoadOptions::allow_newer_opset": "load(allow_newer_opset=True)",
    "LoadOptions::checkpoint": "load(checkpoint=...)",
    "LoadOptions::tags": "load(tags=...)",
    "Comparison::names": "compare(names=...)",
}


def of_kind(kind: str, message: str, hint: str | None) -> Error:
    """The exception for an error of the engine."""
    error = _BY_KIND.get(kind, Error)(message)
    if hint is not None:
        for theirs, ours in _OPTIONS.items():
            hint = hint.replace(theirs, ours)
    error.hint = hint
    return error


def warn(message: str) -> None:
    """Issues a warning of the engine, at the line that called this package."""
    warnings.warn(message, ModelWarning, stacklevel=3)
