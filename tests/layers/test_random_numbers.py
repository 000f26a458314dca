"""A seed means what it means to torch's layer or to a loop, and other threads keep theirs."""

import threading
from contextlib import nullcontext
from functools import lru_cache

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, parametrize
from twins import (
    Formula,
    assert_compiles,
    assert_near,
    assert_twins,
    results_and_gradients,
    sequence,
)

from gatewise.nn import FallbackWarning, Recurrent, convert
from gatewise.scan.random_state import PrivateDraws

pytestmark = pytest.mark.filterwarnings("ignore::gatewise.scan.FallbackWarning")

DRAWS = {
    "dropout": F.dropout,
    "native dropout": lambda z: torch.native_dropout(z, 0.3, True)[0],
    "rand": lambda z: torch.rand(z.shape),
    "randn_like": torch.randn_like,
    "randint": lambda z: torch.randint(1, 9, z.shape),
    "randint_like": lambda z: torch.randint_like(z, 9),
    "randperm": lambda z: torch.randperm(z.shape[1]),
    "poisson": lambda z: torch.poisson(z.abs(), torch.default_generator),
    "gamma": lambda z: torch.distributions.Gamma(z.exp(), 1.0).sample(),
    "gumbel": F.gumbel_softmax,
    "rrelu": lambda z: F.rrelu(z, training=True),
    "attention": lambda z: F.scaled_dot_product_attention(z, z, z, dropout_p=0.5),
}


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize("name", DRAWS)
def test_private_draws_are_the_next_numbers_and_leave_them_to_be_drawn(name, mode):
    draw, z = DRAWS[name], torch.randn(4, 6)
    with mode():
        with PrivateDraws() as draws:
            found = draw(z), draw(z)
        assert draws.drawn
        assert_near(found, (draw(z), draw(z)), 0)


class Noisy(nn.GRUCell):
    """Another thread draws in the middle of each step, as a data loader might."""

    def __init__(self, draw):
        super().__init__(3, 6)
        self.draw, drawn = draw, []
        # Behind a cache that keeps nothing, the list is not a part of the cell's own state.
        self.load = lru_cache(maxsize=0)(lambda: drawn.append(torch.rand(2).tolist()) or drawn)
        del self.load.__wrapped__

    def forward(self, x, h=None):
        loader = threading.Thread(target=self.load)
        loader.start()
        loader.join()
        return super().forward(x, h) * self.draw(torch.ones(len(x), 6))


@pytest.mark.parametrize("backend", ["auto", "eager"])
@pytest.mark.parametrize("name", ["dropout", "randint"])
def test_no_probe_reset_or_refusal_repeats_another_threads_numbers(name, backend):
    cell, resets = Noisy(DRAWS[name]), torch.eye(12, 2)
    Recurrent(cell, backend=backend)(sequence(12, 2, 3), lengths=[12, 0], resets=resets)
    drawn = list(map(tuple, cell.load()))
    assert len(set(drawn)) == len(drawn) > 4


def test_a_cell_that_compiled_may_begin_to_draw():
    cell, x = Formula(lambda cell, z, h: z.tanh()), sequence(12, 2, 3)
    layer = Recurrent(cell)
    layer(x)
    cell.formula = lambda cell, z, h: z.tanh() * torch.randint(2, z.shape)
    with pytest.warns(FallbackWarning, match="`randint`"):
        assert_twins(layer, Recurrent(cell, backend="eager"), x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_draw_out_of_the_tracers_sight_gives_the_loops_numbers():
    unit = torch.jit.CompilationUnit("def noise(n: int):\n    return torch.rand([n])\n")
    cell = Formula(lambda cell, z, h: z.tanh() * unit.noise(6))
    with pytest.warns(FallbackWarning):
        assert_twins(Recurrent(cell), Recurrent(cell, backend="eager"), sequence(12, 2, 3))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_cell_that_compiled_may_begin_to_draw_out_of_sight():
    unit = torch.jit.CompilationUnit("def noise(n: int):\n    return torch.rand([n])\n")
    cell, x = nn.GRUCell(3, 6), sequence(12, 2, 3)
    layer = Recurrent(cell)
    layer(x)
    cell.register_forward_hook(lambda cell, given, h: h * unit.noise(6))
    with pytest.warns(FallbackWarning, match="draws random numbers"):
        assert_twins(layer, Recurrent(cell, backend="eager"), x)


def test_weights_that_a_trial_step_makes_use_up_their_numbers():
    class Lazy(nn.Module):
        def __init__(self):
            super().__init__()
            self.read = nn.LazyLinear(6)

        def forward(self, x, h=None):
            return F.dropout(self.read(x) + (0 if h is None else h), training=self.training)

    x, cell, h = sequence(12, 2, 3), Lazy(), None
    torch.manual_seed(1)
    expected = torch.stack([h := cell(each, h) for each in x])
    torch.manual_seed(1)
    assert_near(Recurrent(Lazy())(x)[0], expected)


class Thinned(nn.Module):
    def forward(self, weight):
        return weight * torch.randint(2, weight.shape)


PARAMETRIZATIONS = {
    "dropout": lambda *place: parametrize.register_parametrization(*place, nn.Dropout()),
    "randint": lambda *place: parametrize.register_parametrization(*place, Thinned()),
    "spectral norm": parametrizations.spectral_norm,
    "spectral norm by a hook": nn.utils.spectral_norm,
}


def two_calls(layer, x, within=nullcontext):
    """Their results and gradients, the buffers that they leave, and the next random number."""
    found = []
    for _ in range(2):

        def call(x):
            with within():
                return layer(x), torch.rand(1)

        call.parameters = layer.parameters
        found += results_and_gradients(call, x)
    return [*found, list(layer.buffers())]


@pytest.mark.parametrize("steps", [1, 12])
@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "dropout": 0.5, "bias": False}])
@pytest.mark.parametrize("name", PARAMETRIZATIONS)
def test_a_drop_ins_parametrizations_run_as_in_torchs_layer(name, options, steps):
    def make():
        torch.manual_seed(0)
        layer = nn.GRU(5, 13, **options)
        for weight in layer._flat_weights_names[1::2]:
            PARAMETRIZATIONS["dropout" if "bias" in weight else name](layer, weight)
        return layer

    ours, x = convert(make()), sequence(steps, 2, 5)
    for found, expected in zip(two_calls(ours, x), two_calls(make(), x), strict=True):
        assert_near(found, expected, 1e-4)
    if name != "randint":  # which is random in eval mode too
        before = torch.get_rng_state()
        streamed = ours.stream(2).run(x.detach())
        assert torch.equal(before, torch.get_rng_state())
        assert_near(torch.from_numpy(streamed), ours.eval()(x)[0])


