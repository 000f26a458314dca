"""What the rest of a program may do around a call, and between its two passes."""

import threading

import pytest
import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.utils.rnn import pack_sequence
from twins import Formula, assert_near, assert_twins, sequence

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


def test_a_trace_leaves_another_threads_random_numbers_alone():
    def with_a_loader(cell, z, h):
        loader = threading.Thread(target=torch.rand, args=(1,))
        loader.start()
        loader.join()
        return z.tanh()

    layer, x = Recurrent(Formula(with_a_loader), backend="fused"), sequence(3, 2, 3)
    layer(x)
    before = torch.get_rng_state()
    layer(x)
    assert not torch.equal(torch.get_rng_state(), before)
