"""Gradients that a kernel cannot give: second derivatives, and many gradients at once.

The step's graph runs again as torch ops, and autograd differentiates that. The graph is used, not
the cell, because the cell may have changed since the forward pass and would draw new masks.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from gatewise.graph import Node, Step, walk
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.loop import run_loop
from gatewise.scan.modes import PLAIN_TENSORS, is_observed

Rerun = Callable[[Sequence[Tensor]], Outcome]

SAME_NAME = "add sub mul div maximum abs floor sqrt exp expm1 log log1p sigmoid tanh erf sin cos"


def _from_torch(op: str) -> Callable[..., Tensor]:
    return lambda node, *args: getattr(torch, op)(*args).float()


# (the node, its arguments' values) -> its value, as (batch, width).
RULES: dict[str, Callable[..., Tensor]] = {
    **{op: _from_torch(op) for op in [*SAME_NAME.split(), "lt", "le", "eq", "detach"]},
    "where": lambda node, test, a, b: torch.where(test != 0, a, b),
    "sum": lambda node, x: x.sum(1, keepdim=True),
    "amax": lambda node, x: x.amax(1, keepdim=True),
    "gather": lambda node, x: x[:, node.attrs[0].columns()],
    "scatter_sum": lambda node, x: x[:, node.attrs[0].groups()].sum(2),
    "scatter_amax": lambda node, x: x[:, node.attrs[0].groups()].amax(2),
    "matmul": lambda node, x, weight: (x.unflatten(1, (-1, weight.shape[1])) @ weight.T).flatten(1),
    "slice": lambda node, x: x.narrow(1, node.attrs[0], node.width),
    "expand": lambda node, x: x.expand(-1, node.width),
    "cat": lambda node, *parts: torch.cat(parts, dim=1),
}


def needs_replay(upstream: Sequence[Tensor | None]) -> bool:
    """Whether this backward pass is differentiated, traced, or given unusual gradients."""
    return torch.is_grad_enabled() or is_observed() or any(map(_is_unusual, upstream))


def _is_unusual(gradient: Tensor | None) -> bool:
    return gradient is not None and (
        type(gradient) not in PLAIN_TENSORS or torch._C._functorch.is_legacy_batchedtensor(gradient)
    )


def replayed_gradients(
    step: Step,
    tensors: Sequence[Tensor],
    lengths: Tensor | None,
    reverse: bool,
    upstream: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The gradient of each of `tensors`, which are the values of the step's leaves.

    `upstream` has the gradients of the output, with time first, and of the final state.
    """

    def run(leaves: Sequence[Tensor]) -> Outcome:
        return _run(step, dict(zip(step.leaves, leaves, strict=True)), lengths, reverse)

    return gradients_through(run, tensors, upstream)


def gradients_through(
    run: Rerun, tensors: Sequence[Tensor], upstream: Sequence[Tensor | None]
) -> list[Tensor | None]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(tensors[0].device.type, enabled=False):
        # Aliases, so that a tensor which was computed from another gets only its own share.
        leaves = [each.view_as(each) for each in tensors]
        output, state = run(leaves)
        pairs = zip((output, *state), upstream, strict=True)
        reached = [
            (y.reshape(dy.shape), dy) for y, dy in pairs if dy is not None and y.requires_grad
        ]
        if not reached:
            return [None] * len(leaves)
        results, seeds = zip(*reached, strict=True)
        wanted = [each for each in leaves if each.requires_grad]
        found = iter(
            torch.autograd.grad(
                results, wanted, seeds, create_graph=create_graph, allow_unused=True
            )
        )
    return [next(found) if each.requires_grad else None for each in leaves]


def _run(step: Step, given: dict[Node, Tensor], lengths: Tensor | None, reverse: bool) -> Outcome:
    inputs = tuple(given[leaf] for leaf in step.inputs)
    state = tuple(given[leaf].reshape(-1, leaf.width) for leaf in step.states)
    order, rows = walk(step.results), inputs[0].shape[1]
    fixed = {n: given[n] if n.op == "matrix" else given[n].expand(rows, -1) for n in step.operands}
    for node in order:
        if node.op == "const":
            fixed[node] = torch.full((rows, node.width), node.attrs[0], device=inputs[0].device)

    def cell(x: Tensor, state: tuple[Tensor, ...], *extra: Tensor) -> Outcome:
        values = fixed | dict(zip((*step.inputs, *step.states), (x, *extra, *state), strict=True))
        for node in order:
            if node not in values:
                values[node] = RULES[node.op](node, *(values[arg] for arg in node.args))
        return values[step.output], tuple(values[node] for node in step.new_states)

    return run_loop(Scan(nn.Module(), "", cell, inputs, state, state, lengths, reverse=reverse))
