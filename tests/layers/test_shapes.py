"""Cells with a matrix in each row compile to loops, whose code does not grow with the matrix."""

import itertools

import numpy as np
import pytest
import torch
from published import SynapticLiquid
from twins import Formula, assert_compiles, assert_near, sequence

from gatewise.backends.cpu.kernel import build_kernel
from gatewise.backends.cpu.target import host
from gatewise.backends.plan import make_plan
from gatewise.graph import walk
from gatewise.graph.column_map import ColumnMap
from gatewise.nn import GRU, Recurrent
from gatewise.scan import intercept, run_loop, trace


def step_of(cell):
    steps = []
    with intercept(lambda scan: steps.append(trace(scan).step) or run_loop(scan)):
        Recurrent(cell)(sequence(1, 2, 3))
    return steps[0]


def grouped(cell, z, h):
    """One small matrix for every group of columns, along either axis."""
    weight = cell.hidden.weight[:4, :4]
    rows = (z.view(-1, 6, 4) @ weight).tanh()
    return (rows + (weight @ h.view(-1, 4, 6)).mT).flatten(1)


def crossed(cell, z, h):
    """Broadcasts in shapes that no single nest of loops can follow."""
    first = (z[:, :6, None] * h[:, None, :4]).flatten(1)
    second = (z[:, 6:10, None] + h[:, None, 4:10]).flatten(1)
    mixed = (first + second).tanh()
    return (mixed.view(-1, 3, 8).softmax(1) + mixed.view(-1, 3, 8).amax(2, True)).flatten(1)


def in_pieces(cell, z, h):
    """Slices and joins on both sides of a broadcast and of a reduction."""
    a, b = z.view(-1, 4, 6).chunk(2, 2)
    outer = (a[..., None] * b.flip(2)[..., None, :]).flatten(1)
    joined = torch.cat([outer[:, 5:17], h[:, ::2]], 1).view(-1, 2, 4, 3)
    return torch.cat(
        [joined.sum((1, 3)), joined.mean(2).flatten(1)[:, 1:], outer[:, :15]], 1
    ).tanh()


@pytest.mark.parametrize("formula", [grouped, crossed, in_pieces])
def test_shapes_within_a_row(formula):
    assert_compiles(Formula(formula, 3, 24), sequence(4, 7, 3), None, [4, 1, 0, 2, 4, 3, 3])


def test_a_decoder_may_call_a_whole_layer_for_one_step():
    def formula(cell, z, h):
        output, (first, second) = cell.lstm(z[:, None], (h.view(-1, 2, 3).transpose(0, 1),) * 2)
        carried = torch.cat([*first], 1) + second.transpose(0, 1).flatten(1)
        return cell.gru(output.transpose(0, 1), carried[None])[1][0]

    cell = Formula(formula)
    cell.lstm = torch.nn.LSTM(6, 3, 2, bias=False, batch_first=True, dropout=0.3)
    cell.gru = GRU(3, 6)
    assert_compiles(cell, sequence(4, 5, 3))


def test_shapes_have_second_derivatives():
    cell, x = Formula(lambda *a: grouped(*a) + crossed(*a), 3, 24), sequence(3, 2, 3)
    found = []
    for backend in ("fused", "eager"):
        loss = Recurrent(cell, backend=backend)(x)[0].square().sum()
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), x))
    assert_near(*found, 1e-4)


def test_a_solver_over_all_pairs_of_units():
    assert_compiles(SynapticLiquid(3, 19, solver_steps=5), sequence(5, 19, 3))


def test_the_graph_does_not_grow_with_the_matrix_and_the_tape_never_holds_it():
    small, large = (step_of(SynapticLiquid(3, n)) for n in (8, 128))
    assert len(walk(small.results)) == len(walk(large.results))
    assert make_plan(large, large.leaves, 16).forward.sizes["tape"] < 128 * 128 / 2


def test_further_solver_steps_add_no_functions():
    def functions(solver_steps):
        step = step_of(SynapticLiquid(3, 8, solver_steps))
        plan = make_plan(step, step.leaves, 16)
        return len(build_kernel(plan.backward, True, host()).functions)

    assert functions(5) == functions(11)


def test_every_view_of_an_array_is_recognised():
    whole = np.arange(120).reshape(2, 3, 4, 5)
    picks = [slice(None), slice(None, None, -1), slice(1, None, 2)]
    for order, *index in itertools.product(itertools.permutations(range(4)), picks, picks):
        view = whole.transpose(order)[tuple(index)]
        columns = np.broadcast_to(view[:, None], (len(view), 2, *view.shape[1:])).ravel()
        assert (ColumnMap.matching(columns).columns() == columns).all()
    assert ColumnMap.matching(np.array([0, 1, 3, 4, 5, 7])) is None
    assert ColumnMap.matching(np.array([0, 1, 2, 1, 2, 3])) is None
