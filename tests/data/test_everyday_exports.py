"""Tables as SQL clients, loggers and offices write them, and data that only resembles a report."""

import numpy as np
import pandas as pd
import pytest

from gatewise.data import read_table
from gatewise.errors import GatewiseError

VALUES = [12.5, 40.25, 7.0, 19.75, 33.5, 21.0]
DATED = [f"2024-01-{n + 14},{value}" for n, value in enumerate(VALUES)]
NAMED = [f"{name},{value}" for name, value in zip("abcdef", VALUES, strict=True)]
BARS = [f"| {row.replace(',', ' | ')} |" for row in DATED]
BORDER = "+------------+-------+"


@pytest.mark.parametrize(
    "lines",
    [
        [BORDER, "| t | y |", BORDER, *BARS, BORDER, "6 rows in set (0.00 sec)"],
        ["-" * 20, "| t | y |", "-" * 20, *BARS, "-" * 20, "| | 134 |", "-" * 20],
        ["┌───┬───┐", "│ t │ y │", "├───┼───┤", *(b.replace("|", "│") for b in BARS), "└───┴───┘"],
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


@pytest.mark.parametrize(
    "lines",
    [
        ["t,y", *DATED, "", "Total usage,134", "Daily average,22.33", "Highest day,40.25"],
        ["t,y", *DATED, "Sum,134", "Normal,120.5", "Departure,13.5"],
        ["name|y", "----+---", *(row.replace(",", "|") for row in NAMED), "(6 rows)"],
        ["name,y", *NAMED, "", "Flags:", "p,provisional"],
        ["t,y", *DATED[:3], "NULL,59.75", *DATED[3:], "NULL,74.25", "NULL,134"],
        ["name,y", *NAMED, "Total,134", "", "..,not available", "Notes:", "1,Not yet final."],
        ["name,kind,y", *(row.replace(",", ",x,") for row in NAMED), "", "End:,1/5/2024 10:14"],
    ],
)
def test_a_footer_is_left_out(read, lines):
    assert read("\n".join(lines) + "\n").numbers("y").tolist() == VALUES


@pytest.mark.parametrize(
    "footer", [["Mean,22.33", "SD,12.5", "% RSD,56"], ["count,6", "mean,22.33", "25%,14.31"]]
)
def test_one_answer_drops_a_block_of_statistics(read, footer):
    text = "\n".join(["name,y", *NAMED, *footer])
    assert read(text, subtotals=True).numbers("y").tolist() == VALUES


@pytest.mark.parametrize(
    "text",
    [
        "answer,share,y a,26%,41 b,49%,77 c,15%,23 d,7%,12 e,3%,5 ,Answered,158 ,Skipped,4",
        "pupil,y Possible,100 a,97 b,56 c,84 d,41 e,76 Class_average,70.8",
        "name,y Total_North,1550 a,410 Total_South,350 b,90 Total_West,80 c,40",
        "name,y a,120 b,340 c,210 Total_revenue,990 Total_orders,40 Total_customers,31",
    ],
)
def test_a_doubtful_summary_is_not_read_as_data(read, text):
    with pytest.raises(GatewiseError, match="subtotals"):
        read(text.replace(" ", "\n").replace("_", " "))


def test_totals_that_are_less_than_a_row_beside_them_are_names(read):
    rows = ["Mint Total,7.62", "Total Care,5.27", "Kids,8.23", "Fresh,7.8", "Total Repair,4.22"]
    assert len(read("\n".join(["name,y", *rows]))) == len(rows)


def test_repeated_rows_of_very_different_sizes_are_data():
    for seed in range(5):
        rates = np.random.default_rng(seed).uniform(1, 9, 15).repeat(4)
        assert len(read_table(rates[:, None] ** np.arange(70, 78))) == len(rates)


@pytest.mark.parametrize(
    "text",
    [
        "grade,comment,y\na,good work,3\nb,fine,7.5\nc,poor,1\na,top,9\n\nb,late entry,",
        "day,y\n1,3.5\n2,7\n3,1.2\n4,9\n\n5,not measured",
    ],
)
def test_a_row_that_begins_as_the_others_do_is_no_marked_note(read, text):
    assert len(read(text)) == 5


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        (["text,by", "good,x", "-----", "bad,y", "(30 rows),"], 4),
        (["text|by", "----+--", "good|x", "bad|y", "-------", "(2 rows)"], 2),
    ],
)
def test_a_text_to_predict_is_layout_only_on_evidence(saved, lines, count):
    assert len(read_table(saved("\n".join(lines)), keep_totals=True)) == count


@pytest.mark.parametrize("freq", ["D", "h"])
def test_a_printed_data_frame_gives_its_table(read, freq):
    times = pd.date_range("2024-01-14", periods=12, freq=freq)
    frame = pd.DataFrame({"t": times, "y": VALUES * 2}, index=range(0, 24, 2))
    texts = [frame.to_string(), frame.to_string(index=False), frame[["y"]].to_string()]
    dated = frame.assign(t=3).set_axis(times)
    for text in [*texts, dated.to_string(), dated.rename_axis("date").to_string()]:
        assert read(text).numbers("y").tolist() == VALUES * 2


def test_quoted_ids_are_not_taken_for_row_names(read):
    assert read('"id","y"\n"1",12.5,\n"2",3.5,\n').numbers("y").tolist() == [12.5, 3.5]
    with pytest.raises(GatewiseError, match="3 cells under a header of 2"):
        read('"id","y"\n"1",1,200\n"2",800\n"3",825\n')


@pytest.mark.parametrize("title", [[], ["By channel"]])
@pytest.mark.parametrize(("rows", "name"), [(DATED, "amount"), (NAMED, "y")])
def test_a_second_table_is_named_as_the_cause(read, rows, name, title):
    text = "\n".join(["t,y", *rows, "", *title, f"channel,{name}", "web,59.5", "shop,106.25"])
    with pytest.raises(GatewiseError, match="a second table starts here") as error:
        read(text).numbers("y")
    assert "missing" not in str(error.value)


@pytest.mark.parametrize("title", [[], ["Summary"]])
def test_a_second_table_below_columns_of_words_is_refused(read, title):
    reviews = [f"review {letter},{'pos' if letter < 'g' else 'neg'}" for letter in "abcdefghijkl"]
    text = "\n".join(["text,label", *reviews, "", *title, "label,count", "pos,6", "neg,6"])
    with pytest.raises(GatewiseError, match="row 15: a second table starts here"):
        read(text)
    assert len(read(text, subtotals=False)) == 15 + len(title)
    assert len(read("\n".join(["text,label", *reviews, "", *reviews]))) == 24


def test_a_word_after_a_blank_line_may_still_be_a_gap(read):
    with pytest.raises(GatewiseError, match=r"missing.* second table may"):
        read("\n".join(["name,y", *NAMED, "", "Bob,absent", "Ann,17"])).numbers("y")


def test_codes_that_spell_statistics_are_read_with_the_flag_that_is_named(read):
    text = "\n".join(["code,y", "ALL,26.39", "AVG,24.82", *NAMED])
    with pytest.raises(GatewiseError, match="--no-subtotals if all rows are data"):
        read(text)
    assert list(read(text, subtotals=False).texts("code"))[:3] == ["ALL", "AVG", "a"]


def test_the_residue_of_rounding_is_no_sum():
    residue = np.random.default_rng(3).integers(-60, 60, 200) * 3.6532519e-20
    residue[:12] = residue[0] * (1 + 0.1 ** np.arange(1, 13))  # a recursion that settles
    assert len(read_table({"det": residue})) == len(residue)
