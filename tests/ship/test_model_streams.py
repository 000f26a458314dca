import json
import re
from copy import copy
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from dateutil.tz import tzutc
from ship_models import KINDS, LOAD, TINY, assert_same_table, items, load, trained

import gatewise
from gatewise import GatewiseError

FORECASTS = ["forecast", "sites", "recursive", "stateful", "untimed", "resampled"]
SENSORS = ["life", "own start", "windows", "runs", "cropped", "alarms"]


@pytest.fixture
def shipped(exported):
    return lambda kind: gatewise.runtime.load(exported(kind), threads=1)


def moved(stream, model):
    """A new stream, perhaps of another form of the model, that goes on where this one is."""
    fresh = model.stream()
    fresh.state = json.loads(json.dumps(stream.state, allow_nan=False))
    return fresh


def future_of(model, data, row):
    known = list(model.pipeline.columns.given_known)
    return data.iloc[row + 1 : row + 4][["time", *known]] if known else None


@pytest.mark.parametrize("kind", FORECASTS)
def test_a_forecasters_stream_equals_predict(kind, shipped):
    original, data = trained(kind)
    model, data = shipped(kind), data.iloc[:200].copy()
    # Things that reach further than the window: a long gap in an input, and a negative value.
    data.loc[100:150, "wind"], data.loc[3, "load"], data.loc[142, "load"] = np.nan, -5, np.nan
    data["load"] -= 60 * (data.index > 120) * (data["load"] > 60)
    stream, done = original.stream(), 0
    for row in (1, 30, 31, 140, 141, 142, 143, 144, 180):
        if row == 142 and kind == "untimed":
            continue  # with no times, a file's blank last row is the future and not a gap
        future = future_of(original, data, row)
        answer = stream.step(data.iloc[done : row + 1], future)
        assert_same_table(answer, model.predict(pd.concat([data.iloc[: row + 1], future])))
        stream, done = moved(stream, model), row + 1
    kept = len(stream.state["sequences"][0]["numbers"]["load"])
    assert kept < (model.pipeline.history_steps + 10) * (2 if kind == "resampled" else 1)


@pytest.mark.parametrize("kind", SENSORS)
def test_a_sensor_stream_equals_predict(kind, shipped):
    original, data = trained(kind)
    model, data = shipped(kind), data.iloc[:40].copy()
    data.loc[5:25, "heat"], data.loc[[0, 30], "noise"] = np.nan, np.nan
    whole, stream, done = model.predict(data), original.stream(), 0
    for stop in (1, 2, 10, 11, 12, 16, 17, 18, 26, 27, 31, 40):
        rows = data.iloc[done:stop]
        answer = stream.step(rows if len(rows) > 1 else rows.iloc[0].to_dict())
        per_step = len(whole) > 1
        assert_same_table(answer, whole[done:stop] if per_step else model.predict(data[:stop]))
        stream, done = moved(stream, model), stop
    kept = len(stream.state["sequences"][0]["numbers"]["numbers"])
    assert kept == 40 if kind == "runs" else kept < 14


@pytest.mark.parametrize("kind", ["life", "stateful"])
def test_a_carried_state_recomputes_no_history(kind, exported, monkeypatch):
    (original, data), model, steps = trained(kind), gatewise.runtime.load(exported(kind)), []
    stream, run = model.stream(), model.network.run

    def step(start, stop):
        future = future_of(original, data, stop - 1) if kind == "stateful" else None
        stream.step(data.iloc[start:stop], future)

    step(0, 28)
    monkeypatch.setattr(model.network, "run", lambda x: steps.append(x["lengths"][0]) or run(x))
    step(28, 29)
    assert set(steps) == {1}
    assert len(steps) <= 2


def test_a_stream_makes_each_recent_forecast_once(exported, monkeypatch):
    model, batches = gatewise.runtime.load(exported("sites")), []
    data = load(320).assign(site="north")
    stream, run = model.stream(), model.network.run
    stream.step(data[:300])
    monkeypatch.setattr(model.network, "run", lambda x: batches.append(len(x["history"])) or run(x))
    for row in range(300, 320):
        answer = stream.step(data.iloc[row])
    assert batches[0] > 1
    assert set(batches[3:]) == {1}
    assert_same_table(answer, model.predict(data))


