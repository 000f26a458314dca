"""Hold a fast path against its plain twin: outputs, final state and every gradient."""

import torch

from gatewise.nn import Recurrent
from gatewise.scan.state import flatten


def assert_near(got, expected, tolerance=1e-5):
    """Within `tolerance` of the largest expected value."""
    got, expected = flatten(got), flatten(expected)
    scale = max((float(each.detach().abs().max()) for each in expected if each.numel()), default=0)
    torch.testing.assert_close(got, expected, rtol=0, atol=tolerance * scale)


def results_and_gradients(layer, x, *args, leaves=(), **kwargs):
    torch.manual_seed(1)
    results = flatten(layer(x, *args, **kwargs))
    # Equal weights for all outputs would hide a reversed or shifted axis.
    torch.manual_seed(2)
    reals = [torch.view_as_real(each) if each.is_complex() else each for each in results]
    loss = sum((each * torch.randn(each.shape)).sum() for each in reals)
    leaves = [each for each in (x, *leaves, *layer.parameters()) if each.requires_grad]
    return results, torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)


def assert_twins(fast, plain, x, *args, **kwargs):
    got = results_and_gradients(fast, x, *args, **kwargs)
    expected = results_and_gradients(plain, x, *args, **kwargs)
    assert_near(got[0], expected[0])
    assert_near(got[1], expected[1], 1e-4)


def assert_compiles(cell, x, *args, state_sizes=None, options=None, **kwargs):
    fast, plain = (Recurrent(cell, state_sizes, b, **options or {}) for b in ("fused", "eager"))
    assert_twins(fast, plain, x, *args, **kwargs)


def sequence(steps, batch, width):
    return torch.randn(steps, batch, width, requires_grad=True)


class Formula(torch.nn.Module):
    """A cell whose new state is `formula(cell, z, h)`, where z is the usual pre-activation."""

    def __init__(self, formula, input_size=3, hidden_size=6):
        super().__init__()
        self.formula, self.state_sizes = formula, hidden_size
        self.input = torch.nn.Linear(input_size, hidden_size)
        self.hidden = torch.nn.Linear(hidden_size, hidden_size)

    def forward(self, x, h):
        return self.formula(self, self.input(x) + self.hidden(h), h)
