"""Tables as SQL clients, loggers and offices write them, and data that only resembles a report."""

import pytest

VALUES = [12.5, 40.25, 7.0, 19.75, 33.5, 21.0]
DATED = [f"2024-01-{n + 14},{value}" for n, value in enumerate(VALUES)]
BARS = [f"| {row.replace(',', ' | ')} |" for row in DATED]
BORDER = "+------------+-------+"


@pytest.mark.parametrize(
    "lines",
    [
        [BORDER, "| t | y |", BORDER, *BARS, BORDER, "6 rows in set (0.00 sec)"],
        ["-" * 20, "| t | y |", "-" * 20, *BARS, "-" * 20, "| | 134 |", "-" * 20],
        ["| t | y |", "|:---|---:|", *BARS],
        ["Date range,Last week", "t,y", *DATED],
        ["t,y", ",2020=100", *DATED],
        ["TOA5,Station", "TIMESTAMP,y", "TS,Deg C", ",Avg", *DATED],
        ["StartDate,y", '"{""ImportId"":""startDate""}","{""ImportId"":""QID1""}"', *DATED],
        ['"t","y"', *(f'"{n + 1}",{row}' for n, row in enumerate(DATED))],
    ],
)
def test_an_export_gives_its_table(read, lines):
    assert read("\n".join(lines) + "\n").numbers("y").tolist() == VALUES


def test_a_rule_below_the_header_of_texts_is_no_example(read):
    table = read("text,label\n----,-----\ngood,pos\n-----,neg\nbad,neg\n")
    assert list(table.texts("text")) == ["good", "-----", "bad"]
