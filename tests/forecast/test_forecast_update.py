import json
from copy import deepcopy
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from forecast_samples import LOAD, SHOPS, cut_at, fit, hourly, numbers, shops

import gatewise
from gatewise.cli import main
from gatewise.errors import GatewiseError
from gatewise.interface.pipeline import restore_pipeline
from gatewise.notes import collect
from gatewise.tasks.forecast.training.skip import decoders_of
from gatewise.tasks.forecast.training.updating import jumps, update
from gatewise.tasks.forecast.training.updating.blocks import Checksums, keyed_values
from gatewise.tasks.forecast.training.updating.ends import SeriesEnds

FORMAT_1 = Path(__file__).parents[1] / "model_file" / "format_1"
DATA = hourly(1400)


@pytest.fixture(scope="module")
def trained():
    return fit(DATA[:600], known="temp,sky", max_steps=40, **LOAD)


@pytest.fixture
def model(trained):
    return deepcopy(trained)


def changed(column, rows, change):
    data = DATA.copy()
    data.loc[rows, column] = change(data.loc[rows, column])
    return data


def same_weights(a, b):
    return all(np.array_equal(a[name], b[name]) for name in a)


def test_it_scores_the_new_rows_first_and_then_counts_them_as_seen(model):
    expected = model.evaluate(DATA[:800])
    assert model.update(DATA[:800]).update_report.metrics == expected.metrics
    assert model.backtest(DATA)["time"].min() == DATA["time"][800]
    with pytest.raises(GatewiseError, match="no step is new"):
        model.update(DATA[:800])


@pytest.mark.parametrize("first", [0, 540, 600])
def test_it_mends_weights_that_no_longer_fit_from_the_whole_file_or_recent_rows(model, first):
    decoders_of(model.network)[0].skip.data *= 0.7
    before = model.evaluate(DATA, last=300)["mae"]
    assert model.update(DATA[first:1100]).evaluate(DATA)["mae"] < 0.5 * before


def test_the_judged_rows_do_not_reach_the_new_weights(trained, monkeypatch):
    tried, train = [], update._candidates
    monkeypatch.setattr(update, "_candidates", lambda *a: tried.append(train(*a)) or tried[-1])
    for data in (DATA, changed("load", slice(700, None), lambda load: load + 9)):
        deepcopy(trained).update(data[:800])
    assert same_weights(tried[0][-1], tried[1][-1])
    assert not same_weights(tried[0][-1], trained.weights)


def test_worse_weights_are_not_kept(model, trained, monkeypatch):
    monkeypatch.setattr(update, "RATE", 300)
    assert "Kept the old weights" in model.update(DATA[:800]).update_report.summary()
    assert same_weights(model.weights, trained.weights)


def test_intervals_follow_a_noisier_series_with_no_other_adjustment():
    noise = np.random.default_rng(1).normal(0, 12, len(DATA))
    data = changed("load", slice(600, None), lambda load: load + noise[600:])
    model = fit(DATA[:600], known="temp", max_steps=30, **LOAD)
    model.pipeline.layout = replace(model.pipeline.layout, recent_forecasts=0)
    assert model.evaluate(data, last=300)["coverage"] < 0.65
    assert 0.7 < model.update(data[:1100]).evaluate(data)["coverage"] < 0.9


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (changed("load", slice(600, None), lambda x: 1000 * x)[:800], "Check its unit"),
        (changed("load", slice(600, None), lambda x: x / 10)[600:800], "Check its unit"),
        (changed("load", slice(770, None), lambda x: 10 * x)[:800], "Check its unit"),
        (changed("temp", slice(None), lambda x: 1.8 * x + 32)[:800], '"temp".*Check its unit'),
        (changed("temp", slice(760, None), lambda x: x + 273)[:800], '"temp".*Check its unit'),
        (changed("load", slice(600, None), lambda x: -x)[:800], "Check its sign"),
        (changed("load", slice(600, None), lambda x: 0 * x)[:800], "rather than 0"),
        (changed("load", slice(590, 599), lambda x: 1.1 * x)[560:800], "with other values"),
        (changed("load", slice(200, 300), lambda x: 1.1 * x)[:800], "with other values"),
        (changed("load", 599, lambda x: x + 1)[592:800], '"load" has changed .* 2023-01-26 23'),
        (changed("load", 599, lambda x: x + 1)[:800], "with other values"),
        (changed("load", 0, lambda x: x + 1)[:800], "with other values"),
        (changed("load", [40, 41], lambda x: x.to_numpy()[::-1])[:800], "with other values"),
        (changed("load", [32, 37], lambda x: x.to_numpy()[::-1])[:800], "with other values"),
        (changed("load", slice(9, 99), lambda x: x + 2)[:800].round({"load": 2}), "other values"),
        (DATA[:800].round({"load": 0}), "fewer decimals.*--accept-changes"),
        (changed("temp", 100, lambda x: x + 1)[:800], '"temp" has changed between'),
        (changed("sky", 500, lambda x: "fog")[:800], '"sky" has changed'),
        (pd.concat([DATA[:800], DATA[790:800].assign(load=1.0)]), "--duplicates"),
        (changed("load", slice(760, None), lambda x: 0 * x)[740:800], "rather than 0"),
        (changed("load", slice(600, None), lambda x: x / 10)[1000:1100], "Check its unit"),
        (changed("load", slice(768, 795), lambda x: 0 * x)[:800], "usual one.*dead feed"),
        (DATA[:800].assign(time=DATA["time"] + pd.Timedelta("1h")), r"another zone\. If the rows"),
    ],
)
def test_wrong_rows_are_refused_and_change_nothing(model, trained, data, message, tmp_path):
    with pytest.raises(GatewiseError, match=message):
        model.update(data, output=tmp_path / "new.gw")
    assert not list(tmp_path.iterdir())
    assert model.deployed().identity == trained.deployed().identity


def test_rows_that_only_look_odd_are_taken(trained):
    grown = DATA.assign(load=DATA["load"] * np.interp(DATA.index, [600, 700], [1, 1.6]))
    promoted = changed("load", slice(700, 790), lambda load: 2 * load)
    spike = changed("load", 790, lambda load: 1000 * load)
    for data in (grown, promoted, spike, with_gaps(slice(570, 580)), DATA.round({"load": 2})):
        assert deepcopy(trained).update(data[:800]).update_report
    revised = changed("load", slice(500, None), lambda load: 1.1 * load)
    deepcopy(trained).update(revised[:800], accept_changes=True).update(revised[:900])


@pytest.mark.parametrize("first", [0, 600])
@pytest.mark.parametrize(
    ("column", "factor", "since"),
    [
        ("load", 1.6, 600),
        ("load", 0.5, 600),
        ("load", 2.2, 640),
        ("temp", 2.2, 600),
        ("temp", 0.45, 624),
    ],
)
def test_a_near_unit_is_asked_about_once(model, column, factor, since, first):
    data = changed(column, slice(since, None), lambda x: factor * x)
    with pytest.raises(GatewiseError, match=f'"{column}" jumps.*Check its unit.*--accept-changes'):
        model.update(data[first:672])
    model.update(data[first:672], accept_changes=True, max_steps=1)
    assert model.update(data[672:744], max_steps=1).update_report


