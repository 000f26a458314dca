"""Findings that are made by changing the input, on models that gatewise did not build."""

from dataclasses import dataclass

import pytest
import torch
from doctor_samples import Regression, noise, problems
from torch import nn
from torch.nn.functional import cross_entropy, l1_loss, mse_loss, pad
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gatewise
from gatewise import diagnose


class NextStep(nn.Module):
    def __init__(self, columns=1, batch_first=True, **options):
        super().__init__()
        self.rnn = nn.LSTM(columns, 16, batch_first=batch_first, **options)
        self.head = nn.Linear(16 * (1 + self.rnn.bidirectional), columns)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


def sine(period, steps):
    phases = torch.arange(16)[:, None] * 7 % period
    return ((torch.arange(steps) + phases) * 2 * torch.pi / period).sin()[..., None]


def next_step(model, series):
    return diagnose(model, series[:, :-1], mse_loss, target=series[:, 1:])


@pytest.mark.parametrize(("period", "steps"), [(200, 50), (100, 200), (4000, 30), (8, 17)])
def test_a_causal_model_on_a_slow_sine_does_not_leak(period, steps):
    findings = next_step(NextStep(), sine(period, steps)).findings
    assert {each.code for each in findings} <= {"flat-forecast"}
    assert all(each.severity == "info" for each in findings)


@pytest.mark.parametrize("horizon", [1, 12, 24])
def test_a_window_of_a_periodic_series_does_not_leak(horizon):
    model, wave = Regression(columns=1), sine(24, 48 + horizon)
    model.head = nn.Sequential(nn.Linear(16, horizon), nn.Unflatten(1, (1, horizon)))
    assert not problems(diagnose(model, wave[:, :48], mse_loss, target=wave[:, 48:, 0]))


@pytest.mark.parametrize("series", [noise(16, 31, 1), noise(4, 31, 3), sine(200, 31)])
def test_a_bidirectional_next_step_model_leaks(series):
    (leak,) = next_step(NextStep(series.shape[2], bidirectional=True), series).problems
    assert leak.code == "target-leak"
    assert "bidirectional=False" in leak.fix


@pytest.mark.parametrize(("padding", "leaks"), [((2, 0), False), ((1, 1), True)])
def test_a_convolution_may_look_ahead(padding, leaks):
    class Smoothed(NextStep):
        def forward(self, x):
            return super().forward(self.front(pad(x.mT, padding)).mT)

    model = Smoothed()
    model.front = nn.Conv1d(1, 1, 3)
    found = next_step(model, noise(8, 31, 1)).problems
    assert ["on the left only" in each.fix for each in found] == [True] * leaks


def test_the_only_input_is_never_to_be_erased():
    x = noise(16, 30, 1)
    (leak,) = diagnose(NextStep(), x, mse_loss, target=x).problems
    assert (leak.code, leak.command) == ("target-leak", "")
    assert leak.advice.startswith("Shift the target")


def test_an_autoencoder_and_a_column_that_is_not_read_do_not_leak():
    x = noise(16, 30, 2)
    assert not problems(diagnose(NextStep(2, bidirectional=True), x, mse_loss, target=x))
    model = Regression(columns=1)
    model.register_forward_pre_hook(lambda _, args: args[0][..., :1])
    assert not problems(diagnose(model, x, mse_loss, target=x[:, -1, 1]))


class Translator(nn.Module):
    def __init__(self, shifts):
        super().__init__()
        self.shifts, self.embed, self.head = shifts, nn.Embedding(20, 8), nn.Linear(8, 20)
        self.encoder, self.decoder = nn.GRU(8, 8), nn.GRU(8, 8)

    def forward(self, source, wanted):
        previous = pad(wanted[:-1], (0, 0, 1, 0)) if self.shifts else wanted
        state = self.encoder(self.embed(source))[1]
        return self.head(self.decoder(self.embed(previous), state)[0]).flatten(0, 1)


@pytest.mark.parametrize("shifts", [True, False])
def test_teacher_forcing_leaks_only_without_its_shift(shifts):
    source, wanted = torch.randint(20, (12, 8)), torch.randint(20, (9, 8))
    found = diagnose(Translator(shifts), (source, wanted), cross_entropy, target=wanted.flatten())
    assert problems(found) == ([] if shifts else ["target-leak"])


