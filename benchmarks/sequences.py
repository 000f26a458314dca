"""Synthetic sets to classify. Each gives a list of (steps, channels) arrays, and their labels."""

import numpy as np


def _shape(seed):
    """A smooth random curve on 0 to 1, which fades at both ends."""
    amplitudes = np.random.default_rng(seed).normal(size=6)
    waves = np.pi * np.arange(1, 7)[:, None]
    return lambda t: amplitudes @ np.sin(waves * t.clip(0, 1)) / np.linalg.norm(amplitudes)


def _warped(label, steps, noise, rng):
    t = np.linspace(0, 1, steps) ** rng.lognormal(0, 0.15)
    return _shape(label)(t) * rng.lognormal(0, 0.2) + rng.normal(0, noise, steps)


def unequal_lengths(rng, training):
    """Five shapes, stretched to between 30 and 300 steps."""
    labels = np.arange(100 if training else 400) % 5
    return [_warped(k, rng.integers(30, 301), 1.0, rng)[:, None] for k in labels], labels


def many_classes(rng, training):
    """Forty pairs of shapes in two channels, with eight examples of each."""
    labels = np.arange(320 if training else 400) % 40
    pairs = [[_warped(k + n, 64, 0.9, rng) for n in (0, 100)] for k in labels]
    return list(map(np.column_stack, pairs)), labels


def rare_classes(rng, training):
    """A hum, which in 6% and 3% of the runs holds a burst of one pitch or another."""
    labels, t = np.repeat([0, 1, 2], [364, 24, 12]), np.arange(128)
    runs = []
    for label in labels:
        burst = np.exp(-(((t - rng.uniform(15, 113)) / 9) ** 2)) * np.sin(
            t * (0.6, 0.9, 1.9)[label]
        )
        hum = np.sin(t / 5 + rng.uniform(0, 7)) + rng.normal(0, 0.4, len(t))
        runs.append((hum + 1.3 * burst * (label > 0))[:, None])
    return runs, labels


def three_each(rng, training):
    """Eight shapes, with three examples of each."""
    labels = np.arange(24 if training else 400) % 8
    return [_warped(k + 50, 100, 0.6, rng)[:, None] for k in labels], labels


def last_switch(rng, training):
    """Which of three switches was pressed last, among eight presses at any distance."""
    runs, labels = [], []
    for _ in range(600 if training else 400):
        x, pressed = rng.normal(0, 0.2, (rng.integers(40, 120), 3)), rng.integers(3, size=8)
        x[np.sort(rng.choice(len(x), 8, replace=False)), pressed] += 2
        runs.append(x)
        labels.append(pressed[-1])
    return runs, np.array(labels)


SETS = {
    each.__name__: each
    for each in (unequal_lengths, many_classes, rare_classes, three_each, last_switch)
}