def test_a_near_unit_shows_after_updates_of_a_day_each_and_in_a_model_with_no_record():
    data = shops({"a": 200})
    model, pounds = fit(data[:190], **SHOPS), data["sales"] * np.where(data.index < 194, 1, 2.2)
    bare = deepcopy(model)
    bare.for_updates = {k: v for k, v in model.for_updates.items() if not k.startswith("ends/")}
    for stop in range(191, 195):
        model.update(data[:stop], max_steps=1)
    for each, rows in [(model, slice(194, 195)), (bare, slice(None))]:
        with pytest.raises(GatewiseError, match="Check its unit"):
            each.update(data.assign(sales=pounds)[rows])


def test_fahrenheit_in_winter_is_asked_about_and_a_season_across_a_gap_is_not():
    winter = DATA["temp"] + np.interp(DATA.index, [0, 500], [20, -22])
    data = DATA.assign(temp=winter)
    model = fit(data[:600], known="temp", **LOAD)
    with pytest.raises(GatewiseError, match=r'"temp" jumps.*unit'):
        model.update(data.assign(temp=1.8 * winter + 32)[600:624])
    assert model.update(DATA[1300:], max_steps=1).update_report


def test_a_promotion_like_earlier_ones_is_no_jump():
    data = shops({"a": 210}).assign(promo=lambda data: 1.0 * (data.index % 70 >= 63))
    data["sales"] *= 1 + data["promo"]
    assert fit(data[:203], known="promo", **SHOPS).update(data, max_steps=1).update_report


@pytest.mark.parametrize("overlap", [0, 3, 60])
def test_rows_are_remembered_through_updates_that_leave_them_out(model, overlap):
    for start in range(600, 900, 101):
        model.update(DATA[start - overlap : start + 101], max_steps=1)
    for row in (5, 598, 601, 702, 850, 902):
        with pytest.raises(GatewiseError, match="with other values"):
            model.update(changed("load", row, lambda load: load + 1))
    assert model.update(DATA, max_steps=1).update_report


@pytest.mark.parametrize("dated", [True, False])
def test_checksums_find_just_the_changed_cell_among_many_series(dated):
    rng, data = np.random.default_rng(0), shops({"a": 300, "b": 170, "c": 90, "d": 40})
    data["price"] = rng.integers(1, 9, len(data)).astype(float)
    left = data.groupby("shop").cumcount(ascending=False)
    model = fit(data[left >= 60], **SHOPS | ({} if dated else {"time": "none"}), past="price")
    for stop in (45, 23, 10):
        # The series come in another order each time.
        recent = data[left.between(stop, stop + 50)]
        model.update(recent.sort_values("shop", ascending=stop == 23, kind="stable"), max_steps=1)
    ends = SeriesEnds.from_arrays(model.for_updates, model.pipeline)

    def found(data):
        grid = model.pipeline.source.read(data)
        return ends.compare(grid, model.pipeline, None, trusted=False).revised

    assert not len(found(data).series)
    for row in rng.choice(np.flatnonzero(left >= 10), 25):
        (series,), (column,), (first,), (last,) = found(
            data.assign(price=data["price"] + (data.index == row))
        )
        assert ("abcd"[series], column) == (data["shop"][row], 1)
        assert first <= data.groupby("shop").cumcount()[row] <= last


def same_models(a, b):
    ours, theirs = (each.for_updates | each.seen.arrays() for each in (a, b))
    same_records = all(ours[name].tobytes() == theirs[name].tobytes() for name in ours)
    return a.deployed().identity == b.deployed().identity and same_records


def with_gaps(rows, column="load"):
    return changed(column, rows, lambda values: np.nan)


@pytest.mark.parametrize(
    ("first", "checked"), [(3, 64), (270, 288), (543, 544), (597, 600), (599, 600)]
)
def test_no_revision_in_a_file_of_recent_rows_reaches_the_model(trained, first, checked):
    honest = deepcopy(trained).update(DATA[first:700], max_steps=1)
    assert not honest.warnings
    for column, row in [("load", first), ("temp", first), ("load", checked)]:
        revised = changed(column, row, lambda x: 3 * x)[first:700]
        if row < checked:
            assert same_models(deepcopy(trained).update(revised, max_steps=1), honest)
        elif row < 600:
            with pytest.raises(GatewiseError, match="with other values"):
                deepcopy(trained).update(revised)


def test_gaps_that_are_filled_later_hide_no_revision():
    gaps = np.flatnonzero(np.random.default_rng(0).random(590) < 0.3)
    model = fit(with_gaps(gaps)[:600], **LOAD)
    for row in np.setdiff1d(np.arange(600), gaps)[::-60]:
        with pytest.raises(GatewiseError, match="with other values"):
            model.update(changed("load", row, lambda load: load + 1)[:700])
    assert not model.update(DATA[:700], max_steps=1).warnings
    with pytest.raises(GatewiseError, match="with other values"):
        model.update(changed("load", gaps[50], lambda load: load + 1))


def test_a_learned_value_that_is_now_blank_hides_no_revision(model, trained):
    revised = with_gaps(300)
    revised.loc[301, "load"] *= 3
    honest = deepcopy(trained).update(with_gaps(300)[:700], max_steps=1)
    assert same_models(model.update(revised[:700], max_steps=1), honest)
    assert '"load" lacks a value that the model has learned' in model.warnings[0]
    with pytest.raises(GatewiseError, match="with other values"):
        model.update(changed("load", 301, lambda load: 3 * load))
    model.update(revised[:800], max_steps=1, accept_changes=True)
    assert not model.update(revised[:900], max_steps=1).warnings


def test_recent_rows_with_fewer_decimals_leave_the_older_checksums(model):
    model.update(DATA[500:700].round({"load": 2}), max_steps=1)
    with pytest.raises(GatewiseError, match="with other values"):
        model.update(changed("load", 100, lambda load: load + 1))
    assert model.update(DATA, max_steps=1).update_report


def test_a_series_with_no_times_is_found_by_rows_that_are_left_out():
    loads = DATA[["load"]]
    model = fit(loads[:600], target="load", horizon=6, lookback=24)
    for stop in (600, 661, 722):
        recent = loads[stop - 8 : stop + 61].reset_index(drop=True)
        assert "learned" not in " ".join(model.update(recent, max_steps=1).warnings)
    assert len(model.backtest(loads[:843])) == 60


def test_an_accepted_revision_is_what_later_files_must_hold(model):
    revised = changed("load", slice(300, None), lambda load: load + 1)
    model.update(revised[500:800], accept_changes=True)
    with pytest.raises(GatewiseError, match="with other values"):
        model.update(DATA[:900])
    assert deepcopy(model).update(revised[520:900], max_steps=1).update_report
    # Revisions before the accepted file have not been accepted.
    with pytest.raises(GatewiseError, match="with other values"):
        model.update(revised[:900])
    model.update(revised[:900], accept_changes=True, max_steps=1)
    assert model.update(revised[:1000], max_steps=1).update_report


def revisions(model, data):
    ends = SeriesEnds.from_arrays(model.for_updates, model.pipeline)
    grid = model.pipeline.source.read(data)
    return len(ends.compare(grid, model.pipeline, None, trusted=False).revised.series)


