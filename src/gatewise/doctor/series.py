"""The model's arguments as sequences: where time, the examples and the padding are in each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, permutations, product

import torch
from torch import Tensor

from gatewise.arrays import Floats
from gatewise.doctor.exam import Exam, by_step
from gatewise.doctor.layers import sampling_stride
from gatewise.doctor.probe import LayerPass
from gatewise.doctor.trials import Changes, Trials
from gatewise.errors import GatewiseError

# The axes of time and of the examples. A static input lacks the first, a lone sequence the second.
Axes = tuple[int | None, int | None]

# Padding is told from an idle signal by being all but absent from the rest of each row.
MOST_FILL_INSIDE, FEWEST_PADDED = 0.005, 6


@dataclass(frozen=True)
class InputSeries:
    """One of the model's arguments.

    Attributes:
        argument: The expression that gets it, such as `x` or `inputs['static']`.
        given, gradient: In the argument's own layout.
        steps: How many steps count. Packing drops those at which every row is padding.
        lengths: Each row's real steps: those that the layer was told, or that padding shows.
        names: None marks a column that is not a measurement, such as a category's code.
        unmasked: Whether the rows end in padding that the first layer was not told about.
    """

    argument: str
    given: Tensor
    gradient: Tensor | None
    axes: Axes
    steps: int
    lengths: Tensor
    names: Sequence[str | None] = ()
    unmasked: bool = False

    @property
    def rows(self) -> int:
        return len(self.lengths)

    @property
    def feature_axis(self) -> int | None:
        """Where the columns are in `given`, counting from the end."""
        rest = [axis for axis in range(self.given.dim()) if axis not in self.axes]
        return rest[-1] - self.given.dim() if rest else None

    @property
    def width(self) -> int:
        return 1 if self.feature_axis is None else self.given.shape[self.feature_axis]

    @cached_property
    def values(self) -> Tensor:
        """(time, batch, samples, columns). A step usually has one sample."""
        return self.arranged(self.given).reshape(self.steps, self.rows, -1, self.width).cpu()

    @cached_property
    def real(self) -> Tensor:
        return torch.arange(self.steps)[:, None] < self.lengths

    @cached_property
    def samples(self) -> Floats:
        """(samples, columns) from the real steps, without those that hold a NaN."""
        rows = self.values[self.real].flatten(0, 1)
        rows = rows[:: sampling_stride(rows.numel())].double()
        return rows[rows.isfinite().all(dim=1)].numpy()

    @property
    def last_step(self) -> Tensor:
        """(batch, columns): each example's last real sample."""
        return self.values[self.lengths - 1, range(self.rows), -1].double()

    def row(self, row: int) -> Floats:
        """(samples, columns): one example, in order."""
        return self.values[: self.lengths[row], row].flatten(0, 1).double().numpy()

    def arranged(self, tensor: Tensor) -> Tensor:
        """A view, as (time, batch, ..., columns), of a tensor that is laid out as `given` is."""
        time, batch = self.axes
        present = [axis for axis in self.axes if axis is not None]
        view = tensor.movedim(present, list(range(len(present))))
        view = view[None] if time is None else view
        view = view[:, None] if batch is None else view
        return (view[..., None] if view.dim() == 2 else view)[: self.steps]

    def by_step(self, output: Tensor) -> Tensor | None:
        """An output as (time, batch, n), if it has a value for each of these steps."""
        return by_step(output, self.steps, self.rows, time_first=self.axes[0] == 0)

    def transposed(self) -> "InputSeries":
        """The same argument, with its steps taken for rows and its rows for steps."""
        time, batch = self.axes
        assert time is not None
        lengths = torch.full(self.given.shape[time : time + 1], self.rows)
        return replace(self, axes=(batch, time), steps=self.rows, lengths=lengths, unmasked=False)

    def disturbed(self, where: Tensor, columns: Sequence[int] | None = None) -> Changes:
        """The steps marked in `where`, as (time, batch), take the values of other steps.

        Values from the data itself are valid whether they are tokens, codes or numbers.
        """
        changed = self.given.cpu().clone()
        view, chosen = self.arranged(changed), where & self.real
        pool, new = view[self.real], view[chosen]
        generator, own = torch.Generator().manual_seed(0), chosen[self.real].nonzero()[:, 0]
        shifts = torch.randint(1, max(2, len(pool)), own.shape, generator=generator)
        draws = (own + shifts) % len(pool)
        places = slice(None) if columns is None else list(columns)
        new[..., places] = pool[draws][..., places]
        view[chosen] = new
        return {self.argument: changed.to(self.given.device)}

    def half(self, axis: int) -> Tensor:
        """Marks a random half of the steps (axis 0) or rows (axis 1), as (time, batch).

        The first is always in it, since a layer carries a change forwards.
        """
        count = self.real.shape[axis]
        order = torch.randperm(count, generator=torch.Generator().manual_seed(0)) % 2
        return (order == order[0]).unsqueeze(1 - axis).expand_as(self.real)


