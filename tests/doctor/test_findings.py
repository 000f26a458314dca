import pytest
import torch
from doctor_samples import Loop, Regression, noise, problems, with_biases
from torch import nn
from torch.nn.functional import mse_loss
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gatewise
from gatewise import diagnose
from gatewise.nn import detach_state


def changed(x, column, values):
    x[..., column] = values
    return x


def scaled(model, weight, factor):
    getattr(model.rnn, weight).data *= factor
    return model


def built_in(cell, **options):
    return gatewise.nn.Stack(cell, 3, 16, options, batch_first=True)


def usual():
    return noise(16, 40, 3)


PLANTED = [
    ("unscaled-input", Regression, lambda: changed(usual(), 1, 9000 + 800 * noise(16, 40))),
    ("unscaled-input", Regression, lambda: usual() * torch.tensor([1, 1e-4, 1])),
    ("collinear-inputs", Regression, lambda: changed(usual(), 2, 1 - 2 * usual()[..., 0])),
    ("collinear-inputs", Regression, lambda: changed(usual(), 2, usual()[..., :2].sum(dim=2))),
    ("non-finite", Regression, lambda: changed(usual(), 1, noise(16, 40).log())),
    ("saturated-gate", lambda: scaled(Regression(), "weight_ih_l0", 200), usual),
    ("saturated-gate", lambda: with_biases(Regression(), output=-8), usual),
    ("saturated-gate", lambda: with_biases(Regression(), input=-8), usual),
    ("forget-collapse", lambda: with_biases(Regression(), forget=-5), usual),
    ("forget-collapse", lambda: built_in("layernorm-lstm", forget_bias=-6), usual),
    ("forget-locked", lambda: with_biases(Regression(), forget=8), usual),
    ("forget-locked", lambda: built_in("gru", forget_bias=8), usual),
    ("reset-gate-stuck", lambda: with_biases(Regression(nn.GRU), reset=-6), usual),
    ("cell-state-growth", lambda: with_biases(Regression(), forget=8, input=8, candidate=3), usual),
    ("vanishing-gradient", Regression, lambda: noise(4, 250, 3)),
    ("exploding-gradient", lambda: scaled(Regression(nn.RNN, hidden=64), "weight_hh_l0", 8), usual),
]


@pytest.mark.parametrize(("code", "make_model", "make_input"), PLANTED)
def test_the_cause_comes_first_and_its_fix_can_be_run(code, make_model, make_input):
    names = {"model": make_model(), "x": make_input(), "torch": torch}
    diagnosis = diagnose(names["model"], names["x"])
    assert problems(diagnosis) == [code]
    exec(diagnosis.findings[0].command, names)
    assert not problems(diagnose(names["model"], names["x"]))


def test_a_column_is_named_through_a_strided_convolution():
    class Strided(Regression):
        def forward(self, x):
            return super().forward(self.front(x).mT)

    model, x = Strided(columns=8), noise(16, 3, 40) * torch.tensor([[1], [1], [700]])
    model.front = nn.Conv1d(3, 8, 4, stride=4)
    assert diagnose(model, x).findings[0].command.startswith("x[..., 2, :] = ")


def test_a_model_may_scale_its_own_input():
    model = Regression()
    model.register_forward_pre_hook(lambda _, args: (args[0] - 4000) / 500)
    assert not problems(diagnose(model, 4000 + 500 * usual()))


def test_symptoms_follow_their_cause():
    x = usual() * torch.tensor([1, 5000, 1])
    first, second, *_ = diagnose(Regression(), x, names=["wind", "load", "sun"]).findings
    assert '"load"' in first.evidence
    assert (second.code, second.cause, second.severity) == ("saturated-gate", first.code, "info")


def test_a_saturated_output_gate_points_to_the_growing_state():
    model = gatewise.nn.Stack("peephole-lstm", 3, 16, batch_first=True)
    cell = model.layers[0].cell
    cell.from_input.bias.data[:48] = torch.tensor([1, 2.9, 2]).repeat_interleave(16)
    cell.peep_output.data[:] = 3
    codes = [(each.code, each.cause) for each in diagnose(model, noise(8, 30, 3)).findings]
    assert ("saturated-gate", "cell-state-growth") in codes


@pytest.mark.parametrize(
    "make",
    [
        lambda: built_in("lstm", chrono=1000),
        lambda: built_in("lstm", forget_bias=2),
        lambda: nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 3), Regression(nn.GRU)),
    ],
)
def test_healthy_models_get_no_warning(make):
    assert not problems(diagnose(make(), noise(8, 100, 3)))


