import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gatewise.data import LIMITS, read_table, read_text, read_times
from gatewise.errors import GatewiseError
from gatewise.notes import collect
from gatewise.settings.reading import ReadSettings

FRAME = pd.DataFrame(
    {
        "time": pd.date_range("2024-01-30", periods=6, freq="12h", unit="us"),
        "site": ["007", "NA", "007", "NA", "007", "NA"],
        "load": [947.8, 1053.25, -3.5, 0.0, 12.0, 1.234],
    }
)
CSV = FRAME.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)


def zipped(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("export/data.csv", text)
        archive.writestr("__MACOSX/._data.csv", "")
    return buffer.getvalue()


def workbook():
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="Cover")
        FRAME.to_excel(book, sheet_name="Load", index=False, startrow=2, startcol=1)
    return buffer.getvalue()


SAVINGS = {
    "plain.csv": CSV,
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "unicode.txt": CSV.replace(",", "\t").encode("utf-16"),
    "german.csv": FRAME.to_csv(index=False, sep=";", decimal=","),
    "bars.txt": CSV.replace(",", " | "),
    "spaces.txt": CSV.replace(" ", "T").replace(",", "   "),
    "printed.txt": FRAME.to_string(index=False),
    "quoted.csv": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "index.csv": FRAME.to_csv(),
    "names.csv": " TIME , Site,Load \n" + BODY,
    "declared.csv": "sep=,\n" + CSV,
    "titles.csv": "Load report,,\nExported,2024-02-03\n\n" + CSV,
    "groups.csv": "When,Where,What\n" + CSV,
    "units.csv": f"{HEADER}\nUTC,,MW\n{BODY}",
    "padded.csv": CSV.replace("\n", ",,\n") + ",,,,\n\n   \n",
    "footer.csv": CSV + "Total,,2010.784\nSource: the utility\n",
    "joined.csv": CSV.replace("2024-01-31 00", f"{HEADER}\n2024-01-31 00"),
    "data.csv.gz": gzip.compress(CSV.encode()),
    "data.csv.bz2": bz2.compress(CSV.encode()),
    "data.CSV.XZ": lzma.compress(CSV.encode()),
    "data.zip": zipped(CSV),
    "data.jsonl": FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "data.json": FRAME.to_json(orient="records", date_format="iso"),
    "data.parquet": FRAME.to_parquet(),
    "indexed.parquet": FRAME.set_index("time").to_parquet(),
    "data.xlsx": workbook(),
}


def assert_is_the_frame(table):
    assert read_times(table, "time").written().equals(pd.Index(FRAME["time"]))
    assert list(table.labels("site")) == list(FRAME["site"])
    assert_array_equal(table.numbers("load"), FRAME["load"])


@pytest.mark.parametrize("name", SAVINGS)
def test_every_way_of_saving_reads_the_same(saved, name):
    assert_is_the_frame(read_table(saved(SAVINGS[name], name)))


@pytest.mark.parametrize(
    "source",
    [FRAME, FRAME.set_index(["site", "time"]), FRAME.astype(object), FRAME.to_dict("list")],
)
def test_frames_are_exact(source):
    assert_is_the_frame(read_table(source))


def test_a_frame_is_left_unchanged():
    frame = pd.DataFrame({"y": [1.0, -999.0]})
    assert np.isnan(read_table(frame, ReadSettings(missing="-999")).numbers("y")[1])
    assert frame["y"].tolist() == [1, -999]


def test_arrays_have_numbered_columns():
    assert read_table(np.eye(2)).columns == ["1", "2"]
    with pytest.raises(GatewiseError, match="an array of rows"):
        read_table(np.zeros((2, 2, 2)))


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("1 2.5 3 \n1 3.5 4 \n", ["1", "2", "3"], 2),
        ("5\n6\n", ["1"], 2),
        ("NaN\n5\n6\n7\n", ["1"], 4),
        ("a,1,5,3,8\nb,4,2\nc,7,1,9\n", ["1", "2", "3", "4", "5"], 3),
        ("ham\tsee you\nspam\twin now\nham\tok\n", ["1", "2"], 3),
        ("label\ttext\nham\tsee you\nspam\twin now\n", ["label", "text"], 2),
        ("review\nvery good\nnot bad\nawful\nso so\n", ["review"], 4),
        ("load\n947,8\n12,5\n3\n", ["load"], 3),
        ("1,5 2,5\n3,5 4\n", ["1", "2"], 2),
        ("# a b\n1 2\n4 8\n", ["a", "b"], 2),
        ("id,2001,2002,2003\na,5,3,9\nb,4,8,1\n", ["id", "2001", "2002", "2003"], 2),
        ("a,b,c\n1,2,3\n5,9,2\n8,1,1\n", ["a", "b", "c"], 3),
        ("Sales,\n\nmonth,units\n2020-01,5\n2020-02,6\n", ["month", "units"], 2),
        ("id,y\nA,oops\nA,2\nA,3\nA,4\n", ["id", "y"], 4),
        ("x,x,\n1,2,7\n3,5,9\n", ["x", "x.2", "3"], 2),
        ("lat,52.5\nlon,13.4\n\nid,y\n" + "A,1\n" * 70, ["id", "y"], 70),
        ('y\n1\n""\n\n3\n\n', ["y"], 4),
        ("y\n\n1\n\n5\n\n3\n\n", ["y"], 3),
        ("region,y\nTotal,5\nNorth,2\nTotal,6\n", ["region", "y"], 3),
    ],
)
def test_layouts(read, text, columns, rows):
    table = read(text)
    assert (table.columns, len(table)) == (columns, rows)