@dataclass(frozen=True)
class Basin:
    weather: torch.Tensor
    attributes: torch.Tensor


class WithStatic(Regression):
    def __init__(self, unpack, unit=1):
        super().__init__(columns=5)
        self.unpack, self.unit = unpack, unit

    def forward(self, first, second=None):
        x, static = self.unpack(first, second)
        static = static[:, None].expand(-1, x.shape[1], -1) / self.unit
        return super().forward(torch.cat([x, static], dim=2))


@pytest.mark.parametrize(
    ("pack", "unpack", "name"),
    [
        (lambda x, s: (x, s), lambda x, s: (x, s), "inputs[1]"),
        (lambda x, s: {"first": x, "second": s}, lambda x, s: (x, s), "inputs['second']"),
        (lambda x, s: {"s": s, "x": x}, lambda d, _: (d["x"], d["s"]), "inputs['s']"),
        (lambda x, s: ({"a": [s]}, x), lambda d, x: (x, d["a"][0]), "inputs[0]['a'][0]"),
        (Basin, lambda b, _: (b.weather, b.attributes), "inputs.attributes"),
    ],
)
def test_an_unscaled_static_column_is_followed_to_the_weights(pack, unpack, name):
    inputs = pack(noise(16, 30, 3), noise(16, 2) * torch.tensor([1, 3000]))
    model = WithStatic(unpack)
    (found,) = diagnose(model, inputs).problems
    assert found.title == f"Column 1 of {name} is not scaled"
    assert not problems(diagnose(WithStatic(unpack, torch.tensor([1, 3000])), inputs))
    exec(found.command, {"inputs": inputs})
    assert not problems(diagnose(model, inputs))


def test_names_may_cover_every_input():
    inputs = {"second": noise(16, 2) * torch.tensor([1, 3000]), "first": noise(16, 30, 3)}
    found = diagnose(WithStatic(lambda x, s: (x, s)), inputs, names=["slope", "area", *"abc"])
    assert found.findings[0].title == '"area" is not scaled'
    assert [each.name for each in found.inputs] == [*"abc", "slope", "area"]


def test_whole_numbers_may_be_unscaled_too():
    model = WithStatic(lambda x, years: (x, years.float()))
    names = {"inputs": [noise(16, 30, 3), torch.randint(1950, 2020, (16, 2))]}
    exec(diagnose(model, tuple(names["inputs"])).problems[0].command, names)
    assert not problems(diagnose(model, tuple(names["inputs"])))


def test_fresh_weights_are_not_offered_for_a_large_embedding():
    model = nn.Sequential(nn.Embedding(20, 3), Regression())
    model[0].weight.data *= 500
    (found,) = diagnose(model, torch.randint(20, (8, 30))).problems
    assert (found.code, found.command) == ("saturated-gate", "")
    assert "LayerNorm" in found.advice


class Reads(nn.Module):
    def __init__(self, read, kind=nn.LSTM, **options):
        super().__init__()
        self.read, self.rnn = read, kind(3, 16, **options)

    def forward(self, x):
        return self.read(*self.rnn(x))


@pytest.mark.parametrize("kind", [nn.LSTM, gatewise.nn.GRU])
@pytest.mark.parametrize("shape", [(8, 30, 3), (12, 12, 3), (2, 16, 3)])
@pytest.mark.parametrize("read", [lambda y, _: y[:, -1], lambda y, _: y.mean(dim=1)])
def test_a_forgotten_batch_first(read, shape, kind):
    model, x = Reads(read, kind), noise(*shape)
    (found,) = diagnose(model, x).problems
    assert (found.code, found.command) == ("rows-mixed", "model.rnn.batch_first = True")
    exec(found.command, {"model": model})
    assert not problems(diagnose(model, x))


def test_with_an_output_at_each_step_the_data_shows_the_layout():
    model, walks = NextStep(batch_first=False), noise(16, 41, 1).cumsum(dim=1) / 5
    assert problems(diagnose(model, walks)) == ["rows-mixed"]
    assert problems(next_step(model, noise(16, 41, 1))) == ["rows-mixed"]
    assert not problems(diagnose(model, walks.transpose(0, 1)))
    assert not problems(diagnose(model, noise(41, 16, 1)))


