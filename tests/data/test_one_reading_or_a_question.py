"""Files from other calendars, survey tools and spreadsheets: the right table, or a question."""

import datetime
import json
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatewise.data import make_grid, read_table, read_times
from gatewise.data.text.texts import label_text_table
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ReadSettings

DAYS = pd.date_range("2024-01-01", periods=75, unit="us")


def times_of(columns, formats=None, **options):
    """The steps of a table of time columns, and the formats that a model would remember."""
    frame = pd.DataFrame(columns)
    table = read_table(frame.assign(y=5.5), ReadSettings(**options), formats)
    grid = make_grid(table, ["y"], time=list(frame))
    return grid.clock.times(grid.steps()), table.formats


@pytest.fixture
def workbook(tmp_path):
    def save(rows, merged=()):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return save


def buddhist(form):
    return [f"{day:{form.replace('%Y', str(day.year + 543))}}" for day in DAYS]


@pytest.mark.parametrize(
    ("columns", "form"),
    [
        ({"t": buddhist("%Y-%m-%d")}, None),
        ({"t": buddhist("%d/%m/%Y 00:00")}, None),
        ({"t": buddhist("%d/%m/%Y")}, "%d/%m/%Y"),
        ({"t": buddhist("%Y%m%d")}, "%Y%m%d"),
        ({"t": buddhist("%d%m%Y")}, "%d%m%Y"),
        ({"year": DAYS.year + 543, "month": DAYS.month, "day": DAYS.day}, None),
    ],
)
def test_buddhist_years_are_asked_about_and_remembered(columns, form):
    with pytest.raises(GatewiseError, match=r"--years buddhist.*--years gregorian"):
        times_of(columns, time_format=form)
    times, formats = times_of(columns, time_format=form, years="buddhist")
    assert times.equals(DAYS)
    assert times_of(pd.DataFrame(columns)[20:30], formats)[0].equals(DAYS[20:30])
    assert times_of({"t": DAYS.astype(str)}, formats)[0].equals(DAYS)


def test_buddhist_years_of_two_digits_are_refused():
    with pytest.raises(GatewiseError, match="four digits"):
        times_of({"t": DAYS[:40].strftime("%d/%m/67")}, years="buddhist")
    with pytest.raises(GatewiseError, match="--years gregorian if 67 is 1967"):
        times_of({"t": DAYS[:40].strftime("%d/%m/67")})
    assert times_of({"t": DAYS[:40].strftime("%d/%m/67")}, years="gregorian")[0].year[0] == 1967


@pytest.mark.parametrize("year", [113, 1403, 2567])
def test_dates_of_another_calendar_with_no_punctuation_are_no_counter(year):
    with pytest.raises(GatewiseError, match="--time-format %Y%m%d"):
        times_of({"t": [f"{year}{day:%m%d}" for day in DAYS[40:70]]})


@pytest.mark.parametrize("year", [1403, 2567, 5784])
def test_a_far_year_may_be_meant(year):
    texts = [f"{year}-01-{day:02}" for day in range(1, 20)]
    with pytest.raises(GatewiseError, match="far from the present"):
        times_of({"t": texts})
    assert times_of({"t": texts}, years="gregorian")[0][0].year == year


