"""Every product of tensors, as an einsum: `@`, `bmm`, outer products and block-diagonal weights.

Weights that all rows share go to the matrix routines. Anything else is a broadcast product and a
sum, whose loops follow the larger factor through memory.
"""

import math
import string
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from gatewise.graph import Node, nodes
from gatewise.scan.factors import Factor, expanded_product, laid_out, summed_product
from gatewise.scan.values import MIXES_ROWS, Unsupported, Values, row_shape

# Each block of a block-diagonal weight is a product of its own. Many or tiny ones make a loop.
MOST_BLOCKS, SMALLEST_BLOCK = 16, 64


class Equation(NamedTuple):
    """A letter for each axis of each operand, and of the result."""

    terms: list[str]
    result: str

    @classmethod
    def parse(cls, text: str, operands: Sequence[Tensor]) -> "Equation":
        given, arrow, result = text.replace(" ", "").partition("->")
        if not arrow:
            result = "..." + "".join(sorted(c for c in given if given.count(c) == 1 and c != ","))
        spare = "".join(letter for letter in string.ascii_letters if letter not in text)
        terms, longest = [], ""
        for term, operand in zip(given.split(","), operands, strict=True):
            dots = spare[: operand.dim() - len(term) + 3][::-1] if "..." in term else ""
            terms.append(term.replace("...", dots))
            longest = max(longest, dots, key=len)
        return cls(terms, result.replace("...", longest))

    def __str__(self) -> str:
        return f"{','.join(self.terms)}->{self.result}"


def matmul_equation(a: Tensor, b: Tensor) -> Equation:
    (left, rows), (right, columns) = (
        ("...ij", "i") if a.dim() > 1 else ("j", ""),
        ("...jk", "k") if b.dim() > 1 else ("j", ""),
    )
    return Equation.parse(f"{left},{right}->...{rows}{columns}", (a, b))


def in_pairs(equation: Equation, operands: Sequence[Tensor]) -> Tensor:
    """An einsum of three or more operands, with the cheapest product of two done first."""
    terms, sizes = equation.terms, _sizes(equation.terms, [each.shape for each in operands])
    first, second = min(
        combinations(range(len(terms)), 2),
        key=lambda pair: math.prod(sizes[c] for c in {*terms[pair[0]], *terms[pair[1]]}),
    )
    rest = [n for n in range(len(terms)) if n not in (first, second)]
    needed = equation.result + "".join(terms[n] for n in rest)
    kept = "".join(c for c in dict.fromkeys(terms[first] + terms[second]) if c in needed)
    product = torch.einsum(
        f"{terms[first]},{terms[second]}->{kept}", operands[first], operands[second]
    )
    later = Equation([kept, *(terms[n] for n in rest)], equation.result)
    return torch.einsum(str(later), product, *(operands[n] for n in rest))


def contracted(
    values: Values, equation: Equation, operands: Sequence[Tensor]
) -> tuple[Node, int | None]:
    """An einsum of one or two operands, and the batch axis of its result."""
    batch = _batch_letter(values, equation, operands)
    terms, tensors = list(equation.terms), list(operands)
    for n, (term, tensor) in enumerate(zip(terms, tensors, strict=True)):
        if batch and batch in term and not values.find(tensor):
            axis = term.index(batch)
            if tensor.shape[axis] == 1 or not tensor.stride(axis):  # a weight, expanded for bmm
                terms[n], tensors[n] = term.replace(batch, ""), tensor.select(axis, 0)
    product = _Contraction(values, terms, tensors, equation.result, batch)
    node = product.with_weights() or product.in_loops()
    return node, equation.result.index(batch) if batch else None


def _batch_letter(values: Values, equation: Equation, operands: Sequence[Tensor]) -> str:
    found = zip(equation.terms, map(values.find, operands), strict=True)
    letters = {term[each.axis] for term, each in found if each and each.axis is not None}
    if not letters:
        return ""
    batch, *others = letters
    if others or batch not in equation.result or any(t.count(batch) > 1 for t in equation.terms):
        raise Unsupported(MIXES_ROWS)
    return batch


