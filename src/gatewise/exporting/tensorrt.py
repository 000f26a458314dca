"""Build a TensorRT engine from an exported file, through the API of TensorRT 10 and 11."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from gatewise import runtime
from gatewise.data import FilePath, replacing
from gatewise.errors import GatewiseError
from gatewise.exporting.check import SHAPES, TOLERANCE, check
from gatewise.exporting.guard_reach import guard_within_reach
from gatewise.exporting.subject import Subject
from gatewise.interface.pipeline import Arrays
from gatewise.runtime.session import Session
from gatewise.settings.export import ExportSettings

DEVICE = "cuda"
# Float16 has about three digits, and a recurrence gathers their rounding.
TOLERANCES = {"fp32": TOLERANCE, "fp16": 2e-2}
USUAL_BATCH, USUAL_STEPS = 32, 64

Shape = tuple[int, ...]
Profile = dict[str, tuple[Shape, Shape, Shape]]


def engine_path(path: Path) -> Path:
    return path.with_suffix(".engine")


def build_engine(
    model: onnx.ModelProto, path: Path, subject: Subject, settings: ExportSettings
) -> float:
    """Write the engine for the ONNX file at `path`, if it matches the original. Gives its error."""
    # TensorRT's `Gather` need not raise out of bounds.
    if guard := guard_within_reach(model, settings.max_batch, settings.max_length):
        raise GatewiseError(
            f"{path} is written, but no engine: export cannot rule out an input for which "
            f"{guard.partition(': ')[2]}. ONNX Runtime stops there, and TensorRT would go on to a "
            "wrong answer. Leave the choice to torch or, if the line is only a check, put it "
            "under `if not torch.jit.is_tracing():`. If the line reads the input's own sizes, a "
            "lower --max-batch or --max-length may do."
        )
    profile = _profile(model, settings)
    command = trtexec_line(path, profile, settings)
    tensorrt = _library(f" {path} is written, and this builds the engine from it:\n  {command}")
    logger = tensorrt.Logger(tensorrt.Logger.WARNING)
    plan = _build(tensorrt, logger, model, profile, settings)
    shapes = [(min(b, settings.max_batch), min(t, settings.max_length)) for b, t in SHAPES]
    engine = _Engine(tensorrt, logger, plan, subject.outputs)
    error = check(subject, engine.run, "TensorRT", TOLERANCES[settings.precision], shapes)
    with replacing(engine_path(path)) as temporary:
        temporary.write_bytes(plan)
    return error


def load_engine(path: FilePath) -> runtime.Model:
    """As `gatewise.runtime.load`, with the network run by the engine beside the ONNX file."""
    model, file = runtime.load(path), Path(path).expanduser()
    advice = "Export the model again with --tensorrt."
    if not engine_path(file).is_file():
        raise GatewiseError(f"{engine_path(file)}: there is no such file. {advice}")
    session, probe = _EngineSession(file), model.pipeline.probe(1, 2)
    expected = model.network(probe)
    if not np.allclose(session(probe), expected, 0, TOLERANCES["fp16"] * np.abs(expected).max()):
        raise GatewiseError(f"{engine_path(file)} was built from another model. {advice}")
    return replace(model, network=session, carry=session.carry)


def _library(advice: str = "") -> Any:
    try:
        import tensorrt
    except ImportError:
        raise GatewiseError(
            f"An engine needs TensorRT 10 or later and an NVIDIA GPU: pip install tensorrt.{advice}"
        ) from None
    if DEVICE == "cuda" and not torch.cuda.is_available():
        raise GatewiseError(f"An engine needs an NVIDIA GPU that torch can use.{advice}")
    return tensorrt


def trtexec_line(path: Path, profile: Profile, settings: ExportSettings) -> str:
    shapes = [
        f"--{which}Shapes="
        + ",".join(f"{name}:{'x'.join(map(str, each[place]))}" for name, each in profile.items())
        for place, which in enumerate(("min", "opt", "max"))
    ]
    files = [f"--onnx={path}", f"--saveEngine={engine_path(path)}"]
    workspace = f"--memPoolSize=workspace:{settings.workspace}M"
    return shlex.join(["trtexec", *files, "--stronglyTyped", "--noTF32", workspace, *shapes])


def _profile(model: onnx.ModelProto, settings: ExportSettings) -> Profile:
    """Each input's smallest, usual and largest shape."""

    def sizes(axis: Any) -> Shape:
        if not axis.dim_param:
            return (axis.dim_value,) * 3
        if axis.dim_param == "batch":
            return 1, min(USUAL_BATCH, settings.max_batch), settings.max_batch
        return 1, min(USUAL_STEPS, settings.max_length), settings.max_length

    profile: dict[str, Any] = {
        each.name: tuple(zip(*map(sizes, each.type.tensor_type.shape.dim), strict=True))
        for each in model.graph.input
    }
    return {name: shapes for name, shapes in profile.items() if shapes}


