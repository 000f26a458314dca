import numpy as np
import pandas as pd
import pytest
from forecast_samples import LOAD, SHOPS, cut_at, fit, hourly, numbers
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import gatewise
from gatewise.cli import main
from gatewise.errors import GatewiseError

CHAIN = SHOPS | {"id": "region,shop", "horizon": 4, "lookback": 8}


def chain(days=600):
    """The shops of "north" share most of their noise. Those of "south" share none, and wander."""
    rng, time = np.random.default_rng(0), pd.date_range("2022-01-01", periods=days)
    weather = rng.normal(0, 3, days)
    north = [100 + weather + rng.normal(0, 1, days) for _ in range(6)]
    south = [100 + rng.normal(0, 1, days).cumsum() for _ in range(6)]
    frames = [
        pd.DataFrame({"region": region, "shop": shop, "time": time, "sales": sales})
        for region, shops in {"north": north, "south": south}.items()
        for shop, sales in enumerate(shops)
    ]
    return pd.concat(frames, ignore_index=True)


@pytest.fixture(scope="module")
def data():
    return chain()


@pytest.fixture(scope="module")
def model(data):
    return fit(data, **CHAIN, season=1, holdout=240, max_steps=40)


def covered(table):
    return table["actual"].between(table["q0.1"], table["q0.9"])


@pytest.mark.parametrize("asked", [{"sum_by": "region"}, {"sum_over": 4}], ids=str)
def test_totals_equal_their_parts_and_their_intervals_hold(model, data, asked):
    parts, totals = model.backtest(data), model.backtest(data, **asked)
    keys = ["region", "origin", "time"] if "sum_by" in asked else ["region", "shop", "origin"]
    added = parts.groupby(keys, observed=True)[["actual", "forecast"]].sum()
    assert_allclose(totals[["actual", "forecast"]], added)
    assert covered(totals).groupby(totals["region"]).mean().between(0.72, 0.88).all()
    latest = totals[totals["origin"] == totals["origin"].max()]
    earlier = data[data["time"] <= totals["origin"].max()]
    assert_allclose(numbers(model.predict(earlier, **asked)), numbers(latest), rtol=1e-5)


def test_totals_are_scored_beside_summed_baselines(model, data):
    asked = {"sum_by": "none", "sum_over": 2, "last": 40}
    report, table = model.evaluate(data, **asked), model.backtest(data, **asked)
    assert list(table) == ["origin", "time", "actual", "forecast", "q0.1", "q0.9"]
    assert report["coverage"] == pytest.approx(covered(table).mean())
    assert report["mae"] == pytest.approx((table["forecast"] - table["actual"]).abs().mean())
    assert report.baselines["zero"]["mae"] == pytest.approx(table["actual"].mean())


def test_paths_match_the_quantiles_and_move_together_as_errors_do(model, data):
    wanted = model.predict(data, quantiles=(0.02, 0.1, 0.3, 0.5, 0.9))
    assert_frame_equal(wanted[["q0.1", "q0.9"]], model.predict(data)[["q0.1", "q0.9"]])
    table = model.predict(data, samples=2000)
    assert list(table) == ["region", "shop", "sample", "time", "forecast"]
    paths = table["forecast"].to_numpy().reshape(12, 2000, 4)
    for name in wanted.columns[-5:]:
        below = paths < wanted[name].to_numpy().reshape(12, 1, 4)
        assert below.mean() == pytest.approx(float(name[1:]), abs=0.015)
    across = np.corrcoef(paths[..., 0])
    assert across[:6, :6].min() > 0.75
    assert abs(across[6:, 6:][np.triu_indices(6, 1)]).max() < 0.3
    north, south = (np.corrcoef(paths[shop].T)[2, 3] for shop in (0, 6))
    assert north < 0.5 < 0.7 < south
    summed = model.predict(data, samples=2000, sum_over=4)
    assert_allclose(summed["forecast"], paths.sum(axis=2).ravel())


