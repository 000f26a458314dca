"""Named values inside a cell."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import local
from types import MappingProxyType

from torch import Tensor


class _Watcher(local):
    seen: dict[str, Tensor] | None = None
    taps: Mapping[str, Tensor] = MappingProxyType({})


_WATCHER = _Watcher()


def watch(name: str, value: Tensor) -> Tensor:
    """Name a value for `layer.record` and the diagnosis, and return it unchanged.

    It costs nothing in a kernel. The diagnosis knows the gates "input", "forget", "output",
    "reset" and "update".
    """
    if _WATCHER.seen is not None:
        if name in _WATCHER.taps:
            value = value + _WATCHER.taps[name]
        _WATCHER.seen[name] = value
    return value


@contextmanager
def watching(taps: Mapping[str, Tensor] = {}) -> Iterator[dict[str, Tensor]]:
    """Collect the values that one call of a cell watches.

    Each of `taps` is added to the value of its name, so a tap of zeros receives its gradient.
    """
    outer = _WATCHER.seen, _WATCHER.taps
    _WATCHER.seen, _WATCHER.taps = {}, taps
    try:
        yield _WATCHER.seen
    finally:
        _WATCHER.seen, _WATCHER.taps = outer
