"""Run each job in a process of its own: a crash then costs one job, and peak memory is its own.

One server imports torch once and forks for each job. The caller itself cannot fork, since a
child hangs on the thread pool that torch has started in its parent.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from multiprocessing import Pipe, get_context
from multiprocessing.connection import Connection, wait
from typing import Any, Self

import cloudpickle
import torch

from gatewise.errors import GatewiseError
from gatewise.keywords import phrased, speaking_in_flags
from gatewise.notes import Note, collect

# Windows cannot fork, and on macOS the system's libraries may abort in a forked child.
CAN_FORK = sys.platform == "linux"
# It brings torch, pandas and scikit-learn, which take longer to load than a small job to run.
PRELOADED = "gatewise.estimator.supervised"
SERVE = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m.serve(int(sys.argv[1]))"


@dataclass
class JobResult:
    """A job's value or why it has none, what it said, and its peak memory in bytes."""

    notes: list[Note] = field(default_factory=list)
    value: Any = None
    failure: str | None = None
    peak_memory: int | None = None


def attempt(job: Callable[[], Any]) -> JobResult:
    """Run a job in this process, holding back what it says."""
    with collect(pass_on=False) as notes:
        try:
            return JobResult(notes, job())
        except GatewiseError as error:
            return JobResult(notes, failure=str(error))
        # A user's cell may raise anything.
        except Exception as error:
            return JobResult(notes, failure=f"{type(error).__name__}: {error}")


class SubprocessRunner:
    """Runs jobs one at a time. The server starts with the first, and ends with the `with` block."""

    def __init__(self, isolate: bool = True) -> None:
        self.isolate = isolate and CAN_FORK
        self.server: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.server:
            with suppress(OSError):
                os.killpg(self.server.pid, signal.SIGKILL)
            self.server.wait()
            self.connection.close()

    def run(self, job: Callable[[], Any]) -> JobResult:
        if not self.isolate:
            return attempt(job)
        if self.server is None:
            self._start()
        try:
            self.connection.send_bytes(cloudpickle.dumps((job, torch.get_num_threads())))
            result: JobResult = self.connection.recv()
        except (EOFError, ConnectionError):
            raise GatewiseError("the process that trains the variants was killed.") from None
        return replace(result, failure=result.failure and phrased(result.failure))

    def _start(self) -> None:
        self.connection, far_end = Pipe()
        with far_end:
            self.server = subprocess.Popen(
                [sys.executable, "-c", SERVE, str(far_end.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                start_new_session=True,
            )


def serve(descriptor: int) -> None:
    import_module(PRELOADED)
    caller = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        while True:
            caller.send(_in_a_child(caller.recv_bytes(), caller))


def _in_a_child(request: bytes, caller: Connection) -> JobResult:
    answers, far_end = Pipe(duplex=False)
    child = get_context("fork").Process(target=_work, args=(request, far_end))
    with far_end:
        child.start()
    # The caller sends nothing while it waits, so its connection is ready only if it was killed.
    if answers not in wait([caller, answers]):
        child.kill()
    with answers, suppress(EOFError):
        return answers.recv()
    child.join()
    code = child.exitcode or 0
    if code == -signal.SIGKILL:
        return JobResult(failure="its process was killed, most likely for want of memory.")
    ending = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    return JobResult(failure=f"its process ended without an answer ({ending}).")


def _work(request: bytes, answers: Connection) -> None:
    import resource  # not on Windows, which cannot fork either

    job, threads = cloudpickle.loads(request)
    torch.set_num_threads(threads)
    with speaking_in_flags():  # the caller knows who is reading
        result = attempt(job)
    result.peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    answers.send(result)
