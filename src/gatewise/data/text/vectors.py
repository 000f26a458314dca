"""Pretrained token vectors, from a text file or from a Hugging Face model."""

import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gatewise.data.reading.files import opened
from gatewise.errors import GatewiseError, needing_extra
from gatewise.wording import quoted

# A vector file lists its commonest words first. These are kept whether training saw them or not.
COMMON_WORDS = 50_000
LONGEST_LINE = 1 << 20
_MODEL_ID = re.compile(r"[\w.-]+(/[\w.-]+)?")
_FILE_NAME = re.compile(r".*\.(txt|vec|bin|gz|zip|bz2|xz|zst)", re.I)
_EMBEDDINGS = re.compile(
    r"(^|\.)(word_embeddings|wte|shared|embed_tokens|tok_embeddings|embedding)\.weight$|^embeddings$"
)

Matrix = NDArray[np.float32]


@dataclass(frozen=True)
class Vectors:
    """A row of `matrix` for each of `tokens`."""

    tokens: list[str]
    matrix: Matrix


def is_model(source: str) -> bool:
    """Whether `source` is a model's folder or its id on the hub, and not a file of vectors."""
    path = Path(source).expanduser()
    if path.exists():
        return path.is_dir()
    return bool(_MODEL_ID.fullmatch(source)) and not _FILE_NAME.fullmatch(source)


def read_vector_file(
    path: str, wanted: Collection[str], spelling: Callable[[str], str] = str
) -> Vectors:
    """The common and the wanted words of a GloVe, word2vec or fastText text file, as a stream.

    Words that `spelling` makes alike are one, with the vector of the one already so spelt, or else
    of the first.
    """
    found: dict[str, Matrix] = {}
    exact: set[str] = set()
    for rank, (row, token, numbers) in enumerate(_entries(path)):
        word = spelling(token)
        better = word in found and word == token and word not in exact
        if better or (word not in found and (rank < COMMON_WORDS or word in wanted)):
            found[word] = _vector(numbers, f"{path}, row {row}")
            if word == token:
                exact.add(word)
    return Vectors(list(found), np.stack(list(found.values())))


def read_tokenizer(model: str) -> str:
    """A model's tokenizer, as JSON."""
    return _model_file(model, "tokenizer.json").read_text("utf-8")


def read_embeddings(model: str) -> Matrix:
    """A model's token embeddings. Only safetensors is read, as a pickle could run code."""
    path = _model_file(model, "model.safetensors")
    try:
        with path.open("rb") as file:
            size = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
            header = json.loads(file.read(size))
            entry = next(entry for name, entry in header.items() if _EMBEDDINGS.search(name))
            start, stop = entry["data_offsets"]
            file.seek(start, io.SEEK_CUR)
            matrix = _DECODERS[entry["dtype"]](file.read(stop - start)).reshape(entry["shape"])
    except (ValueError, KeyError, StopIteration):
        raise GatewiseError(
            f"--vectors: {path} holds no token embeddings that can be read."
        ) from None
    return matrix.astype(np.float32)


# safetensors' own NumPy reader has no bfloat16, which is the top half of a float32.
_DECODERS: dict[str, Callable[[bytes], NDArray[np.floating]]] = {
    "F32": lambda raw: np.frombuffer(raw, "<f4"),
    "F16": lambda raw: np.frombuffer(raw, "<f2"),
    "BF16": lambda raw: (np.frombuffer(raw, "<u2").astype(np.uint32) << 16).view(np.float32),
}


def _model_file(model: str, name: str) -> Path:
    if (folder := Path(model).expanduser()).is_dir():
        if not (folder / name).is_file():
            raise GatewiseError(f"--vectors: the folder {model} has no {name}.")
        return folder / name
    with needing_extra("text", "--vectors from the hub"):
        from huggingface_hub import hf_hub_download
    try:
        return Path(hf_hub_download(model, name))
    except (OSError, ValueError) as why:
        raise GatewiseError(
            f"--vectors: {quoted(model)} is no file here, and its {name} could not be fetched from "
            f"the Hugging Face hub. Check the name and the connection. ({str(why).splitlines()[0]})"
        ) from None


def _entries(path: str) -> Iterator[tuple[int, str, str]]:
    """Each line's number, its token, and the text of its vector."""
    lines = _lines(path)
    first = next(lines, (1, ""))
    fields = first[1].split(" ")
    has_counts = len(fields) == 2 and all(field.isdecimal() for field in fields)
    width = int(fields[1]) if has_counts else len(fields) - 1
    row = 0
    for row, line in lines if has_counts else chain([first], lines):
        token, _, numbers = line.partition(" ")
        # A few tokens hold spaces, so the vector is whatever the last fields are.
        spare = numbers.count(" ") + 1 - width
        *rest, numbers = numbers.split(" ", max(spare, 0))
        if spare < 0 or not numbers:
            raise GatewiseError(
                f"{path}, row {row}: {quoted(line)} is not a word and {width or 'its'} numbers. "
                "--vectors takes a text file, so convert a binary one first."
            )
        yield row, " ".join([token, *rest]), numbers
    if not row:
        raise GatewiseError(f"{path} holds no vectors.")


def _lines(path: str) -> Iterator[tuple[int, str]]:
    with opened(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig", errors="replace", newline="\n")
        for row, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
            if line := line.rstrip("\r\n\t ").replace("\t", " "):
                yield row, line


def _vector(numbers: str, where: str) -> Matrix:
    try:
        vector = np.array(numbers.split(" "), dtype=np.float32)
    except ValueError:
        vector = np.array([np.nan], dtype=np.float32)
    if not np.isfinite(vector).all():
        raise GatewiseError(
            f"{where}: {quoted(numbers)} is not a vector of finite numbers. --vectors takes a "
            "GloVe, word2vec or fastText text file."
        )
    return vector
