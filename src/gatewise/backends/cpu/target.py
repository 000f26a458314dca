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
    has_bf16: bool = False  # products of bfloat16 at twice the speed

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


@cache
def host() -> Target:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if "windows" in triple:
        triple += "-elf"  # LLVM's loader may abort on Windows' own format of object file
    if features.get("avx512f"):
        lanes, registers = 16, 32
    elif triple.startswith("x86_64"):
        lanes, registers = 8 if features.get("avx") else 4, 16
    else:
        lanes, registers = 4, 32
    has_bf16 = bool(features.get("avx512bf16"))
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), lanes, registers, has_bf16)