def test_no_swap_passes_even_of_large_readings_that_differ_little():
    data = DATA.assign(load=(1e5 + DATA["load"]).round(1))
    model = fit(data[:600], **LOAD)
    for row in range(1, 32):
        swapped = data.copy()
        swapped.loc[[0, row], "load"] = data["load"][[row, 0]].to_numpy()
        assert revisions(model, swapped) or swapped.equals(data)


def test_rounding_that_could_hide_a_revision_is_asked_about_once():
    model = fit(DATA[:600].round({"load": 0}), **LOAD)
    with pytest.raises(GatewiseError, match=r"more or fewer decimals.*--accept-changes"):
        model.update(DATA[:700])
    model.update(DATA[:700], max_steps=1, accept_changes=True)
    assert not revisions(model, DATA)


@pytest.mark.parametrize("size", [1e-9, 0.37, 1, 40])
def test_a_trifle_never_shows_and_a_little_more_always_does(size):
    rng = np.random.default_rng(0)
    values = size * rng.normal(5, 1, 200)
    values[50] = 1e12 * size
    checksums = checksums_of(values)[0]
    for same in (values + size * rng.uniform(-1e-4, 1e-4, 200), values.astype(np.float32)):
        assert not checksums.compare(checksums_of(same)[1])[1].any()
    for step in np.delete(np.arange(200), 50):
        other = values + size * rng.choice([-2e-3, 2e-3]) * (np.arange(200) == step)
        assert checksums.compare(checksums_of(other)[1])[1].sum() == 1


def test_decimals_that_a_column_gains_later_are_checked():
    data = DATA.assign(wind=np.where(DATA.index < 600, 0, DATA["wind"].round() / 100))
    data.loc[::50, "wind"] = 1.0
    model = fit(data[:600], past="wind", **LOAD).update(data[540:700], max_steps=1)
    assert not revisions(model, data)
    assert revisions(model, data.assign(wind=data["wind"] + 0.3 * (data.index == 620)))


def mixed_shops():
    """Long and short series of readings, rare events, categories and columns with few values."""
    rng, data = np.random.default_rng(0), shops({"a": 150, "b": 60, "c": 25})
    return data.assign(
        sales=data["sales"].round(1).mask(rng.random(len(data)) < 0.03),
        promo=1.0 * (rng.random(len(data)) < 0.05),
        sky=rng.choice(["clear", "cloud", "rain"], len(data)),
        price=np.where(rng.random(len(data)) < 0.06, rng.integers(100, 999, len(data)) / 100, None),
    ).astype({"price": float})


@pytest.mark.parametrize(
    ("overlap", "time"), [(999, "time"), (45, "time"), (19, "time"), (2, "time"), (999, "none")]
)
def test_any_changed_or_swapped_cell_is_refused_or_unused(overlap, time):
    rng, data = np.random.default_rng(overlap), mixed_shops()
    age = data.groupby("shop").cumcount(ascending=False)
    columns = {"known": "promo,sky", "past": "price", "time": time, "lookback": 14}
    model = fit(data[age >= 20], **SHOPS | columns)
    clean = data[age < 20 + overlap]
    honest = deepcopy(model).update(clean, max_steps=1)
    for name in ["sales", "promo", "sky", "price"] * 3:
        learned = clean.loc[age >= 20, name].dropna()
        if learned.empty:
            continue
        revised, row = clean.copy(), rng.choice(learned.index)
        others = learned.index[learned != learned[row]]
        if len(others) and rng.random() < 0.5:
            pair = [row, others[abs(others - row).argsort()[rng.integers(min(len(others), 4))]]]
            revised.loc[pair, name] = learned[pair[::-1]].to_numpy()
        else:
            revised.loc[row, name] = "fog" if name == "sky" else learned[row] + 0.1
        if revisions(model, revised):
            with pytest.raises(GatewiseError, match="with other values"):
                model.update(revised)
        else:
            assert same_models(deepcopy(model).update(revised, max_steps=1), honest)


def checksums_of(values, first=0):
    """Of one series, and the rows to compare them with."""
    grid = SimpleNamespace(offsets=np.array([0, len(values)]), columns={"y": values})
    rows = [*keyed_values(grid, ("y",), np.array([[first]]), np.array([len(values)]))]
    return Checksums.empty().including(rows, np.array([[first + len(values)]])), rows


@pytest.mark.parametrize("rate", [0.03, 0.5])
def test_any_move_of_an_event_shows_and_whole_numbers_leave_only_checksums(rate):
    values = 7.0 * (np.random.default_rng(0).random(43) < rate)
    checksums, _ = checksums_of(values)
    assert checksums.blocks.counts.min() >= 7
    assert not checksums.second_grid.masks.any()
    for step, to in product(np.flatnonzero(values), np.flatnonzero(values == 0)):
        other = values.copy()
        other[[step, to]] = values[[to, step]]
        assert checksums.compare(checksums_of(other)[1])[1].any()


def test_gaps_filled_on_both_sides_of_a_block_get_blocks_of_their_own():
    values = np.random.default_rng(0).normal(size=4000)
    checksums, _ = checksums_of(np.where(abs(np.arange(4000) - 40) < 5, values, np.nan))
    rows = checksums_of(values * np.where(abs(np.arange(4000) - 40) < 5, 1, 100))[1]
    checksums = checksums.including(rows, np.array([[4000]]))
    counts, differs = checksums.compare(rows)
    assert (counts == checksums.blocks.counts).all()
    assert not differs.any()


def test_weekly_files_of_rare_events_do_not_grow_one_block_for_ever():
    values = (np.random.default_rng(0).random(400) < 0.05).astype(float)
    checksums, _ = checksums_of(values[:100])
    for stop in range(107, 400, 7):
        rows = checksums_of(values[stop - 21 : stop], first=stop - 21)[1]
        counts, differs = checksums.compare(rows)
        whole = counts == checksums.blocks.counts
        assert not (whole & differs).any()
        checksums = checksums.without(whole).including(rows, np.array([[stop]]))
    assert checksums.blocks.counts.max() < 64


def test_a_model_with_no_checksums_says_so_once_and_then_keeps_them(model):
    model.for_updates = {k: v for k, v in model.for_updates.items() if not k.startswith("ends/")}
    with pytest.raises(GatewiseError, match="Check its unit"):
        model.update(DATA[:800].assign(load=DATA["load"] * 1000))
    for first, stop in [(500, 800), (0, 1000)]:
        with collect() as told:
            model.update(DATA[first:stop], max_steps=1)
        assert str(told).count("has no record") == (first == 500)
        with pytest.raises(GatewiseError, match="with other values"):
            model.update(changed("load", first + 50, lambda load: load + 1))


def test_the_same_readings_in_another_precision_are_no_revision(trained):
    def with_digits(count):
        return DATA.assign(temp=DATA["temp"].map(f"{{:.{count}g}}".format).astype(float))

    single = DATA.astype({"load": "float32", "temp": "float32"})
    for data in (DATA.round({"load": 2}), with_digits(15), with_digits(6), single):
        for first in (0, 598):
            assert deepcopy(trained).update(data[first:700], max_steps=1).update_report
    assert not revisions(fit(with_digits(5)[:600], known="temp", **LOAD), single)


