"""A stream's pipeline can be copied like any other."""

import numpy as np

from gatewise import Forecaster
from gatewise.tasks.forecast.remembering import RememberingPipeline


def test_a_remembering_pipeline_can_be_made_ready_for_export():
    values = np.random.default_rng(0).normal(size=80)
    model = Forecaster(horizon=2, hidden=4, max_steps=2).fit(values)
    exported = RememberingPipeline.of(model.pipeline).for_export()
    assert exported.layout == model.pipeline.layout
    assert not exported.seen.endings
