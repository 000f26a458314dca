"""Derivatives beyond one backward pass, through the kernel and against the loop."""

import pytest
import torch
import torch.nn.functional as F
from published import LiquidTimeConstant
from twins import Formula, assert_near, sequence

from gatewise.cells import LayerNormLSTMCell
from gatewise.graph.nodes import ELEMENTWISE, REDUCTIONS
from gatewise.nn import LSTM, Recurrent
from gatewise.scan.replay import RULES
from gatewise.scan.state import flatten

LAYERS = {
    "drop-in": lambda b: LSTM(3, 6, 2, bidirectional=True, backend=b),
    "norms": lambda b: Recurrent(LayerNormLSTMCell(3, 6), backend=b, checkpoint=True),
    "own start": lambda b: Recurrent(LiquidTimeConstant(3, 6), backend=b, batch_first=True),
    "dropout": lambda b: Recurrent(Formula(lambda cell, z, h: F.dropout(z.tanh())), backend=b),
}


def on_both(name, measure):
    results = []
    for backend in ("fused", "eager"):
        torch.manual_seed(0)
        results.append(measure(LAYERS[name](backend), sequence(4, 4, 3)))
    assert_near(*results, 1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_a_gradient_penalty_over_two_chunks(name):
    def penalised(layer, x):
        first, state = layer(x, lengths=[4, 2, 1, 3])
        loss = sum(each.sin().sum() for each in flatten((first, layer(x.cos(), state))))
        leaves = [x, *layer.parameters()]
        slopes = torch.autograd.grad(loss, leaves, create_graph=True)
        penalty = sum(each.square().sum() for each in slopes)
        return slopes, torch.autograd.grad(loss + penalty, leaves)

    on_both(name, penalised)


@pytest.mark.parametrize("name", ["drop-in", "own start"])
def test_many_gradients_at_once(name):
    def derivatives(layer, x):
        def last(x):
            return layer(x)[0][-1, 0]

        y, functional = last(x), torch.autograd.functional
        mapped = torch.vmap(lambda dy: torch.autograd.grad(y, x, dy))(torch.eye(len(y)))
        hessian = functional.hessian(lambda x: last(x).square().sum(), x, vectorize=True)
        return mapped, functional.jacobian(last, x, vectorize=True), hessian

    on_both(name, derivatives)


def test_every_op_of_a_cell_can_be_replayed():
    assert RULES.keys() >= ELEMENTWISE | REDUCTIONS
