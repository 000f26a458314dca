"""Which examples to validate on."""

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Ints


def held_out(groups: Ints, codes: Ints | None, share: float, seed: int) -> Flags:
    """For each example, whether to validate on it. No group is on both sides.

    Args:
        groups: Each example's group, numbered from 0: its unit, say, or its text.
        codes: Each example's class, or -1. Each class is split in the same proportion, and always
            keeps a group for training. A group with several classes counts as its rarest.
    """
    strata = np.zeros(groups.max() + 1, dtype=np.int64)
    if codes is not None:
        pairs = pd.DataFrame({"group": groups, "code": codes}).drop_duplicates()
        pairs = pairs[pairs["code"] >= 0]
        pairs["spread"] = pairs.groupby("code")["group"].transform("size")
        rarest = pairs.sort_values(["spread", "code"]).drop_duplicates("group")
        strata[rarest["group"]] = rarest["code"] + 1

    order = np.random.default_rng(seed).permutation(len(strata))
    places = pd.Series(strata[order]).groupby(strata[order]).cumcount().to_numpy()
    sizes = np.bincount(strata)
    wanted = np.minimum(np.maximum(np.round(sizes * share), share > 0), sizes - 1)
    chosen = np.zeros(len(strata), dtype=bool)
    chosen[order] = places < wanted[strata[order]]
    return chosen[groups]
