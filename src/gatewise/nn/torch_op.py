"""Torch's own recurrent ops, called in the subset of Python that TorchScript compiles.

A scripted or traced layer needs no gatewise to run, and takes any batch size and length.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence


class TorchOpMethods(nn.RNNBase):
    """The state is a list, [h] or [h, c], except in the two methods for a GRU or an RNN."""

    recurrent_dropout: float = 0.0

    def _h_on_tensor(
        self, x: Tensor, h: Tensor | None, lengths: Tensor | None, resets: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        outputs, final = self._op_on_tensor(x, None if h is None else [h], lengths, resets)
        return outputs, final[0]

    def _h_on_packed(self, x: PackedSequence, h: Tensor | None) -> tuple[PackedSequence, Tensor]:
        outputs, final = self._op_on_packed(x, None if h is None else [h])
        return outputs, final[0]

    def _op_on_tensor(
        self, x: Tensor, state: list[Tensor] | None, lengths: Tensor | None, resets: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        if resets is not None:
            raise ValueError("A scripted layer takes no resets. Use torch.export.")
        if x.dim() == 2:
            batched = None if state is None else [each.unsqueeze(1) for each in state]
            ends = None if lengths is None else lengths.reshape(1)
            outputs, final = self._op_on_batch(x.unsqueeze(1), batched, ends)
            return outputs.squeeze(1), [each.squeeze(1) for each in final]
        if not self.batch_first:
            return self._op_on_batch(x, state, lengths)
        outputs, final = self._op_on_batch(x.transpose(0, 1), state, lengths)
        return outputs.transpose(0, 1), final

    def _op_on_batch(
        self, x: Tensor, state: list[Tensor] | None, lengths: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        start = self._start(x, x.size(1), state)
        if lengths is None:
            return self._op(x, None, start)
        # Torch refuses a row of length 0, so that row takes a step on zeros, which is discarded.
        began, zero = (lengths > 0).to(x.device).view(1, -1, 1), x.new_zeros([1])
        ends = lengths.clamp(min=1).cpu()
        packed = pack_padded_sequence(torch.where(began, x, zero), ends, enforce_sorted=False)
        packed, final = self._op_on_packed(packed, start)
        outputs = pad_packed_sequence(packed, total_length=x.size(0))[0]
        held = [torch.where(began, final[n], start[n]) for n in range(len(start))]
        return torch.where(began, outputs, zero), held

    def _op_on_packed(
        self, packed: PackedSequence, state: list[Tensor] | None
    ) -> tuple[PackedSequence, list[Tensor]]:
        x, sizes, order, inverse = packed
        start = self._start(x, int(sizes[0]), state)
        if order is not None:
            start = [each.index_select(1, order) for each in start]
        outputs, final = self._op(x, sizes, start)
        if inverse is not None:
            final = [each.index_select(1, inverse) for each in final]
        return PackedSequence(outputs, sizes, order, inverse), final

    def _start(self, x: Tensor, rows: int, state: list[Tensor] | None) -> list[Tensor]:
        count = self.num_layers * (2 if self.bidirectional else 1)
        widths = [self.proj_size if self.proj_size > 0 else self.hidden_size]
        if self.mode == "LSTM":
            widths.append(self.hidden_size)
        if state is None:
            return [x.new_zeros([count, rows, width]) for width in widths]
        for n, width in enumerate(widths):
            self.check_hidden_size(state[n], (count, rows, width))
        return state

    def _op(
        self, x: Tensor, sizes: Tensor | None, state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        if self.training and self.recurrent_dropout > 0:
            raise ValueError("A scripted layer has no recurrent_dropout. Call eval() on it.")
        self._update_flat_weights()
        self.check_input(x, sizes)
        weights: list[Tensor] = self._flat_weights  # type: ignore[assignment]
        h, bias, layers, both = state[0], self.bias, self.num_layers, self.bidirectional
        p, train = self.dropout, self.training
        if self.mode == "LSTM":
            if sizes is None:
                y, h, c = torch.lstm(x, state, weights, bias, layers, p, train, both, False)
            else:
                y, h, c = torch.lstm(x, sizes, state, weights, bias, layers, p, train, both)
            return y, [h, c]
        if sizes is None:
            if self.mode == "GRU":
                y, h = torch.gru(x, h, weights, bias, layers, p, train, both, False)
            elif self.mode == "RNN_TANH":
                y, h = torch.rnn_tanh(x, h, weights, bias, layers, p, train, both, False)
            else:
                y, h = torch.rnn_relu(x, h, weights, bias, layers, p, train, both, False)
        elif self.mode == "GRU":
            y, h = torch.gru(x, sizes, h, weights, bias, layers, p, train, both)
        elif self.mode == "RNN_TANH":
            y, h = torch.rnn_tanh(x, sizes, h, weights, bias, layers, p, train, both)
        else:
            y, h = torch.rnn_relu(x, sizes, h, weights, bias, layers, p, train, both)
        return y, [h]
