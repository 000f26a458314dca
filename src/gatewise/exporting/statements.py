"""What the user's code is doing at a frame, as far as its source can be read."""

import ast
import builtins
import dis
import inspect
import linecache
import math
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from itertools import dropwhile, islice
from traceback import walk_stack
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, SupportsFloat

import torch
from torch import Tensor, nn

from gatewise.scan.python_state import is_users

REPORTERS = ("print", "warn", "warning", "info", "debug", "error", "critical", "log")
# How the names of checks in torch and NumPy begin.
LIBRARY_CHECKS = ("assert_", "_assert", "_check")
COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")
# A function that cannot be looked up is taken to change nothing if it has a name from these.
READ_ONLY = (builtins, math, torch, Tensor, str, Mapping)
# Any other `with` may swallow an error.
PASS_ERRORS_ON = re.compile(
    r"^torch\.|_grad|autocast|inference_mode|catch_warnings|record_function"
)
ASK_TYPE = {"type", "hasattr", "__class__"}


def only_reports(frame: FrameType, may_raise: bool) -> bool:
    """Whether the frame's line has no effect on what the code computes."""
    return _reader_at(frame, may_raise).line_reports(frame.f_lineno)


def serves_a_check(frame: FrameType) -> bool:
    """As `only_reports`, but the check may lie in another function than the frame's line."""
    reader = _reader_at(frame, may_raise=True)
    if reader.line_reports(frame.f_lineno) or reader.function_reports():
        return True
    match _statements_at(frame.f_code, frame.f_lineno), frame.f_back:
        case [ast.Return()], FrameType() as caller if is_users(caller.f_globals.get("__name__")):
            return serves_a_check(caller)
    return False


def _reader_at(frame: FrameType, may_raise: bool) -> "_Reader":
    """An error that a caller catches is a branch. Whoever called for the export does not count."""

    def reader(at: FrameType, may_raise: bool) -> _Reader:
        return _Reader(at.f_code, may_raise, ChainMap(at.f_locals, at.f_globals))

    stack = [(each, str(each.f_globals.get("__name__"))) for each, _ in walk_stack(frame)]
    inside = dropwhile(lambda each: not each[1].startswith(__package__), reversed(stack))
    callers = (each for each, module in inside if is_users(module))
    catching = (reader(each, True).catches(each.f_lineno) for each in callers)
    return reader(frame, may_raise and not any(catching))


def cached_function(frame: FrameType) -> Any:
    """The function under `functools.lru_cache` that the frame is waiting for, if it is."""
    # Where the call ends, as a line and a column.
    end = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))[1::2]
    for statement in _statements_at(frame.f_code, frame.f_lineno):
        for call in ast.walk(statement):
            if isinstance(call, ast.Call) and (call.end_lineno, call.end_col_offset) == end:
                function = _named(call.func, ChainMap(frame.f_locals, frame.f_globals))
                return function if hasattr(function, "cache_info") else None
    return None


def _named(expression: ast.expr, names: Mapping[str, Any]) -> Any:
    def attribute(owner: Any, name: str) -> Any:
        is_computed = inspect.isdatadescriptor(getattr(type(owner), name, None))
        return None if is_computed else getattr(owner, name, None)

    first, *rest = ast.unparse(expression).split(".")
    return reduce(attribute, rest, names.get(first))


def line_reports(code: CodeType, line: int | None, may_raise: bool) -> bool:
    return _Reader(code, may_raise).line_reports(line)


