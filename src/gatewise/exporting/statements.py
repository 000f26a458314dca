"""What the user's code is doing at a frame, as far as its source can be read."""

import ast
import dis
import linecache
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import islice
from types import CodeType, FrameType
from typing import Any, SupportsFloat

REPORTERS = ("print", "warn", "warning", "info", "debug", "error", "critical", "log")
ASK_TYPE = {"type", "hasattr", "__class__"}


def only_reports(frame: FrameType, may_raise: bool) -> bool:
    """Whether the frame's line has no effect on what the code computes."""
    return line_reports(frame.f_code, frame.f_lineno, may_raise)


def cached_function(frame: FrameType) -> Any:
    """The function under `functools.lru_cache` that the frame is waiting for, if it is."""
    # Where the call ends, as a line and a column.
    end = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))[1::2]
    for statement in _statements_at(frame.f_code, frame.f_lineno):
        for call in ast.walk(statement):
            if isinstance(call, ast.Call) and (call.end_lineno, call.end_col_offset) == end:
                first, *rest = ast.unparse(call.func).split(".")
                owner = ChainMap(frame.f_locals, frame.f_globals).get(first)
                function = reduce(lambda x, name: getattr(x, name, None), rest, owner)
                return function if hasattr(function, "cache_info") else None
    return None


def line_reports(
    code: CodeType, line: int | None, may_raise: bool, followed: tuple[str, ...] = ()
) -> bool:
    """`followed` are the variables whose readers are already being looked at."""

    def reports(statement: ast.stmt) -> bool:
        match statement:
            case ast.Assert() | ast.Raise():
                return may_raise
            case ast.If(body=body, orelse=otherwise):
                return all(map(reports, (*body, *otherwise)))
            case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name))):
                return name in REPORTERS
            case ast.Assign(targets=[ast.Name(id=name)]) if name not in followed:
                readers = _lines_reading(code, name)
                return bool(readers) and all(
                    line_reports(code, each, may_raise, (*followed, name)) for each in readers
                )
        return False

    statements = _statements_at(code, line)
    return bool(statements) and all(map(reports, statements))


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


def _lines_reading(code: CodeType, name: str) -> set[int | None]:
    """There are none for a variable that another function can read."""
    if name not in code.co_varnames or name in code.co_cellvars or "locals" in code.co_names:
        return set()
    # From Python 3.13 on, one instruction may name two variables.
    loads = (each for each in dis.get_instructions(code) if "LOAD_FAST" in each.opname)
    return {
        each.positions and each.positions.lineno
        for each in loads
        if name in each.argrepr.split(", ")
    }


def _statements_at(code: CodeType, line: int | None) -> list[ast.stmt]:
    """Those whose own expressions are on the line."""
    return _statements_by_line("".join(linecache.getlines(code.co_filename))).get(line or 0, [])


@lru_cache(maxsize=16)
def _statements_by_line(source: str) -> dict[int, list[ast.stmt]]:
    found: dict[int, list[ast.stmt]] = {}
    with suppress(SyntaxError):  # the file has been edited since it was imported
        for statement in ast.walk(ast.parse(source)):
            if isinstance(statement, ast.stmt):
                body = getattr(statement, "body", None)
                last = body[0].lineno - 1 if body else statement.end_lineno or 0
                first = [*getattr(statement, "decorator_list", ()), statement][0].lineno
                for line in range(first, max(statement.lineno, last) + 1):
                    found.setdefault(line, []).append(statement)
    return found
