"""`layer.stream()`: step by step equals the whole sequence."""

import numpy as np
import pytest
import torch
from published import LiquidTimeConstant
from twins import assert_near

from gatewise.errors import GatewiseError
from gatewise.nn import LSTM, Recurrent, Stack
from gatewise.scan.state import map_state

LAYERS = {
    "drop-in": lambda: LSTM(3, 6, num_layers=2, dropout=0.5),
    "stack": lambda: Stack("gru", 3, (6, 2)),
    "own start": lambda: Recurrent(LiquidTimeConstant(3, 6)),
    "loop": lambda: Recurrent(LiquidTimeConstant(3, 6), backend="eager"),
}


def streamed(stream, x, *extra):
    steps = zip(x.numpy(), *(each.numpy() for each in extra), strict=True)
    return torch.from_numpy(np.stack([stream.step(*each) for each in steps]))


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_steps_resets_and_saved_states(name):
    layer, x = LAYERS[name](), torch.randn(9, 2, 3)
    stream, other = layer.stream(batch=2), layer.stream(batch=2)
    whole, (_, midway) = layer.eval()(x)[0], layer(x[:4])
    for parameter in layer.parameters():
        parameter.zero_()

    assert_near(streamed(stream, x[:4]), whole[:4])
    other.state = saved = stream.state
    torch.testing.assert_close(saved, map_state(torch.Tensor.numpy, midway))
    assert_near(streamed(other, x[4:]), whole[4:])
    other.state = saved
    assert_near(streamed(other, x[4:]), whole[4:])

    stream.reset([1])
    stream.state = stream.state
    mixed = streamed(stream, torch.stack([x[4:, 0], x[:5, 1]], dim=1))
    assert_near(mixed, torch.stack([whole[4:, 0], whole[:5, 1]], dim=1))
    stream.reset()
    first = stream.run(x[:3].double().numpy())
    middle, last = streamed(stream, x[3:5]), stream.run(np.asfortranarray(x[5:]))
    assert_near(torch.cat([torch.from_numpy(first), middle, torch.from_numpy(last)]), whole)


@torch.no_grad()
def test_extra_inputs_and_single_observations():
    layer = Stack("event-lstm", 3, 6, batch_first=True)
    x, events = torch.randn(5, 3), torch.rand(5, 1)
    whole = layer(x[None], extra=[events[None]])[0][0]
    assert_near(streamed(layer.stream(), x, events), whole)
    assert_near(torch.from_numpy(layer.stream().run(x, events)), whole)


@pytest.mark.parametrize("bad", [[1, np.nan, 3], [np.inf, 2, 3], [1, 2], [[1, 2, 3]] * 2, 1.0])
def test_a_bad_observation_is_refused_and_changes_nothing(bad):
    layer = LAYERS["drop-in"]()
    stream, twin = layer.stream(), layer.stream()
    for each in (stream, twin):
        each.step([1, 2, 3])
    with pytest.raises(GatewiseError):
        stream.step(bad)
    with pytest.raises(GatewiseError):
        stream.run([bad, bad])
    assert np.array_equal(stream.step([3, 2, 1]), twin.step([3, 2, 1]))


def test_a_bidirectional_layer_refuses():
    with pytest.raises(GatewiseError, match="bidirectional"):
        LSTM(3, 6, bidirectional=True).stream()


def test_a_stream_ignores_the_default_device():
    layer, x = Recurrent(torch.nn.GRUCell(3, 4)), np.ones((2, 3), np.float32)
    expected = layer.stream(batch=2).step(x)
    with torch.device("meta"):
        np.testing.assert_array_equal(layer.stream(batch=2).step(x), expected)
