"""What the rest of a program may do around a call, and between its two passes."""

import gc
import threading
from functools import lru_cache

import pytest
import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_sequence
from twins import Formula, assert_compiles, assert_near, assert_twins, sequence

from gatewise.errors import CompileError
from gatewise.nn import GRU, FallbackWarning, Recurrent, convert
from gatewise.scan.trace import _STOCK_STEPS

BACKENDS = pytest.mark.parametrize("backend", ["auto", "fused"])


def pair(backend):
    theirs = nn.GRU(5, 13)
    ours = convert(theirs)
    ours.backend = backend
    return ours, theirs


def gradients(layer, loss, **options):
    return torch.autograd.grad(loss, list(layer.parameters()), **options)


@BACKENDS
def test_a_gradient_that_torch_keeps_as_zero_without_memory(backend):
    layer = GRU(5, 13, backend=backend)
    for result in layer(sequence(7, 4, 5)):
        found = gradients(layer, result.sgn().sum(), retain_graph=True)
        assert not any(each.any() for each in found)


@BACKENDS
def test_saved_tensors_may_come_back_in_another_layout(backend):
    x, found = sequence(7, 4, 5), []
    for layer in pair(backend):
        with saved_tensors_hooks(lambda t: torch.stack([t, -t], -1), lambda t: t[..., 0]):
            loss = layer(x)[0].square().sum()
        found.append(gradients(layer, loss))
    assert_near(*found)


@BACKENDS
@pytest.mark.parametrize("change", [nn.Module.bfloat16, lambda layer: free(layer.weight_hh_l0)])
def test_weights_that_shrink_before_the_backward_pass_are_not_read(backend, change):
    layer = GRU(5, 13, backend=backend)
    loss = layer(sequence(7, 4, 5))[0].sum()
    change(layer)
    with pytest.raises(
        (CompileError, RuntimeError), match=r"(?i)bfloat16|freed|not allocated|storage"
    ):
        loss.backward()


def free(tensor):
    tensor.untyped_storage().resize_(0)


def test_lengths_may_be_overwritten_before_a_second_derivative():
    layer, lengths = GRU(5, 13), torch.tensor([7, 2, 3, 4])
    loss = layer(sequence(7, 4, 5), lengths=lengths)[0].sum()
    expected = gradients(layer, loss, retain_graph=True)
    lengths.fill_(1)
    assert_near(gradients(layer, loss, create_graph=True), expected)


def test_torchs_default_type_and_device_do_not_matter():
    _STOCK_STEPS.clear()
    (ours, theirs), x = pair("fused"), sequence(7, 4, 5)
    packed = pack_sequence([x[:, 0], x[:3, 1]])
    torch.set_default_dtype(torch.float64)
    try:
        found = ours(x)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_near(found, theirs(x))
    with torch.device("meta"):
        found = ours(packed)
    assert_near(found[0].data, theirs(packed)[0].data)


def test_a_cell_that_catches_the_tracers_refusal_runs_in_the_loop():
    def scaled(cell, z, h):
        try:
            return z.tanh() / z[0, 0].item()
        except Exception:
            return z.tanh()

    cell = Formula(scaled)
    with pytest.warns(FallbackWarning, match="cannot be compiled"):
        assert_twins(Recurrent(cell), Recurrent(cell, backend="eager"), sequence(30, 2, 3))


@pytest.mark.parametrize(
    "formula",
    [
        lambda cell, z: z.tanh(),
        lambda cell, z: z * cell.hidden.bias.exp(),
        lambda cell, z: z * cell.scale,
        lambda cell, z: F.dropout(z) + torch.randn_like(z),
    ],
)
def test_a_trace_leaves_another_threads_random_numbers_alone(formula):
    drawn = []

    def with_a_loader(cell, z, h):
        loader = threading.Thread(target=cell.load)
        loader.start()
        loader.join()
        return formula(cell, z)

    cell = Formula(with_a_loader)
    cell.register_buffer("scale", torch.ones(6))
    # Behind a cache that keeps nothing, the list is not a part of the cell's own state.
    cell.load = lru_cache(maxsize=0)(lambda: drawn.append(torch.rand(()).item()))
    del cell.load.__wrapped__
    layer, x = Recurrent(cell, backend="fused"), sequence(3, 2, 3)
    layer(x)
    layer(x)
    assert len(set(drawn)) == len(drawn) > 2


def reseeding(cell, z, h):
    with torch.random.fork_rng([]):
        torch.manual_seed(3)
        return F.dropout(z)


@pytest.mark.parametrize(
    "formula",
    [
        reseeding,
        lambda cell, z, h: z * z.detach().clone().bernoulli_(),
        lambda cell, z, h: z * torch.randint(2, z.shape, generator=torch.default_generator),
        lambda cell, z, h: z * torch.randint(2, z.shape) / z[0, 0].item(),
    ],
)
def test_other_uses_of_the_generator_give_the_loops_numbers(formula):
    cell = Formula(formula)
    with pytest.warns(FallbackWarning):
        assert_twins(Recurrent(cell), Recurrent(cell, backend="eager"), sequence(12, 2, 3))


def with_flags_in_place(cell, z, h):
    mask, scale = torch.ones_like(z), cell.hidden.bias * 2
    F.dropout(mask, inplace=True)
    F.relu(scale, inplace=True)
    return z * mask * scale


@pytest.mark.parametrize(
    "formula",
    [
        with_flags_in_place,
        lambda cell, z, h: F.dropout(z, 0.3, inplace=True) + torch.dropout_(h + 1, 0.5, True),
        lambda cell, z, h: F.dropout(z.view(-1, 2, 3).mT).flatten(1),
        lambda cell, z, h: F.dropout(z.view(-1, 2, 3).mT.softmax(2)).view(-1, 6),
    ],
)
def test_masks_are_the_loops_in_place_and_in_any_layout(formula):
    assert_compiles(Formula(formula), sequence(4, 2, 3))


@pytest.mark.parametrize("total", [lambda z: z.logsumexp(1, True), lambda z: z.logaddexp(z)])
def test_a_sum_of_masked_logarithms_is_minus_infinity(total):
    cell = Formula(lambda cell, z, h: z.tanh() + total(z - torch.inf).exp())
    x = sequence(2, 2, 3)
    with torch.no_grad():
        assert_near(*(Recurrent(cell, backend=b)(x) for b in ("fused", "eager")))


class Scaled(nn.Module):
    state_sizes = 3

    def forward(self, x, h, extra, context):
        return (x + h + extra).tanh() * context


def test_extra_and_context_together_with_a_context_that_repeats_one_row():
    x, context = sequence(4, 2, 3), torch.randn(3, requires_grad=True).expand(2, 3)
    assert_compiles(
        Scaled(), x, extra=(torch.randn(4, 2, 3),), context=(context,), leaves=[context]
    )


def test_under_autocast_a_cells_type_does_not_depend_on_the_length():
    layer, state = Recurrent(Formula(lambda cell, z, h: z.tanh())), torch.zeros(2, 6)
    layer(sequence(1, 2, 3), state)
    with torch.autocast("cpu"):
        results = [layer(sequence(steps, 2, 3), state) for steps in (1, 1, 2, 30, 2)]
    assert {each.dtype for result in results for each in result} == {torch.float32}


def test_a_hook_on_loading_outlives_the_layer_that_was_converted():
    model, seen = nn.Sequential(nn.GRU(3, 4)), []
    model[0].register_load_state_dict_pre_hook(lambda layer, *_: seen.append(layer))
    convert(model)
    gc.collect()
    model.load_state_dict(model.state_dict())
    assert seen == [model[0]]
