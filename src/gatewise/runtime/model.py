"""A fitted pipeline with a network to call, whatever runs that network."""

import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from gatewise import __version__
from gatewise.artifact import METADATA_KEY, blaming_file
from gatewise.data import FilePath
from gatewise.errors import GatewiseError
from gatewise.interface.pipeline import (
    Network,
    Pipeline,
    as_given,
    restore_pipeline,
    store_pipeline,
    with_notes,
)
from gatewise.interface.stream import Carry, Streamer
from gatewise.runtime.session import Session
from gatewise.runtime.stream import LONGEST, ModelStream

FORMAT = 2
# A file's checksum ends its header, and is taken with these zeros in its place.
NO_CHECKSUM = b"0" * 64
CHECKSUM_KEY = b'"file_sha256": "'


@dataclass(frozen=True)
class Model:
    """What `gatewise.runtime.load` gives.

    Attributes:
        carry: Runs the network from a memory, for a model whose streams carry one.
        identity: A digest of the weights and the pipeline, which an export keeps.
    """

    task: str
    pipeline: Pipeline = field(repr=False)
    network: Network = field(repr=False)
    carry: Carry = field(repr=False)
    identity: str

    def predict(self, data: Any, own_names: bool = False, **options: Any) -> Any:
        """The table that `gatewise predict` writes, from a file, a DataFrame or arrays."""
        table = with_notes(lambda: self.pipeline.predict(data, self.network, **options))
        return as_given(table, data, self.pipeline.own_names if own_names else {})

    def explain(
        self, data: Any, plot: FilePath | None = None, own_names: bool = False, **options: Any
    ) -> Any:
        """The table that `gatewise explain` writes. `plot` names a file to draw it in."""
        table = with_notes(lambda: self.pipeline.explain(data, self.network, plot, **options))
        return as_given(table, data, self.pipeline.own_names if own_names else {})

    def sample(self, prompt: str = "", **settings: Any) -> str:
        """A generator's prompt and its continuation. The settings are `gatewise sample`'s."""
        return prompt + "".join(self.pipeline.sample(self.network, prompt, **settings))

    def stream(self, longest: int = LONGEST) -> ModelStream:
        """An object that takes observations as they come, and keeps at most `longest` rows."""
        return ModelStream(self.streamer, self.identity, longest)

    @cached_property
    def streamer(self) -> Streamer[Any]:
        if self.pipeline.streamer is None:
            raise GatewiseError(
                "This model reads each example whole, so it has no stream. Use predict."
            )
        return resolve_name(self.pipeline.streamer)(self.pipeline, self.network, self.carry)

    def metadata(self, precision: str) -> dict[str, str]:
        """What an ONNX file holds besides the network."""
        header = {
            "format": FORMAT,
            "written_by": __version__,
            "task": self.task,
            "identity": self.identity,
            "precision": precision,
            "pipeline": store_pipeline(self.pipeline.for_export()),
            "file_sha256": NO_CHECKSUM.decode(),
        }
        return {METADATA_KEY: json.dumps(header)}


def load(path: str | os.PathLike[str], threads: int = 0) -> Model:
    """Open a file from `gatewise export`. Nothing that it names is imported or run.

    Args:
        threads: How many ONNX Runtime may use; by default, one for each core.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise GatewiseError(f"{path}: there is no such file. `gatewise export` writes one.")
    if not is_exported(file):
        raise GatewiseError(f"{path} is no .onnx file. Use gatewise.load, or `gatewise export` it.")
    contents = file.read_bytes()
    with blaming_file(path):
        if with_checksum(contents) != contents:
            raise ValueError("its contents do not match its checksum")
    session = Session(contents, threads, str(path))
    if METADATA_KEY not in session.metadata:
        raise GatewiseError(
            f"{path} holds a network but no pipeline, so it cannot read raw values. Export a "
            "trained model, or run this file with onnxruntime itself."
        )
    with blaming_file(path):
        header = json.loads(session.metadata[METADATA_KEY])
        if header["format"] <= FORMAT:
            pipeline = restore_pipeline(header["pipeline"])
            return Model(header["task"], pipeline, session, session.carry, header["identity"])
    raise GatewiseError(f"{path} was written by a later gatewise. Upgrade gatewise to open it.")


def with_checksum(contents: bytes) -> bytes:
    """An ONNX file with the checksum in its header filled in, if it has a place for one."""
    before, key, rest = contents.rpartition(CHECKSUM_KEY)
    if not key:
        return contents
    after = rest[len(NO_CHECKSUM) :]
    checksum = sha256(before + key + NO_CHECKSUM + after).hexdigest().encode()
    return before + key + checksum + after


def is_exported(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"
