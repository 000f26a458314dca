"""The size that a baseline is built to match."""

from collections.abc import Sequence


def lstm_parameters(input_size: int, hidden: Sequence[int], directions: int = 1) -> int:
    """The number of weights in a stack of LSTM layers of these widths."""
    inputs = (input_size, *(directions * width for width in hidden[:-1]))
    return sum(
        directions * 4 * width * (size + width + 1)
        for size, width in zip(inputs, hidden, strict=True)
    )
