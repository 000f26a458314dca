"""Two cells as a user would write them, and the same for `jax.lax.scan`."""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

SOLVER_STEPS = 6


class LayerNormLSTM(nn.Module):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.state_sizes = hidden_size, hidden_size
        self.input = nn.Linear(input_size, 4 * hidden_size, bias=False)
        self.hidden = nn.Linear(hidden_size, 4 * hidden_size, bias=False)
        self.input_norm = nn.LayerNorm(4 * hidden_size)
        self.hidden_norm = nn.LayerNorm(4 * hidden_size)
        self.cell_norm = nn.LayerNorm(hidden_size)
        # At a gain of 1 the cell is chaotic, and no two roundings of it can be compared.
        nn.init.constant_(self.hidden_norm.weight, 0.25)

    def forward(self, x: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        h, c = state
        gates = self.input_norm(self.input(x)) + self.hidden_norm(self.hidden(h))
        i, f, g, o = gates.chunk(4, dim=1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(self.cell_norm(c)), c

    @staticmethod
    def in_jax(jax: Any, w: dict[str, Any], x: Any) -> tuple[Callable[..., Any], Any]:
        """The step, and its inputs. What needs no state is computed for all steps at once."""
        sigmoid, tanh = jax.nn.sigmoid, jax.numpy.tanh

        def norm(z: Any, name: str) -> Any:
            centred = z - z.mean(-1, keepdims=True)
            scale = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
            return centred * scale * w[f"{name}_norm.weight"] + w[f"{name}_norm.bias"]

        def step(state: Any, drive: Any) -> Any:
            h, c = state
            i, f, g, o = jax.numpy.split(drive + norm(h @ w["hidden.weight"].T, "hidden"), 4, 1)
            c = sigmoid(f) * c + sigmoid(i) * tanh(g)
            h = sigmoid(o) * tanh(norm(c, "cell"))
            return (h, c), h

        return step, norm(x @ w["input.weight"].T, "input")


class LiquidCell(nn.Module):
    """A liquid time-constant cell: every pair of units has a sigmoid, in each step of a solver."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.state_sizes = (hidden_size,)
        self.input = nn.Linear(input_size, hidden_size)
        self.strength, self.middle, self.slope, self.reversal = (
            nn.Parameter(torch.rand(hidden_size, hidden_size)) for _ in range(4)
        )

    def forward(self, x: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        (v,), drive = state, self.input(x)
        for _ in range(SOLVER_STEPS):
            opened = self.strength * torch.sigmoid(self.slope * (v[:, :, None] - self.middle))
            v = (6 * v + (opened * self.reversal).sum(1) + drive) / (7 + opened.sum(1))
        return (v,)

    @staticmethod
    def in_jax(jax: Any, w: dict[str, Any], x: Any) -> tuple[Callable[..., Any], Any]:
        def step(state: Any, drive: Any) -> Any:
            (v,) = state
            for _ in range(SOLVER_STEPS):
                opened = w["strength"] * jax.nn.sigmoid(w["slope"] * (v[:, :, None] - w["middle"]))
                v = (6 * v + (opened * w["reversal"]).sum(1) + drive) / (7 + opened.sum(1))
            return (v,), v

        return step, x @ w["input.weight"].T + w["input.bias"]


class Loop(nn.Module):
    def __init__(self, cell: nn.Module) -> None:
        super().__init__()
        self.cell = cell

    def forward(self, x: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        state = tuple(x.new_zeros(x.shape[1], size) for size in self.cell.state_sizes)
        outputs = []
        for step in x.unbind():
            state = self.cell(step, state)
            outputs.append(state[0])
        return torch.stack(outputs), state


def jax_training_step(cell: nn.Module, x: Tensor, dy: Tensor) -> Callable[[], Any] | None:
    """The output and every gradient, as one compiled function. None where jax is not installed."""
    if not importlib.util.find_spec("jax"):
        return None
    import jax

    def forward(weights: dict[str, Any], x: Any) -> Any:
        step, inputs = cell.in_jax(jax, weights, x)
        state = tuple(jax.numpy.zeros((x.shape[1], size)) for size in cell.state_sizes)
        return jax.lax.scan(step, state, inputs)[1]

    @jax.jit
    def both_passes(weights: dict[str, Any], x: Any, dy: Any) -> Any:
        y, backward = jax.vjp(forward, weights, x)
        return y, backward(dy)

    given = dict(cell.named_parameters()), x, dy
    arrays = jax.tree.map(lambda each: jax.numpy.asarray(each.detach().numpy()), given)
    return lambda: jax.block_until_ready(both_passes(*arrays))
