"""Maxima and averages of windows."""

import math
import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering import library as c
from tensord._torch.lowering.builder import Dims, Value
from tensord._torch.lowering.rules.convolution import for_each_dim
from tensord._torch.lowering.rules.reductions import index_type
from tensord._torch.lowering.table import Context, decomposition, rule


@dataclass
class _Axis:
    length: int
    size: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        room = self.length + 2 * self.padding - self.span
        count = (room + (self.stride - 1) * self.ceil_mode) // self.stride + 1
        return count - (self.ceil_mode and (count - 1) * self.stride >= self.length + self.padding)

    @property
    def high_padding(self) -> int:
        return max((self.count - 1) * self.stride + self.span - self.length - self.padding, 0)


def _axes(x: Value, rank: int, size: Dims, stride: Dims, padding: Dims, dilation: Dims, ceil_mode: bool) -> list[_Axis]:
    """One for each dimension of `x`."""
    lists = (for_each_dim(each, rank) for each in (size, stride or size, padding, dilation))
    batch = [_Axis(length, 1, 1, 0, 1, False) for length in x.shape[:-rank]]
    return batch + [_Axis(n, k, s, p, d, ceil_mode) for n, k, s, p, d in zip(x.shape[-rank:], *lists)]


def _window(axes: list[_Axis]) -> c.Window:
    size, stride, low, high, dilation = zip(*[(e.size, e.stride, e.padding, e.high_padding, e.dilation) for e in axes])
    return a.window(size, stride, low, high, dilation=dilation)


# ---- Maxima. Of equals the first counts, but of NaNs the last. ----


def _keeps(held: Value, following: Value) -> Value:
    return ~((following > held) | a.is_nan(following))


def _pick_maximum(x: Value, i: Value, y: Value, j: Value) -> list[Value]:
    """Padding has the highest index."""
    takes_y = a.where(a.is_nan(y), ~a.is_nan(x) | (j > i), (y > x) | (y.eq(x) & (j < i)))
    return [a.where(takes_y, y, x), a.where(takes_y, j, i)]


def _plane_positions(x: Value, rank: int) -> Value:
    """The index of each element within the last `rank` dimensions."""
    area = math.prod(x.shape[-rank:])
    return x.builder.iota([area], dtype=index_type(area)).reshape(x.shape[-rank:]).expand(x.shape)


def _max_pool(rank: int, _: Context, x: Value, *options: Any) -> list[Value]:
    """The indices cost nothing unless they are used."""
    window, positions = _window(_axes(x, rank, *options)), _plane_positions(x, rank)
    indices = a.reduce_window([x, positions], [a.lowest(x.dtype), a.highest(positions.dtype)], _pick_maximum, window)[1]
    return [a.reduce_window([x], [a.lowest(x.dtype)], a.maximum, window)[0], indices]


rule("max_pool2d_with_indices")(partial(_max_pool, 2))
rule("max_pool3d_with_indices")(partial(_max_pool, 3))


