"""Reductions over runs of rows: embedding bags and segment_reduce."""

import math
import operator
from typing import Any

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Value, replaced
from tensord._torch.lowering.rules.distances import norm
from tensord._torch.lowering.rules.indexing import checked
from tensord._torch.lowering.rules.selection import repeated_indices
from tensord._torch.lowering.table import Context, Unsupported, rule

_SUM, _MEAN, _MAX = range(3)


def _bags(index: Value, offsets: Value, padding: int) -> Value:
    """The bag of each index, or -1."""
    return a.where(index.eq(padding), -1, repeated_indices(offsets.to(index.dtype), index.size))


def _sum_by(bags: Value, x: Value, count: int) -> Value:
    return a.scatter(x.full(0, [count, *x.shape[1:]]), [0], [bags], x, operator.add)


def _fitted(x: Value, example: torch.Tensor) -> Value:
    """For a result whose size depends on PyTorch's kernel, and which only the rules below read."""
    shape = [size if isinstance(size, int) else own for size, own in zip(example.shape, x.shape)]
    return x.pad([0] * x.rank, [size - own for size, own in zip(shape, x.shape)])


@rule("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    context: Context,
    table: Value,
    index: Value,
    offsets: Value,
    scales: bool,
    mode: int,
    is_sparse: bool,
    weights: Value | None,
    has_last_offset: bool,
    padding: int,
) -> list[Value]:
    steps = offsets.slice(0, 1, None) - offsets.slice(0, 0, -1)
    for fault in (offsets.slice(0, 0, 1).ne(0), steps < 0, offsets > index.size):
        context.refuse(fault, RuntimeError, "the offsets must rise from 0 to at most the number of indices")
    count, bags = offsets.size - has_last_offset, _bags(index, offsets, padding)
    rows = a.widen(a.take(table, 0, checked(context, index, table.shape[0], RuntimeError)))
    sizes = _sum_by(bags, bags.full(1), count)
    if mode == _MAX:
        result = a.scatter(rows.full(-math.inf, [count, rows.shape[1]]), [0], [bags], rows, a.maximum)
        places = a.where(rows.eq(a.take(result, 0, bags)), rows.iota(0), index.size)
        first = a.scatter(places.full(index.size, result.shape), [0], [bags], places, a.minimum)
        result, chosen = (a.where(sizes.unsqueeze(1) > 0, each, 0) for each in (result, a.take(index, 0, first)))
    else:
        result, chosen = _sum_by(bags, rows * a.widen(weights).unsqueeze(1) if weights else rows, count), sizes
        result = result / a.maximum(sizes, 1).to(rows.dtype).unsqueeze(1) if mode == _MEAN else result
    return [result, *map(_fitted, (bags, sizes, chosen), context.example[1:])]


@rule("_embedding_bag_backward")
def _embedding_bag_backward(
    _: Context,
    gradient: Value,
    index: Value,
    offsets: Value,
    _bags_of_forward: Value,
    _sizes: Value,
    chosen: Value,
    rows: int,
    scales: bool,
    mode: int,
    is_sparse: bool,
    weights: Value | None,
    padding: int,
) -> Value:
    if scales:
        raise Unsupported("it scales by frequency")
    gradient, count, bags = a.widen(gradient), gradient.shape[0], _bags(index, offsets, padding)
    sizes = _sum_by(bags, gradient.full(1, bags.shape), count).unsqueeze(1)
    if mode == _MAX:
        blank = gradient.full(0, [rows, gradient.shape[1]])
        return a.scatter_along(blank, 0, chosen, a.where(sizes > 0, gradient, 0), operator.add)
    shares = a.take(gradient / sizes if mode == _MEAN else gradient, 0, bags)
    shares = shares * a.widen(weights).unsqueeze(1) if weights else shares
    return _sum_by(a.where((bags >= 0) & (bags < count), index, -1), shares, rows)


@rule("_embedding_bag_per_sample_weights_backward")
def _for_weights(_: Context, gradient: Value, table: Value, index: Value, offsets: Value, *rest: Any) -> Value:
    bags = _bags(index, offsets, rest[-1])
    products = a.total(a.widen(a.take(gradient, 0, bags)) * a.widen(a.take(table, 0, index)), [1])
    return a.where((bags >= 0) & (bags < gradient.shape[0]), products, 0)


