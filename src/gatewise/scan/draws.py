"""Draw a kernel's random inputs in the loop's order, so that a seed means the same to both."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gatewise.scan.call import Scan
from gatewise.scan.random_state import PrivateDraws

# By a random input's number: the function that gives its values for one step, as (batch, n).
Draws = dict[int, Callable[[], Tensor]]


def random_inputs(scan: Scan, later: Draws, start: Draws, widths: Sequence[int]) -> list[Tensor]:
    """Each is (time, batch, n). `start` is what the cell draws when it is given no state."""
    (steps, rows), device = scan.inputs[0].shape[:2], scan.inputs[0].device
    longest = steps if scan.lengths is None else int(scan.lengths.max())
    starts, continues = [False] * steps, [True] * steps
    if scan.resets is not None and scan.has_own_start and later != start:
        ends = torch.full((rows,), steps, device="cpu") if scan.lengths is None else scan.lengths
        live, resets = torch.arange(steps, device="cpu")[:, None] < ends, scan.resets.cpu()
        starts, continues = (live & resets).any(1).tolist(), (live & ~resets).any(1).tolist()
    drawn: list[dict[int, Tensor]] = [{} for _ in range(steps)]
    for time in range(longest)[:: -1 if scan.reverse else 1]:
        if starts[time] and continues[time]:  # as in `step_with_resets`
            with PrivateDraws() as private:
                drawn[time] = _draw(start)
            drawn[time] |= _draw(later)
            private.spend()
        else:
            drawn[time] = _draw(start if starts[time] else later)
    unread = [torch.ones(rows, width, dtype=torch.float32, device=device) for width in widths]
    return [
        torch.stack([step.get(number, blank) for step in drawn]).float()
        for number, blank in enumerate(unread)
    ]


def _draw(draws: Draws) -> dict[int, Tensor]:
    return {number: draw() for number, draw in draws.items()}
