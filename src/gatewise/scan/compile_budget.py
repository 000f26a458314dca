"""Let a context of a new shape have a kernel only once the layer has earned back its last one.

The account is kept in steps of the loop on a small batch. Seconds would be nearer the truth, but
then one seed would not always take the same backend, and so would not give the same bits.
"""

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
    # The sizes of context that those serve. A padded axis has the length that it is padded to.
    served: set[tuple[int, ...]] = field(default_factory=set)
    padded_axes: set[int] = field(default_factory=set)

    def allows_kernel(self, scan: Scan) -> bool:
        # `torch.utils.checkpoint` makes the call again later, and needs the same backend then.
        may_repeat = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        return self.balance >= 0 or may_repeat or self._rounded_sizes(scan) in self.served

    def record_loop(self, scan: Scan) -> None:
        self.balance += EARNED_BY_LOOP * _steps(scan)

    def record_kernel(self, scan: Scan, traced: Trace) -> None:
        self.balance += EARNED_BY_KERNEL * _steps(scan)
        if (kernel := (traced.step, torch.is_grad_enabled())) not in self.kernels:
            self.kernels.add(kernel)
            self.balance -= STEPS_TO_COMPILE
        self.padded_axes |= {n for n, size in enumerate(_sizes(scan)) if size in traced.padded}
        self.served.add(self._rounded_sizes(scan))

    def _rounded_sizes(self, scan: Scan) -> tuple[int, ...]:
        sizes = enumerate(_sizes(scan))
        return tuple(padded_length(size) if n in self.padded_axes else size for n, size in sizes)


def _sizes(scan: Scan) -> list[int]:
    return [size for each in scan.context for size in each.shape[1:]]


def _steps(scan: Scan) -> float:
    return len(scan.inputs[0]) * (1 + sum(each.numel() for each in scan.context) / FLOATS_TO_A_STEP)
