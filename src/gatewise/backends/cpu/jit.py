"""From LLVM IR to callable machine code, through a cache on disk."""

import ctypes
import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from gatewise.backends.cpu.target import Target
from gatewise.errors import CompileError

TASK = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)
DIGEST_BYTES = hashlib.sha256().digest_size
# Taken on import, so that an upgrade under a running process cannot file old code under a new key.
GENERATOR = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()
_COMPILING = Lock()  # LLVM's global context serves one thread at a time

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


class Library:
    """Loaded machine code, which stays valid for as long as this object lives.

    `description` must determine what `build` returns, given the generator's own source.
    """

    def __init__(self, description: str, build: Callable[[], ir.Module], target: Target) -> None:
        key = hashlib.sha256(
            f"{llvmlite.__version__} {GENERATOR} {target} {description}".encode()
        ).hexdigest()
        with _COMPILING:
            try:
                llvm.check_jit_execution()
            except OSError as error:
                raise CompileError("this system forbids running generated code") from error
            code = _recall(key)
            if code is None:
                code = compile_module(build(), target)
                _remember(key, code)
            # The code reaches its constants by 32-bit offsets. LLVM's own allocator may put them
            # further apart than that, and then aborts; llvmlite's reserves one block for both.
            empty = llvm.parse_assembly("")
            self._engine = llvm.create_mcjit_compiler(empty, _machine(target), use_lmm=True)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)


def compile_module(module: ir.Module, target: Target) -> bytes:
    """An object file for `target`, which need not be this machine."""
    module.triple = target.triple
    machine, parsed = _machine(target), llvm.parse_assembly(str(module))
    parsed.verify()
    # The code is already vectorised and tiled. These passes would only make it larger.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(parsed, passes)
    return machine.emit_object(parsed)


def _machine(target: Target) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gatewise")
    return Path(os.environ.get("GATEWISE_CACHE") or default)


def _seal(key: str, code: bytes) -> bytes:
    """Covers the key too, so that a sound file under the wrong name is refused."""
    return hashlib.sha256(key.encode() + code).digest()


def _recall(key: str) -> bytes | None:
    with suppress(OSError):
        stored = (cache_folder() / key).read_bytes()
        if stored[:DIGEST_BYTES] == _seal(key, stored[DIGEST_BYTES:]):
            return stored[DIGEST_BYTES:]
    return None


def _remember(key: str, code: bytes) -> None:
    """Without a writable cache, the next process simply compiles again."""
    folder = cache_folder()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            Path(draft, key).write_bytes(_seal(key, code) + code)
            Path(draft, key).replace(folder / key)
