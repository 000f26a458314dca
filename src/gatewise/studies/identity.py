"""A name for a piece of work, which changes whenever its result could."""

import hashlib
import inspect
import os
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from gatewise import __version__
from gatewise.errors import GatewiseError
from gatewise.estimator.resuming import digest
from gatewise.settings import TaskSettings
from gatewise.settings.fields import Trait
from gatewise.settings.model import asks_for_search


def identity(kind: type[TaskSettings], settings: Mapping[str, Any], *more: Any) -> str:
    """Files count by their contents, so the name is the same on every machine."""
    parsed = kind.from_keywords(**settings)
    keywords = parsed.keywords(without=())
    counting = parsed.given.difference(kind.names_with(Trait.BOOKKEEPING))
    given = {name: keywords[name] for name in sorted(counting)}
    if "init_from" in given:
        given["init_from"] = getattr(given["init_from"], "weights", given["init_from"])
    contents = {
        name: digest(given[name]) for name in kind.names_with(Trait.NAMES_FILE) if name in given
    }
    if "cell" in given:
        contents["cell"] = _cell(parsed.model.cell, parsed.model.cell_file)
    if asks_for_search(settings):
        contents["hidden"] = "auto"
    return _hash(repr((__version__, kind.__name__, given | contents, more)))


def digests(data: Any, y: Any) -> tuple[str, str]:
    if isinstance(data, str | os.PathLike) and os.path.exists(data) and not os.path.isfile(data):
        raise GatewiseError(f"{data} must be a file, as it is read once for each model.")
    return digest(data), digest(y)


def _cell(cell: str | type, file: str | None) -> str:
    if isinstance(cell, str):
        return digest(file) + cell.rpartition(":")[2]
    try:
        return _hash(inspect.getsource(inspect.getmodule(cell) or cell)) + cell.__qualname__
    except (OSError, TypeError):
        # A class from a notebook has no file that would show an edit, so nothing is reused.
        return uuid4().hex


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
