"""The Python state that a cell can reach: to learn whether a step changes it, and to undo that.

A kernel runs a cell's Python code once, not at every step. A cell that counts its steps or draws
from `random` must therefore run in the loop, and the loop must start from where the cell was.
"""

import _ctypes
import array
import builtins
import copy
import ctypes
import dis
import io
import math
import queue
import random
import sys
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from importlib.util import resolve_name
from operator import is_
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from gatewise.errors import CompileError, GatewiseError
from gatewise.scan.attributes import HOOKS
from gatewise.scan.buffers import (
    put_back,
    restore_buffers,
    same_numbers,
    saved_buffers,
    shared_copy,
)
from gatewise.scan.modes import PLAIN_TENSORS, is_observed
from gatewise.scan.random_state import PrivateDraws

# Their code is taken to keep no state, beyond the objects and generators that it is given.
# Pytest rewrites an `assert` to call its own code.
LIBRARIES = sys.stdlib_module_names | {"gatewise", "numpy", "pandas", "scipy", "torch", "_pytest"}
# Attributes that Python and torch use, though the cell's code does not name them.
IMPLIED = frozenset(
    {"forward", "_modules", "_buffers", "_parameters", "__wrapped__", *HOOKS}
    | {f"__{name}__" for name in "call next iter getitem getattr enter exit float int bool".split()}
    | {f"__{side}{op}__" for op in ("add", "sub", "mul", "truediv") for side in ("", "r", "i")}
)
CONSTANTS = frozenset({type(None), bool, int, float, str, bytes})
# The attributes through which an object of each kind leads to others.
LINKS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    MethodWrapperType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    memoryview: ("obj",),
    queue.Queue: ("queue",),
    np.random.Generator: ("bit_generator",),
}
# Names which show that the code may draw from Python's or NumPy's own generator.
USE_GLOBAL_GENERATORS = ("random", "numpy.random", "rvs")
# A kernel's masks are drawn before its first step, where a seed inside the step cannot reach.
SET_TORCHS_GENERATOR = ("manual_seed", "set_rng_state", "fork_rng")
# Names through which the code may reach any of its globals.
REACH_ALL_GLOBALS = ("globals", "__globals__", "modules")
# Names through which the code may load other code, which then cannot be looked at beforehand.
LOAD_CODE = frozenset({"import_module", "__import__", "CDLL", "cdll", "load_library"})
# A NumPy array with more numbers than this is too slow to copy at every call.
LARGEST_ARRAY = 1 << 20
TORCHSCRIPT = (
    torch.ScriptFunction,
    torch.ScriptMethod,
    torch.jit.ScriptModule,
    torch.CompilationUnit,
)
CTYPES = (ctypes.CDLL, ctypes.Array, ctypes.Structure, _ctypes._SimpleCData, _ctypes.CFuncPtr)
_ABSENT = object()
# Patches from two threads could be undone in the wrong order, which would leave one in place.
_PATCHING_IMPORTS = threading.RLock()