def _sizes(terms: Sequence[str], shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, size in zip(term, shape, strict=True):
            sizes[letter] = max(size, sizes.get(letter, 1))
    return sizes


class _Contraction:
    """One row's part of an einsum. Axes of size 1 are left out of `letters` and `result`."""

    def __init__(
        self, values: Values, terms: list[str], tensors: list[Tensor], result: str, batch: str
    ) -> None:
        self.values, self.terms, self.tensors = values, terms, tensors
        self.batch_axes = [term.index(batch) if batch and batch in term else None for term in terms]
        shapes = [
            row_shape(tensor, axis, values.rows)
            for tensor, axis in zip(tensors, self.batch_axes, strict=True)
        ]
        self.sizes = _sizes(terms, shapes)
        self.letters = [
            "".join(letter for letter, size in zip(term, shape, strict=True) if size > 1)
            for term, shape in zip(terms, shapes, strict=True)
        ]
        self.result = "".join(letter for letter in result if self.sizes[letter] > 1)

    def with_weights(self) -> Node | None:
        """As products with a matrix: one for each value of the letters that all three share."""
        shared = [not self.values.find(each) for each in self.tensors]
        if True not in shared or self.batch_axes[weight := shared.index(True)] is not None:
            return None
        ours, theirs = self.letters[1 - weight], self.letters[weight]
        blocks = "".join(c for c in ours if c in theirs and c in self.result)
        summed = "".join(c for c in ours if c not in self.result)
        free = "".join(c for c in ours if c not in theirs)
        made = "".join(c for c in self.result if c not in ours)
        count, width, depth = map(self._width, (blocks, made, summed))
        is_worth_it = count == 1 or (count <= MOST_BLOCKS and width * depth >= SMALLEST_BLOCK)
        order = blocks + free + summed
        if not (made and summed and is_worth_it and len(order) == len(set(order))):
            return None
        arranged = torch.einsum(
            f"{self.terms[weight]}->{blocks}{made}{summed}", self.tensors[weight]
        )
        x = self._in_order(self._factor(1 - weight, order).behind_gather(), order, order)
        size = x.width // count
        products = [
            nodes.matmul(nodes.columns(x, n * size, (n + 1) * size), self.values.matrix(matrix))
            for n, matrix in enumerate(arranged.reshape(count, width, depth))
        ]
        order = blocks + free + made
        return self._in_order(self._laid_out(nodes.cat(products), order, order), self.result, order)

    def in_loops(self) -> Node:
        order = self._loop_order()
        factors = [self._factor(n, order) for n in range(len(self.terms))]
        for n, source in enumerate([each.behind_gather() for each in factors]):
            if source.view.strides[-1:] in ((0,), (1,)):  # a transposed copy would be no quicker
                factors[n] = source
        summed = [axis for axis, letter in enumerate(order) if letter not in self.result]
        product = None
        if len(factors) == 2 and len(summed) == 1:
            a, b = factors
            product = expanded_product(self.values, a, b, *summed)
            product = product or expanded_product(self.values, b, a, *summed)
        return self._in_order(product or summed_product(factors, summed), self.result, order)

    def _loop_order(self) -> str:
        """The larger operand's letters as they lie in memory, and the other's beside the last."""
        everything = "".join(dict.fromkeys("".join(self.letters)))
        if len(everything) == len(self.result):
            return self.result
        in_memory = []
        for n, letters in enumerate(self.letters):
            if self.values.find(self.tensors[n]):
                view = self._factor(n, everything).behind_gather().view
                strides = {c: abs(each) for c, each in zip(everything, view.strides, strict=True)}
                varying = sorted(filter(strides.get, strides), key=strides.__getitem__)
                letters = "".join(reversed(varying))
            in_memory.append("".join(dict.fromkeys(letters)))
        larger, smaller = sorted([*in_memory, ""], key=self._width, reverse=True)[:2]
        others = "".join(c for c in dict.fromkeys(everything + smaller) if c not in larger)
        if smaller and smaller[-1] in others:
            return larger + others.replace(smaller[-1], "") + smaller[-1]
        return larger[:-1] + others + larger[-1:]

    def _factor(self, n: int, order: str) -> Factor:
        traced = self.values.find(self.tensors[n])
        node = traced.node if traced else self.values.constant(self.tensors[n], self.batch_axes[n])
        return self._laid_out(node, self.letters[n], order)

    def _laid_out(self, node: Node, letters: str, order: str) -> Factor:
        shape = tuple(self.sizes[letter] for letter in order)
        return laid_out(node, [order.index(letter) for letter in letters], shape)

    def _in_order(self, factor: Factor, letters: str, order: str) -> Node:
        return factor.along([order.index(letter) for letter in letters])

    def _width(self, letters: str) -> int:
        return math.prod(self.sizes[letter] for letter in letters)
