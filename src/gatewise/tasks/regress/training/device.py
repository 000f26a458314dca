"""`RegressPipeline.answers` for a device."""

import math

import torch
from torch import Tensor

from gatewise.tasks.regress.pipeline import RegressPipeline
from gatewise.tasks.shared.sensors.training.device import Answering
from gatewise.tasks.shared.sensors.training.stepping import constant

LARGEST_LOG = math.floor(math.log(torch.finfo(torch.float32).max))


def answering(pipeline: RegressPipeline) -> Answering:
    def compute(outputs: Tensor) -> Tensor:
        value, spread = outputs.chunk(2, dim=1)
        values = value + (spread + pipeline.spread_floor) * constant([0.0, *pipeline.multiples])
        values = values * constant(pipeline.scaler.scale) + constant(pipeline.scaler.mean)
        values = values.clamp(0, LARGEST_LOG).expm1() if pipeline.log else values
        return values.clamp(0, pipeline.cap) if pipeline.cap else values

    return Answering(
        compute, "y[0] is the prediction, in the target's units. Any quantiles follow."
    )
