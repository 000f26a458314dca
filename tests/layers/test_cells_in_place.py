"""A cell that changes its arguments in place acts as the same cell written without that."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from twins import Formula, assert_compiles, assert_near, assert_twins, sequence

import gatewise
from gatewise import GatewiseError
from gatewise.cells import CELLS
from gatewise.nn import Recurrent

pytestmark = pytest.mark.filterwarnings("ignore::gatewise.scan.dispatch.FallbackWarning")


class InPlace(nn.Module):
    state_sizes, copies = 4, False

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(4))

    def own(self, *tensors):
        return [each * 1 if self.copies else each for each in tensors]

    def forward(self, x, h, *context):
        x, h, *context = self.own(x, h, *context)
        x += 1
        h *= 0.9
        h += x * self.gain + sum(each.mul_(2) for each in context)
        return h


class Matrix(InPlace):
    state_sizes = ((2, 2),)

    def forward(self, x, h):
        x, h = self.own(x, h)
        h.copy_(0.9 * h + (x * self.gain).view(-1, 2, 2))
        return h.flatten(1), h


class OwnStart(InPlace):
    state_sizes = None

    def forward(self, x, h=None):
        x, h = self.own(x, self.gain.repeat(x.shape[0], 1) if h is None else h)
        h[:, :2] *= 0.5
        return h.add_(x.add_(1))


def layers(kind, **options):
    """The layer, and one whose cell begins with copies."""
    cell = kind()
    twin = deepcopy(cell)
    twin.copies = True
    return Recurrent(cell, **options), Recurrent(twin, backend="eager")


@pytest.mark.parametrize("kind", [InPlace, Matrix, OwnStart])
@pytest.mark.parametrize("options", [{}, {"backend": "eager", "checkpoint": True}])
@pytest.mark.parametrize("steps", [3, 30])
def test_results_and_gradients_are_those_of_a_cell_on_copies(kind, options, steps):
    pair, x = layers(kind, **options), sequence(steps, 3, 4)
    assert_twins(*pair, x)
    assert_twins(*pair, x, lengths=[steps, 2, 0], resets=torch.rand(steps, 3) < 0.2)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_the_callers_tensors_are_left_alone(mode):
    layer, twin = layers(InPlace)
    with mode():
        x, h, memory = given = torch.randn(30, 3, 4), torch.randn(3, 4), torch.randn(3, 4)
        before = deepcopy(given)
        expected = twin(x, h, context=[memory])[0]
        for steps in (30, 5, 5, 1, 1, 1):  # a repeated short call takes a quicker way
            assert_near(layer(x[:steps], h, context=[memory])[0], expected[:steps])
        stream = layer.stream(3, context=[memory])
        streamed = np.stack([stream.step(each) for each in x.numpy()])
        assert_near(torch.tensor(streamed), twin(x, context=[memory])[0].detach())
    assert all(map(torch.equal, given, before))


def test_a_row_of_no_steps_gets_the_start_from_before_the_update():
    layer = Recurrent(OwnStart())
    assert_near(layer(torch.randn(2, 2, 4), lengths=[2, 0])[1][1], layer.cell.gain)


@pytest.mark.parametrize(
    "write",
    [
        lambda h: h.clamp_(-1, 1) if h.abs().max() > 1 else h,
        lambda h: h.data.clamp_(-1, 1),
        lambda h: h.detach().numpy().clip(-1, 1, out=h.detach().numpy()),
    ],
)
def test_a_write_that_begins_late_leaves_earlier_outputs_alone(write):
    class Late(InPlace):
        def forward(self, x, h):
            write(h)
            return h + x

    outputs, _ = Recurrent(Late(), backend="eager")(torch.full((4, 1, 4), 0.75))
    assert outputs[:, 0, 0].tolist() == [0.75, 1.5, 1.75, 1.75]


def test_a_hook_on_a_built_in_cell_may_write_too():
    layer, x = Recurrent(CELLS["gru"](4, 4), backend="eager"), torch.ones(3, 1, 4)
    _, h = layer(x)
    layer(x[:1], h)  # a repeated short call takes a quicker way
    layer.cell.register_forward_pre_hook(lambda cell, given: (given[0].mul_(2), *given[1:]))
    layer(x[:1], h)
    layer(x)
    assert (x == 1).all()


def test_an_own_start_is_found_through_an_op_on_a_list():
    class Listed(OwnStart):
        def forward(self, x, h=None):
            h = self.gain.detach().repeat(len(x), 1) if h is None else h
            torch._foreach_mul_([h], 0.5)
            return h + x

    layer = Recurrent(Listed())
    assert_near(layer(torch.randn(2, 2, 4), lengths=[2, 0])[1][1], layer.cell.gain)


def test_a_context_that_is_only_read_is_shared_and_may_not_begin_to_change():
    class Late(InPlace):
        def forward(self, x, h, memory):
            seen.append(memory.add_(x) if x.sum() > 0 else memory)
            return h + memory

    seen, layer, memory = [], Recurrent(Late(), backend="eager"), torch.ones(1, 4)
    layer(-torch.ones(3, 1, 4), context=[memory])
    assert seen[1].data_ptr() == seen[2].data_ptr() == memory.data_ptr()
    with pytest.raises(GatewiseError, match="changed its context"):
        layer(torch.arange(-4.0, 4).view(2, 1, 4), context=[memory])


@pytest.mark.parametrize("kind", [InPlace, Matrix, OwnStart])
def test_it_exports(kind, tmp_path):
    pytest.importorskip("onnxruntime")
    assert gatewise.export(layers(kind)[0], tmp_path / "m.onnx", input_size=4).error < 1e-5


@pytest.mark.parametrize(
    "formula",
    [
        lambda cell, z, h: torch.zeros_like(h).add_(z).tanh(),
        lambda cell, z, h: cell.input.bias.repeat(len(h), 1).mul_(z).tanh(),
        # No trial step passes this threshold, so there the ones always become zeros.
        lambda cell, z, h: torch.ones_like(h).mul_(z > 9) + z.tanh(),
    ],
)
def test_a_kernel_reads_a_constant_as_it_was_before_an_op_in_place(formula):
    x = sequence(12, 3, 3) * torch.arange(12).view(-1, 1, 1) * 5
    assert_compiles(Formula(formula), x)


def test_a_constant_that_changes_after_its_view_was_read_is_not_compiled():
    def formula(cell, z, h):
        gains = torch.ones(2, 6)
        first = z - gains[0]
        return (first + gains.mul_(3)[1]).tanh()

    cell = Formula(formula)
    assert_twins(Recurrent(cell), Recurrent(cell, backend="eager"), sequence(12, 3, 3))
