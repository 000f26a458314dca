"""From a batch to one loss and its gradient, whole or in chunks, on one process or several."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from gatewise.errors import GatewiseError
from gatewise.nn import detach_state
from gatewise.train import distributed
from gatewise.train.batches import Batch

Loss = Callable[[Tensor, Tensor], Tensor]


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def batch_loss(model: nn.Module, batch: Batch, loss: Loss, state: Any = None) -> tuple[Tensor, Any]:
    """The weighted mean loss of a batch of tensors, and the state if the model returns one."""
    carried = {"state": state} if batch.continues and state is not None else {}
    result = model(**batch.inputs, **carried)
    output, state = result if isinstance(result, tuple) else (result, None)
    losses = loss(output, batch.target)
    if batch.weight is None:
        return losses.mean(), state
    if losses.ndim == 0:
        raise GatewiseError(
            'with weights or a mask, the loss must give a value for each example: reduction="none".'
        )
    losses, weight = torch.broadcast_tensors(losses, batch.weight.to(losses.dtype))
    total = torch.where(weight > 0, losses * weight, 0.0).sum()
    return total / weight.sum().clamp_min(torch.finfo(weight.dtype).tiny), state


@torch.no_grad()
def mean_loss(model: nn.Module, batches: Iterable[Batch], loss: Loss) -> float:
    """The loss over several batches, as if they were one."""
    total, mass, state = 0.0, 0.0, None
    for batch in batches:
        value, state = batch_loss(model, batch.to(device_of(model)), loss, state)
        total += value.item() * batch.mass
        mass += batch.mass
    return total / mass if mass else float("nan")


class Objective:
    """Computes gradients. It holds the state that a continuing batch starts from."""

    def __init__(self, model: nn.Module, loss: Loss, truncate: int | None) -> None:
        if truncate and "state" not in inspect.signature(model.forward).parameters:
            raise GatewiseError(
                "--truncate needs a model whose forward takes state= and returns (output, state)."
            )
        self.model = distributed.replicated(model)
        self.loss, self.truncate = loss, truncate
        self.state: Any = None

    def backward(self, batch: Batch) -> float:
        """Add this process's gradient to the weights' and return its share of the mean loss."""
        chunks = list(batch.chunks(self.truncate))
        mass = sum(chunk.mass for chunk in chunks) or 1.0
        total = 0.0
        for chunk in chunks:
            mine, my_mass = distributed.shard(chunk)
            value, state = batch_loss(self.model, mine, self.loss, self.state)
            # Processes hold unequal numbers of real steps, and DDP averages them as equals.
            (value * (my_mass / mass * distributed.world_size())).backward()
            total += value.item() * my_mass / mass
            self.state = None if state is None else detach_state(state)
        return total
