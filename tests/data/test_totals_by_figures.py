"""Totals with unknown labels or wrong figures, quarters among months, trailers, and weeks."""

import numpy as np
import pandas as pd
import pytest

import gatewise
from gatewise import Detector, Forecaster, Regressor
from gatewise.data import make_grid, read_table, read_times
from gatewise.errors import GatewiseError
from gatewise.runtime import load
from gatewise.runtime.server.protocol import Request
from gatewise.runtime.server.service import Service
from gatewise.settings.export import ServeSettings
from gatewise.settings.reading import ReadSettings

MONTHS = pd.date_range("2020", periods=14, freq="MS", unit="us")


def named(values, start=0):
    return [f"item {start + n},{value}" for n, value in enumerate(values)]


A, B = named([120, 345, 97]), named([210, 33, 58, 402], 3)


def check_the_question(saved, lines, data):
    path = saved("\n".join(["name,y", *lines]))
    with pytest.raises(GatewiseError, match=r"row [\d,]+: this row .*--subtotals"):
        read_table(path)
    for answer, expected in ((True, data), (False, lines)):
        trained = read_table(path, ReadSettings(subtotals=answer))
        names = [line.split(",")[0] for line in expected]
        assert trained.texts("name") == names
        assert read_table(path, formats=trained.formats).texts("name") == names
    assert len(read_table(path, keep_totals=True)) == len(lines)


@pytest.mark.parametrize(
    "lines",
    [
        [*A, *B, "Jumlah,1265"],
        ["Jumlah,1265", *A, *B],
        [*A, *B, "Jumlah,1265", "Rata-rata,180.71"],
        [*A, "Jumlah Utara,562", *B, "Jumlah Selatan,703", "Semua,1265"],
        ["Utara,562", *A, "Selatan,703", *B, "Semua,1265"],
        [*A, *B, "Total,1270"],
        [*A, *B, "Total sales,9100"],
        ["Total sales,9100", *A, *B],
        [*A, *B, "Total y,300"],
        [*A, *B, "Total,190"],
        [*A, *B, "Average,190"],
        [*A, *B, "Max,402"],
        [*A, "Total north,1562", *B, "Total south,1703"],
        ["Grand Total,900", *A, *B],
        [*A, "North Total,1562", *B, "South Total,1703"],
        [*A, "North Total,562", *B, "South Total,950"],
        [*A, "North Total,570", *B, "South Total,710"],
        [*A, *B, "TRL,7"],
    ],
)
def test_a_row_that_may_be_a_total_is_asked_about(saved, lines):
    check_the_question(saved, lines, A + B)


def test_round_means_of_every_group_are_asked_about(saved):
    north, south = named([70, 75, 68, 74]), named([61, 66, 59], 4)
    check_the_question(
        saved, [*north, "North Average,72", *south, "South Average,62"], north + south
    )


def test_a_total_among_numbered_rows_is_asked_about(read):
    with pytest.raises(GatewiseError, match='row 5: this row is called "Total", though it'):
        read("sku,a,b\n11,1,2\n12,3,5\n13,3,1\nTotal,5,5\n")


@pytest.mark.parametrize("last", [("Jumlah", 562), ("Total", 570)])
def test_a_dataframe_is_asked_about_in_training_only(last):
    frame = pd.DataFrame([("a", 120), ("b", 345), ("c", 97), last], columns=["name", "y"])
    with pytest.raises(GatewiseError, match=r"row 3: .*--subtotals"):
        read_table(frame, names=["y"])
    trained = read_table(frame, ReadSettings(subtotals=True), names=["y"])
    assert len(trained) == len(read_table(frame, formats=trained.formats)) == 3
    assert len(read_table(frame, formats=trained.formats, keep_totals=True)) == 4


def test_a_sum_inside_a_group_does_not_hide_its_subtotal(saved):
    first = named([10, 20, 30, 45], 9)
    check_the_question(saved, [*first, "Jumlah,105", *B, "Jumlah,703"], first + B)


