"""More models in other people's styles. No rule or threshold is set on these."""

import math
from collections import namedtuple

import torch
import torch.nn.functional as F
from doctor_styles import WORDS, H, Style, padded, run_packed, smooth, text
from torch import nn


class ShiftingModel(Style):
    """A language model that is given whole sentences, shifts them itself, and attends backwards."""

    mistakes = ("centred", "bidirectional")

    def build(self):
        both = self.fault == "bidirectional"
        self.embed, self.rnn = nn.Embedding(WORDS, H), self.lstm(H, bidirectional=both)
        self.attend = nn.MultiheadAttention(H * (1 + both), 2, batch_first=True)
        self.head = nn.Linear(H * (1 + both), WORDS)

    def forward(self, tokens):
        x = self.rnn(self.embed(tokens[:, :-1]))[0]
        later = torch.ones(x.shape[1], x.shape[1]).triu(1).bool()
        mask = None if self.fault == "centred" else later
        return self.head(x + self.attend(x, x, x, attn_mask=mask)[0])

    def batch(self, rows, steps):
        tokens = text(rows, steps + 1)
        return tokens, tokens[:, 1:]

    def loss(self, output, target):
        return F.cross_entropy(output.transpose(1, 2), target)


class Captioner(Style):
    """Image features start a loop over `LSTMCell`, which embeds one word at a time."""

    mistakes = ("unshifted",)

    def build(self):
        self.start, self.embed = nn.Linear(12, H), nn.Embedding(WORDS, H)
        self.cell, self.head = nn.LSTMCell(H, H), nn.Linear(H, WORDS)

    def forward(self, features, words):
        state, outputs = (self.start(features).tanh(), features.new_zeros(len(words), H)), []
        for word in words.t():
            state = self.cell(self.embed(word), state)
            outputs.append(self.head(state[0]))
        return torch.stack(outputs, dim=1)

    def batch(self, rows, steps):
        words = text(rows, steps + 1)
        wanted = words[:, :-1] if self.fault == "unshifted" else words[:, 1:]
        return (torch.randn(rows, 12).relu(), words[:, :-1]), wanted

    def loss(self, output, target):
        return F.cross_entropy(output.reshape(-1, WORDS), target.reshape(-1))

    def columns(self, inputs):
        return [inputs[0]]


class TimeFirstForecaster(Style):
    """An encoder-decoder, time first, that is fed its own forecasts."""

    mistakes = ("overlap", "view")

    def build(self):
        self.encoder, self.decoder, self.head = nn.LSTM(3, H), nn.LSTM(1, H), nn.Linear(H, 1)

    def forward(self, x):
        x = x.reshape(x.shape[1], len(x), 3).transpose(0, 1) if self.fault == "view" else x
        state, outputs = self.encoder(x)[1], [x[-1:, :, :1]]
        for _ in range(5):
            output, state = self.decoder(outputs[-1], state)
            outputs.append(self.head(output))
        return torch.cat(outputs[1:])

    def batch(self, rows, steps):
        x = smooth(rows, steps + 5, 3).transpose(0, 1)
        x[3:, :, 0] = (x[3:, :, 0] + x[:-3, :, 1]) / 1.4
        start = steps - (self.fault == "overlap")
        return x[:steps].clone(), x[start : start + 5, :, :1]

    def columns(self, inputs):
        return [inputs[..., 2]]


Trajectory = namedtuple("Trajectory", "states actions")


class TwinCritics(Style):
    """Two recurrent critics, with a value at each step of a trajectory."""

    mistakes = ("batch_first",)

    def build(self):
        self.critics = nn.ModuleList(self.lstm(5, nn.GRU) for _ in range(2))
        self.heads = nn.ModuleList(nn.Linear(H, 1) for _ in range(2))

    def forward(self, trajectory):
        x = torch.cat(trajectory, dim=2)
        return [head(rnn(x)[0]) for rnn, head in zip(self.critics, self.heads, strict=True)]

    def batch(self, rows, steps):
        states, actions = smooth(rows, steps, 3), torch.randn(rows, steps, 2).tanh()
        return (Trajectory(states, actions),), (states[..., :1] * actions[..., :1]).tanh()

    def loss(self, output, target):
        return sum(F.mse_loss(each, target) for each in output)

    def columns(self, inputs):
        return [inputs[0].states[..., 1], inputs[0].actions[..., 1]]


