"""Find texts that are one text with some words changed, as augmentation makes them.

Two such texts share many of their words, and those are too rare to have met by chance.
So do the texts of one template. But those vary in the same places, or by stock phrases such as
greetings, and copies do not.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import betaln

from gatewise.arrays import Flags, Floats, Ints, offsets_of, run_numbers
from gatewise.estimator.near_copies import (
    FEWEST_DETAILS,
    FEWEST_EXAMPLES,
    NEIGHBOURS,
    size_of_a_kind,
)
from gatewise.estimator.splitting import linked

# Separate texts may have a phrase in common, so copies must share most of their words.
MOST_WORDS = 0.8
# Where this share of the texts have half of their words from another, they were augmented. Fewer
# words then show a copy, even if some texts would hold those by chance.
SHARE_AUGMENTED, MANY_WORDS, SOME_TEXTS = 0.1, 0.4, 12
# Each round sorts the texts by so many of their words, drawn at random, and compares neighbours.
ROUNDS, WORDS_DRAWN = 32, 3
# A template's fixed part is the pairs of words that most of its texts hold. That is a fair part of
# each text, and nearly all of them hold the whole of it.
MOST, FAIR_PART, NEARLY_ALL = 2 / 3, 1 / 3, 0.9
# A pair of words is a stock phrase if this share of the texts in other groups hold it, and a few.
STOCK, FEWEST_HOLDERS = 0.02, 5


def near_texts(words: Ints, lengths: Ints, classes: Ints) -> Ints:
    """A number for each text, which it shares with its near-copies. Words are numbered from 0.

    Where one word changes the class, two texts are separate examples.
    """
    groups, scopes = np.arange(len(lengths)), np.zeros_like(lengths)
    asked = np.ones(len(lengths), bool)
    # The words that made a kind of text are common within it, so a second search looks past them.
    for _ in range(2):
        found = _sharing_rare_words(words, lengths, classes, scopes, asked)
        sizes = np.bincount(found)[found]
        kinds = (sizes > NEIGHBOURS) | (sizes >= size_of_a_kind(classes))
        kinds |= _templates(words, lengths, found, asked & ~kinds)
        groups = np.where(asked & ~kinds, groups.max() + 1 + found, groups)
        scopes, asked = found, asked & kinds
    return pd.factorize(groups)[0]


def _sharing_rare_words(
    words: Ints, lengths: Ints, classes: Ints, scopes: Ints, asked: Flags
) -> Ints:
    """Groups of the `asked` texts. Each is compared with those of its scope, as are its words."""
    held = _held(words, lengths * asked, scopes, asked.repeat(lengths))
    sizes, totals = np.diff(held.indptr), np.bincount(scopes)[scopes]
    rarity = np.log(totals.repeat(sizes) / np.bincount(held.indices)[held.indices])
    weighted = csr_array((rarity, held.indices, held.indptr), shape=held.shape)
    close, loose, alike = [], [], np.zeros(len(lengths), bool)
    for neighbours in _neighbours(weighted):
        pairs = neighbours[:, classes[neighbours[0]] == classes[neighbours[1]]]
        both = weighted[pairs[0]] * held[pairs[1]]
        shared, size = np.diff(both.indptr), sizes[pairs].mean(axis=0)
        # A chance match could be on any choice of that many words, and with any other text.
        choices = -np.log(size + 1) - betaln(shared + 1, size - shared + 1)
        others = totals[pairs[0]]
        by_chance = others * np.exp((choices - both.sum(axis=1)).clip(max=0))
        sure = (by_chance < 1 / others) & (2 * shared >= size)
        alike[pairs[:, sure]] = True
        close.append(pairs[:, sure & (shared >= MOST_WORDS * size) & (size >= FEWEST_DETAILS)])
        loose.append(pairs[:, (by_chance < SOME_TEXTS) & (shared >= MANY_WORDS * size)])
    # Often only a rare class is augmented.
    augmented = _are_common(alike, scopes) | _are_common(alike, classes + 1)
    close += [pairs[:, augmented[pairs[0]]] for pairs in loose]
    return linked(np.hstack(close), np.arange(len(lengths)))


def _are_common(alike: Flags, parts: Ints) -> Flags:
    """For each text, whether so many of its part are `alike` as after augmentation."""
    least = np.maximum(SHARE_AUGMENTED * np.bincount(parts), FEWEST_EXAMPLES)
    return (np.bincount(parts, alike) >= least)[parts]


def _neighbours(weighted: csr_array) -> Iterator[Ints]:
    """For each round, two rows: pairs of texts that are worth comparing."""
    rows, rng = np.flatnonzero(np.diff(weighted.indptr)), np.random.default_rng(0)
    weighted = weighted[rows]
    for _ in range(ROUNDS):
        order = rows[np.lexsort([_drawn(weighted, rng) for _ in range(WORDS_DRAWN)])]
        yield np.stack([order[:-1], order[1:]])


def _held(words: Ints, lengths: Ints, scopes: Ints, chosen: Flags) -> csr_array:
    """(texts, words): which hold which of the `chosen`. A word has a column for each scope."""
    columns, kinds = pd.factorize(words[chosen] * (scopes.max() + 1) + scopes.repeat(lengths))
    entries = np.ones(len(columns), bool), columns, offsets_of(lengths)
    held = csr_array(entries, shape=(len(lengths), max(len(kinds), 1)))
    held.sum_duplicates()
    return held


def _drawn(weighted: csr_array, rng: np.random.Generator) -> Floats:
    """One random word of each text. Rare words are likelier, as in weighted MinHash."""
    speeds = 1 / rng.exponential(size=weighted.shape[1])
    return np.maximum.reduceat(weighted.data * speeds[weighted.indices], weighted.indptr[:-1])


def _templates(words: Ints, lengths: Ints, groups: Ints, asked: Flags) -> Flags:
    """For each of the `asked` texts, whether its group is the texts of a template.

    A large group that is not asked about is already known to be a kind.
    """
    large = np.bincount(groups)[groups] >= FEWEST_EXAMPLES
    if not (large.any() and asked.any()):
        return np.zeros_like(asked)
    follows = np.diff(run_numbers(lengths), prepend=-1) == 0
    pairs = pd.factorize(words * (words.max() + 1) + np.roll(words, 1))[0]
    held = _held(pairs, (lengths - 1).clip(min=0), np.zeros_like(groups), follows)
    counts = np.diff(held.indptr)
    owners = run_numbers(counts)
    places = pd.factorize(groups[owners] * held.shape[1] + held.indices)[0]
    inside, sizes = np.bincount(places)[places], np.bincount(groups)[groups[owners]]
    own = pd.Series(np.bincount(owners, inside >= MOST * sizes, len(groups)))
    whole = (own == own.groupby(groups).transform("max")) & (own >= FAIR_PART * counts)
    has_one_frame = (whole.groupby(groups).transform("mean") >= NEARLY_ALL).to_numpy()
    # An edit makes pairs that few other texts hold. Another greeting makes pairs that many do.
    outside = np.bincount(held.indices)[held.indices] - inside
    is_stock = outside >= np.maximum(STOCK * (len(groups) - sizes), FEWEST_HOLDERS)
    is_edit = ~is_stock & (inside <= np.ceil(FAIR_PART * sizes))
    # An edit counts double, since copies taken for a template would flatter the score.
    votes = np.where(is_edit, -2, is_stock & (inside < MOST * sizes))
    varies_by_stock = np.bincount(groups[owners], votes, groups.max() + 1)[groups] > 0
    # A few texts may be one text in several wrappings, unless the file is plainly of templates.
    is_of_templates = (large & (varies_by_stock | ~asked)).mean() >= FAIR_PART
    return asked & ((large & has_one_frame) | ((large | is_of_templates) & varies_by_stock))