def test_an_onnx_file_and_the_command_line_give_the_same(model, data, tmp_path):
    gatewise.export(model, tmp_path / "m.onnx")
    data.to_csv(tmp_path / "d.csv", index=False)
    for asked in ({"samples": 3}, {"sum_by": "region", "sum_over": 2, "quantiles": "0.05,0.95"}):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in asked.items()]
        files = [tmp_path / name for name in ("m.onnx", "d.csv", "out.csv", "out.png")]
        words = ["predict", *files[:2], "-o", files[2], "--plot", files[3], *flags]
        assert not main(list(map(str, words)))
        assert_allclose(numbers(pd.read_csv(files[2])), numbers(model.predict(data, **asked)), 1e-3)


def test_paths_of_sparse_counts_are_whole_packs_with_the_forecast_as_their_mean():
    counts = 6 * np.random.default_rng(0).poisson(0.5, (60, 40))
    parts = pd.DataFrame({"part": np.arange(2400) // 40, "sold": counts.ravel()})
    model = fit(parts, id="part", target="sold", horizon=3, season=1)
    paths = model.predict(parts, samples=300)["forecast"]
    assert (paths % 6 == 0).all()
    assert paths.mean() == pytest.approx(model.predict(parts)["forecast"].mean(), rel=0.03)
    assert (paths == 0).mean() == pytest.approx(np.exp(-0.5), abs=0.06)


def panel_of(values):
    series, steps = values.shape
    return pd.DataFrame({"part": np.repeat(np.arange(series), steps), "sold": values.ravel()})


PARTS = {"id": "part", "target": "sold", "horizon": 4, "lookback": 16, "season": 1}


def test_paths_of_sparse_data_keep_each_pack_size_and_the_share_of_zeros():
    rng, sizes = np.random.default_rng(0), np.repeat([1, 12], 4)
    packs = panel_of(rng.poisson(0.4, (8, 200)) * sizes[:, None])
    model = fit(packs, **PARTS)
    paths = model.predict(packs, samples=200)["forecast"].to_numpy().reshape(8, -1)
    assert (np.gcd.reduce(paths.astype(int), axis=1) == sizes).all()

    amounts = panel_of((rng.random((8, 200)) < 0.3) * rng.gamma(3, 2, (8, 200)))
    model = fit(amounts, **PARTS)
    paths = model.predict(amounts, samples=500)["forecast"]
    assert paths.mean() == pytest.approx(model.predict(amounts)["forecast"].mean(), rel=0.05)
    assert (paths == 0).mean() == pytest.approx(0.7, abs=0.04)
    assert paths.quantile(0.99) == pytest.approx(amounts["sold"].quantile(0.99), rel=0.25)


def narrowing(model, data, **asked):
    """The width of the totals' intervals, over that of their parts'."""
    totals, parts = (model.predict(data, quantiles=(0.1, 0.9), **each) for each in (asked, {}))
    return (totals["q0.9"] - totals["q0.1"]).sum() / (parts["q0.9"] - parts["q0.1"]).sum()


def test_errors_that_are_independent_stay_so_with_one_quantile():
    parts = panel_of(np.random.default_rng(0).normal(100, 1, (16, 200)))
    model = fit(parts, **PARTS, quantiles=0.9)
    assert narrowing(model, parts, sum_by="none") == pytest.approx(16**-0.5, abs=0.08)


def test_gaps_and_young_series_do_not_hide_a_shared_error(model, data):
    north = data[data["region"] == "north"]
    lost = (np.random.default_rng(0).random(len(north)) < 0.4) & (north.index % 600 < 590)
    young = (north["shop"] < 3) & (north.index % 600 < 580)
    for absent in (lost, young):
        assert narrowing(model, north[~absent], sum_by="none") > 0.85


def test_totals_of_skewed_series_have_their_own_quantiles():
    values = np.random.default_rng(0).lognormal(3, 0.8, (200, 80))
    parts, asked = panel_of(values), {"sum_by": "none", "quantiles": (0.1, 0.5, 0.9)}
    model, true = fit(parts, **PARTS, log=True), values.sum(axis=0).mean()
    medians = model.predict(parts, **asked)
    assert (medians["forecast"] < medians["q0.1"]).all()
    assert_allclose(medians["q0.5"], true, rtol=0.04)
    # Few past errors must not make independent series swing together. The errors of so short
    # a look-back, and its uncertain quantiles, widen the total by half.
    deviation, whole = values.std() * 800**0.5, {"sum_by": "none", "sum_over": 4}
    low, high = model.predict(parts, **whole)[["q0.1", "q0.9"]].iloc[0]
    assert low < 4 * true < high
    assert 0.9 < (high - low) / (2.563 * deviation) < 1.9
    assert model.predict(parts, **whole, samples=500)["forecast"].std() < 2.2 * deviation
    assert "outside the interval" in medians.attrs["notes"][-1]
    means = fit(parts, **PARTS, loss="mse").predict(parts, **asked)
    assert_allclose(means["q0.5"], means["forecast"], rtol=0.04)


def test_the_noisy_widths_of_a_barely_trained_model_neither_widen_nor_move_a_total():
    rng = np.random.default_rng(0)
    model = fit(panel_of(rng.lognormal(3, 0.8, (200, 80))), **PARTS, log=True)
    true = rng.lognormal(3, 0.8, (200, 4000)).sum(axis=0)
    histories = rng.lognormal(3, 0.8, (4, 200, 80))
    tables = pd.concat(model.predict(panel_of(each), sum_by="none") for each in histories)
    low, high = tables[["q0.1", "q0.9"]].to_numpy().T[..., None]
    assert 0.9 < (high - low).mean() / np.ptp(np.quantile(true, [0.1, 0.9])) < 1.2
    assert 0.06 < (true < low).mean() < 0.14
    assert 0.06 < (true > high).mean() < 0.14


def test_totals_of_skewed_series_that_move_together_hold():
    def draw(rng, steps):
        own, shared = rng.normal(size=(60, steps)), rng.normal(size=steps)
        return np.exp(3 + 0.74 * own + 0.31 * shared)

    rng = np.random.default_rng(0)
    model, true = fit(panel_of(draw(rng, 60)), **PARTS), draw(rng, 2000).sum(axis=0)
    tables = [model.predict(panel_of(draw(rng, 60)), sum_by="none") for _ in range(8)]
    low, high = pd.concat(tables)[["q0.1", "q0.9"]].to_numpy().T[..., None]
    below, above = (true < low).mean(), (true > high).mean()
    assert 0.14 < below + above < 0.26
    assert max(below, above) < 0.18


def test_a_small_spiky_series_neither_moves_nor_widens_a_total():
    rng = np.random.default_rng(0)
    values = rng.normal(1000, 50, (20, 200))
    values[0] = np.where(np.arange(200) % 40 == 20, 50, rng.normal(1, 0.01, 200))
    parts = panel_of(values)
    table = fit(parts, **PARTS).predict(parts, sum_by="none", sum_over=4)
    low, high = table[["q0.1", "q0.9"]].iloc[0]
    assert low < 4 * values.sum(axis=0).mean() < high
    assert high - low < 1.7 * 2.563 * 50 * (4 * 19) ** 0.5


def column(low, high, count):
    return np.geomspace(low, high, count)[:, None]


def lumpy(rng, steps, sizes):
    shape = len(sizes), steps
    return (rng.random(shape) < 0.3) * rng.gamma(3, 1, shape) * sizes


# Each draws (series, steps) values, all independent.
UNEVEN = {
    "skewed": lambda rng, steps: rng.lognormal(3, 0.8, (30, steps)),
    "counts": lambda rng, steps: rng.poisson(
        np.vstack([column(0.05, 0.5, 25), column(20, 200, 5)]), (30, steps)
    ),
    "amounts": lambda rng, steps: lumpy(rng, steps, column(1, 1000, 30)),
}


@pytest.mark.parametrize("kind", UNEVEN)
def test_totals_of_uneven_series_are_about_as_wide_as_the_true_ones(kind):
    rng = np.random.default_rng(0)
    parts, outcomes = panel_of(UNEVEN[kind](rng, 200)), UNEVEN[kind](rng, 8000).reshape(30, 8, -1)
    model = fit(parts, **PARTS | {"horizon": 8, "lookback": 32})
    for asked, true in [
        ({"sum_over": 8}, outcomes.sum(axis=1)),
        ({"sum_by": "none"}, outcomes.sum(axis=0)),
        ({"sum_by": "none", "sum_over": 8}, outcomes.sum(axis=(0, 1))[None]),
    ]:
        low, high = model.predict(parts, **asked)[["q0.1", "q0.9"]].to_numpy().T[..., None]
        true_widths = np.diff(np.quantile(true, [0.1, 0.9], axis=1), axis=0)
        # The forecast's own error adds to the true spread, and most to that of the largest total.
        assert 0.9 < (high - low).sum() / true_widths.sum() < (1.3 if len(true) > 1 else 1.6)
        assert len(true) == 1 or 0.74 < ((low <= true) & (true <= high)).mean() < 0.9


def test_a_steady_series_beside_sparse_ones_keeps_its_own_spread():
    rng = np.random.default_rng(0)
    parts = panel_of(np.vstack([lumpy(rng, 200, column(1, 30, 9)), rng.gamma(50, 20, (1, 200))]))
    paths = fit(parts, **PARTS).predict(parts, samples=500).groupby("part")["forecast"]
    assert paths.min().iloc[-1] > 0 == paths.min().iloc[0]
    assert paths.std().iloc[-1] == pytest.approx(20 * 50**0.5, rel=0.3)


def test_a_backtest_says_when_a_total_loses_a_series(model, data):
    table = model.backtest(data[:-9], sum_by="none", last=20)
    assert "Some totals leave out series" in " ".join(table.attrs["warnings"])


def test_an_id_called_sample_is_drawn_as_an_id():
    parts = panel_of(np.random.default_rng(0).normal(100, 1, (2, 60))).rename(
        columns={"part": "sample"}
    )
    model = fit(parts, **PARTS | {"id": "sample"})
    for asked, panels, label in [
        ({}, 2, "forecast"),
        ({"samples": 3}, 2, "3 paths"),
        ({"samples": 3, "sum_by": "none"}, 1, "3 paths"),
    ]:
        axes = model.plot(parts, **asked).axes
        assert (len(axes), axes[0].lines[1].get_label()) == (panels, label)


def test_a_shorter_horizon_needs_known_values_only_that_far():
    data = hourly()
    model = fit(data, **LOAD, known="temp,sky", log=True)
    history = cut_at(data, data["time"][500])
    assert_frame_equal(model.predict(history, horizon=2), model.predict(history)[:2])
    short = model.predict(history[:503], horizon=2)
    assert_allclose(numbers(short), numbers(model.predict(history)[:2]), rtol=0.02)
    assert len(model.predict(history[:503], horizon=2, samples=5)) == 10
    with pytest.raises(GatewiseError, match='"temp" has no value for 1 of'):
        model.predict(history[:503], horizon=3)


def test_a_total_never_lacks_a_series_that_is_late(model, data):
    table = model.predict(data[:-1], sum_by="region")
    assert table["region"].value_counts().to_dict() == {"north": 4, "south": 3}
    assert "Some series end before others" in table.attrs["warnings"][0]


def test_a_short_history_is_warned_of(model, data):
    table = model.predict(data[:3], sum_over=2)
    assert np.isfinite(numbers(table)).all()
    assert "too short to show how errors move together" in table.attrs["warnings"][-1]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"horizon": 5}, "forecasts 4 steps"),
        ({"sum_over": 3, "horizon": 2}, "more than the 2 steps"),
        ({"sum_by": "town"}, 'not "town". The model has "region"'),
        ({"samples": 10**6}, "the limit is 20,000,000"),
        ({"samples": 2, "quantiles": 0.2}, "Choose one"),
    ],
)
def test_refusals_name_the_cause(model, data, asked, message):
    with pytest.raises(GatewiseError, match=message):
        model.predict(data, **asked)