@torch.library.custom_op("tensord::max_pool_backward", mutates_args=())  # type: ignore[untyped-decorator]
def _max_pool_backward_op(
    gradient: torch.Tensor,
    x: torch.Tensor,
    rank: int,
    size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> torch.Tensor:
    """It finds the maxima again, so that the forward pass need not keep their indices."""
    options = (size, stride, padding, dilation, ceil_mode)
    indices = getattr(torch.ops.aten, f"max_pool{rank}d_with_indices")(x, *options)[1]
    return getattr(torch.ops.aten, f"max_pool{rank}d_with_indices_backward")(gradient, x, *options, indices)


@_max_pool_backward_op.register_fake  # type: ignore[untyped-decorator]
def _like_input(_: torch.Tensor, x: torch.Tensor, *options: Any) -> torch.Tensor:
    return torch.empty_like(x, memory_format=torch._prims_common.suggest_memory_format(x))


for _rank in (2, 3):
    decomposition(f"max_pool{_rank}d_with_indices_backward")(
        lambda gradient, x, *options, rank=_rank: _max_pool_backward_op(gradient, x, rank, *options[:-1])
    )


@rule("tensord::max_pool_backward")
def _max_pool_backward(context: Context, gradient: Value, x: Value, rank: int, *options: Any) -> Value:
    x, gradient, axes = a.widen(x), a.widen(gradient), _axes(x, rank, *options)
    if any(axis.dilation > 1 for axis in axes):  # XLA's op has no dilation.
        return _send_to_indices(rank, context, gradient, x, _max_pool(rank, context, x, *options)[1])
    select, add = (x.builder.subroutine(each, [x.dtype, x.dtype]) for each in (_keeps, operator.add))
    return x.call("select_and_scatter", gradient.op, x.full(0, []).op, select, add, _window(axes))


# ---- Averages ----


def _divided(sums: Value, axes: list[_Axis], counts_padding: bool, divisor: int | None) -> Value:
    if divisor or all(e.high_padding <= e.padding if counts_padding else e.padding + e.high_padding == 0 for e in axes):
        return sums / (divisor or math.prod(axis.size for axis in axes))
    counts = sums.builder.scalar(1, torch.int32)
    for dim, axis in enumerate(axes):
        if axis.size > 1:
            starts, margin = sums.iota(dim, torch.int32) * axis.stride - axis.padding, axis.padding * counts_padding
            counts = counts * (a.minimum(starts + axis.size, axis.length + margin) - a.maximum(starts, -margin))
    return sums / counts.to(sums.dtype)


def average_pool(
    rank: int,
    x: Value,
    size: Dims,
    stride: Dims = (),
    padding: Dims = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    axes = _axes(x, rank, size, stride, padding, [1], ceil_mode)
    return _divided(a.reduce_window([a.widen(x)], [0], operator.add, _window(axes))[0], axes, counts_padding, divisor)


def _average_pool_backward(
    rank: int,
    _: Context,
    gradient: Value,
    x: Value,
    size: Dims,
    stride: Dims,
    padding: Dims,
    ceil_mode: bool,
    *rest: Any,
) -> Value:
    axes = _axes(x, rank, size, stride, padding, [1], ceil_mode)
    low = [axis.size - 1 - axis.padding for axis in axes]
    high = [axis.length + axis.padding - 1 - (axis.count - 1) * axis.stride for axis in axes]
    shares = _divided(a.widen(gradient), axes, *rest).pad(low, high, interior=[axis.stride - 1 for axis in axes])
    return a.reduce_window([shares], [0], operator.add, a.window([axis.size for axis in axes]))[0]


for _rank in (2, 3):
    rule(f"avg_pool{_rank}d")(lambda _, *args, rank=_rank: average_pool(rank, *args))
    rule(f"avg_pool{_rank}d_backward")(partial(_average_pool_backward, _rank))


# ---- Maxima of windows that are not evenly spaced ----


def _planes(x: Value, rank: int) -> Value:
    return x.reshape([*x.shape[:-rank], math.prod(x.shape[-rank:])])


def _max_at(x: Value, coordinates: list[Value]) -> list[Value]:
    """For each axis, the coordinates have the batch or none, then the outputs, and then the places in a window."""
    rank, batch = len(coordinates), x.rank - len(coordinates)
    shape = [*x.shape[:batch], *[each.shape[-2] for each in coordinates], *[each.shape[-1] for each in coordinates]]
    positions = x.builder.full(shape, 0, torch.int64)
    for dim, each in enumerate(coordinates, batch):
        positions = positions * x.shape[dim] + each.broadcast(shape, [*range(each.rank - 2), dim, dim + rank])
    values = a.take_along(_planes(x, rank), -1, _planes(positions, 2 * rank)).reshape(shape)
    initial = [a.lowest(x.dtype), a.highest(torch.int64)]
    return a.reduce_all([values, positions], initial, _pick_maximum, range(x.rank, x.rank + rank))


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(_: Context, x: Value, counts: Dims) -> list[Value]:
    coordinates = []
    for length, count in zip(x.shape[-len(counts) :], counts):
        shape = [count, length // count + 2 * bool(length % count) if count else 1]
        outputs = x.builder.iota(shape)
        last = ((outputs + 1) * length - 1) / count
        coordinates.append(a.minimum(outputs * length / count + outputs.iota(1), last))
    return _max_at(x, coordinates)


@rule("fractional_max_pool2d fractional_max_pool3d")
def _fractional_max_pool(_: Context, x: Value, sizes: Dims, counts: Dims, samples: Value) -> list[Value]:
    rank, coordinates = len(sizes), []
    samples = samples.reshape((*x.shape[:-rank], rank))
    for axis, (length, size, count) in enumerate(zip(x.shape[-rank:], sizes, counts)):
        sample = samples.select(-1, 1 - axis if rank == 2 else axis).unsqueeze(-1)
        outputs, step = x.builder.iota([count]), sample.full(length - size, []) / max(count - 1, 1)
        starts = ((outputs.to(x.dtype) + sample) * step).to(torch.int64) - (sample * step).to(torch.int64)
        coordinates.append(a.where(outputs.eq(count - 1), length - size, starts).unsqueeze(-1) + x.builder.iota([size]))
    return _max_at(x, coordinates)


def _send_to_indices(rank: int, _: Context, gradient: Value, x: Value, *options: Any) -> Value:
    blank, gradient = _planes(a.widen(x), rank).full(0), _planes(a.widen(gradient), rank)
    return a.scatter_along(blank, -1, _planes(options[-1], rank), gradient, operator.add).reshape(x.shape)


for _rank in (2, 3):
    rule(f"adaptive_max_pool{_rank}d_backward fractional_max_pool{_rank}d_backward")(partial(_send_to_indices, _rank))