def test_a_spreadsheets_digits_and_new_decimals_are_no_revision(trained, tmp_path):
    for style in (None, "%.15g", "%.10g", "%.4f"):
        DATA[:700].to_csv(tmp_path / "load.csv", index=False, float_format=style)
        assert not revisions(trained, tmp_path / "load.csv")
    data = changed("load", slice(599), np.round)
    model = fit(data[:600], **LOAD).update(data[:700], max_steps=1)
    assert model.update(data[500:800], max_steps=1).update(data[:900], max_steps=1).update_report


@pytest.mark.parametrize("options", [{}, {"min_coverage": 0.5}])
def test_a_step_that_had_only_some_of_its_rows_is_no_revision(options):
    model = fit(DATA[:601], **LOAD, freq="2h", **options)
    assert deepcopy(model).update(DATA[301:800]).update_report
    with pytest.raises(GatewiseError, match="with other values"):
        model.update(changed("load", 599, lambda load: load + 1))


@pytest.mark.parametrize(
    "options", [{"freq": "2h", "min_coverage": 0.5}, {"duplicates": "sum"}, {"freq": "4h"}]
)
def test_an_open_last_step_with_no_more_rows_must_keep_its_value(options):
    data = DATA.copy()
    if "duplicates" in options:
        data["time"] = data["time"].dt.floor("2h")
    elif options["freq"] == "4h":
        data["time"] += pd.to_timedelta(np.random.default_rng(0).integers(3600, size=1400), "s")
    model = fit(data[:601], **LOAD, **options)
    for stop in (700, 800):
        model.update(data[:stop], max_steps=1)
        last = stop - (5 if options.get("freq") == "4h" else 1)
        revised = data.assign(load=data["load"] + (data.index == last))
        for first in (0, stop - 100):
            with pytest.raises(GatewiseError, match="with other values"):
                model.update(revised[first:900])
    short = [deepcopy(model).update(each[792:900], max_steps=1) for each in (data, revised)]
    assert same_weights(short[0].weights, short[1].weights)


def test_a_repeated_row_or_a_partial_first_step_hides_no_revision():
    copied = pd.concat([DATA[:1], DATA[:600]])
    with pytest.raises(GatewiseError, match="with other values"):
        fit(copied, **LOAD).update(changed("load", 599, lambda load: load + 1))
    model = fit(DATA[:600], **LOAD, freq="2h", min_coverage=0.5)
    first, second = (changed("load", 0, lambda load, by=by: load + by)[:800] for by in (1, 2))
    assert same_models(deepcopy(model).update(first), model.update(second))


@pytest.mark.parametrize("change", [18, -18])
def test_a_heat_wave_or_a_cold_snap_is_no_change_of_unit(model, change):
    course = change * np.interp(DATA.index, [640, 660], [0, 1])
    data = DATA.assign(temp=DATA["temp"] + course, load=DATA["load"] + 2 * course)
    assert model.update(data[500:760], max_steps=1).update_report


@pytest.mark.parametrize("shift", [0, -4.5])
def test_an_input_in_a_larger_unit_is_refused_though_its_range_reaches_zero(shift):
    data = changed("wind", 9, lambda wind: 0.0)
    data["wind"] += shift
    model = fit(data[:600], past="wind", **LOAD)
    data.loc[600:, "wind"] /= 1000
    with pytest.raises(GatewiseError, match=r'"wind".*Check its unit'):
        model.update(data[:700])


def test_a_night_is_no_change_of_unit():
    data = DATA.assign(load=100 + 68 * np.cos(2 * np.pi * DATA["time"].dt.hour / 24))
    assert fit(data[:611], **LOAD).update(data[:613]).update_report


def test_energy_in_place_of_a_quarter_hours_power_is_another_unit():
    data = DATA.assign(load=DATA["load"] / 10 + 40 + 15 * np.cos(np.pi * DATA.index / 12))
    model = fit(data[:600], **LOAD)
    data.loc[600:, "load"] /= 4
    for rows in (data[:768], data[600:624]):
        with pytest.raises(GatewiseError, match="Check its unit"):
            model.update(rows)


def test_a_quiet_sunday_is_no_change_of_unit_but_a_quiet_week_is():
    data = shops({"a": 300})
    data["sales"] = np.where(data["time"].dt.day_of_week == 6, 0.08, 1) * data["sales"]
    model = fit(data[:-8], **SHOPS)
    with pytest.raises(GatewiseError, match="Check its unit"):
        model.update(data.assign(sales=data["sales"].where(data.index < 292, data["sales"] / 20)))
    assert "1 new step" in model.update(data[:-7]).update_report.title


def test_a_series_that_is_reported_late_has_its_unit_checked():
    data = shops({"a": 300, "b": 300})
    age = data.groupby("shop").cumcount(ascending=False) - 20 * (data["shop"] == "b")
    model = fit(data[age >= 14], **SHOPS)
    data.loc[(data["shop"] == "b") & (age < 14), "sales"] *= 1000
    with pytest.raises(GatewiseError, match=r"shop=b.*Check its unit"):
        model.update(data[age >= 0])


def test_one_series_of_many_that_may_be_in_another_unit_is_not_learned():
    data = shops({f"s{number}": 60 for number in range(22)})
    is_new, is_odd = data["time"] > "2023-12-17", data["shop"] == "s3"
    model = fit(data[~is_new], **SHOPS)
    data.loc[is_new & is_odd, "sales"] *= 10
    without = deepcopy(model).update(data[~is_odd], max_steps=1)
    assert same_models(model.update(data, max_steps=1), without)
    assert "shop=s3" in model.warnings[0]


def test_errors_for_want_of_a_look_back_do_not_widen_the_intervals(model, trained):
    for start in range(600, 720, 24):
        model.update(DATA[start : start + 24])
    assert "include the 48 steps before" in " ".join(model.warnings)
    np.testing.assert_allclose(model.pipeline.stretch, trained.pipeline.stretch, rtol=0.05)


def test_a_short_file_gives_no_score_even_with_a_series_that_is_too_short_to_take_in():
    data = shops({"a": 200, "b": 200, "new": 7})
    is_new = data["time"] >= data.loc[data["shop"] == "new", "time"].min()
    model = fit(data[~is_new], **SHOPS)
    stretch = model.pipeline.stretch.copy()
    assert "There is no score" in str(model.update(data[is_new]).update_report)
    assert np.array_equal(model.pipeline.stretch, stretch)
    assert "steps before them" in " ".join(model.warnings)


def test_a_new_series_with_too_many_gaps_to_take_in_sets_no_intervals():
    data = shops({"a": 200, "new": 10})
    new = data[data["shop"] == "new"].reset_index(drop=True)
    model = fit(data[data["time"] < new["time"].min()], **(SHOPS | {"lookback": 28}))
    stretch = model.pipeline.stretch.copy()
    model.update(
        new.assign(sales=new["sales"].mask(new.index.isin([2, 4, 6]))), accept_changes=True
    )
    assert np.array_equal(model.pipeline.stretch, stretch)


