"""Gathers and scatters. XLA clamps or drops an index that is out of range, so each is checked."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Number, Operand, Value, replaced
from tensord._torch.lowering.table import Context, Unsupported, rule

# Scatters into an array, with the updates and the way to combine them.
type Scatter = Callable[[Value, Value, a.Combine], Value]

_COMBINE: dict[str | None, a.Combine] = {
    None: a.overwrite,
    "add": operator.add,
    "sum": operator.add,
    "mean": operator.add,
    "multiply": operator.mul,
    "prod": operator.mul,
    "amax": a.maximum,
    "amin": a.minimum,
}


def checked(context: Context, index: Value, length: int, error: type[Exception] = IndexError) -> Value:
    context.refuse((index < 0) | (index >= length), error, f"an index is out of range for size {length}")
    return index


def _wrapped(index: Value, length: int) -> Value:
    index = index.to(torch.int64)
    return a.where(index < 0, index + length, index)


@rule("embedding")
def _embedding(context: Context, table: Value, index: Value, *_: object) -> Value:
    return a.take(table, 0, checked(context, index, table.shape[0]))


@rule("embedding_dense_backward")
def _embedding_backward(_: Context, gradient: Value, index: Value, rows: int, padding: int, scales: bool) -> Value:
    gradient = a.widen(gradient)
    if scales:
        counts = a.scatter(gradient.full(0, [rows]), [0], [index], gradient.full(1, []), operator.add)
        gradient = gradient / a.take(counts, 0, index).unsqueeze(-1)
    index = a.where(index.eq(padding), -1, index) if padding >= 0 else index
    return a.scatter(gradient.full(0, [rows, gradient.shape[-1]]), [0], [index], gradient, operator.add)


@rule("index_select.default")
def _index_select(context: Context, x: Value, dim: int, index: Value) -> Value:
    rows = a.at_least_1d(x)
    result = a.take(rows, dim, checked(context, index.flatten(), rows.shape[dim]))
    return result if x.rank else result.reshape([])


def _corner(x: Value, shape: Dims, but: int | None = None) -> Value:
    for dim, size in enumerate(shape):
        x = x if dim == but else x.slice(dim, 0, size)
    return x


@rule("gather.default")
def _gather(context: Context, x: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    if not index.size:
        return x.full(0, index.shape)
    x, places = a.at_least_1d(x), a.at_least_1d(index)
    checked(context, places, x.shape[dim], RuntimeError)
    return a.take_along(_corner(x, places.shape, x.dim(dim)), dim, places).reshape(index.shape)


# ---- Indexing as in NumPy ----


def is_mask(index: Value | torch.Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _advanced(x: Value, indices: Sequence[Value | None]) -> tuple[list[int], list[Value], int]:
    """The dimensions that are indexed, their indices, and where the indices' shape comes in the result."""
    given = {dim: index for dim, index in enumerate(indices) if index}
    if any(map(is_mask, given.values())):
        raise Unsupported("the size of its result depends on a mask")
    dims = list(given)
    place = dims[0] if dims[-1] - dims[0] + 1 == len(dims) else 0
    return dims, [_wrapped(index, x.shape[dim]) for dim, index in given.items()], place


def _check_all(context: Context, x: Value, dims: Dims, indices: Sequence[Value]) -> None:
    if all(index.size for index in indices):
        for dim, index in zip(dims, indices):
            checked(context, index, x.shape[dim])


def index(context: Context, x: Value, indices: Sequence[Value | None], is_checked: bool = True) -> Value:
    dims, places, place = _advanced(x, indices)
    if is_checked:
        _check_all(context, x, dims, places)
    return a.gather(x, dims, places, place)


def _put_through_mask(context: Context, x: Value, dim: int, mask: Value, values: Value, adds: bool) -> Value:
    flat = x.reshape([*x.shape[:dim], mask.size, *x.shape[dim + mask.rank :]])
    values, mask = values.squeeze(*range(values.rank - flat.rank)), mask.flatten()
    values = values.reshape((1,) * (flat.rank - values.rank) + values.shape)
    if values.shape[dim] != 1:
        ones = mask.to(torch.int64)
        context.refuse(a.total(ones).ne(values.shape[dim]), RuntimeError, "the values do not match the mask in number")
        values = a.take(values, dim, a.cumsum(ones, 0) - 1)
    return a.where(mask.broadcast(flat.shape, [dim]), flat + values if adds else values, flat).reshape(x.shape)


