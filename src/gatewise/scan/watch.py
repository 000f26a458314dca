"""Named values inside a cell."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import local

from torch import Tensor


class _Watcher(local):
    seen: dict[str, Tensor] | None = None


_WATCHER = _Watcher()


def watch(name: str, value: Tensor) -> Tensor:
    """Name a value for `layer.record` and the diagnosis, and return it unchanged.

    It costs nothing in a kernel. The diagnosis knows the gates "input", "forget", "output",
    "reset" and "update".
    """
    if _WATCHER.seen is not None:
        _WATCHER.seen[name] = value
    return value


@contextmanager
def watching() -> Iterator[dict[str, Tensor]]:
    """Collect the values that one call of a cell watches."""
    outer = _WATCHER.seen
    seen = _WATCHER.seen = {}
    try:
        yield seen
    finally:
        _WATCHER.seen = outer