def test_a_score_of_a_new_series_alone_says_so():
    data = shops({"a": 200, "new": 10})
    is_new = data["time"] >= data.loc[data["shop"] == "new", "time"].min()
    report = fit(data[~is_new], **(SHOPS | {"lookback": 28})).update(data[is_new]).update_report
    assert "Not scored, for want of earlier rows: shop=a." in report.notes


def test_a_jump_is_given_from_the_level_just_before_it():
    data = shops({"a": 328})
    data["sales"] = np.linspace(100, 200, 328) + np.random.default_rng(0).normal(0, 1, 328)
    model = fit(data[:300], **SHOPS)
    with pytest.raises(GatewiseError, match=r"from about 1[89]\d to 19\d,"):
        model.update(data.assign(sales=data["sales"] * np.where(data.index < 300, 1, 1000)))


def test_rows_that_cannot_be_scored_change_no_forecast(model, trained):
    model.update(DATA.assign(temp=1.6 * DATA["temp"])[600:624], accept_changes=True)
    assert same_weights(model.weights, trained.weights)
    assert np.array_equal(model.pipeline.stretch, trained.pipeline.stretch)
    assert np.array_equal(
        model.pipeline.columns.known_ranges, trained.pipeline.columns.known_ranges
    )


def test_a_gap_is_no_evidence_for_the_intervals(model, trained):
    model.update(pd.concat([DATA[:606], DATA[1390:1396]]))
    np.testing.assert_allclose(model.pipeline.stretch, trained.pipeline.stretch, rtol=0.1)


def test_a_new_category_is_learned_and_survives_saving(model, tmp_path):
    data, storm = DATA.copy(), (DATA.index >= 600) & (DATA.index % 5 == 0)
    data.loc[storm, "sky"] = "a storm"
    data.loc[storm, "load"] -= 25
    before = model.evaluate(data, last=300)["mae"]
    model.update(data[:1100], output=tmp_path / "new.gw")
    report = gatewise.load(tmp_path / "new.gw").evaluate(data)
    assert report["mae"] < 0.7 * before
    assert not any("not seen" in line for line in report.warnings)


def test_rows_with_no_weight_do_not_teach_a_new_category():
    data = DATA.assign(weight=1.0)
    model = fit(data[:600], known="temp,sky", weight="weight", **LOAD)
    storm = (DATA.index >= 600) & (DATA.index % 5 == 0)
    faulty = storm & (DATA.index % 15 > 0)
    data.loc[storm, "sky"] = "a storm"
    data.loc[storm, "load"] += np.where(faulty[storm], 25, -25)
    data.loc[faulty, "weight"] = 0.0
    columns = model.update(data[:1100]).pipeline.columns
    heights = columns.direct.curves[0][0].heights[1] * columns.window_std[0, 0]
    assert heights[-1] - heights[1] == pytest.approx(-25, abs=3)


def test_new_series_and_attributes_leave_the_old_series_forecasts_alone(monkeypatch, tmp_path):
    data = shops({"a": 400, "b": 400, "c": 60})
    old = data[(data["shop"] != "c") & (data["time"] < "2023-11-01")]
    model = fit(old, static="shop", **SHOPS)
    before = model.predict(old)["forecast"]
    monkeypatch.setattr(update, "RATE", 300)
    model.update(data, output=tmp_path / "new.gw")
    model = gatewise.load(tmp_path / "new.gw")
    np.testing.assert_allclose(model.predict(old)["forecast"], before, rtol=1e-5)
    table = model.predict(data)
    assert table["shop"].nunique() == 3
    assert not table.attrs["warnings"]


def test_series_may_be_updated_one_at_a_time():
    data = shops({"a": 300, "b": 300})
    model = fit(data[data["time"] < "2023-11-01"], **SHOPS)
    for shop in "ab":
        assert "61 new steps" in model.update(data[data["shop"] == shop]).update_report.title
    with pytest.raises(GatewiseError, match="no step is new"):
        model.update(data)


def test_series_that_may_have_been_renamed_are_asked_about_and_named():
    data = shops({"a": 300, "b": 300})
    model, is_new = fit(data[data["time"] < "2023-12-01"], **SHOPS), data["time"] >= "2023-12-01"
    renamed = data.assign(shop=data["shop"].replace("b", "north"))
    for rows in (renamed, renamed[is_new], pd.concat([data[~is_new], renamed[is_new]])):
        with pytest.raises(GatewiseError, match=r'no new rows for "b".*shop=north.*renamed'):
            model.update(rows)
    model.update(renamed, accept_changes=True, max_steps=1)
    assert "New series: shop=north." in model.update_report.notes


def test_one_step_alone_or_a_filled_gap_is_taken_once(model):
    model.update(with_gaps(slice(620, 630))[:700], max_steps=1)
    for rows in (DATA[:700], DATA[700:701]):
        assert "There is no score" in str(model.update(rows, max_steps=1).update_report)
        with pytest.raises(GatewiseError, match="no step is new"):
            model.update(rows)


@pytest.mark.parametrize("names", [("MS", "ME"), ("ME", "MS"), ("QS", "QE"), ("QE", "QS")])
def test_a_period_may_be_named_by_either_end(names):
    old, new = (DATA[:63].assign(time=pd.date_range("2001", periods=63, freq=n)) for n in names)
    model = fit(old[:60], time="time", target="temp", horizon=3)
    assert "3 new steps" in model.update(new, max_steps=1).update_report.title


def test_a_series_that_lacks_future_rows_is_offered_the_ways_out():
    data = shops({"a": 100, "b": 100}).assign(price=lambda data: data.index % 3)
    model = fit(data, known="price", **SHOPS)
    data = cut_at(data, "2023-12-24", ["sales"])[:-2]
    with pytest.raises(GatewiseError, match=r"shop=b.*--horizon 5\. Or leave that series out"):
        model.predict(data)
    assert len(model.predict(data, horizon=5)) == 10


def test_a_file_of_one_new_series_is_taken():
    model = fit(shops({"a": 120, "b": 120}), **SHOPS).update(shops({"c": 130}), max_steps=1)
    assert "New series: shop=c." in model.update_report.notes


def test_another_level_on_a_trend_is_no_shift_in_time():
    steps = np.arange(330)
    load = 1000 + 2 * steps + np.random.default_rng(0).normal(0, 0.7, 330) + 8 * (steps >= 300)
    data = pd.DataFrame({"time": pd.date_range("2023", periods=330), "load": load})
    model = fit(data[:300], time="time", target="load", horizon=30)
    assert "30 new steps" in model.update(data, max_steps=1).update_report.title


def test_a_shift_that_explains_the_errors_is_named():
    data = DATA.assign(load=DATA["load"] - 2 * DATA["temp"])
    model = fit(data[:600], **LOAD)
    data.loc[600:, "time"] += pd.Timedelta("2h")
    with pytest.raises(GatewiseError, match="time zone: they seem 2 steps late"):
        model.update(data[:624])


