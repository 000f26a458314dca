"""More models in other people's styles. No rule or threshold is set on these."""

import math

import torch
import torch.nn.functional as F
from doctor_styles import WORDS, H, Style, padded, run_packed, smooth, styles_of, text
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence


class NameGenerator(Style):
    """A language model of padded words, given a category, that packs and ignores the padding."""

    mistakes = ("bidirectional", "unshifted", "padded loss")

    def build(self):
        both = self.fault == "bidirectional"
        self.letters, self.category = nn.Embedding(WORDS, 8), nn.Embedding(4, 2)
        self.rnn, self.head = self.lstm(10, bidirectional=both), nn.Linear(H * (1 + both), WORDS)

    def forward(self, category, letters, lengths):
        kind = self.category(category)[:, None].expand(-1, letters.shape[1], -1)
        x = torch.cat([self.letters(letters), kind], dim=2)
        return self.head(run_packed(self.rnn, x, lengths)[0])

    def batch(self, rows, steps):
        whole = text(rows, steps + 1)
        letters, lengths = padded(whole[:, :-1])
        wanted = letters if self.fault == "unshifted" else whole[:, 1:] * (letters > 0)
        return (torch.randint(4, (rows,)), letters, lengths), wanted

    def loss(self, output, target):
        return F.cross_entropy(output.mT, target, ignore_index=-(self.fault == "padded loss"))


class AttentiveDecoder(Style):
    """Time first, with a bidirectional encoder and a decoder that attends at each step."""

    mistakes = ("unshifted", "batch softmax")

    def build(self):
        self.embed, self.encoder = nn.Embedding(WORDS, H), nn.GRU(H, H, bidirectional=True)
        self.query, self.decoder = nn.Linear(H, 2 * H), nn.GRU(3 * H, H)
        self.head = nn.Linear(H, WORDS)

    def forward(self, source, wanted):
        memory, h = self.encoder(self.embed(source))
        h, outputs = h.mean(0, keepdim=True), []
        for word in wanted[1:] if self.fault == "unshifted" else wanted[:-1]:
            scores = (memory * self.query(h)).sum(2, keepdim=True)
            context = (scores.softmax(int(self.fault == "batch softmax")) * memory).sum(0)
            output, h = self.decoder(torch.cat([self.embed(word), context], dim=1)[None], h)
            outputs.append(self.head(output))
        return torch.cat(outputs)

    def batch(self, rows, steps):
        source = text(rows, steps).t()
        wanted = WORDS - source[:7]
        return (source, wanted), wanted[1:]

    def loss(self, output, target):
        return F.cross_entropy(output.flatten(0, 1), target.flatten())


class RecurrentQ(Style):
    """A duelling Q-network on images, the last action and the last reward, with a given state."""

    mistakes = ("view",)

    def build(self):
        self.eye = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten())
        self.rnn, self.value, self.advantage = nn.LSTM(12, H), nn.Linear(H, 1), nn.Linear(H, 3)

    def forward(self, frames, action, reward, state):
        seen = self.eye(frames.flatten(0, 1) / 255).unflatten(0, frames.shape[:2])
        x = torch.cat([seen, F.one_hot(action, 3), reward[..., None]], dim=2)
        x = x.view(-1, len(x), 12) if self.fault == "view" else x.transpose(0, 1)
        output = self.rnn(x, state)[0].transpose(0, 1)
        advantage = self.advantage(output)
        return self.value(output) + advantage - advantage.mean(2, keepdim=True)

    def batch(self, rows, steps):
        frames = (255 * smooth(rows, steps, 16).sigmoid()).byte().view(rows, steps, 1, 4, 4)
        action, reward = torch.randint(3, (rows, steps)), smooth(rows, steps, 1)[..., 0]
        returns = reward + frames[:, :, 0, 1, 1] / 128 + torch.randn(rows, steps) / 2
        state = (torch.randn(1, rows, H) / 5, torch.randn(1, rows, H))
        return (frames, action, reward, state), returns

    def loss(self, output, target):
        return F.smooth_l1_loss(output[..., 0], target)

    def columns(self, inputs):
        return [inputs[2]]


