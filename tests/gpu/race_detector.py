"""Watch the interpreter's loads and stores for what only a GPU would get wrong.

The interpreter runs each statement to its end and each program in turn, so it never races. On a
GPU, programs run together, and the threads of a program keep step only at barriers.
"""

import numpy as np
import torch
from triton.runtime.interpreter import interpreter_builder as builder

from gatewise.backends.triton import jit


class RaceDetector:
    def __init__(self, monkeypatch):
        self.faults = []
        self._spy(monkeypatch, jit, "launch", self._launch)
        self._spy(monkeypatch, builder, "set_grid_idx", self._next_program)
        self._spy(monkeypatch, builder, "create_barrier", self._barrier)
        self._spy(monkeypatch, builder, "create_masked_load", self._load)
        self._spy(monkeypatch, builder, "create_masked_store", self._store)

    @staticmethod
    def _spy(monkeypatch, owner, name, before):
        original = getattr(owner, name)

        def spied(*args, **kwargs):
            before(*args)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, spied)

    def _launch(self, source, grid, arguments):
        tensors = [arguments[name] for name in source.arguments]
        self.extents = [_extent(each) for each in tensors if torch.is_tensor(each)]
        self.others_read, self.others_wrote, self.read, self.wrote = set(), set(), set(), set()

    def _next_program(self, *_):
        self.others_read |= self.read
        self.others_wrote |= self.wrote
        self.read, self.wrote = set(), set()
        self._barrier()

    def _barrier(self):
        self.recent_loads, self.recent_stores = [], set()

    def _load(self, pointers, mask, *_):
        addresses = self._addresses(pointers, mask)
        self._forbid(addresses, self.others_wrote, "a load of another program's store")
        self._forbid(addresses, self.recent_stores, "a load after a store, with no barrier")
        self.recent_loads.append(addresses)
        self.read.update(addresses)

    def _store(self, pointers, _, mask, *__):
        addresses = self._addresses(pointers, mask)
        for others in (self.others_read, self.others_wrote):
            self._forbid(addresses, others, "a store to what another program uses")
        self._forbid(addresses, self.recent_stores, "two stores, with no barrier")
        if len(set(addresses)) < len(addresses):
            self.faults.append("two threads store to one address")
        # One load of the very same tile is an addition, whose store has to wait for it.
        if addresses in self.recent_loads:
            self.recent_loads.remove(addresses)
        loaded = set().union(*self.recent_loads)
        self._forbid(addresses, loaded, "a store after a load, with no barrier")
        self.recent_stores.update(addresses)
        self.wrote.update(addresses)

    def _addresses(self, pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
        if addresses.size:
            lowest, highest = int(addresses.min()), int(addresses.max())
            if not any(first <= lowest and highest <= last for first, last in self.extents):
                self.faults.append("an address outside every argument")
        return addresses.tolist()

    def _forbid(self, addresses, used, fault):
        if not used.isdisjoint(addresses):
            self.faults.append(fault)


def _extent(tensor):
    reach = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return tensor.data_ptr(), tensor.data_ptr() + reach * tensor.element_size()
