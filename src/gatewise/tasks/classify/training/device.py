"""`Classes.answers` for a device."""

import numpy as np
import torch
from torch import Tensor

from gatewise.tasks.classify.classes import Classes
from gatewise.tasks.shared.sensors.training.device import Answering, position_of_largest
from gatewise.tasks.shared.sensors.training.stepping import constant


def answering(classes: Classes) -> Answering:
    def compute(logits: Tensor) -> Tensor:
        probabilities = (classes.scale * logits + constant(classes.offsets or 0.0)).softmax(1)
        weighted = probabilities * constant(classes.weights or 1.0)
        if classes.threshold is not None:
            is_alarm = constant(np.isin(np.arange(len(classes)), classes.positive))
            alarm = (probabilities * is_alarm).sum(1, keepdim=True) > classes.threshold
            weighted = torch.where(is_alarm == alarm.float(), weighted, -1.0)
        return torch.cat([position_of_largest(weighted), probabilities], dim=1)

    remark = "y[0] is the predicted class, as a position in CLASS_NAMES. The probabilities follow."
    if classes.threshold is not None:
        remark += " The prediction keeps to the alarm threshold."
    choices = {"prediction": classes.labels.tolist()}
    return Answering(compute, remark, choices, {"CLASS_NAMES": tuple(classes.names)})
