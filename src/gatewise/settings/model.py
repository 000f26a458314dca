"""Settings of the network that every task shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from gatewise.errors import GatewiseError
from gatewise.settings.fields import Settings, Trait, setting

WIDEST_LAYER = 8192
MOST_LAYERS = 32


def asks_for_search(keywords: Mapping[str, Any]) -> bool:
    """Whether `hidden` is "auto", which `fit` turns into widths before it builds anything."""
    return str(keywords.get("hidden")).strip().lower() == "auto"


def file_of_cell(cell: str | type | None) -> str | None:
    """The file in "FILE.py:CLASS"."""
    return cell.rpartition(":")[0] if isinstance(cell, str) and ":" in cell else None


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """The recurrent layers."""

    cell: str | type = setting(
        "lstm",
        "A built-in cell (lstm, gru, rnn, layernorm-lstm, peephole-lstm, slstm, lstm-2.5, "
        "event-lstm, mingru, lru, mamba, mlstm, deltanet), or your own.",
        Trait.BASIC,
        metavar="NAME|FILE.py:CLASS",
    )
    cell_options: Mapping[str, Any] = setting(
        {}, "Keywords for the cell's constructor, such as forget_bias=2,init=orthogonal."
    )
    hidden: tuple[int, ...] = setting(
        (64,),
        "The width of each recurrent layer, such as 64,32; or auto, to try several and keep the "
        "best on validation data.",
        Trait.BASIC,
        Trait.ADAPTIVE,
        metavar="N,...|auto",
        at_least=1,
        at_most=WIDEST_LAYER,
    )
    dropout: float = setting(
        0.0,
        "Dropout between layers and before the head, never on the carried state.",
        Trait.ADAPTIVE,
        Trait.FREE_ON_INIT_FROM,
        at_least=0,
        below=1,
    )
    checkpoint: bool = setting(
        False,
        "Recompute activations going backward, to train long sequences in less memory.",
        Trait.FREE_ON_INIT_FROM,
        Trait.MACHINE_SPECIFIC,
    )
    backend: Literal["auto", "eager", "fused", "triton"] = setting(
        "auto",
        "What runs the cell: the fastest that works, the Python loop, or a kernel.",
        Trait.FREE_ON_INIT_FROM,
        Trait.MACHINE_SPECIFIC,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= len(self.hidden) <= MOST_LAYERS:
            raise GatewiseError(f"--hidden takes 1 to {MOST_LAYERS} widths, such as 64,32.")

    @property
    def cell_file(self) -> str | None:
        """The file that a user's own cell is in."""
        return file_of_cell(self.cell)
