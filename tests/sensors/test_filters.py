"""The fixed filters of a sequence classifier, and the linear model on them."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from gatewise import Classifier, GatewiseError
from gatewise.estimator import ridge
from gatewise.tasks.shared.sensors.training.filters import FilterBank

TINY = {"hidden": 4, "max_steps": 2}


def bursts(labels, seed):
    """Synthetic noise of unequal lengths. Somewhere in each is a burst at its class's pitch."""
    rng, runs = np.random.default_rng(seed), []
    for label in labels:
        t = np.arange(rng.integers(40, 70))
        burst = np.exp(-(((t - rng.uniform(10, len(t) - 10)) / 8) ** 2)) * np.sin(
            t * (0.4 + 0.6 * label)
        )
        runs.append(2 * burst + rng.normal(0, 0.3, len(t)))
    return runs


def test_three_examples_of_a_class_are_enough_and_the_confidence_is_earned():
    few, many = np.arange(12) % 4, np.arange(200) % 4
    report = Classifier(**TINY).fit(bursts(few, 0), few).evaluate(bursts(many, 1), many)
    assert report["accuracy"] > 0.9
    assert report["calibration_error"] < 0.2


def test_a_rare_class_is_found():
    labels, new = np.repeat([0, 2], [95, 5]), np.arange(40) % 2 * 2
    assert Classifier(**TINY).fit(bursts(labels, 0), labels).score(bursts(new, 1), new) > 0.9


def test_a_model_that_goes_on_from_another_keeps_the_classes_that_it_is_not_shown():
    labels, more = np.arange(30) % 3, np.arange(10) % 2
    first = Classifier(**TINY).fit(bursts(labels, 0), labels)
    second = Classifier(init_from=first, max_steps=2).fit(bursts(more, 1), more)
    assert torch.equal(second.network.bank.kernels, first.network.bank.kernels)
    assert second.score(bursts(labels, 2), labels) > 0.9


@pytest.mark.parametrize(("span", "segment"), [(3, 1), (40, 1), (60, 4)])
def test_the_running_form_gives_the_features_of_every_prefix(span, segment):
    torch.manual_seed(0)
    bank, steps = FilterBank(2, 32, span, segment), 24
    x, lengths = (
        torch.randn(1, steps, segment, 3).expand(steps, -1, -1, -1),
        torch.arange(steps) + 1,
    )
    bank.draw(x, lengths, np.random.default_rng(0))
    running = bank.running_form().running
    running.backend = "eager"
    torch.testing.assert_close(
        running(x[:1, ..., :2].flatten(2))[0][0], bank(x, lengths), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("size", [1, 3])
def test_ridge_errors_are_those_of_leaving_each_group_out(size, monkeypatch):
    monkeypatch.setattr(ridge, "PENALTIES", (0.1,))
    monkeypatch.setattr(ridge, "_scales", lambda x: [x.std(axis=0) * np.sqrt(30)])
    rng, groups = np.random.default_rng(0), np.arange(18) // size
    x, y = rng.normal(3, 2, (18, 30)), rng.normal(size=(18, 2))
    counts = rng.uniform(0.2, 3, 18)
    weights, errors = ridge.fit_ridge(x, y, counts, groups)
    standard, out = x / x.std(axis=0) / np.sqrt(30), groups == 2
    expected = Ridge(0.1).fit(standard, y, counts).predict(standard)
    np.testing.assert_allclose(x @ weights[1:] + weights[0], expected, atol=2e-3)
    left_out = Ridge(0.1).fit(standard[~out], y[~out], counts[~out]).predict(standard[out])
    np.testing.assert_allclose(errors[out], y[out] - left_out, atol=2e-3)


@pytest.mark.parametrize("telling", [0.05, 20])
def test_ridge_finds_what_tells_whether_it_varies_less_than_the_noise_or_more(telling):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 200))
    y, count = x[:, :1].copy(), 60 if telling < 1 else 1
    x[:, :count] = telling * y
    assert ridge.fit_ridge(x, y, np.ones(40), np.arange(40))[1].std() < 0.4


def test_filters_are_refused_where_each_step_has_a_label():
    x = np.random.default_rng(0).normal(size=(6, 20))
    with pytest.raises(GatewiseError, match="--filters needs one label for each sequence"):
        Classifier(filters=64).fit(x, x > 0)


def test_filters_read_the_end_of_a_sequence_as_well_as_its_start():
    def runs(labels, seed):
        """Synthetic noise. Late in it come a rise and a dip, in one order or the other."""
        rng, t = np.random.default_rng(seed), np.arange(120)
        first = rng.integers(50, 80, (len(labels), 1))
        rise, dip = (np.exp(-(((t - at) / 2) ** 2)) for at in (first, first + 30))
        return (4 * labels[:, None] - 2) * (rise - dip) + rng.normal(0, 0.3, rise.shape)

    few, many = np.arange(16) % 2, np.arange(100) % 2
    model = Classifier(**TINY).fit(runs(few, 0), few)
    assert model.score(runs(many, 1), many) > 0.95


def test_the_features_of_a_long_sequence_do_not_depend_on_its_batch():
    torch.manual_seed(0)
    bank, x, lengths = (
        FilterBank(1, 32, 100, 1),
        torch.randn(3, 20_000, 1, 1),
        torch.tensor([20_000] * 3),
    )
    bank.draw(x, lengths, np.random.default_rng(0))
    torch.testing.assert_close(bank(x[:1], lengths[:1]), bank(x, lengths)[:1], atol=5e-6, rtol=0)
