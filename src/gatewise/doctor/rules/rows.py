"""One example's output depends on another example's input."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from gatewise.doctor.case import Case
from gatewise.doctor.findings import Finding
from gatewise.doctor.inputs import standardised
from gatewise.doctor.matches import target_matches
from gatewise.doctor.rules import fixes
from gatewise.doctor.series import InputSeries, keeps_apart, lengths_shown

STEPS, ROWS = 0, 1
# The correlation of neighbours, along an axis that is in order and along one that is not.
ORDERED, UNORDERED = 0.5, 0.25
FEWEST_NEIGHBOURS = 200
# The standard errors by which the steps must be more alike than the rows, to show the layout.
CLEARLY = 3
# The share of the rows that must be short for padding to show the layout.
PADDED_ROWS = 0.25


def mixing(case: Case) -> Iterator[Finding]:
    series, trials = case.series, case.exam.trials
    if case.context.task or series.argument not in trials.tensors or trials.packed:
        return
    if 1 in (series.rows, series.steps, len(series.given)):
        return
    if _runs_across_examples(case):
        yield from _mixed(case, STEPS)
        return
    found = list(_mixed(case, ROWS))
    # Flipping every layer to time first would end the mixing too, but is seldom what was meant.
    if not _may_be_batch_first(case) or (found and not found[0].command):
        yield from found
        return
    doubt = (
        " The batch is square, and its data does not show that time comes first. If it does, check "
        "again on a batch with one example fewer."
    )
    presumed = [replace(each, evidence=each.evidence + doubt) for each in _mixed(case, STEPS)]
    yield from presumed or found


def _mixed(case: Case, axis: int) -> Iterator[Finding]:
    """With the examples on this axis of the series."""
    series = case.series
    if not _is_mixed(case, axis) or not case.exam.trials.repeats:
        return
    count = series.real.shape[axis]
    evidence = f"Changing half of the {count:,} examples moves the outputs of the others."
    across = [track for track in case.exam.tracks if track.steps == count]
    owners = list(dict.fromkeys(_owner_of_layout(case, track.module) for track in across))
    layers = [name for name in owners if name is not None]
    for chosen in [layers, *([name] for name in layers)] if len(layers) > 1 else [layers]:
        if chosen and _is_mixed(case, axis, partial(_swap_layout, chosen)) is False:
            yield _wrong_layout(case, chosen, evidence)
            return
    advice = (
        "Look for a view or reshape where a transpose is meant, a mean or softmax over the batch "
        "axis, a sort that is not undone, or a loop over the wrong axis."
    )
    if across and (axis == STEPS or series.rows != series.steps):
        evidence += f" {across[0].name} takes them for its steps."
        advice = "Run the layer along time: set its batch_first to fit, or transpose its input."
    yield Finding("rows-mixed", "warning", "The examples of a batch are mixed", evidence, advice)


def _may_be_batch_first(case: Case) -> bool:
    """Whether the model takes a square batch as time first, and nothing bears that out.

    Such a batch fits both layouts, so a forgotten `batch_first` raises no error.
    """
    series, target = case.series, case.context.target
    if series.axes != (0, 1) or series.rows != series.steps:
        return False
    time_first = [each for each in case.arguments if each.axes == (0, 1)]
    shapes = [each.given.shape for each in time_first] + ([] if target is None else [target.shape])
    return not (
        any(shape[1:2] == (series.rows,) and shape[0] != series.rows for shape in shapes)
        or any(_shows_time_first(each) for each in time_first if each.steps == each.rows)
        or any(each.is_next_step or len(each.places) == 1 for each in case.matches)
        or (case.has_learned and not case.per_step)
    )


def _shows_time_first(series: InputSeries) -> bool:
    along, across = _likeness_of_neighbours(series)
    return (
        series.given.stride(0) < series.given.stride(1)  # it was transposed to put time first
        or not series.real.all()
        or _is_padded(series)
        or along - across > CLEARLY / series.rows
        or _repeated_pairs(series) > 2 * _repeated_pairs(series.transposed())
    )


def _is_mixed(
    case: Case, axis: int, alter: Callable[[nn.Module], None] | None = None
) -> bool | None:
    """With the examples on this axis of the series. None if the model fails."""
    series, trials = case.series, case.exam.trials
    half = series.half(axis)
    unchanged = ~half.select(1 - axis, 0)
    moves = trials.moves(series.disturbed(half), alter)
    if moves is None:
        return None
    suspects = [n for n, moved in enumerate(moves) if _reaches(moved, unchanged, series, axis)]
    if not suspects:
        return False
    # An output's axis may have the batch's size by chance. So a value must depend on both halves,
    # or else the rows must come out in another order, with no indices to put them back.
    others = trials.moves(series.disturbed(~half), alter)
    if others is None:
        return None
    reordered = 0 in suspects and len(moves[0]) == len(unchanged) and not trials.gives_indices
    return (reordered and axis == ROWS) or any((moves[n] & others[n]).any() for n in suspects)


def _reaches(moved: Tensor, unchanged: Tensor, series: InputSeries, axis: int) -> bool:
    """Whether the unchanged examples' outputs moved, on whichever axis they may lie."""
    if moved.shape[:1] == (series.steps * series.rows,):
        sizes = series.real.shape
        layouts = (moved.reshape(*sizes, -1), moved.reshape(*sizes[::-1], -1).transpose(0, 1))
        return all(each.movedim(axis, 0)[unchanged].any() for each in layouts)
    axes = [n for n, size in enumerate(moved.shape[:2]) if size == len(unchanged)]
    return bool(axes) and all(moved.movedim(n, 0)[unchanged].any() for n in axes)


