"""What every task does in one way: state in a row, and notes as data."""

import logging

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import gatewise
from gatewise.estimator.memory import StateLayout
from gatewise.scan.state import flatten

SERIES = pd.DataFrame({"y": np.sin(np.arange(120) / 3)})
QUICK = {"target": "y", "horizon": 2, "lookback": 8, "hidden": 4, "max_steps": 3, "members": 1}


class MatrixCell(nn.Module):
    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.key = nn.Linear(input_size, hidden_size)

    def forward(self, x, memory):
        key = torch.tanh(self.key(x))
        written = key[:, :, None] * key[:, None]
        memory = written if memory is None else memory / 2 + written
        return memory.mean(dim=1), memory


def test_any_state_survives_a_row():
    state = (torch.randn(3, 2), (torch.randn(3, 2, 4), torch.randn(3, 5, dtype=torch.cfloat)))
    layout = StateLayout(state)
    rows = layout.pack(state)
    assert rows.shape == (3, layout.width) == (3, 20)
    assert all(map(torch.equal, flatten(layout.unpack(rows)), flatten(state)))


@pytest.mark.filterwarnings("ignore::gatewise.nn.FallbackWarning")
def test_a_stateful_forecaster_carries_a_matrix():
    model = gatewise.Forecaster(cell=MatrixCell, stateful=True, **QUICK).fit(SERIES)
    stream = model.stream()
    stream.step(SERIES[:-1])
    expected = model.predict(SERIES)["forecast"]
    np.testing.assert_allclose(stream.step(SERIES[-1:])["forecast"], expected, atol=1e-5)


def test_results_carry_their_warnings_whatever_the_logger_does(caplog):
    with caplog.at_level(logging.CRITICAL, "gatewise"):
        model = gatewise.Forecaster(**QUICK).fit(SERIES)
        short = model.predict(SERIES[:3])
        report = model.evaluate(pd.concat([SERIES, SERIES * 1000], ignore_index=True))
    assert any("Forecasting 2 steps" in each for each in model.notes)
    assert any("Shorter than the look-back" in each for each in short.attrs["warnings"])
    assert any("outside its training range" in each for each in report.warnings)
    assert model.predict(SERIES).attrs["warnings"] == []