@dataclass(frozen=True)
class _Reader:
    """Tells the statements of one function that have no effect on what the code computes.

    Attributes:
        names: Where to find the functions that it calls. One that is not found may do anything.
        followed: The variables, callers and blocks that are already being looked at.
        is_whole: All of the function is looked at, so it does not matter where it ends.
    """

    code: CodeType
    may_raise: bool
    names: Mapping[str, Any] = field(default_factory=dict)
    followed: tuple[str | CodeType | ast.stmt, ...] = ()
    is_whole: bool = False

    def line_reports(self, line: int | None) -> bool:
        reader = replace(self, may_raise=self.may_raise and not self.catches(line))
        return reader._all_report(_statements_at(self.code, line))

    def function_reports(self) -> bool:
        match _statements_at(self.code, self.code.co_firstlineno):
            case [ast.FunctionDef(name=self.code.co_name, body=body)]:
                return replace(self, is_whole=True)._all_report(body)
        return False

    def catches(self, line: int | None) -> bool:
        """Whether the function would go on by another path after an error on the line."""
        # The block may set a variable that is being followed, so each is judged afresh.
        outer = [each for each in self.followed if not isinstance(each, str)]
        return not all(
            replace(self, followed=(*outer, block))._all_report([block])
            for block in _catchers_by_line(_source(self.code)).get(line or 0, [])
            if block.lineno >= self.code.co_firstlineno and block not in outer
        )

    def _all_report(self, statements: list[ast.stmt]) -> bool:
        has_the_form = bool(statements) and all(map(self._reports, statements))
        return has_the_form and not any(map(self._changes, statements))

    def _reports(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assert() | ast.Raise():
                return self.may_raise
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                return True
            case ast.Return(value=None):
                return self.is_whole
            case ast.If(body=body, orelse=otherwise):
                return all(map(self._reports, (*body, *otherwise)))
            case ast.With(items=items, body=body) if not any(x.optional_vars for x in items):
                return all(map(self._reports, body))
            case ast.Try(body=body, handlers=handlers, orelse=[], finalbody=[]):
                return all(map(self._reports, sum((each.body for each in handlers), body)))
            case ast.For(target=target, body=body, orelse=[]):
                return all(map(self._reports, body)) and self._is_only_reported(target)
            case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name) as f)):
                return name in REPORTERS or self._call_reports(_named(f, self.names))
            case ast.Assign(targets=[target]):
                return self._is_only_reported(target)
        return False

    def _is_only_reported(self, target: ast.expr) -> bool:
        """A value that nothing reads was computed for its side effect."""
        names = [*map(ast.unparse, target.elts if isinstance(target, ast.Tuple) else [target])]
        lines: set[int | None] = set()
        for name in names:
            if name in self.followed or (readers := _lines_reading(self.code, name)) is None:
                return False
            lines |= readers
        reader = replace(self, followed=(*self.followed, *names))
        return bool(lines) and all(map(reader.line_reports, lines))

    def _call_reports(self, callee: object) -> bool:
        if isinstance(callee, FunctionType) and not is_users(callee.__module__):
            return self.may_raise and callee.__name__.startswith(LIBRARY_CHECKS)
        reader = self._within(callee)
        return reader is not None and reader.function_reports()

    def _changes(self, node: ast.AST) -> bool:
        """Whether it writes in place or sets a variable that is used, even in what it calls."""
        match node:
            case ast.AugAssign() | ast.Global() | ast.Nonlocal() | ast.keyword("out" | "inplace"):
                return True
            case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                return True
            case ast.NamedExpr(target=to) if not self.is_whole and to.id not in self.followed:
                if not self._is_only_reported(to):
                    return True
            case ast.Call(func=ast.Name(name) | ast.Attribute(attr=name) as f, args=given):
                if name.endswith("_") or self._call_changes(name, _named(f, self.names), given):
                    return True
            case ast.Call():  # such as `self.layers[0](y)`, which cannot be looked up
                return True
        return any(map(self._changes, ast.iter_child_nodes(node)))

    def _call_changes(self, name: str, callee: Any, given: list[ast.expr]) -> bool:
        """What cannot be found or read counts as a change. A library's messages are trusted."""
        if callee is None:
            return not (name in REPORTERS or any(hasattr(each, name) for each in READ_ONLY))
        code = getattr(callee, "__code__", None)
        if code and "inplace" in code.co_varnames[: len(given)]:
            return True
        if name in REPORTERS and code and _is_installed(code):
            return False
        modules = [*callee.modules()] if isinstance(callee, nn.Module) else []
        readers = filter(None, map(self._within, [each.forward for each in modules] or [callee]))
        is_in_place = any(getattr(each, "inplace", False) for each in modules)
        return is_in_place or any(each._function_changes() for each in readers)

    def _function_changes(self) -> bool:
        statements = _statements_at(self.code, self.code.co_firstlineno)
        return not statements or any(map(self._changes, statements))

    def _within(self, callee: object) -> "_Reader | None":
        """A reader of the user's function, unless that is being read already."""
        function = callee.__func__ if isinstance(callee, MethodType) else callee
        if isinstance(function, FunctionType) and not _is_users_code(function):
            function = inspect.unwrap(function)  # as under `@torch.no_grad()`
        if not (isinstance(function, FunctionType) and is_users(function.__module__)):
            return None
        code = function.__code__
        own = dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars))
        if isinstance(callee, MethodType) and code.co_argcount:
            own[code.co_varnames[0]] = callee.__self__
        callers = (*(each for each in self.followed if isinstance(each, CodeType)), self.code)
        names = ChainMap(own, function.__globals__)
        return None if code in callers else _Reader(code, self.may_raise, names, callers, True)


def _is_users_code(function: FunctionType) -> bool:
    """A decorator's wrapper has the `__module__` of the function that it wraps."""
    return is_users(function.__globals__.get("__name__"))


