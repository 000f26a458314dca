import json
import logging
from dataclasses import replace

import pytest
import torch
from doctor_samples import Regression, noise, problems
from torch import nn
from torch.nn.functional import mse_loss

from gatewise import GatewiseError, diagnose, notes, train
from gatewise.doctor import Recorder, recorder


def fit(x, callbacks, model=None, **settings):
    torch.manual_seed(0)
    model = model or Regression(num_layers=2, dropout=0.2)
    batches = train.batches_of({"x": x}, x[:, -1, 0] + x[:, -2, 0].nan_to_num(), batch_size=16)
    settings = train.TrainSettings(**{"max_steps": 20, **settings})
    return model, train.fit(model, batches, mse_loss, settings, callbacks=callbacks)


def test_recording_changes_no_weight(monkeypatch):
    monkeypatch.setattr(recorder, "STEPS_BETWEEN_PROBES", 8)
    plain, _ = fit(noise(64, 10, 3), [])
    watched, history = fit(noise(64, 10, 3), [Recorder()])
    torch.testing.assert_close(watched.state_dict(), plain.state_dict(), rtol=0, atol=0)
    recorded = json.loads(json.dumps(history.diagnostics, allow_nan=False))
    assert [probe["step"] for probe in recorded["probes"]] == [8, 16, 20]
    assert 0.3 < recorded["probes"][0]["layers"]["rnn_l1"]["forget_mean"] < 0.7
    assert recorded["gradient_norms"][0]["layers"].keys() == {"rnn_l0", "rnn_l1", "head"}


def test_a_finished_run_logs_each_warning_in_a_line(caplog):
    fit(noise(64, 10, 3) * torch.tensor([1, 1, 4000]), [Recorder()])
    ((_, level, line),) = caplog.record_tuples
    assert level == logging.WARNING
    assert line.startswith("unscaled-input: Column 2")
    assert "\n" not in line


def test_a_run_that_diverges_stops_with_its_diagnosis():
    x = noise(64, 10, 3)
    x[:, 4, 1] = torch.nan
    with pytest.raises(
        GatewiseError, match=r"(?s)diverged.*non-finite.*step 4 of row 0, in column 1"
    ):
        fit(x, [Recorder()])
    model = Regression(nn.RNN, nonlinearity="relu")
    with pytest.raises(GatewiseError, match=r"diverged at step \d+\.\nlearning-rate-high"):
        fit(noise(64, 10, 3), [Recorder()], model, optimizer="sgd", learning_rate=1e3, clip=0)


def test_a_history_shows_a_rate_that_is_too_high():
    x = noise(64, 10, 3)
    model, history = fit(x, [Recorder()], learning_rate=2)
    assert problems(diagnose(model, x, history=history)) == ["learning-rate-high"]


@pytest.mark.parametrize(("last", "expected"), [(0.7, ["learning-rate-high"]), (0.3, [])])
def test_large_steps_are_a_fault_if_the_loss_does_not_fall(last, expected):
    x = noise(64, 10, 3)
    model, history = fit(x, [Recorder()])
    history.diagnostics.update(largest_update=0.1, learning_rate=1, first_loss=0.69)
    history.records[:] = [replace(history.records[-1], loss=each) for each in (0.8, last)]
    assert problems(diagnose(model, x, history=history)) == expected


def test_a_model_with_no_recurrent_layer_still_trains():
    class Flat(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1))[:, 0]

    assert fit(noise(64, 10, 3), [Recorder()], Flat(30, 1))[1].steps == 20


def test_a_crash_of_the_diagnosis_is_said_once(monkeypatch):
    monkeypatch.setattr(recorder, "STEPS_BETWEEN_PROBES", 8)
    monkeypatch.setattr(recorder, "examine", lambda *_: 1 / 0)
    with notes.collect() as said:
        history = fit(noise(64, 10, 3), [Recorder()])[1]
    ((text, is_warning),) = said
    assert is_warning
    assert text.endswith("has not been checked. ZeroDivisionError: division by zero")
    assert history.steps == 20


def test_tensorboard(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    _, history = fit(noise(64, 10, 3), [Recorder(tmp_path)])
    read = events.EventAccumulator(str(tmp_path)).Reload()
    losses = [record.loss for record in history.records]
    assert [each.value for each in read.Scalars("training/loss")] == pytest.approx(losses)
    assert read.Scalars("rnn_l0/forget_mean")[0].step == 20
    assert "weights/head.weight" in read.Tags()["histograms"]
