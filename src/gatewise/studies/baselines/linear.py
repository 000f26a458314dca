"""Linear models that take each task's inputs and give its outputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gatewise.pipelines.forecast import ForecastPipeline
from gatewise.pipelines.forecast.calendar import count_codes
from gatewise.pipelines.forecast.references import count_references
from gatewise.pipelines.sensors import Signals
from gatewise.studies.baselines.transformer import last_steps, real_steps
from gatewise.tasks.channels import Channels
from gatewise.tasks.forecast.features import Inputs
from gatewise.tasks.forecast.network import with_spreads

WORDS_READ, SAMPLES_READ, BINS = 5, 31, 32
# The weights that all steps ahead share are few and large, so they learn this much faster.
SHARED_PACE = 8


class Filter(nn.Module):
    """A linear map of the latest `taps` steps, or of those around each. Called as `Stack` is."""

    def __init__(
        self, input_size: int, output_size: int, centred: bool = False, taps: int = WORDS_READ
    ) -> None:
        super().__init__()
        self.output_size, self.centred, self.behind = output_size, centred, taps - 1
        self.weights = nn.Conv1d(input_size, output_size, taps, padding=taps // 2 * centred)

    def forward(
        self, x: Tensor, state: Any = None, lengths: Tensor | None = None, resets: None = None
    ) -> tuple[Tensor, Tensor]:
        x = torch.where(real_steps(x, lengths)[..., None], x, 0)
        if not self.centred:
            x = torch.cat([last_steps(x[:, :0], self.behind) if state is None else state, x], dim=1)
        return self.weights(x.transpose(1, 2)).transpose(1, 2), last_steps(x, self.behind)


class LinearSensors(nn.Module):
    """For each step, a filter. For a sequence, a linear map of its means over equal stretches."""

    def __init__(self, signals: Signals, outputs: int, with_spread: bool) -> None:
        super().__init__()
        preparation, self.with_spread = signals.preparation, with_spread
        self.prepared, self.per_step = preparation.width, signals.framing.per_step
        self.channels = Channels(len(preparation.numeric), preparation.category_sizes)
        size = signals.framing.segment * (self.channels.output_size + signals.derived)
        size += len(signals.event_scales)
        self.head = (
            Filter(size, outputs, taps=SAMPLES_READ)
            if self.per_step
            else nn.Linear(BINS * size, outputs)
        )
        self.scale = _start_at_zero(self.head, size * (SAMPLES_READ if self.per_step else BINS))

    def forward(
        self,
        x: Tensor,
        lengths: Tensor,
        events: Tensor | None = None,
        resets: Tensor | None = None,
        state: Any = None,
    ) -> tuple[Tensor, Any]:
        x = torch.cat([self.channels(x[..., : self.prepared]), x[..., self.prepared :]], dim=-1)
        x = self.scale * _joined([x.flatten(2), events])
        if self.per_step:
            output, state = self.head(x, state, lengths)
        else:
            output = self.head(_binned(x, lengths).flatten(1))
        if self.with_spread:
            output = torch.stack([output[..., 0], functional.softplus(output[..., 1])], dim=-1)
        return output, state


class LinearForecast(nn.Module):
    """Each step ahead is linear in the whole window, and in what is known of that step."""

    def __init__(self, pipeline: ForecastPipeline) -> None:
        super().__init__()
        columns, layout = pipeline.columns, pipeline.layout
        self.history = Channels(2 + columns.numbers, columns.category_sizes)
        self.known = Channels(*pipeline.known_shape)
        size = layout.segments * layout.segment * self.history.output_size
        self.behind = nn.Linear(size, layout.reach)
        self.scale = _start_at_zero(self.behind, size)
        ahead = count_references(layout) + self.known.output_size + len(columns.events)
        self.ahead = nn.Parameter(torch.zeros(layout.reach, ahead))
        self.shared = nn.Parameter(torch.zeros(ahead))
        self.calendar = nn.Parameter(torch.zeros(count_codes(columns.calendar) + 1))
        self.spreads = nn.Parameter(torch.zeros(layout.reach, pipeline.outputs - 1))

    def forward(self, **named: Tensor) -> Tensor:
        inputs = Inputs(**named)
        known = None if inputs.known is None else self.known(inputs.known)
        ahead = _joined([inputs.references, known, inputs.events_ahead])
        forecast = self.behind(self.scale * self.history(inputs.history).flatten(1))
        forecast = forecast + ((self.ahead + SHARED_PACE * self.shared) * ahead).sum(dim=-1)
        if inputs.calendar_ahead is not None:
            forecast = forecast + self.calendar[inputs.calendar_ahead.long()].sum(dim=-1)
        spreads = self.spreads.expand(len(forecast), -1, -1)
        return with_spreads(torch.cat([forecast[..., None], spreads], dim=-1))[:, None]


def _start_at_zero(layer: nn.Module, inputs: int) -> float:
    """Also gives a scale for the inputs, or Adam's steps would grow with their number."""
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return min(1.0, 8 * inputs**-0.5)


def _joined(parts: Sequence[Tensor | None]) -> Tensor:
    return torch.cat([part for part in parts if part is not None], dim=-1)


def _binned(x: Tensor, lengths: Tensor) -> Tensor:
    """(batch, BINS, n). In a sequence with fewer steps than that, neighbouring bins share one."""
    edges = torch.arange(BINS + 1, device=x.device)[:, None] * lengths[:, None, None] / BINS
    steps = torch.arange(x.shape[1], device=x.device)
    inside = (steps >= edges[:, :-1].floor()) & (steps < edges[:, 1:].ceil())
    return inside / inside.sum(dim=2, keepdim=True).clamp(min=1) @ x
