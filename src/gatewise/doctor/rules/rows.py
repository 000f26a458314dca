"""One example's output depends on another example's input."""

from collections.abc import Callable, Iterator, Sequence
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
# The share of the rows that must be short for padding to show the layout.
PADDED_ROWS = 0.25


def mixing(case: Case) -> Iterator[Finding]:
    series, trials = case.series, case.exam.trials
    if case.context.task or series.argument not in trials.tensors or trials.packed:
        return
    if 1 in (series.rows, series.steps, len(series.given)):
        return
    axis = STEPS if _runs_across_examples(case) else ROWS
    if not _is_mixed(case, axis) or not trials.repeats:
        yield from _hidden_by_square_batch(case)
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
    if across and series.rows != series.steps:
        evidence += f" {across[0].name} takes them for its steps."
        advice = "Run the layer along time: set its batch_first to fit, or transpose its input."
    yield Finding("rows-mixed", "warning", "The examples of a batch are mixed", evidence, advice)


def _hidden_by_square_batch(case: Case) -> Iterator[Finding]:
    """On any other batch, a wrong layout would give such a model the wrong number of outputs."""
    series = case.series
    is_square = series.axes == (0, 1) and series.rows == series.steps
    if is_square and series.real.all() and not case.per_step:
        yield Finding(
            "rows-mixed",
            "info",
            "A square batch could hide a forgotten batch_first",
            f"The batch has {series.rows:,} rows and as many steps, and the model takes the first "
            "axis for time.",
            "Run a batch with one example fewer, and check that each example has one output.",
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
    return _is_padded_across(series) or _is_ordered_across(series)


def _is_padded_across(series: InputSeries) -> bool:
    values = series.transposed().values
    return any(
        ((lengths > 0) & (lengths < series.rows)).float().mean() > PADDED_ROWS
        for lengths in map(lengths_shown, (values, values.flip(0)))
        if lengths is not None
    )


def _is_ordered_across(series: InputSeries) -> bool:
    """Whether neighbouring rows are alike, as steps should be, and neighbouring steps are not."""
    if not series.given.is_floating_point() or series.real.numel() < FEWEST_NEIGHBOURS:
        return False
    values = series.values.flatten(2).nan_to_num(0, 0, 0).double()
    # What all rows or all steps share says nothing about their order.
    values = values - values.mean(dim=0)
    values = values - values.mean(dim=1, keepdim=True)
    values = torch.from_numpy(standardised(values.flatten(0, 1).numpy())).reshape(values.shape)
    along = (values[1:] * values[:-1]).mean(dim=(0, 1))
    across = (values[:, 1:] * values[:, :-1]).mean(dim=(0, 1))
    return bool(across.max() > ORDERED and along.max() < UNORDERED)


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
