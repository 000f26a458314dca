"""Small models written as other people write them, on synthetic data, each with its own mistakes.

These set the rules' thresholds. Those of `doctor_scored_styles` are kept for the score.

A style's `fault` names the mistake that it makes, if any. `MISTAKES` gives each one's finding.
"""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

H, WORDS = 16, 30
MISTAKES = {
    "batch_first": "rows-mixed",
    "view": "rows-mixed",
    "unsorted": "rows-mixed",
    "batch softmax": "rows-mixed",
    "bidirectional": "target-leak",
    "centred": "target-leak",
    "unshifted": "target-leak",
    "overlap": "target-leak",
    "answer": "target-leak",
    "unpacked": "padding-leak",
    "unmasked": "padding-leak",
    "padded loss": "padding-leak",
}


def smooth(rows, steps, columns, keep=0.8):
    """Independent autoregressive series of deviation 1."""
    x = torch.randn(rows, steps, columns)
    for step in range(1, steps):
        x[:, step] = keep * x[:, step - 1] + math.sqrt(1 - keep**2) * x[:, step]
    return x


def text(rows, steps):
    """Tokens from 1 up, each one of three that can follow the last."""
    tokens = torch.randint(WORDS - 1, (rows, steps))
    for step in range(1, steps):
        tokens[:, step] = (7 * tokens[:, step - 1] + torch.randint(3, (rows,))) % (WORDS - 1)
    return tokens + 1


