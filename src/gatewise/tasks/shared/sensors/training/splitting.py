"""Which recordings train and which validate. No unit, and no copy of a run, is on both sides."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints
from gatewise.estimator import look_alikes
from gatewise.estimator.excerpts import Excerpts, excerpt_width
from gatewise.estimator.fingerprints import Fingerprints
from gatewise.estimator.lining_up import beginnings
from gatewise.estimator.near_copies import FEWEST_EXAMPLES, near_runs
from gatewise.estimator.seen import SeenData
from gatewise.estimator.shifted_copies import NO_COPIES, repeated, shifted_copies
from gatewise.estimator.sketches import Sketches
from gatewise.estimator.splitting import (
    Partition,
    copy_groups,
    held_out,
    linked,
    linked_to_training,
)
from gatewise.notes import note, warn
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.settings import SensorSettings
from gatewise.tasks.shared.sensors.training.filters import described
from gatewise.wording import counted

# With fewer units than this, answers for each step are judged in this many stretches.
FEWEST_PIECES = 10
# Look-alikes have one class, or targets in one of this many ranges.
TARGET_RANGES = 3

Parts = Partition[Recordings]
Runs = Callable[[Ints], Floats]


def fingerprints(recordings: Recordings) -> Fingerprints:
    """Ids, times and answers are left out, since a copy may differ in those."""
    inputs = [column for _, column in recordings.inputs.items()]
    events = [] if recordings.events is None else list(recordings.events.T)
    return Fingerprints.of_runs([*inputs, *events], recordings.offsets)


def copies_and_units(recordings: Recordings) -> Ints:
    """For each sequence, a number that it shares with its copies and the rest of its unit."""
    pairs = np.hstack([_near_copies(recordings), _shifted_copies(recordings)[:2]])
    return copy_groups(fingerprints(recordings), linked(pairs, recordings.units))


def learned(seen: SeenData, recordings: Recordings, per_step: bool) -> Flags:
    """Two rows: for each answer, whether the model has learned its inputs, and whether it may."""
    answers, whole = _known(seen, recordings, fingerprints(recordings), per_step)
    whole = _with_near_copies(seen, recordings, answers, whole, per_step)
    return answers | (whole[:, recordings.owners] if per_step else whole)


def with_signatures(seen: SeenData, learned: Recordings) -> SeenData:
    """The record, now able to recognise near-copies of these sequences too."""
    if len(learned) < FEWEST_EXAMPLES:
        return seen
    if not seen.signatures:
        seen = replace(seen, scaling=_scaling(learned))
    if not seen.excerpts:
        seen = replace(seen, excerpt_width=excerpt_width(learned.lengths))
    excerpts, prints = _excerpts(seen, learned), fingerprints(learned)
    again = pd.Index(prints.wholes).duplicated()[excerpts.owners]
    again |= repeated(excerpts, _shifted_copies(learned), learned.lengths)
    return seen.with_signatures(_sketches(seen, learned), prints).with_excerpts(excerpts, ~again)


def evidence_groups(recordings: Recordings, per_step: bool, independent: bool = False) -> Ints:
    """For each answer, a number that it shares with those whose errors go with its own."""
    units = recordings.units
    if not per_step:
        groups = copies_and_units(recordings)
        if not independent and (alike := _described(recordings)):
            groups = look_alikes.look_alikes(*alike, groups)
        # Overlapping windows may all be linked, and are then judged in stretches.
        chained = groups.max() + 1 < FEWEST_PIECES <= units.max() + 1
        return np.arange(len(units)) * FEWEST_PIECES // len(units) if chained else groups
    steps = len(recordings.inputs)
    few = units.max() + 1 < FEWEST_PIECES
    return np.arange(steps) * FEWEST_PIECES // steps if few else units[recordings.owners]


def is_learnable(recordings: Recordings, groups: Ints, per_step: bool) -> bool:
    """False if, among these runs alone, answers follow from nothing but a run's look-alikes."""
    if per_step or not (alike := _described(recordings)):
        return True
    return (
        look_alikes.is_predictable(*alike, groups)
        and not look_alikes.has_few_kinds(*alike, groups)
        and not look_alikes.rests_on_tight_kinds(*alike, np.arange(len(groups)), _runs(recordings))
    )


