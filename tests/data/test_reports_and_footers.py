"""Reports as programs print them give their table. Rows that only resemble a footer stay."""

import pandas as pd
import pytest

from gatewise.data import read_table, read_times
from gatewise.errors import GatewiseError

VALUES = [12.5, 40.25, 7.0, 19.75, 33.5, 21.0]
DATED = [f"2024-01-{n + 14},{value}" for n, value in enumerate(VALUES)]
NAMED = [f"{name},{value}" for name, value in zip("abcdef", VALUES, strict=True)]
SPACED = [row.replace(",", " 00:00:00 ") for row in DATED]
FRAMED = [f"|{row.replace(',', '|L1|')}|" for row in DATED]


@pytest.mark.parametrize(
    "lines",
    [
        ["t,y", *DATED, ",134"],
        ["t,y", *DATED[:3], ",59.75", *DATED[3:], ",74.25", ",134", "", "Printed by Ann"],
        ["t,y", *DATED, "Minimum,7", "Maximum,40.25", "Average,22.33", "Total,134"],
        ["t,y", *DATED, "Source: the office, table 12", "Note: provisional"],
        ["t,y", "Total,134", *DATED],
        ["Output,Page 1 of 2", "t,y", *DATED[:3], "", "Output,Page 2 of 2", "t,y", *DATED[3:]],
        ["t,y", "UTC,kW", *DATED[:3], "t,y", "UTC,kW", *DATED[3:]],
        ["-" * 9, "|t|line|y|", "|-----|", *FRAMED, "|-----|", "|*||134|", "-" * 9],
        ["t y", *SPACED, "", "(6 rows affected)"],
        ["t y", *SPACED, "Grand Total 134"],
        ['"t" "y"', *(f'"{n + 1}" {row.replace(",", " ")}' for n, row in enumerate(DATED))],
        ["name,y", *NAMED, "Average,22.33"],
        ["name,y", *NAMED, "Count,6", "Min,7", "Std. Dev.,12.5"],
        ["name,y", *NAMED, "All,134"],
        ["name,y", *NAMED, "Razem,134"],
        ["name,y", *NAMED[:3], "North Average,19.92", *NAMED[3:], "South Average,24.75"],
        ["name,y", "Total,134", "North Total,59.75", *NAMED[:3], "South Total,74.25", *NAMED[3:]],
        ["name,y", "Total,134", *NAMED],
        ["name,y", *NAMED, "Total,134", "Printed by Ann"],
        ["name,y", *NAMED, "", "Source: the office", "Provisional"],
    ],
)
def test_what_surrounds_the_data_is_left_out(read, lines):
    assert read("\n".join(lines) + "\n").numbers("y").tolist() == VALUES


@pytest.mark.parametrize(
    "rows",
    [
        "Ann,100 Bo,70 Cy,85 Max,100",
        "good,5 bad,1 fine,3 Average,3",
        "good,5 bad,1 fine,3 Average,3 Average,3",
        "good,2024 bad,2023 fine,2024 Average,2024",
        "good,9.99 bad,9.99 Average,9.99 fine,9.99",
        "Total,400 Shell,520 BP,310 Esso,440",
        "a,1 b,2 c,5 d,",
    ],
)
def test_a_first_or_last_row_may_be_data(read, rows):
    assert len(read("name,y\n" + rows.replace(" ", "\n"))) == len(rows.split())


def test_a_pupil_called_max_counts_towards_the_total(read):
    assert read("name,y\nAnn,100\nBo,70\nMax,100\nTotal,270\n").texts("name")[-1] == "Max"


def test_a_row_that_lost_its_date_is_no_total(read):
    with pytest.raises(GatewiseError, match="the time is empty"):
        read_times(read("\n".join(["t,y", *DATED, ",18.5"])), "t")


def test_a_last_text_to_predict_is_no_footnote(saved):
    path = saved("text,stars\ngood,5\nbad,1\nfine,3\n\nawful,\n")
    assert read_table(path, keep_totals=True).texts("text")[-1] == "awful"


@pytest.mark.parametrize("first", ["the app and the bill,topic", "wrong contract,legal"])
def test_a_first_row_with_a_label_of_its_own_is_asked_about(read, first):
    texts = [f"the {a} was {b}" for a in ("app", "bill", "order") for b in ("late", "bad", "wrong")]
    rows = "".join(f"{text},{'ab'[n % 2]}\n" for n, text in enumerate(texts * 20))
    text = f"text,label\n{first}\n{rows}a,rare\nb,rarer\nc,rarest\n"
    with pytest.raises(GatewiseError, match=r"--no-captions .* example of a class"):
        read(text)
    assert [len(read(text, captions=answer)) for answer in (True, False)] == [183, 184]
    frame = pd.DataFrame([line.split(",") for line in [first, *rows.splitlines() * 3, first]])
    assert len(read_table(frame)) == 542


def test_amounts_of_money(read):
    assert read("n\ty\n1\t$2,088\n2\t$802\n3\t $-   \n").numbers("y").tolist() == [2088, 802, 0]
    with pytest.raises(GatewiseError, match="decimal mark or a thousands mark"):
        read("n\ty\n1\tR$ 5,799\n2\tR$ 5,899\n").numbers("y")


def test_times_as_pandas_and_javascript_write_them(read):
    spans = read_times(read("t,y\n0 days 23:00:00,1\n1 days 00:30:00,2\n"), "t")
    assert spans.values.tolist() == [82_800, 88_200]
    stamp = "Mon Mar 04 2024 06:00:00 GMT+0100 (Central European Standard Time)"
    assert read_times(read(f"t,y\n{stamp},1\n"), "t").written()[0] == pd.Timestamp(
        "2024-03-04 05:00Z"
    )


def test_a_name_that_holds_sun_marks_no_week_from_sunday():
    times = read_times(read_table({"Messung": ["KW 05/2024", "KW 06/2024"]}), "Messung")
    assert times.written()[0] == pd.Timestamp("2024-01-29")


def test_a_name_with_a_comma_is_shown_with_its_quotes():
    with pytest.raises(GatewiseError, match="""quotes of its own: '"Date, GMT"'"""):
        read_table({"Date, GMT": [1], "y": [2]}).find("Date")


def test_notes_below_a_table_of_words_are_no_classes(read):
    rows = "".join(f"{'ab'[n % 2]},text {n}\n" for n in range(12))
    assert len(read(f"label,text\n{rows}\nCases by reason\nGenerated by: admin\n")) == 12
    spaced = "".join(f"text {n},\n\n" for n in range(12))
    assert len(read(f"text,note\nfirst,seen\n\ntext 1,seen\n\n{spaced}")) == 14


def test_the_rules_of_a_boxed_list_are_no_rows(read):
    rule, rows = "-" * 20 + "\n", "".join(f"|1{n}.03.2024| {n},5 |\n" for n in range(3, 9))
    assert len(read(f"{rule}|t         |y    |\n{rule}{rows}{rule}").numbers("y")) == 6


@pytest.mark.parametrize("count", [100, 3000])
def test_many_footnotes_are_asked_about(read, count):
    rows, notes = ["name,y", *NAMED * 40, "g,"], [f"note {n}," for n in range(count)]
    text = "\n".join([*rows, "", *notes])
    with pytest.raises(GatewiseError, match=r"row 244: .* may be a footnote"):
        read(text)
    assert [len(read(text, subtotals=answer)) for answer in (True, False)] == [241, 241 + count]
    assert len(read("\n".join([*rows, *notes]))) == 241 + count
    assert len(read("\n".join([*rows, *notes, "", "Provisional"]))) == 241 + count
