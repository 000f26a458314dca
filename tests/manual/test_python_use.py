import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from nbclient import NotebookClient
from pandas.testing import assert_frame_equal

from gatewise import Classifier, Detector, Forecaster, GatewiseError, diagnose, export
from gatewise.data.text.texts import texts_in_memory

TINY = {"hidden": 4, "max_steps": 2}


@pytest.fixture(scope="module")
def sales():
    days, noise = pd.date_range("2024-01-01", periods=120), np.random.default_rng(0).random(120)
    shops = {"<b>north</b>": 50 + noise, "south": 30 - noise}
    frames = [pd.DataFrame({"unique_id": name, "ds": days, "y": y}) for name, y in shops.items()]
    return pd.concat(frames, ignore_index=True)


@pytest.fixture(scope="module")
def model(sales):
    return Forecaster(horizon=3, holdout=9, members=1, **TINY).fit(sales)


def test_the_usual_columns_need_no_names_and_can_be_had_back(model, sales):
    assert list(model.predict(sales))[:3] == ["unique_id", "time", "forecast"]
    assert list(model.predict(sales, own_names=True))[:3] == ["unique_id", "ds", "y"]
    assert list(model.backtest(sales, own_names=True))[1:5] == ["origin", "ds", "y", "forecast"]
    assert model.score(sales) == -model.evaluate(sales)["mae"]


def test_a_series_is_forecast_at_its_next_dates(sales):
    series = sales[:120].set_index("ds")["y"]
    table = Forecaster(horizon=2, members=1, **TINY).fit(series).predict(series, own_names=True)
    assert list(table["ds"]) == list(pd.date_range("2024-04-30", periods=2))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_other_frames_come_back_as_they_came(model, sales, convert):
    given = convert(sales)
    for method in (model.predict, model.backtest, model.deployed().predict):
        result = method(given)
        assert type(result) is type(given)
        assert_frame_equal(result.to_pandas(), method(sales), check_dtype=False)


def test_a_polars_result_joins_on_its_dates_and_can_be_drawn(model, sales):
    given = pl.from_pandas(sales).with_columns(pl.col("ds").cast(pl.Date))
    assert len(model.backtest(given, own_names=True).join(given, on=["unique_id", "ds"])) == 18
    for method in (model.predict, model.backtest):
        table = method(given, own_names=True, sum_over=3)
        assert "totals over 3 steps" in model.plot(given, table).axes[0].get_title("left")
    series = given["y"][:120]
    assert len(Forecaster(horizon=2, members=1, **TINY).fit(series).predict(series)) == 2


def test_a_misspelt_keyword_is_named(model, sales, tmp_path):
    with pytest.raises(GatewiseError, match='Did you mean "precision"'):
        export(model, tmp_path / "m.onnx", precison="int8")
    x = np.random.default_rng(0).normal(size=(60, 8))
    classifier = Classifier(filters=0, **TINY).fit(x, np.arange(60) % 2)
    for method in (model.predict, model.backtest, model.evaluate, model.plot, model.diagnose):
        with pytest.raises(GatewiseError, match='Did you mean "encoding"'):
            method(sales, encodng="utf-8")
    for method in (
        classifier.predict,
        classifier.evaluate,
        Detector(**TINY).fit(x[:, :2].repeat(2, 0)).plot,
    ):
        with pytest.raises(GatewiseError, match='Did you mean "encoding"'):
            method(x, encodng="utf-8")


def test_growth_is_no_change_of_unit(model, sales):
    late = (sales["ds"] - sales["ds"][60]).dt.days.clip(lower=0)
    grown, changed = (sales.assign(y=sales["y"] * x) for x in (1.05**late, 1 + 999 * (late > 50)))
    assert not any("unit" in line for line in model.predict(grown).attrs["warnings"])
    for data in (changed, sales.assign(y=sales["y"] / 1000)):
        assert any("Check its unit" in line for line in model.predict(data).attrs["warnings"])


def test_a_notebook_shows_models_reports_and_figures(model, sales, tmp_path):
    model.save(tmp_path / "m.gw")
    sales.to_csv(tmp_path / "sales.csv", index=False)
    cells = [
        "import gatewise; model = gatewise.load('m.gw'); model",
        "model.evaluate('sales.csv')",
        "model.plot('sales.csv')",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)
    shown, report, figure = (cell.outputs[-1].data for cell in notebook.cells)
    assert "Forecaster(" in shown["text/html"]
    assert "<th>mae</th>" in shown["text/html"]
    assert "&lt;b&gt;north" in report["text/html"]
    assert "image/png" in figure


@pytest.mark.parametrize("column", [pl.Series, pa.array, pd.Index, pd.array])
def test_texts_may_come_in_any_column(column):
    texts = ["so good", "so bad"]
    assert texts_in_memory(column(texts)) == texts
    assert texts_in_memory(column([1, 2])) is None


def test_a_stream_and_an_explanation_follow_the_frame(model, sales):
    assert isinstance(model.stream().step(pl.from_pandas(sales)), pl.DataFrame)
    assert "ds" in model.explain(sales, own_names=True)


def test_ordinary_slips_are_told_the_way(model, sales):
    for slip, message in [
        (lambda: Forecaster(h=3), 'Did you mean "horizon"'),
        (lambda: Classifier(target="state"), 'Did you mean "label"'),
        (lambda: model.plot(sales, figsize=(3, 3)), "not a keyword here. There are .*horizon"),
        (lambda: model.plot(sales, "sales.png"), "pass path="),
        (lambda: model.predict(pl.from_pandas(sales).lazy()), r"LazyFrame. Call its collect\(\)"),
        (lambda: model.predict(sales.drop(columns="y")), r'are "unique_id", "ds"\.$'),
        (lambda: model.predict("The pie was late. " * 30), "a text goes in a list"),
        (lambda: diagnose(model, sales), r"model.diagnose\(data\)"),
    ]:
        with pytest.raises(GatewiseError, match=message):
            slip()


def test_a_prompt_shows_a_report_as_its_table(model):
    assert repr(model.report).startswith(model.report.summary())


def test_days_on_an_axis_name_their_month(model, sales):
    figure = model.plot(sales[sales["ds"] < "2024-04-28"])
    labels = [each.get_text() for each in figure.axes[-1].get_xticklabels()]
    assert labels
    assert not any(label.isdigit() for label in labels)
