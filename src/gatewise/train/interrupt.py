"""Ctrl-C, held back until the step in progress has finished."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gatewise.train.run import History


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run. The model holds the best weights so far."""

    def __init__(self, history: History) -> None:
        super().__init__(f"training was interrupted at step {history.steps}")
        self.history = history


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first Ctrl-C sets. A second one interrupts at once."""
    pressed = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield pressed
        return

    def note(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
