"""Run a scan, and keep the values that its cell watches.

The cell's output is widened to hold them, so a kernel writes them as it would any output.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gatewise.scan.call import Outcome, Scan
from gatewise.scan.dispatch import run_quietly
from gatewise.scan.state import State, flatten
from gatewise.scan.stock import StockCell
from gatewise.scan.watch import watching

# The shape without the batch, and the type, of each value. The output comes first, named "".
RecordedLayout = dict[str, tuple[torch.Size, torch.dtype]]


def run_recorded(scan: Scan) -> tuple[Outcome, dict[str, Tensor]]:
    columns: RecordedLayout = {}
    cell: Callable[..., State] = partial(_widened_step, scan, columns)
    nesting: State = (None,) * len(scan.state)
    if isinstance(scan.cell, StockCell):
        # Its trace is kept between calls, so only a real step fills in the columns.
        x, *extra = (each.new_ones(each.shape[1:]) for each in scan.inputs)
        cell(x, scan.state, *extra)
        cell, nesting = _WidenedStockCell(scan.cell.mode, scan.cell.weights), scan.nesting
    wide = replace(scan, cell=cell, nesting=nesting, checkpoint=False, batch_first=False)
    outputs, state = run_quietly(wide)
    parts = outputs.split([shape.numel() for shape, _ in columns.values()], dim=2)
    watched = {}
    for (name, (shape, dtype)), part in zip(columns.items(), parts, strict=True):
        part = part if dtype.is_complex else part.real
        watched[name] = part.unflatten(2, shape).to(dtype)
    return (watched.pop(""), state), watched


def _widened_step(
    scan: Scan, columns: RecordedLayout, x: Tensor, state: State, *others: Tensor
) -> Outcome:
    count = len(scan.inputs) - 1
    with watching() as seen:
        output, new_state = replace(scan, context=others[count:]).step(x, state, *others[:count])
    # A value made from the weights alone has no batch.
    values = {name: each if each.dim() > 1 else each.view(1, -1) for name, each in seen.items()}
    values = {"": output} | values
    columns.update({name: (each.shape[1:], each.dtype) for name, each in values.items()})
    flat = [each.flatten(1).expand(x.shape[0], -1) for each in values.values()]
    return torch.cat(flat, dim=1), new_state


class _WidenedStockCell(StockCell):
    def __call__(self, x: Tensor, state: State, mask: Tensor | None = None) -> State:
        with watching() as seen:
            state = super().__call__(x, state, mask)
        return torch.cat([flatten(state)[0], *seen.values()], dim=1), state