def _build(
    tensorrt: Any, logger: Any, model: onnx.ModelProto, profile: Profile, settings: ExportSettings
) -> bytes:
    builder = tensorrt.Builder(logger)
    # A strongly typed network takes its precision from the graph. TensorRT 11 has no other kind.
    typed = getattr(tensorrt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(model.SerializeToString()):
        reasons = "; ".join(str(parser.get_error(n)) for n in range(parser.num_errors))
        raise GatewiseError(f"TensorRT cannot read the ONNX file: {reasons}")
    config, shapes = builder.create_builder_config(), builder.create_optimization_profile()
    config.set_memory_pool_limit(tensorrt.MemoryPoolType.WORKSPACE, settings.workspace * 2**20)
    # TF32 keeps ten bits, which would not give the numbers that the model was validated with.
    config.clear_flag(tensorrt.BuilderFlag.TF32)
    for name, (smallest, usual, largest) in profile.items():
        shapes.set_shape(name, smallest, usual, largest)
    config.add_optimization_profile(shapes)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise GatewiseError(
            "TensorRT could not build the engine, and its log above says why. Try a larger "
            "--workspace, or a smaller --max-batch or --max-length."
        )
    return bytes(plan)


class _Engine:
    """Runs a plan once it is built. Torch owns the memory on the device."""

    def __init__(self, tensorrt: Any, logger: Any, plan: bytes, outputs: tuple[str, ...]) -> None:
        self.runtime = tensorrt.Runtime(logger)
        self.engine = self.runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            raise GatewiseError("The engine is for another GPU or TensorRT. Build it again here.")
        self.context, self.outputs = self.engine.create_execution_context(), outputs

    def run(self, inputs: Arrays) -> Arrays:
        tensors = {
            n: torch.tensor(np.ascontiguousarray(x), device=DEVICE) for n, x in inputs.items()
        }
        for name, tensor in tensors.items():
            if not self.context.set_input_shape(name, tuple(tensor.shape)):
                raise GatewiseError(
                    f"The engine does not take the shape {tuple(tensor.shape)} for {name}. "
                    "Export the model with a larger --max-length."
                )
        for name in self.outputs:
            tensors[name] = torch.empty(tuple(self.context.get_tensor_shape(name)), device=DEVICE)
        for name, tensor in tensors.items():
            self.context.set_tensor_address(name, tensor.data_ptr())
        # Stream 0 is torch's default too, so the copies back wait for the engine.
        if not self.context.execute_async_v3(0):
            raise GatewiseError("TensorRT failed to run the engine.")
        return {name: tensors[name].cpu().numpy() for name in self.outputs}


class _EngineSession(Session):
    """A model's engine, which takes a large batch in parts that fit its profile."""

    def __init__(self, file: Path) -> None:
        super().__init__(file.read_bytes(), threads=1)
        tensorrt, plan = _library(), engine_path(file).read_bytes()
        logger = tensorrt.Logger(tensorrt.Logger.WARNING)
        self._engine = _Engine(tensorrt, logger, plan, tuple(self._outputs))
        name, axis = next(iter(self._batch_axes.items()))
        self._most_rows = self._engine.engine.get_tensor_profile_shape(name, 0)[-1][axis]

    def run(self, inputs: Arrays) -> dict[str, NDArray[Any]]:
        feed = self.feed(inputs)
        rows = np.arange(self.batch_of(feed))
        parts = np.split(rows, rows[self._most_rows :: self._most_rows])
        results = [self._engine.run(self.take(feed, part)) for part in parts]
        return {name: np.concatenate([each[name] for each in results]) for name in self._outputs}
