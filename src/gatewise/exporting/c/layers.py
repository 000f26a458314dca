"""A bare recurrent layer as a device runs it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatewise.arrays import Floats
from gatewise.backends.c.program import Signature
from gatewise.errors import GatewiseError
from gatewise.estimator.device import DeviceModel
from gatewise.estimator.stepwise.carried import Carried
from gatewise.estimator.stepwise.stepper import Stepper
from gatewise.exporting.subject import FlatState, input_shapes
from gatewise.nn.layer import Layer
from gatewise.scan import intercept, run_loop

STEPS_CHECKED = 100


def layer_on_device(
    layer: nn.Module, input_size: int | Sequence[int] | None, extra_sizes: Sequence[int]
) -> DeviceModel:
    """`x` holds the layer's input, and then each of its extra inputs."""
    if not isinstance(layer, Layer | nn.RNNBase):
        raise GatewiseError(
            f"{type(layer).__name__} is neither a trained model nor a recurrent layer, so it "
            "cannot become C. Write its step as a cell, and export gatewise.nn.Recurrent(cell)."
        )
    if layer.bidirectional:
        raise GatewiseError("A bidirectional layer cannot become C: it needs the steps to come.")
    shapes = input_shapes(layer, input_size, extra_sizes)
    widths = [int(np.prod(shape)) for shape in shapes.values()]
    network = _Outputs(layer)
    stepper = Stepper(network)
    readings = np.random.default_rng(0).standard_normal((STEPS_CHECKED, sum(widths)), np.float32)

    def inputs(rows: Tensor) -> dict[str, Tensor]:
        size = (1, len(rows)) if layer.batch_first else (len(rows), 1)
        parts = zip(shapes.items(), rows.split(widths, dim=1), strict=True)
        return {name: part.reshape(*size, *shape) for (name, shape), part in parts}

    def step(x: Tensor, carried: Carried) -> Tensor:
        return stepper(carried, inputs(x))

    def answers() -> Floats:
        with torch.no_grad(), intercept(run_loop):
            return network(**inputs(torch.tensor(readings))).reshape(len(readings), -1).numpy()

    extras = f", and then its extra inputs, of {', '.join(map(str, extra_sizes))} numbers"
    remark = f"x is the layer's input{extras if extra_sizes else ''}. y is its output."
    return DeviceModel(
        step=step, signature=Signature((remark,)), readings=readings, answers=answers
    )


class _Outputs(FlatState):
    def forward(self, **inputs: Tensor) -> Any:
        return self.call(None, **inputs)[0]
