"""Histograms. The last bin holds its upper edge too."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Value, apply
from tensord._torch.lowering.rules.sorting import search
from tensord._torch.lowering.table import Context, rule

type Range = Sequence[float] | None


def _ends(context: Context, x: Value, given: Range, margin: float) -> tuple[Value, Value]:
    if given or not x.size:
        low, high = (x.full(end, []) for end in given or (0, 1))
    else:
        low, high = a.smallest(x), a.largest(x)
    context.refuse(~(apply("is-finite", low) & apply("is-finite", high) & (low <= high)), RuntimeError, "bad range")
    return a.where(low.eq(high), low - margin, low), a.where(low.eq(high), high + margin, high)


def _edges(context: Context, x: Value, count: int, given: Range) -> Value:
    low, high = _ends(context, x, given, 0.5)
    steps, width = x.builder.iota([count + 1], dtype=x.dtype), (high - low) / count
    return a.where(steps < (count + 1) // 2, low + width * steps, high - width * (count - steps))


def _columns(x: Value) -> list[Value]:
    return [x.select(-1, column).flatten() for column in range(x.shape[-1])]


def _counts(columns: Sequence[Value], edges: Sequence[Value], weight: Value | None, density: bool) -> Value:
    shape = [each.size - 1 for each in edges]
    bins = [a.where(x.eq(e.select(0, -1)), e.size - 2, search(e, x, is_right=True) - 1) for x, e in zip(columns, edges)]
    weights = weight.flatten() if weight else columns[0].full(1)
    counts = a.scatter(weights.full(0, shape), range(len(shape)), bins, weights, operator.add)
    if not density:
        return counts
    widths = [(e.slice(0, 1, None) - e.slice(0, 0, -1)).broadcast(shape, [dim]) for dim, e in enumerate(edges)]
    return counts / math.prod(widths, start=a.total(counts))


@rule("histc")
def _histc(context: Context, x: Value, count: int, low: float, high: float) -> Value:
    x = a.widen(x if x.dtype.is_floating_point else x.to(torch.float64)).flatten()
    first, last = _ends(context, x, (low, high) if low != high or not x.size else None, 1)
    bins = a.minimum(((x - first) * count / (last - first)).to(torch.int64), count - 1)
    bins = a.where((x >= first) & (x <= last), bins, -1)
    return a.scatter(bins.full(0, [count]), [0], [bins], bins.full(1, []), operator.add)


@rule("histogram")
def _histogram(
    context: Context, x: Value, bins: Value | int, weight: Value | None, density: bool, **options: Any
) -> list[Value]:
    edges = bins if isinstance(bins, Value) else _edges(context, x, bins, options["range"])
    return [_counts([x.flatten()], [edges], weight, density), edges]


@rule("_histogramdd_bin_edges")
def _all_edges(context: Context, x: Value, bins: Dims, **options: Any) -> list[Value]:
    ends = options["range"] or ()
    return [_edges(context, column, bins[dim], ends[2 * dim : 2 * dim + 2]) for dim, column in enumerate(_columns(x))]


@rule("_histogramdd_from_bin_tensors")
def _from_edges(_: Context, x: Value, edges: Sequence[Value], weight: Value | None, density: bool) -> Value:
    return _counts(_columns(x), edges, weight, density)


@rule("_histogramdd_from_bin_cts")
def _from_counts(context: Context, x: Value, bins: Dims, weight: Value | None, density: bool, **options: Any) -> Value:
    return _counts(_columns(x), _all_edges(context, x, bins, **options), weight, density)
