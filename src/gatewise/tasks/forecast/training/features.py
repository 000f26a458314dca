"""The network's named inputs, and the layers that turn them into features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gatewise.tasks.forecast.calendar import count_codes
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.shared.training.channels import Channels

CALENDAR_WIDTH = 8


class Inputs(NamedTuple):
    """All are batch first. A model gets only those that its data and head call for.

    Attributes:
        history: (batch, segments, segment, channels): the target, whether it was observed, and
            the covariates.
        references: (batch, reach, references): simple forecasts, such as the value a season ago.
        deviation: (batch, reach, 1): the size of the errors that the smoother expects.
        static: (batch, channels): the series' attributes.
        known: (batch, reach, channels).
        calendar, events, resets: One for each segment; with `_ahead`, for each step of the reach.
        series, target: (batch,) which series and which target each row is.
    """

    history: Tensor
    references: Tensor | None = None
    deviation: Tensor | None = None
    static: Tensor | None = None
    known: Tensor | None = None
    calendar: Tensor | None = None
    calendar_ahead: Tensor | None = None
    events: Tensor | None = None
    events_ahead: Tensor | None = None
    series: Tensor | None = None
    target: Tensor | None = None
    resets: Tensor | None = None
    lengths: Tensor | None = None


class Features(nn.Module):
    """Gives `width` features for each segment of history, and `ahead_size` for each step ahead."""

    def __init__(self, pipeline: ForecastPipeline, width: int) -> None:
        super().__init__()
        columns, affine = pipeline.columns, pipeline.columns.preparation.affine
        added = _added(columns, *columns.known.categories, *columns.past.categories)
        self.history = Channels(2 + columns.numbers, columns.category_sizes, affine, added=added)
        self.known = Channels(*pipeline.known_shape, affine, added=added)
        self.calendar = _embedding(count_codes(columns.calendar), CALENDAR_WIDTH)
        self.series = _embedding(columns.identities, width)
        self.target = _embedding(len(columns.targets) if len(columns.targets) > 1 else 0, width)
        calendar_size = CALENDAR_WIDTH * len(columns.calendar)
        segment_size = pipeline.layout.segment * self.history.output_size
        self.project = nn.Linear(segment_size + calendar_size, width)
        self.static = None
        if columns.attributes:
            added = _added(columns, *columns.attributes.preparation.categories)
            channels = Channels(*columns.static_shape, added=added)
            self.static = nn.Sequential(
                channels, nn.Linear(channels.output_size, width, bias=False)
            )
        self.ahead_size = self.known.output_size + calendar_size

    def behind(self, inputs: Inputs) -> Tensor:
        parts = [self.history(inputs.history).flatten(2), *self._dates(inputs.calendar)]
        return self.activate(self.project(torch.cat(parts, dim=-1)), inputs)

    def ahead(self, inputs: Inputs) -> list[Tensor]:
        known = [] if inputs.known is None else [self.known(inputs.known)]
        return [*known, *self._dates(inputs.calendar_ahead)]

    def activate(self, projected: Tensor, inputs: Inputs) -> Tensor:
        """Add what is particular to each row's series and target, then the nonlinearity."""
        if self.series is not None:
            projected = projected + self.series(inputs.series)[:, None]
        if self.static is not None:
            projected = projected + self.static(inputs.static)[:, None]
        if self.target is not None and inputs.target is not None:
            projected = projected + self.target(inputs.target + 1)[:, None]
        return nn.functional.silu(projected)

    def _dates(self, codes: Tensor | None) -> list[Tensor]:
        if self.calendar is None or codes is None:
            return []
        if not (self.training and codes.is_cpu):
            return [self.calendar(codes).flatten(2)]
        # The same lookup. On a CPU, its backward pass takes a third of the embedding's time.
        table = nn.functional.pad(self.calendar.weight[1:], (0, 0, 1, 0))
        return [table.index_select(0, codes.flatten()).view(*codes.shape, -1).flatten(2)]


def _added(columns: ForecastColumns, *names: str) -> list[int]:
    return [columns.added_categories.get(name, 0) for name in names]


def _embedding(count: int, width: int) -> nn.Embedding | None:
    """Codes run from 1, and 0 is "unknown". All start at zero, so an unseen code is harmless."""
    if not count:
        return None
    embedding = nn.Embedding(count + 1, width, padding_idx=0)
    nn.init.zeros_(embedding.weight)
    return embedding


def if_present(tensor: Tensor | None) -> tuple[Tensor, ...]:
    return () if tensor is None else (tensor,)
