"""Tell a cell's author whether it compiles, whether the kernel is right, and how fast it is."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gatewise.errors import CompileError, GatewiseError
from gatewise.nn.layer import copy_of
from gatewise.nn.probing import StateSizes, guess_state_sizes
from gatewise.nn.recurrent import Recurrent
from gatewise.scan.random_state import seeded
from gatewise.scan.state import flatten

OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 1e-5, 1e-4
# A kernel rounds differently at every op, which counts for this many roundings of the input.
ROUNDINGS = 20


@dataclass(frozen=True)
class CellReport:
    """Errors are the largest difference from the loop, as a share of the largest value.

    `sensitivity` is how far the loop's own results move when its input is rounded differently.
    A chaotic cell amplifies rounding, so its errors are judged against that.
    """

    name: str
    compiles: bool
    reason: str | None = None
    output_error: float | None = None
    gradient_error: float | None = None
    speedup: float | None = None
    sensitivity: float = 0.0

    @property
    def agrees(self) -> bool:
        if self.output_error is None or self.gradient_error is None:
            return False
        error = max(self.output_error, self.gradient_error)
        close = self.output_error <= OUTPUT_TOLERANCE and self.gradient_error <= GRADIENT_TOLERANCE
        return close or (self.is_chaotic and error <= ROUNDINGS * self.sensitivity)

    @property
    def is_chaotic(self) -> bool:
        return self.sensitivity > OUTPUT_TOLERANCE

    def __str__(self) -> str:
        if not self.compiles:
            return f"{self.name} does not compile, so it runs in the Python loop: {self.reason}"
        speed = f" It trains {self.speedup:.1f} times as fast as the loop." if self.speedup else ""
        chaos = f" Rounding alone moves its results by {self.sensitivity:.0e}."
        return (
            f"{self.name} compiles, and {'agrees' if self.agrees else 'does NOT agree'} with the "
            f"loop (outputs to {self.output_error:.0e}, gradients to {self.gradient_error:.0e})."
            + speed
            + (chaos if self.is_chaotic else "")
        )


def check_cell(
    cell: nn.Module,
    input_size: int | None = None,
    state_sizes: StateSizes = None,
    *,
    extra_sizes: Sequence[int] = (),
    context: Sequence[Tensor] = (),
    steps: int = 50,
    batch: int = 32,
    backend: str | None = None,
    repeats: int = 5,
) -> CellReport:
    """Run a copy of `cell` on the kernel and in the loop, forward and backward, and compare.

    Args:
        cell: As for `Recurrent`. It is checked in its present mode, train or eval.
        input_size: The width of `x`. By default, the cell's attribute of that name.
        state_sizes: As for `Recurrent`.
        extra_sizes: The width of each extra input.
        context: An example, as for `Recurrent`. Its rows take the place of `batch`.
        steps: The length of the random sequences.
        batch: How many of them. A second run gives them unequal lengths and resets.
        backend: The backend to hold against the loop. By default, the kernel for the cell's device.
        repeats: Timed runs of each side, or 0 for none.

    Example:
        >>> check_cell(torch.nn.GRUCell(16, 64)).agrees
        True
    """
    width: Any = input_size or getattr(cell, "input_size", None)
    if width is None:
        raise GatewiseError("Pass input_size, the width of the cell's input.")
    name, cell = type(cell).__name__, copy_of(cell)
    hidden = getattr(cell, "hidden_size", None)
    if state_sizes is None and isinstance(hidden, int) and not context:
        state_sizes = guess_state_sizes(copy_of(cell).cpu(), width, hidden)
    device = next((each.device for each in cell.parameters()), torch.device("cpu"))
    backend = backend or ("triton" if device.type == "cuda" else "fused")
    plain, fast = (Recurrent(cell, state_sizes, each) for each in ("eager", backend))
    if backend == "triton" and device.type != "cuda":
        repeats = 0  # the interpreter's speed says nothing
    with seeded(0, device), torch.enable_grad():
        sizes, batch = (width, *extra_sizes), len(context[0]) if context else batch
        held = [each.detach().requires_grad_(each.is_floating_point()) for each in context]
        inputs = [torch.randn(steps, batch, n).to(device).requires_grad_() for n in sizes]
        ragged = {
            "lengths": torch.randint(steps + 1, (batch,)),
            "resets": torch.rand(steps, batch) < 0.05,
        }
        try:
            errors = [
                _compare(plain, fast, inputs, {**each, "context": held}) for each in ({}, ragged)
            ]
        except CompileError as refusal:
            return CellReport(name, compiles=False, reason=str(refusal))
        timings = [[_time(layer, inputs, held) for layer in (plain, fast)] for _ in range(repeats)]
    speedup = statistics.median(slow / quick for slow, quick in timings) if timings else None
    output_error, gradient_error, sensitivity = torch.tensor(errors).amax(0).tolist()
    return CellReport(name, True, None, output_error, gradient_error, speedup, sensitivity)


def _run(
    layer: Recurrent, inputs: list[Tensor], keywords: dict[str, Any]
) -> tuple[Sequence[Tensor], Sequence[Tensor | None]]:
    with seeded(1, inputs[0].device):
        given = flatten(layer(inputs[0], extra=inputs[1:], **keywords))
    results = [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in given]
    # Equal weights for all outputs would hide a reversed or shifted axis.
    with seeded(2, inputs[0].device):
        weights = [torch.randn(each.shape).to(each) for each in results]
    loss = torch.stack([(y * w).sum() for y, w in zip(results, weights, strict=True)]).sum()
    leaves = [
        each for each in (*inputs, *keywords["context"], *layer.parameters()) if each.requires_grad
    ]
    return results, torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)


def _compare(
    plain: Recurrent, fast: Recurrent, inputs: list[Tensor], keywords: dict[str, Any]
) -> list[float]:
    got, expected = _run(fast, inputs, keywords), _run(plain, inputs, keywords)
    nudged = [each * (1 + torch.finfo().eps * torch.randn_like(each)) for each in inputs]
    sensitivity = max(map(_error, _run(plain, nudged, keywords), expected))
    return [*map(_error, got, expected), sensitivity]


def _error(got: Sequence[Any], expected: Sequence[Any]) -> float:
    ours, theirs = (torch.cat([t.detach().flatten() for t in side]) for side in (got, expected))
    return float((ours - theirs).abs().max() / theirs.abs().max().clamp(min=1e-30))


def _time(layer: Recurrent, inputs: list[Tensor], context: list[Tensor]) -> float:
    began = time.perf_counter()
    layer(inputs[0], extra=inputs[1:], context=context)[0].real.sum().backward()
    if inputs[0].is_cuda:
        torch.cuda.synchronize(inputs[0].device)
    return time.perf_counter() - began
