"""The tokenizer and token embeddings of a Hugging Face model, from the hub or from a folder."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewise.data.text.vectors import Matrix
from gatewise.errors import GatewiseError, needing_extra
from gatewise.wording import quoted

_MODEL_ID = re.compile(r"[\w.-]+(/[\w.-]+)?")
_FILE_NAME = re.compile(r".*\.(txt|vec|bin|gz|zip|bz2|xz|zst)", re.I)
_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
# What models call their table of tokens, the surest names first.
_TABLES = (
    "shared word_embeddings word_embedding embed_tokens tokens_embed embed_in wte token_embeddings "
    "token_embedding tok_embeddings tok_emb embeddings embedding embed emb"
).split()
# Parts of a model in which such a name is a table of something else.
_OTHER_PARTS = re.compile(
    r"(^|[._])(pos|positions?|positional|relative|type|segment|head|cls|predictions|vision|visual"
    r"|image|patch|audio|quantizer|codebook)[._]"
)
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_INTEGER_TYPES = {"I64": "<i8", "I32": "<i4", "I8": "i1"}


def is_model(source: str) -> bool:
    """Whether `source` is a model's folder or its id on the hub, and not a file of vectors."""
    path = Path(source).expanduser()
    if path.exists():
        return path.is_dir()
    return bool(_MODEL_ID.fullmatch(source)) and not _FILE_NAME.fullmatch(source)


def read_tokenizer(model: str) -> str:
    """A model's tokenizer, as JSON."""
    fix = "If it has only an older tokenizer, save_pretrained in transformers writes one."
    return _model_file(model, ["tokenizer.json"], fix).read_text("utf-8", errors="replace")


def read_embeddings(model: str, tokens: int) -> Matrix:
    """The embeddings of a model whose tokenizer has this many tokens. Spare rows may follow."""
    path = _model_file(model, [_WHOLE, _INDEX], "A pickle is not read, as it could run code.")
    try:
        if path.name == _INDEX:
            shards = json.loads(path.read_bytes())["weight_map"]
            path = _model_file(model, [shards[_table_among(shards, model)]], "Its index names it.")
        matrix = _token_table(_Tensors(path), model)
    except GatewiseError:
        raise
    except (ValueError, LookupError, TypeError):
        raise GatewiseError(f"--vectors: {path} is damaged. Download it again.") from None
    if len(matrix) < tokens:
        raise GatewiseError(
            f"--vectors: {model} has {len(matrix):,} embeddings for the {tokens:,} tokens of its "
            "tokenizer. Take both files from the same model."
        )
    if not np.isfinite(matrix).all():
        raise GatewiseError(f"--vectors: the embeddings of {model} are not all finite numbers.")
    return matrix


class _Tensors:
    """A safetensors file. That library's own NumPy reader has no bfloat16."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            size = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
            self.entries: dict[str, Any] = json.loads(file.read(size))
        self._path, self._start = path, 8 + size

    def read(self, name: str) -> NDArray[Any]:
        entry = self.entries[name]
        start, stop = entry["data_offsets"]
        kind = np.dtype((_TYPES | _INTEGER_TYPES)[entry["dtype"]])
        count = (min(stop, self._path.stat().st_size) - start) // kind.itemsize
        values = np.fromfile(self._path, kind, count, offset=self._start + start)
        if entry["dtype"] == "BF16":  # the top half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.reshape(entry["shape"])


def _token_table(tensors: _Tensors, model: str) -> Matrix:
    name = _table_among(tensors.entries, model)
    kind, shape = tensors.entries[name]["dtype"], tensors.entries[name]["shape"]
    # model2vec's bytes all have one scale, which does not matter. Others' need scales of their own.
    is_model2vec = name == "embeddings"
    if len(shape) != 2 or not (kind in _TYPES or (is_model2vec and kind == "I8")):
        raise GatewiseError(
            f"--vectors: {quoted(name)} in {model} is {kind} of shape {shape}, and not a matrix of "
            "floats. If the model is quantised, use its original."
        )
    matrix = tensors.read(name)
    if is_model2vec and "mapping" in tensors.entries:  # tokens share rows
        matrix = matrix[tensors.read("mapping")]
    if is_model2vec and "weights" in tensors.entries:
        matrix = matrix * tensors.read("weights")[:, None]
    return matrix.astype(np.float32, copy=False)


def _table_among(names: Iterable[str], model: str) -> str:
    """The name of the token table. If an encoder and a decoder each have one, the encoder's."""
    ranked = [
        (_TABLES.index(table), "decoder" in name, len(name), name)
        for name in names
        if (table := name.removesuffix(".weight").rpartition(".")[2]) in _TABLES
        and not _OTHER_PARTS.search(name)
    ]
    if not ranked:
        raise GatewiseError(
            f"--vectors: no tensor of {model} is named as token embeddings are, such as "
            '"embed_tokens.weight". If it has them, save them under that name.'
        )
    return min(ranked)[-1]


def _model_file(model: str, names: list[str], fix: str) -> Path:
    """The first of these files that the model has."""
    if (folder := Path(model).expanduser()).is_dir():
        for name in names:
            if (folder / name).is_file():
                return folder / name
        raise GatewiseError(f"--vectors: the folder {model} has no {names[0]}. {fix}")
    with needing_extra("text", "--vectors from the hub"):
        from huggingface_hub import hf_hub_download
    reasons = []
    for name in names:
        try:
            return Path(hf_hub_download(model, name))
        except (OSError, ValueError) as why:
            reasons.append(str(why).partition("\n")[0])
    raise GatewiseError(
        f"--vectors: {quoted(model)} is no file here, and its {names[0]} could not be fetched from "
        f"the Hugging Face hub ({reasons[0]}). Check the name and the connection. {fix}"
    )
