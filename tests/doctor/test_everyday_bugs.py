"""Slips in the wiring of a model or its loss, and the healthy models that resemble them."""

import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss, poisson_nll_loss

from gatewise import diagnose


class Looped(nn.Module):
    def __init__(self, carried=lambda state: state, read=lambda h: h, finish=lambda y: y):
        super().__init__()
        self.cell, self.head = nn.GRUCell(2, 8), nn.Linear(8, 1)
        self.carried, self.read, self.finish = carried, read, finish

    def forward(self, x):
        h = torch.zeros(len(x), 8)
        for step in x.unbind(1):
            h = self.cell(step, self.carried(h))
        return self.finish(self.head(self.read(h)))


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return torch.randn(24, 8, 2), torch.randn(24, 1)


def problems(*arguments, **keywords):
    return diagnose(*arguments, **keywords).problems


def test_an_unscaled_target_is_named(batch):
    x, y = batch
    for loss in (mse_loss, None):
        (found,) = problems(Looped(), x, loss, target=3000 + 400 * y)
        assert found.code == "unscaled-target"


def test_a_large_target_passes_if_the_model_or_the_loss_scales_it(batch):
    x, y = batch
    target = 3000 + 400 * y
    assert not problems(Looped(finish=lambda y: 3000 + 400 * y), x, mse_loss, target=target)
    assert not problems(Looped(), x, lambda o, t: mse_loss(o, (t - 3000) / 400), target=target)
    assert not problems(Looped(), x, poisson_nll_loss, target=(30 + 4 * y).round())


def test_a_loss_that_broadcasts(batch):
    x, y = batch
    (found,) = problems(Looped(), x, lambda o, t: (o - t).square().mean(), target=y[:, 0])
    assert found.code == "broadcast-loss"
    assert not problems(Looped(), x, lambda o, t: mse_loss(o[:, 0], t), target=y[:, 0])


def test_a_loss_that_works_in_place_leaves_the_target_as_it_was(batch):
    x, y = batch[0], batch[1][:, 0].clone()
    problems(Looped(), x, lambda o, t: o[:, 0].sub_(t).square().mean(), target=y)
    assert y.equal(batch[1][:, 0])


def test_a_loss_that_the_order_hardly_moves_is_no_broadcast(batch):
    class TwoHeads(Looped):
        def forward(self, x):
            return x[:, 0, :1], super().forward(x)

    x, y = batch[0], batch[1][:, 0]
    counts = (25 + 4 * y).round()
    assert not problems(Looped(), x, lambda o, t: poisson_nll_loss(o[:, 0], t), target=counts)
    assert not problems(TwoHeads(), x, lambda o, t: mse_loss(o[1][:, 0], t), target=y)


def test_a_large_target_that_is_learned_passes_without_a_loss(batch):
    model = Looped()
    nn.init.constant_(model.head.bias, 15)
    assert not problems(model, batch[0], target=model(batch[0]).detach() + 1e-3)


@pytest.mark.parametrize(("steps", "chunk"), [(13, 4), (21, 4), (13, 1)])
def test_truncation_with_a_last_chunk_of_one_step(batch, steps, chunk):
    class Truncated(Looped):
        def forward(self, x):
            h, outputs = None, []
            for place, step in enumerate(x.unbind(1)):
                h = self.cell(step, h.detach() if place and not place % chunk else h)
                outputs.append(self.head(h))
            return torch.stack(outputs, dim=1)

    x, y = torch.randn(24, steps, 2), torch.randn(24, steps, 1)
    assert len(problems(Truncated(), x, mse_loss, target=y)) == (chunk == 1)


def test_a_gain_that_starts_at_zero(batch):
    model = Looped()
    model.read = nn.LayerNorm(8)
    nn.init.zeros_(model.read.weight)
    assert not problems(model, batch[0], mse_loss, target=batch[1])


def test_a_detached_state_is_a_problem_in_a_model_that_does_well(batch):
    x, model = batch[0], Looped(carried=torch.Tensor.detach)
    (found,) = problems(model, x, mse_loss, target=model(x).detach() + 1e-3)
    assert "detaching" in found.fix


def test_a_state_that_is_not_passed_on(batch):
    (found,) = problems(Looped(carried=lambda state: None), batch[0])
    assert "not passed" in found.title


def test_a_layer_that_no_gradient_reaches_unless_that_is_meant(batch):
    x, y = batch
    model = Looped(read=torch.Tensor.detach)
    (found,) = problems(model, x, mse_loss, target=y)
    assert "cannot learn" in found.title
    model.cell.requires_grad_(False)
    assert not problems(model, x, mse_loss, target=y)
    model = Looped()
    nn.init.zeros_(model.head.weight)
    assert not problems(model, x, mse_loss, target=y)


def test_a_list_of_arguments(batch):
    class Two(Looped):
        def forward(self, x, shift):
            return super().forward(x) + shift

    assert diagnose(Two(), list(batch)).layers[0].steps == 8
