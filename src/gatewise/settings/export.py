"""How a model is exported, and how it is served."""

from dataclasses import dataclass
from typing import Literal

from gatewise.errors import GatewiseError
from gatewise.settings.fields import Settings, setting


@dataclass(frozen=True, kw_only=True)
class ExportSettings(Settings):
    precision: Literal["fp32", "fp16", "int8"] = setting("fp32", "How the weights are written.")
    tolerance: float = setting(
        0.01, "The share of the task's metric that fp16 or int8 may lose.", at_least=0
    )
    keep_float32: tuple[str, ...] = setting(
        (), "Layers to leave out of --precision, as its table names them.", metavar="LAYERS"
    )
    tensorrt: bool = setting(False, "Also build a TensorRT engine, beside the ONNX file.")
    workspace: int = setting(1024, "The most MiB of scratch memory for TensorRT.", at_least=1)
    max_batch: int = setting(256, "The largest batch that the engine takes.", at_least=1)
    max_length: int = setting(1024, "The most recurrent steps that the engine takes.", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tensorrt and self.precision == "int8":
            raise GatewiseError(
                "TensorRT cannot read the integer products of an int8 file. Use --precision fp16."
            )
        if self.keep_float32 and self.precision == "fp32":
            raise GatewiseError("--precision fp16 or int8 is needed for --keep-float32.")


@dataclass(frozen=True, kw_only=True)
class ServeSettings(Settings):
    host: str = setting(
        "127.0.0.1", "The address to listen on. Any but loopback needs a token.", metavar="ADDRESS"
    )
    port: int = setting(8000, "The port; 0 takes any free one.", at_least=0, at_most=65535)
    max_body: int = setting(16 * 2**20, "The most bytes in a request.", at_least=1)
    max_rows: int = setting(
        100_000, "The most rows in a request, or kept by a sequence.", at_least=1
    )
    max_sequences: int = setting(10_000, "The most live sequences.", at_least=1)
    max_waiting: int = setting(256, "The most requests in progress at once.", at_least=1)
    idle_seconds: float = setting(7200.0, "A sequence expires after this long unused.", above=0)
    state_folder: str | None = setting(
        None,
        "Save sequences here at each step, so that they survive a restart.",
        metavar="DIR",
    )