def padded(x):
    lengths = torch.randint(x.shape[1] // 3, x.shape[1] + 1, (len(x),))
    lengths[1] = x.shape[1]
    real = torch.arange(x.shape[1]) < lengths[:, None]
    return x * (real if x.dim() == 2 else real[..., None]), lengths


def run_packed(rnn, x, lengths):
    output, state = rnn(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(output, batch_first=True, total_length=x.shape[1])[0], state


class Style(nn.Module):
    """`batch` gives the inputs and the target. `columns` gives views of numeric input columns."""

    mistakes = ()
    takes_a_dict = False
    loss = staticmethod(F.mse_loss)

    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        self.build()

    def columns(self, inputs):
        return []

    def lstm(self, inputs, kind=nn.LSTM, **options):
        options = {"batch_first": self.fault != "batch_first", **options}
        return kind(inputs, H, **options)


class WordModel(Style):
    """A time-first language model with a carried state and a flattened output."""

    mistakes = ("bidirectional", "unshifted", "batch_first")

    def build(self):
        both, wrong = self.fault == "bidirectional", self.fault == "batch_first"
        self.embed, self.drop = nn.Embedding(WORDS, H), nn.Dropout(0.1)
        self.rnn = nn.LSTM(H, H, 2, bidirectional=both, batch_first=wrong)
        self.decode = nn.Linear(H * (1 + both), WORDS)

    def forward(self, tokens, state=None):
        output, state = self.rnn(self.drop(self.embed(tokens)), state)
        return self.decode(output).flatten(0, 1).log_softmax(1), state

    def batch(self, rows, steps):
        tokens = text(rows, steps + 1).t()
        return (tokens[:-1], None), (
            tokens[:-1] if self.fault == "unshifted" else tokens[1:]
        ).flatten()

    def loss(self, output, target):
        return F.nll_loss(output[0], target)


class Translator(Style):
    """An encoder-decoder with attention and teacher forcing."""

    mistakes = ("unshifted", "unmasked", "unpacked")

    def build(self):
        self.embed, self.out = nn.Embedding(WORDS, H), nn.Linear(2 * H, WORDS)
        self.encoder, self.decoder = self.lstm(H), self.lstm(H)

    def forward(self, source, lengths, previous):
        x = self.embed(source)
        packs = self.fault != "unpacked"
        memory, state = run_packed(self.encoder, x, lengths) if packs else self.encoder(x)
        output = self.decoder(self.embed(previous), state)[0]
        scores = output @ memory.mT
        if self.fault != "unmasked":
            scores = scores.masked_fill(source[:, None] == 0, -math.inf)
        return self.out(torch.cat([output, scores.softmax(2) @ memory], 2))

    def batch(self, rows, steps):
        source, lengths = padded(text(rows, steps))
        wanted = WORDS - source[:, :8]
        previous = wanted if self.fault == "unshifted" else F.pad(wanted[:, :-1], (1, 0), value=1)
        return {"source": source, "lengths": lengths, "previous": previous}, wanted

    def loss(self, output, target):
        return F.cross_entropy(output.flatten(0, 1), target.flatten())


class ActorCritic(Style):
    """Two LSTMs side by side, on a dict of observations."""

    mistakes = ("batch_first",)
    takes_a_dict = True

    def build(self):
        self.actor, self.critic = nn.LSTM(5, H, batch_first=True), self.lstm(5)
        self.policy, self.value = nn.Linear(H, 3), nn.Linear(H, 1)

    def forward(self, observation):
        x = torch.cat([observation["position"], observation["speed"]], dim=-1)
        return self.policy(self.actor(x)[0][:, -1]), self.value(self.critic(x)[0][:, -1])

    def batch(self, rows, steps):
        x = smooth(rows, steps, 5)
        return {"position": x[..., :3].clone(), "speed": x[..., 3:].clone()}, x[:, -3:, 0].mean(1)

    def loss(self, output, target):
        return F.cross_entropy(output[0], (target > 0).long()) + F.mse_loss(output[1][:, 0], target)

    def columns(self, inputs):
        return [inputs["position"][..., 1], inputs["speed"][..., 0]]


class DualPath(Style):
    """Audio cut into chunks: one LSTM runs within the chunks, and one across them."""

    mistakes = ("view",)

    def build(self):
        self.encode, self.decode = nn.Conv1d(1, 8, 4, 4), nn.ConvTranspose1d(8, 1, 4, 4)
        self.within, self.across = self.lstm(8, bidirectional=True), self.lstm(8)
        self.first, self.second = nn.Linear(2 * H, 8), nn.Linear(H, 8)

    def forward(self, wave):
        code = self.encode(wave[:, None])
        x = code.mT.reshape(len(wave), -1, 8, 8)
        x = x + self.first(self.within(x.flatten(0, 1))[0]).view_as(x)
        y = x.transpose(0, 2) if self.fault == "view" else x.transpose(1, 2)
        y = self.second(self.across(y.reshape(-1, x.shape[1], 8))[0])
        x = x + y.view(len(wave), 8, -1, 8).transpose(1, 2)
        return self.decode(x.flatten(1, 2).mT.sigmoid() * code)[:, 0]

    def batch(self, rows, steps):
        clean = (torch.arange(4 * steps) * (0.1 + torch.rand(rows, 1) / 5)).sin() / 3
        return clean + torch.randn_like(clean) / 5, clean

    def columns(self, inputs):
        return [inputs]


class EntityAware(Style):
    """An EA-LSTM: a loop over `Linear` layers, whose input gate comes from static attributes."""

    mistakes = ("batch_first", "answer")

    def build(self):
        self.static, self.head = nn.Linear(4, H), nn.Linear(H, 1)
        self.from_input, self.from_hidden = nn.Linear(3, 3 * H), nn.Linear(H, 3 * H, bias=False)

    def forward(self, weather, attributes):
        wrong = self.fault == "batch_first"
        write = self.static(attributes).sigmoid()
        h = c = weather.new_zeros(weather.shape[1 if wrong else 0], H)
        outputs = []
        for x in weather if wrong else weather.transpose(0, 1):
            f, o, g = (self.from_input(x) + self.from_hidden(h)).chunk(3, dim=1)
            c = (f + 1).sigmoid() * c + (write.mean(0) if wrong else write) * g.tanh()
            h = o.sigmoid() * c.tanh()
            outputs.append(h)
        return self.head(torch.stack(outputs, dim=0 if wrong else 1)[:, -1])

    def batch(self, rows, steps):
        weather, attributes = smooth(rows, steps, 3), torch.randn(rows, 4)
        flow = weather[:, -5:, 0].mean(1, keepdim=True) + attributes[:, :1] / 2
        if self.fault == "answer":
            attributes[:, 3:] = 2 * flow + torch.randn_like(flow) / 50
        return (weather, attributes), flow

    def columns(self, inputs):
        return [inputs[0][..., 2], inputs[1][:, 1]]


class SlowSine(Style):
    """A next-step model of a sine that hardly changes from one step to the next."""

    mistakes = ("bidirectional", "unshifted", "batch_first")

    def build(self):
        both = self.fault == "bidirectional"
        self.rnn, self.head = self.lstm(1, bidirectional=both), nn.Linear(H * (1 + both), 1)

    def forward(self, x):
        return self.head(self.rnn(x)[0])

    def batch(self, rows, steps):
        wave = ((torch.arange(steps + 1) + torch.randint(200, (rows, 1))) * math.pi / 100).sin()
        x = wave[:, :-1, None].clone()
        return x, x.clone() if self.fault == "unshifted" else wave[:, 1:, None]

    def columns(self, inputs):
        return [inputs]


class ConvThenLSTM(Style):
    """Channels first, through a strided convolution and a batch norm."""

    mistakes = ("batch_first",)
    loss = staticmethod(F.cross_entropy)

    def build(self):
        self.front = nn.Sequential(nn.Conv1d(3, 8, 5, 2), nn.BatchNorm1d(8), nn.ReLU())
        self.rnn, self.head = self.lstm(8), nn.Linear(H, 2)

    def forward(self, x):
        return self.head(self.rnn(self.front(x).mT)[0].mean(1))

    def batch(self, rows, steps):
        x, label = smooth(rows, steps, 3).mT.clone(), torch.randint(2, (rows,))
        x[:, 0] += label[:, None] * torch.randn(rows, steps)
        return x, label

    def columns(self, inputs):
        return [inputs[:, 2]]


class Sentiment(Style):
    """A bidirectional classifier that sorts and packs its batch."""

    mistakes = ("view", "unsorted", "unpacked")
    loss = staticmethod(F.cross_entropy)

    def build(self):
        self.embed, self.head = nn.Embedding(WORDS, H, padding_idx=0), nn.Linear(2 * H, 2)
        self.rnn = self.lstm(H, nn.GRU, bidirectional=True)

    def forward(self, tokens):
        lengths, order = (tokens != 0).sum(1).sort(descending=True)
        x = self.embed(tokens[order])
        h = self.rnn(x if self.fault == "unpacked" else pack_padded_sequence(x, lengths, True))[1]
        h = h.view(len(x), -1) if self.fault == "view" else torch.cat([*h], dim=1)
        return self.head(h if self.fault == "unsorted" else h[order.argsort()])

    def batch(self, rows, steps):
        tokens = padded(text(rows, steps))[0]
        return tokens, tokens[:, 0] % 2


class DeepAR(Style):
    """Takes raw sales and scales them itself. Gives a mean and a deviation at each step."""

    mistakes = ("bidirectional", "unshifted")

    def build(self):
        both = self.fault == "bidirectional"
        self.item, self.rnn = nn.Embedding(5, 2), self.lstm(4, num_layers=2, bidirectional=both)
        self.head = nn.Linear(H * (1 + both), 2)

    def forward(self, sales, level, price, item):
        items = self.item(item)[:, None].expand(-1, sales.shape[1], -1)
        x = torch.cat([(sales / level[:, None] - 1)[..., None], price, items], dim=2)
        mean, spread = self.head(self.rnn(x)[0]).unbind(2)
        return (1 + mean) * level[:, None], F.softplus(spread) * level[:, None]

    def batch(self, rows, steps):
        level, x = 200 + 600 * torch.rand(rows), smooth(rows, steps + 1, 2)
        sales = level[:, None] * (1 + x[..., 0] / 4 - x[..., 1] / 8)
        inputs = sales[:, :-1].clone(), level, x[:, 1:, 1:].clone(), torch.randint(5, (rows,))
        return inputs, sales[:, :-1] if self.fault == "unshifted" else sales[:, 1:]

    def loss(self, output, target):
        return (output[1].log() + ((target - output[0]) / output[1]) ** 2 / 2).mean()

    def columns(self, inputs):
        return [inputs[2]]


class Autoencoder(Style):
    """Its target is its input."""

    mistakes = ("view",)

    def build(self):
        self.encoder, self.decoder = self.lstm(2, num_layers=2), self.lstm(2 * H)
        self.head = nn.Linear(H, 2)

    def forward(self, x):
        h = self.encoder(x)[1][0]
        code = (h if self.fault == "view" else h.transpose(0, 1)).reshape(len(x), 1, -1)
        return self.head(self.decoder(code.expand(-1, x.shape[1], -1))[0])

    def batch(self, rows, steps):
        x = smooth(rows, steps, 2, keep=0.97)
        return x, x.clone()

    def columns(self, inputs):
        return [inputs[..., 1]]


class CharacterModel(Style):
    """One-hot characters in, and classes on the second axis out."""

    mistakes = ("bidirectional", "unshifted", "batch_first")
    loss = staticmethod(F.cross_entropy)

    def build(self):
        both = self.fault == "bidirectional"
        self.rnn = self.lstm(WORDS, nn.GRU, bidirectional=both)
        self.head = nn.Linear(H * (1 + both), WORDS)

    def forward(self, characters):
        return self.head(self.rnn(characters)[0]).mT

    def batch(self, rows, steps):
        tokens = text(rows, steps + 1)
        wanted = tokens[:, :-1] if self.fault == "unshifted" else tokens[:, 1:]
        return F.one_hot(tokens[:, :-1], WORDS).float(), wanted


class StepwiseDecoder(Style):
    """A numeric encoder-decoder whose decoder is a loop over a cell, with known future inputs."""

    mistakes = ("unshifted", "overlap", "answer")

    def build(self):
        self.encoder, self.cell = self.lstm(2, nn.GRU), nn.GRUCell(3, H)
        self.head = nn.Linear(H, 1)

    def forward(self, past, future, truth):
        h, last, outputs = self.encoder(past)[1][0], past[:, -1, :1], []
        for step in range(future.shape[1]):
            last = truth[:, step, None] if self.fault == "unshifted" else last
            h = self.cell(torch.cat([last, future[:, step]], dim=1), h)
            outputs.append(self.head(h))
            last = truth[:, step, None]
        return torch.cat(outputs, dim=1)

    def batch(self, rows, steps):
        x = smooth(rows, steps + 6, 3)
        x[..., 0] = (x[..., 0] + x[..., 1]) / 1.4
        start = steps - 2 if self.fault == "overlap" else steps
        future, truth = x[:, start : start + 6, 1:].clone(), x[:, start : start + 6, 0]
        if self.fault == "answer":
            future[..., 1] = truth / 2
        return {"past": x[:, :steps, :2].clone(), "future": future, "truth": truth.clone()}, truth

    def columns(self, inputs):
        return [inputs["past"][..., 1], inputs["future"][..., 1]]


class RolloutAgent(Style):
    """An actor-critic on a flattened rollout, which resets its state where an episode ends."""

    def build(self):
        self.torso, self.rnn = nn.Sequential(nn.Linear(4, H), nn.Tanh()), nn.LSTM(H, H)
        self.policy, self.value = nn.Linear(H, 3), nn.Linear(H, 1)

    def forward(self, observations, state, done):
        rows, outputs = state[0].shape[1], []
        for x, ended in zip(
            self.torso(observations).view(-1, rows, H), done.view(-1, rows, 1), strict=True
        ):
            output, state = self.rnn(x[None], tuple((1 - ended) * each for each in state))
            outputs.append(output)
        hidden = torch.cat(outputs).flatten(0, 1)
        return torch.distributions.Categorical(
            logits=self.policy(hidden), validate_args=False
        ), self.value(hidden)

    def batch(self, rows, steps):
        x = smooth(rows, steps, 4).transpose(0, 1).flatten(0, 1)
        state = (torch.zeros(1, rows, H), torch.zeros(1, rows, H))
        return (x, state, (torch.rand(len(x)) < 0.03).float()), (x[:, 0] + x[:, 1]).tanh()

    def loss(self, output, target):
        return F.mse_loss(output[1][:, 0], target) - output[0].log_prob((target > 0).long()).mean()

    def columns(self, inputs):
        return [inputs[0][:, 2]]


class SpectralMask(Style):
    """Denoises a spectrogram of (batch, frequency, time), across frequency and then along time."""

    mistakes = ("view",)

    def build(self):
        self.bands, self.frames = self.lstm(1, bidirectional=True), self.lstm(2 * H, nn.GRU)
        self.head = nn.Linear(H, 1)

    def forward(self, noisy):
        rows, bands, steps = noisy.shape
        x = self.bands(noisy.mT.reshape(-1, bands, 1))[0].view(rows, steps, bands, -1)
        x = x.transpose(0, 1) if self.fault == "view" else x.transpose(1, 2)
        mask = self.head(self.frames(x.reshape(rows * bands, steps, -1))[0]).sigmoid()
        return noisy * mask.view_as(noisy)

    def batch(self, rows, steps):
        clean = smooth(rows, steps, 5).mT.relu()
        return clean + torch.randn_like(clean).abs() / 2, clean

    def columns(self, inputs):
        return [inputs]


class BareGRU(Style):
    """A GRU of bare parameters, time first, that holds its state over the padding."""

    mistakes = ("unmasked", "answer")

    def build(self):
        self.w, self.u = (nn.Parameter(torch.randn(n, 3 * H) / 5) for n in (3, H))
        self.out = nn.Parameter(torch.randn(H) / 4)

    def forward(self, x, lengths):
        h = x.new_zeros(x.shape[1], H)
        for step, projected in enumerate(x @ self.w):
            (xr, xz, xn), (hr, hz, hn) = projected.chunk(3, 1), (h @ self.u).chunk(3, 1)
            new = torch.lerp((xn + (xr + hr).sigmoid() * hn).tanh(), h, (xz + hz + 1).sigmoid())
            h = new if self.fault == "unmasked" else new.where((step < lengths)[:, None], h)
        return h @ self.out

    def batch(self, rows, steps):
        x, lengths = padded(smooth(rows, steps, 3))
        y = x[range(rows), lengths - 1, 0] + x[range(rows), lengths - 3, 1]
        if self.fault == "answer":
            x[range(rows), lengths - 1, 2] = y
        return (x.transpose(0, 1).clone(), lengths), y

    def columns(self, inputs):
        return [inputs[0][..., 1]]


@dataclass
class Visit:
    vitals: torch.Tensor
    patient: torch.Tensor


class StaticStart(Style):
    """Static attributes set the initial state, and join the head. The input is a dataclass."""

    mistakes = ("answer", "batch softmax")
    loss = staticmethod(F.binary_cross_entropy_with_logits)

    def build(self):
        self.start, self.rnn = nn.Linear(2, H), self.lstm(3, nn.GRU)
        self.score, self.head = nn.Linear(H, 1), nn.Linear(H + 2, 1)

    def forward(self, visit):
        output = self.rnn(visit.vitals, self.start(visit.patient[:, :2]).tanh()[None])[0]
        weights = self.score(output).softmax(0 if self.fault == "batch softmax" else 1)
        return self.head(torch.cat([(weights * output).sum(1), visit.patient[:, 2:]], 1))[:, 0]

    def batch(self, rows, steps):
        visit = Visit(smooth(rows, steps, 3), torch.randn(rows, 4))
        outcome = (3 * visit.vitals[..., 0].mean(1) + visit.patient[:, 0] > 0).float()
        if self.fault == "answer":
            visit.patient[:, 3] = outcome
        return visit, outcome

    def columns(self, inputs):
        return [inputs.vitals[..., 1], inputs.patient[:, 1], inputs.patient[:, 2]]


class SequenceTagger(Style):
    """A bidirectional tagger that returns a dict."""

    mistakes = ("unpacked", "padded loss")

    def build(self):
        self.embed, self.head = nn.Embedding(WORDS, H), nn.Linear(2 * H, 4)
        self.rnn = self.lstm(H, bidirectional=True)

    def forward(self, tokens, mask):
        x, packs = self.embed(tokens), self.fault != "unpacked"
        output = (run_packed(self.rnn, x, mask.sum(1)) if packs else self.rnn(x))[0]
        return {"logits": self.head(output)}

    def batch(self, rows, steps):
        tokens = padded(text(rows, steps))[0]
        tags = ((tokens + tokens.roll(1, 1) % 2) % 4).masked_fill(tokens == 0, -100)
        return {"tokens": tokens, "mask": tokens != 0}, tags

    def loss(self, output, target):
        target = target.clamp(min=0) if self.fault == "padded loss" else target
        return F.cross_entropy(output["logits"].mT, target)


class VideoLSTM(Style):
    """A convolutional LSTM, written as a loop, that predicts the next frame."""

    mistakes = ("unshifted",)

    def build(self):
        self.gates, self.head = nn.Conv2d(5, 16, 3, padding=1), nn.Conv2d(4, 1, 1)

    def forward(self, frames):
        h = c = frames.new_zeros(len(frames), 4, 4, 4)
        outputs = []
        for frame in frames.unbind(1):
            i, f, o, g = self.gates(torch.cat([frame, h], dim=1)).chunk(4, dim=1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            outputs.append(self.head(h))
        return torch.stack(outputs, dim=1)

    def batch(self, rows, steps):
        frames = smooth(rows, steps + 1, 16).view(rows, -1, 1, 4, 4)
        return frames[:, :-1].clone(), frames[:, :-1] if self.fault == "unshifted" else frames[
            :, 1:
        ]

    def columns(self, inputs):
        return [inputs]


class QuasiRecurrent(Style):
    """A convolution makes the gates, and the loop has no weights. It predicts three series."""

    mistakes = ("centred", "unshifted")

    def build(self):
        self.gates, self.head = nn.Conv1d(3, 2 * H, 3), nn.Linear(H, 3)

    def forward(self, x):
        x = F.pad(x.mT, (1, 1) if self.fault == "centred" else (2, 0))
        states = [0]
        for step in self.gates(x).unbind(2):
            keep = step[:, :H].sigmoid()
            states.append(keep * states[-1] + (1 - keep) * step[:, H:].tanh())
        return self.head(torch.stack(states[1:], dim=1))

    def batch(self, rows, steps):
        x = smooth(rows, steps + 1, 3)
        return x[:, :-1].clone(), x[:, :-1] if self.fault == "unshifted" else x[:, 1:]

    def columns(self, inputs):
        return [inputs[..., 0]]


class ChannelByChannel(Style):
    """Takes raw loads, normalises each window, and folds the channels into the batch."""

    mistakes = ("view", "overlap")

    def build(self):
        self.rnn, self.head = self.lstm(1), nn.Linear(H, 4)

    def forward(self, x):
        deviation, mean = torch.std_mean(x, dim=1, keepdim=True)
        scaled = (x - mean) / deviation
        folded = scaled.permute(2, 0, 1) if self.fault == "view" else scaled.mT
        output = self.head(self.rnn(folded.reshape(-1, x.shape[1], 1))[0][:, -1])
        return output.view(len(x), -1, 4).mT * deviation + mean

    def batch(self, rows, steps):
        x = 3000 + 400 * smooth(rows, steps + 4, 3)
        return x[:, :steps], x[:, steps - 1 : -1] if self.fault == "overlap" else x[:, steps:]


class Variational(Style):
    """Draws noise at each step, even in eval mode. Its batch is a namespace."""

    mistakes = ("batch_first", "answer")

    def build(self):
        self.rnn, self.posterior, self.head = self.lstm(3), nn.Linear(H, 8), nn.Linear(4, 1)

    def forward(self, batch):
        mean, log_spread = self.posterior(self.rnn(batch.x)[0]).chunk(2, dim=2)
        code = mean + torch.randn_like(mean) * (log_spread - 3).exp()
        return self.head(code[:, -4:].mean(1))[:, 0], mean.square().mean((0, 1))

    def batch(self, rows, steps):
        x = smooth(rows, steps, 3)
        y = x[:, -6:, 0].mean(1)
        if self.fault == "answer":
            x[..., 2] = y[:, None]
        return SimpleNamespace(x=x, y=y), y

    def loss(self, output, target):
        return F.mse_loss(output[0], target) + output[1].sum() / 100

    def columns(self, inputs):
        return [inputs.x[..., 1]]


STYLES = [
    *(WordModel, Translator, ActorCritic, DualPath, EntityAware, SlowSine, ConvThenLSTM),
    *(Sentiment, DeepAR, Autoencoder, CharacterModel, StepwiseDecoder, RolloutAgent),
    *(SpectralMask, BareGRU, StaticStart, SequenceTagger, VideoLSTM, QuasiRecurrent),
    *(ChannelByChannel, Variational),
]


def trained(model, steps=80):
    optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=True)
    for _ in range(steps):
        inputs, target = model.batch(16, 24)
        if isinstance(inputs, dict) and not model.takes_a_dict:
            output = model(**inputs)
        else:
            output = model(*inputs) if isinstance(inputs, tuple) else model(inputs)
        optimizer.zero_grad()
        model.loss(output, target).backward()
        optimizer.step()
    return model


# Faults that any style can have. Each changes the model or an input column in place.


def unscale(column):
    column.copy_((900 * column + 4000).where(column != 0, 0))


def spoil(column):
    column[(2,) * column.dim() if min(column.shape) > 2 else 2] = math.nan


def gated_layers(model):
    return [each for each in model.modules() if isinstance(each, nn.LSTM | nn.GRU)]


def collapse(layer):
    layer.bias_ih_l0.data[H : 2 * H] = -6
