"""The routines that every kernel calls, compiled once for each processor and precision."""

from array import array
from functools import cache, partial

from llvmlite import ir

from gatewise.backends.cpu import packing
from gatewise.backends.cpu.code import Function
from gatewise.backends.cpu.crew import add_crew
from gatewise.backends.cpu.jit import TASK, Library
from gatewise.backends.cpu.matmul import add_products
from gatewise.backends.cpu.target import Target

ROUTINES = ("share", "pack", "narrow", "add_up", "multiply", "accumulate", "pack_and_multiply")


def build_routines(target: Target, bf16: bool) -> ir.Module:
    module = ir.Module()
    add_crew(module, target)
    with Function(module, "pack", target) as pack:
        packing.pack(pack, bf16)
    with Function(module, "add_up", target) as code:
        packing.add_up(code)
    with Function(module, "narrow", target) as code:
        if bf16:
            packing.narrow(code)
    add_products(module, target, bf16, pack)
    return module


class Routines:
    """`table` is the address of the addresses of `ROUTINES`."""

    def __init__(self, target: Target, bf16: bool) -> None:
        self._library = Library(f"routines {bf16}", partial(build_routines, target, bf16), target)
        self._addresses = array("q", map(self._library.address, ROUTINES))
        self.table = self._addresses.buffer_info()[0]
        self.run_crew = TASK(self._library.address("run_crew"))


routines_for = cache(Routines)
