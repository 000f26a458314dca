"""Recurrent layers for torch models. Every one runs on a kernel generated from its equations."""

from gatewise.nn.check import CellReport, check_cell
from gatewise.nn.converting import convert, revert
from gatewise.nn.drop_in import GRU, LSTM, RNN
from gatewise.nn.pooling import Pool, final_output, merge_directions
from gatewise.nn.recurrent import Recurrent
from gatewise.nn.stack import Stack
from gatewise.scan import FallbackWarning, watch
from gatewise.scan.state import detach_state
from gatewise.scan.stream import Stream

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "CellReport",
    "FallbackWarning",
    "Pool",
    "Recurrent",
    "Stack",
    "Stream",
    "check_cell",
    "convert",
    "detach_state",
    "final_output",
    "merge_directions",
    "revert",
    "watch",
]