def test_a_shift_that_suits_only_one_of_the_targets_is_no_wrong_clock():
    wave = DATA["load"][:648] - 2 * DATA["temp"][:648]
    data = DATA[:648].assign(load=wave, b=2 * wave + 9, c=300 - wave)
    model = fit(data[:600], max_steps=40, **LOAD | {"target": "load,b,c"})
    late = data.assign(load=wave.mask(wave.index >= 600, wave.shift(3)))
    assert deepcopy(model).update(late, max_steps=1).update_report
    late.loc[600:, ["b", "c"]] = data[["b", "c"]].shift(3)[600:]
    with pytest.raises(GatewiseError, match="3 steps late"):
        model.update(late)


def swapped(data, rows, one, other):
    data = data.copy()
    data.loc[rows, [one, other]] = data.loc[rows, [other, one]].to_numpy()
    return data


@pytest.fixture(scope="module")
def plant():
    rng, data = np.random.default_rng(5), DATA[:768].copy()
    data["indoors"], data["closed"] = rng.normal(15, 3, 768), 1.0 * (data.index % 97 < 8)
    data["load"] -= 30 * data["closed"]
    return data, fit(data[:600], known="temp,indoors,closed", max_steps=30, **LOAD)


@pytest.mark.parametrize("since", [600, 665])
def test_a_mistake_whose_undoing_explains_the_errors_is_named(plant, since, monkeypatch):
    monkeypatch.setattr(jumps, "SMALLEST", 9)  # as in a series with large swings of its own
    (data, model), is_new = plant, plant[0].index >= since
    for rows, cause in [
        (data.assign(load=data["load"] * (1 + 0.6 * is_new)), '"load" divided by 1.6'),
        (data.assign(load=data["load"] * (1 - 0.27 * is_new)), '"load" divided by 0.7'),
        (data.assign(closed=abs(data["closed"] - is_new)), '"closed" inverted'),
        (swapped(data, is_new, "temp", "indoors"), '"temp" and "indoors" swapped'),
    ]:
        with pytest.raises(GatewiseError, match=f"{cause}.*--accept-changes"):
            model.update(rows[500:])


def test_the_wide_intervals_for_an_odd_input_do_not_excuse_its_unit(monkeypatch):
    monkeypatch.setattr(jumps, "SMALLEST", 9)
    monkeypatch.setattr(jumps, "SMALLEST_SEAM", 9)
    data = DATA[:768].assign(wind=np.random.default_rng(0).uniform(0, 6, 768))
    data["load"] += 4 * data["wind"]
    model = fit(data[:600], known="temp,wind", max_steps=30, **LOAD)
    wrong = data.assign(wind=data["wind"] * np.where(data.index < 600, 1, 3.6))
    with pytest.raises(GatewiseError, match='"wind" divided by'):
        model.update(wrong)
    storm = wrong.assign(load=data["load"] + 4 * (wrong["wind"] - data["wind"]))
    assert model.update(storm, max_steps=1).update_report


def test_the_unit_of_an_input_that_swings_fast_is_named(monkeypatch):
    monkeypatch.setattr(jumps, "SMALLEST", 9)
    monkeypatch.setattr(jumps, "SMALLEST_SEAM", 9)
    data = DATA[:768].assign(wind=3 + 3 * np.sin(np.arange(768) / 2))
    data["load"] += 4 * data["wind"]
    model = fit(data[:600], known="temp,wind", max_steps=30, **LOAD)
    for since, factor in (600, 3.6), (600, 0.28), (665, 2.2):
        wrong = data.assign(wind=data["wind"] * np.where(data.index < since, 1, factor))
        with pytest.raises(GatewiseError, match='"wind" divided by') as error:
            model.update(wrong)
        named = float(str(error.value).split("divided by ")[1].split(". ")[0])
        assert named == pytest.approx(factor, rel=0.2)
    weaker = data.assign(load=data["load"] - 2.5 * data["wind"] * (data.index >= 600))
    assert model.update(weaker, max_steps=1).update_report


def test_the_unit_of_an_input_that_lies_around_zero_is_named(monkeypatch):
    monkeypatch.setattr(jumps, "SMALLEST", 9)
    data = DATA[:768].assign(air=15 * np.sin(np.arange(768) / 2))
    data["load"] += data["air"]
    model, is_new = fit(data[:600], known="temp,air", max_steps=30, **LOAD), data.index >= 600
    with pytest.raises(GatewiseError, match='"air" turned from Fahrenheit to Celsius'):
        model.update(data.assign(air=data["air"].mask(is_new, 1.8 * data["air"] + 32)))
    with pytest.raises(GatewiseError, match='"air" divided by 2'):
        model.update(data.assign(air=2 * data["air"])[is_new])


def test_other_inputs_around_zero_leave_a_try_for_a_factor(monkeypatch):
    monkeypatch.setattr(jumps, "SMALLEST", 9)
    monkeypatch.setattr(jumps, "SMALLEST_SEAM", 9)
    steps = np.arange(768)
    flows = {f"flow{n}": 1000 * np.sin(steps / (1.1 + n / 7)) for n in range(4)}
    data = DATA[:768].assign(wind=3 + 3 * np.sin(steps / 2), **flows)
    data["load"] += 4 * data["wind"]
    model = fit(data[:600], known=["temp", "wind", *flows], max_steps=30, **LOAD)
    with pytest.raises(GatewiseError, match='"wind" divided by'):
        model.update(data.assign(wind=data["wind"] * np.where(steps < 600, 1, 3.6)))


def test_a_fast_swing_jumps_in_any_phase_and_only_in_another_unit():
    rng, count = np.random.default_rng(100), 200
    waves = np.arange(768) / rng.uniform(1.3, 3, (count, 1)) + rng.uniform(0, 7, (count, 1))
    values = 5 + 5 * np.sin(waves)

    def follow(part, records):
        found, (series, times) = np.full((count, 2), np.nan), np.indices(part.shape)
        jumps._follow(part.ravel(), times.ravel(), series.ravel(), 24, records, found)
        return np.isfinite(found[:, 1]).mean()

    follow(values[:, :600], records := np.zeros((count, jumps.RECORD_SIZE)))
    same, *others = (follow(each * values[:, 600:], records.copy()) for each in (1, 3.6, 0.28))
    assert same == 0
    assert min(others) > 0.97
    assert follow(10 * values[:, 600:614], records) > 0.6
    assert follow(10 * values[:, 614:662], records) < 0.25


def test_a_wider_swing_of_an_input_with_no_effect_is_asked_about_once():
    data = DATA[:768].assign(air=15 * np.sin(np.arange(768) / 2))
    model = fit(data[:600], past="air", max_steps=1, **LOAD)
    wrong = data.assign(air=data["air"] * np.where(data.index < 600, 1, 1.94))
    for first in 0, 600:
        with pytest.raises(GatewiseError, match=r'"air" has 1.9\d times .* Check its unit'):
            model.update(wrong[first:700])
    model.update(wrong[600:700], accept_changes=True, max_steps=1)
    assert model.update(wrong[700:], max_steps=1).update_report


