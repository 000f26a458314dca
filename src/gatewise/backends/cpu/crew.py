"""Share one launch between threads, so that none depends on another's being there.

The threads are woken once. The first leads: it runs the kernel, and posts each task that can be
divided on a board. Every thread has its own share of a task, so that the same weights meet the same
cache each time. The leader takes any share that is still unclaimed when it has done its own, and so
only ever waits for work that is under way. Results do not depend on who did what.
"""

from typing import NamedTuple

from llvmlite import ir

from gatewise.backends.cpu.code import (
    PARALLEL_FOR,
    Function,
    Number,
    Pointer,
    Value,
    Variable,
)
from gatewise.backends.cpu.target import Target

# The board's entries. What different threads write lies a line apart: two of the cache's, which
# are fetched in pairs.
LINE = 16
SIZE = 0
POSTED, TASK, ARGUMENTS, ITEMS = range(LINE, LINE + 4)
FIRST_SHARE = 2 * LINE
CLAIMED, DONE = range(2)  # in each share's line: the number of the latest task
DISMISSED = -1
PATIENCE = 1 << 14  # idle turns before a helper leaves, which is a fraction of a millisecond


class CrewCall(NamedTuple):
    """The arguments of `run_crew`, whose `end` is the number of threads. `main` gets them too."""

    board: Pointer
    parallel_for: Pointer
    main: Pointer


class SharedTask(NamedTuple):
    """The arguments of `share`, which runs `task` on the items up to `end`."""

    board: Pointer
    task: Pointer
    arguments: Pointer
    is_divided: Number


def board_floats(threads: int) -> int:
    return 2 * (FIRST_SHARE + threads * LINE)


def add_crew(module: ir.Module, target: Target) -> None:
    with Function(module, "take", target) as take:
        _take(take)
    with Function(module, "member", target) as member, member.denormals_flushed():
        _member(member, take)
    with Function(module, "run_crew", target) as code:
        _run_crew(code, member)
    with Function(module, "share", target) as code:
        _share(code, take)


def _line_of(board: Pointer, share: Value) -> Pointer:
    return board.entry(share * LINE + FIRST_SHARE)


def _run_crew(code: Function, member: Function) -> None:
    call, size = code.arguments.fields(CrewCall), code.end
    call.board.set(SIZE, size)
    with code.when(size.equals(1)):
        code.run(member, 0, 1, code.arguments)
    with code.when(size > 1):
        call.board.set(POSTED, 0)
        with code.loop(0, size) as share:
            _line_of(call.board, share).set(CLAIMED, 0)
            _line_of(call.board, share).set(DONE, 0)
        extent = code.index(0), size, code.index(1)
        code.call(PARALLEL_FOR, call.parallel_for, *extent, code.address(member), code.arguments)


def _member(code: Function, take: Function) -> None:
    call = code.arguments.fields(CrewCall)
    posted = call.board.entry(POSTED)
    with code.when(code.begin.equals(0)):
        code.run(call.main, 0, 0, code.arguments)
        posted.release(code.index(DISMISSED))
    with code.when(code.begin > 0):
        seen, idle = Variable(code.index(0)), Variable(code.index(0))
        with code.as_long_as(lambda: (seen.value > DISMISSED) & (idle.value < PATIENCE)):
            number = posted.acquire()
            with code.when(number > seen.value):
                code.run(take, code.begin, number, call.board)
                idle.value = code.index(0)
            seen.value, idle.value = number, idle.value + 1
            code.pause()


def _take(code: Function) -> None:
    """Do share `begin` of task number `end`, unless another thread has claimed it."""
    board, share, number = code.arguments, code.begin, code.end
    line = _line_of(board, share)
    claimed = line.entry(CLAIMED)
    with code.when(claimed.acquire() < number), code.when(claimed.exchange(number - 1, number)):
        first, last = (board[ITEMS] * each // board[SIZE] for each in (share, share + 1))
        code.run(board.pointer(TASK), first, last, board.pointer(ARGUMENTS))
        line.entry(DONE).release(number)


def _share(code: Function, take: Function) -> None:
    shared = code.arguments.fields(SharedTask)
    board = shared.board
    size = board[SIZE].at_most(shared.is_divided * board[SIZE]).unless(code.end < 2, 1)
    with code.when(size <= 1):
        code.run(shared.task, 0, code.end, shared.arguments)
    with code.when(size > 1):
        number = board[POSTED] + 1
        for entry, value in ((TASK, shared.task), (ARGUMENTS, shared.arguments), (ITEMS, code.end)):
            board.set(entry, value)
        board.entry(POSTED).release(number)
        with code.loop(0, size) as share:
            code.run(take, share, number, board)
        with code.loop(1, size) as share:
            done = _line_of(board, share).entry(DONE)
            with code.as_long_as(lambda: done.acquire() < number):
                code.pause()