def keeps_apart(trials: Trials, series: InputSeries, axis: int) -> bool:
    """Whether each half of the steps (axis 0) or rows (axis 1) moves outputs of its own."""
    half = series.half(axis)
    first, second = (trials.moves(series.disturbed(each)) for each in (half, ~half))
    if not first or not second:
        return False
    ours, theirs = next(
        (pair for pair in zip(first, second, strict=True) if pair[0].dim()), (first[0], second[0])
    )
    return bool(ours.any() and theirs.any() and not (ours & theirs).any())


def main_series(exam: Exam, argument: str | None, is_masked: bool) -> InputSeries:
    """The argument that the first layer runs along, or failing that, the layer's own input."""
    series = _aligned(exam, argument) or _found_by_trial(exam, argument)
    if series is None:
        if not exam.tracks:
            raise no_sequences(exam)
        track = exam.tracks[0]
        name = f"the input of {track.name}"
        return _named(InputSeries(name, track.x, None, (0, 1), track.steps, track.lengths))
    series = _named(series)
    told = any(track.scan.lengths is not None for track in exam.tracks[:1])
    return series if is_masked or told else _with_padding(series)


def other_series(exam: Exam, main: InputSeries, target: Tensor | None) -> Iterator[InputSeries]:
    """Static inputs, a decoder's inputs, and all else that has a value for each example."""
    for name, given in exam.trials.tensors.items():
        if name == main.argument or given.dtype == torch.bool or _is_initial_state(given, exam):
            continue
        if axes := _axes_beside(given, main, exam, target):
            yield _with_padding(_named(_series(exam, name, axes)))


def with_names(
    arguments: list[InputSeries], names: Sequence[str | None], exam: Exam
) -> list[InputSeries]:
    """`names` are the first argument's columns, or those of all numeric ones in the order given."""
    main, *others = arguments
    if main.argument not in exam.trials.tensors:
        return arguments
    if len(names) == main.width:
        return [replace(main, names=names), *others]
    widths = {each.argument: each.width for each in arguments if each.given.is_floating_point()}
    if len(names) != sum(widths.values()):
        raise GatewiseError(
            f"names has {len(names):,} entries, for an input of {main.width:,} columns."
        )
    rest = iter(names)
    own = {name: list(islice(rest, widths[name])) for name in exam.trials.tensors if name in widths}
    return [replace(each, names=own.get(each.argument, each.names)) for each in arguments]


def no_sequences(exam: Exam) -> GatewiseError:
    return GatewiseError(
        f"{type(exam.model).__name__} ran no recurrent layer on these inputs, and none of its "
        "outputs depends on more than one step. Pass a batch of whole sequences."
    )


