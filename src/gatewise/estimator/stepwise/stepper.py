"""Call a network on one step, with the state of each of its recurrent layers carried."""

from copy import deepcopy
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor, nn

from gatewise.errors import CompileError
from gatewise.estimator.stepwise.carried import Carried
from gatewise.estimator.stepwise.running import RUNNING_FORMS
from gatewise.nn import Recurrent
from gatewise.scan import Outcome, Scan, intercept
from gatewise.scan.arguments import caller_for
from gatewise.scan.loop import fill_rows, select_rows


def one_step(scan: Scan) -> Outcome:
    """A scan of one step, with no branch on a value, so that it can be traced."""
    if scan.reverse:
        raise CompileError("a bidirectional layer needs the steps to come")
    scan = replace(scan, caller=caller_for(scan.cell))
    (x, *extra), state = (each[0] for each in scan.inputs), scan.state
    if scan.resets is not None:
        # As in the loop, the run that a row discards starts from ones.
        state = tuple(fill_rows(scan.resets[0], int(scan.has_own_start), each) for each in state)
    output, state = scan.step(x, state, *extra)
    if scan.resets is not None and scan.has_own_start:
        first_output, first_state = scan.step(x, None, *extra)
        pairs = zip((first_output, *first_state), (output, *state), strict=True)
        output, *merged = (select_rows(scan.resets[0], first, later) for first, later in pairs)
        state = tuple(merged)
    return output[None], state


class Stepper:
    """It shares the weights of `network`, which is in eval mode."""

    def __init__(self, network: nn.Module) -> None:
        weights = {id(each): each for each in (*network.parameters(), *network.buffers())}
        self.network = deepcopy(network, weights)
        for parent in list(self.network.modules()):
            for name, child in list(parent.named_children()):
                if type(child) in RUNNING_FORMS:
                    setattr(parent, name, RUNNING_FORMS[type(child)](child))
                elif callable(running_form := getattr(child, "running_form", None)):
                    setattr(parent, name, running_form())
        self._names = {module: name for name, module in self.network.named_modules()}
        # Such a layer would start afresh in every call, since it is given no state.
        self._own_start = {m for m in self._names if isinstance(m, Recurrent) and m.has_own_start}
        for layer in self._own_start:
            layer.has_own_start = False

    def __call__(
        self,
        carried: Carried,
        inputs: dict[str, Any],
        restart: Tensor | None = None,
        keep: Tensor | None = None,
    ) -> Any:
        """What the network gives for `inputs`, which hold one step.

        Args:
            restart: (batch,). The rows that forget their past first.
            keep: (batch,). The rows whose new state is kept. By default, all.
        """
        with intercept(partial(self._scan, carried, restart, keep)):
            return self.network(**inputs)

    def _scan(
        self, carried: Carried, restart: Tensor | None, keep: Tensor | None, scan: Scan
    ) -> Outcome:
        if any(each.dtype != torch.float32 for each in scan.state):
            raise CompileError("only a float32 state compiles")
        name, has_own_start = self._names[scan.layer] + scan.suffix, scan.layer in self._own_start
        slots = [carried.take(f"state{n} {name}", *s.shape) for n, s in enumerate(scan.state)]
        old = tuple(slot.value for slot in slots)
        causes = [restart, None if scan.resets is None else scan.resets[0]]
        if has_own_start:
            slots.append(carried.take(f"begun {name}", len(old[0])))
            causes.append(slots[-1].value == 0)
        given = [each for each in causes if each is not None]
        resets = reduce(or_, given)[None] if given else None
        output, state = one_step(
            replace(scan, state=old, resets=resets, has_own_start=has_own_start)
        )
        for slot, new in zip(slots, (*state, torch.ones(len(old[0]))), strict=False):
            slot.value = new if keep is None else select_rows(keep, new, slot.value)
        return output, state
