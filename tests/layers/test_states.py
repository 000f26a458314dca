"""States that are complex, shaped or the cell's own, and tensors that hold for a whole sequence."""

import numpy as np
import pytest
import torch
from published import LiquidTimeConstant
from torch import nn
from twins import assert_compiles, assert_near, assert_twins, sequence

from gatewise.errors import GatewiseError
from gatewise.nn import Recurrent, watch
from gatewise.scan.state import flatten, map_state

pytestmark = pytest.mark.filterwarnings("ignore::gatewise.scan.FallbackWarning")


class Rotating(nn.Module):
    def __init__(self):
        super().__init__()
        self.turn = nn.Parameter(0.9 * torch.exp(1j * torch.randn(4)))
        self.write = nn.Linear(3, 4)

    def forward(self, x, h):
        h = self.write(x) + (0j if h is None else self.turn * h)
        return watch("real", h.real + h.imag), watch("complex", h)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(3, 18)

    def forward(self, x, state):
        q, k, v = self.project(x).view(-1, 3, 2, 3).unbind(1)
        memory, keys = 0.9 * state[0] + k[..., None] * v[..., None, :], state[1] + k
        return ((q[..., None] * memory).sum(2) + keys).flatten(1), (memory, keys)


class Attending(nn.Module):
    state_sizes = 4

    def __init__(self):
        super().__init__()
        self.keys, self.gru = nn.Linear(4, 4), nn.GRUCell(7, 4)

    def forward(self, x, h, memory):
        weights = (self.keys(memory) * h[:, None]).sum(2).softmax(1)
        return self.gru(torch.cat([x, (weights[..., None] * memory).sum(1)], 1), h)


CASES = {
    "complex": lambda: (Rotating(), 4, ()),
    "complex from None": lambda: (Rotating(), None, ()),
    "shaped": lambda: (Heads(), ((2, 3, 3), (2, 3)), ()),
    "context": lambda: (Attending(), None, (sequence(3, 5, 4),)),
}


def by_hand(cell, x, state, context):
    outputs = []
    for each in x:
        result = cell(each, state, *context)
        output, state = result if isinstance(result, tuple) else (result, result)
        outputs.append(output)
    return torch.stack(outputs), state


@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_lengths_and_resets_against_a_loop_over_each_row(name, checkpoint):
    (cell, sizes, context), x, lengths = CASES[name](), sequence(9, 3, 3), [9, 2, 6]
    layer, resets = Recurrent(cell, sizes, checkpoint=checkpoint), torch.zeros(9, 3)
    resets[4, 0] = 1
    outputs, state = layer(x, None, lengths, resets, context=context)
    zeros = map_state(lambda each: torch.zeros_like(each[:1]), state)
    loss = 0
    for row, first, last in [(0, 0, 4), (0, 4, 9), (1, 0, 2), (2, 0, 6)]:
        own = [each[row, None] for each in context]
        expected, final = by_hand(cell, x[first:last, row, None], zeros, own)
        assert_near(outputs[first:last, row, None], expected)
        if last == lengths[row]:
            assert_near(map_state(lambda each, row=row: each[row, None], state), final)
        loss += expected.square().sum()
    leaves = [x, *context, *cell.parameters()]
    assert_near(*(torch.autograd.grad(y, leaves) for y in (outputs.square().sum(), loss)), 1e-4)


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_chunks_single_steps_and_streams_equal_the_whole(name):
    (cell, sizes, context), x = CASES[name](), torch.randn(30, 3, 3)
    layer, state, pieces = Recurrent(cell, sizes), None, []
    whole = layer(x, context=context)
    for chunk in x.split([1, 1, 1, 2, 25]):
        outputs, state = layer(chunk, state, context=context)
        pieces.append(outputs)
    assert_near((torch.cat(pieces), state), whole)

    stream, other = layer.stream(3, context), layer.stream(3, context)
    early = [stream.step(each) for each in x[:4].numpy()]
    other.state = stream.state
    assert_near(torch.from_numpy(np.concatenate([early, other.run(x[4:])])), whole[0])
    assert_near(map_state(torch.from_numpy, other.state), whole[1])


