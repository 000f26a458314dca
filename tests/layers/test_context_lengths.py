"""A context may have a new length at every call, and few kernels serve them all."""

import math

import modern
import pytest
import torch
from torch.utils.checkpoint import checkpoint
from twins import assert_compiles, assert_twins, sequence

from gatewise.nn import Recurrent
from gatewise.scan import compile_budget, dispatch, intercept, run_loop, trace


class ConcatDecoder(modern.AdditiveDecoder):
    """Joins the state to each place, and pools by means and maxima too."""

    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.joined = torch.nn.Linear(3 * self.width, self.width)

    def attend(self, h, memory, padding):
        places, keys = memory.shape[1], torch.cat([memory, memory.square()], 2)
        energy = self.joined(torch.cat([h[:, None].repeat(1, places, 1), keys], 2)).tanh()
        scores = self.score(energy)[..., 0] - torch.arange(places) / places
        weights = scores.masked_fill(padding, -math.inf).softmax(1)
        return torch.einsum("bl,bld->bd", weights, memory) + energy.mean(1) + energy.amax(1)


class ShowingWeights(modern.AdditiveDecoder):
    """Its output is as long as its context, which therefore cannot be padded."""

    def forward(self, x, state, memory, padding):
        weights = (memory * state[0][:, None]).sum(2).softmax(1)
        return weights, self.lstm(torch.cat([x, (weights[:, None] @ memory)[:, 0]], 1), state)


DECODERS = [modern.AdditiveDecoder, modern.MultiheadDecoder, ConcatDecoder]


def steps_of(cell, lengths):
    steps = set()
    with intercept(lambda scan: steps.add(trace(scan).step) or run_loop(scan)):
        for places in lengths:
            Recurrent(cell)(sequence(1, 3, 3), context=modern.context_for(cell, 3, places))
    return steps


@pytest.mark.parametrize("kind", DECODERS)
def test_neighbouring_lengths_share_a_kernel_and_give_the_loops_numbers(kind):
    cell = kind(3, 2, 3)
    assert len(steps_of(cell, range(9, 25))) == 2
    for places in (9, 16):
        context = modern.context_for(cell, 3, places)
        assert_compiles(cell, sequence(3, 3, 3), context=context, leaves=context)


def test_a_length_that_is_also_a_width_gives_the_loops_numbers():
    cell = ConcatDecoder(3, 2, 3)
    context = modern.context_for(cell, 3, cell.width)
    assert_compiles(cell, sequence(3, 3, 3), context=context, leaves=context)


def test_the_context_of_a_row_that_takes_no_step_is_not_read():
    cell = modern.AdditiveDecoder(3, 2, 3)
    context = modern.context_for(cell, 3, 9)
    context[0].detach()[1] = math.nan
    assert_compiles(cell, sequence(3, 3, 3), lengths=[2, 0, 3], context=context, leaves=context)


def test_a_cell_that_mixes_the_rows_of_its_context_agrees_beside_a_row_with_no_step():
    class Mixing(torch.nn.Linear):
        def forward(self, x, h, memory):
            return torch.tanh(super().forward(x) + h * memory.mean(0))

    cell, x, context = Mixing(3, 3), sequence(30, 3, 3), (torch.randn(3, 3),)
    fused, loop = (Recurrent(cell, 3, backend) for backend in ("fused", "eager"))
    given = {"lengths": [9, 0, 30], "context": context}
    torch.testing.assert_close(fused(x, **given), loop(x, **given))


def test_triton_takes_a_padded_context(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    cell = modern.AdditiveDecoder(3, 1, 2)
    context = modern.context_for(cell, 2, 5)
    layers = (Recurrent(cell, backend=each) for each in ("triton", "eager"))
    assert_twins(*layers, sequence(2, 2, 3), context=context, leaves=context)


def test_a_cell_that_shows_the_length_is_not_padded():
    assert len(steps_of(ShowingWeights(3, 2, 3), range(9, 13))) == 4


@pytest.fixture
def compiled(monkeypatch):
    """The length of each context that reaches a kernel. The loop stands in for that."""
    lengths = []

    def run_fused(scan, *_):
        lengths.append(scan.context[0].shape[1])
        return run_loop(scan)

    monkeypatch.setattr(dispatch, "run_fused", run_fused)
    monkeypatch.setattr(compile_budget, "STEPS_TO_COMPILE", 20)
    return lengths


def decode(layer, places, rows=3):
    context = modern.context_for(layer.cell, rows, places)
    return layer(sequence(10, rows, 3), context=context)[0]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(modern.AdditiveDecoder, [9, 10, 9, 9, 30, 9, 30]), (ShowingWeights, [9, 9, 9, 9, 30])],
)
def test_a_new_shape_waits_in_the_loop_until_the_last_kernel_is_repaid(kind, expected, compiled):
    layer = Recurrent(kind(3, 2, 3))
    for places in (9, 10, 30, 9, 9, 30, 9, 30, 40):
        decode(layer, places)
    assert compiled == expected


def test_one_row_does_not_pass_for_a_batch_that_has_a_kernel(compiled):
    layer = Recurrent(modern.AdditiveDecoder(3, 2, 3))
    decode(layer, 9)
    decode(layer, 10, rows=1)
    assert compiled == [9]


def test_a_checkpointed_call_never_waits(compiled):
    layer = Recurrent(ShowingWeights(3, 2, 3))
    decode(layer, 9)
    checkpoint(decode, layer, 30, use_reentrant=False).square().sum().backward()
    assert compiled == [9, 30, 30]


def test_inference_does_not_pass_for_training_that_has_a_kernel(compiled):
    layer = Recurrent(modern.AdditiveDecoder(3, 2, 3))
    decode(layer, 9)
    with torch.no_grad():
        layer(sequence(30, 3, 3), context=modern.context_for(layer.cell, 3, 10))
    assert compiled == [9]
