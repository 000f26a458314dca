"""Where results may go, and how they get there without ever harming another file."""

import bz2
import glob
import gzip
import lzma
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow as pa
from filelock import FileLock, Timeout

from gatewise.data.reading.files import FilePath
from gatewise.errors import GatewiseError

# Workers of one study may save the same model at the same moment.
SECONDS_TO_WAIT_FOR_A_WRITER = 5
LONGEST_NAME = 100
PICTURE_FORMATS = (".png", ".svg", ".pdf", ".jpg")


class FileKind(NamedTuple):
    """A kind of file that gatewise writes under any name, with its usual suffix and its start."""

    name: str
    suffix: str
    start: re.Pattern[bytes]

    def matches(self, file: Path) -> bool:
        with file.open("rb") as stream:
            return bool(self.start.match(stream.read(64)))


MODEL = FileKind(
    "a gatewise model", ".gw", re.compile(rb'.{8}\{"__metadata__":\{"gatewise"', re.DOTALL)
)
PAGE = FileKind("a web page", ".html", re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE))


def check_output(
    path: FilePath | None, inputs: Iterable[object] = (), kind: FileKind | None = None
) -> None:
    """Refuse a path that cannot be written, or where something else would be lost.

    Args:
        inputs: The files that the work reads.
        kind: What will be written. It may replace only a file of its own kind.
    """
    if path is None or str(path) == "-":
        return
    file = Path(path).expanduser()
    if file.is_dir():
        raise GatewiseError(f"{path} is a folder. Name a file to write.")
    if not file.parent.is_dir():
        raise GatewiseError(f"{path}: the folder {file.parent} does not exist. Create it first.")
    if _is_device(file):
        return
    if not os.access(file.parent, os.W_OK) or (file.exists() and not os.access(file, os.W_OK)):
        raise GatewiseError(f"{path}: no permission to write there. Choose another path.")
    if not file.exists():
        return
    sources = [os.path.expanduser(s) for s in inputs if isinstance(s, str | os.PathLike)]
    if any(os.path.exists(source) and file.samefile(source) for source in sources):
        raise GatewiseError(f"{path} is also an input, and would be lost. Choose another output.")
    if kind is not MODEL and MODEL.matches(file):
        raise GatewiseError(f"{path} is {MODEL.name}, and would be lost. Choose another output.")
    if kind and file.suffix != kind.suffix and file.stat().st_size and not kind.matches(file):
        raise GatewiseError(
            f"{path} is not {kind.name}, and would be lost. Choose another output, or delete it."
        )


def check_picture_output(path: FilePath | None, inputs: Iterable[object] = ()) -> None:
    check_output(path, inputs)
    if path is not None and Path(path).suffix.lower() not in PICTURE_FORMATS:
        raise GatewiseError(f"{path}: a plot's name ends in {', '.join(PICTURE_FORMATS)}.")


@contextmanager
def claimed(path: FilePath | None, wait: float = 0) -> Iterator[None]:
    """Keep other runs from writing `path` during the block. A claim ends with its process."""
    if path is None or str(path) == "-" or _is_device(file := Path(path).expanduser()):
        yield
        return
    lock = FileLock(_beside(file.resolve(), "lock"), is_singleton=True)
    try:
        lock.acquire(timeout=wait)
    except Timeout:
        raise GatewiseError(
            f"another run is writing {path}. Wait for it, or choose another output."
        ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows refuses, and removes it on release
                os.unlink(lock.lock_file)
        lock.release()


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    file = Path(path).expanduser()
    try:
        if _is_device(file):  # such as /dev/null, which a rename would replace
            yield file
        else:
            with (
                claimed(path, SECONDS_TO_WAIT_FOR_A_WRITER),
                _renamed_to(file.resolve()) as temporary,
            ):
                yield temporary
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise OSError(error.errno, reason, str(path)) from None


@contextmanager
def writing(path: FilePath) -> Iterator[Any]:
    """`replacing` as a stream of bytes, compressed if the extension says so."""
    name = Path(path)
    with replacing(path) as temporary, temporary.open("wb") as file:
        if compress := _COMPRESSORS.get(name.suffix.lower()):
            with compress(file, name.stem) as stream:
                yield stream
        else:
            yield file


@contextmanager
def _renamed_to(file: Path) -> Iterator[Path]:
    # No other run holds the claim, so these are what a killed one left.
    pattern = f".{'[0-9a-f]' * 8}-{glob.escape(file.name[-LONGEST_NAME:])}"
    for stale in file.parent.glob(pattern):
        stale.unlink(missing_ok=True)
    temporary = _beside(file, secrets.token_hex(4))
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if file.exists():
            shutil.copymode(file, temporary)
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)


def _beside(file: Path, prefix: str) -> Path:
    return file.with_name(f".{prefix}-{file.name[-LONGEST_NAME:]}")


def _is_device(file: Path) -> bool:
    return file.exists() and not file.is_file()


@contextmanager
def _zipped(file: Any, name: str) -> Iterator[Any]:
    with (
        ZipFile(file, "w", ZIP_DEFLATED) as archive,
        archive.open(name, "w", force_zip64=True) as member,
    ):
        yield member


# Each takes the open file, and the name of what it holds.
_COMPRESSORS: dict[str, Callable[[Any, str], Any]] = {
    ".gz": lambda file, name: gzip.GzipFile(name, "wb", fileobj=file),
    ".bz2": lambda file, _: bz2.BZ2File(file, "wb"),
    ".xz": lambda file, _: lzma.LZMAFile(file, "wb"),  # noqa: SIM115
    ".zip": _zipped,
    ".zst": lambda file, _: pa.CompressedOutputStream(file, "zstd"),
}