class Separator(Style):
    """Splits a mixture of (batch, 1, samples) into two sources, with a dual-path block."""

    mistakes = ("view",)

    def build(self):
        self.encode, self.decode = nn.Conv1d(1, 6, 2, 2), nn.Linear(6, 2)
        self.norm, self.masks = nn.GroupNorm(1, 6), nn.Linear(2 * H, 12)
        self.within = self.lstm(6, nn.GRU, bidirectional=True)
        self.across = self.lstm(2 * H, nn.GRU, bidirectional=True)

    def forward(self, mixture):
        code, rows = self.encode(mixture), len(mixture)
        x = self.within(self.norm(code).mT.reshape(-1, 4, 6))[0].view(rows, -1, 4, 2 * H)
        x = x.permute(2, 0, 1, 3) if self.fault == "view" else x.transpose(1, 2)
        x = self.across(x.reshape(4 * rows, -1, 2 * H))[0].view(rows, 4, -1, 2 * H)
        masks = self.masks(x.transpose(1, 2)).view(rows, -1, 2, 6).sigmoid().transpose(1, 2)
        return self.decode(masks * code.mT[:, None]).flatten(2)

    def batch(self, rows, steps):
        pitch = torch.tensor([[0.15], [1.1]]) * (1 + torch.rand(rows, 2, 1) / 4)
        sources = (pitch * torch.arange(2 * steps)).sin() / 2
        return sources.sum(1, keepdim=True), sources

    def columns(self, inputs):
        return [inputs]


