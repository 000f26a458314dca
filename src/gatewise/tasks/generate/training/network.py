"""The generator's network."""

from typing import Any

import torch
from torch import Tensor, nn

from gatewise.estimator.layers import MakeStack
from gatewise.estimator.memory import StateLayout, at_first_step, has_own_start
from gatewise.tasks.generate.settings import GenerateModel


class LanguageModel(nn.Module):
    """At each token, the logits of the next one.

    Each layer's output is normalised, and the head sees the sum of them. A plain stack takes far
    longer to learn, as the latest token is blurred on its way up.
    """

    def __init__(self, vocabulary: int, model: GenerateModel, stack: MakeStack) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, model.embedding)
        inputs = (model.embedding, *model.hidden[:-1])
        self.layers = nn.ModuleList(
            stack(size, events=0, hidden=width)
            for size, width in zip(inputs, model.hidden, strict=True)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in model.hidden)
        self.dropout = nn.Dropout(model.dropout)
        self.head = nn.Linear(model.hidden[-1], vocabulary)
        self.has_own_start = has_own_start(self)
        with torch.no_grad():
            self.state_layout = StateLayout(self(torch.zeros(1, 1, dtype=torch.long))[1])

    def forward(
        self, tokens: Tensor, state: Any = None, memory: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        """tokens: (batch, steps). Gives logits of (batch, steps, vocabulary), and the state.

        A pipeline has only arrays, so it passes the state as `memory`, a row of numbers that starts
        as zeros. Each row of the output is then the logits, flattened, and the new memory.
        """
        if memory is None:
            return self._read(tokens, state, None)
        resets = None
        if self.has_own_start:
            # `WithMemory` marks a fresh row with a flag. Here zeros do, as the memory's width is
            # fixed in saved models, in their exports and in their streams' states.
            resets = at_first_step(memory.abs().sum(1, keepdim=True) == 0, tokens.shape[1])
        logits, state = self._read(tokens, self.state_layout.unpack(memory), resets)
        return torch.cat([logits.flatten(1), self.state_layout.pack(state)], dim=1), state

    def _read(self, tokens: Tensor, state: Any, resets: Tensor | None) -> tuple[Tensor, Any]:
        x, finals = self.embedding(tokens), []
        for depth, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            outputs, final = layer(x, state and state[depth], resets=resets)
            outputs = self.dropout(norm(outputs))
            x = x + outputs if depth and x.shape[2] == outputs.shape[2] else outputs
            finals.append(final)
        return self.head(x), tuple(finals)
