"""Share one launch between threads, so that none depends on another's being there.

The threads are woken once. The first leads: it runs the kernel, and posts each task that can be
divided on a board. Every thread has its own share of a task, so that the same weights meet the same
cache each time. The leader takes any share that is still unclaimed when it has done its own, and so
only ever waits for work that is under way. Results do not depend on who did what.

Torch's threads must still all report before a launch can return, which beside a busy process takes
a time slice. The `Governor` notices that, and lets the leader work alone for a while.
"""

import ctypes
from collections.abc import Callable
from time import perf_counter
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
WORKED, ELAPSED = range(2)  # the leader's ticks
POSTED, TASK, ARGUMENTS, ITEMS, SIZE = range(LINE, LINE + 5)
FIRST_SHARE = 2 * LINE
CLAIMED, DONE = range(2)  # in each share's line: the number of the latest task
DISMISSED = -1
PATIENCE = 1 << 17  # idle turns before a helper leaves: a few milliseconds, as in OpenMP


class CrewCall(NamedTuple):
    """How the arguments of `run_crew` start. Its `end` is the number of threads."""

    board: Pointer
    parallel_for: Pointer
    main: Pointer


class SharedTask(NamedTuple):
    """The arguments of `share`, which runs `task` on the items up to `end`."""

    board: Pointer
    task: Pointer
    arguments: Pointer
    is_divided: Number


class Governor:
    """An account of the seconds that helpers have saved and cost. In debt, it leaves them out."""

    # After a rest there is credit to wake a thread with. A quiet machine earns enough for a hiccup.
    FIRST_CREDIT, MOST_CREDIT = 0.0005, 0.02
    # A rest lasts a multiple of the debt. That doubles each time, until the account is full again.
    MOST_MULTIPLE, LONGEST_REST = 32, 0.5

    def __init__(self) -> None:
        self.credit, self.multiple, self.resumes_at = self.MOST_CREDIT, 1, 0.0

    def run(self, run_crew: Callable[..., None], size: int, arguments: bytes, board: int) -> None:
        began = perf_counter()
        if began < self.resumes_at:
            run_crew(0, 1, arguments)
            return
        run_crew(0, size, arguments)
        ended = perf_counter()
        worked, elapsed = _TICKS.from_address(board)
        # Alone, the leader would have worked nearly twice as long, or longer.
        self.record((1.75 * worked / (elapsed or 1) - 1) * (ended - began), ended)

    def record(self, saved: float, now: float) -> None:
        self.credit += saved
        if self.credit >= self.MOST_CREDIT:
            self.credit, self.multiple = self.MOST_CREDIT, 1
        elif self.credit < 0:
            self.resumes_at = now + min(-self.credit * self.multiple, self.LONGEST_REST)
            self.credit = self.FIRST_CREDIT
            self.multiple = min(2 * self.multiple, self.MOST_MULTIPLE)


_TICKS = ctypes.c_int64 * 2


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
        began = code.ticks()
        code.call(PARALLEL_FOR, call.parallel_for, *extent, code.address(member), code.arguments)
        call.board.set(ELAPSED, code.ticks() - began)


def _member(code: Function, take: Function) -> None:
    call = code.arguments.fields(CrewCall)
    posted = call.board.entry(POSTED)
    with code.when(code.begin.equals(0)):
        call.board.set(WORKED, 0 - code.ticks())
        code.run(call.main, 0, 0, code.arguments)
        call.board.set(WORKED, call.board[WORKED] + code.ticks())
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
        began = code.ticks()
        with code.loop(1, size) as share:
            done = _line_of(board, share).entry(DONE)
            with code.as_long_as(lambda: done.acquire() < number):
                code.pause()
        board.set(WORKED, board[WORKED] - (code.ticks() - began))