def split(
    recordings: Recordings,
    given_valid: Recordings | None,
    codes: Ints | None,
    settings: SensorSettings,
    seen: SeenData,
    per_step: bool,
) -> Parts:
    """The training and validation parts, by class where `codes` has each step's.

    Args:
        seen: What the model has learned already, none of which validates.
    """
    recordings = replace(recordings, shifted=_shifted_copies(recordings))
    parts = Partition(recordings, given_valid)
    if given_valid is None and seen.complete:
        parts = _split(recordings, codes, settings, seen, per_step)
    train, valid = parts.train, _unlearned(parts, seen, per_step, given=given_valid is not None)
    if valid is None:
        return Partition(recordings, None)
    if len(recordings) > 1 or given_valid is not None:
        note(f"Training on {counted(len(train), 'sequence')}, validating on {len(valid):,}.")
    else:
        note(f"There is one sequence, so its last {settings.data.valid_share:.0%} validates.")
    if given_valid is not None:
        parts = Partition(train, valid)
        return parts if settings.data.independent else _with_given_valid(parts, per_step)
    others = parts.apart and _unlearned(parts.apart, seen, per_step, given=False)
    apart = Partition(parts.apart.train, others) if parts.apart and others else None
    flattered = parts.flattered or bool(parts.apart and not apart)
    return Partition(train, valid, recordings, apart, flattered, parts.few_kinds)


def _unlearned(parts: Parts, seen: SeenData, per_step: bool, given: bool) -> Recordings | None:
    """The validation part, without what the model learns. A `given` one may hold near-copies."""
    train, valid = parts.train, parts.valid
    if valid is None:
        return None
    known, whole = _known(seen.including(fingerprints(train)), valid, fingerprints(valid), per_step)
    if given:
        copies = linked_to_training(_near_copies(train, valid), len(train), len(valid))
        is_valid = np.arange(len(train) + len(valid)) >= len(train)
        copies |= _across(_shifted_copies(train, valid), is_valid)[is_valid]
        copies |= _with_near_copies(seen, valid, known, whole, per_step)[1]
        known |= copies[valid.owners] if per_step else copies
    return _without(valid, known, per_step)


def _split(
    recordings: Recordings,
    codes: Ints | None,
    settings: SensorSettings,
    seen: SeenData,
    per_step: bool,
) -> Parts:
    share, everything = settings.data.valid_share, np.arange(len(recordings))
    if len(recordings) == 1 and (cut := int(recordings.lengths[0] * (1 - share))) > 0 and share:
        return Partition(recordings.select(everything, end=cut), recordings.select(everything, cut))

    assert recordings.answers is not None
    answered = np.unique(recordings.owners[recordings.answers.notna()])
    if unanswered := len(recordings) - len(answered):
        warn(f"Left out {counted(unanswered, 'sequence')} with nothing to learn from.")
        codes = None if codes is None else codes[np.isin(recordings.owners, answered)]
        return _split(recordings.select(answered), codes, settings, seen, per_step)
    prints, owners = fingerprints(recordings), recordings.owners
    hashed = _known(seen, recordings, prints, per_step)
    _, known = _with_near_copies(seen, recordings, *hashed, per_step)
    shifted = _shifted_copies(recordings)
    pairs = np.hstack([_near_copies(recordings), shifted[:2]])
    near = linked(pairs, recordings.units)
    groups = copy_groups(prints, near)
    # Noise may break a few windows off their recording, and those would be a poor sample.
    chained = shifted.size and 2 * np.bincount(groups).max() > len(groups)

    def parts(units: Ints, valid: Flags, train_by_unit: bool = False) -> Parts:
        new = valid & ~known & ~_across(pairs, valid)
        if not new.any():
            return Partition(recordings, None)
        # Copies are one piece of evidence, and a part may be too small to show them.
        by_unit = replace(recordings, ids=pd.DataFrame({"unit": units}))
        train = (by_unit if train_by_unit else recordings).select(everything[~valid])
        return Partition(train, by_unit.select(everything[new]))

    def drawn(units: Ints) -> Flags:
        chosen = held_out(units[owners], codes, share, settings.training.seed, known[owners])
        return chosen[recordings.starts]

    valid = drawn(groups)
    if (chained or not valid.any()) and recordings.units.max() + 1 == len(recordings):
        valid = _last_windows(recordings, groups, pairs, codes, share)
        # As one unit, the windows would be a single piece of evidence.
        stretches = (valid.cumsum() - 1) * FEWEST_PIECES // max(valid.sum(), 1)
        return parts(stretches if shifted.size else near, valid)
    if settings.data.independent or not valid.any() or not (alike := _described(recordings)):
        return parts(groups, valid)
    kinds = look_alikes.look_alikes(*alike, groups)
    parted = np.isin(kinds[valid], kinds[~valid]).any()
    apart = parts(kinds, drawn(kinds), train_by_unit=True) if parted else None
    found = replace(parts(groups, valid), apart=apart)
    return found if per_step else _with_doubts(found, alike, groups, _runs(recordings))


