"""Reused memory for large arrays, because touching a fresh page costs more than filling it."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Floats
from gatewise.backends.cpu.target import CACHE_LINE

FLOAT_BYTES = 4
MOST_IDLE_BYTES = 256 << 20


def address(array: NDArray[np.generic]) -> int:
    return array.__array_interface__["data"][0]


class _IdleBlocks:
    """Idle blocks by size, each with its first aligned address.

    Blocks come back from finalizers, which may run on any thread in the middle of anything. So
    there is no lock: a block is claimed by popping it, which is atomic.
    """

    def __init__(self) -> None:
        self.idle: defaultdict[int, list[tuple[Floats, int]]] = defaultdict(list)
        self.held = 0

    def claim(self, size: int) -> tuple[Floats, int]:
        # Four sizes to an octave let batches of slightly different lengths share blocks.
        size += CACHE_LINE
        size += -size % (1 << size.bit_length() - 3)
        try:
            block, start = self.idle[size].pop()
        except IndexError:
            block = np.empty(size, np.float32)
            return block, address(block) + -address(block) % (CACHE_LINE * FLOAT_BYTES)
        self.held -= block.nbytes
        return block, start

    def release(self, block: Floats, start: int) -> None:
        if block.nbytes > MOST_IDLE_BYTES:
            return
        if self.held + block.nbytes > MOST_IDLE_BYTES:
            self.idle, self.held = defaultdict(list), 0
        self.held += block.nbytes
        self.idle[block.size].append((block, start))


class Lease:
    """Uninitialised, aligned floats. They are reused only once nothing refers to this object."""

    _pool = _IdleBlocks()
    address = 0

    def __init__(self, *shape: int) -> None:
        self.shape = shape
        self._block, self.address = self._pool.claim(math.prod(shape))

    @property
    def __array_interface__(self) -> dict[str, object]:
        """An array made from a lease keeps it alive, and so does a tensor made from that."""
        return {"shape": self.shape, "typestr": "=f4", "data": (self.address, False), "version": 3}

    def __del__(self) -> None:
        if self.address:
            self._pool.release(self._block, self.address)