class SharedTorso(Style):
    """A policy LSTM and a value LSTM above one GRU. It returns a dict."""

    mistakes = ("batch_first",)

    def build(self):
        self.torso = nn.GRU(4, H, batch_first=True)
        self.actor, self.critic = self.lstm(H), nn.LSTM(H, H, batch_first=True)
        self.policy, self.value = nn.Linear(H, 2), nn.Linear(H, 1)

    def forward(self, x):
        x = self.torso(x)[0]
        mean = self.policy(self.actor(x)[0][:, -1]).tanh()
        return {"value": self.value(self.critic(x)[1][0][0])[:, 0], "action": mean}

    def batch(self, rows, steps):
        x = smooth(rows, steps, 4)
        return x, x[:, -4:, :2].mean((1, 2))

    def loss(self, output, target):
        return F.mse_loss(output["value"], target) + F.mse_loss(output["action"][:, 0], target)

    def columns(self, inputs):
        return [inputs[..., 3]]


class NoiseGate(Style):
    """Takes a waveform, masks its short-time Fourier transform, and gives a waveform."""

    mistakes = ("batch_first",)

    def build(self):
        self.rnn, self.head = self.lstm(5, num_layers=2), nn.Linear(H, 5)

    def forward(self, wave):
        window = torch.hann_window(8)
        spectrum = torch.stft(wave, 8, 4, window=window, return_complex=True)
        mask = self.head(self.rnn(spectrum.abs().mT)[0]).sigmoid().mT
        return torch.istft(spectrum * mask, 8, 4, window=window)

    def batch(self, rows, steps):
        clean = (torch.arange(4 * steps) * (0.3 + torch.rand(rows, 1))).sin() / 2
        return clean + torch.randn_like(clean) / 3, clean

    def columns(self, inputs):
        return [inputs]


class Amplifier(Style):
    """A guitar amplifier: one sample in and one out, with a skip connection."""

    mistakes = ("batch_first",)

    def build(self):
        self.rnn, self.head = self.lstm(1), nn.Linear(H, 1)

    def forward(self, x):
        return x + self.head(self.rnn(x)[0])

    def batch(self, rows, steps):
        x = smooth(rows, steps, 1, keep=0.9) / 3
        return x, (4 * x).tanh()

    def columns(self, inputs):
        return [inputs]


class MassConserving(Style):
    """A hand-written loop whose state holds a mass. It is time first, and reads each step."""

    mistakes = ("answer", "batch softmax")

    def build(self):
        self.share, self.release = nn.Linear(2 + H, H), nn.Linear(2 + H, H)

    def forward(self, rain, weather):
        store, flows = rain.new_zeros(rain.shape[1], H), []
        for mass, auxiliary in zip(rain, weather, strict=True):
            x = torch.cat([auxiliary, store / (1 + store.sum(1, keepdim=True))], dim=1)
            store = store + mass * self.share(x).softmax(int(self.fault != "batch softmax"))
            flow = (self.release(x) - 1).sigmoid() * store
            store = store - flow
            flows.append(flow.sum(1))
        return torch.stack(flows)

    def batch(self, rows, steps):
        rain, weather = torch.rand(steps, rows, 1) ** 3, smooth(rows, steps, 2).transpose(0, 1)
        flow = (rain + rain.roll(1, 0) + rain.roll(2, 0))[..., 0] / 3
        if self.fault == "answer":
            weather[..., 1] = 5 * flow - 1
        return (rain, weather), flow

    def columns(self, inputs):
        return [inputs[1][..., 0]]


