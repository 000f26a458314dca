"""What a task offers so that it can run on a device, a reading at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gatewise.arrays import Floats
from gatewise.backends.c.program import Signature
from gatewise.estimator.stepwise.carried import Carried


@dataclass(frozen=True, kw_only=True)
class DeviceModel:
    """A step from raw readings to the answer, and the model's own answers to hold it against.

    Attributes:
        step: Takes one row of readings, and gives one of answers, in ops that compile.
        readings: A synthetic sequence, (steps, inputs).
        answers: The model's answers at each step of `readings`, from the weights as they are
            when it is called. A row of NaN is not compared.
        decisions: The positions of the answers that are not measures, such as a class's number.
    """

    step: Callable[[Tensor, Carried], Tensor]
    signature: Signature
    readings: NDArray[np.float32]
    answers: Callable[[], Floats]
    decisions: tuple[int, ...] = ()
