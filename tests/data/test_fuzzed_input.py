"""Seeded fuzzing of each parser, and each fast path against its plain twin."""

import csv
import io
import random
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gatewise.data import formulas, read_ts
from gatewise.data.inspection.facts import inspect
from gatewise.data.inspection.report import as_text
from gatewise.data.reading import dates, delimited, numbers
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ColumnSettings, GridSettings, ReadSettings

PIECES = [
    *',;\t "\n\n.:-/+()%$09',
    "1",
    "12",
    "24",
    "2024",
    "e9",
    "NA",
    "Z",
    "é",
    "\0",
    "Total",
    "?",
]
HOURS = pd.date_range("2023-10-28 20:00", periods=12, freq="h")
SAMPLES = [
    "t,y\n" + "".join(f"{time},{time.hour}.5\n" for time in HOURS),
    "t;y\n" + "".join(f"{time:%d.%m.%Y %H:%M}+02:00;1.{time.hour:03},5\n" for time in HOURS),
    "t y\n" + "".join(f"{time.timestamp():.0f} {time.hour}\n" for time in HOURS),
    "t,y\n" + "".join(f'{2000 + i // 4} Q{i % 4 + 1},"${i},000"\n' for i in range(12)),
    "t\ty\n" + "".join(f"{i}\t{i}\n" for i in range(12)),
    "t,00:00,12:00\n20240101,1,2\n20240102,3,4\n",
    '{"t": "2024-01", "y": 1}\n{"t": "2024-02", "y": 2, "z": [2]}\n{"t": "2024-03", "y": null}\n',
]


def mutated(text, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        text = (
            text[:start] + rng.choice(["", *PIECES]) + text[start + rng.choice([0, 0, 1, 3, 30]) :]
        )
    return text[: rng.choice([None, None, None, rng.randrange(len(text) + 1)])]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(len(SAMPLES)))
def test_a_damaged_table_is_read_or_refused(saved, seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(40):
        sample = SAMPLES[seed % len(SAMPLES)]
        wide = "12:00" in sample[:20]
        columns = ColumnSettings(time="t", target="y", wide=wide)
        grid = GridSettings(
            freq=rng.choice([None, None, "2h", "B", "Y"]), timezone=rng.choice([None, "CET"])
        )
        try:
            facts = inspect(
                saved(mutated(sample, rng)), columns, ReadSettings(encoding="utf-8"), grid
            )
            outcomes.add(bool(facts["problems"]))
            assert facts["file"] in as_text(facts)
        except GatewiseError:
            outcomes.add(True)
    assert outcomes == {True, False}


def test_a_damaged_ts_file_is_read_or_refused(saved):
    rng, read = random.Random(0), 0
    for _ in range(300):
        text = mutated("@classLabel true a b\n@data\n1,2,?:4,5,6:a\n1.5,2:3,4:b\n", rng)
        with suppress(GatewiseError):
            sequences, labels = read_ts(saved(text, "a.ts"), ReadSettings(encoding="utf-8"))
            assert labels is None or len(labels) == len(sequences)
            assert not np.isinf(sequences.values).any()
            read += 1
    assert 0 < read < 300


@pytest.mark.parametrize("separator", ",;\t")
def test_cells_survive_any_quoting(separator, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 12)  # so that the fast path hands over midway
    rng = random.Random(1)
    for _ in range(150):
        pieces = [piece for piece in PIECES if piece not in " \0"][rng.choice([0, 6]) :]
        rows = [
            ["".join(rng.choices(pieces, k=rng.randrange(3))) for _ in range(3)] for _ in range(4)
        ]
        rows = [["a", "b", "c"], *rows]
        buffer = io.StringIO()
        csv.writer(
            buffer, delimiter=separator, lineterminator="\n", quoting=rng.choice([0, 1])
        ).writerows(rows)
        text = buffer.getvalue()
        assert list(delimited.records(text, separator, "a")) == rows
        columns = delimited.split(text, separator, rows, 0, "a")
        assert [column.to_pylist() for column in columns] == [
            list(c) for c in zip(*rows, strict=True)
        ]


def test_plain_numbers_match_the_general_reader():
    rng = np.random.default_rng(0)
    values = rng.normal(size=500) * 10.0 ** rng.integers(-20, 20, 500)
    texts = pa.array([repr(value) for value in values.tolist()])
    assert_array_equal(numbers.plain_numbers(texts), values)
    assert_array_equal(numbers.to_floats(numbers.simplify(texts), "point"), values)
    grouped = [f"{value:,.2f}".translate(str.maketrans(",.", ".,")) for value in values]
    expected = [float(f"{value:.2f}") for value in values]
    assert_array_equal(numbers.to_floats(numbers.simplify(pa.array(grouped)), "comma"), expected)


def test_iso_times_match_the_general_reader():
    micros = np.random.default_rng(0).integers(-2e15, 4e15, 500)
    texts = pa.array(pd.to_datetime(micros, unit="us").strftime("%Y-%m-%dT%H:%M:%S.%f").tolist())
    days, clocks = dates.split_clock(texts)
    assert_array_equal(dates.parse_iso(texts)[0], micros)
    assert_array_equal(
        dates.date_readings(days.to_pylist())["%Y %m %d"] + dates.parse_clocks(clocks)[0], micros
    )


@pytest.mark.parametrize("form", ["%d.%m.%Y %H:%M:%S", "%m/%d/%y %H:%M", "%Y%m%d %H:%M"])
def test_plain_dates_and_clocks_split_as_the_others_do(form):
    seconds = np.random.default_rng(0).integers(0, 2e9, 100)
    texts = [None, *pd.to_datetime(seconds, unit="s").strftime(form)]
    general = dates.split_clock(pa.array([*texts, "no time"]))
    assert dates.split_clock(pa.array(texts)) == tuple(half[:-1] for half in general)


def test_the_formula_escape_is_reversible():
    rng = random.Random(0)
    texts = pa.array(
        ["".join(rng.choices("'=+-@ \t\na1＝.", k=rng.randrange(5))) for _ in range(3000)]
    )
    escaped = formulas.escape(texts)
    assert formulas.unescape(escaped).equals(texts)
    assert not any(cell.lstrip().startswith(("=", "@", "＝")) for cell in escaped.to_pylist())
