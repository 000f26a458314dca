import csv

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatewise.data import read_table, read_times, replacing, write_table
from gatewise.data.writing import check_table_output
from gatewise.errors import GatewiseError

TEXTS = [
    "=1+1",
    "+cmd",
    "-1+2",
    "@SUM(A1)",
    "\tx",
    " =1",
    "＝1",
    "'=1",
    "'plain",
    "-1e-05",
    "a;=1",
    "007",
]
FRAME = pd.DataFrame(
    {
        "=id": TEXTS,
        "time": pd.date_range("2023-10-29", periods=len(TEXTS), freq="h", tz="Europe/Berlin"),
        "forecast": -np.arange(len(TEXTS)) / 3,
    }
)


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.parquet", "a.jsonl"])
@pytest.mark.parametrize("compression", ["", ".gz", ".bz2", ".xz", ".zip", ".zst"])
def test_round_trip(tmp_path, name, compression):
    name += compression
    write_table(FRAME, tmp_path / name)
    table = read_table(tmp_path / name)
    assert table.texts("=id") == TEXTS
    assert (read_times(table, "time").written() == FRAME["time"]).all()
    assert_array_equal(table.numbers("forecast"), FRAME["forecast"])


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_no_cell_is_a_formula(capsys, dtype):
    write_table(FRAME.astype({"=id": dtype}), None)
    lines = capsys.readouterr().out.splitlines()
    cells = [row[0] for row in csv.reader(lines)]
    assert cells == ["'=id", *(f"'{text}" for text in TEXTS[:8]), *TEXTS[8:]]
    assert lines[11].startswith('"a;=1"')


def test_an_input_is_never_an_output(saved, tmp_path):
    source = saved("y\n1\n")
    (tmp_path / "link.csv").symlink_to(source)
    with pytest.raises(GatewiseError, match="also an input"):
        write_table(FRAME, tmp_path / "link.csv", [FRAME, source])
    assert source.read_text() == "y\n1\n"


@pytest.mark.parametrize(
    ("name", "message"), [("", "is a folder"), ("no/a.csv", "does not exist"), ("a.xlsx", r"\.csv")]
)
def test_bad_outputs(tmp_path, name, message):
    with pytest.raises(GatewiseError, match=message):
        check_table_output(tmp_path / name)


def test_a_failed_write_leaves_the_old_file(saved, tmp_path):
    path = saved("old")

    def fail():
        with replacing(path) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
