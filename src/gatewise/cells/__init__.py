"""The built-in cells. Each is its equations, and goes through the same compiler as a user's."""

from gatewise.cells.catalog import CELLS, CellSpec, build_cell, find_cell
from gatewise.cells.linear import DeltaNetCell, LRUCell, MambaCell, MinGRUCell, MLSTMCell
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
    "DeltaNetCell",
    "EventLSTMCell",
    "GRUCell",
    "LRUCell",
    "LSTM25Cell",
    "LSTMCell",
    "LayerNormLSTMCell",
    "MLSTMCell",
    "MambaCell",
    "MinGRUCell",
    "PeepholeLSTMCell",
    "RNNCell",
    "SLSTMCell",
    "build_cell",
    "find_cell",
]
