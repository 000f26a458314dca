"""The two kinds of forecasting network, and their loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gatewise.estimator.layers import MakeStack
from gatewise.estimator.memory import StateLayout
from gatewise.tasks.forecast.intervals import coverages
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.settings import ForecastModel
from gatewise.tasks.forecast.training.features import Inputs
from gatewise.tasks.forecast.training.heads import Decoder, Head, Pooled, Recursive

HEADS: dict[str, type[Head]] = {"decoder": Decoder, "recursive": Recursive}
POINT_LOSSES = {
    "mae": torch.abs,
    "mse": torch.square,
    "huber": lambda error: functional.huber_loss(error, torch.zeros_like(error), reduction="none"),
}
# A count's forecast bends away from zero below about 1 / this, in units of its window's mean.
SHARPNESS = 10
# With no word from the network, an interval reaches 1.28 of the smoother's deviations each way.
DEVIATIONS = 4.1


class Windowed(nn.Module):
    """Reads each window from a blank state. Gives (batch, members, reach, outputs).

    The members learn side by side, each from its own error, and the pipeline averages them.
    """

    def __init__(self, pipeline: ForecastPipeline, model: ForecastModel, stack: MakeStack) -> None:
        super().__init__()
        self.counts = pipeline.columns.counts
        head = HEADS.get(model.head, Pooled)
        self.members = nn.ModuleList(head(pipeline, model, stack) for _ in range(model.members))

    def forward(self, **named: Tensor) -> Tensor:
        inputs = Inputs(**named)
        raw = torch.stack([member(inputs) for member in self.members], dim=1)
        return finished(raw, inputs, self.counts)


class Stateful(nn.Module):
    """Goes on from `memory`, the encoder's state as one row of numbers.

    It gives each row's forecast and new memory side by side in one tensor, and the memory again
    for the trainer, which hands it to the next batch as `state`.
    """

    def __init__(self, pipeline: ForecastPipeline, model: ForecastModel, stack: MakeStack) -> None:
        super().__init__()
        self.counts = pipeline.columns.counts
        self.head = Decoder(pipeline, model, stack)
        events = len(pipeline.columns.events)
        with torch.no_grad():
            extra = (torch.zeros(1, 1, events),) if events else ()
            _, state = self.head.encoder(torch.zeros(1, 1, self.head.width), extra=extra)
        self.state_layout = StateLayout(state)

    def forward(
        self, memory: Tensor, state: Tensor | None = None, **named: Tensor
    ) -> tuple[Tensor, Tensor]:
        inputs = Inputs(**named)
        start = self.state_layout.unpack(memory if state is None else state)
        _, layers = self.head.encode(inputs, start)
        outputs = finished(self.head.decode(inputs, layers)[:, None], inputs, self.counts)
        memory = self.state_layout.pack(layers)
        return torch.cat([outputs.flatten(1), memory], dim=1), memory


def finished(raw: Tensor, inputs: Inputs, counts: bool) -> Tensor:
    """Make a count's forecast positive, and the spreads too, each wider than the one inside it."""
    forecast = raw[..., :1]
    if counts:
        forecast = functional.softplus(SHARPNESS * forecast) / SHARPNESS + 1e-4
    if raw.shape[-1] == 1:
        return forecast
    spreads = functional.softplus(raw[..., 1:] - 1).unflatten(-1, (2, -1)).cumsum(dim=-1)
    spreads = spreads.flatten(-2)
    if inputs.deviation is not None:
        spreads = spreads * DEVIATIONS * inputs.deviation[:, None]
    return torch.cat([forecast, spreads], dim=-1)


def forecast_loss(output: Tensor, target: Tensor, pipeline: ForecastPipeline, kind: str) -> Tensor:
    """(batch, reach): the forecast's loss, plus the pinball loss of the intervals around it."""
    if pipeline.stateful:
        output = output[:, : -pipeline.memory_size].unflatten(1, (1, -1, pipeline.outputs))
    if kind == "poisson":
        target = target.clamp(min=0)  # an update may bring a negative one, which has no log
    error = target[:, None] - output[..., 0]
    if kind == "poisson":
        losses = (
            torch.xlogy(target, target)[:, None] - target[:, None] * output[..., 0].log() - error
        )
    else:
        losses = POINT_LOSSES[kind](error)
    if intervals := coverages(pipeline.quantiles):
        # The intervals follow the forecast and must not pull on it.
        sides = error.new_tensor([-1, 1]).repeat_interleave(len(intervals))
        beyond = error.detach()[..., None] * sides - output[..., 1:]
        level = (1 + error.new_tensor(intervals * 2)) / 2
        losses = losses + torch.maximum(level * beyond, (level - 1) * beyond).mean(dim=-1)
    return losses.mean(dim=1)
