"""What a model and its ancestors learned from, kept as hashes and signatures, never as rows."""

import math
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d
from scipy.special import pdtrc

from gatewise.arrays import Flags, Floats, Ints, covered, ranges, run_containing, run_numbers
from gatewise.estimator.excerpts import Excerpts
from gatewise.estimator.fingerprints import END_SALT, LAST_TILE_SALT, Fingerprints, Hashes
from gatewise.estimator.signatures import Signatures, signatures_of
from gatewise.estimator.sketches import Sketches

MOST_BITS, FEWEST_BITS = 48, 25
# Past about a million hashes, each keeps fewer bits, so that the record stays this small.
MOST_BYTES = 4_000_000
# Short hashes also match by chance. Matches count only when so many are less likely than this.
SIGNIFICANCE = 0.001
# Where this share of a file may be near-copies, the rest may be the ones that differ most.
MOSTLY_COPIES = 0.8
# A run may be a shifted copy if this share of its excerpts match.
SHARE_OF_EXCERPTS = 0.2
# So may one where this share of so many in a row do, as only a part of a long one is signed.
SHARE_IN_A_ROW, IN_A_ROW = 0.6, 50


@dataclass(frozen=True, eq=False)
class SeenData:
    """The first `bits` bits of each remembered hash, in order.

    Attributes:
        complete: False if the model descends from a file that kept no such record.
        signatures: What near-copies are recognised by.
        scaling: Two rows: the mean and the deviation in which each channel is sketched.
        excerpts, excerpt_width: What shifted near-copies of runs are recognised by.
    """

    hashes: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    bits: int = MOST_BITS
    complete: bool = True
    signatures: tuple[Signatures, ...] = ()
    scaling: Floats = field(default_factory=lambda: np.empty((2, 0)))
    excerpts: tuple[Signatures, ...] = ()
    excerpt_width: int = 0

    def including(self, *learned: Fingerprints) -> Self:
        added = (self._shortened(each.to_remember()) for each in learned)
        hashes, bits = _sorted_set(np.concatenate([self.hashes, *added])), self.bits
        # A sorted set takes about two bits for each hash, beside those that tell it from the next.
        while bits > FEWEST_BITS and len(hashes) * (bits + 2 - _log2(hashes)) > 8 * MOST_BYTES:
            bits -= 1
        return replace(self, hashes=_sorted_set(hashes >> np.uint64(self.bits - bits)), bits=bits)

    def with_signatures(self, learned: Sketches, prints: Fingerprints) -> Self:
        added = signatures_of(learned, distinct=~pd.Index(prints.wholes).duplicated())
        return replace(self, signatures=(*self.signatures, *added))

    def with_excerpts(self, learned: Excerpts, distinct: Flags | bool = True) -> Self:
        # The signatures of groups would follow, but excerpts form those even without copies.
        added = islice(signatures_of(learned.sketches, distinct), 1)
        return replace(self, excerpts=(*self.excerpts, *added))

    def noisy_copies(self, columns: Iterable[Floats], owners: Ints, asked: Ints) -> Flags:
        """For each of the `asked` steps, whether its long sequence may be a learned one there."""
        if not self.excerpts:
            return np.zeros(len(asked), bool)
        excerpts = Excerpts.of_steps(columns, owners, asked)
        matched = self._matched(excerpts, np.ones(len(excerpts.owners), bool))
        copies = _with_many(matched, excerpts.owners, owners[-1] + 1)
        in_a_row = uniform_filter1d(1.0 * matched, IN_A_ROW, mode="constant") > SHARE_IN_A_ROW
        # A stretch that reaches over a short sequence tells of its neighbours.
        first, last = (
            end(excerpts.owners, IN_A_ROW) for end in (minimum_filter1d, maximum_filter1d)
        )
        copies[excerpts.owners[in_a_row & (first == last)]] = True
        return copies[owners[asked]]

    def shifted_copies(self, excerpts: Excerpts, asked: Flags) -> Flags:
        """Which of the `asked` runs may be learned ones that were shifted or cut, and changed."""
        matched = self._matched(excerpts, asked[excerpts.owners])
        return _with_many(matched, excerpts.owners, len(asked))

    def _matched(self, excerpts: Excerpts, asked: Flags) -> Flags:
        matched = np.zeros_like(asked)
        for each in self.excerpts:
            proven, doubted = each.matches(excerpts.sketches, asked)
            matched |= doubted & proven.any()
        return matched

    def with_near_copies(
        self, known: Flags, sketches: Callable[[], Sketches], suspects: Flags | bool = False
    ) -> Flags:
        """Two rows: the `known` examples, and those with any that may be near-copies.

        A signature never proves that an example was learned: in a file of one smooth class, many
        honest ones match.
        """
        if not self.signatures or known.all():
            return np.stack([known, known])
        made = sketches()
        matched = np.any([each.matches(made, ~known)[1] for each in self.signatures], axis=0)
        doubted = known | suspects | matched
        return np.stack([known, doubted | (doubted[~known].mean() >= MOSTLY_COPIES)])

    def steps_in(self, data: Fingerprints, in_doubt: bool = True) -> Flags:
        """For each step, whether it was learned. One beside a learned stretch is `in_doubt`."""
        if not len(self.hashes):
            return np.zeros(len(data.steps), bool)
        names = data.wholes, *data.aliases, *data.quotes
        wholes = np.repeat(np.any([self._holds(each) for each in names], axis=0), data.lengths)
        stretches = (self._stretches_in(each, in_doubt) for each in data.tilings)
        return np.logical_or.reduce([wholes, *stretches])

    def _stretches_in(self, data: Fingerprints, in_doubt: bool) -> Flags:
        starts, width = data.window_starts, data.width
        windows, offsets = data.windows(starts), data.offsets
        firsts = offsets[run_containing(offsets, starts)]
        last_stretches = starts[self._holds(windows ^ END_SALT)]
        # A sequence that has grown since it was learned begins with the whole of its old self.
        grown = starts[self._holds(data.stretches(firsts, starts + width))] + width
        ends = np.sort(np.concatenate([last_stretches + width, grown, [len(data.steps) + width]]))

        # A cut may have left part of the next tile, or of the one before, which was learned too.
        tiles, last_tiles = (starts[self._holds(x)] for x in (windows, windows ^ LAST_TILE_SALT))
        own_ends = ends[np.searchsorted(ends, last_tiles + width)]
        found = np.concatenate([tiles, last_tiles, last_stretches])
        limits = np.concatenate([tiles + 2 * width, own_ends, last_stretches + width])
        owners = run_containing(offsets, found)
        beside = width - 1 if in_doubt else 0
        begins = np.maximum(found - beside, offsets[owners])
        stops = np.minimum.reduce([limits, found + width + beside, offsets[owners + 1]])

        old_starts = offsets[run_containing(offsets, grown - 1)]
        return covered(np.append(begins, old_starts), np.append(stops, grown), len(data.steps))

    def sequences_in(self, data: Fingerprints) -> Flags:
        """For each sequence, whether at least half of it was learned."""
        counts = np.bincount(run_numbers(data.lengths)[self.steps_in(data)], minlength=len(data))
        return 2 * counts >= np.maximum(data.lengths, 1)

    def lengths_in(self, data: Fingerprints) -> Ints:
        """For each sequence, its steps up to the last that was learned."""
        lengths, learned = np.zeros(len(data), np.int64), self.steps_in(data)
        np.maximum.at(lengths, run_numbers(data.lengths)[learned], ranges(1, data.lengths)[learned])
        return lengths

    def arrays(self) -> dict[str, NDArray[Any]]:
        """For the model file: the gaps between the hashes, compressed a byte place at a time."""
        gaps = np.diff(self.hashes, prepend=np.uint64(0)).astype("<u8").view(np.uint8)
        packed = zlib.compress(gaps.reshape(-1, 8).T.tobytes(), level=1)
        arrays = {
            "seen/gaps": np.frombuffer(packed, np.uint8),
            "seen/bits": np.array([self.bits]),
            "seen/complete": np.array([self.complete]),
            "seen/scaling": self.scaling,
            "seen/excerpt_width": np.array([self.excerpt_width]),
        }
        for kind in ("signatures", "excerpts"):
            for number, each in enumerate(getattr(self, kind)):
                arrays |= each.arrays(f"seen/{kind}/{number}/")
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        if "seen/gaps" not in arrays:
            return cls(complete=False)
        places = np.frombuffer(zlib.decompress(arrays["seen/gaps"].tobytes()), np.uint8)
        hashes = places.reshape(8, -1).T.copy().view("<u8").cumsum()
        prefixes = sorted(name.removesuffix("view") for name in arrays if name.endswith("/view"))
        signatures, excerpts = (
            tuple(Signatures.from_arrays(arrays, each) for each in prefixes if kind in each)
            for kind in ("/signatures/", "/excerpts/")
        )
        return cls(
            hashes,
            arrays["seen/bits"].item(),
            arrays["seen/complete"].item(),
            signatures,
            arrays.get("seen/scaling", cls().scaling),
            excerpts,
            arrays["seen/excerpt_width"].item() if excerpts else 0,
        )

    def _shortened(self, hashes: Hashes) -> Hashes:
        return hashes >> np.uint64(64 - self.bits)

    def _holds(self, hashes: Hashes) -> Flags:
        asked = self._shortened(hashes)
        # A table of the first bits spares most hashes a search, which jumps all over memory.
        shift = np.uint64(self.bits - min(len(self.hashes).bit_length() + 4, FEWEST_BITS))
        table = np.zeros(2**self.bits >> int(shift), bool)
        table[self.hashes >> shift] = True
        held = table[asked >> shift]
        places = np.searchsorted(self.hashes, asked[held])
        held[held.nonzero()] = self.hashes.take(places, mode="clip") == asked[held]
        by_chance = len(asked) * len(self.hashes) / 2**self.bits
        matches = np.count_nonzero(held)
        return held & (matches > 0 and pdtrc(matches - 1, by_chance) < SIGNIFICANCE)


def _with_many(matched: Flags, owners: Ints, count: int) -> Flags:
    """For each of so many runs, whether enough of its excerpts are `matched`."""
    matches, counts = (np.bincount(each, None, count) for each in (owners[matched], owners))
    return matches > SHARE_OF_EXCERPTS * counts


def _sorted_set(hashes: Hashes) -> Hashes:
    """As `np.unique`, whose hash table is slow when nearly all the values differ."""
    ordered = np.sort(hashes)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def _log2(hashes: Hashes) -> float:
    return math.log2(max(len(hashes), 1))
