"""From a path to its bytes, and from bytes to text."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import chardet
import pyarrow as pa

from gatewise.data.limits import LIMITS, check_limit
from gatewise.errors import GatewiseError
from gatewise.notes import note
from gatewise.settings.reading import ReadSettings
from gatewise.wording import counted, listed, quoted

FilePath = str | os.PathLike[str]
_BLOCK = 1 << 24
_COLOUR_CODE = r"\x1b(?:\[[0-9;]*[mK]|\(B)"


def _open_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        names = [name for name in names if not Path(name).name.startswith(".")]
        if len(names) != 1:
            raise GatewiseError(
                f"{path} holds {len(names)} files ({listed(names)}). Unpack it and name one."
            )
        return archive.open(names[0])


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": lambda path: pa.input_stream(str(path), compression="zstd"),
}


def extension(path: FilePath) -> str:
    """The extension that names the format: ".csv" for both `a.CSV` and `a.csv.gz`."""
    name = Path(path)
    return (Path(name.stem) if name.suffix.lower() in _DECOMPRESSORS else name).suffix.lower()


@contextmanager
def opened(path: FilePath) -> Iterator[Any]:
    """A file as a stream of bytes, decompressed if its extension says so."""
    file = Path(path).expanduser()
    if not os.path.exists(file):  # Path.exists raises an error for a very long name
        if " " in file.name and not file.suffix[1:].isalnum():
            raise GatewiseError(f"{quoted(path)}: no such file. In Python, a text goes in a list.")
        raise GatewiseError(f"{path}: no such file. Check the path.")
    if file.is_dir():
        raise GatewiseError(f"{path} is a folder. Name a file in it.")
    try:
        with _DECOMPRESSORS.get(file.suffix.lower(), partial(open, mode="rb"))(file) as stream:
            yield stream
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as why:
        raise GatewiseError(f"{path} cannot be read: {why}.") from None


def read_bytes(path: FilePath) -> bytes:
    """The content of a file, decompressed if its extension says so."""
    with opened(path) as stream:
        file = Path(path).expanduser()
        check_limit("bytes", file.stat().st_size, str(path))
        return _drain(stream, path) if file.suffix.lower() in _DECOMPRESSORS else stream.read()


def _drain(stream: Any, path: FilePath) -> bytes:
    blocks, size = [], 0
    while block := stream.read(_BLOCK):
        blocks.append(block)
        size += len(block)
        if size > LIMITS["bytes"]:
            raise GatewiseError(
                f"{path} unpacks to more than {LIMITS['bytes']:,} bytes, the limit."
            )
    return b"".join(blocks)


def decode(raw: bytes, name: str, encoding: str | None) -> tuple[str, str]:
    """The text, with no byte-order mark or colour code and "\\n" for line ends; its encoding."""
    if encoding is None:
        era = chardet.EncodingEra.MODERN_WEB
        plain = (re.sub(_COLOUR_CODE.encode(), b"", raw) if b"\x1b[" in raw else raw) or b" "
        found = chardet.detect(plain, encoding_era=era, max_bytes=len(plain))
        encoding = found["encoding"]
        if encoding is None or found["confidence"] < chardet.MINIMUM_THRESHOLD:
            raise GatewiseError(
                f"{name}: its bytes do not show how it is encoded. Pass --encoding, such as utf-8, "
                "or what Windows writes: cp1252 in Western Europe and the Americas, cp1250 in "
                "Central Europe, cp1251 for Cyrillic, gbk in China or cp932 in Japan."
            )
    try:
        text = raw.decode(encoding)
    except LookupError:
        raise GatewiseError(
            f"--encoding {quoted(encoding)} is not an encoding. Try utf-8, cp1252 or gbk."
        ) from None
    except UnicodeError as why:
        line = raw.count(b"\n", 0, getattr(why, "start", 0)) + 1
        raise GatewiseError(
            f"{name}, row {line}: this is not {encoding} text. Pass another --encoding."
        ) from None
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    text, count = re.subn(_COLOUR_CODE, "", text) if "\x1b[" in text else (text, 0)
    if count:
        note(f"Left out {counted(count, 'colour code')} of a terminal.")
    return text, codecs.lookup(encoding).name


def read_text(path: FilePath, reading: ReadSettings | None = None) -> str:
    """The text of a file, compressed or not, with "\\n" for every line end."""
    return decode(read_bytes(path), str(path), reading.encoding if reading else None)[0]