@pytest.mark.parametrize("group", [50, 1500])
def test_a_long_table_shows_its_totals_at_its_ends(saved, group):
    values = np.random.default_rng(0).integers(1, 999, (1500 // group, group))
    lines = [line for part in values for line in (*named(part), f"Jumlah,{part.sum()}")]
    check_the_question(saved, lines, [line for line in lines if line.startswith("item")])


def test_ordinary_columns_add_up_by_chance_only(read):
    rng = np.random.default_rng(0)
    columns = [np.arange(1, 31) * step for step in (1, 0.125, 3600)]
    for _ in range(10):
        columns += [rng.integers(1, 6, 30), rng.normal(size=60).round(2), rng.poisson(0.3, 30)]
    for values in columns:
        assert len(read("\n".join(["name,y", *named(values)]))) == len(values)


@pytest.mark.parametrize("review", ["Average", "Total rubbish", "great dim sum"])
def test_a_last_review_is_no_total(read, review):
    rows = "".join(f"{n},text {n},{n % 4 + 1}\n" for n in range(1, 30))
    assert len(read(f"id,review,stars\n{rows}30,{review},5\n")) == 30


def test_a_phrase_is_asked_about_only_if_it_is_last_and_far_larger(read, saved):
    reviews = named([1, 3, 2, 1, 5])
    assert len(read("\n".join(["review,votes", *reviews, "Total junk,7"]))) == 6
    assert len(read("\n".join(["review,votes", *reviews, "Total junk,412", "fine,2"]))) == 7
    check_the_question(saved, [*reviews, "Total junk,412"], reviews)


def test_a_last_row_with_an_ordinary_reading_is_data(read):
    reviews = "".join(f"this is review number {n},{'ab'[n % 2]},{n % 3}\n" for n in range(9))
    assert len(read(f"text,label,votes\n{reviews}Total junk,a,412")) == 10
    assert len(read("\n".join(["company,y", *A, *B, "Total,300"]))) == 8
    assert len(read("\n".join(["pupil,y", *named([31, 22, 51]), "Min,25", "Max,51"]))) == 5


def with_quarters(quarter, month="%b %Y"):
    cells = []
    for n, time in enumerate(MONTHS):
        cells.append((f"{time:{month}}", 100 + n))
        if time.month % 3 == 0:
            cells.append((quarter.format(q=time.quarter, y=time.year), 3 * (99 + n)))
    return [*cells[:16], ("2020", 1266), *cells[16:]]


@pytest.mark.parametrize("layout", ["by shop", "by time", "newest first", "wide"])
@pytest.mark.parametrize("month", ["%b %Y", "%Y-%m"])
@pytest.mark.parametrize("quarter", ["Q{q} {y}", "{y}-Q{q}", "Q{q}"])
def test_quarters_among_months_are_left_out(read, quarter, month, layout):
    cells, shops = with_quarters(quarter, month), {"A": 1, "B": 2}
    if layout == "wide":
        rows = [["shop", *(time for time, _ in cells)]]
        rows += [[shop, *(size * y for _, y in cells)] for shop, size in shops.items()]
        options = {"wide": True}
    else:
        rows = [[time, shop, size * y] for shop, size in shops.items() for time, y in cells]
        if layout == "by time":
            rows = [[time, shop, size * y] for time, y in cells for shop, size in shops.items()]
        rows = [["t", "shop", "y"], *rows[:: -1 if layout == "newest first" else 1]]
        options = {"time": ["t"], "id": ["shop"]}
    grid = make_grid(read("\n".join(",".join(map(str, row)) for row in rows)), ["y"], **options)
    assert sorted(grid.columns["y"]) == [*range(100, 114), *range(200, 228, 2)]
    assert list(grid.clock.times(grid.steps())) == [*MONTHS] * 2
    assert grid.notes.warnings


def test_a_quarter_that_does_not_add_up_is_refused(read):
    rows = "".join(f"{t},{y + 9 * t.startswith('Q2')}\n" for t, y in with_quarters("Q{q} {y}"))
    with pytest.raises(GatewiseError, match="Q1 2020"):
        read_times(read(f"t,y\n{rows}"), "t")


@pytest.mark.parametrize("kind", ["", "D,"])
@pytest.mark.parametrize("trailer", ["TRL,14", "T,000016", "Records,14"])
def test_a_trailer_that_counts_the_rows_is_left_out(read, kind, trailer):
    text = f"{kind}t,y\n".replace("D", "kind") + "".join(f"{kind}{t:%F},5\n" for t in MONTHS)
    table = read(text + trailer)
    assert list(read_times(table, "t").written()) == list(MONTHS)
    assert table.notes.warnings
    with pytest.raises(GatewiseError, match="row 16"):
        read_times(read(f"{text}TRL,96"), "t")


def epidemiological(first, last):
    sundays = pd.date_range(first, last, freq="W-SUN", unit="us")
    days = sundays + pd.Timedelta(days=3)
    return {"t": [f"{day.year}-{(day.day_of_year - 1) // 7 + 1:02}" for day in days]}, sundays


def test_weeks_that_fit_both_numberings_are_dated_within_both():
    columns, sundays = epidemiological("2016-01-03", "2025-12-21")
    table = read_table(columns)
    assert list(read_times(table, "t").written()) == list(sundays + pd.Timedelta(days=1))
    for first, last in (("2025-06", "2026-03"), ("2026-02", "2026-09")):
        with pytest.raises(GatewiseError, match="how weeks are numbered"):
            read_times(read_table(epidemiological(first, last)[0], formats=table.formats), "t")
    later = read_table(epidemiological("2024-02", "2024-09")[0], formats=table.formats)
    assert read_times(later, "t").written()[0] == pd.Timestamp("2024-02-05")


@pytest.mark.parametrize(
    "span", [("2014", "2022"), ("2015-03", "2022"), ("2019", "2026-06"), ("2020-03", "2021-06")]
)
def test_weeks_that_another_numbering_would_date_otherwise_are_asked_about(span):
    with pytest.raises(GatewiseError, match="how weeks are numbered"):
        read_times(read_table(epidemiological(*span)[0]), "t")


def amounts(count, seed=0):
    return np.random.default_rng(seed).uniform(1, 99, count).round(2)


def with_total(values, start, end, figure=np.sum):
    return np.insert(values, end, round(figure(values[start:end]), 2)), end


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(
    ("values", "place"),
    [
        with_total(amounts(3000), 0, 3000, np.mean),
        with_total(np.array([1, 0, 2, 1, 0, 1, 3, 0]), 0, 8),
        with_total(np.array([310, -480, 225, -190, 402, -260]), 0, 6),
    ],
)
def test_a_total_of_all_rows_shows_in_a_file_or_a_frame(saved, values, place, way):
    frame = pd.DataFrame({"x": values[::way]})
    for source in (frame, saved(frame.to_csv(index=False))):
        with pytest.raises(GatewiseError, match="--subtotals"):
            read_table(source, names=["x"])
        table = read_table(source, ReadSettings(subtotals=True), names=["x"])
        assert list(table.numbers("x")) == list(np.delete(values, place)[::way])


def kept_of(columns):
    return list(read_table(columns, ReadSettings(subtotals=True)).rows)


def check_the_refusal(source, row):
    for answer in (None, True):
        with pytest.raises(GatewiseError, match=f"row {row}: .*Delete every total.*--no-subtotals"):
            read_table(source, ReadSettings(subtotals=answer))
    assert len(read_table(source, ReadSettings(subtotals=False)))


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(
    ("values", "place"),
    [
        with_total(np.array([120, 345, 97, 210, 33, 58, 402]), 0, 3),
        with_total(amounts(3000).round(), 0, 1500),
        with_total(amounts(3000), 1400, 1500),
        with_total(amounts(60), 20, 30),
        with_total(np.append(amounts(30) * 100 + amounts(30, 1), 30_000).round(2), 20, 22),
        with_total(np.random.default_rng(0).normal(0, 50_000, 60).round(2), 20, 30),
    ],
)
def test_a_total_of_some_rows_is_refused_in_a_file_or_a_frame(saved, values, place, way):
    frame = pd.DataFrame({"x": values[::way]})
    place = range(len(values))[::way].index(place)
    check_the_refusal(frame, place)
    check_the_refusal(saved(frame.to_csv(index=False)), place + 2)


def test_a_total_goes_once_it_is_labelled_as_the_refusal_says():
    y = with_total(np.append(amounts(60), 900), 20, 23)[0]
    names = np.where(np.arange(62) == 23, "Subtotal", [f"item {n}" for n in range(62)])
    assert kept_of({"name": names, "y": y}) == [*range(23), *range(24, 62)]


def test_a_zero_that_may_be_a_subtotal_is_refused():
    check_the_refusal({"y": [120, 345, 97, 562, 0, 0, 0, 210, 33, 58, 301]}, 3)


@pytest.mark.parametrize("seed", range(20))
def test_unlabelled_subtotals_all_go_or_none_does(seed):
    rng = np.random.default_rng(seed)
    groups = [rng.integers(1, 99, n) * (rng.random(n) < 0.7) for n in rng.integers(2, 9, 8)]
    y = np.concatenate([[*group, group.sum()] for group in groups])
    try:
        kept = y[kept_of({"y": y})]
    except GatewiseError as refusal:
        assert "Delete every total" in str(refusal)  # noqa: PT017
    else:
        assert list(kept) == list(np.concatenate(groups))


def test_the_columns_that_can_show_a_total_are_searched():
    y = with_total(amounts(60), 0, 60)[0]
    flags = {f"flag {n}": np.append(np.arange(60) % (n + 2) == 0, np.nan) for n in range(25)}
    assert kept_of({**flags, "y": y}) == list(range(60))


def test_a_small_total_shows_in_a_long_table():
    values = np.random.default_rng(0).uniform(10, 999, (3, 50_000)).round(2)
    values[:, 30_000:30_003] = (values[:, 30_000:30_003] / 9).round(2)
    check_the_refusal(dict(enumerate(with_total(v, 30_000, 30_003)[0] for v in values)), 30_003)


@pytest.mark.parametrize("low", [0, -999])
def test_a_small_total_of_many_rows_shows_in_a_long_table(low):
    values = np.random.default_rng(0).uniform(low, 999, (4, 50_000)).round(2)
    values[:, 30_000:30_040] = (values[:, 30_000:30_040] / 60).round(2)
    check_the_refusal(dict(enumerate(with_total(v, 30_000, 30_040)[0] for v in values)), 30_040)


@pytest.mark.parametrize("total", [30_000, 30_040])
def test_a_total_that_only_all_columns_together_tell_from_chance(total):
    values = np.random.default_rng(0).uniform(-9, 9, (8, 40_000)).round(1)
    parts = np.setdiff1d(range(30_000, 30_041), total)
    values[:, parts] = (values[:, parts] / 6).round(1)
    values[:, total] = values[:, parts].sum(axis=1).round(1)
    check_the_refusal(dict(enumerate(values)), total)


@pytest.mark.parametrize("names", [[], ["y"]])
def test_a_total_shows_in_any_of_many_columns(saved, names):
    others = np.random.default_rng(0).integers(0, 2, (60, 230)) if not names else amounts((60, 230))
    frame = pd.DataFrame(others).add_prefix("x").reindex(range(61))
    frame["y"] = with_total(amounts(60, 1).round() % 9, 0, 60)[0]
    for source in (frame, saved(frame.to_csv(index=False))):
        with pytest.raises(GatewiseError, match="--subtotals"):
            read_table(source, names=names)
        assert len(read_table(source, ReadSettings(subtotals=True), names=names)) == 60


def test_rough_columns_show_a_total_together():
    rough = np.random.default_rng(0).integers(10, 99, (3, 60))
    columns = [with_total(values, 20, 23)[0] for values in rough]
    assert len(kept_of({"a": columns[0], "in other units": (columns[0] * 1.19).round(2)})) == 61
    check_the_refusal(dict(enumerate(columns)), 23)


@pytest.mark.parametrize("way", [1, -1])
def test_every_subtotal_of_signed_or_sparse_values_goes(way):
    rng = np.random.default_rng(0)
    signed, sparse = rng.integers(-500, 500, (30, 6)), amounts((30, 6)) * (amounts((30, 6), 1) < 30)
    for groups, label in ((signed, "item"), (sparse, "Jumlah")):
        names, y = np.tile([*["item"] * 6, label], 30), np.c_[groups, groups.sum(axis=1)].ravel()
        kept = kept_of({"name": names[::way], "y": y[::way].round(2)})
        assert kept == list(np.flatnonzero(np.arange(210)[::way] % 7 < 6))


def test_a_mean_that_continues_a_smooth_curve_is_asked_about():
    y = (np.pi + np.sin(np.arange(194) / 30)).round(5)
    y = np.append(y, np.linspace(y[-1], y.mean(), 9)[1:-1]).round(5)
    with pytest.raises(GatewiseError, match="subtotals"):
        read_table({"y": [*y, y.mean().round(5)]})


def test_sorted_and_rescaled_counts_are_data():
    rng = np.random.default_rng(0)
    for _ in range(10):
        for y in (np.sort(rng.lognormal(4, 2, 200).astype(int)), rng.integers(300, size=200) / 7):
            assert len(read_table({"y": y})) == 200


def test_a_spike_among_counts_is_no_total():
    for spike in range(200, 220):
        values = np.insert(np.random.default_rng(0).poisson(5, 200), 100, spike)
        assert len(read_table({"x": values}, names=["x"])) == 201


def test_a_long_dataframe_loses_its_total():
    values, _ = with_total(np.tile(amounts(100), 1001), 0, 100_100)
    frame = pd.DataFrame({"name": ["item"] * 100_100 + ["Total"], "y": values})
    assert len(read_table(frame, names=["y"])) == 100_100


@pytest.mark.parametrize("label", ["Total", pd.NaT])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_dataframe_with_dates_loses_its_total(label, zone):
    frame = pd.DataFrame({"t": [*MONTHS.tz_localize(zone), label], "y": [*range(100, 114), 1491]})
    assert list(read_table(frame, names=["t", "y"]).numbers("y")) == list(range(100, 114))


def test_columns_of_any_type_stand_beside_a_total():
    y = pd.Series([120, 345, 97, 562])
    types = ("float16", "float32", "Int64", "uint64", "Sparse[int]", "category", "complex", "m8[s]")
    for other in (*map(y.astype, types), y.map(lambda n: [n]), y > 0, y * np.inf, y * np.nan):
        frame = pd.DataFrame({"other": other, "name": [*"abc", "Total"], "y": y})
        assert len(read_table(frame, ReadSettings(subtotals=True), names=["y"])) == 3


@pytest.mark.parametrize("form", ["R$ {}", "CHF {}", "{} ₽", "{} kg"])
def test_a_total_may_have_a_currency_or_a_unit(read, form):
    values = {"a": 120, "b": 345, "c": 97, "Total": 562}
    rows = "".join(f"{name},{form.format(y)}\n" for name, y in values.items())
    assert list(read(f"name,y\n{rows}").numbers("y")) == [120, 345, 97]


@pytest.mark.parametrize("labels", ["ab", "12"])
def test_a_count_of_the_rows_among_labels_is_asked_about(saved, labels):
    rows = named(labels * 15)
    check_the_question(saved, [*rows, "Responden,30"], rows)


@pytest.mark.parametrize("lone", [0, 3, 40])
def test_among_many_classes_a_caption_shows_by_its_form(read, lone):
    labels = [f"topic_{n}" for n in [*range(12)] * 8 + [*range(12, 12 + lone)]]
    rows = "\n".join(named(labels))
    assert len(read(f"text,label\nit is gone,topic_99\n{rows}")) == len(labels) + 1
    with pytest.raises(GatewiseError, match="--captions"):
        read(f"text,label\nYour comment,Assigned topic\n{rows}")


@pytest.mark.parametrize(
    "values",
    [
        10 + np.sin(np.linspace(0, 8 * np.pi, 100)),
        10 + np.sin(np.arange(1993) * np.pi / 12),
        np.tile([10, 20, 30], 40),
        2 ** np.arange(12),
        np.arange(1000, -1001, -1) / 10,
        np.arange(-5000, 5000) ** 3,
        (1.618034 ** np.arange(2, 25) / 5**0.5).round(),
        (1000 / 2 ** np.arange(20)).round(2),
    ],
)
def test_a_cycle_holds_no_totals(values):
    assert len(read_table({"y": values}, names=["y"])) == len(values)


def test_an_array_is_searched():
    with pytest.raises(GatewiseError, match="subtotals"):
        read_table(with_total(amounts(60), 0, 60)[0])


def test_a_later_dataframe_loses_its_total_as_the_first_did():
    frame = pd.DataFrame({"name": [*"abc", "Total"], "y": [120, 345, 97, 562]})
    trained = read_table(frame, names=["y"])
    assert len(trained) == len(read_table(frame, formats=trained.formats)) == 3


def test_a_stream_drops_no_step():
    frame = pd.DataFrame({"y": with_total(amounts(60), 0, 60)[0]})
    small = {"max_steps": 1, "hidden": 4, "subtotals": True}
    forecaster = Forecaster(target="y", horizon=2, **small).fit(frame)
    expected = forecaster.predict(frame, subtotals=False)
    answer = forecaster.stream().step(frame)
    pd.testing.assert_frame_equal(answer[expected.columns], expected, rtol=1e-3)
    detector = Detector(**small).fit(pd.DataFrame({"y": amounts(600)}))
    assert len(detector.stream().step(frame)) == len(detector.predict(frame)) == 61


@pytest.mark.parametrize("task", [Forecaster, Detector])
def test_a_stream_and_a_server_ask_nothing(saved, task):
    own = {"target": "y", "horizon": 2, "members": 1} if task is Forecaster else {}
    model = task(max_steps=1, hidden=4, **own).fit(pd.DataFrame({"y": amounts(600)}))
    frame = pd.DataFrame({"y": with_total(amounts(200), 0, 200)[0]})
    expected = model.predict(frame, subtotals=False)
    last = expected.select_dtypes("floating").columns
    answers = [model.stream().step(data) for data in (frame, saved(frame.to_csv(index=False)))]
    gatewise.export(model, path := saved("", "model.onnx"))
    request = Request({"y": frame["y"].to_numpy()}, None, None, False, False, None, False)
    answers.append(Service(load(path), ServeSettings(), 0).answer(request, 0)[0])
    for answer in answers:
        pd.testing.assert_frame_equal(answer[last], expected[last], rtol=1e-3, check_dtype=False)


def test_true_lives_that_add_up_can_be_kept(saved):
    frame = pd.DataFrame({"unit": np.repeat(range(4), 20), "x": amounts(80)})
    model = Regressor(remaining_life=125, id="unit", max_steps=1, hidden=4).fit(frame)
    truth = saved("life\n121\n345\n97\n563\n")
    with pytest.raises(GatewiseError, match="subtotals"):
        model.evaluate(frame, truth=truth)
    assert model.evaluate(frame, truth=truth, subtotals=False)["rmse"] > 0


def test_different_groups_with_one_sum_each_count():
    groups = [(70, 20, 10), (50, 45, 5), (40, 35, 25), (60, 15, 25), (30, 55, 15)]
    shares = [share for group in groups for share in (*group, 100)]
    with pytest.raises(GatewiseError, match="subtotals"):
        read_table({"part": [f"p{n}" for n in range(20)], "y": shares}, names=["y"])


def test_a_forecasters_weights_do_not_hide_a_total():
    y = np.random.default_rng(0).integers(100, 200, 40)
    frame = pd.DataFrame({"y": [*y, y.sum()]})
    model = gatewise.Forecaster(target="y", horizon=2, hidden=4, max_steps=2, members=1)
    with pytest.raises(GatewiseError, match="subtotals"):
        model.fit(frame, sample_weight=np.ones(41))
    model.fit(frame, sample_weight=np.ones(41), subtotals=True)
    assert model.predict(frame[:-1])["forecast"].max() < 250


def test_a_later_frame_is_searched_though_training_had_no_total():
    y = np.random.default_rng(0).integers(100, 200, 40)
    formats = read_table({"y": y}, names=["y"]).formats
    with pytest.raises(GatewiseError, match="subtotals"):
        read_table({"y": [*y, y.sum()]}, formats=formats, names=["y"])


@pytest.mark.parametrize("notes", [20, 150])
def test_the_spaces_in_many_notes_separate_nothing(saved, notes):
    rows = "".join(f"item{n},{y}\n" for n, y in enumerate(amounts(4)))
    path = saved(f"name,y\n{rows}\n" + "".join(f"Note {n}: revised figure\n" for n in range(notes)))
    table = read_table(path, ReadSettings(subtotals=True))
    assert (table.columns, len(table)) == (["name", "y"], 4)
    assert sum("footnote" in str(note) for note in table.notes) == 1
