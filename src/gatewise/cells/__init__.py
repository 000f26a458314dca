"""The built-in cells. Each is its equations, and goes through the same compiler as a user's."""

from gatewise.cells.catalog import CELLS, CellSpec, build_cell, find_cell
from gatewise.cells.lstm import (
    EventLSTMCell,
    LayerNormLSTMCell,
    LSTM25Cell,
    LSTMCell,
    PeepholeLSTMCell,
)
from gatewise.cells.simple import GRUCell, RNNCell
from gatewise.cells.slstm import SLSTMCell

__all__ = [
    "CELLS",
    "CellSpec",
    "EventLSTMCell",
    "GRUCell",
    "LSTM25Cell",
    "LSTMCell",
    "LayerNormLSTMCell",
    "PeepholeLSTMCell",
    "RNNCell",
    "SLSTMCell",
    "build_cell",
    "find_cell",
]
