"""Sorts, order statistics and searches. A NaN is larger than every number."""

import math
from functools import partial
from typing import Any

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import GT, LT, Operand, Value, compare, ops
from tensord._torch.lowering.rules.pointwise import promote
from tensord._torch.lowering.rules.reductions import arg_extreme, index_type
from tensord._torch.lowering.table import Context, rule


def _canonical(x: Value) -> Value:
    """XLA's total order tells the zeros apart, and the NaNs."""
    return a.where(a.is_nan(x), math.nan, a.where(x.eq(0), 0, x)) if x.dtype.is_floating_point else x


def _precedes(direction: int, x: Value, y: Value, *_: Value) -> Value:
    return compare(_canonical(x), _canonical(y), direction, total_order=x.dtype.is_floating_point)


_PRECEDES = {False: partial(_precedes, LT), True: partial(_precedes, GT)}


def _sort_by_first(arrays: list[Value], dim: int, descends: bool) -> list[Value]:
    less = arrays[0].builder.subroutine(_PRECEDES[descends], [each.dtype for each in arrays for _ in range(2)])
    return arrays[0].builder.add("sort", ops(arrays), less, arrays[0].dim(dim)).elements()


def sort(x: Value, dim: int, descends: bool = False) -> list[Value]:
    """The values and their indices. It is stable."""
    if not x.rank:
        return [x, x.builder.scalar(0, torch.int32)]
    return _sort_by_first([x, x.iota(dim, index_type(x.shape[dim]))], dim, descends)


@rule("sort.default sort.stable")
def _sort(context: Context, x: Value, dim: int = -1, descending: bool = False, stable: bool = True) -> list[Value]:
    return sort(x, dim, descending)


@rule("topk")
def _topk(_: Context, x: Value, count: int, dim: int, largest: bool, is_sorted: bool) -> list[Value]:
    if not x.rank:
        return sort(x, dim)
    x = a.where(a.is_nan(x), math.nan, x) if x.dtype.is_floating_point else x
    return [each.move(-1, dim) for each in x.move(dim, -1).call("topk", count, largest).elements()]


def _at(sorted_pair: list[Value], dim: int, place: Value, keep: bool) -> list[Value]:
    found = [a.take_along(each, dim, place) for each in sorted_pair]
    return found if keep else [each.squeeze(dim) for each in found]


@rule("kthvalue.default")
def _kthvalue(context: Context, x: Value, k: int, dim: int, keep: bool) -> list[Value]:
    context.refuse(not 1 <= k <= a.count_along(x, [dim]), RuntimeError, f"k = {k} is out of range")
    found = [each.slice(dim, k - 1, k) if x.rank else each for each in sort(x, dim)]
    return found if keep else [each.squeeze(dim) for each in found]


def _median(skips_nan: bool, context: Context, x: Value, dim: int | None = None, keep: bool = False) -> Any:
    if dim is None:
        return _median(skips_nan, context, x.flatten(), 0)[0] if x.size else x.full(math.nan, [])
    if not x.rank:
        return sort(x, dim)
    numbers = a.total(x.eq(x).to(torch.int64), [dim], keep=True)
    middle = (numbers - 1) / 2
    return _at(sort(x, dim), dim, middle if skips_nan else a.where(numbers < x.shape[dim], numbers, middle), keep)


rule("median.default median.dim")(partial(_median, False))
rule("nanmedian.default nanmedian.dim")(partial(_median, True))


def differs_from_previous(x: Value, dim: int) -> Value:
    """True for the first, too."""
    return x.slice(dim, 1, None).ne(x.slice(dim, 0, -1)).pad_dim(dim, min(x.shape[dim], 1), 0, True)


@rule("mode.default")
def _mode(_: Context, x: Value, dim: int, keep: bool) -> list[Value]:
    """The least of the most frequent values, and its last place."""
    pair = sort(x, dim)
    if not x.rank:
        return pair
    run_starts = a.scan(a.where(differs_from_previous(pair[0], dim), x.iota(dim), 0), 0, a.maximum, dim)
    return _at(pair, dim, arg_extreme(x.iota(dim) - run_starts, dim, is_max=True).unsqueeze(dim), keep)


def search(boundaries: Value, x: Value, is_right: bool) -> Value:
    """A binary search along the last dimension. The batch, if `boundaries` has one, is that of `x`."""
    length = boundaries.shape[-1]
    count = x.builder.full(x.shape, 0, torch.int64)
    for level in reversed(range(length.bit_length())):
        tried = count + 2**level
        found = (a.take if boundaries.rank == 1 else a.take_along)(boundaries, -1, tried - 1)
        count = a.where((tried <= length) & ~(found > x if is_right else found >= x), tried, count)
    return count


@rule("searchsorted")
def _searchsorted(
    context: Context,
    boundaries: Value,
    x: Operand,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Value | None,
) -> Value:
    if sorter:
        context.refuse((sorter < 0) | (sorter >= boundaries.shape[-1]), RuntimeError, "a sorter is out of range")
        boundaries = a.take_along(boundaries, -1, sorter)
    return search(*promote(context, boundaries, x), right or side == "right")


@rule("bucketize")
def _bucketize(context: Context, x: Operand, boundaries: Value, out_int32: bool, right: bool) -> Value:
    return search(*promote(context, boundaries, x), right)
