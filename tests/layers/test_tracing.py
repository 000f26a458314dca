"""A trace is never stale or wrong in silence: it follows the cell, or refuses with the reason."""

import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from twins import Formula, assert_compiles, assert_near, assert_twins, sequence

from gatewise.backends.cpu.program import compile_step
from gatewise.cells import LSTM25Cell, LSTMCell
from gatewise.errors import CompileError, GatewiseError
from gatewise.nn import FallbackWarning, Recurrent


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, dy):
        return dy / 2


def counting(cell, z, h):
    cell.steps = getattr(cell, "steps", 0) + 1
    return z / cell.steps


def behind_autograd(cell, z, h):
    z.detach().clamp_(-0.1, 0.1)
    return z.tanh()


def scripted(z):
    return torch.jit.CompilationUnit("def f(z):\n    return z.tanh()\n").f(z)


REFUSED = {
    "branches on a tensor's value": lambda cell, z, h: z if z[:, 0].tolist()[0] > 0 else -z,
    "mixes the rows": lambda cell, z, h: z - z.mean(0),
    "`roll`.*mixes the rows": lambda cell, z, h: z.roll(1, 0),
    r"`sort`.*no rule.*test_tracing.py, line \d+": lambda cell, z, h: z.sort().values,
    "custom autograd.Function": lambda cell, z, h: Halved.apply(z).tanh(),
    "attribute `steps`": counting,
    "out of autograd's sight": behind_autograd,
    "outside torch's view": lambda cell, z, h: scripted(z) * 0.5,
    "only a random mask": lambda cell, z, h: F.linear(z, F.dropout(cell.hidden.weight)).tanh(),
    "draws random numbers": lambda cell, z, h: z * torch.randint(2, z.shape),
    "float64": lambda cell, z, h: z.double().tanh().float(),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_compile_is_named_and_runs_in_the_loop(reason):
    x, cell, twin = sequence(4, 6, 3), Formula(REFUSED[reason]), Formula(REFUSED[reason])
    twin.load_state_dict(cell.state_dict())
    with pytest.raises(CompileError, match=reason):
        Recurrent(cell, backend="fused")(x)
    layer = Recurrent(cell)
    with pytest.warns(FallbackWarning, match=reason):
        assert_twins(layer, Recurrent(twin, backend="eager"), x)
    with warnings.catch_warnings(action="error"):
        layer(x)


SETTINGS = {"gain": 0.3}


def test_changes_to_a_users_cell_take_effect_and_numbers_compile_nothing():
    cell, x = (
        Formula(lambda cell, z, h: z.tanh() * SETTINGS["gain"] + cell.shift),
        sequence(4, 2, 3),
    )
    cell.shift = 0.7
    assert_compiles(cell, x)
    compiled = compile_step.cache_info().misses
    SETTINGS["gain"], cell.shift = 0.9, np.float64(0.1)
    cell.hidden.weight = nn.Parameter(torch.randn(6, 6))
    assert_compiles(cell, sequence(7, 5, 3))
    assert compile_step.cache_info().misses == compiled


def test_changes_to_a_built_in_cell_take_effect():
    cell, x = LSTM25Cell(5, 13), sequence(4, 2, 5)
    fast, plain = Recurrent(cell, backend="fused"), Recurrent(cell, backend="eager")
    changes = [
        lambda: None,
        lambda: setattr(cell, "gain", 0.7),
        lambda: setattr(cell.from_hidden, "weight", nn.Parameter(torch.randn(52, 13))),
        lambda: setattr(cell, "from_input", nn.Linear(5, 52)),
        lambda: cell.from_input.weight.data.mul_(3),
        lambda: cell.from_hidden.register_forward_hook(lambda module, args, result: -result),
    ]
    for change in changes:
        change()
        with torch.no_grad():
            assert_near(fast(x), plain(x))


def test_train_and_eval_take_effect():
    cell = Formula(lambda cell, z, h: F.dropout(z.tanh(), 0.5, cell.training))
    layer, x = Recurrent(cell, backend="fused"), sequence(50, 4, 3)
    dropped = layer(x)[0] == 0
    assert 0.4 < dropped.float().mean() < 0.6
    assert not torch.equal(dropped[0], dropped[1])
    assert (layer.eval()(x)[0] != 0).all()


def test_a_seed_gives_the_loops_masks_to_a_cell_with_its_own_start():
    class Dropping(nn.GRUCell):
        def forward(self, x, h=None):
            return super().forward(F.dropout(x), h)

    assert_compiles(Dropping(3, 6), sequence(8, 4, 3), None, None, torch.rand(8, 4) < 0.3)


def test_a_hook_that_collects_values_sees_every_step():
    cell, seen = LSTMCell(5, 13), []
    cell.register_forward_hook(lambda module, args, result: seen.append(result[0]))
    with pytest.warns(FallbackWarning, match="keeps a tensor"):
        outputs = Recurrent(cell)(sequence(4, 2, 5))[0]
    assert torch.equal(torch.stack(seen[-4:]), outputs)


def test_a_mask_held_for_each_row_and_a_weight_made_by_a_hook_compile():
    cell = Formula(lambda cell, z, h: z.tanh() * cell.mask)
    cell.mask = torch.randn(4, 6, requires_grad=True)
    with pytest.warns(FutureWarning):
        nn.utils.weight_norm(cell.hidden)
    assert_compiles(cell, sequence(5, 4, 3), None, [5, 2, 0, 3], leaves=[cell.mask])


def test_a_matrix_state_runs_in_the_loop():
    class Convolutional(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Conv2d(2, 2, 3, padding=1)

        def forward(self, x, h=None):
            return torch.tanh(x if h is None else x + self.mix(h))

    layer, x = Recurrent(Convolutional()), torch.randn(3, 2, 2, 4, 4)
    with pytest.warns(FallbackWarning, match=r"\(batch, n\)"):
        outputs, h = layer(x, lengths=[3, 1])
    assert_near(h[1], x[0, 1].tanh())
    assert_near(outputs[1, :1], layer.cell(x[1, :1], x[0, :1].tanh()))


def test_a_cell_that_breaks_the_convention_is_told_how():
    x = sequence(4, 2, 3)
    with pytest.raises(GatewiseError, match="same shapes"):
        Recurrent(Formula(lambda cell, z, h: z[:, :2]))(x)
    with pytest.raises(GatewiseError, match="its new state"):
        Recurrent(Formula(lambda cell, z, h: (z, z, z)))(x)
    cell = Formula(lambda cell, z, h: z)
    del cell.state_sizes
    with pytest.raises(GatewiseError, match="pass state_sizes"):
        Recurrent(cell)(x)
