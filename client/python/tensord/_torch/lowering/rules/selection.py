"""Ops that pick out elements by their values. Data decides the sizes of most of their results."""

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Value
from tensord._torch.lowering.rules.indexing import index, index_put, is_mask
from tensord._torch.lowering.rules.sorting import differs_from_previous, sort
from tensord._torch.lowering.sizes import sized_rule
from tensord._torch.lowering.table import Context, decomposition, rule


def _count(mask: Value) -> Value:
    return a.total(mask.to(torch.bool).to(torch.int64))


def _compress(x: Value, mask: Value, size: int, filler: int = 0) -> Value:
    """The first rows of `x` for which the vector `mask` is true."""
    places = a.where(mask, a.cumsum(mask.to(torch.int64), 0) - 1, size)
    return a.scatter(x.full(filler, [size, *x.shape[1:]]), [0], [places], x)


@rule("nonzero_static")
def _nonzero_static(_: Context, x: Value, size: int, fill_value: int) -> Value:
    if not x.rank or not x.size:
        return x.builder.full([size, x.rank], fill_value, torch.int64)
    flat = _compress(x.builder.iota([x.size]), x.to(torch.bool).flatten(), size, -1)
    digits = [flat / math.prod(x.shape[dim + 1 :]) % length for dim, length in enumerate(x.shape)]
    return a.where(flat.unsqueeze(1) < 0, fill_value, a.stack(digits, 1))


sized_rule("nonzero", lambda _, x: _count(x))(lambda context, size, x: _nonzero_static(context, x, size, 0))


def _count_masked(context: Context, x: Value, indices: Sequence[Value | None], *_: Any) -> Value:
    """The numbers that several masks pick are broadcast together."""
    counts = [_count(each) for each in indices if each and is_mask(each)]
    size = reduce(lambda first, second: a.where(first.eq(1), second, first), counts)
    for count in counts[1:]:
        context.refuse(count.ne(size) & count.ne(1), IndexError, "the masks pick different numbers of elements")
    return size


def _without_masks(context: Context, size: int, indices: Sequence[Value | None]) -> list[Value | None]:
    result: list[Value | None] = []
    for each in indices:
        if each and is_mask(each):
            found = _nonzero_static(context, each, size, -1)
            found = a.where(found < 0, found.slice(0, 0, 1), found)
            result += [found.select(1, dim) for dim in range(each.rank)]
        else:
            result.append(each)
    return result


def _has_mask(node: torch.fx.Node) -> bool:
    return any(each and is_mask(each.meta["val"]) for each in node.args[1])


@sized_rule("index.Tensor", _count_masked, when=_has_mask)
def _index_by_masks(context: Context, size: int, x: Value, indices: Sequence[Value | None]) -> Value:
    return index(context, x, _without_masks(context, size, indices))


def _has_mask_and_more(node: torch.fx.Node) -> bool:
    """An assignment through one mask alone needs no count."""
    return _has_mask(node) and len(list(filter(None, node.args[1]))) > 1


@sized_rule("index_put.default _index_put_impl", _count_masked, when=_has_mask_and_more)
def _put_by_masks(
    context: Context, size: int, x: Value, indices: Sequence[Value | None], values: Value, adds: bool, *_: bool
) -> Value:
    return index_put(context, x, _without_masks(context, size, indices), values, adds)


def _flat_pair(x: Value, mask: Value) -> tuple[Value, Value]:
    shape = a.broadcast_shape(x.shape, mask.shape)
    return x.expand(shape).flatten(), mask.expand(shape).flatten()


@sized_rule("masked_select", lambda _, x, mask: _count(_flat_pair(x, mask)[1]))
def _masked_select(_: Context, size: int, x: Value, mask: Value) -> Value:
    return _compress(*_flat_pair(x, mask), size)


@rule("masked_scatter")
def _masked_scatter(context: Context, x: Value, mask: Value, source: Value) -> Value:
    flat, flags = _flat_pair(x, mask)
    context.refuse(_count(flags) > source.size, RuntimeError, "the source has fewer elements than the mask picks")
    taken = a.take(source.flatten(), 0, a.cumsum(flags.to(torch.int64), 0) - 1)
    return a.where(flags, taken, flat).reshape(a.broadcast_shape(x.shape, mask.shape))


@rule("masked_scatter_backward")
def _masked_scatter_backward(_: Context, gradient: Value, mask: Value, shape: Dims) -> Value:
    return _compress(*_flat_pair(gradient, mask), math.prod(shape)).reshape(shape)


def _count_repeats(context: Context, repeats: Value, size: int | None) -> Value:
    context.refuse(repeats < 0, RuntimeError, "repeats cannot be negative")
    return a.total(repeats.to(torch.int64))


