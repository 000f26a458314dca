"""Files in, typed tables out; time grids. Nothing here imports torch."""

from gatewise.data.limits import LIMITS, check_limit
from gatewise.data.notes import Notes
from gatewise.data.outputs import check_output, replacing
from gatewise.data.reading.files import FilePath, extension, read_text
from gatewise.data.reading.sheets import cell_text
from gatewise.data.reading.sources import read_table
from gatewise.data.reading.table import Table
from gatewise.data.sequences.tables import SequenceSet, read_sequences, wide_sequences
from gatewise.data.sequences.ts import is_ts, read_ts
from gatewise.data.time.clocks import Clock
from gatewise.data.time.grid import Grid, make_grid
from gatewise.data.time.times import Times
from gatewise.data.time.zones import DAY
from gatewise.data.writing import write_table

__all__ = [
    "DAY",
    "LIMITS",
    "Clock",
    "FilePath",
    "Grid",
    "Notes",
    "SequenceSet",
    "Table",
    "Times",
    "cell_text",
    "check_limit",
    "check_output",
    "extension",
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