def lengths_shown(values: Tensor) -> Tensor | None:
    """Where rows end in runs of one value, the same in every column, that the rest of them lack."""
    if len(values) < 3:
        return None
    values = values.flatten(2).nan_to_num()
    ends = values[-2:].transpose(0, 1).flatten(1)
    flat = (ends == ends[:, :1]).all(dim=1)
    if not flat.any():
        return None
    filled = (values == ends[flat, 0].mode().values).all(dim=2)
    padding = filled.flip(0).cumprod(dim=0).flip(0).bool()
    lengths = (~padding).sum(dim=0)
    inside = (filled & ~padding).sum()
    # Two equal tokens may end a row by chance, and a tail that every row has is part of the data.
    is_chance = padding.sum() < FEWEST_PADDED and bool(inside or values[padding].any())
    if is_chance or (lengths == lengths[0]).all() or inside > MOST_FILL_INSIDE * lengths.sum():
        return None
    return lengths


def is_mask(given: Tensor) -> bool:
    return given.dim() == 2 and bool(((given == 0) | (given == 1)).all())


def _series(exam: Exam, name: str, axes: Axes) -> InputSeries:
    given = exam.trials.tensors[name]
    steps, rows = (1 if axis is None else given.shape[axis] for axis in axes)
    lengths = torch.full((rows,), steps)
    return InputSeries(name, given, exam.input_gradients.get(name), axes, steps, lengths)


def _named(series: InputSeries) -> InputSeries:
    owner = f" of {series.argument}" if series.argument.startswith("inputs") else ""
    return replace(series, names=[f"column {n}{owner}" for n in range(series.width)])


def _with_padding(series: InputSeries) -> InputSeries:
    shown = lengths_shown(series.values) if series.real.all() else None
    return series if shown is None else replace(series, lengths=shown, unmasked=True)


def _candidates(exam: Exam, argument: str | None) -> list[str]:
    """Numbers that the model reads, then tokens, then the rest. Masks and states are left out."""
    tensors = exam.trials.tensors
    if argument:
        return [f"inputs[{argument!r}]"]

    def rank(name: str) -> tuple[bool, int, bool]:
        given = tensors[name]
        unread = given.is_floating_point() and name not in exam.input_gradients
        return unread, -min(given.dim(), 3), not given.is_floating_point()

    def is_data(given: Tensor) -> bool:
        return bool(given.any()) and not is_mask(given) and not _is_initial_state(given, exam)

    names = [name for name, x in tensors.items() if x.dim() and (len(tensors) == 1 or is_data(x))]
    return sorted(names, key=rank)


def _aligned(exam: Exam, argument: str | None) -> InputSeries | None:
    """An argument with the first layer's rows, and if possible its steps."""
    if not exam.tracks:
        return None
    track = exam.tracks[0]
    for find, name in product((_same_steps, _same_rows), _candidates(exam, argument)):
        if axes := (0, 1) if name in exam.trials.packed else find(name, exam):
            series = _series(exam, name, axes)
            if series.rows == track.rows and _has_steps_of(track, series.steps):
                lengths = _in_order_given(track.lengths, series, exam)
                return replace(series, steps=track.steps, lengths=lengths)
            return series
    return None


def _in_order_given(lengths: Tensor, series: InputSeries, exam: Exam) -> Tensor:
    """The layer's lengths, in the argument's order of rows. A model may sort its rows to pack."""
    if (lengths == lengths[0]).all() or (lengths.diff() > 0).any():
        return lengths
    others = [*exam.trials.tensors.values(), lengths_shown(series.values)]
    fitting = (x.cpu().long() for x in others if x is not None and x.shape == lengths.shape)
    return next((x for x in fitting if x.sort(descending=True).values.equal(lengths)), lengths)


def _has_steps_of(track: LayerPass, steps: int) -> bool:
    return steps == track.steps or (track.scan.lengths is not None and steps > track.steps)


