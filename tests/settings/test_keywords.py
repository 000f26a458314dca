"""Messages name keywords in Python, and flags on the command line."""

import ast
import re
from pathlib import Path

import pandas as pd
import pytest
import typer.main

import gatewise
from gatewise import keywords
from gatewise.cli import application, main
from gatewise.doctor.findings import Finding
from gatewise.estimator.report import Report
from gatewise.keywords import phrased, speaking_in_flags
from gatewise.notes import collect, warn


@pytest.fixture(autouse=True)
def _in_python():
    with speaking_in_flags(False):
        yield


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("--freq needs dates: see --time.", "freq= needs dates: see time=."),
        ("Use --duplicates sum --absent zero.", 'Use duplicates="sum", absent="zero".'),
        ("Pass --no-bidirectional or --resume.", "Pass bidirectional=False or resume=True."),
        ("--min-coverage 0.5, say (--valid FILE)", "min_coverage=0.5, say (valid=FILE)"),
        ("Pass --missing -999,n/a to read it.", 'Pass missing="-999,n/a" to read it.'),
        ('Pass --time "a --b" or --exclude load.', 'Pass time="a --b" or exclude="load".'),
        ("Try: --known temperature", 'Try: known="temperature"'),
        ("Resample with --freq h.", 'Resample with freq="h".'),
        ("--missing 007 or --keep-float32 head.", 'missing="007" or keep_float32="head".'),
        ("--vectors: it is damaged.", "vectors: it is damaged."),
        ('"--free text" is no number, -- or a--b', None),
        ("data/--old/x.csv and data\\--old: no such file.", None),
        ("Run this:\n  trtexec --onnx=m.onnx --noTF32", None),
    ],
)
def test_a_flag_becomes_its_keyword(written, read):
    assert phrased(written) == (read or written)


def test_each_caller_reads_its_own_form(tmp_path, capsys):
    pd.DataFrame({"load": range(50)}).to_csv(file := tmp_path / "load.csv", index=False)
    with pytest.raises(gatewise.GatewiseError, match="valid_size= must be"):
        gatewise.Forecaster(valid_size=-1).fit(file)
    assert main(["train", "forecast", file, "--valid-size", "-1", "-o", tmp_path / "m.gw"]) == 1
    assert "--valid-size must be" in capsys.readouterr().err
    with collect(pass_on=False) as said:
        warn("Train with --loss mse.")
    assert said.warnings == ['Train with loss="mse".']


def options_of(command):
    yield from command.params
    for each in getattr(command, "commands", {}).values():
        yield from options_of(each)


def test_the_switches_and_choices_that_the_source_names_are_known():
    options = list(options_of(typer.main.get_command(application())))
    switches = {each.opts[0][2:] for each in options if getattr(each, "is_flag", False)}
    assert switches >= keywords.SWITCHES
    choices = {
        (each.opts[0][2:], word) for each in options for word in (each.metavar or "").split("|")
    }
    assert ("absent", "zero") in choices
    for file in Path(gatewise.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if "cli" in file.parts or not isinstance(getattr(node, "value", None), str):
                continue
            for name, word in re.findall(r"--(?:no-)?([a-z-]+)(?: ([a-z]+)(?![\w-]))?", node.value):
                assert name in keywords.SWITCHES or name not in switches, (file, name)
                assert not word or word in keywords.CHOICES or (name, word) not in choices, file


def test_results_that_are_shown_name_keywords_too():
    finding = Finding("overfit", "warning", "", "", "Stop sooner.", "--max-steps 20 --clip 1")
    assert str(finding).endswith("max_steps=20, clip=1")
    report = Report("", {"mae": 1.0}, notes=["Train with --loss mse."])
    assert 'loss="mse"' in str(report)
    assert "loss=" in report._repr_html_()
