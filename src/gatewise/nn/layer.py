"""What every recurrent layer offers beside its forward pass."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gatewise.errors import GatewiseError
from gatewise.scan import BACKENDS, Outcome, Scan, intercept
from gatewise.scan.recording import run_recorded
from gatewise.scan.state import flatten
from gatewise.scan.stream import Stream

AnyModule = TypeVar("AnyModule", bound=nn.Module)
AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])


class Layer(nn.Module):
    batch_first: bool
    bidirectional: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._mark_as_leaf()

    def _mark_as_leaf(self) -> None:
        """`torch.fx` cannot trace a loop over steps. It keeps whole the modules from torch.nn."""
        vars(self)["__module__"] = "torch.nn"

    def stream(self, batch: int = 1, context: Sequence[Tensor] = ()) -> Stream:
        """An object that takes one step at a time, with the weights as they are now.

        Any `context` is copied, and holds for the life of the stream.
        """
        if self.bidirectional:
            raise GatewiseError("A bidirectional layer cannot stream: it needs the steps to come.")
        if batch < 1:
            raise GatewiseError(f"A stream's batch must be at least 1, not {batch}.")
        held = [torch.as_tensor(each).detach().cpu().clone() for each in context]
        # Eval mode comes first, since moving a torch layer runs its parametrizations.
        return Stream(copy_of(self).eval().cpu().requires_grad_(False), batch, held)

    def record(self, x: Tensor, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Each value that the cell watches, as (time, batch, n). It takes the layer's arguments.

        Padding is zero. With several layers or two directions, names end as torch's weights do:
        "forget", "forget_reverse"; "forget_l0", "forget_l1_reverse".
        """
        recorded: dict[str, Tensor] = {}
        names = {layer: name for name, layer in self._labelled_layers().items()}

        def run_and_record(scan: Scan) -> Outcome:
            outcome, watched = run_recorded(scan)
            suffix = names.get(scan.layer, "") + scan.suffix
            recorded.update({name + suffix: value for name, value in watched.items()})
            return outcome

        with intercept(run_and_record):
            self(x, *args, **kwargs)
        return recorded

    def _labelled_layers(self) -> dict[str, nn.Module]:
        return {}


def copy_of(module: AnyModule) -> AnyModule:
    """`deepcopy`, which by itself refuses a module that holds a weight that was computed."""
    held = flatten([list(vars(each).values()) for each in module.modules()])
    made = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    return deepcopy(module, made)


def check_backend(backend: str) -> str:
    if backend not in BACKENDS:
        raise GatewiseError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}.")
    return backend


def runs_while_compiling(function: AnyFunction) -> AnyFunction:
    """`torch.compiler.assume_constant_result`, which would add seconds to every import."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@runs_while_compiling
def may_break_graph() -> bool:
    """Whether `torch.compile` may call the layer as it is, as it does torch's own.

    That keeps the kernel. Where one whole graph is required, it gets torch's op or the loop.
    """
    from torch._dynamo.symbolic_convert import InstructionTranslator

    translator = InstructionTranslator.current_tx()
    whole = translator.one_graph or translator.error_on_graph_break or torch.compiler.is_exporting()
    return not whole
