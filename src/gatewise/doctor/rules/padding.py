"""Padding reaches the output or the loss."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gatewise.doctor.case import Case
from gatewise.doctor.exam import by_step
from gatewise.doctor.findings import Finding
from gatewise.doctor.nested import leaves
from gatewise.doctor.probe import LayerPass
from gatewise.doctor.rules import fixes
from gatewise.doctor.series import Axes, InputSeries, is_mask, lengths_shown
from gatewise.doctor.trials import tolerance
from gatewise.doctor.wording import continued, share
from gatewise.wording import counted

# The share of the output's deviation by which padding must move it.
LEAST_EFFECT = 0.01
# The share of the difference between rows by which more padding in front must move them.
LARGE_EFFECT = 0.1
# The share of the padded steps that a loss without a mask is sure to reach.
MOST_PADDING = 0.9
# In fewer rows, a changed step may leave the output still by chance.
FEWEST_SHORT_ROWS = 3
LEAVE_OUT = "and leave padding out of any pooling, attention or loss."


def padding(case: Case) -> Iterator[Finding]:
    if not case.context.task:
        from_end = lengths_shown(case.series.values.flip(0))
        yield from _at_end(case) if from_end is None else _at_start(case, from_end)


def _at_end(case: Case) -> Iterator[Finding]:
    series = case.series
    short = (series.lengths > 0) & (series.lengths < series.steps)
    if not short.any():
        return
    gradients = {
        layer.name: torch.from_numpy(layer.hidden_gradient != 0)
        for layer in case.layers
        if layer.hidden_gradient.shape == series.real.shape
    }
    rows = f"{int(short.sum()):,} of {counted(series.rows, 'row')} end in padding"
    rows += f" ({share(1 - series.real.float().mean().item())} of all steps)"
    if any(_skips_short_rows(case, track, gradients) for track in case.exam.tracks):
        yield Finding(
            "padding-leak",
            "warning",
            "Short rows are read at their padding",
            f"{rows}, and the output depends on none of their steps. For them, "
            "output[:, -1] is padding.",
            "Take each row's own last output.",
            fixes.final_output(case, "lengths"),
        )
        return

    unmasked = gradients if series.unmasked else {}
    readers = [name for name, each in unmasked.items() if (each & ~series.real).any()]
    moves = _moves_without_padding(case, series)
    if moves is None:
        backwards = any(t.scan.reverse and t.name in readers for t in case.exam.tracks)
        moves = bool(readers) and (backwards or not case.per_step)
    # A bare layer also returns its final state, which has read the padding.
    if moves or (readers and not case.has_head and case.exam.loss is None):
        reader = f"{readers[0]} reads it as data" if readers else "The output changes without it"
        yield Finding(
            "padding-leak",
            "warning",
            "Padding reaches the output",
            f"{rows}. {reader}, so a row's result depends on the longest row in its batch.",
            *_mask(case, by_layer=bool(readers)),
        )
    elif _loss_counts_padding(case, bool(readers)):
        has_loss = case.exam.loss is not None
        yield Finding(
            "padding-leak",
            "warning" if has_loss else "info",
            f"The loss {'counts' if has_loss else 'may count'} the padding",
            f"{rows}. The real steps' outputs are sound, but the padded steps have outputs too.",
            "Leave the padded steps out of the loss, with a mask or with ignore_index.",
        )


def _at_start(case: Case, lengths: Tensor) -> Iterator[Finding]:
    """Padding in front of a row does little harm if it only gives the state another start."""
    series = case.series
    padded = torch.arange(series.steps)[:, None] < series.steps - lengths
    rows = f"{int(padded[0].sum()):,} of {counted(series.rows, 'row')} begin with padding"
    if _skips_last_step(case, padded[0]):
        yield Finding(
            "padding-leak",
            "warning",
            "Short rows lose their last steps",
            f"{rows}. Changing the last step moves the output of a full row, and of none of these.",
            "Put the padding at the end of each row. Packing and lengths count from the start.",
        )
    elif _reads_outputs_at(case, padded):
        yield Finding(
            "padding-leak",
            "warning",
            "Padding reaches the output",
            f"{rows}. The layer's outputs at those steps are read, so a row's result depends on "
            "the longest row in its batch.",
            "Leave the padded steps out of any pooling, attention or loss.",
        )
    elif _takes_gradient_at(case, padded) and _moves_without_padding(
        case, replace(series, lengths=lengths), in_front=True
    ):
        yield _unmasked_in_front(case, padded, rows)


def _unmasked_in_front(case: Case, padded: Tensor, rows: str) -> Finding:
    if _is_loop(case):
        advice = f"In the loop, keep a row's old state at its padded steps, {LEAVE_OUT}"
    else:
        advice = f"Put the padding at the end of each row, pack the batch, {LEAVE_OUT}"
    if (effect := _effect_of_more_padding(case, padded)) >= LARGE_EFFECT:
        return Finding(
            "padding-leak",
            "warning",
            "Padding reaches the output",
            f"{rows}. More of it moves their outputs by {share(effect)} of the spread between "
            "rows, so a row's result depends on the longest row in its batch.",
            advice,
        )
    return Finding(
        "padding-leak",
        "info",
        "The state reads the padding before a row begins",
        f"{rows}, and the shortest gives another output without it.",
        continued("Pad the rows in use as in training. Or else:", advice),
    )


def _takes_gradient_at(case: Case, padded: Tensor) -> bool:
    gradients = [layer.hidden_gradient for layer in case.layers]
    aligned = [each for each in gradients if each.shape == padded.shape]
    return not aligned or any(each[padded.numpy()].any() for each in aligned)


def _effect_of_more_padding(case: Case, padded: Tensor) -> float:
    """Double the steps. A state forgets the early padding, and pooling or attention does not."""
    series, trials = case.series, case.exam.trials
    if any(len(each.values[padded].unique()) > 1 for each in _with_as_many_steps(case)):
        return 0.0  # another sequence, which is not padded here
    longer = {}
    for name, tensor in trials.tensors.items():
        if (time := _axes_in(tensor, series)[0]) is not None:
            longer[name] = torch.cat([tensor.narrow(time, 0, 1).expand_as(tensor), tensor], time)
    before, after = trials.baseline, trials.outputs(longer)
    if not before or not after or series.rows not in before[0].shape[:2]:
        return 0.0
    old, new = before[0], after[0]
    if old.shape == new.shape:
        old, new = (x.movedim(x.shape.index(series.rows), 0) for x in (old, new))
    else:
        steps = series.by_step(old)
        doubled = by_step(new, 2 * series.steps, series.rows, time_first=series.axes[0] == 0)
        if steps is None or doubled is None:
            return 0.0
        old, new = steps[-1], doubled[-1]
    spread = old.double().var(dim=0).mean().sqrt()
    return float((new - old)[padded[0]].square().mean().sqrt() / spread) if spread else 0.0


def _with_as_many_steps(case: Case) -> list[InputSeries]:
    """The other inputs that have the main one's steps, but for masks."""
    others = (each for each in case.arguments[1:] if not is_mask(each.given))
    return [each for each in others if each.real.shape == case.series.real.shape]


