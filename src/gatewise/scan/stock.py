"""The equations of torch's own recurrent layers, with their gates named."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import linear

from gatewise.scan.state import State
from gatewise.scan.watch import watch

Bias = Tensor | None


def _dropped(h: Tensor, mask: Tensor | None) -> Tensor:
    """Recurrent dropout hides units from the gates. The state that is carried keeps them."""
    return h if mask is None else h * mask


def lstm(
    x: Tensor,
    state: tuple[Tensor, Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Bias = None,
    b_hh: Bias = None,
    w_hr: Tensor | None = None,
    mask: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    h, c = state
    i, f, g, o = (linear(x, w_ih, b_ih) + linear(_dropped(h, mask), w_hh, b_hh)).chunk(4, dim=-1)
    i = watch("input", i.sigmoid())
    f = watch("forget", f.sigmoid())
    o = watch("output", o.sigmoid())
    c = watch("cell", f * c + i * watch("candidate", g.tanh()))
    h = o * c.tanh()
    return (h if w_hr is None else linear(h, w_hr)), c


def gru(
    x: Tensor,
    h: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Bias = None,
    b_hh: Bias = None,
    mask: Tensor | None = None,
) -> Tensor:
    x_r, x_z, x_n = linear(x, w_ih, b_ih).chunk(3, dim=-1)
    h_r, h_z, h_n = linear(_dropped(h, mask), w_hh, b_hh).chunk(3, dim=-1)
    r = watch("reset", torch.sigmoid(x_r + h_r))
    z = watch("update", torch.sigmoid(x_z + h_z))
    n = watch("candidate", torch.tanh(x_n + r * h_n))
    return n + z * (h - n)


def rnn_tanh(
    x: Tensor,
    h: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Bias = None,
    b_hh: Bias = None,
    mask: Tensor | None = None,
) -> Tensor:
    return watch(
        "candidate", torch.tanh(linear(x, w_ih, b_ih) + linear(_dropped(h, mask), w_hh, b_hh))
    )


def rnn_relu(
    x: Tensor,
    h: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Bias = None,
    b_hh: Bias = None,
    mask: Tensor | None = None,
) -> Tensor:
    return watch(
        "activation", torch.relu(linear(x, w_ih, b_ih) + linear(_dropped(h, mask), w_hh, b_hh))
    )


# By the `mode` of a torch layer.
EQUATIONS: dict[str, Callable[..., State]] = {
    "LSTM": lstm,
    "GRU": gru,
    "RNN_TANH": rnn_tanh,
    "RNN_RELU": rnn_relu,
}


class StockMode(NamedTuple):
    """One kind of torch layer: its sizes, and torch's ops for a sequence and for a step."""

    gates: int
    states: int
    layer_op: Callable[..., tuple[Tensor, ...]]
    cell_op: Callable[..., State]


MODES = {
    "LSTM": StockMode(4, 2, torch.lstm, torch.lstm_cell),
    "GRU": StockMode(3, 1, torch.gru, torch.gru_cell),
    "RNN_TANH": StockMode(1, 1, torch.rnn_tanh, torch.rnn_tanh_cell),
    "RNN_RELU": StockMode(1, 1, torch.rnn_relu, torch.rnn_relu_cell),
}


@dataclass(slots=True)
class StockCell:
    """One layer and direction of a torch layer. Its equations are fixed, so its trace is too."""

    mode: str
    weights: tuple[Tensor | None, ...]

    @classmethod
    def of(cls, mode: str, weights: Sequence[Tensor], has_biases: bool) -> Self:
        """From torch's list of weights, which leaves no place for biases that are absent."""
        return cls(mode, tuple(weights) if has_biases else (*weights[:2], None, None, *weights[2:]))

    def __call__(self, x: Tensor, state: State, mask: Tensor | None = None) -> State:
        return EQUATIONS[self.mode](x, state, *self.weights, mask=mask)
