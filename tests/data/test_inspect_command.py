import json

import pandas as pd
import pytest

from gatewise.cli import main


@pytest.fixture
def export(saved):
    hours = pd.date_range("2024-01-01", periods=30, freq="h").delete([10, 11])
    rows = [f"{hour},{site},{50 + hour.hour},5" for site in ("007", "NA") for hour in hours]
    return saved(
        "\n".join(["time,site,load,temp", *rows, rows[0], "2024-01-02 06:00:00,NA,-999,5"])
    )


def test_json(export, capsys):
    options = ["--time", "time", "--id", "site", "--target", "load", "--missing", "-999"]
    assert main(["inspect", export, *options, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    expected = {"rows": 58, "series": 2, "frequency": "h", "gaps": 5, "repeats": 1}
    assert {name: found[name] for name in expected} == expected
    assert (found["start"], found["end"]) == ("2024-01-01 00:00:00", "2024-01-02 06:00:00")
    assert [column["type"] for column in found["columns"]] == [
        "time",
        "category",
        "number",
        "number",
    ]


def test_a_suspect_is_shown_with_everything_else(export, capsys):
    assert main(["inspect", export, "--id", "site", "--target", "load"]) == 0
    shown = capsys.readouterr().out
    for words in ("58 rows", "suspected placeholder -999", "--missing -999", "Frequency  h"):
        assert words in shown


def test_what_cannot_be_read_is_shown_and_fails(export, capsys):
    export.write_text(export.read_text().replace(",NA,5", ",NA,6"))
    assert main(["inspect", export, "--time", "time", "--target", "load"]) == 1
    shown = capsys.readouterr()
    assert "Repeats    29 rows" in shown.out
    assert "--id" in shown.err


@pytest.mark.parametrize(
    ("name", "content", "options", "shown"),
    [
        ("a.train", "1 good , really\n0 bad\n", ["--format", "label-text"], '"1" (1), "0" (1)'),
        ("a.conllu", "1\tHi\thi\tINTJ" + "\t_" * 6 + "\n", [], '"INTJ" (1)'),
        ("a.ts", "@classLabel true a\n@data\n1,2:3,4:a\n", [], "Channels  2"),
        ("a.txt", "1 0.5 0.7\n-1 0.1 0.2\n", ["--label", "1", "--wide"], "2, of 2 steps"),
    ],
)
def test_other_tasks(saved, capsys, name, content, options, shown):
    assert main(["inspect", saved(content, name), *options]) == 0
    assert shown in capsys.readouterr().out
