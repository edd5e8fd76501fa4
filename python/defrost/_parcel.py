"""Takes a model's files to another process or machine."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

# How the entry starts by which an ONNX tensor names the file of its data.
_EXTERNAL_DATA = b"\n\x08location\x12"
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


class Parcel:
    """A model's path or bytes. Its pickle holds the contents, unless the model names files outside itself."""

    def __init__(self, source: Path | bytes, keeper: object = None) -> None:
        self.source = source
        self._keeper = keeper

    def __reduce__(self) -> tuple[Callable[..., "Parcel"], tuple[object, ...]]:
        if isinstance(self.source, bytes):
            return Parcel, (self.source,)
        if self.source.is_dir() or self.source.name in _SAVED_MODEL_FILES:
            return _unpack, (_saved_model(self.source if self.source.is_dir() else self.source.parent),)
        contents = self.source.read_bytes()
        stands_alone = self.source.suffix != ".meta" and _EXTERNAL_DATA not in contents
        return Parcel, (contents if stands_alone else self.source,)


def _saved_model(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def _unpack(files: dict[str, bytes]) -> Parcel:
    folder = TemporaryDirectory(prefix="defrost-", ignore_cleanup_errors=True)
    for name, contents in files.items():
        path = Path(folder.name, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return Parcel(Path(folder.name), folder)
