"""Models in other people's styles, on which the rules and their thresholds are set."""

import math
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from doctor_styles import WORDS, H, Style, padded, run_packed, smooth, styles_of, text
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence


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


STYLES = styles_of(__name__)
