"""`DetectPipeline.answers` for a device."""

import torch
from torch import Tensor

from gatewise.tasks.detect.pipeline import BLAME, SCORE, DetectPipeline
from gatewise.tasks.shared.sensors.gaps import ROWS_JUDGED
from gatewise.tasks.shared.sensors.training.device import Answering, position_of_largest


def answering(pipeline: DetectPipeline) -> Answering:
    def compute(outputs: Tensor) -> Tensor:
        score, cause = outputs[:, SCORE : SCORE + 1], position_of_largest(outputs[:, BLAME:])
        return torch.cat([score, (score > 1).float(), cause], dim=1)

    assert pipeline.gap_check is not None
    remark = (
        "y[0] is the score. y[1], the alarm, is 1 where that is above 1. y[2] is the channel "
        "most at fault, as a position in INPUT_NAMES. For each row that is due and does not come, "
        "call the step with NAN for every reading, and ignore y. A call that is left out looks "
        f"like a fault. Do not rely on y if over {pipeline.gap_check.most} of the last "
        f"{ROWS_JUDGED} readings follow such a row: `predict` refuses that data."
    )
    return Answering(compute, remark, {"alarm": (0, 1), "cause": pipeline.channels})