def _is_loop(case: Case) -> bool:
    return not case.exam.tracks or len(case.exam.tracks[0].pieces) > 1


def _skips_last_step(case: Case, short: Tensor) -> bool:
    series = replace(case.series, lengths=torch.full_like(case.series.lengths, case.series.steps))
    is_last = torch.arange(series.steps)[:, None] == series.steps - 1
    of_short, of_full = (
        case.exam.trials.moves(series.disturbed(is_last & rows)) for rows in (short, ~short)
    )
    if of_short is None or of_full is None or short.sum() < FEWEST_SHORT_ROWS:
        return False
    return any(each.any() for each in of_full) and not any(each.any() for each in of_short)


def _reads_outputs_at(case: Case, padded: Tensor) -> bool:
    # The top layer may run along another sequence, or along this one turned round.
    if _with_as_many_steps(case):
        return False
    # The last padded step may rightly predict the first real one.
    inner = padded & padded.roll(-1, 0)
    exam, gradient = case.exam, case.exam.top_gradient
    if _is_loop(case):
        return bool(_is_counted_by_loss(case, inner))
    if gradient is None or gradient.shape[:2] != padded.shape:
        return False
    first = exam.tracks[0]
    is_in_front = case.reads_series(first) and torch.allclose(*first.x[:2, padded[1]])
    return is_in_front and bool(gradient.cpu()[inner].any())


def _loss_counts_padding(case: Case, is_read: bool) -> bool:
    is_counted = _is_counted_by_loss(case, ~case.series.real)
    return is_read and case.per_step if is_counted is None else is_counted


def _is_counted_by_loss(case: Case, padded: Tensor) -> bool | None:
    """None if there is no loss, or the output has no steps."""
    gradient = case.exam.output_gradient
    steps = None if gradient is None or case.exam.loss is None else case.series.by_step(gradient)
    if steps is None:
        return None
    # A decoder with as many steps has padding of its own, which a masked loss leaves out.
    return bool(steps.any(dim=2).cpu()[padded].float().mean() > MOST_PADDING)