def repeated_indices(starts: Value, size: int) -> Value:
    """For each of `size` places, the number of the last start that is not after it."""
    return a.cumsum(a.scatter(starts.full(0, [size]), [0], [starts], starts.full(1, []), operator.add), 0) - 1


@sized_rule("repeat_interleave.Tensor", _count_repeats)
def _repeat_interleave(context: Context, size: int, repeats: Value, stated: int | None) -> Value:
    context.refuse(
        stated not in (None, size), RuntimeError, f"output_size is {stated}, but the repeats add up to {size}"
    )
    repeats = repeats.flatten()
    return repeated_indices(a.cumsum(repeats, 0) - repeats, size)


def _count_bins(context: Context, x: Value, weights: Value | None, least: int) -> Value:
    context.refuse(x < 0, RuntimeError, "it takes no negative numbers")
    return a.maximum(a.largest(x.to(torch.int64)) + 1, least)


@sized_rule("bincount", _count_bins)
def _bincount(context: Context, size: int, x: Value, weights: Value | None, _: int) -> Value:
    return a.scatter(x.builder.full([size], 0, context.dtype), [0], [x], context.cast(weights or 1), operator.add)


# ---- Unique elements, or slices along `dim` ----


def _lexical_order(rows: Value) -> Value:
    if rows.shape[1] == 1:
        return sort(rows.squeeze(1), 0)[1].to(torch.int64)

    def by_column(order: Value, column: Value, rows: Value) -> list[Value]:
        return [a.take(order, 0, sort(a.gather(rows, [0, 1], [order, column]), 0)[1]), column - 1]

    last = rows.builder.scalar(rows.shape[1] - 1, torch.int64)
    return a.loop(lambda order, column, rows: column >= 0, by_column, rows.builder.iota(rows.shape[:1]), last, rows)[0]


def _runs(x: Value, dim: int | None, sorts: bool) -> tuple[Value, Value, Value]:
    """The slices in order, where each came from, and whether it starts a run of equal ones."""
    slices = x.flatten() if dim is None else a.at_least_1d(x).move(dim, 0)
    shape = [slices.shape[0], math.prod(slices.shape[1:])]
    order = x.builder.iota(shape[:1])
    if sorts:
        order = _lexical_order(slices.reshape(shape))
        slices = a.take(slices, 0, order)
    return slices, order, a.any_of(differs_from_previous(slices.reshape(shape), 0), [1])


def _unique(context: Context, size: int, x: Value, dim: int | None, sorts: bool) -> list[Value]:
    slices, order, starts = _runs(x, dim, sorts)
    values, run = _compress(slices, starts, size), a.cumsum(starts.to(torch.int64), 0) - 1
    inverse = a.scatter(run.full(0), [0], [order], run)
    counts = a.scatter(run.full(0, [size]), [0], [run], run.full(1, []), operator.add)
    results = [values, inverse.reshape(x.shape), counts] if dim is None else [values.move(0, dim), inverse, counts]
    # What was not asked for is empty.
    sizes = [each.numel() for each in context.example]
    return [
        each.full(0, [0]) if isinstance(n, int) and not n and each.size else each for each, n in zip(results, sizes)
    ]


def _count_runs(sorts: bool, place: int | None, _: Context, x: Value, *options: Any) -> Value:
    return _count(_runs(x, None if place is None else options[place], sorts)[2])


def _sized_unique(sorts: bool, place: int | None, context: Context, size: int, x: Value, *options: Any) -> list[Value]:
    return _unique(context, size, x, None if place is None else options[place], sorts)


# Whether each sorts, and which of its options is the dimension.
for _names, _kind in {
    "_unique _unique2": (True, None),
    "unique_dim": (True, 0),
    "unique_consecutive": (False, 2),
    "unique_dim_consecutive": (False, 0),
}.items():
    sized_rule(_names, partial(_count_runs, *_kind))(partial(_sized_unique, *_kind))


# PyTorch traces these with a wrong rank if the dimension is -1.
@decomposition("unique_dim")
def _unique_dim(x: torch.Tensor, dim: int, *options: bool) -> Any:
    return torch.ops.aten.unique_dim(x, x.dim() - 1, *options) if dim == -1 and x.dim() else NotImplemented


@decomposition("unique_consecutive")
def _unique_consecutive(x: torch.Tensor, *options: Any) -> Any:
    is_last = options[2:] == (-1,) and x.dim()
    return torch.ops.aten.unique_consecutive(x, *options[:2], x.dim() - 1) if is_last else NotImplemented
