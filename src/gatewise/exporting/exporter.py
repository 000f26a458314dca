"""`gatewise.export`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from gatewise.data import check_output
from gatewise.errors import GatewiseError, needing_extra
from gatewise.estimator.base import Estimator
from gatewise.exporting import subject as subjects
from gatewise.exporting.c.exporter import ExportedC, check_request, export_c
from gatewise.exporting.c.layers import layer_on_device
from gatewise.exporting.metric_check import MetricCheck
from gatewise.settings.export import ExportSettings

if TYPE_CHECKING:
    from gatewise.exporting.onnx_file import Exported


def export(
    model: Estimator[Any, Any] | nn.Module,
    path: str | os.PathLike[str],
    *,
    check: Any = None,
    check_options: Mapping[str, Any] | None = None,
    input_size: int | Sequence[int] | None = None,
    extra_sizes: Sequence[int] = (),
    lengths: bool = False,
    resets: bool = False,
    probe: subjects.MakeInputs | None = None,
    **settings: Any,
) -> "Exported | ExportedC":
    """Write an ONNX file or C code, as the name ends, unless it differs from the original.

    An ONNX file has dynamic batch and length. C takes one step at a time, and is for sensor models
    and one-way layers.

    Args:
        model: A trained model, whose pipeline goes into the file; a recurrent layer, whose state
            becomes `state0`, `state1`... in and `new_state0`... out; or any module, with `probe`.
        check: A model's data, on which a lower precision is judged by the task's metric.
        check_options: What the model's `evaluate` needs beside that, such as `truth` or `y`.
        input_size: A layer's input width, if its cell has no attribute of that name.
        extra_sizes: The widths of a layer's extra inputs, which become `extra0`...
        lengths: Give a layer the input `lengths`.
        resets: Give a layer the input `resets`. A cell that makes its own start always has it.
        probe: For a module of your own, `probe(batch, steps)` gives its arguments by name.
        settings: The flags of `gatewise export`, such as `precision="int8"`.

    Example:
        >>> export(gatewise.nn.LSTM(16, 64), "lstm.onnx", lengths=True)  # doctest: +SKIP
    """
    options, file = ExportSettings().changed(**settings), Path(path).expanduser()
    if file.suffix.lower() != ".onnx" and file.suffix != ".c":
        raise GatewiseError(f"{path}: the name of an exported file ends in .onnx or .c.")
    check_output(file, [check])
    if isinstance(model, nn.Module) and not probe:
        subjects.check_arguments(model, extra_sizes)
    metric_check = None
    if check is not None:
        if not isinstance(model, Estimator) or options.precision == "fp32":
            raise GatewiseError("--check judges --precision fp16 or int8, on a trained model.")
        metric_check = MetricCheck(model, check, dict(check_options or {}))
    if file.suffix == ".c":
        check_request(file, options)
        if lengths or resets or probe:
            raise GatewiseError(
                "lengths=, resets= and probe= are for .onnx. C takes a layer or a sensor model one "
                "step at a time, and its reset function starts a sequence."
            )
        if isinstance(model, Estimator):
            network = subjects.frozen(model.network)
            device = model.on_device(network)
        else:
            network = subjects.frozen(model)
            device = layer_on_device(network, input_size, extra_sizes)
        return export_c(device, network, file, options, metric_check)
    with needing_extra("onnx", "Export"):
        from gatewise.exporting.onnx_file import export_onnx
    if isinstance(model, Estimator):
        return export_onnx(subjects.of_model(model), model, file, options, metric_check)
    if probe:
        subject = subjects.of_module(model, probe)
    else:
        subject = subjects.of_layer(model, input_size, extra_sizes, lengths, resets)
    return export_onnx(subject, None, file, options, None)