@rule("embedding_renorm")
def _embedding_renorm(context: Context, table: Value, index: Value, limit: float, order: float) -> Value:
    rows = a.widen(a.take(table, 0, checked(context, index, table.shape[0])))
    norms = norm(abs(rows), order, [-1]).unsqueeze(-1)
    return a.scatter(table, [0], [index], a.where(norms > limit, rows * (limit / (norms + 1e-7)), rows).to(table.dtype))


# ---- segment_reduce ----

_REDUCTIONS: dict[str, tuple[float, a.Combine]] = {
    "sum": (0, operator.add),
    "mean": (0, operator.add),
    "prod": (1, operator.mul),
    "max": (-math.inf, a.maximum),
    "min": (math.inf, a.minimum),
}


class _Segments:
    def __init__(self, x: Value, lengths: Value | None, offsets: Value | None, dim: int) -> None:
        if not offsets:
            assert lengths
            offsets = a.cumsum(lengths, -1).pad_dim(-1, 1, 0)
        self.dim = x.dim(dim)
        self.shape = replaced(x.shape, dim, offsets.shape[-1] - 1)
        marks = a.scatter_along(offsets.full(0, x.shape[: self.dim + 1]), -1, offsets, offsets.full(1), operator.add)
        self.numbers = (a.cumsum(marks, -1) - 1).broadcast(x.shape, range(self.dim + 1))

    def reduce(self, x: Value, initial: float = 0, combine: a.Combine = operator.add) -> Value:
        return a.scatter_along(x.full(initial, self.shape), self.dim, self.numbers, x, combine)

    def spread(self, x: Value) -> Value:
        is_inside = (self.numbers >= 0) & (self.numbers < self.shape[self.dim])
        return a.where(is_inside, a.take_along(x, self.dim, self.numbers), 0)


@rule("segment_reduce")
def _segment_reduce(
    context: Context,
    x: Value,
    kind: str,
    lengths: Value | None,
    indices: Value | None,
    offsets: Value | None,
    axis: int,
    unsafe: bool,
    initial: float | None,
) -> Value:
    if lengths and not unsafe:
        for fault in (lengths < 0, a.total(lengths, [-1]).ne(x.shape[axis])):
            context.refuse(fault, RuntimeError, "the lengths must not be negative, and must add up to the size")
    x, segments, (neutral, combine) = a.widen(x), _Segments(x, lengths, offsets, axis), _REDUCTIONS[kind]
    result = segments.reduce(x, neutral if initial is None else initial, combine)
    if kind != "mean":
        return result
    counts = segments.reduce(x.full(1))
    return result / (counts if initial is None else a.maximum(counts, 1))


@rule("_segment_reduce_backward")
def _segment_reduce_backward(
    _: Context,
    gradient: Value,
    result: Value,
    x: Value,
    kind: str,
    lengths: Value | None,
    offsets: Value | None,
    axis: int,
    initial: float | None,
) -> Value:
    segments = _Segments(x, lengths, offsets, axis)
    gradient, result, x = map(a.widen, (gradient, result, x))
    if kind in ("sum", "mean"):
        return segments.spread(gradient if kind == "sum" else gradient / segments.reduce(x.full(1)))
    if kind == "prod":
        zeros = x.eq(0).to(x.dtype)
        others = segments.reduce(x + zeros, 1 if initial is None else initial, operator.mul)
        is_only_zero = segments.spread(segments.reduce(zeros)).eq(1)
        for_zeros = a.where(is_only_zero, segments.spread(gradient * others), 0)
        return a.where(x.eq(0), for_zeros, segments.spread(gradient * result) / x)
    is_chosen = (x.eq(segments.spread(result)) | a.is_nan(x)).to(x.dtype)
    # PyTorch shares only a positive gradient among equals.
    shares = a.where(gradient > 0, gradient / segments.reduce(is_chosen), gradient)
    return a.where(is_chosen > 0, segments.spread(shares), 0)
