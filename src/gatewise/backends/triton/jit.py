"""From source to a Triton kernel: interpreted, compiled on first use, or compiled ahead of time."""

import hashlib
import linecache
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gatewise.backends.triton.source import WARPS, WEIGHTS, Source

OPTIONS = {
    "num_warps": WARPS,
    # Pipelining would load a step's values before the last step has stored them.
    "num_stages": 1,
    # The backward pass redoes arithmetic and compares it with the forward pass's, to find which
    # value was the largest. Fused differently in the two, they would not be equal.
    "enable_fp_fusion": False,
}


def is_interpreted() -> bool:
    """Whether TRITON_INTERPRET is set."""
    return triton.knobs.runtime.interpret


def launch(source: Source, grid: tuple[int, int], arguments: Mapping[str, Any]) -> None:
    kernel = _load(source.text, is_interpreted(), *_unspecialised(source))
    kernel[grid](*[arguments[name] for name in source.arguments], **OPTIONS)


def compile_ahead(source: Source, capability: int) -> Any:
    """What `launch` would run on a GPU of this compute capability, such as 90. It needs none."""
    kinds = source.arguments
    aligned = [index for index, kind in enumerate(kinds.values()) if kind == WEIGHTS]
    program = ASTSource(
        _load(source.text, is_interpreted(), *_unspecialised(source)),
        signature={name: kind.partition(":")[0] for name, kind in kinds.items()},
        attrs={(index,): [["tt.divisibility", 16]] for index in aligned},
    )
    return triton.compile(program, target=GPUTarget("cuda", capability, 32), options=OPTIONS)


def _unspecialised(source: Source) -> list[str]:
    """Triton would otherwise compile again whenever a stride or an address changed alignment."""
    return [name for name, kind in source.arguments.items() if kind != WEIGHTS]


@lru_cache(maxsize=1024)
def _load(text: str, interpreted: bool, *unspecialised: str) -> Any:
    # Triton reads a kernel's source back through `inspect`.
    path = f"<gatewise kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    namespace = {"tl": tl, "__name__": __name__}
    exec(compile(text, path, "exec"), namespace)
    return triton.jit(namespace["kernel"], do_not_specialize=unspecialised)
