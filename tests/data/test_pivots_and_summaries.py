"""Totals under labels that data may have too give their table or a question."""

import numpy as np
import pandas as pd
import pytest

from gatewise.data import read_table
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ReadSettings

Y = np.array([[1537.21, 951.47, 955.83], [1244.19, 872.66, 1439.08], [1309.54, 611.92, 2087.35]])
CV = 100 * Y.std(ddof=1) / Y.mean()
REGIONS, ITEMS = ["East", "North", "South"], ["Bolts", "Nuts", "Screws"]
DAYS, CLOCKS = ["2024-02-13", "2024-02-14", "2024-02-15"], ["00:00", "08:00", "16:00"]


def pivot(label, groups=REGIONS, items=ITEMS, figure=np.sum, way=1):
    lines = []
    for group, values in zip(groups, Y, strict=True):
        parts = [f"{group},{item},{y}" for item, y in zip(items, values, strict=True)]
        total = [f"{label.format(group)},{figure(values):.2f}"]
        lines += parts + total if way > 0 else total + parts
    return lines


def check_the_question(saved, lines, **options):
    path = saved("\n".join(["group,item,y", *lines]))
    for source in (path, pd.read_csv(path)):
        with pytest.raises(GatewiseError, match="Pass --subtotals"):
            read_table(source, **options)
        table = read_table(source, ReadSettings(subtotals=True), **options)
        assert list(table.numbers("y")) == list(Y.ravel())


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize("grand", [[], [f"Total,,{Y.sum():.2f}"]])
def test_a_pivot_with_the_same_items_in_each_group(saved, way, grand):
    check_the_question(saved, pivot("{},Total", way=way) + grand)


@pytest.mark.parametrize(("label", "figure"), [("Count", np.size), ("Max", np.max)])
def test_subtotals_that_give_another_statistic(saved, label, figure):
    lines = [*pivot(f"{{}} {label},", figure=figure), f"Grand {label},,{figure(Y)}"]
    check_the_question(saved, lines)


@pytest.mark.parametrize("times", [DAYS, [2022, 2023, 2024]])
def test_a_total_is_a_series_if_its_column_is_an_id(saved, times):
    lines = pivot("{},Total", times)
    path = saved("\n".join(["group,item,y", *lines]))
    assert len(read_table(path, keys=["group", "item"])) == 12
    if times is DAYS:
        assert len(read_table(path)) == 12
        check_the_question(saved, lines, keys=[])
    check_the_question(saved, lines, keys=["group"])


def test_a_word_among_clock_times(saved):
    check_the_question(saved, pivot("{},Daily", DAYS, CLOCKS))


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize("label", ["{},", "{},00:00"])
def test_a_row_that_adds_up_its_day(saved, label, way):
    check_the_question(saved, pivot(label, DAYS, CLOCKS, way=way))


def test_classes_that_sound_like_summaries_are_data():
    rng = np.random.default_rng(0)
    for _ in range(20):
        names = rng.choice(["Poor", "Average", "Max", "Good"], 80)
        assert len(read_table({"name": names, "y": rng.normal(size=80).round(1)})) == 80


def test_a_filtered_pivot(saved):
    check_the_question(saved, pivot("{},Total", figure=lambda values: values.sum() + 700))


@pytest.mark.parametrize(
    "footer",
    [
        {"Mean": Y.mean(), "SD": Y.std(ddof=1), "%RSD": CV},
        {"Min": Y.min(), "Mean": Y.mean(), "CV": CV},
        {"x": Y.mean(), "s": Y.std(ddof=1), "v": CV},
        {"Subtotal": Y.sum(), "VAT 20%": 0.2 * Y.sum(), "Total": 1.2 * Y.sum()},
    ],
)
def test_rows_below_a_summary_of_all_rows(saved, footer):
    lines = [f"item {n},a,{y}" for n, y in enumerate(Y.ravel())]
    check_the_question(saved, lines + [f"{name},a,{y:.2f}" for name, y in footer.items()])


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize("grand", [[], ["Total,Total,20000"]])
def test_a_filtered_pivot_with_totals_on_either_side(saved, way, grand):
    lines = pivot("{},Total", figure=lambda values: values.sum() + 700, way=way)
    check_the_question(saved, lines + grand if way > 0 else grand + lines)


@pytest.mark.parametrize(
    ("count", "footer"),
    [
        (9, {"Subtotal": Y.sum(), "Washers": 1537.21, "Rivets": 1200}),
        (9, {"Subtotal": Y.sum(), "Washers": 1537.21}),
        (9, {"Mean": Y.mean(), "Washers": 310.55}),
        (2, {"Subtotal": 2488.68, "VAT": 497.74, "Shipping": 15, "Total": 3001.42}),
        (9, {"Mean": Y.mean(), **{f"q{n}": n for n in range(9)}, "Sum": Y.sum(), "Count": 9}),
        (9, {"Media": Y.mean(), "Rango": np.ptp(Y)}),
        (9, {"Menor": Y.min(), "Mayor": Y.max(), "Media": Y.mean()}),
    ],
)
@pytest.mark.parametrize("said", [None, True])
def test_rows_by_a_summary_that_may_be_data_are_refused(saved, count, footer, said):
    lines = [f"item {n},{y}" for n, y in enumerate(Y.ravel()[:count])]
    path = saved("\n".join(["item,y", *lines, *(f"{k},{y:.2f}" for k, y in footer.items())]))
    with pytest.raises(GatewiseError, match="Delete the block's rows"):
        read_table(path, ReadSettings(subtotals=said))
    assert len(read_table(path, ReadSettings(subtotals=False))) == count + len(footer)