@pytest.mark.parametrize("freq", ["3h", "12h", "D", "MS"])
def test_serial_dates_that_may_be_a_counter_are_asked_about(freq):
    true = pd.date_range("2024", periods=40, freq=freq, unit="us")
    serials = {"time": (true - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")}
    with pytest.raises(GatewiseError, match=r"01 January 2024.*count or --time-format excel"):
        times_of(serials)
    with pytest.raises(GatewiseError, match='--time "time"'):
        make_grid(read_table(serials | {"y": 5.5}), ["y"])
    times, formats = times_of(serials, time_format="excel")
    assert times.equals(true)
    assert times_of(serials, formats)[0].equals(true)


@pytest.mark.parametrize("field", ["%V", "%W", "%U"])
@pytest.mark.parametrize("form", ["%Y-%V", "%Y%V", "%V/%Y", "Week %V %Y", "%V,%Y"])
def test_weeks_are_iso_only_on_evidence(form, field):
    true = pd.date_range("2019-02", periods=40, freq="W-SUN" if field == "%U" else "W-MON")
    parts = form.replace("%V", field).split(",")
    names = ["week", "year"] if len(parts) > 1 else ["t"]
    columns = {name: true.strftime(part) for name, part in zip(names, parts, strict=True)}
    with pytest.raises(GatewiseError, match="how weeks are numbered") as question:
        times_of(columns)
    flag = re.search(f'--time-format "([^"]*{field}[^"]*)"', str(question.value))[1]
    times, formats = times_of(columns, time_format=flag)
    assert list(times) == list(true) == list(times_of(columns, formats)[0])


def test_weeks_with_iso_markers_that_skip_week_53_are_asked_about():
    weeks = pd.date_range("2020-06", periods=60, freq="W-MON")
    with pytest.raises(GatewiseError, match='"%Y-W%W"'):
        times_of({"t": weeks.strftime("%Y-W%W")})


@pytest.mark.parametrize("weeks", [range(1, 54), range(53)])
def test_weeks_that_iso_lacks_are_named_as_weeks(weeks):
    texts = [f"{year}-{week:02}" for year in (2021, 2022) for week in weeks]
    with pytest.raises(GatewiseError, match=r'weeks are numbered.*"%Y-%W".*period'):
        times_of({"t": texts})


def test_the_flag_for_iso_weeks_with_a_weekday():
    columns = dict(DAYS.isocalendar().reset_index(drop=True))
    with pytest.raises(GatewiseError, match='"%Y %V %u"'):
        times_of(columns)
    assert times_of(columns, time_format="%Y %V %u")[0].equals(DAYS)


def survey(captions, answers):
    rows = "".join(f"R{n},text {n},{answers[n % len(answers)]}\n" for n in range(30))
    return f"id,Q1,Q2\n{captions}\n{rows}"


@pytest.mark.parametrize("answers", [["1", "2", "5"], ["Agree", "Disagree"]])
@pytest.mark.parametrize(
    "captions", ["Response ID,Why?,How was it?", ",Why?,Rating", "Id,Why?,Rating\n{a},{b},{c}"]
)
def test_captions_are_asked_about_and_remembered(saved, captions, answers):
    path, names = saved(survey(captions, answers)), ["Q1", "Q2"]
    with pytest.raises(GatewiseError, match=r"row 2: .*--captions.*--no-captions"):
        read_table(path, names=names)
    kept = read_table(path, ReadSettings(captions=False), names=names)
    assert len(kept) == len(read_table(path, formats=kept.formats, names=names)) > 30
    trained = read_table(path, ReadSettings(captions=True), names=names)
    assert set(trained.texts("Q2")) == set(answers)
    for text in ("Q1\nWhy?\ngood\nbad\n", "Q1\ngood\nbad\n"):
        later = read_table(saved(text), formats=trained.formats, names=["Q1"], keep_totals=True)
        assert later.texts("Q1") == ["good", "bad"]


def test_a_first_example_is_no_caption(saved):
    for first, answers in (("Agree", ["Agree", "Disagree"]), ("ERR", ["1", "2"])):
        path = saved(survey(f"R,odd,{first}", answers))
        assert len(read_table(path, ReadSettings(missing="ERR"), names=["Q1", "Q2"])) == 31


@pytest.mark.parametrize(
    ("text", "texts"),
    [
        ("t\na\nb\n\n\n", "ab"),
        ('t\na\n""\nb\n\n', "a-b"),
        ('t\na\nb\n""\n', "ab-"),
        ("t\na\nb\n\nc\n\n\n", "ab-c--"),
        ("t,n\na,1\n,2\n,\n,\n", "a-"),
        ("t,n\na,1\n,\nb,2\n,\n\n", "a-b-"),
        ("t,n\na,\n,2\nb,3\n,\n", "a-b-"),
    ],
)
def test_empty_rows_at_the_end_are_examples_if_examples_may_be_empty(saved, text, texts):
    table = read_table(saved(text), names=["t"], keep_totals=True, keys=())
    assert "".join(text or "-" for text in table.texts("t")) == texts


def test_blank_lines_at_the_end_of_plain_text_follow_the_same_rule():
    for lines, count in ((["a", "b", "", ""], 2), (["a", "", "b", ""], 4)):
        assert len(label_text_table(lines, "a.txt", ReadSettings(), classes=[])) == count


@pytest.mark.parametrize("decimal", [None, "comma"])
def test_json_numbers_keep_their_value_beside_decimal_commas(saved, decimal):
    rows = [{"x": x, "y": 1.234} for x in (1.234, "2,5", "1.250", 7)]
    table = read_table(saved(json.dumps(rows), "a.json"), ReadSettings(decimal=decimal))
    assert table.matrix(["x", "y"]).T.tolist() == [[1.234, 2.5, 1250, 7], [1.234] * 4]
    assert list(table.take([2, 1, 0]).numbers("x")) == [1250, 2.5, 1.234]


def test_a_stored_number_does_not_show_the_mark_of_a_text(saved):
    with pytest.raises(GatewiseError, match="--decimal"):
        read_table(saved('{"y": 1.234}\n{"y": "2,500"}\n', "a.jsonl")).numbers("y")


def test_merged_cells_hold_for_each_of_their_rows(workbook):
    hours = pd.date_range("2024", periods=48, freq="h", unit="us")
    rows = [[None, None if t.hour else t.date(), t.hour, 5.5] for t in hours]
    path = workbook([["Load"], [None, "date", "hour", "y"], *rows], ["A1:D1", "B3:B26", "B27:B50"])
    assert read_times(read_table(path), ["date", "hour"]).written().equals(hours)
    assert "Filled 46 merged cells from the row above." in read_table(path).notes.lines
    with pytest.raises(GatewiseError, match="cells were merged"):
        read_times(read_table(workbook([[None, "date", "hour", "y"], *rows])), ["date", "hour"])


def test_merged_cells_of_an_ods_file_hold_as_well(tmp_path):
    def cell(text, rows=1):
        kind = f'office:value-type="string" table:number-rows-spanned="{rows}"'
        return f"<table:table-cell {kind}><text:p>{text}</text:p></table:table-cell>"

    def sheet(title, rows):
        margin = '<table:table-cell table:number-columns-repeated="2"/>'
        top = f'<table:table-row table:number-rows-repeated="3">{margin}</table:table-row>'
        body = "".join(f"<table:table-row>{margin}{row}</table:table-row>" for row in rows)
        return f'<table:table table:name="{title}">{top}{body}</table:table>'

    covered = "<table:covered-table-cell/>"
    shops = [cell("shop"), cell("A", 2), covered, cell("B"), "<table:table-cell/>"]
    rows = [shop + cell(y) for shop, y in zip(shops, ["y", 5, 7, 3, 4], strict=True)]
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    sheets = sheet("notes", [cell("note", 9)]) + sheet("sales", rows)
    with zipfile.ZipFile(path := tmp_path / "sales.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        file.writestr("content.xml", f"<office:body {spaces}>{sheets}</office:body>")
    assert read_table(path).texts("shop") == ["A", "A", "B", ""]


def test_a_merged_target_may_be_a_sum(workbook):
    path = workbook([["year", "q", "y"], [2024, 1, 70], [None, 2, None]], ["A2:A3", "C2:C3"])
    assert read_table(path, names=["year", "q"], keys=["year", "q"]).numbers("year")[1] == 2024
    with pytest.raises(GatewiseError, match='rows 2 to 3 of "y" are merged'):
        read_table(path, names=["year", "q", "y"], keys=["year", "q"])


def test_a_name_that_is_merged_down_a_header_of_two_rows(workbook):
    rows = [["t", "Load"], [None, "North", "South"], *([day, 5.5, 6.5] for day in DAYS[:9])]
    assert read_table(workbook(rows, ["A1:A2", "B1:C1"])).columns == ["t", "North", "South"]


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ("a,1,1 b,2,1 Subtotal,3,2 c,4,1 d,1,1", "abcd"),
        ("a,10,2 b,25,4 Total_North,35,6 c,4,1", "abc"),
        ("a,11,1 b,24,1 Subtotal,35,2 c,4,1 d,5,1 Total,44,4", "abcd"),
        ("a,10,2.5 b,20,3.5 Total,30,3.17 c,5,1.5 d,6,2.5 Total,11,2.05", "abcd"),
        ("a,1, b,2, X_Total,3, c,4, d,5, Y_Total,9, N_Total,12, e,8, Z_Total,8, Sum,20,", "abcde"),
    ],
)
def test_subtotals_with_no_dates(read, rows, kept):
    table = read("sku,units,price\n" + rows.replace(" ", "\n").replace("_", " "))
    assert table.texts("sku") == list(kept)
    assert table.notes.warnings


@pytest.mark.parametrize("second", ["A,ERR,off", "Shop,First day,Second day"])
@pytest.mark.parametrize("header", ["id,d1,d2", ",d1,d2", "id,2024-01,2024-02"])
def test_a_row_of_words_never_replaces_the_header(read, header, second):
    text = f"{header}\n{second}\nB,5,3\nC,9,4\nD,2,8\n"
    with pytest.raises(GatewiseError, match=r"row 2: .*--captions"):
        read(text)
    for captions, rows in ((True, 3), (False, 4)):
        table = read(text, captions=captions)
        assert (table.columns[1:], len(table)) == (header.split(",")[1:], rows)


def test_a_dated_row_of_words_is_data(read):
    table = read("t,a,b\n2024-01-01,off,ERR\n2024-01-02,1,5\n2024-01-03,7,2\n2024-01-04,3,3\n")
    assert (table.columns, len(table)) == (["t", "a", "b"], 4)


def test_captions_in_a_dataframe(saved):
    frame = pd.read_csv(saved(survey("Response ID,Why?,How was it?", ["1", "2", "5"])))
    with pytest.raises(GatewiseError, match=r"The data, row 0: .*--captions"):
        read_table(frame)
    assert len(read_table(frame, ReadSettings(captions=False))) == 31
    trained = read_table(frame, ReadSettings(captions=True))
    assert list(trained.numbers("Q2")) == [1, 2, 5] * 10
    assert list(read_table(frame, formats=trained.formats).rows) == list(range(1, 31))


def test_a_terminals_colours_are_no_part_of_the_cells(read):
    table = read("\x1b[1mt\x1b[0m,y\n1,\x1b[1;31m5.5\x1b[0m\n2,\x1b[32m7\x1b[m\n")
    assert (table.columns, list(table.numbers("y"))) == (["t", "y"], [5.5, 7])


@pytest.mark.parametrize(
    "label", ["Subtotal,", "{shop} Total,", ",Total {shop}", "2024-01 Total,", ",Zwischensumme"]
)
def test_subtotals_go_if_they_add_up(saved, label):
    def report(subtotal):
        blocks = (
            f"2024-01-01,{shop},1.5\n2024-01-02,{shop},4\n{label.format(shop=shop)},{subtotal}\n"
            for shop in "AB"
        )
        return saved(f"day,shop,y\n{''.join(blocks)}Grand Total,,11\n")

    table = read_table(report(5.5))
    assert list(table.numbers("y")) == [1.5, 4, 1.5, 4]
    assert any(note.is_warning and "2 subtotals" in note.text for note in table.notes)
    assert len(read_table(report(5.5), keep_totals=True)) == 7
    with pytest.raises(GatewiseError, match=r"row 4: .*subtotal"):
        make_grid(read_table(report(9)), ["y"], time=["day"], id=["shop"])


@pytest.mark.parametrize("times", [("2024-01-01", "2024-01-02"), (0, 1), (2023, 2024)])
def test_a_series_called_total_is_no_subtotal(read, times):
    rows = "".join(f"{t},A,1\n{t},B,4\n{t},Total,5\n" for t in times)
    assert len(read(f"t,shop,y\n{rows}{times[1]},C,2\n")) == 7


def test_a_review_that_happens_to_add_up_is_no_subtotal(read):
    assert len(read("review,stars\ngood,1\nbad,2\nTotal rubbish,3\nfine,2\n")) == 4


@pytest.mark.parametrize("cell", ['="{}"', '"=""{}"""'])
def test_cells_wrapped_for_a_spreadsheet(read, cell):
    rows = [["id", "day", "y"], ["00123", "2024-01-01", "1.5"], ["00123", "2024-01-02", "2"]]
    table = read("".join(",".join(map(cell.format, row)) + "\n" for row in rows))
    assert (table.texts("id"), list(table.numbers("y"))) == (["00123"] * 2, [1.5, 2])
    assert read_times(table, "day").written().equals(DAYS[:2])


@pytest.mark.parametrize("unit", [" kW", "kWh", " °C", "\xa0m3/h", " lux"])
def test_a_unit_that_every_cell_has(read, unit):
    table = read(f"t;y\n1;12{unit}\n2;\n3;-1,5{unit}\n4;2,25{unit}\n")
    assert table.kind("y") == "number"
    assert_array_equal(table.numbers("y"), [12, np.nan, -1.5, 2.25])
    with pytest.raises(GatewiseError, match=r'in "MW", and the model\'s in'):
        read("t;y\n1;12 MW\n", table.formats).numbers("y")
    with pytest.raises(GatewiseError, match=r'row 3: "2 MW" differs in its unit'):
        read(f"t;y\n1;12{unit}\n2;2 MW\n3;5{unit}\n").numbers("y")


def test_two_currencies_are_refused():
    with pytest.raises(GatewiseError, match='row 1: "€2" is not in \\$'):
        read_table({"y": ["$1.5", "€2", "$3"]}).numbers("y")


def test_names_that_start_with_a_number_stay_names():
    for names in (["101A", "102A"], ["1st", "2nd"], ["3 stars", "5 stars"]):
        assert read_table({"x": names}).kind("x") == "category"


@pytest.mark.parametrize("form", [None, "%d/%m/%Y"])
def test_stored_dates_beside_dates_as_text(workbook, form):
    def times(cells):
        path = workbook([["t", "y"], *([cell, 5.5] for cell in cells)])
        return read_times(read_table(path, ReadSettings(time_format=form)), "t").written()

    mixed = [day.date() if n % 3 else f"{day:%d/%m/%Y}" for n, day in enumerate(DAYS)]
    assert times(mixed).equals(DAYS)
    assert times_of({"t": mixed}, time_format=form)[0].equals(DAYS)
    swapped = (
        datetime.date(day.year, day.day, day.month) if day.day <= 12 else f"{day:%d/%m/%Y}"
        for day in DAYS[8:16]
    )
    with pytest.raises(GatewiseError, match="swapped day and month"):
        times(swapped)
