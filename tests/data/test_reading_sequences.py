import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gatewise.data import read_sequences, read_ts, wide_sequences
from gatewise.errors import GatewiseError

TS = "# about\n@problemName x\n@CLASSLABEL true Up down\n@data\n1,?,3:4,5,6:Up\n\n7:8:down\n"


def test_long_form_is_sorted_within_each_id(read):
    table = read("unit,cycle,x\nb,2,1\na,1,2\nb,1,3\nb,1,3\n")
    found = read_sequences(table, ["x"], ["unit"], ["cycle"])
    assert (list(found.ids["unit"]), list(found.times), list(found.rows)) == (
        ["b", "a"],
        [1, 2, 1],
        [2, 0, 1],
    )
    assert_array_equal(found[0], [[3], [1]])
    with pytest.raises(GatewiseError, match=r"row 2 and row 3.*--id"):
        read_sequences(read("t,x\n1,5\n1,6\n"), ["x"], time=["t"])


def test_wide_form_keeps_inner_gaps_and_trims_the_end(read):
    found = wide_sequences(read("a,1.5,,3.5\nb,4.5,5.5\na,1.5,2.5,3.5\n"), ["1"])
    assert list(found.lengths) == [3, 2, 3]
    assert_array_equal(found[0][:, 0], [1.5, np.nan, 3.5])


def test_ts(saved):
    found, labels = read_ts(saved(TS, "a.ts"))
    assert (list(labels), list(found.lengths)) == (["Up", "down"], [3, 1])
    assert_array_equal(found[0], [[1, 4], [np.nan, 5], [3, 6]])


def test_ts_with_times_and_targets(saved):
    text = "@timeStamps true\n@targetLabel true\n@data\n"
    text += "(2020-01-01 00:00:00,1),(2020-01-01 00:01:00,2):0.5\n"
    found, targets = read_ts(saved(text, "a.ts"))
    assert (found[0].tolist(), targets.tolist()) == ([[1], [2]], [0.5])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("@data", "", "no @data"),
        ("7:8", "7", "row 7: 1 channel"),
        ("7:8", "7:x", 'row 7: "x" is not a number'),
        (":down", ":sideways", 'row 7: the label "sideways"'),
    ],
)
def test_damaged_ts(saved, old, new, message):
    with pytest.raises(GatewiseError, match=message):
        read_ts(saved(TS.replace(old, new), "a.ts"))
