"""Open either kind of model file, loading torch only for the kind that needs it."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gatewise.runtime import Model


def open_model(path: Path, cell: str | None) -> "Model":
    from gatewise.runtime.model import is_exported, load

    if is_exported(path):
        return load(path)

    from gatewise.estimator import saving

    return saving.load(path, cell).deployed()