class ByHand(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, x):
        h = None
        return torch.stack([h := self.cell(each, h) for each in x]), h


class Elman(nn.Module):
    def __init__(self):
        super().__init__()
        self.read, self.mix = nn.Linear(3, 6), nn.Linear(6, 6)

    def forward(self, x, h=None):
        return (self.read(x) + self.mix(x.new_zeros(len(x), 6) if h is None else h)).tanh()


@pytest.mark.filterwarnings("ignore:checkpoint=True saves no memory within parametrize.cached")
@pytest.mark.parametrize("within", [nullcontext, parametrize.cached])
@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize("name", PARAMETRIZATIONS)
def test_a_cells_parametrizations_run_as_in_a_loop_by_hand(name, checkpoint, within):
    def make():
        torch.manual_seed(0)
        cell = Elman()
        PARAMETRIZATIONS[name](cell.mix, "weight")
        return cell

    x = sequence(12, 6, 3)
    layers = Recurrent(make(), checkpoint=checkpoint), ByHand(make())
    for found, expected in zip(*(two_calls(each, x, within) for each in layers), strict=True):
        assert_near(found, expected, 1e-4)


def test_a_checkpoint_counts_each_batch_once_in_the_running_statistics():
    def make(checkpoint):
        torch.manual_seed(0)
        cell = Formula(lambda cell, z, h: cell.norm(z).tanh())
        cell.norm = nn.BatchNorm1d(6)
        return Recurrent(cell, checkpoint=checkpoint)

    x = sequence(9, 4, 3)
    assert_near(two_calls(make(True), x), two_calls(make(False), x), 0)


class Uneven(nn.GRUCell):
    """It draws a start of its own, hides a given state, drops its input, or several of these."""

    def forward(self, x, h=None):
        x = F.dropout(x) if "input" in self.parts else x
        if h is None:
            h = (torch.randn if "start" in self.parts else torch.zeros)(len(x), 6)
        elif "state" in self.parts:
            h = F.dropout(h)
        return F.dropout(super().forward(x, h), 0.2 if "output" in self.parts else 0)


@pytest.mark.parametrize("parts", ["input", "start", "state", "input start state output"])
def test_a_start_may_draw_other_numbers_than_a_later_step(parts):
    cell, x, resets = Uneven(3, 6), sequence(8, 3, 3), torch.eye(8, 3)
    cell.parts, resets[5, :2] = parts, 1
    assert_twins(Recurrent(cell, backend="fused"), ByHand(cell), x)
    assert_compiles(cell, x, None, [8, 6, 4], resets, options={"bidirectional": True})


def test_a_step_with_a_reset_uses_up_its_masks():
    class Masks(nn.Module):
        def forward(self, x, h=None):
            return x if h is None else F.dropout(x)

    resets = torch.tensor([[0, 1]] * 4)
    masks = Recurrent(Masks(), backend="eager")(torch.ones(4, 2, 64), resets=resets)[0][:, 0]
    assert len(masks.unique(dim=0)) == 4


@pytest.mark.parametrize("name", PARAMETRIZATIONS)
def test_one_rows_reset_leaves_the_weights_of_the_others_alone(name):
    def first_row(resets):
        torch.manual_seed(0)
        cell = Elman()
        PARAMETRIZATIONS[name](cell.mix, "weight")
        return Recurrent(cell)(sequence(4, 2, 3), resets=resets)[0][:, 0], list(cell.buffers())

    assert_near(first_row(torch.tensor([[0, 1]] * 4)), first_row(None))
