"""Three ways from a window to a forecast.

Each gives (batch, reach, outputs): the forecast, then the raw spreads of its intervals.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from gatewise.estimator.layers import MakeStack
from gatewise.nn import Pool
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.settings import ForecastModel
from gatewise.tasks.forecast.training.features import Features, Inputs, if_present
from gatewise.train.dropout import Dropout

DEFAULT_WARM_UP = 24
# In steps ahead. The skip path has one set of weights that fades at each of these rates.
HALF_LIVES = (1.5, 12.0, math.inf)


def fading_over(reach: int) -> Tensor:
    """(reach, half-lives): how much of each set of the skip path's weights is left at each step."""
    return 0.5 ** (torch.arange(reach)[:, None] / torch.tensor(HALF_LIVES))


class Head(nn.Module):
    """The encoder that every head starts from."""

    def __init__(self, pipeline: ForecastPipeline, model: ForecastModel, stack: MakeStack) -> None:
        super().__init__()
        self.width, self.reach = model.hidden[0], pipeline.layout.reach
        self.outputs = pipeline.outputs
        self.features = Features(pipeline, self.width)
        self.encoder = stack(self.width)
        self.dropout = Dropout(model.dropout)

    def encode(self, inputs: Inputs, state: Any = None) -> tuple[Tensor, Any]:
        steps = self.dropout(self.features.behind(inputs))
        return self.encoder(steps, state, inputs.lengths, inputs.resets, if_present(inputs.events))


class Decoder(Head):
    """A second recurrent stack walks the forecast period, starting from the encoder's state.

    At each step it sets the weights of the references and adds a correction of its own. A long
    horizon is walked several steps at a time.
    """

    def __init__(self, pipeline: ForecastPipeline, model: ForecastModel, stack: MakeStack) -> None:
        super().__init__(pipeline, model, stack)
        self.stride = math.ceil(self.reach / pipeline.layout.most_decoder_steps)
        self.steps = math.ceil(self.reach / self.stride)
        references, self.anchored = pipeline.references, pipeline.layout.anchored
        ahead_size = references + self.features.ahead_size + bool(pipeline.layout.smoother)
        self.project = nn.Linear(self.stride * ahead_size, self.width)
        self.position = nn.Parameter(torch.zeros(self.steps, self.width))
        self.decoder = stack(self.width)
        self.mix = nn.Linear(self.decoder.output_size + self.width, self.width)
        self.output = nn.Linear(self.width, self.stride * (references + self.outputs))
        self.fading: Tensor
        self.register_buffer("fading", fading_over(self.reach), persistent=False)
        self.skip = nn.Parameter(torch.zeros(len(HALF_LIVES) * references))
        self.overview = nn.Linear(self.width, self.width)
        # Training then starts from the skip path's forecast alone.
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.decode(inputs, self.encode(inputs)[1])

    def decode(self, inputs: Inputs, state: Any) -> Tensor:
        assert inputs.references is not None
        deviation = [each.log() for each in if_present(inputs.deviation)]
        ahead = torch.cat([inputs.references, *deviation, *self.features.ahead(inputs)], dim=-1)
        projected = self.project(self._grouped(ahead).flatten(2)) + self.position
        steps = self.features.activate(projected, inputs)
        # The morning's load already depends on how hot the afternoon will be.
        steps = steps + self.overview(steps.mean(dim=1, keepdim=True))
        events = [self._grouped(events).mean(dim=2) for events in if_present(inputs.events_ahead)]
        decoded, _ = self.decoder(steps, state, extra=tuple(events))
        mixed = nn.functional.silu(self.mix(self.dropout(torch.cat([decoded, steps], dim=-1))))
        raw = self.output(mixed).unflatten(2, (self.stride, -1)).flatten(1, 2)[:, : self.reach]
        skip = self.fading @ self.skip.view(len(HALF_LIVES), -1)
        weights = skip + raw[..., self.outputs :] / skip.shape[1] ** 0.5
        forecast = raw[..., :1] + (weights * inputs.references).sum(dim=-1, keepdim=True)
        if self.anchored and inputs.deviation is not None:
            # On a smooth trend, a small slip in the window's units is many times a step's change.
            smoothed = inputs.references[..., -1:]
            forecast = smoothed + inputs.deviation.clamp(max=1) * (forecast - smoothed)
        return torch.cat([forecast, raw[..., 1 : self.outputs]], dim=-1)

    def _grouped(self, values: Tensor) -> Tensor:
        """(batch, reach, n) as (batch, decoder steps, stride, n)."""
        if spare := self.steps * self.stride - self.reach:
            values = nn.functional.pad(values, (0, 0, 0, spare))
        return values.unflatten(1, (self.steps, self.stride))