class Decay(Style):
    """A loop over `GRUCell` for irregular readings, with their masks and the time between them."""

    mistakes = ("answer",)
    loss = staticmethod(F.binary_cross_entropy_with_logits)

    def build(self):
        self.decay, self.cell, self.head = nn.Linear(1, H), nn.GRUCell(6, H), nn.Linear(H + 2, 1)

    def forward(self, values, observed, gaps, age):
        h = values.new_zeros(len(values), H)
        for step in range(values.shape[1]):
            x = torch.cat([values[:, step] * observed[:, step], observed[:, step]], dim=1)
            h = self.cell(x, h * (-self.decay(gaps[:, step, None]).relu() / 5).exp())
        return self.head(torch.cat([h, age], dim=1))[:, 0]

    def batch(self, rows, steps):
        values, age = smooth(rows, steps, 3), torch.randn(rows, 2)
        outcome = (values[:, -5:, 0].mean(1) + age[:, 0] / 2 > 0).float()
        if self.fault == "answer":
            age[:, 1] = 1 - 2 * outcome
        observed, gaps = (torch.rand(rows, steps, 3) < 0.7).float(), torch.rand(rows, steps)
        return {"values": values, "observed": observed, "gaps": gaps, "age": age}, outcome

    def columns(self, inputs):
        return [inputs["values"][..., 1], inputs["gaps"], inputs["age"][:, 0]]


class QuantileForecaster(Style):
    """An encoder and a decoder with static inputs. It gives three quantiles at each step ahead."""

    mistakes = ("overlap", "answer")
    takes_a_dict = True

    def build(self):
        self.static, self.head = nn.Linear(3, H), nn.Linear(H, 3)
        self.encoder, self.decoder = self.lstm(2), self.lstm(2)

    def forward(self, batch):
        start = self.static(batch["static"])[None]
        state = self.encoder(batch["history"]["values"], (start.tanh(), start))[1]
        return self.head(self.decoder(batch["future"], state)[0])

    def batch(self, rows, steps):
        x, static = smooth(rows, steps + 8, 3), torch.randn(rows, 3)
        x[..., 0] = (x[..., 0] + x[..., 1] + static[:, :1]) / 1.7
        start = steps - (self.fault == "overlap")
        future, wanted = x[:, start : start + 8, 1:].clone(), x[:, start : start + 8, 0]
        if self.fault == "answer":
            future[..., 1] = wanted + torch.randn_like(wanted) / 50
        history = {"values": x[:, :steps, :2].clone()}
        return {"static": static, "future": future, "history": history}, wanted

    def loss(self, output, target):
        errors, levels = target[..., None] - output, torch.tensor([0.1, 0.5, 0.9])
        return torch.maximum(levels * errors, (levels - 1) * errors).mean()

    def columns(self, inputs):
        return [
            inputs["history"]["values"][..., 1],
            inputs["future"][..., 0],
            inputs["static"][:, 1],
        ]


class TwoBranches(Style):
    """A convolutional branch beside an LSTM, on (batch, channel, time)."""

    mistakes = ("batch_first",)
    loss = staticmethod(F.cross_entropy)

    def build(self):
        self.convolve = nn.Sequential(nn.Conv1d(2, 6, 3), nn.BatchNorm1d(6), nn.ReLU())
        self.rnn, self.head = self.lstm(2), nn.Linear(H + 6, 3)

    def forward(self, x):
        return self.head(torch.cat([self.convolve(x).mean(2), self.rnn(x.mT)[0][:, -1]], dim=1))

    def batch(self, rows, steps):
        label, x = torch.randint(3, (rows,)), smooth(rows, steps, 2).mT.clone()
        x[:, 0] += (torch.arange(steps) * (1 + label[:, None]) * math.pi / 4).sin()
        return x, label

    def columns(self, inputs):
        return [inputs[:, 1]]


class Prepacked(Style):
    """Is given a `PackedSequence`, and reads the top layer's final state."""

    mistakes = ("answer",)

    def build(self):
        self.rnn, self.head = self.lstm(3, num_layers=2), nn.Linear(H, 1)

    def forward(self, packed):
        return self.head(self.rnn(packed)[1][0][-1])[:, 0]

    def batch(self, rows, steps):
        x, lengths = padded(smooth(rows, steps, 3))
        y = x[range(rows), lengths - 2, 0] + x[range(rows), lengths - 1, 1]
        if self.fault == "answer":
            x[range(rows), lengths - 1, 2] = y
        return (pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False),), y

    def columns(self, inputs):
        return [inputs[0].data[:, 1]]