def test_the_moves_of_all_series_show_an_input_s_unit_in_a_few_new_rows(monkeypatch):
    monkeypatch.setattr(jumps, "SMALLEST", 9)
    rng, data = np.random.default_rng(0), shops(dict.fromkeys("abcdef", 200))
    wander = pd.Series(rng.normal(0, 3, len(data))).ewm(alpha=0.05).mean()
    data = data.assign(cost=8 + 8 * wander, promo=1.0 * (rng.random(len(data)) < 0.15))
    is_new = data["time"] > "2023-12-17"
    model, new = fit(data[~is_new], known="cost,promo", max_steps=1, **SHOPS), data[is_new]
    with pytest.raises(GatewiseError, match=r'"cost" has 0.\d+ times .* Check its unit'):
        model.update(new.assign(cost=new["cost"] * 0.4))
    spike = new["cost"].mask(new["time"] == "2023-12-20", 60)
    assert model.update(new.assign(cost=spike, promo=1.0 * (rng.random(84) < 0.5)), max_steps=1)


def test_a_stuck_day_in_training_hides_no_scale_and_an_accepted_one_holds_for_longer_files(
    monkeypatch,
):
    monkeypatch.setattr(jumps, "SMALLEST", 9)
    data = DATA[:900].assign(air=np.random.default_rng(0).normal(0, 5, 900))
    data.loc[200:240, "air"] = 3.0
    model = fit(data[:600], past="air", max_steps=1, **LOAD)
    data.loc[600:, "air"] *= 0.1
    with pytest.raises(GatewiseError, match=r'"air" has 0.\d+ times'):
        model.update(data[:624])
    model.update(data[:624], accept_changes=True, max_steps=1)
    assert model.update(data, max_steps=1).update_report


def test_learned_rows_under_later_dates_are_named_as_such(model):
    with pytest.raises(GatewiseError, match="has learned up to"):
        model.update(DATA[:600])
    with pytest.raises(GatewiseError, match="under earlier dates"):
        model.update(DATA[:600].assign(time=DATA["time"][:600] + pd.Timedelta(days=35)))


def test_undated_new_rows_alone_are_told_to_follow_the_learned_ones():
    data = DATA[["load"]]
    model = fit(data[:200], target="load", horizon=6, max_steps=1)
    with pytest.raises(GatewiseError, match=r"has changed .* must follow learned ones"):
        model.update(data[200:240])


def test_a_jump_that_was_accepted_after_two_steps_is_not_found_again():
    data = shops({"a": 230})
    model = fit(data[:200], max_steps=1, **SHOPS)
    data.loc[200:, "sales"] *= 2.5
    with pytest.raises(GatewiseError, match="jumps"):
        model.update(data[:202])
    model.update(data[:202], accept_changes=True, max_steps=1)
    assert model.update(data[:209], max_steps=1).update_report


def test_a_week_of_rain_in_a_smaller_unit_is_named(monkeypatch):
    monkeypatch.setattr(jumps, "SMALLEST", 9)
    rng, data = np.random.default_rng(0), shops({"a": 307})
    data["rain"] = rng.gamma(0.6, 10, 307) * (rng.random(307) < 0.4)
    data.loc[293:, "rain"] = [0, 9, 0, 20, 0, 0, 1, 0, 0, 12, 1, 0, 5, 0]
    data["sales"] *= 1 - 0.008 * data["rain"]
    model = fit(data[:300], known="rain", max_steps=10, **SHOPS)
    wrong = data.assign(rain=data["rain"] * np.where(data.index < 300, 1, 25.4))
    with pytest.raises(GatewiseError, match=r'"rain" of shop=a divided by'):
        model.update(wrong)
    assert model.update(data, max_steps=1).update_report


def test_rain_in_another_unit_shows_in_new_rows_alone_and_one_cloudburst_is_taken(monkeypatch):
    monkeypatch.setattr(jumps, "SMALLEST", 9)
    rng = np.random.default_rng(0)
    data = shops({"a": 207}).assign(rain=rng.gamma(0.7, 6, 207) * (rng.random(207) < 0.3))
    model, new = fit(data[:200], known="rain", max_steps=1, **SHOPS), data[200:]
    with pytest.raises(GatewiseError, match=r'"rain" reaches a size of 229 .* Check its unit'):
        model.update(new.assign(rain=25.4 * np.array([0, 0, 6, 0, 9, 0.2, 0])))
    assert model.update(new.assign(rain=[0, 0, 6, 0, 90, 0.2, 0]), max_steps=1).update_report


def test_a_target_around_zero_in_another_unit_shows_in_its_scale(monkeypatch):
    monkeypatch.setattr(jumps, "SMALLEST", 9)
    data = DATA[:624].assign(load=np.random.default_rng(0).normal(0, 10, 624))
    model, new = fit(data[:600], max_steps=1, **LOAD), data[600:]
    with pytest.raises(GatewiseError, match=r'"load" has 0.\d+ times its usual size'):
        model.update(new.assign(load=0.1 * new["load"]))
    assert model.update(new.assign(load=2 * new["load"]), max_steps=1).update_report


def test_a_question_about_a_scale_gives_the_figures_of_all_the_new_rows(monkeypatch):
    monkeypatch.setattr(jumps, "SMALLEST", 9)
    data = DATA[:624].assign(air=np.resize([5.0, -5], 624))
    model, new = fit(data[:600], past="air", max_steps=1, **LOAD), data[600:]
    with pytest.raises(GatewiseError, match=r"has 0.149 times its usual size and moves 0.15 "):
        model.update(new.assign(air=new["air"] * np.linspace(0.18, 0.12, 24)))


def test_a_cold_spell_with_the_usual_moves_is_no_unit():
    weather = pd.Series(np.random.default_rng(6).normal(0, 7, 60))
    air = np.linspace(17, 5, 60) + weather.ewm(alpha=0.3).mean()
    data = shops({"a": 60}).assign(air=air)
    model = fit(data[:50], past="air", max_steps=1, **SHOPS)
    assert model.update(data, max_steps=1).update_report


def test_an_input_that_grows_as_its_noisy_target_does_is_no_unit(monkeypatch):
    monkeypatch.setattr(jumps, "SMALLEST", 9)
    rng, data = np.random.default_rng(0), shops({"a": 207})
    rush = np.interp(range(207), [200, 206], [1, 2.1])
    data["visits"] = rng.poisson(rush * np.resize([400] * 5 + [480] * 2, 207))
    data["sales"] = rng.binomial(data["visits"], 0.2)
    model, new = fit(data[:200], past="visits", max_steps=1, **SHOPS), data[200:]
    with pytest.raises(GatewiseError, match=r'"visits" has .* times its usual size'):
        model.update(new.assign(sales=new["sales"] / rush[200:]))
    assert model.update(new, max_steps=1).update_report


def test_swapped_inputs_of_one_size_and_no_effect_show_in_their_moves():
    data = DATA[:768].assign(air=5 + 1.4 * np.sin(np.arange(768) / 3))
    model, new = fit(data[:600], past="air,wind", max_steps=1, **LOAD), data[600:]
    with pytest.raises(GatewiseError, match=r'"air" moves far more .* "wind" far less'):
        model.update(new.assign(air=new["wind"], wind=new["air"]))