def test_a_short_reach_is_no_fault_in_a_model_that_does_well():
    model, x = Regression(), noise(16, 250, 3)
    findings = diagnose(model, x, mse_loss, target=model(x).detach() + 1e-3).findings
    assert [(each.code, each.severity) for each in findings] == [("unused-lookback", "info")]


def test_a_state_detached_at_every_step():
    model = Loop(nn.GRUCell(3, 8))
    model.cell.register_forward_pre_hook(lambda _, args: (args[0], detach_state(args[1])))
    assert "detaching" in diagnose(model, noise(30, 4, 3)).findings[0].fix


class Then(Regression):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def forward(self, x):
        return self.change(super().forward(x))


def nan_at(step, row, column):
    x = usual()
    x[row, step, column] = torch.nan
    return x


@pytest.mark.parametrize(
    ("make", "x", "loss", "expected"),
    [
        (Regression, nan_at(7, 3, 2), None, ["data", "step 7 of row 3, in column 2"]),
        (lambda: scaled(Regression(), "bias_hh_l0", torch.inf), usual(), None, ["rnn.bias_hh_l0"]),
        (lambda: Then(lambda y: (y - 9).log()), usual(), None, ["forward pass", "Then.forward"]),
        (
            lambda: scaled(Regression(nn.RNN, nonlinearity="relu"), "weight_hh_l0", 100),
            usual(),
            None,
            ["forward pass", "In rnn", "at step"],
        ),
        (Regression, usual(), lambda y: (y - 9).log(), ["The loss is NaN"]),
        (Regression, usual(), lambda y: (y - y).sqrt(), ["loss's own gradient"]),
        (lambda: Then(lambda y: (0 * y).sqrt()), usual(), None, ["dL/dh", "step 39", "after head"]),
    ],
)
def test_a_nan_is_traced_to_its_source(make, x, loss, expected):
    first = diagnose(make(), x, loss).findings[0]
    assert (first.code, first.severity) == ("non-finite", "error")
    assert [part for part in expected if part not in f"{first.title} {first.evidence}"] == []


class Tokens(nn.Module):
    def __init__(self, reading):
        super().__init__()
        self.reading, self.embed = reading, nn.Embedding(50, 8)
        self.rnn = nn.GRU(8, 16, batch_first=True, bidirectional=reading == "both ways")

    def forward(self, tokens, lengths):
        x = self.embed(tokens)
        if "packed" in self.reading:
            packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            outputs = pad_packed_sequence(self.rnn(packed)[0], batch_first=True)[0]
        else:
            outputs = self.rnn(x)[0]
        if self.reading == "mean":
            return outputs.mean(dim=1)
        return outputs[:, -1] if "last" in self.reading else outputs[range(len(x)), lengths - 1]


@pytest.mark.parametrize(
    ("reading", "leaks"),
    [
        ("last", True),
        ("mean", True),
        ("both ways", True),
        ("packed, last", True),
        ("own end", False),
        ("packed, own end", False),
    ],
)
def test_padding(reading, leaks):
    lengths = torch.tensor([12, 5, 9, 3, 12, 7])
    tokens = torch.randint(1, 50, (6, 12)) * (torch.arange(12) < lengths[:, None])
    assert problems(diagnose(Tokens(reading), (tokens, lengths))) == ["padding-leak"] * leaks


def test_a_signal_that_is_often_zero_is_not_padding():
    assert not problems(diagnose(Regression(columns=1), (noise(16, 40, 1) - 1).relu()))


def test_the_last_step_of_a_bidirectional_layer():
    first = diagnose(Regression(bidirectional=True), usual()).findings[0]
    assert (first.code, first.severity) == ("unused-lookback", "warning")
    assert "bidirectional=True" in first.fix


def test_a_leak_is_told_from_a_smooth_series():
    walk = (noise(64, 31) / 50).cumsum(dim=1) + noise(64, 1)
    x, y = torch.stack([walk[:, :-1], noise(30, 64).T], dim=2), walk[:, -1]
    assert not problems(diagnose(Regression(columns=2), x, mse_loss, target=y))
    x[..., 1] = walk[:, 1:]
    first = diagnose(Regression(columns=2), x, mse_loss, target=y, names="ab").findings[0]
    assert first.code == "target-leak"
    assert '"b"' in first.evidence


def test_a_forecast_that_copies_the_last_value():
    class Copying(Regression):
        def forward(self, x):
            return x[:, -1, 0] + super().forward(x) / 100

    walk = noise(64, 21).cumsum(dim=1) / 3
    diagnosis = diagnose(Copying(columns=1), walk[:, :-1, None], mse_loss, target=walk[:, -1])
    assert problems(diagnosis) == ["lagged-forecast"]