def test_complex_values_are_recorded_whole():
    layer, x = Recurrent(Rotating(), 4), sequence(5, 2, 3)
    seen, (outputs, h) = layer.record(x), layer(x)
    assert_near((seen["real"], seen["complex"][-1]), (outputs, h))


def test_context_compiles_and_gets_its_gradient():
    for rows in (1, 5):
        memory, lengths = sequence(rows, 5, 4), [6, 2, 0, 6, 3][:rows]
        x = sequence(6, rows, 3)
        assert_compiles(Attending(), x, None, lengths, context=(memory,), leaves=[memory])
    with pytest.raises(GatewiseError, match=r"context must be \(batch"):
        Recurrent(Attending())(x, context=(memory[:2],))


def test_a_tuple_in_the_sizes_is_whatever_the_cell_takes():
    class Bare(nn.Module):
        def forward(self, x, memory):
            memory = memory.tanh() + x[:, None]
            return memory.sum(1), memory

    class TwoCells(nn.Module):
        def __init__(self):
            super().__init__()
            self.low, self.high = nn.LSTMCell(3, 4), nn.LSTMCell(4, 5)

        def forward(self, x, state):
            low = self.low(x, state[0])
            return low[0], (low, self.high(low[0], state[1]))

    for cell, sizes, shapes in [
        (Bare(), ((2, 3),), [(2, 2, 3)]),
        (Bare(), torch.Size([2, 3]), [(2, 2, 3)]),
        (TwoCells(), ((4, 4), (5, 5)), [(2, 4), (2, 4), (2, 5), (2, 5)]),
    ]:
        layer, x = Recurrent(cell, sizes), sequence(3, 2, 3)
        assert [each.shape for each in flatten(layer(x, layer(x)[1])[1])] == shapes


class Stabilised(nn.Module):
    """It starts from a learned vector and a number."""

    def __init__(self):
        super().__init__()
        self.h0, self.mix = nn.Parameter(torch.randn(6)), nn.Linear(3, 6)

    def forward(self, x, state=None):
        z = self.mix(x)
        h, top = (self.h0, -3.0) if state is None else state
        return (z + h).tanh(), (z - top).relu() + top


@pytest.mark.parametrize("backend", ["fused", "eager"])
@pytest.mark.parametrize("kind", [Stabilised, lambda: LiquidTimeConstant(3, 6)])
def test_a_row_of_length_zero_has_the_cells_own_start(kind, backend):
    cell, x = kind(), sequence(4, 3, 3)
    layer = Recurrent(cell, backend=backend)
    state = layer(x, lengths=[0, 4, 0])[1]
    h = flatten(state)[0]
    assert torch.equal(h[0], cell.h0.flatten())
    assert (torch.autograd.grad(h[::2].sum(), cell.h0)[0] == 2).all()
    assert_near(layer(x, state)[0][:, 0], layer(x)[0][:, 0])
    assert_near(layer(x, layer(x[:0])[1]), layer(x))


def test_whole_numbers_reach_the_cell_as_they_are():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(5, 4)

        def forward(self, tokens, state=None):
            h, count = state or (0, torch.zeros_like(tokens))
            return (h + self.embed(tokens[:, 0])).tanh(), count + 1

    cell, tokens = Counting(), torch.randint(5, (30, 2, 1))
    layer = Recurrent(cell)
    count = layer(tokens, layer(tokens, lengths=[30, 7])[1])[1][1]
    assert (count.dtype, count.flatten().tolist()) == (torch.int64, [60, 37])
    assert_twins(layer, Recurrent(cell, backend="eager"), tokens, lengths=[30, 7])
