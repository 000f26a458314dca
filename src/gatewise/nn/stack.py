"""Layers of one kind of cell, of any widths."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from gatewise.cells import CellSpec, build_cell, find_cell
from gatewise.errors import GatewiseError
from gatewise.nn.layer import Layer
from gatewise.nn.probing import guess_state_sizes
from gatewise.nn.recurrent import Recurrent
from gatewise.nn.sequences import Lengths
from gatewise.scan.state import State


class Stack(Layer):
    """Recurrent layers, each feeding the next. Its state is a tuple with one entry for each.

    Args:
        cell: A built-in cell's name, "FILE.py:CLASS", or a class. It is built as
            `CLASS(input_size, hidden_size, **cell_options)`, and its output is `hidden_size` wide.
        input_size: The width of the input.
        hidden: The width of each layer.
        cell_options: Keywords for the cell.
        dropout: On the outputs between layers, never on the carried state.

    The other arguments, and those of a call, are `Recurrent`'s. Every layer gets `extra`
    and `context`.

    Example:
        >>> stack = Stack("lstm", 16, hidden=(128, 64))
        >>> stack(torch.randn(100, 8, 16))[0].shape
        torch.Size([100, 8, 64])
    """

    def __init__(
        self,
        cell: CellSpec,
        input_size: int,
        hidden: int | Sequence[int] = (64, 32),
        cell_options: Mapping[str, Any] | None = None,
        bidirectional: bool = False,
        merge: str = "concat",
        dropout: float = 0.0,
        batch_first: bool = False,
        checkpoint: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        widths = [hidden] if isinstance(hidden, int) else list(hidden)
        if not widths or min(widths) < 1:
            raise GatewiseError(f"hidden must be one or more widths of at least 1, not {hidden}.")
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.input_size, self.layers = input_size, nn.ModuleList()
        self.dropout, kind = nn.Dropout(dropout), find_cell(cell)
        for width in widths:
            built = build_cell(kind, input_size, width, cell_options)
            sizes = guess_state_sizes(built, input_size, width)
            layer = Recurrent(built, sizes, backend, batch_first, bidirectional, merge, checkpoint)
            if bidirectional:
                layer.reverse_cell = build_cell(kind, input_size, width, cell_options)
            self.layers.append(layer)
            input_size = 2 * width if bidirectional and merge == "concat" else width
        self.output_size = input_size

    def forward(
        self,
        x: Tensor,
        state: Sequence[State] | None = None,
        lengths: Lengths = None,
        resets: Tensor | None = None,
        extra: Sequence[Tensor] = (),
        context: Sequence[Tensor] = (),
    ) -> tuple[Tensor, tuple[State, ...]]:
        if state is not None and len(state) != len(self.layers):
            raise GatewiseError(
                f"The state must have one entry for each of {len(self.layers)} layers."
            )
        finals = []
        for depth, layer in enumerate(self.layers):
            start = None if state is None else state[depth]
            x = self.dropout(x) if depth else x
            x, final = layer(x, start, lengths, resets, extra, context)
            finals.append(final)
        return x, tuple(finals)

    def _labelled_layers(self) -> dict[str, nn.Module]:
        layers = self.layers if len(self.layers) > 1 else ()
        return {f"_l{depth}": layer for depth, layer in enumerate(layers)}
