"""The model file: one safetensors file, with everything but the arrays as JSON in its metadata."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gatewise import __version__
from gatewise.data import replacing
from gatewise.errors import GatewiseError
from gatewise.stored import to_json

FORMAT = 2
METADATA_KEY = "gatewise"
PROBE_OUTPUT = "probe/output"

StoredArrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Artifact:
    """What a model file holds. The probe is synthetic, so no training row is among it.

    Attributes:
        scoring: What only `evaluate` and further training need, such as a baseline's weights.
    """

    task: str
    settings: dict[str, Any]
    pipeline: dict[str, Any]
    weights: StoredArrays
    probe_inputs: StoredArrays
    probe_output: NDArray[Any]
    history: list[dict[str, Any]]
    report: dict[str, Any] | None = None
    scoring: StoredArrays = field(default_factory=dict)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write to a temporary name and rename, so that a failure leaves an old file whole."""
        arrays = {
            **{f"weights/{name}": array for name, array in self.weights.items()},
            **{f"probe/inputs/{name}": array for name, array in self.probe_inputs.items()},
            **{f"scoring/{name}": array for name, array in self.scoring.items()},
            PROBE_OUTPUT: self.probe_output,
        }
        arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
        header = {
            "format": FORMAT,
            "written_by": __version__,
            "task": self.task,
            "settings": to_json(self.settings),
            "pipeline": self.pipeline,
            "probe_inputs": list(self.probe_inputs),
            "history": to_json(self.history),
            "report": to_json(self.report),
        }
        text = json.dumps({**header, "checksum": checksum(header, arrays)})
        with replacing(path) as temporary:
            Path(temporary).write_bytes(save(arrays, metadata={METADATA_KEY: text}))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Artifact":
        """Read a model file. Nothing in it is run, and nothing that it names is imported."""
        header, arrays = _open(Path(path))
        with blaming_file(path):
            if header.pop("checksum") != checksum(header, arrays):
                raise ValueError("its contents do not match its checksum")
            return cls(
                task=header["task"],
                settings=header["settings"],
                pipeline=header["pipeline"],
                weights=_under("weights/", arrays),
                probe_inputs={n: arrays[f"probe/inputs/{n}"] for n in header["probe_inputs"]},
                probe_output=arrays[PROBE_OUTPUT],
                history=header["history"],
                report=header["report"],
                scoring=_under("scoring/", arrays),
            )


@contextmanager
def blaming_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a failure to make sense of a model file's contents into one message."""
    try:
        yield
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
        reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise GatewiseError(
            f"{path} is damaged, or is not a gatewise model file ({reason.rstrip('.')}). "
            "Copy it again from its source, or train the model again."
        ) from None


def _open(path: Path) -> tuple[dict[str, Any], StoredArrays]:
    if not path.is_file():
        raise GatewiseError(f"{path}: there is no such model file. `gatewise train` writes one.")
    if path.suffix.lower() == ".onnx":
        raise GatewiseError(
            f"{path} is an export, which predicts and serves (gatewise.runtime.load in Python). "
            "This needs the file that `train` wrote."
        )
    with blaming_file(path), safe_open(path, framework="numpy") as file:
        header = json.loads((file.metadata() or {})[METADATA_KEY])
        newer = header["format"] > FORMAT
        arrays = {} if newer else {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if newer:
        raise GatewiseError(
            f"{path} has format {header['format']}, and gatewise {__version__} reads up to "
            f"format {FORMAT}. Upgrade gatewise to open it."
        )
    return header, arrays


def _under(prefix: str, arrays: StoredArrays) -> StoredArrays:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def checksum(header: Mapping[str, Any], arrays: StoredArrays) -> str:
    """The probe reaches only some weights and none of the scaling; this covers every byte."""
    digest = hashlib.sha256(json.dumps(header).encode())
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
