import copy

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from ship_models import assert_same_table, trained, with_future

import gatewise
from gatewise import GatewiseError
from gatewise.backends.onnx.builder import walk_nodes
from gatewise.backends.onnx.precision import is_matrix, weights_by_layer
from gatewise.cli import main
from gatewise.estimator.report import Report
from gatewise.exporting import quantising
from gatewise.nn import Stack
from gatewise.runtime.session import Session


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(quantising, "TIMING_ROUNDS", 1)
    torch.manual_seed(0)
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(("precision", "share"), [("fp16", 0.55), ("int8", 0.36)])
@pytest.mark.parametrize("cell", ["lstm", "gru", "layernorm-lstm"])
def test_every_cell_is_really_quantised(cell, precision, share, path):
    layer = Stack(cell, 96, 96, backend="eager")
    plain = gatewise.export(layer, path).size
    result = gatewise.export(layer, path, precision=precision, tolerance=0.05)
    assert result.size < share * plain
    assert 0 < result.quantised.loss < 0.05
    left = [w for each in weights_by_layer(onnx.load(path)).values() for w in each.values()]
    assert not any(map(is_matrix, left))
    if precision == "int8":
        assert "no faster" in str(result)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_integer_products_do_not_depend_on_batch_mates_or_chunks(cell, path):
    gatewise.export(Stack(cell, 8, 420, backend="eager"), path, precision="int8", tolerance=0.02)
    assert "MatMulInteger" in {node.op_type for node in walk_nodes(onnx.load(path).graph.node)}
    session, states = Session(path.read_bytes()), range(1 + (cell == "lstm"))
    x = np.random.default_rng(0).normal(size=(6, 2, 8)) * [[1], [1000]]
    whole = session.run({"x": x, **{f"state{n}": np.zeros((2, 420)) for n in states}})["output"]
    state = {f"state{n}": np.zeros((1, 420)) for n in states}
    for step in range(6):
        results = session.run({"x": x[step : step + 1, :1], **state})
        state = {name: results[f"new_{name}"] for name in state}
        np.testing.assert_allclose(results["output"][0, 0], whole[step, 0], atol=1e-5)


def test_a_large_linear_layer_multiplies_in_integers(path):
    def probe(batch, steps):
        return {"input": torch.randn(batch, 512)}

    result = gatewise.export(
        torch.nn.Linear(512, 1024), path, probe=probe, precision="int8", tolerance=0.03
    )
    kinds = {node.op_type for node in onnx.load(path).graph.node}
    assert "MatMulInteger" in kinds
    assert "Gemm" not in kinds
    assert result.quantised.by_step.empty


@pytest.mark.parametrize(
    ("kind", "precision"),
    [("forecast", "int8"), ("life", "fp16"), ("reviews", "int8"), ("plays", "int8")],
)
def test_check_reports_the_metric_size_latency_layers_and_steps(kind, precision, path):
    model, data = trained(kind)
    report = gatewise.export(model, path, precision=precision, check=data, tolerance=0.2).quantised
    options = {"include_seen": True} if kind == "forecast" else {}
    options |= {"y": 40 - data["cycle"]} if kind == "life" else {}
    shipped = gatewise.runtime.load(path)
    before, after = (
        m.evaluate(data, **options) for m in (model, model.with_runner(shipped.network))
    )
    expected = [before[before.headline], after[before.headline]]
    assert report.summary.iloc[0].tolist() == pytest.approx(expected, rel=1e-4)
    assert [name[:2] for name in report.summary.index[1:3]] == ["si", "ms"]
    assert report.by_layer["error"].between(1e-7, 0.05).sum() >= 3
    assert report.by_step["step 1"].between(1e-7, 0.1).all()
    data = with_future(model, data)
    numbers = (m.select_dtypes("float") for m in (shipped.predict(data), model.predict_table(data)))
    assert_same_table(*numbers, tolerance=0.05)


def test_a_loss_beyond_the_tolerance_names_the_layer_at_fault(path, capsys):
    model, data = trained("windows")
    model = copy.deepcopy(model)
    with torch.no_grad():
        # A huge weight on an input that is always zero leaves no int8 step for the others.
        model.network.channels.embeddings[0].weight[:, 0] = 0
        model.network.features.weight[:, 2] = 1000
    file, table = path.with_suffix(".gw"), path.with_suffix(".csv")
    model.save(file)
    data.to_csv(table, index=False)
    command = ["export", file, "-o", path, "--precision", "int8"]
    assert main(command) == 1
    assert 'in the layer "features"' in capsys.readouterr().err
    assert not path.exists()
    assert main([*command, "--check", table, "--keep-float32", "features"]) == 0
    assert 'Not quantised, as kept or as holding no matrix: "features"' in capsys.readouterr().out


def test_the_metric_decides_when_there_is_data(path, monkeypatch):
    (model, data), scores = trained("runs"), iter([0.9, 0.882])

    def evaluate(self, data):
        self.predict_table(data)
        return Report("", {"accuracy": next(scores)}, higher_is_better=True)

    monkeypatch.setattr(type(model), "evaluate", evaluate)
    with pytest.raises(GatewiseError, match=r"accuracy is 2\.00%, and the tolerance is 1\.00%"):
        gatewise.export(model, path, precision="fp16", check=data)


def test_a_weight_beyond_float16_stays_finite(path):
    layer = Stack("gru", 4, (4, 4), backend="eager")
    with torch.no_grad():
        layer.layers[1].cell.from_hidden.weight[0, 0] = 1e6
    gatewise.export(layer, path, precision="fp16")
    inputs = {"x": np.ones((2, 1, 4)), "state0": np.zeros((1, 4)), "state1": np.zeros((1, 4))}
    assert np.isfinite(Session(path.read_bytes()).run(inputs)["output"]).all()


def test_a_quantised_stream_equals_its_predict(path):
    model, data = trained("own start")
    gatewise.export(model, path, precision="int8", tolerance=0.1)
    shipped = gatewise.runtime.load(path)
    stream = shipped.stream()
    answers = pd.concat([stream.step(data[row : row + 1]) for row in range(5)], ignore_index=True)
    assert_same_table(answers, shipped.predict(data)[:5])
