"""The forecaster's linear baseline."""

import torch
from torch import Tensor, nn

from gatewise.estimator.linear import side_by_side, start_at_zero
from gatewise.tasks.forecast.calendar import count_codes
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.training.features import Inputs
from gatewise.tasks.forecast.training.network import finished
from gatewise.tasks.shared.training.channels import Channels

# The weights that all steps ahead share are few and large, so they learn this much faster.
SHARED_PACE = 8


class LinearForecast(nn.Module):
    """Each step ahead is linear in the whole window, and in what is known of that step."""

    def __init__(self, pipeline: ForecastPipeline) -> None:
        super().__init__()
        columns, layout = pipeline.columns, pipeline.layout
        self.counts = columns.counts
        self.history = Channels(2 + columns.numbers, columns.category_sizes)
        self.known = Channels(*pipeline.known_shape)
        size = layout.segments * layout.segment * self.history.output_size
        self.behind = nn.Linear(size, layout.reach)
        self.scale = start_at_zero(self.behind, size)
        ahead = pipeline.references + self.known.output_size + len(columns.events)
        self.ahead = nn.Parameter(torch.zeros(layout.reach, ahead))
        self.shared = nn.Parameter(torch.zeros(ahead))
        self.calendar = nn.Parameter(torch.zeros(count_codes(columns.calendar) + 1))
        self.spreads = nn.Parameter(torch.zeros(layout.reach, pipeline.outputs - 1))

    def forward(self, **named: Tensor) -> Tensor:
        inputs = Inputs(**named)
        known = None if inputs.known is None else self.known(inputs.known)
        ahead = side_by_side([inputs.references, known, inputs.events_ahead])
        forecast = self.behind(self.scale * self.history(inputs.history).flatten(1))
        forecast = forecast + ((self.ahead + SHARED_PACE * self.shared) * ahead).sum(dim=-1)
        if inputs.calendar_ahead is not None:
            forecast = forecast + self.calendar[inputs.calendar_ahead.long()].sum(dim=-1)
        spreads = self.spreads.expand(len(forecast), -1, -1)
        raw = torch.cat([forecast[..., None], spreads], dim=-1)[:, None]
        return finished(raw, inputs, self.counts)
