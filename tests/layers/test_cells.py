"""Built-in and published cells, each against the Python loop."""

import math

import pytest
import torch
from published import PUBLISHED
from torch import nn
from twins import assert_compiles, assert_near, results_and_gradients, sequence

from gatewise.cells import CELLS, EventLSTMCell, LSTM25Cell, LSTMCell, SLSTMCell, find_cell
from gatewise.errors import GatewiseError
from gatewise.nn import FallbackWarning, Recurrent, Stack, check_cell
from gatewise.nn.probing import guess_state_sizes
from gatewise.scan.state import flatten, map_state


@pytest.mark.parametrize("name", CELLS)
def test_built_in_cell_matches_the_loop_at_any_batch_and_length(name):
    cell = CELLS[name](5, 13)
    for steps, batch in [(1, 1), (17, 3), (30, 53)]:
        x = sequence(steps, batch, 5)
        extra = [sequence(steps, batch, 1)] if name == "event-lstm" else []
        state = Recurrent(cell, backend="eager")(x[:0])[1]
        state = map_state(lambda zeros: torch.rand_like(zeros).requires_grad_(), state)
        lengths = torch.randint(1, steps + 1, (batch,))
        assert_compiles(cell, x, state, lengths, extra=extra, leaves=[*flatten(state), *extra])


@pytest.mark.parametrize("kind", PUBLISHED)
def test_published_cell_compiles_as_written(kind):
    cell = kind(3, 6)
    sizes = guess_state_sizes(cell, 3, 6)
    resets = torch.rand(9, 6) < 0.2
    assert_compiles(cell, sequence(9, 6, 3), None, [9, 0, 4, 1, 9, 7], resets, state_sizes=sizes)


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_torch_cells_need_no_sizes(kind):
    assert_compiles(kind(5, 13), sequence(8, 3, 5))


def test_lstm_cell_is_torchs():
    ours, theirs = LSTMCell(3, 4), nn.LSTMCell(3, 4)
    theirs.weight_ih, theirs.weight_hh = ours.from_input.weight, ours.from_hidden.weight
    theirs.bias_ih, theirs.bias_hh = ours.from_input.bias, nn.Parameter(torch.zeros(16))
    x, state = torch.randn(2, 3), (torch.randn(2, 4), torch.randn(2, 4))
    assert_near(ours(x, state), theirs(x, state))


def test_lstm_25_is_an_lstm_with_larger_weights():
    plain, scaled = LSTMCell(3, 4), LSTM25Cell(3, 4)
    scaled.load_state_dict({name: each / 2.5 for name, each in plain.state_dict().items()})
    x, state = torch.randn(2, 3), (torch.randn(2, 4), torch.randn(2, 4))
    assert_near(scaled(x, state), plain(x, state))


def first_gates(cell, **kwargs):
    return Recurrent(cell).record(torch.zeros(1, 1, cell.input_size), **kwargs)


def test_biases_land_on_the_gates_they_name():
    gates = first_gates(LSTMCell(3, 4, output_rate=0.2))
    assert gates["forget"].unique().item() == pytest.approx(1 / (1 + math.exp(-1)))
    assert gates["input"].unique().item() == 0.5
    assert gates["output"].unique().item() == pytest.approx(0.2)


def test_chrono_spreads_memories_up_to_the_limit():
    gates = first_gates(LSTMCell(3, 200, chrono=100))
    memory = 1 / (1 - gates["forget"])
    assert 2 <= memory.min() < 10
    assert 90 < memory.max() <= 100.01
    assert_near(gates["input"], 1 - gates["forget"])


def test_initialisation_schemes():
    for block in LSTMCell(3, 8, init="orthogonal").from_hidden.weight.chunk(4):
        assert_near(block @ block.T, torch.eye(8))
    assert 0.015 < LSTMCell(3, 8, init="small").from_hidden.weight.abs().max() <= 0.02
    assert 0.5 < LSTMCell(3, 8, init="xavier").from_hidden.weight.abs().max() <= (6 / 16) ** 0.5
    with pytest.raises(GatewiseError, match="orthogonal"):
        LSTMCell(3, 8, init="ortho")


def test_clip_bounds_the_cell_state():
    cell, x = LSTMCell(5, 13, forget_bias=5, clip=0.5), 5 + sequence(30, 2, 5)
    assert Recurrent(cell).record(x)["cell"].abs().max() == 0.5
    assert_compiles(cell, x)


def test_gate_gradient_scales_two_gates_and_leaves_the_forward_pass():
    plain, scaled, x = LSTMCell(5, 13), LSTMCell(5, 13, gate_gradient=0.5), sequence(1, 4, 5)
    scaled.load_state_dict(plain.state_dict())
    state = torch.randn(4, 13), torch.randn(4, 13)
    (y, full), (same, part) = (
        results_and_gradients(Recurrent(c), x, state) for c in (plain, scaled)
    )
    assert all(map(torch.equal, y, same))
    assert_near(part[2], full[2] * torch.tensor([0.5, 0.5, 1, 1]).repeat_interleave(13))


def test_forget_norm_loops_in_training_and_compiles_in_eval():
    cell, x = LSTMCell(5, 13, forget_norm=True), sequence(6, 3, 5)
    padded = x.where(torch.arange(6)[:, None, None] < torch.tensor([[6], [4], [2]]), torch.nan)
    with pytest.warns(FallbackWarning, match="outlives the step"):
        Recurrent(cell)(padded, lengths=[6, 4, 2])[0].sum().backward()
    assert cell.forget_norm.num_batches_tracked == 4
    assert cell.forget_norm.running_mean.isfinite().all()
    assert_compiles(cell.eval(), x)


