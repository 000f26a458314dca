"""Initial weights and gate biases."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from gatewise.errors import GatewiseError


def _like_torch(weight: Tensor) -> Tensor:
    bound = len(weight) ** -0.5
    return weight.uniform_(-bound, bound)


def _small(weight: Tensor) -> Tensor:
    return weight.uniform_(-0.02, 0.02)


# For one gate's block of the input weights, and of the recurrent weights.
SCHEMES: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "uniform": (_like_torch, _like_torch),
    "orthogonal": (nn.init.xavier_uniform_, nn.init.orthogonal_),
    "xavier": (nn.init.xavier_uniform_, nn.init.xavier_uniform_),
    "small": (_small, _small),
}


@torch.no_grad()
def projections(
    input_size: int, hidden_size: int, gates: int, init: str, hidden_bias: bool = False
) -> tuple[nn.Linear, nn.Linear]:
    """The maps from the input and from the hidden state to all the gates, with zero biases."""
    if init not in SCHEMES:
        raise GatewiseError(f"init must be one of {', '.join(SCHEMES)}, not {init!r}.")
    from_input = nn.Linear(input_size, gates * hidden_size)
    from_hidden = nn.Linear(hidden_size, gates * hidden_size, bias=hidden_bias)
    for linear, fill in zip((from_input, from_hidden), SCHEMES[init], strict=True):
        for block in linear.weight.chunk(gates):
            fill(block)
        if linear.bias is not None:
            linear.bias.zero_()
    return from_input, from_hidden


@torch.no_grad()
def set_gate_biases(
    bias: Tensor, forget_bias: float, chrono: int | None, output_rate: float | None
) -> None:
    """Fill an LSTM's bias, whose blocks are in torch's order: input, forget, candidate, output."""
    input_gate, forget_gate, _, output_gate = bias.chunk(4)
    forget_gate.fill_(forget_bias)
    if chrono is not None:
        if chrono < 2:
            raise GatewiseError(f"chrono is the longest memory in steps, at least 2, not {chrono}.")
        # A forget bias of log(T) gives a memory of about T steps (Tallec and Ollivier, 2018).
        input_gate.copy_(-forget_gate.uniform_(1, chrono - 1).log_())
    if output_rate is not None:
        if not 0 < output_rate < 1:
            raise GatewiseError(f"output_rate must lie between 0 and 1, not {output_rate}.")
        output_gate.fill_(math.log(output_rate / (1 - output_rate)))