class OwnCell(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.gates, self.norm = nn.Linear(inputs + H, 4 * H), nn.LayerNorm(H)

    def forward(self, x, h, c):
        i, f, g, o = self.gates(torch.cat([x, h], dim=1)).chunk(4, dim=1)
        c = (f + 1).sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * self.norm(c).tanh(), c


class OwnCells(Style):
    """Two hand-written cells, one above the other, that classify tokens."""

    mistakes = ("unmasked",)
    loss = staticmethod(F.cross_entropy)

    def build(self):
        self.embed, self.head = nn.Embedding(WORDS, 8), nn.Linear(H, 2)
        self.lower, self.upper = OwnCell(8), OwnCell(H)

    def forward(self, tokens):
        lower = upper = (torch.zeros(len(tokens), H),) * 2
        outputs = []
        for x in self.embed(tokens).unbind(1):
            lower = self.lower(x, *lower)
            upper = self.upper(lower[0], *upper)
            outputs.append(upper[0])
        last = -1 if self.fault == "unmasked" else (tokens > 0).sum(1) - 1
        return self.head(torch.stack(outputs, dim=1)[torch.arange(len(tokens)), last])

    def batch(self, rows, steps):
        tokens, lengths = padded(text(rows, steps))
        return tokens, tokens[range(rows), lengths - 2] % 2


class Catchment(Style):
    """Takes the whole batch as a dict, target included, and repeats its static inputs."""

    mistakes = ("answer", "batch_first")
    takes_a_dict = True

    def build(self):
        self.static, self.rnn, self.head = nn.Linear(3, 2), self.lstm(5), nn.Linear(H, 1)

    def forward(self, data):
        dynamic = torch.cat(list(data["forcing"].values()), dim=2)
        static = self.static(data["attributes"])[:, None].repeat(1, dynamic.shape[1], 1)
        return {"flow": self.head(self.rnn(torch.cat([dynamic, static], dim=2))[0])}

    def batch(self, rows, steps):
        rain, heat, snow = (smooth(rows, steps, 1) for _ in range(3))
        flow = (rain + rain.roll(2, 1)) / 2 - heat / 3
        forcing = {"rain": rain, "heat": heat, "snow": flow * 3 if self.fault == "answer" else snow}
        return {"flow": flow.clone(), "forcing": forcing, "attributes": torch.randn(rows, 3)}, flow

    def loss(self, output, target):
        return F.mse_loss(output["flow"][:, -1], target[:, -1])

    def columns(self, inputs):
        return [inputs["forcing"]["heat"], inputs["attributes"][:, 2]]


class Siamese(Style):
    """One LSTM reads two padded sentences."""

    mistakes = ("unpacked",)
    loss = staticmethod(F.binary_cross_entropy_with_logits)

    def build(self):
        self.embed, self.rnn, self.head = nn.Embedding(WORDS, 8), self.lstm(8), nn.Linear(H, 1)

    def encode(self, tokens):
        x, packs = self.embed(tokens), self.fault != "unpacked"
        return (run_packed(self.rnn, x, (tokens > 0).sum(1)) if packs else self.rnn(x))[1][0][0]

    def forward(self, left, right):
        return self.head((self.encode(left) - self.encode(right)).abs())[:, 0]

    def batch(self, rows, steps):
        left, other = padded(text(rows, steps))[0], padded(text(rows, steps))[0]
        same = torch.rand(rows) < 0.5
        return (left, left.where(same[:, None], other)), same.float()


class Documents(Style):
    """One GRU reads the words of each sentence, and another reads the sentences."""

    mistakes = ("batch softmax",)
    loss = staticmethod(F.cross_entropy)

    def build(self):
        self.embed, self.score, self.head = nn.Embedding(WORDS, 8), nn.Linear(H, 1), nn.Linear(H, 2)
        self.words, self.sentences = self.lstm(8, nn.GRU), self.lstm(H, nn.GRU)

    def forward(self, tokens):
        x = self.words(self.embed(tokens.flatten(0, 1)))[1][0].view(*tokens.shape[:2], H)
        x = self.sentences(x)[0]
        weights = self.score(x).softmax(0 if self.fault == "batch softmax" else 1)
        return self.head((weights * x).sum(1))

    def batch(self, rows, steps):
        tokens = text(rows, steps).view(rows, -1, 8)
        return tokens, tokens[:, -1, -1] % 2


class Speech(Style):
    """Padded frames, a bidirectional GRU and CTC. The output is time first."""

    mistakes = ("unpacked",)

    def build(self):
        self.rnn, self.head = self.lstm(6, nn.GRU, bidirectional=True), nn.Linear(2 * H, 5)

    def forward(self, frames, lengths):
        packs = self.fault != "unpacked"
        output = (run_packed(self.rnn, frames, lengths) if packs else self.rnn(frames))[0]
        return self.head(output).log_softmax(2).transpose(0, 1), lengths

    def batch(self, rows, steps):
        frames, lengths = padded(smooth(rows, steps, 6))
        return (frames, lengths), 1 + frames[:, (0, 4, 7), :4].argmax(2)

    def loss(self, output, target):
        return F.ctc_loss(output[0], target, output[1], torch.full((len(target),), 3))

    def columns(self, inputs):
        return [inputs[0][..., 5]]


class Handwriting(Style):
    """Predicts the next pen move as a mixture of Gaussians."""

    mistakes = ("bidirectional", "unshifted", "batch_first")

    def build(self):
        both = self.fault == "bidirectional"
        self.rnn = self.lstm(2, bidirectional=both)
        self.head = nn.Linear(H * (1 + both), 3 * 4)

    def forward(self, moves):
        x = self.head(self.rnn(moves)[0]).unflatten(2, (3, 4))
        return x[..., 0].log_softmax(2), x[..., 1:3], x[..., 3].exp() + 0.05

    def batch(self, rows, steps):
        angle = torch.rand(rows, 1) * 2 * math.pi + (
            0.4 + smooth(rows, steps + 1, 1)[..., 0] / 5
        ).cumsum(1)
        moves = torch.stack([angle.cos(), angle.sin()], dim=2)
        return moves[:, :-1].clone(), moves[:, :-1] if self.fault == "unshifted" else moves[:, 1:]

    def loss(self, output, target):
        weights, means, spreads = output
        errors = (target[:, :, None] - means).square().sum(3)
        return -(weights - errors / spreads**2 / 2 - 2 * spreads.log()).logsumexp(2).mean()

    def columns(self, inputs):
        return [inputs[..., 1]]


class Unbatched(Style):
    """Three LSTMs in a row, on one sequence with no batch axis."""

    mistakes = ("answer",)

    def build(self):
        self.layers = nn.ModuleList(nn.LSTM(H if depth else 3, H) for depth in range(3))
        self.head = nn.Linear(H, 1)

    def forward(self, x):
        x = self.layers[0](x)[0]
        for layer in self.layers[1:]:
            x = x + layer(x)[0]
        return self.head(x)[:, 0]

    def batch(self, rows, steps):
        x = smooth(1, 2 * steps, 3)[0]
        y = x[:, 0] + x[:, 1].roll(1)
        if self.fault == "answer":
            x[:, 2] = y + torch.randn_like(y) / 100
        return x, y

    def columns(self, inputs):
        return [inputs[:, 1]]


STYLES = [
    *(ShiftingModel, Captioner, TimeFirstForecaster, TwinCritics, Separator, OwnCells),
    *(Catchment, Siamese, Documents, Speech, Handwriting, Unbatched),
]