@pytest.mark.parametrize("kind", ["life", "windows", "cropped"])
def test_sequences_of_unlike_ages_advance_in_one_call(kind, shipped):
    model, data = shipped(kind), trained(kind)[1].query("cycle <= 3 * unit + 2")
    is_new, stream = data["cycle"] > 3 * data["unit"], model.stream()
    stream.step(data[~is_new])
    expected = model.predict(data)
    expected = expected if kind == "cropped" else expected[is_new.to_numpy()]
    assert_same_table(stream.step(data[is_new]), expected)


def test_a_forecaster_follows_several_series(shipped):
    model, data = shipped("sites"), trained("sites")[1]
    is_new, stream = data["time"] == data["time"].max(), model.stream()
    stream.step(data[~is_new])
    assert_same_table(stream.step(data[is_new]), model.predict(data))


def test_a_model_of_wide_rows_streams_one_value_at_a_time():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 30))).add_prefix("d")
    wide.insert(0, "item", list("abcd"))
    model = gatewise.Forecaster(**TINY, wide=True, horizon=2, lookback=6, members=1).fit(wide)
    stream = model.stream()
    stream.step({"id": ["b"] * 29, "value": wide.iloc[1, 1:-1].tolist()})
    answer = stream.step({"id": "b", "value": wide.iloc[1, -1]})
    assert_same_table(answer.iloc[:, 1:], model.predict(wide[1:2]).iloc[:, 1:])


def test_a_counter_that_looks_like_a_year_stays_a_counter(shipped):
    model, data = shipped("own start"), trained("own start")[1][:3].eval("cycle = cycle + 2020")
    stream = model.stream()
    answers = [stream.step(data[row : row + 1]) for row in range(3)]
    assert_same_table(pd.concat(answers, ignore_index=True), model.predict(data))


def test_ids_are_independent_and_reset_one_at_a_time(shipped):
    model, data = shipped("own start"), trained("own start")[1].query("unit < 3 and cycle < 5")
    stream = model.stream()
    answers = [stream.step(rows) for _, rows in data.groupby(data["cycle"] > 2)]
    assert_same_table(answers[1], model.predict(data).query("time > 2"))
    stream.reset(1)
    assert [each["id"] for each in stream.state["sequences"]] == [["0"], ["2"]]
    assert_same_table(stream.step(data.query("unit == 1")), model.predict(data.query("unit == 1")))
    stream.reset()
    assert_same_table(
        stream.step(data.sort_values("cycle")), model.predict(data.sort_values("cycle"))
    )


@pytest.mark.parametrize("kind", ["life", "sites"])
def test_a_bad_observation_leaves_the_state_as_it_was(kind, shipped):
    stream, data = shipped(kind).stream(), trained(kind)[1]
    stream.step(data[:20])
    before, good = stream.state, data.iloc[20].to_dict()
    number, time, unit = ("heat", "cycle", "unit") if kind == "life" else ("load", "time", "site")
    for bad in (
        good | {number: np.inf},
        good | {number: "broken"},
        good | {number: [[1], [2, 3]]},
        good | {time: "soon"},
        good | {time: "2077-01-01"},
        good | {time: data[time][3]},
        data.iloc[19].to_dict() | {number: 1.0},
        {name: value for name, value in good.items() if name != number},
        pd.DataFrame([good, good | {unit: "other", number: np.inf}]),
        {},
        None,
    ):
        with pytest.raises(GatewiseError):
            stream.step(bad)
        assert stream.state == before
    assert len(stream.step(good))


@pytest.mark.parametrize(("kind", "column"), [("life", "heat"), ("sites", "load")])
def test_predict_and_streams_name_a_wild_input(kind, column, shipped, caplog):
    model, data = shipped(kind), trained(kind)[1][:22].copy()
    data.loc[20, column], stream = -4321, model.stream()
    stream.step(data[:20])
    assert "far outside" not in caplog.text
    for call in (lambda: stream.step(data.iloc[20]), lambda: model.predict(data, missing="none")):
        caplog.clear()
        call()
        assert f'"{column}" reaches' in caplog.text
    assert len(stream.step(data.iloc[21]))