def test_an_inverted_flag_is_named_where_noise_is_over_half_of_the_error():
    rng, data = np.random.default_rng(0), shops({"a": 328})
    data["promo"] = 1.0 * (rng.random(328) < 0.15)
    data["sales"] += rng.normal(0, 10, 328) + 11 * data["promo"]
    model = fit(data[:300], known="promo", max_steps=10, **SHOPS)
    with pytest.raises(GatewiseError, match='"promo" inverted'):
        model.update(data.assign(promo=abs(data["promo"] - (data.index >= 300))))
    assert model.update(data, max_steps=1).update_report


def test_new_rows_alone_show_an_inverted_flag_until_it_is_accepted(plant):
    data, model = plant[0].assign(closed=1 - plant[0]["closed"]), deepcopy(plant[1])
    with pytest.raises(GatewiseError, match=r'"closed" is 1 in 100% .* 8 steps in a row'):
        model.update(data[600:624])
    assert deepcopy(model).update(plant[0][679:687]).update_report
    assert model.update(data[600:624], accept_changes=True).update(data[624:648]).update_report


def test_new_rows_alone_show_a_factor_that_the_daily_swing_hides(monkeypatch):
    load = DATA["load"] - 2 * DATA["temp"]
    data = DATA[:700].assign(load=load * np.where(DATA.index % 24 < 12, 1, 1.8))
    model = fit(data[:600], max_steps=1, **LOAD)
    with pytest.raises(GatewiseError, match=r'"load" jumps.*Check its unit'):
        model.update(data.assign(load=1.5 * data["load"])[600:])
    assert deepcopy(model).update(data[600:], max_steps=1).update_report
    monkeypatch.setattr(jumps, "SMALLEST_SEAM", 9)
    assert model.update(data.assign(load=1.5 * data["load"])[600:], max_steps=1).update_report


@pytest.mark.parametrize("factor", [-1, 0, 5])
def test_an_accepted_level_is_remembered_after_the_series_has_left_it(model, factor):
    data = DATA.assign(load=DATA["load"] * np.where(DATA.index // 24 % 10 == 5, factor, 1))
    with pytest.raises(GatewiseError, match='"load" jumps'):
        model.update(data[600:624])
    model.update(data[600:624], accept_changes=True)
    model.update(data[624:840], accept_changes=True, max_steps=1)
    assert model.update(data[840:864]).update_report


def test_a_long_closure_and_a_promotion_that_ended_are_no_mistakes(plant):
    data, model = plant
    closure = data["closed"].mask(data.index >= 600, 1)
    closed = data.assign(closed=closure, load=data["load"] - 30 * (closure - data["closed"]))
    promoted = data.assign(
        load=data["load"] * np.interp(data.index, [599, 600, 680, 720], [1, 1.6, 1.6, 1])
    )
    for rows in (closed, promoted):
        assert deepcopy(model).update(rows[500:], max_steps=1).update_report


def test_targets_or_series_of_like_size_that_were_swapped_are_named():
    data = DATA[:700].assign(other=260 - DATA["load"])
    rows = swapped(data, data.index >= 600, "load", "other")
    with pytest.raises(GatewiseError, match='"load" and "other" swapped'):
        fit(data[:600], **LOAD | {"target": "load,other"}).update(rows)
    old, new = (each.melt("time", ["load", "other"], "site") for each in (data[:600], rows))
    with pytest.raises(GatewiseError, match=r"=(load|other) and .*=(load|other) swapped"):
        fit(old, id="site", **LOAD | {"target": "value"}).update(new)


@pytest.mark.parametrize(("factor", "first"), [(10, 0), (0.1, 0), (1000, 300)])
def test_values_that_fill_a_gap_have_their_unit_checked(factor, first):
    model = fit(with_gaps(slice(300, 320))[:600], **LOAD)
    rows = changed("load", slice(300, 320), lambda load: factor * load)
    with pytest.raises(GatewiseError, match=r'"load" .* where it fills gaps.*Check its unit'):
        model.update(rows[300:321] if first else rows[:700])


def test_ids_that_another_program_rewrote_are_the_same_series():
    data = shops({"0002": 120, "North": 120})
    model = fit(data[data["time"] < "2023-12-20"], static="shop", **SHOPS)
    other = data.assign(shop=data["shop"].replace({"0002": "2", "North": "NORTH"}))
    with collect() as told:
        assert (numbers(model.predict(other)) == numbers(model.predict(data))).all()
    assert '"2" for "0002"' in str(told)
    assert same_models(deepcopy(model).update(other, max_steps=1), model.update(data, max_steps=1))


def test_series_with_no_dates():
    data = shops({"a": 300, "b": 260, "c": 100}).drop(columns="time")
    left = data.groupby("shop").cumcount(ascending=False)
    model = fit(data[(left >= 60) & (data["shop"] != "c")], id="shop", target="sales", horizon=7)
    model.update(data[left >= 20])
    assert model.backtest(data).groupby("shop").size().tolist() == [20, 20, 20]


def test_a_backtest_is_the_routine_and_the_file_does_not_grow(model, tmp_path):
    table = model.backtest(DATA[:1080], update_every=96).set_index("origin")
    sizes = []
    for stop in range(696, 1080, 96):
        model.update(DATA[:stop], output=tmp_path / "m.gw")
        model, origin = gatewise.load(tmp_path / "m.gw"), DATA["time"][stop - 1]
        forecast = model.predict(cut_at(DATA[: stop + 6], origin))
        np.testing.assert_allclose(numbers(forecast), numbers(table.loc[origin]), rtol=1e-4)
        sizes.append((tmp_path / "m.gw").stat().st_size)
    assert sizes[-1] < 1.02 * sizes[0]


def test_an_export_holds_nothing_to_test_a_guess_with():
    model = fit(DATA[["load"]][:200], target="load", horizon=6)
    deployed = model.deployed()
    stored = json.loads(*deployed.metadata("fp32").values())["pipeline"]
    assert model.pipeline.seen.endings
    assert stored["state"]["seen"]["endings"] == []
    exported = replace(deployed, pipeline=restore_pipeline(stored))
    pd.testing.assert_frame_equal(exported.predict(DATA[["load"]]), model.predict(DATA[["load"]]))


@pytest.mark.parametrize("name", ["forecast", "forecast-pooled", "forecast-stateful"])
def test_a_file_of_the_first_release(name, tmp_path):
    model = gatewise.load(FORMAT_1 / f"{name}.safetensors")
    data = hourly(300, start="2023-04-01").assign(down=0.0, site="north")
    model.update(data[:200], output=tmp_path / "new.gw")
    assert len(gatewise.load(tmp_path / "new.gw").update(data[:260]).backtest(data)) >= 36


def test_the_command(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trained.save("m.gw")
    saved = Path("m.gw").read_bytes()
    DATA[:800].to_csv("load.csv", index=False)
    assert main(["update", "m.gw", "load.csv", "-o", "new.gw", "--json"]) == 0
    assert "seasonal naive" in json.loads(capsys.readouterr().out)["baselines"]
    assert main(["update", "m.gw", "load.csv", "-o", "m.gw"]) == 1
    assert main(["update", "new.gw", "load.csv", "-o", "newer.gw"]) == 1
    assert Path("m.gw").read_bytes() == saved
    assert sorted(path.name for path in tmp_path.iterdir()) == ["load.csv", "m.gw", "new.gw"]