def _same_steps(name: str, exam: Exam) -> Axes | None:
    given, track = exam.trials.tensors[name], exam.tracks[0]
    fitting = [
        (time, batch)
        for time, batch in permutations(range(min(given.dim(), 3)), 2)
        if given.shape[batch] == track.rows and _has_steps_of(track, given.shape[time])
    ]
    fitting.sort(key=max)
    if not fitting:
        return (0, None) if track.rows == 1 and len(given) == track.steps else None
    if fitting[:2] != [(0, 1), (1, 0)]:
        return fitting[0]
    # There are as many rows as steps.
    if given.shape == track.x.shape and torch.equal(given.transpose(0, 1), track.x):
        return 1, 0
    likely, other = fitting[1::-1] if track.batch_first else fitting[:2]
    return other if keeps_apart(exam.trials, _series(exam, name, other), 1) else likely


def _same_rows(name: str, exam: Exam) -> Axes | None:
    """For a layer that takes other steps than the input has: after a stride, or to forecast."""
    given, rows = exam.trials.tensors[name], exam.tracks[0].rows
    if given.dim() < 3 or rows not in given.shape[:2]:
        return None
    batch = given.shape.index(rows)
    # Where channels are folded into the batch, their number of rows may equal the steps by chance.
    return None if batch and rows == exam.tracks[0].steps else _with_time_axis(given, batch, exam)


def _with_time_axis(given: Tensor, batch: int, exam: Exam) -> Axes:
    if given.dim() != 3:
        return 1 - batch, batch
    width = exam.first_width or (exam.tracks[0].x.shape[2] if exam.tracks else 0)
    channels_first = given.shape[1 - batch] == width < given.shape[2]
    return 2 if channels_first else 1 - batch, batch


def _found_by_trial(exam: Exam, argument: str | None) -> InputSeries | None:
    """Where no layer has the input's rows, the examples lie on the axis that the model keeps apart.

    That is so in a loop over plain layers, and where chunks or channels are folded into the batch.
    """
    names = _candidates(exam, argument)
    if not names:
        return None
    name, given = names[0], exam.trials.tensors[names[0]]
    alone = _series(exam, name, (0, None))
    if given.dim() == 1:
        return alone
    options = [_series(exam, name, _with_time_axis(given, batch, exam)) for batch in (0, 1)]
    for series in options:
        if series.rows > 1 and keeps_apart(exam.trials, series, 1):
            return series
    # An axis of one is a batch of one, unless it is the channel of (batch, channel, time).
    single = [series for series in options if series.rows == 1]
    if single and (len(given) == 1 or options[0].axes[0] != 2):
        return single[0]
    # No axis is kept apart: this is one sequence, or the model mixes its examples.
    count = len(given)
    if exam.tracks:
        is_batch = any(track.steps == count or track.rows % count == 0 for track in exam.tracks)
    else:
        is_batch = given.dim() > 2 or not given.is_floating_point()
    return options[0] if is_batch else alone


def _axes_beside(
    given: Tensor, main: InputSeries, exam: Exam, target: Tensor | None
) -> Axes | None:
    if not given.dim() or not given.numel():
        return None
    if main.axes[1] is None:
        return (0, None) if len(given) == main.steps else None
    batches = [axis for axis, size in enumerate(given.shape[:2]) if size == main.rows]
    if not batches:
        return None
    batch = main.axes[1] if main.axes[1] in batches else batches[0]
    if given.dim() > 2:
        return (2, 0) if main.axes == (2, 0) and batch == 0 else (1 - batch, batch)
    if given.dim() == 1:
        return None, 0
    is_sequence = (
        batch == 1
        or not given.is_floating_point()
        or given.shape[1] in (main.steps, *(track.steps for track in exam.tracks))
        or (target is not None and given.numel() == target.numel())
    )
    return (1 - batch, batch) if is_sequence else (None, 0)


def _is_initial_state(given: Tensor, exam: Exam) -> bool:
    states = (state for track in exam.tracks for state in track.scan.state)
    parts = [given, *given[:1]] if given.dim() > 2 else [given]
    return any(
        part.shape == state.shape and part.device == state.device and torch.equal(part, state)
        for state, part in product(states, parts)
    )
