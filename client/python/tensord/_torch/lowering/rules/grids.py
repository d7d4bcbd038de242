"""grid_sample, in two or three dimensions. Arrays over the taps have the shape (batch, point, tap of each axis...)."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Value, apply
from tensord._torch.lowering.table import Context, rule

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_A = -0.75  # Of the cubic kernel.


@dataclass
class _Taps:
    """Along one axis."""

    indices: Value
    is_inside: Value
    weights: Value
    slopes: Value  # Of the weights, against the grid's coordinate.


def _confine(x: Value, length: int, padding: int, aligns: bool) -> tuple[Value, Value]:
    """The coordinate that the padding leads to, and its slope."""
    slope = x.full(1)
    if padding == _REFLECTION:
        low, span = (0, length - 1) if aligns else (-0.5, length)
        distance = abs(x - low)
        rest, is_turned = distance % span, (a.floor(distance / span) % 2).ne(0)
        slope = a.where((x < low).ne(is_turned), -1, slope)
        x = a.where(is_turned, span - rest, rest) + low if span else x.full(0)
    if padding != _ZEROS:
        x, slope = a.clamp(x, 0, length - 1), a.where((x <= 0) | (x >= length - 1), 0, slope)
    return x, slope


def _taps(coordinate: Value, dim: int, length: int, mode: int, padding: int, aligns: bool) -> _Taps:
    scale = (length - 1 if aligns else length) / 2
    x = (coordinate + 1) * scale - (0 if aligns else 0.5)
    x, slope = (x, x.full(1)) if mode == _CUBIC else _confine(x, length, padding, aligns)
    shape = [{_LINEAR: 2, _NEAREST: 1, _CUBIC: 4}[mode] if each == dim else size for each, size in enumerate(x.shape)]
    tap = x.builder.iota(shape, dim, x.dtype) - (mode == _CUBIC)
    places = (apply("round-nearest-even", x) if mode == _NEAREST else a.floor(x)) + tap
    gap, side = abs(x - places), a.where(tap > 0, -scale, tap.full(scale)) * slope
    if mode == _CUBIC:
        is_near = (tap - 0.5) * (tap - 0.5) < 1
        near, far = (1, 0, -_A - 3, _A + 2), (-4 * _A, 8 * _A, -5 * _A, _A)
        weights = a.where(is_near, *[a.polynomial(gap, each) for each in (near, far)])
        slopes = (
            a.where(is_near, *[a.polynomial(gap, [each[1], 2 * each[2], 3 * each[3]]) for each in (near, far)]) * side
        )
        places = _confine(places, length, padding, aligns)[0]
    else:
        weights, slopes = (1 - gap, -side) if mode == _LINEAR else (gap.full(1), gap.full(0))
    return _Taps(places.to(torch.int64), (places >= 0) & (places < length), weights, slopes)


class _Sampling:
    def __init__(self, x: Value, grid: Value, mode: int, padding: int, aligns: bool) -> None:
        rank = grid.shape[-1]
        self.points = (grid.shape[0], math.prod(grid.shape[1:-1]), *[1] * rank)
        coordinates = [a.widen(grid).select(-1, rank - 1 - axis).reshape(self.points) for axis in range(rank)]
        self.axes = [_taps(each, dim, x.shape[dim], mode, padding, aligns) for dim, each in enumerate(coordinates, 2)]
        self.dims = [0, *range(2, x.rank)]
        self.indices = [x.builder.iota(self.points), *[axis.indices for axis in self.axes]]
        self.is_inside = reduce(operator.and_, [axis.is_inside for axis in self.axes]).unsqueeze(-1)
        self.values = a.where(self.is_inside, a.gather(a.widen(x), self.dims, self.indices), 0)  # The channel is last.

    def weights(self, derived: _Taps | None = None) -> Value:
        first, *rest = (axis.slopes if axis is derived else axis.weights for axis in self.axes)
        return math.prod(rest, start=first).unsqueeze(-1)


@rule("grid_sampler_2d grid_sampler_3d")
def _grid_sample(_: Context, x: Value, grid: Value, mode: int, padding: int, aligns: bool) -> Value:
    sampling = _Sampling(x, grid, mode, padding, aligns)
    sums = a.total(sampling.values * sampling.weights(), range(2, x.rank))
    return sums.move(-1, 1).reshape((*x.shape[:2], *grid.shape[1:-1]))


@rule("grid_sampler_2d_backward grid_sampler_3d_backward")
def _grid_sample_backward(
    _: Context, gradient: Value, x: Value, grid: Value, mode: int, padding: int, aligns: bool, wanted: Sequence[bool]
) -> list[Value]:
    sampling = _Sampling(x, grid, mode, padding, aligns)
    gradient = a.widen(gradient).move(1, -1).reshape((*sampling.points, x.shape[1]))
    shares = a.where(sampling.is_inside, gradient * sampling.weights(), 0)
    for_x = a.scatter(gradient.full(0, x.shape), sampling.dims, sampling.indices, shares, operator.add)
    for_grid = [
        a.total(sampling.values * gradient * sampling.weights(axis), range(2, x.rank + 1)) for axis in sampling.axes
    ]
    return [for_x, a.stack(for_grid[::-1], -1).reshape(grid.shape)]
