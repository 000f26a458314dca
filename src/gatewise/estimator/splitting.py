"""Which examples to validate on."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gatewise.arrays import Flags, Ints
from gatewise.estimator.fingerprints import Fingerprints

# Where few examples are new to an `init_from` model, up to half of them validate, to reach this.
ENOUGH_IN_A_CLASS = 50

Part = TypeVar("Part")


@dataclass(frozen=True)
class Partition(Generic[Part]):
    """The examples to train on, and those to validate on.

    Attributes:
        everything: Both parts, for a refit. None when validation data came on its own.
        apart: Where `valid` has look-alikes in `train`, another split that keeps those together.
        flattered: Whether the score leans on look-alikes that no split here keeps together.
        few_kinds: Whether the score holds only for a few tight kinds of example.
    """

    train: Part
    valid: Part | None
    everything: Part | None = None
    apart: "Partition[Part] | None" = None
    flattered: bool = False
    few_kinds: bool = False


def copy_groups(examples: Fingerprints, units: Ints | None = None) -> Ints:
    """Numbers that examples share when copies or units link them, directly or through others."""
    return linked(np.stack(examples.copies()), np.arange(len(examples)) if units is None else units)


def linked(pairs: Ints, units: Ints) -> Ints:
    """Each example's group, once the units of each column of `pairs` are joined."""
    numbers, _ = pd.factorize(units)
    links = coo_array((np.ones(pairs.shape[1]), numbers[pairs]), shape=(numbers.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][numbers]


def joined(groups: Ints, units: Ints) -> Ints:
    """Numbers that examples share when groups or units link them. Groups are numbered from 0."""
    firsts = np.unique(groups, return_index=True)[1]
    return linked(np.stack([np.arange(len(groups)), firsts[groups]]), units)


def linked_to_training(pairs: Ints, training: int, valid: int) -> Flags:
    """For each validation example, whether pairs lead to a training one. Those come first."""
    groups = linked(pairs, np.arange(training + valid))
    return np.isin(groups[training:], groups[:training])


def held_out(
    groups: Ints, codes: Ints | None, share: float, seed: int, learned: Flags | None = None
) -> Flags:
    """For each example, whether to validate on it. No group is on both sides.

    Args:
        groups: Each example's group, numbered from 0.
        codes: Each example's class, or -1. Each class is split in the same proportion, and always
            keeps a group for training. A group with several classes counts as its rarest.
        learned: The examples that the model may know already. Their groups never validate.
    """
    strata = np.zeros(groups.max() + 1, dtype=np.int64)
    if codes is not None:
        pairs = pd.DataFrame({"group": groups, "code": codes}).drop_duplicates()
        pairs = pairs[pairs["code"] >= 0]
        pairs["spread"] = pairs.groupby("code")["group"].transform("size")
        rarest = pairs.sort_values(["spread", "code"]).drop_duplicates("group")
        strata[rarest["group"]] = rarest["code"] + 1

    order = np.random.default_rng(seed).permutation(len(strata))
    if learned is not None:
        order = order[~np.isin(order, groups[learned])]
    sizes = np.bincount(strata)
    new = np.bincount(strata[order], minlength=len(sizes))
    wanted = np.minimum(np.maximum(np.round(sizes * share), share > 0), sizes - 1)
    spare = np.maximum(np.round(new * share), np.minimum(new // 2, ENOUGH_IN_A_CLASS))
    wanted = np.where(new < sizes, np.minimum(wanted, spare), wanted)

    places = pd.Series(strata[order]).groupby(strata[order]).cumcount().to_numpy()
    chosen = np.zeros(len(strata), dtype=bool)
    chosen[order] = places < wanted[strata[order]]
    return chosen[groups]
