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

from gatewise.backends.triton.source import NUMBER, WARPS, WEIGHTS, KernelSource
from gatewise.errors import CompileError

OPTIONS = {
    "num_warps": WARPS,
    # Pipelining would load a step's values before the last step has stored them.
    "num_stages": 1,
    # Left to itself, the assembler saves registers by waiting for the weights two loads at a time.
    "maxnreg": 255,
    # The backward pass redoes arithmetic and compares it with the forward pass's, to find which
    # value was the largest. Fused differently in the two, they would not be equal.
    "enable_fp_fusion": False,
}


def is_interpreted() -> bool:
    """Whether TRITON_INTERPRET is set."""
    return triton.knobs.runtime.interpret


def launch(source: KernelSource, grid: tuple[int, int], arguments: Mapping[str, Any]) -> None:
    try:
        _function(source)[grid](*[arguments[name] for name in source.arguments], **OPTIONS)
    except triton.TritonError as error:
        raise CompileError(f"Triton cannot compile the cell's kernel: {error}") from error


def launch_nothing() -> None:
    """Raises whatever any launch would, as for a missing C compiler or a GPU that is too old."""
    empty = KernelSource("def kernel(first: tl.int64):\n    pass\n", {"first": NUMBER})
    launch(empty, (1, 1), {"first": 0})


def compile_ahead(source: KernelSource, capability: int) -> dict[str, Any]:
    """The "ptx" and "cubin" that `launch` would run on a GPU of this compute capability."""
    kinds = source.arguments
    aligned = [index for index, kind in enumerate(kinds.values()) if kind == WEIGHTS]
    program = ASTSource(
        _function(source),
        signature={name: kind.partition(":")[0] for name, kind in kinds.items()},
        attrs={(index,): [["tt.divisibility", 16]] for index in aligned},
    )
    compiled = triton.compile(program, target=GPUTarget("cuda", capability, 32), options=OPTIONS)
    return dict(compiled.asm)


def _function(source: KernelSource) -> Any:
    return _load(source, is_interpreted())


@lru_cache(maxsize=1024)
def _load(source: KernelSource, interpreted: bool) -> Any:
    """Triton binds a function to the interpreter or the compiler, so that is part of the key."""
    text = source.text
    # Triton reads a kernel's source back through `inspect`.
    path = f"<gatewise kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    namespace = {"tl": tl, "__name__": __name__}
    exec(compile(text, path, "exec"), namespace)
    # Triton would otherwise compile again whenever a stride or an address changed its alignment.
    unspecialised = [name for name, kind in source.arguments.items() if kind != WEIGHTS]
    return triton.jit(namespace["kernel"], do_not_specialize=unspecialised)
