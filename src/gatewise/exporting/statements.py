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
from typing import Any

REPORTERS = ("print", "warn", "warning", "info", "debug", "error", "critical", "log")
ASK_KIND = {"type", "hasattr", "__class__"}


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


def answers_about_kinds(frame: FrameType) -> list[object]:
    """What `type(n) is int` and the like give on the line that the frame is about to run."""
    answers = []
    if ASK_KIND.intersection(frame.f_code.co_names) and not only_reports(frame, may_raise=True):
        for statement in _statements_at(frame.f_code, frame.f_lineno):
            for question in _questions_in(statement, frame.f_lineno):
                with suppress(Exception):  # the line may test first whether it can be asked
                    answers.append(eval(ast.unparse(question), frame.f_globals, frame.f_locals))
    return [each for each in answers if isinstance(each, bool | type)]


def _questions_in(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """Those that can be asked again without effect. A comparison counts as a whole."""
    for child in ast.iter_child_nodes(node):
        parts = list(ast.walk(child))
        called = {_name(part.func) for part in parts if isinstance(part, ast.Call)}
        if isinstance(child, ast.stmt) or not ASK_KIND.intersection(map(_name, parts)):
            continue
        is_question = isinstance(child, ast.Compare | ast.Call | ast.Attribute)
        is_question &= getattr(child, "lineno", None) == line
        if is_question and called <= {*ASK_KIND, "len", "size"}:
            yield child
        else:
            yield from _questions_in(child, line)


def _name(node: ast.AST) -> str:
    return getattr(node, "id", "") or getattr(node, "attr", "")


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
