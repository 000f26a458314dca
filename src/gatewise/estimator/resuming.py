"""The folder beside a model file that lets a killed `fit` go on."""

import hashlib
import json
import os
import pickle
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from gatewise.data import replacing
from gatewise.errors import GatewiseError
from gatewise.notes import note
from gatewise.settings import TaskSettings
from gatewise.train import Snapshot, distributed
from gatewise.train.resume import refuse_changes


class ResumeFolder:
    """Holds a snapshot of each training stage, and what the run was started with."""

    def __init__(self, folder: Path, *sources: Any) -> None:
        self.folder = folder
        self.manifest = self.folder / "run.json"
        self.sources = sources
        self.begun = False

    @classmethod
    def beside(cls, output: str | os.PathLike[str], *sources: Any) -> Self | None:
        """The folder for a model file, or None when the output is a device such as /dev/null."""
        file = Path(output).expanduser()
        return None if file.is_char_device() else cls(Path(f"{file}.resume"), *sources)

    def snapshot(self, stage: int, settings: TaskSettings) -> Snapshot:
        if not self.begun:
            self._begin(settings)
            self.begun = True
        return Snapshot(self.folder / f"stage-{stage}.pt")

    def remove(self) -> None:
        if distributed.rank() == 0:
            for path in (*self.folder.glob("*stage-*"), self.manifest):
                path.unlink(missing_ok=True)
            with suppress(OSError):
                self.folder.rmdir()

    def _begin(self, settings: TaskSettings) -> None:
        identity = json.loads(json.dumps(self._identity(settings), default=str))
        # Every process looks before the first one writes.
        found = distributed.gathered(self.manifest.exists())[0]
        if settings.run.resume and found:
            refuse_changes(self._started_with(), identity)
            note(f"Resuming from {self.folder}.")
            return
        if settings.run.resume:
            note(f"There is no {self.folder} to resume from, so training starts at step 0.")
        self.remove()
        if distributed.rank() == 0:
            self.folder.mkdir(exist_ok=True)
            with replacing(self.manifest) as temporary:
                Path(temporary).write_text(json.dumps(identity), encoding="utf-8")
        distributed.gathered(None)

    def _started_with(self) -> dict[str, Any]:
        try:
            return json.loads(self.manifest.read_bytes())
        except ValueError:
            raise GatewiseError(f"{self.manifest} is damaged. Train without --resume.") from None

    def _identity(self, settings: TaskSettings) -> dict[str, Any]:
        parent = settings.run.init_from
        return {
            "the data's checksum": "".join(map(digest, self.sources)),
            "the validation data's checksum": digest(settings.run.valid),
            "the starting model's checksum": digest(getattr(parent, "weights", parent)),
            "the cell file's checksum": digest(settings.model.cell_file),
            "the number of processes": distributed.world_size(),
            **settings.keywords(),
        }


def digest(source: Any) -> str:
    """A checksum of a file's contents, or of any other object."""
    if source is None:
        return ""
    if isinstance(source, str | os.PathLike) and os.path.isfile(os.path.expanduser(source)):
        with open(os.path.expanduser(source), "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    checksum = hashlib.sha256()
    pickler = pickle.Pickler(SimpleNamespace(write=checksum.update), protocol=4)
    # Without the memo, equal values give equal bytes whether or not they are one object.
    pickler.fast = True
    pickler.dump(source)
    return checksum.hexdigest()[:16]
