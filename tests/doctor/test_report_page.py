import numpy as np
import pytest
import torch
from doctor_samples import noise
from torch import nn

from gatewise import diagnose
from gatewise.doctor.report.charts import Line, chart

MARKUP = '</script><img src=x onerror="document.title=1">{{7*7}}'


@pytest.fixture(scope="module")
def diagnosis():
    x = noise(12, 4, 2) * torch.tensor([1, 500])
    tokens = [[f"{MARKUP}{row}"] * 12 for row in range(4)]
    return diagnose(nn.LSTM(2, 8, bidirectional=True), x, names=["a", MARKUP], tokens=tokens)


def test_users_text_stays_text(diagnosis):
    for html in (diagnosis.html(), diagnosis._repr_html_()):
        assert "<img src=x" not in html
        assert "{{7*7}}" in html


def test_the_page_works_offline_and_its_choices_change_the_map(diagnosis, page, tmp_path):
    diagnosis.save(tmp_path / "report.html")
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("h2").first.inner_text() == "Findings"
    assert MARKUP in page.locator("#inputs").inner_text()

    shown = page.locator("#heat img:visible")
    assert shown.get_attribute("alt").startswith("forget")
    pictures = {shown.get_attribute("src")}
    for choice, value in {"gate": "output", "layer": "LSTM_reverse", "example": "2"}.items():
        page.select_option(f"#{choice}", value)
        pictures.add(shown.get_attribute("src"))
    assert len(pictures) == 4
    assert shown.evaluate("image => [image.naturalWidth, image.naturalHeight]") == [12, 8]
    above, below = page.locator(".strip:visible").first.bounding_box(), shown.bounding_box()
    assert (above["x"], above["width"]) == (below["x"], below["width"])
    assert not errors
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []


def test_the_page_shows_inline(diagnosis, page):
    page.goto("about:blank")
    page.set_content(diagnosis._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#gate").select_option("output")
    assert frame.locator("#heat img:visible").get_attribute("alt").startswith("output")


def test_a_long_line_keeps_its_spike_in_few_points():
    values = np.zeros(100_000)
    values[31_415] = 10
    drawn = chart([Line("", np.arange(len(values)), values)], "step")
    assert len(drawn) < 20_000
    assert " 10.0L" in drawn


@pytest.mark.parametrize("values", [[], [3], [0, 0], [np.nan, np.inf], [1e-300, 1e300]])
@pytest.mark.parametrize("log_y", [False, True])
def test_a_chart_of_awkward_values(values, log_y):
    assert "nan" not in chart([Line("", range(len(values)), values)], "step", log_y=log_y)
