"""The drop-in's short way to its kernels, held against the way through scans."""

import pytest
import torch
from twins import assert_near

import gatewise.nn
from gatewise.nn.direct import infer_directly
from gatewise.scan.state import map_state


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        ("GRU", {"num_layers": 3, "bias": False}),
        ("RNN", {"nonlinearity": "relu", "bidirectional": True}),
    ],
)
@torch.no_grad()
def test_it_gives_the_same_bits_and_leaves_the_given_state_alone(kind, options):
    layer = getattr(gatewise.nn, kind)(5, 13, backend="fused", **options)
    state = None
    for x in torch.randn(2, 7, 4, 5):
        expected = layer(x, state)
        given = None if state is None else map_state(torch.clone, state)
        found = infer_directly(layer, x, given)
        assert_near(found, expected, 0)
        assert found[0].stride() == expected[0].stride()
        if state is not None:
            assert_near(given, state, 0)
        state = expected[1]


@torch.no_grad()
def test_it_sees_new_weights_and_declines_what_it_cannot_read():
    layer, x = gatewise.nn.GRU(5, 13), torch.randn(20, 4, 5)
    first = layer(x)[0]
    layer.weight_hh_l0.mul_(2)
    assert not torch.equal(layer(x)[0], first)
    assert_near(layer(x), torch.nn.GRU.forward(layer, x))
    for unusual in (x.double(), x[:, ::2], x[..., :4].contiguous(), x[:0], x[0]):
        assert infer_directly(layer, unusual, None) is None
    assert infer_directly(layer, x, torch.zeros(1, 3, 13)) is None
    layer.weight_hh_l0 = torch.nn.Parameter(torch.zeros(39, 12))
    assert infer_directly(layer, x, None) is None