def _with_given_valid(parts: Parts, per_step: bool) -> Parts:
    assert parts.valid is not None
    if not (alike := _described(parts.train, parts.valid)):
        return parts
    each, runs = np.arange(len(parts.train) + len(parts.valid)), _runs(parts.train, parts.valid)
    given = each >= len(parts.train)
    parts = replace(parts, flattered=look_alikes.is_flattered(*alike, given))
    return parts if per_step or parts.flattered else _with_doubts(parts, alike, each, runs, given)


def _with_doubts(
    parts: Parts, alike: tuple[Floats, Ints], groups: Ints, runs: Runs, given: Flags | None = None
) -> Parts:
    # A small file alone would often seem to lean on a few kinds by chance.
    asked = [None] if given is None else [None, given]
    if all(look_alikes.has_few_kinds(*alike, groups, each) for each in asked):
        return replace(parts, flattered=True)
    return replace(parts, few_kinds=look_alikes.rests_on_tight_kinds(*alike, groups, runs, given))


def _known(
    seen: SeenData, recordings: Recordings, prints: Fingerprints, per_step: bool
) -> tuple[Flags, Flags]:
    """By their hashes, which answers were learned, and which whole sequences."""
    if not per_step:
        return (known := seen.sequences_in(prints)), known
    steps = seen.steps_in(prints)
    return steps, np.logical_and.reduceat(steps, recordings.starts)


def _with_near_copies(
    seen: SeenData, recordings: Recordings, answers: Flags, whole: Flags, per_step: bool
) -> Flags:
    """Two rows: the sequences that were learned, and those that may be. See `_known`."""
    # Where hashes tell which steps were learned, the others are new.
    asked = ~(np.logical_or.reduceat(answers, recordings.starts) if per_step else whole)
    searched = bool(seen.excerpts and asked.any())
    shifted = searched and seen.shifted_copies(_excerpts(seen, recordings), asked)
    return seen.with_near_copies(whole, partial(_sketches, seen, recordings), shifted)


def _scaling(recordings: Recordings) -> Floats:
    numbers = recordings.inputs.select_dtypes("floating")
    return np.array([numbers.mean().fillna(0), numbers.std().where(lambda x: x > 0, 1)], np.float64)


def _scaled(recordings: Recordings, scaling: Floats) -> Iterator[Floats]:
    numbers = recordings.inputs.select_dtypes("floating")
    for (_, column), mean, deviation in zip(numbers.items(), *scaling, strict=True):
        yield ((column - mean) / deviation).groupby(recordings.owners).ffill().fillna(0).to_numpy()


def _excerpts(seen: SeenData, recordings: Recordings) -> Excerpts:
    columns = list(_scaled(recordings, seen.scaling))
    return Excerpts.of_runs(columns, recordings.lengths, seen.excerpt_width)


def _sketches(seen: SeenData, recordings: Recordings) -> Sketches:
    columns = _scaled(recordings, seen.scaling)
    return Sketches.of_runs(columns, recordings.lengths, pd.factorize(_first_labels(recordings))[0])