@pytest.mark.parametrize(
    ("kind", "column"), [("life", "heat"), ("own start", "heat"), ("sites", "load")]
)
@pytest.mark.parametrize("value", [-999, 65535, 1e308])
def test_a_placeholder_is_refused_as_predict_refuses_it(kind, column, value, shipped):
    model, data = shipped(kind), trained(kind)[1][:21].copy()
    data.loc[20, column], stream = value, model.stream()
    with pytest.raises(GatewiseError, match="placeholder"):
        model.predict(data)
    stream.step(data[:20])
    before = stream.state
    for observation in (data.iloc[20].to_dict(), data[20:].astype(str)):
        with pytest.raises(GatewiseError, match=column):
            stream.step(observation)
    assert stream.state == before


@pytest.mark.parametrize("missing", ["-999", "none"])
def test_a_placeholder_that_training_named_is_a_gap_or_real(missing):
    data = load(60)[["time", "load"]]
    model = gatewise.Forecaster(**TINY, **LOAD, missing=missing).fit(data)
    data.loc[58, "load"], stream = -999, model.stream()
    stream.step(data[:58])
    stream.step(data.iloc[58])
    assert_same_table(stream.step(data.iloc[59]), model.predict(data))


@pytest.mark.parametrize("kind", ["own start", "windows", "runs", "recursive", "resampled"])
@pytest.mark.parametrize(("together", "ahead"), [(1, 72), (5, 72), (1, 24 * 3650)])
def test_a_stream_goes_on_after_a_mistyped_time(kind, together, ahead, shipped):
    model, data = shipped(kind), trained(kind)[1][:40]
    wrong, stream = data[:31].copy(), model.stream()
    time, unit = ("time", pd.Timedelta(hours=1)) if "time" in data else ("cycle", 1)
    wrong.loc[30, time] += ahead * unit
    stream.step(wrong[:-together])
    try:
        stream.step(wrong[-together:])
    except GatewiseError:
        resume = 31 - together
    else:
        resume, stream = 30, moved(stream, model)
        with pytest.raises(GatewiseError, match="reset the stream"):
            stream.step(data.iloc[10])
    for row in range(resume, 34):
        answer = stream.step(data.iloc[row])
    assert_same_table(answer, model.predict(data[:34])[-len(answer) :])


@pytest.mark.parametrize("kind", ["own start", "windows", "recursive", "stateful"])
@pytest.mark.parametrize(
    ("start", "ahead", "together"),
    [
        (30, [72] * 10, False),
        (30, [72, 144, 100, 100], False),
        (30, [0, 0, 72, 72, 144], True),
        (1, [72, 72, 72], False),
    ],
)
def test_a_stream_goes_on_after_a_run_of_mistyped_times(kind, start, ahead, together, shipped):
    model, stop = shipped(kind), start + len(ahead)
    original, data = trained(kind)
    data = data.assign(unit=0, cycle=1 + data.index) if "cycle" in data else data
    time, unit = ("time", pd.Timedelta(hours=1)) if "time" in data else ("cycle", 1)
    wrong, stream = data.copy(), model.stream()
    wrong.loc[start : stop - 1, time] += np.array(ahead) * unit

    def step(frame, first, last):
        future = None
        if kind == "stateful":
            later = frame[time][last - 1] + unit * np.arange(1, 4)
            future = pd.DataFrame({"time": later, "temp": 15.0})
        return stream.step(frame[first:last], future), future

    step(data, 0, start)
    said = []
    for first, last in pairwise([start, stop] if together else range(start, stop + 1)):
        said += step(wrong, first, last)[0].attrs["warnings"]
        stream = moved(stream, original)
    for row in range(stop, stop + 4):
        answer, future = step(data, row, row + 1)
        said += answer.attrs["warnings"]
    kept = data[: stop + 4][wrong[time][: stop + 4] == data[time][: stop + 4]]
    assert_same_table(answer, model.predict(pd.concat([kept, future]))[-len(answer) :], 1e-4)
    left_out = re.findall(r"leaves out (\d+)", " ".join(said))
    assert sum(map(int, left_out)) == np.count_nonzero(ahead)


