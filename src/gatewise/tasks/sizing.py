"""`hidden="auto"`: find the widths by training with a few."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gatewise.errors import GatewiseError
from gatewise.train import Callback

NARROWEST, WIDEST = 8, 1024
# A layer twice as wide costs up to four times as much, so it must lower the loss by this share.
LEAST_GAIN = 0.02

Widths = tuple[int, ...]

log = logging.getLogger("gatewise")


def choose_hidden(
    kind: Any, keywords: dict[str, Any], data: Any, y: Any, callbacks: Sequence[Callback]
) -> Widths:
    """The widths for an estimator of this class. Each try is a whole run on the same split."""
    if keywords.get("init_from") is not None:
        raise GatewiseError("an --init-from model keeps its widths. Leave --hidden auto out.")
    plain = {**keywords, "resume": None, "tensorboard": None}
    if "refit" in kind().settings.declared():
        plain["refit"] = False

    def tried(hidden: Widths | None) -> tuple[Widths, float]:
        with unheard():
            pilot = kind(**{**plain, "hidden": hidden}).fit(data, y, callbacks=callbacks)
        hidden, loss = pilot.settings.model.hidden, pilot.history[0].best_loss
        if loss is None:
            raise GatewiseError("--hidden auto needs validation data. Raise --valid-share.")
        log.info(f"With --hidden {_spelt(hidden)}, the validation loss is {loss:.4g}.")
        return hidden, loss

    chosen = walk(*tried(None), lambda hidden: tried(hidden)[1])
    log.info(f"Chose --hidden {_spelt(chosen)}.")
    return chosen


def walk(start: Widths, loss: float, loss_of: Callable[[Widths], float]) -> Widths:
    """Double the widths while that pays. If it never does, halve them while that costs nothing."""
    here, lowest = start, loss
    while 2 * max(here) <= WIDEST:
        wider = tuple(2 * width for width in here)
        if not (loss := loss_of(wider)) < lowest * (1 - LEAST_GAIN):
            break
        here, lowest = wider, loss
    while here <= start and min(here) // 2 >= NARROWEST:
        narrower = tuple(width // 2 for width in here)
        if (loss := loss_of(narrower)) > lowest:
            break
        here, lowest = narrower, loss
    return here


@contextmanager
def unheard() -> Iterator[None]:
    """Drop what a trial run logs. The run that is kept says it all again."""

    def drop(_: logging.LogRecord) -> bool:
        return False

    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)


def _spelt(hidden: Widths) -> str:
    return ",".join(map(str, hidden))
