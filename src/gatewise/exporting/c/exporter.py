"""The steps of an export to C."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from gatewise.arrays import Floats
from gatewise.backends.c.program import BANNER, Costs
from gatewise.data import check_output, replacing
from gatewise.errors import GatewiseError
from gatewise.estimator.device import DeviceModel
from gatewise.estimator.stepwise.carried import FunctionCell
from gatewise.exporting.c import host
from gatewise.exporting.c.rounding import Rounding, round_weights
from gatewise.exporting.c.tracing import TracedDevice
from gatewise.exporting.check import TOLERANCE
from gatewise.exporting.metric_check import MetricCheck
from gatewise.settings.export import ExportSettings
from gatewise.wording import counted, listed

SELF_TEST_STEPS = 24
# On the include path, a header of such a name would hide the C library's from the whole program.
LIBRARY_HEADER = re.compile(
    "assert|complex|ctype|errno|features|fenv|float|inttypes|iso646|limits|locale|math|setjmp|"
    "signal|std(align|arg|atomic|bool|def|int|io|lib)|strings?|tgmath|threads|time|uchar|wchar",
    re.IGNORECASE,
)


@dataclass
class ExportedC:
    """What was written, and how it checked out. Print it for a summary.

    Attributes:
        costs: The bytes of `weights`, `state` and `stack`, and the `multiplies` of a step.
        error: Of the compiled code against the model, as a share of the answer's scale. None if
            there is no C compiler.
        quantised: With int8, the rounded `layers` and the `loss`.
        inputs: The columns that a task's model reads from `x`, in order.
    """

    path: Path
    costs: Costs
    error: float | None
    quantised: Rounding | None = None
    inputs: tuple[str, ...] = ()

    def __repr__(self) -> str:
        costs, (source, header, test) = self.costs, files_of(self.path)
        model = "the model with its weights rounded" if self.quantised else "the model"
        check = f"No C compiler works here, so the code was not checked. {test.name} does that."
        if self.error is not None:
            check = f"Compiled and run here, the code is within {self.error:.0e} of {model}."
        lines = [
            *([self.quantised.summary] if self.quantised else []),
            f"Wrote {source}, {header.name} and the self-test {test.name}.",
            *([f"x holds {listed(self.inputs)}."] if self.inputs else []),
            f"Flash: {costs.weights:,} bytes of weights, and the code.",
            f"RAM: {costs.state + costs.stack:,} bytes: {costs.state:,} for a state, and "
            f"{costs.stack:,} of stack for a step's arrays.",
            f"A step takes {costs.multiplies:,} multiplies.",
            check,
        ]
        return "\n".join(lines)


def files_of(source: Path) -> tuple[Path, Path, Path]:
    return source, source.with_suffix(".h"), source.with_stem(f"{source.stem}_test")


def check_request(source: Path, settings: ExportSettings) -> None:
    """Refuse, before any work, what C cannot do and what would harm the user's own code."""
    if settings.tensorrt or settings.precision == "fp16":
        raise GatewiseError("C has --precision fp32 or int8. fp16 and --tensorrt are for .onnx.")
    if not re.fullmatch(r"\w[\w .+-]*", source.stem, re.ASCII):
        raise GatewiseError(
            f"{source}: the file's name also names the header and the functions. Use the letters "
            "a to z, digits and underscores."
        )
    if LIBRARY_HEADER.fullmatch(source.stem):
        raise GatewiseError(
            f"{source.stem}.h would hide the C library's header of that name. Choose another name."
        )
    for file in files_of(source):
        check_output(file)
        if file.is_file() and file.stat().st_size and not _is_exported(file):
            raise GatewiseError(
                f"{file} was not written by gatewise, and would be lost. Choose another output."
            )


def export_c(
    device: DeviceModel,
    network: nn.Module,
    source: Path,
    settings: ExportSettings,
    check: MetricCheck | None,
) -> ExportedC:
    """`network` is the copy that `device` reads, and int8 rounds it in place."""
    traced = TracedDevice.of(device, network)
    rounding = round_weights(traced, settings, check) if settings.precision == "int8" else None
    program = traced.program(source.stem, rounding.layers if rounding else ())
    expected = device.answers()
    if not np.isfinite(expected[:SELF_TEST_STEPS]).all():
        raise GatewiseError("The model's own answer to synthetic input is not finite.")
    first = np.s_[:SELF_TEST_STEPS]
    scale = float(np.nanmax(np.abs(np.delete(expected, device.decisions, axis=1)), initial=1e-12))
    test = program.self_test(
        device.readings[first], expected[first].astype(np.float32), TOLERANCE * scale
    )
    texts = dict(zip(files_of(source), (program.source(), program.header(), test), strict=True))
    if compiler := host.find_compiler():
        files = {file.name: text for file, text in texts.items()}
        found: Floats = host.run_on_host(compiler, program, files, device.readings)
    else:
        # This still shows whether the network can be taken a step at a time.
        found = _run_in_torch(traced.cell, device.readings)
    error = _checked_error(found, expected, scale)
    with ExitStack() as stack:
        for file, text in texts.items():
            stack.enter_context(replacing(file)).write_text(text, "utf-8")
    inputs = device.signature.lists.get("INPUT_NAMES", ())
    return ExportedC(source, program.costs, error if compiler else None, rounding, inputs)


def _is_exported(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(BANNER)) == BANNER.encode()


@torch.no_grad()
def _run_in_torch(cell: FunctionCell, readings: Floats) -> Floats:
    state, outputs = tuple(torch.zeros(1, size) for size in cell.state_sizes), []
    for x in torch.tensor(readings):
        output, state = cell(x[None], state)
        outputs.append(output)
    return torch.cat(outputs).numpy()


def _checked_error(found: Floats, expected: Floats, scale: float) -> float:
    errors = np.where(np.isnan(expected), 0, np.abs(found - expected)).max(axis=1) / scale
    if not (right := errors <= TOLERANCE).all():
        step = int(right.argmin())
        raise GatewiseError(
            f"After {counted(step + 1, 'step')}, the code differs from the model by "
            f"{errors[step]:.1e} of its scale, and the limit is {TOLERANCE:g}. No file was "
            "written. This happens when a network looks ahead, keeps something between steps "
            "outside its state, or is so unstable that rounding errors grow."
        )
    return float(errors.max())