def _skips_short_rows(case: Case, track: LayerPass, gradients: dict[str, Tensor]) -> bool:
    if track.name not in gradients:
        return False
    used, lengths = gradients[track.name].any(dim=0), case.lengths_of(track)
    short = (lengths > 0) & (lengths < lengths.max())
    return bool(used.any() and short.any() and not used[short].any())


def _mask(case: Case, by_layer: bool) -> fixes.Fix:
    if not by_layer:
        return "Mask the padding in any pooling, attention, convolution or normalisation.", ""
    if _is_loop(case):
        return f"In the loop, keep a row's old state at its padded steps, {LEAVE_OUT}", ""
    return (
        "Pack the batch, or give lengths= to a gatewise layer. Then take each row's own last "
        f"output, {LEAVE_OUT}",
        "torch.nn.utils.rnn.pack_padded_sequence(x, lengths, "
        f"batch_first={case.exam.tracks[0].batch_first}, enforce_sorted=False)\n"
        + fixes.final_output(case, "lengths"),
    )


def _moves_without_padding(case: Case, series: InputSeries, in_front: bool = False) -> bool | None:
    """Run a batch made of one short row, cut to its length. None if that shows nothing.

    Other values in the padding would not do: many models find their padding by its value.
    """
    trials = case.exam.trials
    # Lengths in a list or an array would no longer fit the batch.
    fixed = any(type(leaf) in (int, np.ndarray) for _, leaf in leaves(trials.inputs))
    if fixed or trials.packed or trials.is_random or series.argument not in trials.tensors:
        return None
    # Another input with as many steps may be a sequence of its own, and must then stay whole.
    apart = [each for each in _with_as_many_steps(case) if not each.lengths.equal(series.lengths)]
    longest = torch.stack([each.lengths for each in (series, *apart) if not each.real.all()])
    attempts = [(series.lengths, {each.argument for each in apart}), (longest.amax(dim=0), set())]
    for lengths, whole in attempts:
        row = int(lengths.where(series.lengths > 0, series.steps).argmin())
        length = int(lengths[row])
        cut = slice(-length, None) if in_front else slice(length)
        changes = {
            name: _only_row(tensor, series, row, slice(None) if name in whole else cut)
            for name, tensor in trials.tensors.items()
        }
        if (moves := _row_moves(case, row, trials.outputs(changes), in_front)) is not None:
            return moves
    return None


def _row_moves(case: Case, row: int, after: list[Tensor] | None, in_front: bool) -> bool | None:
    rows, before = case.series.rows, case.exam.trials.baseline
    if not before or not after or len(before) != len(after):
        return None
    # Later outputs with the rows on their second axis are final states, which few models use.
    pairs = [
        (old, new)
        for place, (old, new) in enumerate(zip(before, after, strict=True))
        if old.dim() == new.dim() and rows in new.shape[: 1 if place else 2]
    ]
    for old, new in pairs:
        axes = [n for n in range(min(2, new.dim())) if old.shape[n] == new.shape[n] == rows]
        sizes = map(min, old.shape, new.shape)
        shared = tuple(slice(-size, None) if in_front else slice(size) for size in sizes)
        change, least = (new[shared] - old[shared]).abs(), tolerance(old, LEAST_EFFECT)
        if axes and all((change.select(axis, row) > least).any() for axis in axes):
            return case.exam.trials.repeats
    return False if pairs else None


def _only_row(tensor: Tensor, series: InputSeries, row: int, steps: slice) -> Tensor:
    """Every row becomes this one. The batch keeps its size, which a model may have fixed."""
    time, batch = _axes_in(tensor, series)
    if batch is None:
        return tensor
    tensor = tensor.index_select(batch, torch.full((series.rows,), row, device=tensor.device))
    return tensor if time is None else tensor.movedim(time, 0)[steps].movedim(0, time).contiguous()


def _axes_in(tensor: Tensor, series: InputSeries) -> Axes:
    """Where any input has the steps and the rows of this one."""
    time, batch = series.axes
    assert time is not None
    axes = [n for n in (batch, 0, 1) if n is not None and tensor.shape[n : n + 1] == (series.rows,)]
    if not axes:
        return None, None
    along = 1 - axes[0] if tensor.dim() == 2 else time
    has_steps = tensor.shape[along : along + 1] == series.given.shape[time : time + 1]
    return along if has_steps and along != axes[0] else None, axes[0]
