"""Divide a pass into stages: generated kernels, and the large matmuls between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from gatewise.backends.plan import make_plan
from gatewise.backends.statements import Outer, Pass, Product, Region, Statement, Sweep
from gatewise.backends.triton.source import KernelSource, Records, write_kernel
from gatewise.graph import Node, Step

ALIGNMENT = 8  # floats: one sector of the GPU's cache
# Inside the kernel, every few rows read all the weights at every step, and the cache feeds only
# so many rows at full speed. Past these, launching a tiled matmul for each step costs less.
MOST_WEIGHTS, ROWS_AT_FULL_SPEED = 1 << 21, 256


@dataclass(frozen=True)
class TritonKernel:
    source: KernelSource
    # Its steps depend on each other or add to the same place, so one program takes them all.
    is_serial: bool


TritonStage = TritonKernel | Product | Outer


class Stages:
    """One pass. `before` and `after` take many steps at once, and between them comes the loop.

    That is either `fused`, one kernel for all steps, or `tiled`, which is run for each step.
    """

    def __init__(self, work: Pass, backward: bool) -> None:
        self.work, self.backward, self.records = work, backward, _records(work)
        self.products = [each for each in work.loop if isinstance(each, Product)]
        self.before, self.tiled, self.after = (
            list(self._split(section)) for section in (work.before, work.loop, work.after)
        )
        loop = [each for each in work.loop if not isinstance(each, Outer)]
        self.fused = TritonKernel(write_kernel(loop, self.records, backward), is_serial=True)

    def is_wide(self, rows: int) -> bool:
        weights = sum(each.node.width * each.depth for each in self.products)
        return weights * max(1, rows / ROWS_AT_FULL_SPEED) > MOST_WEIGHTS

    def _split(self, statements: Sequence[Statement]) -> Iterator[TritonStage]:
        for _, run in groupby(statements, type):
            sweeps = []
            for statement in run:
                if isinstance(statement, Sweep):
                    sweeps.append(statement)
                else:
                    yield statement
            if sweeps:
                adds = any(write.how == "add" for sweep in sweeps for write in sweep.writes)
                yield TritonKernel(
                    write_kernel(sweeps, self.records, self.backward), is_serial=adds
                )


def _records(work: Pass) -> Records:
    sweeps = [each for each in work.statements if isinstance(each, Sweep)]
    totals_at: dict[Region, int] = {}
    size = 0
    for region in (write.place.region for sweep in sweeps for write in sweep.writes):
        if region.buffer == "totals" and region not in totals_at:
            totals_at[region] = size
            size += region.size
    return Records(work.sizes | {"totals": size}, totals_at)


class TritonProgram:
    """A step's passes: forward alone, or both for the gradients of the `wanted` leaves."""

    def __init__(self, step: Step, wanted: frozenset[Node] | None) -> None:
        self.step = step
        self.plan = plan = make_plan(step, wanted, ALIGNMENT)
        self.forward = Stages(plan.forward, backward=False)
        self.backward = Stages(plan.backward, backward=True) if plan.backward else None


lower_step = lru_cache(maxsize=256)(TritonProgram)
