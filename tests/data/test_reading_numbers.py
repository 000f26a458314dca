import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatewise.data import read_table
from gatewise.errors import GatewiseError
from gatewise.notes import collect

NAN = np.nan


def column(cells, separator=";"):
    return f"id{separator}y\n" + "".join(f'a{separator}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12", "1,00,000"], [1234.5, 12, 100_000]),
        (["1.234,5", "1.234", "-0,5"], [1234.5, 1234, -0.5]),
        (["1 234,5", "1\u202f234", "1’234,5"], [1234.5, 1234, 1234.5]),
        (["$1,200.50", "-$3", "($4.00)", "$-5"], [1200.5, -3, -4, -5]),
        (["12,5 €", "EUR 3", "12,5%"], [12.5, 3, 12.5]),
        (["−3.5", "3.5-", "+2", "１２", "1E3", ".5"], [-3.5, -3.5, 2, 12, 1000, 0.5]),
        (["TRUE", "false"], [1, 0]),
        (["1", "", "NA", "null", "#N/A", "NaN"], [1, NAN, NAN, NAN, NAN, NAN]),
        (["0.1", "0.30000000000000004"], [0.1, 0.30000000000000004]),
    ],
)
def test_spellings(read, cells, expected):
    table = read(column(cells))
    assert table.kind("y") == "number"
    assert_array_equal(table.numbers("y"), expected)


@pytest.mark.parametrize("cell", ["oops", "inf", "1e999", "1,5", "12 kW", "1-2", "-", "#DIV/0!"])
def test_a_bad_cell_is_named(read, cell):
    text = "Report\n\n" + column([1.5, 2.5, 3.5, cell, 4.5])
    with pytest.raises(GatewiseError) as refusal:
        read(text).numbers("Y")
    assert f'data.csv, column "y", row 7: "{cell}"' in str(refusal.value)
    assert np.isnan(read(text, missing=[cell]).numbers("y")[3])


def test_an_ambiguous_mark_is_asked_for_or_remembered(read):
    text = column(["1.250", "980"])
    with pytest.raises(GatewiseError, match=r'row 2: "1\.250".*--decimal'):
        read(text).numbers("y")
    assert read(text, decimal="point").numbers("y")[0] == 1.25
    trained = read(column(["1,5"]))
    trained.numbers("y")
    assert read(text, trained.formats).numbers("y")[0] == 1250
    assert read(column(["1.250", "0.5"]), trained.formats).numbers("y")[0] == 1.25
    assert read(column(["1.250", "1.125"], ","), trained.formats).numbers("y")[0] == 1.25


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_dot_beside_hundreds_may_mark_thousands(read, separator):
    text = f"t{separator}y\n01.2020{separator}891\n02.2020{separator}1.107\n"
    with pytest.raises(GatewiseError, match="--decimal"):
        read(text).numbers("y")
    assert list(read(text, decimal="comma").numbers("y")) == [891, 1107]


def test_other_columns_settle_the_mark(read):
    assert read("a\ty\n0,5\t1.250\n").numbers("y")[0] == 1250
    assert read("a;y\n0.5;1.250\n").numbers("y")[0] == 1.25
    assert read(column(["1,250", "980"], ",")).numbers("y")[0] == 1250


@pytest.mark.parametrize("placeholder", [-999, -9999.9, 99999, -32768, 3.4e38, -200])
def test_placeholders_are_refused(placeholder):
    values = np.r_[np.linspace(5, 40, 30), [placeholder] * 3]
    with pytest.raises(GatewiseError, match="placeholder"):
        read_table(values).numbers("1")


@pytest.mark.parametrize(
    "values",
    [[0] * 50 + [9999], np.arange(1000), np.arange(-999, 1000), [*range(50), 5000], [-999] * 9],
)
def test_real_extremes_are_kept(values):
    assert_array_equal(read_table(np.array(values)).numbers("1"), values)


def test_a_placeholder_matches_however_it_is_written(read):
    table = read(column(["-999,0", "-999", "1,5"]), missing="-999")
    with collect() as notes:
        assert_array_equal(table.numbers("y"), [NAN, NAN, 1.5])
    assert notes.lines == ['Read 2 placeholders in "y" as missing.']


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["0"] * 3000 + ["a", "b"], "category"),
        (["yes", "no", "yes", "maybe"], "category"),
        (["1.5", "2.5", "ERR", "ERR", "ERR"], "number"),
        (["2024-01-01", "2024-01-02"], "time"),
        (["", "NA"], "empty"),
    ],
)
def test_kinds(cells, kind):
    assert read_table(pd.DataFrame({"y": cells})).kind("y") == kind