class Pooled(Head):
    """The encoder's outputs are pooled into one vector, and a linear layer gives every step."""

    def __init__(self, pipeline: ForecastPipeline, model: ForecastModel, stack: MakeStack) -> None:
        super().__init__(pipeline, model, stack)
        self.pool = Pool(model.head, self.encoder.output_size, batch_first=True)
        self.output = nn.Linear(self.encoder.output_size, self.reach * self.outputs)
        size = self.features.ahead_size
        self.known_effect = nn.Linear(size, self.outputs) if size else None

    def forward(self, inputs: Inputs) -> Tensor:
        pooled = self.dropout(self.pool(self.encode(inputs)[0]))
        outputs = self.output(pooled).unflatten(1, (self.reach, self.outputs))
        if self.known_effect is None:
            return outputs
        return outputs + self.known_effect(torch.cat(self.features.ahead(inputs), dim=-1))


class Recursive(Head):
    """Forecasts one step, reads that forecast as if it had been observed, and goes on."""

    def __init__(self, pipeline: ForecastPipeline, model: ForecastModel, stack: MakeStack) -> None:
        super().__init__(pipeline, model, stack)
        self.reset_every, self.warm_up = model.reset_every, model.warm_up or DEFAULT_WARM_UP
        self.output = nn.Sequential(
            nn.Linear(self.encoder.output_size + self.features.ahead_size, self.width),
            nn.SiLU(),
            nn.Linear(self.width, self.outputs),
        )

    def forward(self, inputs: Inputs) -> Tensor:
        read = [self.features.behind(inputs), *if_present(inputs.events)]
        encoded, state = self.encoder(read[0], resets=inputs.resets, extra=tuple(read[1:]))
        ahead = self.features.ahead(inputs)
        value, outputs = inputs.history[:, -1:, 0, :1], []
        for step in range(self.reach):
            now = slice(step, step + 1)
            context = [self.dropout(encoded[:, -1:]), *(part[:, now] for part in ahead)]
            raw = self.output(torch.cat(context, dim=-1))
            value = value + raw[..., :1]
            outputs.append(torch.cat([value, raw[..., 1:]], dim=-1))
            if step + 1 == self.reach:
                break
            new = self._as_observed(value, inputs, now)
            if self.reset_every:
                pairs = zip(read, new, strict=True)
                read = [torch.cat(pair, dim=1)[:, -self.warm_up :] for pair in pairs]
                if (step + 1) % self.reset_every == 0:
                    new, state = read, None
            encoded, state = self.encoder(new[0], state, extra=tuple(new[1:]))
        return torch.cat(outputs, dim=1)

    def _as_observed(self, value: Tensor, inputs: Inputs, now: slice) -> list[Tensor]:
        """The encoder's input for a step whose target was forecast as `value`, then its events."""
        known = [each[:, now] for each in if_present(inputs.known)]
        events = [each[:, now] for each in if_present(inputs.events_ahead)]
        row = torch.cat([value, torch.ones_like(value), *known], dim=-1)[:, :, None]
        calendar = None if inputs.calendar_ahead is None else inputs.calendar_ahead[:, now]
        return [self.features.behind(inputs._replace(history=row, calendar=calendar)), *events]
