"""What every recurrent layer offers beside its forward pass."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from gatewise.errors import GatewiseError
from gatewise.scan import BACKENDS, Outcome, Scan, intercept, run_loop, watching
from gatewise.scan.state import State
from gatewise.scan.stream import Stream

AnyModule = TypeVar("AnyModule", bound=nn.Module)
Forward = TypeVar("Forward", bound=Callable[..., Any])


class Layer(nn.Module):
    batch_first: bool
    bidirectional: bool

    def stream(self, batch: int = 1) -> Stream:
        """An object that takes one step at a time, with the weights as they are now."""
        if self.bidirectional:
            raise GatewiseError("A bidirectional layer cannot stream: it needs the steps to come.")
        if batch < 1:
            raise GatewiseError(f"A stream's batch must be at least 1, not {batch}.")
        return Stream(copy_of(self).cpu().eval().requires_grad_(False), batch)

    def record(self, x: Tensor, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Each value that the cell watches, as (time, batch, n). It takes the layer's arguments.

        Padding is zero. With several layers or two directions, names end as torch's weights do:
        "forget", "forget_reverse"; "forget_l0", "forget_l1_reverse".
        """
        recorded: dict[str, Tensor] = {}
        names = {layer: name for name, layer in self._labelled_layers().items()}

        def run_and_record(scan: Scan) -> Outcome:
            outcome, watched = run_watched(scan)
            suffix = names.get(scan.layer, "") + scan.suffix
            recorded.update({name + suffix: value for name, value in watched.items()})
            return outcome

        with intercept(run_and_record):
            self(x, *args, **kwargs)
        return recorded

    def _labelled_layers(self) -> dict[str, nn.Module]:
        return {}


def run_watched(scan: Scan) -> tuple[Outcome, dict[str, Tensor]]:
    """Run the loop with the watched values beside the output, so that they are masked alike."""
    shapes: dict[str, torch.Size] = {}

    def widened(x: Tensor, state: State, *extra: Tensor) -> State:
        with watching() as seen:
            output, new_state = scan.step(x, state, *extra)
        # A value made from the weights alone has no batch.
        by_row = {
            name: value if value.dim() > 1 else value.view(1, -1) for name, value in seen.items()
        }
        values = {"": output} | by_row
        shapes.update({name: value.shape[1:] for name, value in values.items()})
        flat = [value.flatten(1).expand(len(x), -1) for value in values.values()]
        return torch.cat(flat, dim=1), new_state

    nesting = (None,) * len(scan.state)
    outputs, state = run_loop(replace(scan, cell=widened, nesting=nesting, checkpoint=False))
    parts = outputs.split([shape.numel() for shape in shapes.values()], dim=2)
    watched = {
        name: part.unflatten(2, shapes[name]) for name, part in zip(shapes, parts, strict=True)
    }
    return (watched.pop(""), state), watched


def copy_of(module: AnyModule) -> AnyModule:
    """`deepcopy`, which by itself refuses a module that holds a weight made by a hook."""
    held = (value for each in module.modules() for value in vars(each).values())
    made = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    return deepcopy(module, made)


def check_backend(backend: str) -> str:
    if backend not in BACKENDS:
        raise GatewiseError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}.")
    return backend


def outside_torch_compile(forward: Forward) -> Forward:
    """Have `torch.compile` call `forward` as it is, as it does torch's own recurrent layers.

    Decorating with `torch.compiler.disable` directly would add seconds to every import.
    """

    @wraps(forward)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(forward)(*args, **kwargs)
        return forward(*args, **kwargs)

    return cast(Forward, guarded)