@pytest.mark.parametrize("task", ["forecast", "regress"])
def test_a_stream_may_begin_with_mistyped_times(task):
    data = load(60)[["time", "load", "temp"]]
    model = gatewise.Forecaster(**TINY, **LOAD)
    if task == "regress":
        model = gatewise.Regressor(**TINY, time="time", target="load")
    stream = model.fit(data).stream()
    for row in range(3):
        stream.step(data[row : row + 1].assign(time=data["time"][row] + pd.Timedelta(days=365)))
    answer = stream.step(data[3:20])
    assert_same_table(answer, model.predict(data[3:20]))
    assert "leaves out 3 observations" in answer.attrs["warnings"][0]


def test_a_mistyped_time_after_a_real_gap_leaves_out_only_itself(shipped):
    model, data = shipped("recursive"), trained("recursive")[1][:60]
    stream, kept = model.stream(), data.drop(range(30, 50))
    stream.step(kept[:32])
    stream.step(data.iloc[52].to_dict() | {"time": data["time"][52] + pd.Timedelta(days=3)})
    assert_same_table(stream.step(data.iloc[52]), model.predict(kept[:33]))


def test_an_error_gives_the_row_that_the_caller_passed(shipped):
    model, data = shipped("forecast"), trained("forecast")[1]
    stream, rows, future = model.stream(), data[50:53], data[53:56][["time", "temp", "sky"]]
    stream.step(data[:50], data[50:53])

    def failure(call, *arguments):
        with pytest.raises(GatewiseError) as caught:
            call(*arguments)
        return str(caught.value)

    late = rows["time"] + pd.to_timedelta([0, 25, 0], "min")
    for times in (late, rows["time"].astype(str).mask(rows.index == 51, "soon")):
        bad = rows.assign(time=times)
        place = failure(model.predict, bad).partition(": ")[0]
        assert failure(stream.step, bad, future).startswith(f"{place}: ")
    bad = future.assign(time=future["time"].astype(str).mask(future.index == 54, "soon"))
    assert f"{place} of future=" in failure(stream.step, rows, bad)
    again = failure(stream.step, data[49:50].assign(load=90.0), data[50:53])
    assert re.search(r"row \(from an earlier step\) and row 0 ", again)


@pytest.mark.parametrize("settings", [{}, {"known": "temp"}, {"stateful": True}])
def test_a_stream_forecasts_a_new_item_as_predict_does(settings):
    data = items()
    model = gatewise.Forecaster(**TINY, **LOAD, **settings, id="item", static="size").fit(data)
    times = data["time"].unique()
    history, later = data[data["time"] < times[20]], data[data["time"].isin(times[20:23])]
    future = later.drop(columns="load") if "known" in settings else None
    new = data[data["item"] == "b"].assign(item="new")

    def predicted(*parts, future=future):
        return model.predict(pd.concat(parts), future=future)

    for first in (15, 20, 22):
        blank, stream = new[first:26].assign(load=np.nan), model.stream()
        expected = predicted(blank, history)
        assert_same_table(stream.step(pd.concat([blank, history]), future), expected)
        assert_same_table(stream.step(blank), expected[:3])
    announced = pd.concat([later, new[20:23]]).drop(columns="load")
    stream = model.stream()
    assert_same_table(stream.step(history, announced), predicted(history, future=announced))
    # Its attributes hold from then on, even once the row that had them is dropped.
    sales = new[20:].assign(size=None)
    for start, stop in ((0, 1), (1, 36), (36, 37)):
        ahead = sales[stop : stop + 3].drop(columns="load") if future is not None else None
        answer = stream.step(sales[start:stop], ahead)
        assert_same_table(answer, predicted(new[20 : 20 + stop], future=ahead))


def test_a_series_with_no_values_is_left_out_as_in_predict(shipped):
    model, data = shipped("sites"), trained("sites")[1]
    data = data.assign(load=data["load"].where(data["site"] == "7"))
    answer = model.stream().step(data)
    assert_same_table(answer, model.predict(data))
    assert "Left out, with no values: site=north." in answer.attrs["warnings"]
    with pytest.raises(GatewiseError, match="no values"):
        model.stream().step(data[data["site"] == "north"])