def test_a_view_that_mixes_rows_is_not_blamed_on_batch_first():
    options = {"kind": nn.GRU, "batch_first": True, "bidirectional": True}
    (found,) = diagnose(Reads(lambda _, h: h.view(8, -1), **options), noise(8, 30, 3)).problems
    assert (found.code, found.command) == ("rows-mixed", "")
    assert "transpose is meant" in found.advice


def test_noise_that_cannot_be_repeated_is_not_mixing():
    generator = iter(torch.randn(99, 8, 16))
    model = Reads(lambda y, _: y[:, -1] + next(generator), batch_first=True)
    assert not problems(diagnose(model, noise(8, 30, 3)))


class Sorted(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool, self.rnn = pool, nn.GRU(3, 16, batch_first=True)

    def forward(self, x, lengths):
        lengths, order = lengths.sort(descending=True)
        output = self.rnn(pack_padded_sequence(x[order], lengths, batch_first=True))[0]
        return self.pool(pad_packed_sequence(output, batch_first=True)[0], lengths, order.argsort())


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        (lambda y, lengths, back: (y.sum(dim=1) / lengths[:, None])[back], []),
        (lambda y, lengths, back: y.mean(dim=1)[back], ["padding-leak"]),
        (lambda y, lengths, back: y.sum(dim=1), ["rows-mixed"]),
    ],
)
def test_a_model_that_sorts_and_packs(pool, expected):
    lengths = torch.tensor([5, 12, 9, 3, 11, 7])
    assert problems(diagnose(Sorted(pool), (noise(6, 12, 3), lengths))) == expected


class EntityAware(nn.Module):
    """An EA-LSTM, as a loop over `Linear` layers."""

    def __init__(self, forget_bias=1.0):
        super().__init__()
        self.forget_bias, self.static = forget_bias, nn.Linear(2, 16)
        self.gates, self.head = nn.Linear(3 + 16, 48), nn.Linear(16, 1)

    def forward(self, x, static):
        h = c = x.new_zeros(len(x), 16)
        for step in x.unbind(1):
            f, o, g = self.gates(torch.cat([step, h], dim=1)).chunk(3, dim=1)
            c = (f + self.forget_bias).sigmoid() * c + self.static(static).sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return self.head(h)[:, 0]


def test_the_reach_of_a_hand_written_loop():
    x, static = noise(8, 100, 3).requires_grad_(), noise(8, 2)
    model = EntityAware()
    sizes = torch.autograd.grad(model(x, static).sum(), x)[0].norm(dim=2).mean(dim=0)
    diagnosis = diagnose(model, (x, static))
    assert diagnosis.layers[0].reach == pytest.approx((sizes > sizes.max() / 1000).sum(), abs=3)
    assert not problems(diagnosis)
    assert [each.argument for each in diagnosis.inputs] == ["inputs[0]"] * 3 + ["inputs[1]"] * 2
    assert "Reach of the memory" in diagnosis.html()
    assert problems(diagnose(EntityAware(-2), (x, static))) == ["vanishing-gradient"]


@pytest.mark.parametrize(
    ("code", "plant"),
    [
        ("unscaled-input", lambda x, static, y: x[..., 1].mul_(500)),
        ("unscaled-input", lambda x, static, y: static[:, 0].mul_(500)),
        ("non-finite", lambda x, static, y: x[3, 4].fill_(torch.nan)),
        ("non-finite", lambda x, static, y: static[3].fill_(torch.nan)),
        ("target-leak", lambda x, static, y: x[:, -1, 2].copy_(y)),
        ("target-leak", lambda x, static, y: static[:, 1].copy_(y)),
        ("padding-leak", lambda x, static, y: x[::2, 20:].zero_()),
    ],
)
def test_faults_of_a_hand_written_loop(code, plant):
    x, static, y = noise(16, 30, 3), torch.randn(16, 2), torch.randn(16)
    plant(x, static, y)
    assert problems(diagnose(EntityAware(), (x, static), mse_loss, target=y)) == [code]


