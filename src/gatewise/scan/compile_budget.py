"""Let a context of a new shape have a kernel only once the layer has earned back its last one.

The account is kept in steps of the loop on a small batch. Seconds would be nearer the truth, but
then one seed would not always take the same backend, and so would not give the same bits.
"""

from collections.abc import Container
from dataclasses import dataclass, field

import torch

from gatewise.graph import Step
from gatewise.scan.call import Scan
from gatewise.scan.trace import Trace, padded_length

STEPS_TO_COMPILE = 2500
FLOATS_TO_A_STEP = 1 << 14  # a step counts once more for each such amount of context
# What a step earns. A kernel saves half of it, and the loop may be slowed by a tenth.
EARNED_BY_KERNEL, EARNED_BY_LOOP = 0.5, 0.1


@dataclass
class CompileBudget:
    """One layer's account."""

    balance: float = 0
    kernels: set[tuple[Step, bool]] = field(default_factory=set)
    # For each set of axes that those kernels pad, the sizes that they take after padding.
    served: dict[frozenset[int], set[tuple[int, ...]]] = field(default_factory=dict)

    def allows_kernel(self, scan: Scan) -> bool:
        # `torch.utils.checkpoint` makes the call again later, and needs the same backend then.
        may_repeat = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        has_kernel = any(_sizes(scan, axes) in sizes for axes, sizes in self.served.items())
        return has_kernel or may_repeat or self.balance >= 0

    def record_loop(self, scan: Scan) -> None:
        self.balance += EARNED_BY_LOOP * _steps(scan)

    def record_kernel(self, scan: Scan, traced: Trace) -> None:
        self.balance += EARNED_BY_KERNEL * _steps(scan)
        if (kernel := (traced.step, torch.is_grad_enabled())) not in self.kernels:
            self.kernels.add(kernel)
            self.balance -= STEPS_TO_COMPILE
        axes = frozenset(n for n, size in enumerate(_sizes(scan)) if size in traced.padded)
        self.served.setdefault(axes, set()).add(_sizes(scan, axes))


def _sizes(scan: Scan, padded_axes: Container[int] = ()) -> tuple[int, ...]:
    """Of all the context's axes in turn. One row has a kernel of its own, and so has training."""
    sizes = enumerate(size for each in scan.context for size in each.shape[1:])
    kind = len(scan.context[0]) == 1, torch.is_grad_enabled()
    return *(padded_length(size) if n in padded_axes else size for n, size in sizes), *kind


def _steps(scan: Scan) -> float:
    return len(scan.inputs[0]) * (1 + sum(each.numel() for each in scan.context) / FLOATS_TO_A_STEP)