class PooledReviews(Style):
    """Packs its reviews, and pools over their real words by a mask."""

    mistakes = ("unmasked", "unpacked")
    loss = staticmethod(F.cross_entropy)

    def build(self):
        self.embed, self.head = nn.Embedding(WORDS, 8), nn.Linear(2 * H, 2)
        self.rnn = self.lstm(8, bidirectional=True)

    def forward(self, input_ids, attention_mask):
        x, lengths = self.embed(input_ids), attention_mask.sum(1)
        output = (self.rnn(x) if self.fault == "unpacked" else run_packed(self.rnn, x, lengths))[0]
        if self.fault == "unmasked":
            return self.head(output.mean(1))
        return self.head((output * attention_mask[..., None]).sum(1) / lengths[:, None])

    def batch(self, rows, steps):
        tokens, lengths = padded(text(rows, steps))
        label = ((tokens % 2).sum(1) > lengths / 2).long()
        return {"input_ids": tokens, "attention_mask": (tokens > 0).long()}, label


class StepModule(Style):
    """A character RNN of two `Linear` layers, in a loop over one-hot steps, time first."""

    mistakes = ("unshifted",)

    def build(self):
        self.to_hidden, self.to_output = nn.Linear(WORDS + H, H), nn.Linear(WORDS + H, WORDS)

    def forward(self, letters):
        h, outputs = letters.new_zeros(letters.shape[1], H), []
        for letter in letters:
            both = torch.cat([letter, h], dim=1)
            h = self.to_hidden(both).tanh()
            outputs.append(self.to_output(both))
        return torch.cat(outputs)

    def batch(self, rows, steps):
        tokens = text(rows, steps + 1).t()
        wanted = tokens[:-1] if self.fault == "unshifted" else tokens[1:]
        return F.one_hot(tokens[:-1], WORDS).float(), wanted.flatten()

    def loss(self, output, target):
        return F.cross_entropy(output, target)


class TwoCells(Style):
    """Two `LSTMCell`s in float64 continue a sine of (batch, time)."""

    mistakes = ("unshifted",)

    def build(self):
        self.lower, self.upper, self.head = nn.LSTMCell(1, H), nn.LSTMCell(H, H), nn.Linear(H, 1)
        self.double()

    def forward(self, wave):
        lower, upper, outputs = None, None, []
        for x in wave.split(1, dim=1):
            lower = self.lower(x, lower)
            upper = self.upper(lower[0], upper)
            outputs.append(self.head(upper[0]))
        return torch.cat(outputs, dim=1)

    def batch(self, rows, steps):
        wave = ((torch.arange(steps + 1) + torch.randint(-80, 80, (rows, 1))).double() / 20).sin()
        return wave[:, :-1].clone(), wave[:, :-1] if self.fault == "unshifted" else wave[:, 1:]

    def columns(self, inputs):
        return [inputs]


class Imputer(Style):
    """Fills the gaps of a series from both sides. Its target is the whole series."""

    mistakes = ("view",)

    def build(self):
        self.rnn, self.head = self.lstm(4, nn.GRU, bidirectional=True), nn.Linear(2 * H, 2)

    def forward(self, x, known):
        output = self.rnn(torch.cat([x, known], dim=2))[0]
        output = output.transpose(0, 1).reshape(output.shape) if self.fault == "view" else output
        return self.head(output)

    def batch(self, rows, steps):
        whole, known = smooth(rows, steps, 2, keep=0.9), (torch.rand(rows, steps, 2) < 0.8).float()
        return (whole * known, known), whole

    def columns(self, inputs):
        return [inputs[0][..., 1]]


STYLES = styles_of(__name__)
