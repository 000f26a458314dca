"""Clean files that resemble awkward ones are read as they stand, with no question."""

import numpy as np
import pandas as pd
import pytest

from gatewise.data import make_grid, read_table
from gatewise.errors import GatewiseError


def steps_of(name, times):
    grid = make_grid(read_table({name: times, "y": 5.5}), ["y"], time=[name])
    return list(grid.clock.times(grid.steps()))


@pytest.mark.parametrize("name", ["step", "Cycle no.", "time_s", "second_of_day", "update"])
def test_a_counter_may_pass_through_the_range_of_serial_dates(name):
    assert steps_of(name, range(29_990, 30_010)) == list(range(29_990, 30_010))


def test_a_name_with_a_word_for_a_counter_may_still_be_a_dates():
    assert steps_of("sample_date", range(45_292, 45_300))[0] == pd.Timestamp("2024-01-01")
    with pytest.raises(GatewiseError, match="--time-format excel"):
        steps_of("sample time", range(45_292, 45_300))


@pytest.mark.parametrize("name", ["monthly_income", "sales_per_day", "time_spent"])
def test_a_quantity_with_a_word_of_time_in_its_name_is_no_time(name):
    values = np.random.default_rng(0).integers(30_000, 30_100, 200)
    assert len(make_grid(read_table({name: values, "y": 5.5}), ["y"]).steps()) == 200


@pytest.mark.parametrize(("first", "last"), [(1, 200), (1400, 1700), (1500, 1550), (2015, 2500)])
def test_history_and_simulations_keep_their_years(first, last):
    years = list(range(first, last))
    assert [time.year for time in steps_of("t", [f"{y:04}-01-01" for y in years])] == years


@pytest.mark.parametrize("stray", ["0001-01-01", "2567-01-03", "2924-01-03"])
def test_a_year_apart_from_the_others_is_still_refused(stray):
    with pytest.raises(GatewiseError, match=r"row 2: .* far from the present"):
        steps_of("t", ["2024-01-01", "2024-01-02", stray])


def test_a_rare_label_may_come_first(read):
    rows = "".join(f"text {n},{'ham' if n else 'spam'}\n" for n in range(40))
    assert len(read(f"text,label\n{rows}")) == 40
    with pytest.raises(GatewiseError, match="--captions"):
        read(f"text,label\nYour message,Our verdict\n{rows}")


@pytest.mark.parametrize(
    "labels",
    [
        ["12 kW", "22 kW", "50 kW"],
        ["10 mg", "20 mg", "placebo"],
        ["1.6 TDI", "2.0 TSI"],
        [f"{n} {unit}" for n in range(1, 16) for unit in ("g", "kg")],
    ],
)
def test_a_few_recurring_quantities_are_labels(labels):
    assert read_table({"x": labels * 20}).kind("x") == "category"


@pytest.mark.parametrize("unit", ["°C", " km/h"])
def test_many_recurring_quantities_are_numbers(unit):
    assert read_table({"x": [f"{n % 30}{unit}" for n in range(600)]}).kind("x") == "number"


@pytest.mark.parametrize(
    "text",
    [
        "test,y\nGlucose,92\nTotal Protein,7.1\nLDL,118\nTotal Cholesterol,201\n",
        "brand,y\nShell,520\nBP,310\nTotal,400\nEsso,440\n",
        "text,stars\ngood,1\nbad,2\nTotal rubbish,3\nfine,2\nok,1\nJust average,3\nnice,5\n",
        "text,label\nhi,0\nyo,0\nTotal junk,0\na,0\nb,0\nabout average,0\nc,1\n",
    ],
)
def test_a_row_called_total_may_be_data(read, text):
    assert len(read(text)) == text.count("\n") - 1
