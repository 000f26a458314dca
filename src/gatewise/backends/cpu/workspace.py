"""Reused memory for large arrays, because touching a fresh page costs more than filling it."""

import math
import weakref
from collections import deque

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

MOST_IDLE_BYTES = 256 << 20
MOST_IDLE_BLOCKS = 64
SMALLEST_POOLED = 1 << 14  # floats; the allocator already reuses smaller blocks
CACHE_LINE = 16  # floats

# Blocks come back from finalizers, which may run on any thread in the middle of anything. So there
# is no lock: a block is claimed by removing it, which is atomic.
_idle: dict[int, Floats] = {}


def empty(*shape: int) -> Floats:
    """An uninitialised, aligned array. Its memory is reused only once nothing refers to it."""
    size = math.prod(shape)
    if size < SMALLEST_POOLED:
        return _allocate(size).reshape(shape)
    block = _claim(size)
    # Views keep this array alive, and not the block, since NumPy cannot see through a memoryview.
    array = np.frombuffer(block.data, np.float32, size)
    weakref.finalize(array, _release, block).atexit = False
    return array.reshape(shape)


def zeros(*shape: int) -> Floats:
    array = empty(*shape)
    array.fill(0)
    return array


def address(array: NDArray[np.generic]) -> int:
    return array.__array_interface__["data"][0]


def _allocate(size: int) -> Floats:
    spacious = np.empty(size + CACHE_LINE, np.float32)
    start = -address(spacious) // spacious.itemsize % CACHE_LINE
    return spacious[start : start + size]


def _claim(size: int) -> Floats:
    # The most recently used block is the likeliest to be in the processor's cache.
    for key, block in reversed(_idle.copy().items()):
        if size <= block.size <= 1.5 * size and _idle.pop(key, None) is block:
            return block
    # Rounding up lets batches of slightly different lengths share blocks.
    return _allocate(size + -size % (1 << size.bit_length() - 3))


def _release(block: Floats) -> None:
    if block.nbytes > MOST_IDLE_BYTES:
        return
    _idle[id(block)] = block
    oldest_first = deque(_idle.copy().items())
    held = sum(each.nbytes for _, each in oldest_first)
    while held > MOST_IDLE_BYTES or len(oldest_first) > MOST_IDLE_BLOCKS:
        key, oldest = oldest_first.popleft()
        held -= oldest.nbytes
        _idle.pop(key, None)