@pytest.mark.parametrize(
    ("drives", "moved"),
    [("forget", {"forget"}), ("input", {"input"}), ("both", {"forget", "input"})],
)
def test_an_event_moves_its_gates_at_once(drives, moved):
    cell = EventLSTMCell(3, 4, drives=drives)
    calm, struck = (first_gates(cell, extra=[torch.full((1, 1, 1), e)]) for e in (0.0, 1.0))
    assert {gate for gate in calm if not torch.equal(calm[gate], struck[gate])} == moved


def test_slstm_is_its_unstabilised_equations_and_survives_huge_gates():
    cell, x = SLSTMCell(5, 13), sequence(6, 2, 5)
    h = c = n = x.new_zeros(2, 13)
    for each in x:
        i, f, g, o = (cell.from_input(each) + cell.from_hidden(h)).chunk(4, 1)
        c, n = f.sigmoid() * c + i.exp() * g.tanh(), f.sigmoid() * n + i.exp()
        h = o.sigmoid() * c / n
    assert_near(Recurrent(cell)(x)[0][-1], h)
    results, gradients = results_and_gradients(Recurrent(cell), 1e4 * x)
    assert all(each.isfinite().all() for each in (*results, *gradients))


def test_check_cell_reports_agreement_or_the_reason():
    report = check_cell(LSTMCell(5, 13), steps=5, batch=3, repeats=1)
    assert report.agrees
    assert "times as fast" in str(report)
    report = check_cell(LSTMCell(5, 13, forget_norm=True), steps=5, batch=3)
    assert not report.compiles
    assert not report.agrees
    assert "lstm.py, line" in str(report)


def test_check_cell_takes_a_context():
    class Reading(nn.Module):
        def forward(self, x, h, memory, mask):
            return (x + h * memory.masked_fill(mask, 0)).tanh()

    context = torch.randn(3, 5), torch.rand(3, 5) < 0.5
    assert check_cell(Reading(), 5, 5, context=context, steps=5, repeats=1).agrees


def test_a_wrong_shape_of_state_gives_an_error_about_its_size():
    class Decaying(nn.Module):
        def forward(self, x, memory):
            return memory * x[:, None]

    with pytest.raises(RuntimeError, match="size of tensor"):
        Recurrent(Decaying(), ((5, 4),))(sequence(2, 3, 5))


def test_check_cell_judges_a_chaotic_cell_by_its_own_sensitivity():
    cell = CELLS["rnn"](5, 13)
    cell.from_hidden.weight.data.mul_(8)
    report = check_cell(cell, steps=50, batch=16, repeats=0)
    assert report.output_error > 1e-5
    assert report.agrees
    assert "Rounding alone" in str(report)


def test_a_cell_loads_from_a_file(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("from published import OriginalGRU as Mine\nnumber = 3\n")
    assert Stack(f"{path}:Mine", 3, (6,), backend="eager")(sequence(4, 2, 3))[0].shape == (4, 2, 6)
    for spec, message in [
        (f"{path}:Other", "It has: Mine"),
        (f"{path}:number", "not a subclass"),
        (f"{tmp_path}/gone.py:Mine", "no such Python file"),
        ("lsmt", "Did you mean lstm"),
    ]:
        with pytest.raises(GatewiseError, match=message):
            find_cell(spec)
    with pytest.raises(GatewiseError, match="colour"):
        Stack("gru", 3, cell_options={"colour": 1})


def test_check_cell_leaves_the_callers_generators_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", None)  # `torch.manual_seed` calls it
    cell = LSTMCell(5, 13)
    before = torch.get_rng_state()
    check_cell(cell, steps=5, batch=3, repeats=0)
    assert torch.equal(torch.get_rng_state(), before)


def test_mlstm_is_its_parallel_form_and_survives_huge_gates():
    cell, x = CELLS["mlstm"](5, 13), sequence(6, 1, 5)
    q, k, v, o, log_i, f = cell.project(x[:, 0])
    kept = nn.functional.logsigmoid(f).cumsum(0).T
    decay = (kept[:, :, None] - kept[:, None] + log_i.T[:, None]).exp().tril()
    weights = torch.einsum("thd,shd->hts", q, k) / cell.head_size**0.5 * decay
    read = torch.einsum("hts,shd->thd", weights / weights.sum(2, True).abs().clamp(min=1), v)
    assert_near(Recurrent(cell)(x)[0][:, 0], cell.emit(read, o), 1e-4)
    results, gradients = results_and_gradients(Recurrent(cell), 1e3 * x)
    assert all(each.isfinite().all() for each in (*results, *gradients))


def test_deltanet_with_open_gates_holds_the_last_value_under_its_key():
    cell, x = CELLS["deltanet"](5, 13), 3 * sequence(6, 2, 5)
    nn.init.constant_(cell.gates.bias, 30)
    k, v = map(nn.functional.silu, cell.project(x[-1])[1:3])
    memory = Recurrent(cell)(x)[1]
    assert_near(torch.einsum("bhk,bhkv->bhv", k / k.norm(dim=2, keepdim=True), memory), v, 1e-2)


def test_lru_is_a_complex_convolution():
    cell, x = CELLS["lru"](5, 13), sequence(6, 2, 5)
    factor = torch.complex(-cell.log_decay.exp(), cell.log_phase.exp()).exp()
    written = torch.complex(*cell.write(x).chunk(2, 2)) * cell.log_gain.exp()
    expected = sum(factor**lag * each for lag, each in enumerate(written.flip(0)))
    assert_near(torch.complex(*Recurrent(cell)(x)[1]), expected)
    assert 0.8 <= factor.abs().min() <= factor.abs().max() <= 0.99