@pytest.mark.parametrize("kind", ["recursive", "resampled"])
def test_a_row_that_is_sent_twice_counts_once_and_leaves_no_warning(kind, shipped, caplog):
    model, data = shipped(kind), trained(kind)[1][:40]
    stream = model.stream()
    stream.step(data[:38])
    for row in (37, 38, 38, 39):
        answer = stream.step(data.iloc[row])
    assert "repeated" not in caplog.text
    assert_same_table(answer, model.predict(data.iloc[[*range(38), 37, 38, 38, 39]]))


def test_two_equal_sales_both_count():
    data = load(60)[["time", "load"]]
    model = gatewise.Forecaster(**TINY, **LOAD, duplicates="sum").fit(data)
    stream = model.stream()
    stream.step(data)
    assert_same_table(stream.step(data.iloc[59]), model.predict(data.iloc[[*range(60), 59]]))


def test_a_real_gap_stands_once_the_next_time_follows_it(shipped):
    model, data = shipped("recursive"), trained("recursive")[1][:60]
    stream, kept = model.stream(), data.drop(range(30, 50))
    stream.step(kept[:30])
    answers = [stream.step(kept.iloc[row]) for row in (30, 31)]
    assert_same_table(answers[-1], model.predict(kept[:32]))
    with pytest.raises(GatewiseError, match="before the stream's latest"):
        stream.step(data.iloc[40])


TIMES = {
    "typed": lambda times: times,
    "text": lambda times: times.map(str),
    "zoned": lambda times: times.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
    "offsets": lambda times: TIMES["zoned"](times).map(pd.Timestamp.isoformat),
    "epoch": lambda times: times.dt.as_unit("s").astype("int64"),
}


def assert_plain_steps_equal_those_by_table(model, data, futures, monkeypatch):
    """Returns how many were plain."""
    quick, slow, count = model.stream(), model.stream(), 0
    monkeypatch.setattr(slow, "step_plain", lambda *_: None)
    for start, future in futures.items():
        rows = data[:start] if not quick.state["sequences"] else data[start - 1 : start]
        count += copy(quick).step_plain(rows, future) is not None
        assert_same_table(quick.step(rows, future), slow.step(rows, future))
        assert quick.state == slow.state
    return count


@pytest.mark.parametrize("kind", FORECASTS + SENSORS)
def test_a_step_on_arrays_equals_the_step_by_table(kind, shipped, monkeypatch):
    original, data = trained(kind)
    data = data[:40].copy()
    data.loc[[31, 32], "wind" if "wind" in data else "heat"] = np.nan
    is_forecast = kind in FORECASTS
    futures = {n: future_of(original, data, n - 1) if is_forecast else None for n in range(30, 36)}
    assert assert_plain_steps_equal_those_by_table(shipped(kind), data, futures, monkeypatch) == 5


@pytest.mark.parametrize("style", TIMES)
@pytest.mark.parametrize("task", ["forecast", "regress"])
def test_times_read_on_arrays_equal_those_by_table(task, style, monkeypatch):
    data = load(160, start="2023-03-20")[["time", "load", "temp"]].assign(site="north")
    data["time"] = TIMES[style](data["time"])
    if task == "forecast":
        model = gatewise.Forecaster(**TINY, **LOAD, id="site", holidays="DE")
    else:
        model = gatewise.Regressor(**TINY, id="site", time="time", target="load")
    futures = dict.fromkeys(range(143, 149))  # over the night that the clocks go forward
    plain = assert_plain_steps_equal_those_by_table(
        model.fit(data[:100]), data, futures, monkeypatch
    )
    assert plain >= 2


def test_an_id_in_the_index_and_odd_times_are_read_as_a_table_reads_them():
    data = load(60)[["time", "load", "temp"]].assign(site="north")
    data["time"] = data["time"].dt.tz_localize("UTC")
    model = gatewise.Regressor(**TINY, id="site", time="time", target="load")
    stream, rows = model.fit(data).stream(), data.to_dict("records")
    stream.step(data[:50])
    answers = [stream.step(data[50:51].set_index("site"))]
    answers.append(stream.step(rows[51] | {"time": rows[51]["time"].tz_convert(tzutc())}))
    answers.append(stream.step(rows[52] | {"time": rows[52]["time"].isoformat()}))
    expected = model.predict(data)["prediction"][50:53]
    np.testing.assert_allclose(pd.concat(answers)["prediction"], expected, rtol=1e-5)
    with pytest.raises(GatewiseError, match="not a time"):
        stream.step(rows[53] | {"time": "9999-12-31T00:00:00+00:00"})


