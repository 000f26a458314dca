"""`hidden="auto"`: find the widths by training with a few."""

from collections.abc import Callable

from gatewise.errors import GatewiseError
from gatewise.notes import collect, note

NARROWEST, WIDEST = 8, 1024
# A layer twice as wide costs up to four times as much, so it must lower the loss by this share.
LEAST_GAIN = 0.02

Widths = tuple[int, ...]


def choose_hidden(train: Callable[[Widths | None], tuple[Widths, float | None]]) -> Widths:
    """`train` takes widths, or None for the default, and gives them with their validation loss."""

    def tried(asked: Widths | None) -> tuple[Widths, float]:
        # The run that is kept says it all again.
        with collect(pass_on=False):
            hidden, loss = train(asked)
        if loss is None:
            raise GatewiseError("--hidden auto needs validation data. Raise --valid-share.")
        note(f"With --hidden {_spelt(hidden)}, the validation loss is {loss:.4g}.")
        return hidden, loss

    chosen = walk(*tried(None), lambda hidden: tried(hidden)[1])
    note(f"Chose --hidden {_spelt(chosen)}.")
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


def _spelt(hidden: Widths) -> str:
    return ",".join(map(str, hidden))
