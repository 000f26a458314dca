"""The thread that computes every answer, while the event loop answers probes of health."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")
# The longest that the event loop stands still for the worker.
PAUSE_SECONDS = 0.02


class Worker:
    """Does one job at a time, in the order that they were given."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "gatewise-inference")
        self._new_jobs: list[Future[Any]] = []

    async def do(self, work: Callable[[], T]) -> T:
        job = self._thread.submit(work)
        if not self._new_jobs:
            asyncio.get_running_loop().call_soon(self._pause)
        self._new_jobs.append(job)
        await asyncio.sleep(0)
        return job.result() if job.done() else await asyncio.wrap_future(job)

    def close(self) -> None:
        self._thread.shutdown()

    def _pause(self) -> None:
        """Let the jobs from one turn of the loop run undisturbed, if they are quick.

        Two threads that pass the interpreter's lock back and forth take longer than one.
        """
        wait(self._new_jobs[-1:], PAUSE_SECONDS)
        self._new_jobs.clear()
