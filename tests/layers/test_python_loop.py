"""The Python loop: what stands in for padding, and what its checkpoints keep."""

import ctypes
import gc
import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from twins import Formula, assert_near, assert_twins, results_and_gradients, sequence

from gatewise import GatewiseError
from gatewise.nn import Recurrent
from gatewise.scan import loop


class MixingRows(nn.GRUCell):
    def forward(self, x, h, memory):
        return super().forward(x - x.mean(0) + memory.mean(0), h + h.mean(0))


class Transformed(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, **options):
        return [each[0] for each in torch.vmap(lambda x: self.layer(x, **options))(x[None])]


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("lengths", [[2, 0, 4, 3], [0, 0, 0, 0]])
def test_a_transform_puts_the_same_rows_in_the_place_of_padding(lengths):
    layer, lengths = Recurrent(MixingRows(3, 6), 6, backend="eager"), torch.tensor(lengths)
    x, memory = sequence(5, 4, 3), torch.randn(4, 3)
    x.data[torch.arange(5)[:, None] >= lengths] = memory[lengths == 0] = torch.nan
    options = {"lengths": lengths, "resets": torch.rand(5, 4) < 0.3, "context": [memory]}
    found, expected = Transformed(layer)(x, **options), layer(x, **options)
    assert_near(found, expected)
    for outputs, _ in (found, expected):
        gradients = torch.autograd.grad(outputs.sum(), [*layer.parameters()])
        assert all(each.isfinite().all() for each in gradients)


def saved_floats(layer, x):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda _: 0):
        layer(x)
    return sum(sizes)


def test_a_cell_that_seeds_torch_keeps_its_checkpoints():
    def seeding(cell, z, h):
        z = F.dropout(z)
        torch.manual_seed(3)
        return F.dropout(z).tanh()

    cell, x = Formula(seeding), sequence(64, 2, 3)
    ours, plain = (Recurrent(cell, backend="eager", checkpoint=each) for each in (True, False))
    assert saved_floats(ours, x) < saved_floats(plain, x) / 10
    assert_twins(ours, plain, x)


def test_checkpoints_that_cannot_be_kept_are_reported(monkeypatch):
    copies = []
    monkeypatch.setattr(loop, "saved_buffers", copies.append)
    cell = Formula(lambda cell, z, h: z.tanh() / next(cell.count))
    cell.count = itertools.count(1)
    with pytest.warns(UserWarning, match="saves no memory: the cell uses the iterator `count`"):
        Recurrent(cell, backend="eager", checkpoint=True)(sequence(9, 2, 3))
    assert len(copies) == 1


def test_checkpoints_share_one_copy_of_a_buffer_until_it_changes():
    def make(checkpoint):
        def late_change(cell, z, h):
            cell.calls += 1
            if cell.calls == 30:
                cell.table.data.mul_(2)
            return (z * cell.table.sum()).tanh()

        torch.manual_seed(0)
        cell = Formula(late_change)
        cell.calls = 0
        cell.register_buffer("table", torch.full((1009,), 1e-3))
        return Recurrent(cell, backend="eager", checkpoint=checkpoint)

    layer, x = make(True), sequence(64, 2, 3)
    outputs, _ = layer(x)
    tables = [t for t in gc.get_objects() if type(t) is torch.Tensor and t.shape == (1009,)]
    assert outputs.requires_grad
    assert len(tables) == 3
    assert_near(*(results_and_gradients(make(each), x) for each in (True, False)))


class Counting(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.count = count

    def forward(self, x, h):
        self.count[0] += 1
        return x * float(self.count[0])


@pytest.mark.parametrize(
    "make",
    [lambda: torch.zeros(1), lambda: nn.Buffer(torch.zeros(1)), lambda: np.zeros(2**20 + 1)],
)
def test_trial_steps_leave_no_count_behind(make):
    layer, x = Recurrent(Counting(make()), backend="eager"), torch.ones(3, 1, 1)
    layer(x, lengths=[0])
    assert layer.stream().step(np.ones((1, 1))).item() == 1
    assert layer(x)[0].flatten().tolist() == [1, 2, 3]


@pytest.mark.parametrize("kind", [torch.Tensor, nn.Parameter])
def test_trial_steps_leave_no_count_in_a_closures_tensor(kind):
    count = kind(torch.zeros(1))

    class Closing(nn.Module):
        def forward(self, x, h):
            return x * count.data.add_(1)

    outputs, _ = Recurrent(Closing(), backend="eager")(torch.ones(3, 1, 1))
    assert outputs.flatten().tolist() == [1, 2, 3]


def test_a_trial_step_that_would_run_compiled_code_is_refused():
    with pytest.raises(GatewiseError, match="any state in the compiled code of `count`"):
        Recurrent(Counting((ctypes.c_int * 1)()), backend="eager")(torch.ones(3, 1, 1))


def test_a_trial_step_that_would_use_up_an_iterator_is_refused():
    class Drawing(nn.Module):
        count = itertools.count(1)

        def forward(self, x, h):
            return x * next(self.count)

    x = torch.ones(3, 1, 1)
    with pytest.raises(GatewiseError, match="use up an item of the iterator `count`"):
        Recurrent(Drawing(), backend="eager")(x)
    assert Recurrent(Drawing(), 1, backend="eager")(x)[0].flatten().tolist() == [1, 2, 3]