def index_put(
    context: Context, x: Value, indices: Sequence[Value | None], values: Value, adds: bool, is_checked: bool = True
) -> Value:
    given = [index for index in indices if index]
    if len(given) == 1 and is_mask(given[0]):
        return _put_through_mask(context, x, indices.index(given[0]), given[0].to(torch.bool), values.to(x.dtype), adds)
    dims, places, place = _advanced(x, indices)
    if is_checked:
        _check_all(context, x, dims, places)
    rank = x.rank - len(dims) + max(each.rank for each in places)
    values = values.squeeze(*range(values.rank - rank)).to(x.dtype)
    return a.scatter(x, dims, places, values, operator.add if adds else a.overwrite, place)


rule("index.Tensor")(index)
rule("_unsafe_index.Tensor")(partial(index, is_checked=False))
rule("index_put.default")(index_put)
rule("_unsafe_index_put")(partial(index_put, is_checked=False))
rule("_index_put_impl")(lambda context, x, indices, values, adds, _: index_put(context, x, indices, values, adds))


@rule("take")
def _take(context: Context, x: Value, places: Value) -> Value:
    return index(context, x.flatten(), [places])


@rule("put")
def _put(context: Context, x: Value, places: Value, values: Value, adds: bool) -> Value:
    return index_put(context, x.flatten(), [places.flatten()], values.flatten(), adds).reshape(x.shape)


# ---- Scatters along one dimension ----


def _reduce_into(x: Value, updates: Value, scatter: Scatter, reduce: str | None, include_self: bool) -> Value:
    if reduce:
        x, updates = a.widen(x), a.widen(updates)
    if not include_self:
        neutral = (
            a.lowest(x.dtype) if reduce == "amax" else a.highest(x.dtype) if reduce == "amin" else reduce == "prod"
        )
        x = scatter(x, updates.full(neutral), a.overwrite)
    result = scatter(x, updates, _COMBINE[reduce])
    if reduce != "mean":
        return result
    counts = scatter(x.full(include_self), updates.full(1), operator.add)
    counts = a.where(counts.eq(0), 1, counts)
    return result / counts if a.is_inexact(x.dtype) else result / counts - (result % counts < 0).to(x.dtype)


@rule("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    context: Context,
    x: Value,
    dim: int,
    places: Value,
    source: Operand,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if not places.size:
        return x
    whole, places = a.at_least_1d(x), a.at_least_1d(places)
    dim = whole.dim(dim)
    checked(context, places, whole.shape[dim], RuntimeError)
    updates = (
        _corner(a.at_least_1d(source), places.shape) if isinstance(source, Value) else x.full(source, places.shape)
    )

    def scatter(into: Value, updates: Value, combine: a.Combine) -> Value:
        if replaced(places.shape, dim, 0) == replaced(into.shape, dim, 0):
            return a.scatter_along(into, dim, places, updates, combine)
        indices = [places if each == dim else places.iota(each, places.dtype) for each in range(into.rank)]
        return a.scatter(into, range(into.rank), indices, updates, combine)

    return _reduce_into(whole, updates.to(x.dtype), scatter, reduce, include_self).reshape(x.shape)


rule("scatter_add.default")(partial(_scatter, reduce="add"))


@rule("index_copy.default index_reduce")
def _scatter_slices(
    context: Context,
    x: Value,
    dim: int,
    places: Value,
    source: Value,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    whole, places = a.at_least_1d(x), places.flatten()
    dim = whole.dim(dim)
    checked(context, places, whole.shape[dim])
    updates = source.reshape(replaced(whole.shape, dim, places.size))
    if places.size == 1 and not reduce:
        return a.update_slice(whole, updates, dim, places.reshape([])).reshape(x.shape)

    def scatter(into: Value, updates: Value, combine: a.Combine) -> Value:
        return a.scatter(into, [dim], [places], updates, combine, dim)

    return _reduce_into(whole, updates, scatter, reduce, include_self).reshape(x.shape)


@rule("index_add.default")
def _index_add(context: Context, x: Value, dim: int, places: Value, source: Value, alpha: Number) -> Value:
    return _scatter_slices(context, x, dim, places, source if alpha == 1 else source * alpha, "add")


@rule("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(context: Context, x: Value, dim: int, places: Value, value: Operand) -> Value:
    indices = [*[None] * x.dim(dim), places.flatten()]
    return index_put(context, a.at_least_1d(x), indices, context.cast(value), False).reshape(x.shape)
