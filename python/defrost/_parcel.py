"""Takes a model's files to another process or machine. Pickles refer to the names in this module, so they must stay."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from defrost import _native

# Where a checkpoint that the user named lies among a model's files.
NAMED_CHECKPOINT = Path("variables", "variables")


@dataclass(frozen=True)
class Parcel:
    """What a model is loaded from: a path, the contents of its one file, or those of several by their paths."""

    source: Path | bytes | dict[str, bytes]
    entry: str = "."
    """Which of several files is the model's own. The default is their folder, as for a SavedModel."""

    @contextmanager
    def opened(self, checkpoint: Path | None) -> Iterator[tuple[Path | bytes, Path | None]]:
        """Gives the model and the checkpoint to load. Several files are on disk only for as long as that takes."""
        if not isinstance(self.source, dict):
            yield self.source, checkpoint
            return
        with TemporaryDirectory(prefix="defrost-", ignore_cleanup_errors=True) as folder:
            for name, contents in self.source.items():
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(contents)
            yield Path(folder, self.entry), None if checkpoint is None else Path(folder, checkpoint)

    def describe(self) -> str:
        if isinstance(self.source, Path):
            return str(self.source)
        files = self.source.values() if isinstance(self.source, dict) else [self.source]
        return f"of {sum(map(len, files))} bytes"


@dataclass(frozen=True)
class LoadedFiles:
    """Is pickled as a `Parcel` of the files that a model was loaded from, whatever has become of them since."""

    graph: _native.Model

    def __reduce__(self) -> tuple[Callable[..., Parcel], tuple[object, ...]]:
        files = {path.as_posix(): contents for path, contents in self.graph.files()}
        entry = next(iter(files))
        if len(files) == 1:
            return Parcel, (files[entry],)
        return Parcel, (files, entry)


def _unpack(files: dict[str, bytes]) -> Parcel:
    """Version 0.1.0 pickled a SavedModel's folder as a call of this."""
    return Parcel(files)
