"""What the models in other people's styles share: synthetic data, training, and common faults.

A style's `fault` names the mistake that it makes, if any. `MISTAKES` gives each one's finding.
"""

import math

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


def styles_of(module):
    return [each for each in Style.__subclasses__() if each.__module__ == module]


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
