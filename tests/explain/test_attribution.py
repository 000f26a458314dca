import numpy as np

from gatewise.tasks.shared import attribution


def test_shares_of_a_known_game_in_every_order_and_in_drawn_ones(monkeypatch):
    """Each part adds its number, and the first two add 10 more when they are together."""
    monkeypatch.setattr(attribution, "STEPS_AT_ONCE", 50)
    parts = np.array([3, 0, 40, 3, 1])

    def answer(examples, present):
        together = present[:, :2].sum(axis=1) == 2
        return 100.0 * examples + present @ np.arange(present.shape[1]) + 10 * together

    expected = [
        [100 * example, *(part + 5 * (part < 2 <= count) for part in range(count))]
        for example, count in enumerate(parts)
    ]
    found = attribution.contributions(parts, np.array([1, 0, 7, 2, 99]), answer)
    np.testing.assert_allclose(found[:, 0], np.concatenate(expected), atol=1e-9)
