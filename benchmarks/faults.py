"""Synthetic machines, and five kinds of fault to put into their readings."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

KINDS = ("spike", "level", "rhythm", "stuck", "relation")


def wave(t, period, rng):
    return np.sin(2 * np.pi * (t / period + rng.random()))


def wander(t, memory, rng):
    """Random, with deviation 1, and forgetting over about `memory` steps."""
    kept = 1 - 1 / memory
    return lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=len(t) + 500))[500:]


def rhythms(t, rng):
    a, b = wave(t, 50, rng), wave(t, 23, rng) + 0.4 * wave(t, 11.5, rng)
    return (
        {"a": a + t / 8000, "b": b, "c": 0.8 * a - 0.5 * b, "d": wave(t, 37, rng)},
        0.1,
        "abd",
        "c",
    )


def coupled(t, rng):
    load, air = wander(t, 20, rng), wander(t, 10, rng)
    lagged = lfilter([0, 0, 0.5], [1, -0.5], load)
    shaft = wave(t, 16, rng) + 0.7 * np.sin(t / 2500)
    channels = {"a": load, "b": lagged, "c": air, "d": load + 0.6 * air, "e": shaft}
    return channels | {"f": wander(t, 1, rng)}, 0.1, "e", "bd"


def single(t, rng):
    return {"a": wave(t, 60, rng) + 0.5 * wave(t, 20, rng) + wander(t, 20000, rng)}, 0.15, "a", ""


def shared(t, rng):
    angle = 2 * np.pi * (t / 40 + rng.random())
    a, b = np.sin(angle), np.sin(angle + 1)
    return {"a": a, "b": b, "c": a + 0.5 * b**2 + t / 5000}, 0.05, "abc", "bc"


def press(t, rng):
    phase = (t / 30 + rng.random()) % 1
    valve = 2.0 * (phase < 0.4)
    heat = lfilter([0.4], [1, -0.8], valve - 0.8) + 0.5 * wander(t, 30000, rng)
    return {"a": valve, "b": heat, "c": 3 * phase, "d": wander(t, 3, rng)}, 0.1, "ac", "b"


def plant(t, rng):
    drivers = np.column_stack([wander(t, memory, rng) for memory in (5, 15, 40)])
    mixed = drivers @ np.random.default_rng(0).normal(size=(3, 6))
    turning = {"g": wave(t, 12, rng), "h": wave(t, 90, rng) - t / 10000}
    return dict(zip("abcdef", mixed.T, strict=True)) | turning, 0.2, "gh", "abcdef"


# Each gives its channels, their noise, those with a rhythm, and those that follow others.
MACHINES = {each.__name__: each for each in (rhythms, coupled, single, shared, press, plant)}


def readings(machine, steps, rng):
    """A table of normal readings, and the channels that each kind of fault can strike."""
    channels, noise, rhythmic, following = MACHINES[machine](np.arange(steps), rng)
    table = pd.DataFrame(channels) + rng.normal(0, noise, (steps, len(channels)))
    everywhere = "".join(channels)
    struck = dict.fromkeys(KINDS, everywhere) | {"rhythm": rhythmic, "relation": following}
    return table, {kind: list(names) for kind, names in struck.items() if names}


def fleet(units, steps, rng, unlike=1.0):
    """(units, steps, 4). Units differ in amplitude, pace, noise and how far a level wanders."""
    t, made = np.arange(steps), []
    for _ in range(units):
        size, pace, roughness, noise = rng.lognormal(0, unlike * np.array([0.15, 0.05, 0.4, 0.12]))
        shake, heat = size * wave(t, 19 * pace, rng), 0.3 * roughness * wander(t, 30, rng)
        clean = np.column_stack([shake, 2 * shake, rng.normal() + heat, np.zeros(steps)])
        made.append(rng.normal(clean, [0.1 * size, 0.1, 0.1, noise]))
    return np.array(made)


def add_fault(table, kind, channel, start, length, rng, spike=6):
    """Change `table` in place, and give the step after the fault."""
    values, rows = table[channel].to_numpy().copy(), np.arange(start, start + length)
    around = values[max(0, start - 300) : start + 300]
    size, sign = around.std(), rng.choice([-1, 1])
    if kind == "spike":
        rows = rows[:1]
        values[rows] += sign * spike * size
    elif kind == "level":
        values[rows] += sign * 3 * size
    elif kind == "rhythm":
        values[rows] = values[start + np.round(np.arange(length) * 1.6).astype(int)]
    elif kind == "stuck":
        values[rows] = values[start - 1]
    else:
        values[rows] = 2 * around.mean() - values[rows]
    table[channel] = values
    return rows[-1] + 1