def same(a: object, b: object) -> bool:
    if a is b:
        return True
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return same_numbers(a, b)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.shape == b.shape and a.tobytes() == b.tobytes()
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and (all(map(is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, dict) and isinstance(b, dict):
        return not _differing(a, b)
    comparable = (int, float, str, set, bytearray, array.array, torch.device)
    return isinstance(a, comparable) and a == b


def _differing(a: Mapping[Any, Any], b: Mapping[Any, Any]) -> list[Any]:
    if len(a) == len(b) and all(map(is_, a.values(), b.values())) and a.keys() == b.keys():
        return []
    return [key for key in {**a, **b} if not same(a.get(key, _ABSENT), b.get(key, _ABSENT))]


def _refill(holder: Any, saved: Any) -> None:
    holder.clear()
    (holder.extend if isinstance(saved, list) else holder.update)(saved)


def _refill_slice(holder: Any, saved: Any) -> None:
    holder[:] = saved


def _refill_dict(holder: Any, saved: dict[Any, Any]) -> None:
    for key in holder.keys() - saved.keys():
        del holder[key]
    for key, value in saved.items():
        holder[key] = value


class _Access(NamedTuple):
    """How to copy an object's state, and how to put a copy back."""

    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]


def _attribute(name: str) -> _Access:
    return _Access(
        lambda holder: getattr(holder, name, _ABSENT),
        lambda holder, old: delattr(holder, name) if old is _ABSENT else setattr(holder, name, old),
    )


ACCESS: dict[type, _Access] = {
    dict: _Access(dict, _refill_dict),
    list: _Access(list, _refill),
    deque: _Access(list, _refill),
    set: _Access(set, _refill),
    bytearray: _Access(copy.copy, _refill_slice),
    array.array: _Access(copy.copy, _refill_slice),
    random.Random: _Access(random.Random.getstate, random.Random.setstate),
    np.random.RandomState: _Access(
        lambda holder: holder.get_state(legacy=False), np.random.RandomState.set_state
    ),
    np.random.BitGenerator: _attribute("state"),
    torch.Generator: _Access(torch.Generator.get_state, torch.Generator.set_state),
}


class PythonState:
    """The state reachable from `cell`, through the attributes and globals that its code names.

    Args:
        copies_tensors: Whether it keeps the numbers of the tensors too.

    Attributes:
        obstacle: Why a step of the cell could not be undone, if so.
        trial_harm: What a trial step would do that cannot be undone, and the way out, if so.
        reaches_torchscript: It may run ops that the tracer cannot see.
        seeds_torch: It may set the state of torch's generator.
    """

    def __init__(
        self, cell: object, largest_array: float = LARGEST_ARRAY, copies_tensors: bool = True
    ) -> None:
        self.obstacle: str | None = None
        self.trial_harm: str | None = None
        self.reaches_torchscript = False
        self._cell, self._imports_more = cell, False
        self._largest_array = largest_array
        self._skipped = CONSTANTS if copies_tensors else CONSTANTS | {nn.Parameter}
        self._tensors: list[tuple[str, Tensor]] = []
        self._saved: list[tuple[str, Any, _Access, Any]] = []
        self._names, self._pending = set(IMPLIED), [("", cell)]
        # Attributes that no code has named so far.
        self._unnamed: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
        self._seen: dict[int, object] = {}
        self._visit_pending()
        if "getattr" in self._names:  # the name may be computed
            for name, value in (pair for each in self._unnamed.values() for pair in each):
                if is_users(type(value).__module__) or type(value) is Tensor:
                    self._pending.append((name, value))
            self._visit_pending()
        # The tracer refuses a write through torch, but cannot see one through NumPy.
        if copies_tensors or ("numpy" in self._names and not is_observed()):
            for name, tensor in self._tensors:
                if tensor.is_leaf and tensor.layout is torch.strided and not tensor.is_meta:
                    self._save(name, tensor, _Access(shared_copy, put_back))
        if not self._names.isdisjoint(USE_GLOBAL_GENERATORS):
            self._save("random", random._inst, ACCESS[random.Random])
            self._save("numpy.random", np.random.mtrand._rand, ACCESS[np.random.RandomState])
        if parametrize._cache_enabled:  # a trial step must not choose the weights for the rest
            self._save("parametrize.cached", parametrize._cache, ACCESS[dict])
        self.seeds_torch = not self._names.isdisjoint(SET_TORCHS_GENERATOR)
        del self._pending, self._unnamed, self._seen

    def changed(self) -> str | None:
        """The name of something that has changed."""
        return next(self.changes(), None)

    def changes(self) -> Iterator[str]:
        for name, holder, access, saved in self._saved:
            if not same(now := access.read(holder), saved):
                yield from map(str, _differing(now, saved)) if name in ("", "_buffers") else [name]

    def restore(self) -> None:
        for _, holder, access, saved in self._saved:
            if not same(access.read(holder), saved):
                access.write(holder, saved)

    @contextmanager
    def watching_imports(self) -> Iterator[None]:
        """A module that a step is the first to import is looked at before the step can use it."""
        if not self._imports_more:
            yield
            return
        step = threading.local()  # other threads, and imports within an import, are let through

        def watched(*args: Any, **kwargs: Any) -> ModuleType:
            if not vars(step).pop("is_running", False):
                return plain_import(*args, **kwargs)
            try:
                known, module = len(sys.modules), plain_import(*args, **kwargs)
                is_new = len(sys.modules) > known and is_users(module.__name__)
                if is_new and (harm := PythonState(self._cell, math.inf, False).trial_harm):
                    raise CompileError(f"a trial step of the cell would {harm}")
                return module
            finally:
                step.is_running = True

        with _PATCHING_IMPORTS:
            plain_import = builtins.__import__
            with mock.patch.object(builtins, "__import__", watched):
                step.is_running = True
                try:
                    yield
                finally:
                    step.is_running = False  # a module may have kept the patch

    def _save(self, name: str, holder: Any, access: _Access) -> None:
        self._saved.append((name, holder, access, access.read(holder)))

    def _visit_pending(self) -> None:
        while self._pending:
            name, value = self._pending.pop()
            if id(value) not in self._seen and type(value) not in self._skipped:
                self._seen[id(value)] = value
                self._visit(name, value)

    def _visit(self, name: str, value: Any) -> None:
        kind: type = type(value)
        self.reaches_torchscript |= isinstance(value, TORCHSCRIPT)
        if kind in PLAIN_TENSORS:
            self._tensors.append((name, value))
        elif isinstance(value, Tensor):
            if nn.parameter.is_lazy(value):
                self.obstacle = "the cell's weights are made by its first step"
        elif kind is FunctionType:
            self._visit_function(value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif kind is weakref.ref:
            self._pending.append((name, value()))
        elif kind is ModuleType:
            self._names.add(value.__name__)
            if is_users(value.__name__):
                self._visit_attributes(vars(value))
        elif kind is GeneratorType or kind is random.SystemRandom or _is_opaque_iterator(kind):
            self.obstacle = f"the cell uses the iterator `{name}`"
            if not isinstance(value, random.SystemRandom | io.IOBase):  # such as a log
                self.trial_harm = (
                    f"use up an item of the iterator `{name}`. Keep a counter in its place"
                )
        elif _is_compiled(kind) and _is_extension(value):
            self._meet_extension(name)
        else:
            self._visit_object(name, value)

    def _meet_extension(self, name: str) -> None:
        self.obstacle = f"the cell uses `{name}`, whose compiled code may keep a state"
        self.trial_harm = (
            f"advance any state in the compiled code of `{name}`. If it keeps none, call it "
            "through torch.library.custom_op"
        )

    def _visit_object(self, name: str, value: Any) -> None:
        kind: type = type(value)
        access, links, slots = _layout_of(kind)
        if access:
            self._save(name, value, access)
        if isinstance(value, np.ndarray) and value.flags.writeable:
            self._visit_array(name, value)
        if isinstance(value, dict | list | tuple | deque):
            items = value.values() if isinstance(value, dict) else value
            self._pending += [(name, each) for each in items if type(each) not in self._skipped]
        self._pending += [(name, getattr(value, link)) for link in links]
        for slot in slots:
            self._save(slot, value, _attribute(slot))
            self._offer({slot: getattr(value, slot, None)})
        if type(attributes := getattr(value, "__dict__", None)) is dict:
            self._visit_attributes(attributes)
        self._pending.append((name, kind))

    def _visit_array(self, name: str, numbers: Any) -> None:
        if numbers.size <= self._largest_array:
            self._save(name, numbers, _Access(np.copy, np.copyto))
        else:
            self.obstacle = (
                f"the NumPy array `{name}` is too large to watch for changes; make it a buffer, "
                "or call its setflags(write=False)"
            )

    def _visit_attributes(self, attributes: dict[str, Any]) -> None:
        self._save("", attributes, ACCESS[dict])
        self._offer(attributes)

    def _visit_class(self, kind: type) -> None:
        for each in kind.__mro__:
            if is_users(each.__module__):
                self._save("", each, _Access(lambda kind: dict(vars(kind)), _refill_class))
                self._offer(vars(each))

    def _visit_function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._visit_variable(name, cell)
        if not is_users(scope.get("__name__", "")):
            return
        self._pending += [("default", function.__defaults__), ("default", function.__kwdefaults__)]
        self._visit_attributes(vars(function))
        # A package's `__getattr__` loads its own parts as they are asked for.
        if code.co_name != "__getattr__":
            for name in LOAD_CODE & _names_in(code):
                self._meet_extension(name)
        for name in _imports_in(code, scope.get("__package__")):
            self._pending.append((name, sys.modules.get(name)))
            self._imports_more |= is_users(name)
        for name in _names_in(code):
            self._names.add(name)
            self._pending += self._unnamed.pop(name, ())
            if name in scope and name in _globals_in(code):
                self._save(name, scope, _global(name))
                self._pending.append((name, scope[name]))
            elif name in sys.modules:  # as in `sys.modules[name]`
                self._pending.append((name, sys.modules[name]))

    def _visit_variable(self, name: str, cell: CellType) -> None:
        with suppress(ValueError):  # it has no value yet
            self._pending.append((name, cell.cell_contents))
            self._save(name, cell, _attribute("cell_contents"))

    def _offer(self, attributes: Mapping[str, Any]) -> None:
        for pair in attributes.items():
            if type(pair[1]) not in self._skipped:
                (self._pending if pair[0] in self._names else self._unnamed[pair[0]]).append(pair)


def _global(name: str) -> _Access:
    return _Access(lambda scope: scope.get(name), lambda scope, old: scope.update({name: old}))


def _refill_class(kind: type, saved: dict[str, Any]) -> None:
    for name in _differing(vars(kind), saved):
        _attribute(name).write(kind, saved.get(name, _ABSENT))


def is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in LIBRARIES


def _is_opaque_iterator(kind: type) -> bool:
    """Such as `itertools.count`, whose position can be neither read nor set."""
    return hasattr(kind, "__next__") and not is_users(kind.__module__)


@lru_cache(maxsize=1024)
def _is_compiled(kind: type) -> bool:
    """Whether it is a type of compiled function, or has a compiled base from another package."""
    bases = [base for base in kind.__mro__ if is_users(base.__module__)]
    methods = (each for base in bases for each in vars(base).values())
    slots = (each for each in methods if isinstance(each, WrapperDescriptorType))
    has_own_slot = any(each.__objclass__ in bases for each in slots)
    return has_own_slot or issubclass(kind, (BuiltinMethodType, *CTYPES))


def _is_extension(compiled: object) -> bool:
    """A method has no module, and is judged by its object. Torch's functions use pybind11 too."""
    module = getattr(compiled, "__module__", type(compiled).__module__)
    is_foreign = module not in (None, "pybind11_builtins") and is_users(module)
    return is_foreign or isinstance(compiled, CTYPES)


@lru_cache(maxsize=1024)
def _layout_of(kind: type) -> tuple[_Access | None, tuple[str, ...], list[str]]:
    access = next((ACCESS[base] for base in kind.__mro__ if base in ACCESS), None)
    bases = [vars(base) for base in kind.__mro__ if is_users(base.__module__)]
    slots = [name for base in bases for name in base.get("__slots__", ()) if name[:2] != "__"]
    return access, LINKS.get(kind, ()), slots


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    """The attributes and globals that the code may use. Strings count, because of `getattr`."""
    strings = [each for each in code.co_consts if isinstance(each, str)]
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(code.co_names).union(strings, *inner)


@lru_cache(maxsize=1024)
def _imports_in(code: CodeType, package: str | None) -> frozenset[str]:
    """The full names of the modules that the code imports as it runs."""
    ops = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
    # Two constants come first: the number of leading dots, and the names to take.
    pairs = zip(ops, ops[2:], strict=False)
    names = ["." * dots.argval + op.argval for dots, op in pairs if op.opname == "IMPORT_NAME"]
    inner = [_imports_in(each, package) for each in code.co_consts if isinstance(each, CodeType)]
    names = [resolve_name(each, package) for each in names] if package else names
    return frozenset(names).union(*inner)


@lru_cache(maxsize=1024)
def _globals_in(code: CodeType) -> frozenset[str]:
    """`x.data` does not read a global `data`, which may well be the user's whole data set."""
    if not _names_in(code).isdisjoint(REACH_ALL_GLOBALS):
        return _names_in(code)
    used = [op.argval for op in dis.get_instructions(code) if op.opname.endswith("_GLOBAL")]
    inner = [_globals_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(used).union(*inner)


@contextmanager
def undisturbed(module: nn.Module) -> Iterator[None]:
    """Calls within leave no running statistic, count or random draw behind.

    A cell that makes its weights on its first call keeps them.
    """
    modes = {each: each.training for each in module.modules()}
    before = PythonState(module, math.inf, copies_tensors=not is_observed())
    if before.trial_harm:
        raise GatewiseError(
            f"This call needs a trial step of the cell, which would {before.trial_harm}. Outside a "
            "stream, passing the state or its widths as state_sizes may be enough."
        )
    draws, weights = PrivateDraws(), _count_weights(module)
    buffers = [] if is_observed() else saved_buffers(module)
    try:
        for each in modes:
            each.training = False
        with draws, before.watching_imports():
            yield
    finally:
        if _count_weights(module) == weights:
            before.restore()
            restore_buffers(buffers)
        else:
            draws.spend()
        for each, training in modes.items():
            each.training = training


def _count_weights(module: nn.Module) -> int:
    return sum(not nn.parameter.is_lazy(each) for each in module.parameters())