def _is_installed(code: CodeType) -> bool:
    return "site-packages" in code.co_filename or "dist-packages" in code.co_filename


def answers_about_types(frame: FrameType) -> list[object]:
    """What `type(n) is int` and the like say of numbers, on the line that is about to run."""
    answers = []
    for subject, question in _questions_at(frame.f_code, frame.f_lineno):
        with suppress(Exception):  # the line may test first whether it can be asked
            if isinstance(eval(subject, frame.f_globals, frame.f_locals), SupportsFloat):
                answers.append(eval(question, frame.f_globals, frame.f_locals))
    return [each for each in answers if isinstance(each, bool | type)]


@lru_cache(maxsize=4096)
def _questions_at(code: CodeType, line: int) -> list[tuple[str, str]]:
    """The source of each subject and its question. A comparison counts as a whole."""

    def within(node: ast.AST) -> Iterator[tuple[str, str]]:
        for child in ast.iter_child_nodes(node):
            subject = _subject_of(child)
            if subject and getattr(child, "lineno", None) == line and _can_be_repeated(child):
                yield ast.unparse(subject), ast.unparse(child)
            elif not isinstance(child, ast.stmt):
                yield from within(child)

    if not ASK_TYPE.intersection(code.co_names) or line_reports(code, line, may_raise=True):
        return []
    return [each for statement in _statements_at(code, line) for each in within(statement)]


def _subject_of(question: ast.AST) -> ast.expr | None:
    match question:
        case ast.Call(func=ast.Name(id="type" | "hasattr"), args=[subject, *_]):
            return subject
        case ast.Attribute(value=subject, attr="__class__"):
            return subject
        case ast.Attribute(value=kind, attr="__name__"):
            return _subject_of(kind)
        case ast.Compare(left=left, comparators=[right]):
            return _subject_of(left) or _subject_of(right)
    return None


def _can_be_repeated(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="type" | "hasattr" | "len") | ast.Attribute(attr="size")):
            pass
        case ast.Call() | ast.NamedExpr():
            return False
    return all(map(_can_be_repeated, ast.iter_child_nodes(node)))


def _lines_reading(code: CodeType, name: str) -> set[int | None] | None:
    """None for all but a local variable that only the function and its comprehensions can read."""
    if name not in (*code.co_varnames, *code.co_cellvars) or "locals" in code.co_names:
        return None
    readers = [code]
    for outer in readers:
        inner = (each for each in outer.co_consts if isinstance(each, CodeType))
        readers += [each for each in inner if name in each.co_freevars]
    if any(each.co_name not in COMPREHENSIONS for each in readers[1:]):
        return None
    # From Python 3.13 on, one instruction may name two variables.
    return {
        each.positions and each.positions.lineno
        for reader in readers
        for each in dis.get_instructions(reader)
        if "LOAD_FAST" in each.opname or each.opname == "LOAD_DEREF"
        if name in each.argrepr.split(", ")
    }


def _statements_at(code: CodeType, line: int | None) -> list[ast.stmt]:
    """Those whose own expressions are on the line."""
    return _statements_by_line(_source(code)).get(line or 0, [])


def _source(code: CodeType) -> str:
    return "".join(linecache.getlines(code.co_filename))


@lru_cache(maxsize=16)
def _catchers_by_line(source: str) -> dict[int, list[ast.stmt]]:
    """The blocks around each line that can catch an error and raise none in its place."""
    found: dict[int, list[ast.stmt]] = {}
    for block in {each for line in _statements_by_line(source).values() for each in line}:
        match block:
            case ast.Try(body, handlers) | ast.TryStar(body, handlers):
                catches = not all(isinstance(each.body[-1], ast.Raise) for each in handlers)
            case ast.With(items, body):
                catches = not all(PASS_ERRORS_ON.search(ast.unparse(each)) for each in items)
            case _:
                continue
        for line in range(body[0].lineno, (body[-1].end_lineno or 0) + 1) if catches else ():
            found.setdefault(line, []).append(block)
    return found


@lru_cache(maxsize=16)
def _statements_by_line(source: str) -> dict[int, list[ast.stmt]]:
    def first_line(statement: ast.stmt) -> int:
        return [*getattr(statement, "decorator_list", ()), statement][0].lineno

    found: dict[int, list[ast.stmt]] = {}
    with suppress(SyntaxError):  # the file has been edited since it was imported
        for statement in ast.walk(ast.parse(source)):
            if isinstance(statement, ast.stmt):
                body = getattr(statement, "body", None)
                last = first_line(body[0]) - 1 if body else statement.end_lineno or 0
                for line in range(first_line(statement), max(statement.lineno, last) + 1):
                    found.setdefault(line, []).append(statement)
    return found