def test_header_can_be_overruled(read):
    assert read("1,5\n3,4\n", header=True).columns == ["1", "5"]
    assert len(read("a,b\nc,d\n", header=False)) == 2
    assert len(read("A,x\nB,y\nC,1\nD,2\nE,3\nF,4\n", header=False)) == 6


def test_quotes_never_swallow_rows(read):
    texts = ['"an opening', "plain", 'a 5 inch"', '"Hello" she said']
    assert read("y\ttext\n" + "".join(f"1\t{text}\n" for text in texts)).texts("text") == texts
    assert read('y,text\n1,"two\nlines"\n0,b\n').texts("text") == ["two\nlines", "b"]
    with pytest.raises(GatewiseError, match=r"row 3: a quote opens"):
        read('y,text\n1,a\n0,"b\n1,c\n0,d\n')


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "time,load\n", "no rows"),
        ("a.csv", "a,b\n1,2\n3,4,5\n6,7\n", "row 3: 3 cells under a header of 2"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-9], "cannot be read"),
        ("a.parquet", "PAR1 and no more", "not a readable Parquet"),
        ("a.xlsx", workbook()[:900], "not a readable workbook"),
        ("a.jsonl", '{"a": 1}\n{"a": \n', "row 2"),
        ("a.json", '[{"a": 1},\n{"a": 2}\n{"a": 3}]', "row 3: this is not JSON: Expecting ','"),
        ("a.csv", bytes(range(256)) * 9, "--encoding"),
    ],
    ids=range(9),
)
def test_damaged_files(saved, name, content, message):
    with pytest.raises(GatewiseError, match=message):
        read_table(saved(content, name))


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(GatewiseError, match="no such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(GatewiseError, match="is a folder"):
        read_text(tmp_path)


def test_unknown_column_shows_columns_encoding_and_nearest(read):
    table = read("Zeit,Wärme\n1,2\n".encode("cp1252"), encoding="cp1251")
    with pytest.raises(GatewiseError, match=r'"Zeit", "Wдrme".*nearest name is "Wдrme".*cp1251'):
        table.find("Wärme")


def test_a_wrong_encoding_names_the_row(read):
    with pytest.raises(GatewiseError, match=r"row 3: this is not utf-8"):
        read("a\nb\né\n".encode("latin-1"), encoding="utf-8")


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("日期,用电负荷", "gbk"),
        ("t,temp °C", "cp1252"),
        ("t,Łódź", "cp1250"),
        ("t,Тверь", "cp1251"),
    ],
)
def test_an_older_encoding_is_right_or_asked_for(read, header, encoding):
    raw = (header + "\n1,2" * 200).encode(encoding)
    trained = read(raw, encoding=encoding)
    assert trained.columns == header.split(",")
    with pytest.raises(GatewiseError, match="Pass --encoding"):
        read(raw, trained.formats)


def test_an_encoding_that_the_text_shows_needs_no_flag(read):
    text = "这家餐厅的菜非常好吃，服务也很周到，下次还会再来。"
    assert read(("text" + f"\n{text}" * 20).encode("gbk")).texts("text")[0] == text


def test_ids_stay_as_typed_and_lookalikes_are_reported(read):
    table = read("id,y\nÉa,1\nE\u0301a,2\n07,3\n7,4\nNorth,5\nnorth,6\n,7\n")
    with collect() as notes:
        labels = table.labels("id")
    assert list(labels.categories) == ["Éa", "07", "7", "North", "north"]
    assert list(labels.codes) == [0, 0, 1, 2, 3, 4, -1]
    assert '"North" and "north"' in notes.lines[-1]
    with pytest.raises(GatewiseError, match="row 8: the id is empty"):
        table.groups(["id"])


@pytest.mark.parametrize("limit", ["bytes", "rows", "columns"])
def test_limits(saved, monkeypatch, limit):
    monkeypatch.setitem(LIMITS, limit, 2)
    with pytest.raises(GatewiseError, match=f"limit for {limit} is 2"):
        read_table(saved(CSV))


def test_a_compressed_file_stops_unpacking_at_the_limit(saved, monkeypatch):
    monkeypatch.setitem(LIMITS, "bytes", 1000)
    with pytest.raises(GatewiseError, match="unpacks to more"):
        read_table(saved(gzip.compress(b"1\n" * 9999), "a.csv.gz"))


def test_utf8_is_never_mistaken(read):
    table = read("t;y\n" + "".join(f"{i};{i}.25 €\n" for i in range(50)))
    assert (table.format["encoding"], table.numbers("y")[1]) == ("utf-8", 1.25)
