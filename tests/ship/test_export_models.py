import json
import sys
from pathlib import Path

import onnx
import pandas as pd
import pytest
from ship_models import KINDS, assert_same_table, trained, with_future

import gatewise
from gatewise import GatewiseError
from gatewise.cli import main
from gatewise.registry import all_tasks
from gatewise.runtime.model import with_checksum


def test_every_pipeline_is_among_the_kinds():
    assert {trained(kind)[0].pipeline.name for kind in KINDS} == set(
        {name for task in all_tasks().values() for name in task.pipelines}
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_file_gives_the_originals_table(kind, exported):
    model, data = trained(kind)
    data, shipped = with_future(model, data), gatewise.runtime.load(exported(kind))
    table = shipped.predict(data)
    assert_same_table(table, model.predict_table(data))
    assert sorted(table) == sorted(shipped.pipeline.schema().outputs)


def test_an_exported_generator_samples_as_the_original(exported):
    shipped, options = gatewise.runtime.load(exported("plays")), {"length": 30, "seed": 1}
    assert shipped.sample("the ", **options) == trained("plays")[0].sample("the ", **options)


def test_the_command_line_exports_and_predicts(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, data = trained("sites")
    model.save("m.gw")
    data.to_csv("d.csv", index=False)
    assert main(["export", "m.gw", "-o", "m.onnx"]) == 0
    assert "1 GRU" in capsys.readouterr().out
    assert main(["predict", "m.gw", "d.csv", "-o", "a.csv"]) == 0
    assert main(["predict", "m.onnx", "d.csv", "-o", "b.csv", "--plot", "b.png"]) == 0
    assert_same_table(pd.read_csv("b.csv"), pd.read_csv("a.csv"))
    for arguments, message in [
        (["export", "m.gw", "-o", "m.gw"], "also an input"),
        (["export", "m.gw", "-o", "m.bin"], "ends in .onnx"),
        (["export", "m.onnx", "-o", "n.onnx"], "is an export"),
        (["export", "m.gw", "-o", "n.onnx", "--check", "d.csv"], "fp16 or int8"),
        (["predict", "absent.onnx", "d.csv"], "no such file"),
        (["evaluate", "m.onnx", "d.csv"], "file that `train` wrote"),
    ]:
        assert main(arguments) == 1
        assert message in capsys.readouterr().err


def edited(source, target, change):
    model = onnx.load(source)
    header = json.loads(model.metadata_props[0].value)
    change(header)
    model.metadata_props[0].value = json.dumps(header)
    target.write_bytes(with_checksum(model.SerializeToString()))
    return target


def test_a_file_from_someone_else_runs_none_of_their_code(exported, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Pipeline: ...")
    monkeypatch.syspath_prepend(tmp_path)

    def name_a_module(header):
        header["pipeline"]["name"] = "planted:Pipeline"

    with pytest.raises(GatewiseError, match="planted"):
        gatewise.runtime.load(edited(exported("runs"), tmp_path / "m.onnx", name_a_module))
    assert "planted" not in sys.modules


def test_a_file_cannot_take_its_weights_from_another(exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.load(exported("runs")), "m.onnx", save_as_external_data=True, size_threshold=0)
    Path("m.onnx").write_bytes(with_checksum(Path("m.onnx").read_bytes()))
    with pytest.raises(GatewiseError, match="cannot be loaded"):
        gatewise.runtime.load("m.onnx")


def test_a_damaged_or_newer_file_is_refused(exported, tmp_path):
    path = edited(exported("runs"), tmp_path / "m.onnx", lambda header: header.update(format=99))
    with pytest.raises(GatewiseError, match="Upgrade"):
        gatewise.runtime.load(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(GatewiseError, match=r"m\.onnx cannot be loaded"):
        gatewise.runtime.load(path)


def test_no_zeroed_block_goes_unnoticed(exported, tmp_path):
    whole, path = exported("forecast").read_bytes(), tmp_path / "m.onnx"
    for start in range(0, len(whole), 512):
        damaged = whole[:start] + bytes(len(whole[start : start + 512])) + whole[start + 512 :]
        path.write_bytes(damaged)
        if damaged != whole:
            with pytest.raises(GatewiseError, match=r"damaged|cannot be loaded"):
                gatewise.runtime.load(path)