class ActorCritic(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.actor, self.critic = kind(columns=3), kind(columns=3)

    def forward(self, x):
        return self.actor(x), self.critic(x)


@pytest.mark.parametrize("kind", [Regression, NextStep])
@pytest.mark.parametrize(
    "loss", [None, lambda y: y[0].square().mean(), lambda y: (y[0] + y[1]).square().mean()]
)
def test_an_actor_and_a_critic_are_both_reported(kind, loss):
    model, x = ActorCritic(kind), noise(8, 30, 3)
    diagnosis = diagnose(model, x, loss)
    for layer, alone in zip(diagnosis.layers, (model.actor, model.critic), strict=True):
        assert layer.reach == pytest.approx(diagnose(alone, x).layers[0].reach, abs=2)
        assert f"{layer.name} reaches back" in str(diagnosis)


def test_sparse_counts_under_an_absolute_loss():
    model, counts = Regression(columns=1), torch.poisson(torch.full((64, 21), 0.3))
    model.head.weight.data /= 100
    model.head.bias.data.zero_()
    (found,) = diagnose(model, counts[:, :-1, None], l1_loss, target=counts[:, -1]).problems
    assert "most values are zero" in found.title


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_a_state_that_is_a_matrix(dtype):
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(3, 10)

        def forward(self, x, memory):
            key, value, keep = self.project(x).split([4, 4, 2], dim=1)
            keep = gatewise.nn.watch("forget", keep.sigmoid())[..., None, None]
            new = (key[:, None, :, None] * value[:, None, None]).to(dtype)
            memory = keep * (0 if memory is None else memory) + new
            return (memory + 0j).real.sum(dim=3).flatten(1), memory

    diagnosis = diagnose(gatewise.nn.Recurrent(Outer()), noise(20, 4, 3))
    assert 5 < diagnosis.layers[0].reach < 20
    assert "Findings" in diagnosis.html()


def test_columns_that_share_their_weights_are_scaled_together():
    model = Regression(columns=1)
    model.register_forward_pre_hook(lambda _, args: args[0].mT.reshape(-1, 24, 1))
    (found,) = diagnose(model, 500 * noise(8, 24, 3)).problems
    assert (found.code, len(found.command.splitlines())) == ("unscaled-input", 3)


@pytest.mark.parametrize("masked", [True, False])
def test_a_loss_that_counts_the_padding_of_a_packed_batch(masked):
    lengths = torch.tensor([5, 12, 9, 3])
    weights = (torch.arange(12) < lengths[:, None]) | (not masked)
    found = diagnose(
        Sorted(lambda y, _, back: y[back]),
        (noise(4, 12, 3), lengths),
        lambda y: ((y - 1).square().sum(dim=2) * weights).mean(),
    )
    titles = [] if masked else ["The loss counts the padding"]
    assert [each.title for each in found.problems] == titles


def test_a_forecast_that_rightly_stays_near_the_last_value():
    class Shrunk(NextStep):
        def forward(self, x):
            return 0.8 * x + super().forward(x) / 1000

    series = noise(16, 41, 1)
    for step in range(1, 41):
        series[:, step] = 0.8 * series[:, step - 1] + 0.6 * series[:, step]
    assert not problems(next_step(Shrunk(), series))


def test_a_gate_that_its_weights_shut_is_a_fault_only_without_skill():
    model, x = Regression(), noise(32, 20, 3) + torch.tensor([0, 0, 2])
    model.rnn.weight_ih_l0.data[16:32, 2] = -3
    assert not problems(diagnose(model, x, mse_loss, target=model(x).detach()))
    assert problems(diagnose(model, x, mse_loss, target=noise(32))) == ["forget-collapse"]


class TokenLoop(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell, self.head = nn.Embedding(900, 8), nn.GRUCell(8, 8), nn.Linear(8, 3)

    def forward(self, tokens):
        states = [None]
        for step in tokens.t():
            states.append(self.cell(self.embed(step), states[-1]))
        return self.head(torch.stack(states[1:], dim=1))


def test_a_square_batch_a_start_token_and_a_repeated_token_are_no_faults():
    tokens = torch.randperm(900)[:144].view(12, 12)
    tokens[:, 0], tokens[3, -1] = 7, tokens[3, -2]
    assert not diagnose(TokenLoop(), tokens, lambda y: y.square().mean()).findings


def test_a_second_sequence_keeps_its_own_length():
    class Pair(Sorted):
        def forward(self, *sides):
            left, right = (Sorted.forward(self, x, x.any(dim=2).sum(dim=1)) for x in sides)
            return left - right

    real = torch.arange(12)[:, None] < torch.tensor([3, 12, 9, 6])[:, None, None]
    sides = noise(4, 12, 3) * real, noise(4, 12, 3) * real.flip(0)
    assert not problems(diagnose(Pair(lambda y, _, back: y.sum(dim=1)[back]), sides))


def test_a_leak_into_outputs_of_another_width_than_the_target():
    model, x = NextStep(2, bidirectional=True), noise(8, 31, 2)
    model.head = nn.Linear(32, 9)
    assert problems(diagnose(model, x[:, :-1], target=(x[:, 1:], noise(8)))) == ["target-leak"]


def test_repeated_static_columns_are_not_collinear():
    x = torch.cat([noise(8, 60, 2), torch.randn(8, 1, 12).expand(-1, 60, -1)], dim=2)
    assert not problems(diagnose(Regression(columns=14), x))


def padded_in_front(steps=12):
    lengths = torch.tensor([5, steps, 9, 3, 11, 7])
    real = torch.arange(steps).flip(0)[:, None] < lengths[:, None, None]
    return noise(6, steps, 3) * real, lengths, real


@pytest.mark.parametrize("options", [{}, {"num_layers": 2}, {"bidirectional": True}])
@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda y, real: y[:, -1, :16], []),
        (lambda y, real: (y * real).sum(dim=1), []),
        (lambda y, real: y.mean(dim=1), ["padding-leak"]),
    ],
)
def test_padding_in_front_is_a_fault_only_if_its_outputs_are_read(read, expected, options):
    x, _, real = padded_in_front()
    model = Reads(lambda y, _: read(y, real), batch_first=True, **options)
    assert [code for code in problems(diagnose(model, x)) if code != "unused-lookback"] == expected


