"""The processor that code is generated for."""

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

CACHE_LINE = 16  # floats


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    lanes: int  # floats in a vector register
    registers: int

    @property
    def panel(self) -> int:
        """The columns of a matrix product's register tile."""
        return 2 * self.lanes

    @property
    def tile_rows(self) -> int:
        """The rows of that tile: two accumulators each, and registers to spare for the operands."""
        return 6 if self.registers == 16 else 8

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


@cache
def host() -> Target:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if features.get("avx512f"):
        lanes, registers = 16, 32
    elif triple.startswith("x86_64"):
        lanes, registers = 8 if features.get("avx") else 4, 16
    else:
        lanes, registers = 4, 32
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), lanes, registers)