def test_an_invoice_with_a_footer_longer_than_its_items(read):
    footer = "Subtotal,,35.90\nVAT,,7.18\nShipping,,5.00\nTotal,,48.08"
    with pytest.raises(GatewiseError, match="Delete the block's rows"):
        read(f"item,units,y\nBolts,2,11.50\nNuts,1,24.40\n{footer}")


@pytest.mark.parametrize("way", [1, -1])
def test_counts_in_a_column_of_text(saved, way):
    lines = [line.replace(",3.00", "3,") for line in pivot("{} Count,", figure=np.size, way=way)]
    grand = ["Grand Count,9,"]
    check_the_question(saved, lines + grand if way > 0 else grand + lines)


@pytest.mark.parametrize(("label", "figure"), [("Count", np.size), ("Max", np.max)])
def test_statistics_of_groups_in_a_long_table(label, figure):
    groups = np.random.default_rng(0).integers(1, 900, (3, 34_000))
    names = [name for region in REGIONS for name in [region] * 34_000 + [f"{region} {label}"]]
    y = np.concatenate([[*values, figure(values)] for values in groups])
    with pytest.raises(GatewiseError, match="Pass --subtotals"):
        read_table({"name": names, "y": y})


def percentiles(y):
    return {f"P{p}": np.percentile(y, p) for p in range(4, 100, 4)}


FOOTERS = {
    "long": lambda y: {"Mean": y.mean(), "SD": y.std(ddof=1), **percentiles(y)},
    "long, unknown": lambda y: {"Media": y.mean(), "DE": y.std(ddof=1), **percentiles(y)},
    "long, no mean": lambda y: {"Min": y.min(), "Max": y.max(), **percentiles(y)},
    "long, after a total": lambda y: {"Total": y.sum(), **percentiles(y)},
    "after a phrase": lambda y: {"Total net": y.sum(), "VAT": y.sum() / 5},
    "unknown": lambda y: {"Media": y.mean(), "DE": y.std(ddof=1), "Rango": np.ptp(y)},
    "unknown, no mean": lambda y: {"Menor": y.min(), "Mayor": y.max(), "DE": y.std(ddof=1)},
    "a mean and others": lambda y: {"Mean": y.mean(), **percentiles(y)},
    "unknown, one mean": lambda y: {"Media": y.mean(), **percentiles(y)},
    "unknown, mean last": lambda y: {**percentiles(y), "Media": y.mean(), "DE": y.std(ddof=1)},
}


@pytest.mark.parametrize(
    ("count", "footer"), [*((n, name) for n in (4, 300) for name in FOOTERS), (201_000, "unknown")]
)
def test_a_footer_of_any_length_below_a_table_of_any_length(count, footer):
    columns = np.random.default_rng(0).uniform(100, 999, (2, count)).round(2)
    footers = list(map(FOOTERS[footer], columns))
    frame = {"item": [*(f"item {n}" for n in range(count)), *footers[0]]}
    for name, y, figures in zip("xy", columns, footers, strict=True):
        frame[name] = np.r_[y, list(figures.values())].round(2)
    with pytest.raises(GatewiseError, match=r"in a last block .*--no-subtotals"):
        read_table(frame)


def test_statistics_that_are_out_of_date_are_refused(read):
    lines = [f"item {n},{y}" for n, y in enumerate(Y.ravel())]
    with pytest.raises(GatewiseError, match="row 11: this row is labelled as a statistic"):
        read("\n".join(["item,y", *lines, "Mean,1100.25", "SD,310.77"]))


def test_a_rate_that_no_label_names(read):
    lines = [f"item {n},{x},{y}" for n, (x, y, _) in enumerate(Y)]
    for name, rate in {"Net Total": 1, "VAT": 0.19, "Due": 1.19}.items():
        lines.append(f"{name},{rate * Y[:, 0].sum():.2f},{rate * Y[:, 1].sum():.2f}")
    assert len(read("\n".join(["item,x,y", *lines]), subtotals=True)) == 3


@pytest.mark.parametrize(
    ("width", "length", "place", "gap"),
    [
        (2, 3000, 0, []),
        (2, 500, 250, []),
        (3, 3000, 2500, []),
        (1, 3000, 0, [""]),
        (1, 300, 150, [""]),
    ],
)
def test_statistics_anywhere_in_a_long_footer(read, width, length, place, gap):
    rng = np.random.default_rng(0)
    body, footer = rng.uniform(100, 999, (900, width)).round(2), rng.normal(0, 99, (length, width))
    footer[place : place + 2] = body.mean(axis=0), body.std(axis=0, ddof=1)
    rows = enumerate(np.vstack([body, footer]).round(2).tolist())
    lines = [",".join(map(str, [f"item {n}", *row])) for n, row in rows]
    header = ",".join(["item", *"xyz"[:width]])
    with pytest.raises(GatewiseError, match=f"row {902 + len(gap)}: this row is in a last block"):
        read("\n".join([header, *lines[:900], *gap, *lines[900:]]))