def _near_copies(*parts: Recordings) -> Ints:
    """Pairs of sequences, which are numbered on from one part to the next."""
    names = parts[0].inputs.select_dtypes("floating")
    columns = (
        pd.concat([each.inputs[name] for each in parts], ignore_index=True).ffill()
        for name in names
    )
    return near_runs(columns, *_lengths_and_classes(parts))


def _shifted_copies(*parts: Recordings) -> Ints:
    """As `_near_copies`, with each pair's shift in a third row."""
    if len(parts) == 1 and parts[0].shifted is not None:
        return parts[0].shifted
    if sum(map(len, parts)) < FEWEST_EXAMPLES:
        return NO_COPIES
    return shifted_copies(_columns(parts), *_lengths_and_classes(parts))


def _described(*parts: Recordings) -> tuple[Floats, Ints] | None:
    """The features and the classes by which look-alikes are found, if there can be any."""
    if len(parts[0]) < look_alikes.SMALLEST_CLASS or not (columns := _columns(parts)):
        return None
    return described(columns, np.concatenate([each.lengths for each in parts])), _kinds(*parts)


def _runs(*parts: Recordings) -> Runs:
    lengths = np.concatenate([each.lengths for each in parts])
    return lambda rows: beginnings(_columns(parts), lengths, rows)


def _kinds(*parts: Recordings) -> Ints:
    """Each sequence's class, or the range that its target lies in.

    Only the last answer is given with all of a run in view. Its length would tell a remaining life.
    """
    lasts = [each.answers_for(per_step=True).groupby(each.owners).last() for each in parts]
    kinds = pd.concat(lasts)
    if lasts[0].dtype.kind == "f":
        kinds = np.ceil(kinds.rank(pct=True) * TARGET_RANGES)
    return pd.factorize(kinds.to_numpy(str))[0]


def _columns(parts: tuple[Recordings, ...]) -> list[Floats]:
    scaling = _scaling(parts[0])
    columns = zip(*(_scaled(each, scaling) for each in parts), strict=True)
    return [np.concatenate(each) for each in columns]


def _lengths_and_classes(parts: tuple[Recordings, ...]) -> tuple[Ints, Ints]:
    classes = pd.factorize(np.concatenate([_first_labels(each) for each in parts]))[0]
    return np.concatenate([each.lengths for each in parts]), classes


def _across(copies: Ints, valid: Flags) -> Flags:
    """For each sequence, whether it has a copy on the other side."""
    return np.isin(np.arange(len(valid)), copies[:2, valid[copies[0]] != valid[copies[1]]])


def _first_labels(recordings: Recordings) -> NDArray[Any]:
    """Sequences with targets in place of labels count as one class."""
    answers = recordings.answers
    if answers is None or not isinstance(answers.dtype, pd.CategoricalDtype):
        return np.zeros(len(recordings))
    return answers.groupby(recordings.owners).first().to_numpy(str)


def _last_windows(
    windows: Recordings, groups: Ints, pairs: Ints, codes: Ints | None, share: float
) -> Flags:
    """Overlapping windows link up into their recording, so the end of that validates, by class."""
    members = pd.Series(groups).groupby(
        groups if codes is None else [groups, codes[windows.starts]]
    )
    last = (members.cumcount(ascending=False) + 1 <= share * members.transform("size")).to_numpy()
    prints = fingerprints(windows)
    shared = SeenData().including(prints.beginnings(windows.lengths * ~last)).sequences_in(prints)
    shared |= _across(pairs, last)
    # Windows that were shuffled have no end that is apart from the rest.
    return last & (2 * shared[last].sum() < last.sum())


def _without(valid: Recordings, known: Flags, per_step: bool) -> Recordings | None:
    """Learned steps lose their answers, and stay as the history of the steps after them."""
    assert valid.answers is not None
    if not known.any():
        return valid
    count = counted(known.sum(), "step" if per_step else "sequence")
    note(f"{valid.name}: left {count} out of validation, as the model learns a copy of each.")
    answers = valid.answers.mask(known if per_step else known[valid.owners])
    kept = np.unique(valid.owners[answers.notna()])
    return replace(valid, answers=answers).select(kept) if len(kept) else None