@pytest.mark.parametrize("masked", [True, False])
def test_a_loss_that_counts_the_padding_in_front(masked):
    x, _, real = padded_in_front()
    weights = real.roll(-1, 1) | real | (not masked)
    found = diagnose(NextStep(3), x, lambda y: ((y - 1).square() * weights).mean())
    assert problems(found) == ([] if masked else ["padding-leak"])


def test_packing_cuts_the_end_off_a_row_that_is_padded_in_front():
    model = Sorted(lambda y, _, back: y.sum(dim=1)[back])
    (found,) = diagnose(model, padded_in_front()[:2]).problems
    assert found.title == "Short rows lose their last steps"


def test_a_model_may_turn_its_padding_to_the_end():
    x, lengths, _ = padded_in_front()
    model = Sorted(lambda y, _, back: y.sum(dim=1)[back])
    model.register_forward_pre_hook(lambda _, args: (args[0].flip(1), args[1]))
    assert not problems(diagnose(model, (x, lengths)))


def test_padding_in_front_shows_the_layout():
    x = padded_in_front()[0]
    assert problems(diagnose(NextStep(3, batch_first=False), x)) == ["rows-mixed"]


class CellLoop(nn.Module):
    """A hand-written loop, over one of torch's cells or over a plain layer."""

    def __init__(self, is_plain, read, masks=False):
        super().__init__()
        self.read, self.masks = read, masks
        self.cell = nn.Linear(3 + 16, 16) if is_plain else nn.GRUCell(3, 16)

    def forward(self, x):
        states = [x.new_zeros(len(x), 16)]
        for step in x.unbind(1):
            if isinstance(self.cell, nn.Linear):
                new = self.cell(torch.cat([step, states[-1]], dim=1)).tanh()
            else:
                new = self.cell(step, states[-1])
            states.append(new.where(step.any(1, True), states[-1]) if self.masks else new)
        return self.read(torch.stack(states[1:], dim=1))


