"""Files in, typed tables out; time grids. Nothing here imports torch."""

from gatewise.data.clocks import Clock
from gatewise.data.files import read_text
from gatewise.data.grid import Grid, make_grid
from gatewise.data.limits import LIMITS, check_limit
from gatewise.data.notes import Notes
from gatewise.data.output import check_output, replacing, write_table
from gatewise.data.sequences import Sequences, read_sequences, wide_sequences
from gatewise.data.sources import read_table
from gatewise.data.table import Table
from gatewise.data.times import Times
from gatewise.data.ts import is_ts, read_ts

__all__ = [
    "LIMITS",
    "Clock",
    "Grid",
    "Notes",
    "Sequences",
    "Table",
    "Times",
    "check_limit",
    "check_output",
    "is_ts",
    "make_grid",
    "read_sequences",
    "read_table",
    "read_text",
    "read_ts",
    "replacing",
    "wide_sequences",
    "write_table",
]