def _runs_across_examples(case: Case) -> bool:
    """Whether what the first layer takes for steps are really the examples."""
    series, output, target = case.series, case.exam.output, case.context.target
    if output is None or not output.dim():
        return False
    # `output[:, -1]`, on a layer that is time first, reads the last of the layer's rows alone.
    used = torch.from_numpy(case.layers[0].hidden_gradient).any(dim=0)
    if len(used) == series.rows > 2 and used[-1] and not used[:-1].any():
        return True
    if len(output) == series.steps and (output.dim() == 2 or not case.per_step):
        if series.rows not in output.shape[:2]:
            return not keeps_apart(case.exam.trials, series, ROWS)
        # The output's shape fits both ways. A true row moves only its own share of it.
        last_row = (torch.arange(series.rows) == series.rows - 1).expand_as(series.real)
        moves = case.exam.trials.moves(series.disturbed(last_row))
        if moves and moves[0].float().mean() > 1.5 / series.rows:
            return True
    if not case.per_step and series.rows != series.steps:
        return False

    # The output fits both layouts. Only the data tells which is meant.
    if case.predicts_next_step or not series.real.all():
        return False
    if target is not None:
        if target.shape[:1] == (series.steps,) and series.rows not in target.shape[:2]:
            return True
        matches = target_matches(series.transposed(), target)
        if any(match.is_next_step for match in matches):
            return True
    along, across = _likeness_of_neighbours(series)
    is_ordered = across > ORDERED and along < UNORDERED and series.real.numel() >= FEWEST_NEIGHBOURS
    return is_ordered or _is_padded(series.transposed())


def _is_padded(series: InputSeries) -> bool:
    return any(
        ((lengths > 0) & (lengths < series.steps)).float().mean() > PADDED_ROWS
        for lengths in map(lengths_shown, (series.values, series.values.flip(0)))
        if lengths is not None
    )


def _likeness_of_neighbours(series: InputSeries) -> tuple[float, float]:
    """The correlation of neighbouring steps, and of neighbouring rows, in the smoothest column."""
    if not series.given.is_floating_point():
        return 0.0, 0.0
    values = series.values.flatten(2).nan_to_num(0, 0, 0).double()
    # What all rows or all steps share says nothing about their order.
    values = values - values.mean(dim=0)
    values = values - values.mean(dim=1, keepdim=True)
    values = torch.from_numpy(standardised(values.flatten(0, 1).numpy())).reshape(values.shape)
    along = (values[1:] * values[:-1]).mean(dim=(0, 1))
    across = (values[:, 1:] * values[:, :-1]).mean(dim=(0, 1))
    return along.max().item(), across.max().item()


def _repeated_pairs(series: InputSeries) -> int:
    """How often the same two tokens follow one another, as in text, with an allowance for luck."""
    steps = series.values.flatten(2).flatten(0, 1).nan_to_num()
    codes = steps.unique(dim=0, return_inverse=True)[1].view(series.steps, series.rows)
    pairs = (codes[:-1] * codes.numel() + codes[1:])[codes[:-1] != codes[1:]]
    counts = pairs.unique(return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum()) + series.rows


def _owner_of_layout(case: Case, module: str) -> str | None:
    """The outermost module, on the way to this one, that has a `batch_first`."""
    parts = module.split(".")
    paths = (".".join(parts[:count]) for count in range(len(parts) + 1))
    model = case.exam.model
    return next((p for p in paths if hasattr(model.get_submodule(p), "batch_first")), None)


def _swap_layout(layers: Sequence[str], model: nn.Module) -> None:
    for layer in map(model.get_submodule, layers):
        layer.batch_first = not layer.batch_first  # type: ignore[assignment]


def _wrong_layout(case: Case, layers: Sequence[str], evidence: str) -> Finding:
    wanted = {name: not case.exam.model.get_submodule(name).batch_first for name in layers}
    name = layers[0] or type(case.exam.model).__name__
    return Finding(
        "rows-mixed",
        "warning",
        "A layer runs across the examples, and not along time",
        f"{evidence} {name} takes them for its steps.",
        f"Build {name} with batch_first={wanted[layers[0]]}, and train again.",
        "\n".join(f"{fixes.path_to(each)}.batch_first = {wanted[each]}" for each in layers),
    )
