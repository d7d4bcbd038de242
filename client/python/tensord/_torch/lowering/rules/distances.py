"""Distances between rows, and their gradients."""

import math
import operator

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Value, apply
from tensord._torch.lowering.rules.pointwise import power
from tensord._torch.lowering.rules.selection import repeated_indices
from tensord._torch.lowering.table import Context, rule


def norm(sizes: Value, order: float, dims: Dims | None = None) -> Value:
    """Of absolute values."""
    if math.isinf(order):
        return a.reduce(sizes, 0, a.maximum, dims) if order > 0 else a.smallest(sizes, dims)
    return power(a.total(power(sizes, order), dims), 1 / order) if order else a.total(sizes.ne(0).to(sizes.dtype), dims)


def _for_differences(gradient: Value, differences: Value, order: float, distances: Value) -> Value:
    distances, sign, sizes = distances.unsqueeze(-1), apply("sign", differences), abs(differences)
    if order == 0:
        return differences.full(0)
    slope = sizes.eq(distances).to(sizes.dtype) if order == math.inf else power(sizes / distances, order - 1)
    return a.where(sizes.eq(0) | distances.eq(0), 0, gradient.unsqueeze(-1) * sign * slope)


def _all_differences(x: Value, y: Value) -> Value:
    return x.unsqueeze(-2) - y.unsqueeze(-3)


rule("_cdist_forward")(lambda _, x, y, order, mode: norm(abs(_all_differences(x, y)), order, [-1]))


@rule("_cdist_backward")
def _cdist_backward(_: Context, gradient: Value, x: Value, y: Value, order: float, distances: Value) -> Value:
    if not gradient.size:
        return x.full(0)
    return a.total(_for_differences(gradient, _all_differences(x, y), order, distances), [-2])


def _pairs(x: Value) -> tuple[Value, Value, Value]:
    """Each row with each later one, and their differences."""
    count = x.shape[0]
    rows = x.builder.iota([count])
    starts = rows * (2 * count - 1 - rows) / 2
    first = repeated_indices(starts, count * (count - 1) // 2)
    second = first.iota(0, torch.int64) - a.take(starts, 0, first) + first + 1
    return first, second, a.take(x, 0, first) - a.take(x, 0, second)


rule("_pdist_forward")(lambda _, x, order: norm(abs(_pairs(x)[2]), order, [-1]))


@rule("_pdist_backward")
def _pdist_backward(_: Context, gradient: Value, x: Value, order: float, distances: Value) -> Value:
    first, second, differences = _pairs(x)
    shares = _for_differences(gradient, differences, order, distances)
    return a.scatter(a.scatter(x.full(0), [0], [first], shares, operator.add), [0], [second], -shares, operator.add)
