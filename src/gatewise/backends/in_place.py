"""Update a large state where it lies. A schedule first copies each state aside, to be safe."""

from collections.abc import Sequence

from gatewise.backends.statements import Place, Region, Sweep, Write
from gatewise.graph import Node


def update_in_place(state: Node, copy: Region, sweeps: Sequence[Sweep]) -> None:
    """Read `state` itself and not its `copy`, unless some of it is overwritten before it is read.

    `sweeps` are in order. The copy is then made only if it is on the tape, by a sweep that loads
    the state anyway.
    """
    own = Region(state.name)
    readers = [s for s in sweeps if any(place.region is copy for place in s.reads.values())]
    writer = next(s for s in sweeps if any(w.place.region.buffer == own.buffer for w in s.writes))
    if any(sweeps.index(reader) > sweeps.index(writer) for reader in readers):
        return
    touched = [place for place in writer.reads.values() if place.region is copy]
    if touched:
        touched += [w.place for w in writer.writes if w.place.region.buffer == own.buffer]
    if any(place.through or place.column % writer.width for place in touched):
        return
    for reader in readers:
        for node, place in reader.reads.items():
            if place.region is copy:
                reader.reads[node] = Place(own, place.column, place.through)
    copying = Write(Place(copy), state)
    copier = next(sweep for sweep in sweeps if copying in sweep.writes)
    copier.writes.remove(copying)
    if copy.buffer == "tape":
        next((each for each in readers if state in each.reads), copier).writes.append(copying)
    else:
        copy.size = 0
