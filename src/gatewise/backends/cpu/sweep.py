"""Generate the function that runs one sweep over the rows of a step."""

from typing import NamedTuple

from gatewise.backends.cpu.code import Function, Number, Pointer
from gatewise.backends.cpu.header import buffer_at, position_of
from gatewise.backends.cpu.row import RowWriter
from gatewise.backends.cpu.tile import TileWriter
from gatewise.backends.statements import RECORDS, Pass, Region, Sweep


class StepFrame(NamedTuple):
    """The active rows of one part, at one step."""

    # The records of the first of them.
    step: Pointer
    block: Pointer
    tape: Pointer
    totals: Pointer

    rows: Pointer  # their numbers in the batch
    time: Number
    next_time: Number
    kernel: Pointer  # its arguments


def locations(work: Pass, sweep: Sweep) -> list[int]:
    """For each region, its offset in a record or its buffer's position among the arguments."""
    return [
        region.offset if region.buffer in RECORDS else position_of(work, region.buffer)
        for region in sweep.regions
    ]


def write_sweep(code: Function, work: Pass, sweep: Sweep, moves: bool) -> None:
    """Rows `begin` to `end`. It is given a frame's address, and its `locations` if it `moves`."""
    frame = code.arguments.pointer(0).fields(StepFrame)
    starts, ahead = {}, {}
    strides: dict[Region, Number] = {}
    for n, (region, fixed) in enumerate(zip(sweep.regions, locations(work, sweep), strict=True)):
        location = code.arguments[1 + n] if moves else fixed
        if region.buffer in RECORDS:
            starts[region] = getattr(frame, region.buffer) + location
            strides[region] = 0 if region.buffer == "totals" else work.sizes[region.buffer]
            continue
        starts[region], own = buffer_at(frame.kernel, location, region.kind)
        strides[region] = own[-2] if len(own) > 1 else 0
        if len(own) == 3:
            starts[region] += frame.time * own[0]
            ahead[region] = (frame.next_time - frame.time) * own[0]
    with code.loop(code.begin, code.end) as index:
        row = frame.rows[index]
        bases = {
            region: start + (index if region.buffer in RECORDS else row) * strides[region]
            for region, start in starts.items()
        }
        writer = TileWriter if len(sweep.shape) > 1 else RowWriter
        writer(code, sweep, bases, ahead).write()