@pytest.mark.parametrize("is_plain", [True, False])
@pytest.mark.parametrize(
    ("read", "masks", "expected"),
    [
        (lambda y: y.mean(dim=1), False, ["warning"]),
        (lambda y: (y * y[..., :1].softmax(dim=1)).sum(dim=1), False, ["warning"]),
        (lambda y: y.cumsum(dim=1), False, ["warning"]),
        (lambda y: y[:, -1], False, ["info"]),
        (lambda y: y[:, -1], True, []),
        (lambda y: y.sum(dim=1), True, []),
    ],
)
def test_a_loop_that_is_fed_padding_in_front(read, masks, expected, is_plain):
    findings = diagnose(CellLoop(is_plain, read, masks), padded_in_front()[0]).findings
    assert [each.severity for each in findings if each.code == "padding-leak"] == expected
    assert all("keep a row's old state" in each.advice for each in findings)


def test_a_long_memory_carries_the_padding_in_front_to_the_last_step():
    model = CellLoop(False, lambda y: y[:, -1])
    model.cell.bias_ih.data[16:32] = 2.5
    assert problems(diagnose(model, padded_in_front()[0])) == ["padding-leak"]


@pytest.mark.parametrize("masked", [True, False])
def test_a_loops_loss_that_counts_the_padding_in_front(masked):
    x, _, real = padded_in_front()
    model, weights = CellLoop(False, lambda y: y), real | (not masked)
    found = diagnose(model, x, lambda y: ((y - 1).square() * weights).mean())
    assert problems(found) == ([] if masked else ["padding-leak"])


@pytest.mark.parametrize(
    "read", [lambda _, state: state[0][-1], lambda y, _: y[-1], lambda y, _: y]
)
def test_a_square_batch_has_its_examples_first_unless_its_data_shows_otherwise(read):
    model, x = Reads(read), noise(12, 12, 3)
    for time_first in (x[:, 1:], x.transpose(0, 1), x.cumsum(dim=0) / 3):
        assert not problems(diagnose(model, time_first))
    (found,) = diagnose(model, x).problems
    assert (found.code, found.command) == ("rows-mixed", "model.rnn.batch_first = True")
    assert "square" in found.evidence


def test_any_input_may_show_the_layout_of_a_square_batch():
    class Joined(NextStep):
        def forward(self, rain, weather):
            return super().forward(torch.cat([rain, weather], dim=2))

    inputs = torch.randn(12, 12, 2), noise(12, 12, 1).cumsum(dim=0) / 3
    assert not problems(diagnose(Joined(3, batch_first=False), inputs))


def test_text_shows_the_layout_of_a_square_batch():
    model = nn.Sequential(nn.Embedding(30, 3), Reads(lambda _, state: state[0][-1]))
    tokens = torch.randint(30, (16, 16))
    for step in range(1, 16):
        tokens[step] = (7 * tokens[step - 1] + torch.randint(3, (16,))) % 30
    assert not problems(diagnose(model, tokens))
    assert problems(diagnose(model, tokens.t().contiguous())) == ["rows-mixed"]


def test_of_two_layers_on_a_square_batch_the_one_without_batch_first_is_blamed():
    model = nn.Sequential(Reads(lambda y, _: y[..., :3]), Regression())
    (found,) = diagnose(model, noise(12, 12, 3)).problems
    assert found.command == "model[0].rnn.batch_first = True"


def test_a_code_for_a_gap_is_filled_and_not_standardised():
    model, x, clean = Regression(), noise(8, 30, 3), noise(8, 30, 3)
    x[:, ::7, 1], clean[:, ::7, 1] = -999.9, 0
    exec(diagnose(model, x).problems[0].command, {"x": x})
    assert x.equal(clean)


def test_a_leaking_input_among_several_can_be_left_out():
    class Joined(NextStep):
        def forward(self, x, flow):
            return super().forward(torch.cat([x, flow], dim=2))[..., :1]

    model = Joined(3)
    inputs = noise(8, 30, 2), torch.randn(8, 30, 1)
    (found,) = diagnose(model, inputs, mse_loss, target=2 * inputs[1]).problems
    assert found.command == "inputs[1][..., 0] = 0"


def test_advice_for_a_loss_that_is_not_finite_fits_the_target():
    model, x, y = Regression(), noise(8, 30, 3), noise(8)
    (found,) = diagnose(model, x, lambda out, y: (out - y).sum() / 0, target=y).problems
    assert "isfinite" not in found.fix
    y[2] = torch.nan
    late_mask = diagnose(model, x, lambda out, y: (out - y).square().nanmean(), target=y)
    assert "before any arithmetic" in late_mask.problems[0].advice