@pytest.mark.parametrize("kind", ["life", "faults"])
def test_a_torch_model_steps_on_a_kernel_that_gives_the_same_answers(kind):
    name, make, settings = KINDS[kind]
    model = getattr(gatewise, name)(**settings | TINY | {"backend": "auto"}).fit(make())
    data = make()[:25]
    stream, expected = model.stream(), model.predict(data)
    stream.step(data[:1])
    model.network.forward = None  # so torch cannot be what answers
    answers = [stream.step(row) for row in data[1:].to_dict("records")]
    assert_same_table(pd.concat(answers, ignore_index=True), expected[1:], 1e-4)


def test_a_forecast_needs_its_known_future(shipped):
    stream = shipped("stateful").stream()
    with pytest.raises(GatewiseError, match='known column "temp"'):
        stream.step(load(20))
    assert not stream.state["sequences"]


def test_a_model_that_resamples_waits_for_a_whole_bin(shipped):
    stream, data = shipped("resampled").stream(), trained("resampled")[1]
    assert [len(stream.step(data.iloc[row])) for row in range(3)] == [0, 3, 3]


@pytest.mark.parametrize("style", ["naive", "offsets"])
def test_a_stream_crosses_the_night_that_the_clocks_go_back(style):
    data = load(200, start="2023-10-23", tz="Europe/Berlin")[["time", "load"]]
    data["time"] = (data["time"].dt.tz_localize(None) if style == "naive" else data["time"]).map(
        str
    )
    zone = {"timezone": "Europe/Berlin"} if style == "naive" else {}
    model = gatewise.Forecaster(**TINY, **zone, time="time", target="load", horizon=3, lookback=24)
    stream = model.fit(data, members=1).stream()
    stream.step(data[:145])
    for row in range(145, 150):
        assert_same_table(stream.step(data.iloc[row]), model.predict(data[: row + 1]))


def test_a_model_of_arrays_streams_arrays():
    x = np.random.default_rng(0).normal(size=(12, 6, 2))
    model = gatewise.Classifier(**TINY).fit(x, np.arange(12) % 2)
    stream = model.stream()
    answers = [stream.step(row) for row in x[0]]
    assert_same_table(answers[-1], model.predict_table(x[:1]))
    with pytest.raises(GatewiseError, match="An observation holds"):
        stream.step([1, 2, 3])


def test_a_generator_streams_pieces_of_text(shipped):
    model = shipped("plays")
    stream, pieces = model.stream(), ["the f", "o", "", "od was"]
    for count, piece in enumerate(pieces, 1):
        assert_same_table(stream.step(piece), model.predict(["".join(pieces[:count])]))
        stream = moved(stream, model)


def test_an_answer_is_an_ordinary_table_that_may_be_changed(shipped):
    for kind, column in (("faults", "score"), ("sites", "forecast")):
        stream, data = shipped(kind).stream(), trained(kind)[1]
        stream.step(data[:20])
        first = stream.step(data.iloc[20].to_dict())
        expected = first.copy()
        first.iloc[0], first.columns.name = first.iloc[-1], "changed"
        first.loc[0, column] = -1
        assert first[column][0] == -1
        second = stream.step(data.iloc[21].to_dict())
        pd.testing.assert_series_equal(second.dtypes, expected.dtypes)


def test_refusals(shipped):
    stream, data = shipped("runs").stream(longest=10), trained("runs")[1]
    with pytest.raises(GatewiseError, match="its limit is 10"):
        stream.step(data[:11])
    with pytest.raises(GatewiseError, match="another model's"):
        stream.state = shipped("cropped").stream().state
    with pytest.raises(GatewiseError, match="not the state of a stream"):
        stream.state = {"model": 1}
    with pytest.raises(GatewiseError, match="has no stream"):
        shipped("reviews").stream()
