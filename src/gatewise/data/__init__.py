"""Files in, typed tables out; time grids. Nothing here imports torch."""

from gatewise.data.limits import LIMITS, check_limit
from gatewise.data.outputs import check_output, replacing
from gatewise.data.reading.cells import TEXT, cell_text
from gatewise.data.reading.files import FilePath, extension, read_text
from gatewise.data.reading.sources import read_table
from gatewise.data.reading.table import Table
from gatewise.data.sequences.tables import SequenceSet, read_sequences, wide_sequences
from gatewise.data.sequences.ts import is_ts, read_ts
from gatewise.data.time.clocks import Clock
from gatewise.data.time.columns import date_columns, read_times, time_columns
from gatewise.data.time.grid import Grid, grid_of, make_grid
from gatewise.data.time.readings import Readings
from gatewise.data.time.times import Times
from gatewise.data.time_units import DAY
from gatewise.data.writing import write_table

__all__ = [
    "DAY",
    "LIMITS",
    "TEXT",
    "Clock",
    "FilePath",
    "Grid",
    "Readings",
    "SequenceSet",
    "Table",
    "Times",
    "cell_text",
    "check_limit",
    "check_output",
    "date_columns",
    "extension",
    "grid_of",
    "is_ts",
    "make_grid",
    "read_sequences",
    "read_table",
    "read_text",
    "read_times",
    "read_ts",
    "replacing",
    "time_columns",
    "wide_sequences",
    "write_table",
]
