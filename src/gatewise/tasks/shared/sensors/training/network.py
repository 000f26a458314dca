"""The network for sensor runs."""

from typing import Any

from torch import Tensor, nn

from gatewise.estimator.layers import MakeStack
from gatewise.tasks.shared.sensors.settings import SensorSettings
from gatewise.tasks.shared.sensors.signals import Signals
from gatewise.tasks.shared.training.channels import Channels
from gatewise.tasks.shared.training.pooling import pooling


class SensorNetwork(nn.Module):
    """Each segment's samples become features, which the recurrent layers read in order."""

    def __init__(
        self, signals: Signals, settings: SensorSettings, stack: MakeStack, outputs: int
    ) -> None:
        super().__init__()
        model, preparation = settings.model, signals.preparation
        self.channels = Channels(
            len(preparation.numeric),
            preparation.category_sizes,
            settings.preparation.affine,
            signals.derived,
        )
        samples = signals.framing.segment * self.channels.output_size
        self.features = nn.Linear(samples, model.hidden[0])
        self.recurrent = stack(
            model.hidden[0], events=len(signals.event_scales), bidirectional=model.bidirectional
        )
        size = self.recurrent.output_size
        self.pool: nn.Module | None = None
        if not signals.framing.per_step:
            self.pool, size = pooling(model.pool, size, model.bidirectional)
        self.dropout = nn.Dropout(model.dropout)
        self.head = nn.Linear(size, outputs)

    def forward(
        self,
        x: Tensor,
        lengths: Tensor,
        events: Tensor | None = None,
        resets: Tensor | None = None,
        state: Any = None,
    ) -> tuple[Tensor, Any]:
        """x: (batch, steps, segment, channels). Gives (batch, [steps,] outputs) and the state."""
        x = nn.functional.silu(self.features(self.channels(x).flatten(2)))
        x, state = self.recurrent(x, state, lengths, resets, () if events is None else (events,))
        if self.pool is not None:
            x = self.pool(x, lengths)
        return self.head(self.dropout(x)), state
