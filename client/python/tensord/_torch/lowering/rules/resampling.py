"""Resizing and adaptive averages, which apply a banded matrix along each axis in turn.

The matrices depend on sizes alone. They are read off PyTorch's own kernels, so every mode has PyTorch's weights.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Value
from tensord._torch.lowering.rules.pooling import average_pool
from tensord._torch.lowering.table import Context, Unsupported, rule

aten = torch.ops.aten

# An op's kernel for images that are one row high.
type Kernel = Callable[[torch.Tensor], torch.Tensor]
# The row, the column and the weight of each entry.
type Matrix = tuple[torch.Tensor, torch.Tensor, torch.Tensor]

_WIDEST_BAND = 16  # In elements of the shorter side.


def _probe(kernel: Kernel, length: int, band: int = _WIDEST_BAND) -> Matrix:
    """Each comb has at most one tooth under a row. A comb weighted by position tells which."""
    places = torch.arange(length, dtype=torch.float64, device="cpu")
    combs = (places % band == places[:band, None]).double()
    weights, moments = kernel(torch.stack([combs, combs * places])[:, :, None]).squeeze(2)
    comb, rows = weights.nonzero().unbind(1)
    columns = moments[comb, rows] / weights[comb, rows]
    if ((columns - columns.round()).abs() > 1e-4).any():
        raise Unsupported("its scale is far from the ratio of its sizes")
    return rows, columns.round().long(), weights[comb, rows]


def _apply(x: Value, dim: int, matrix: Matrix, length: int) -> Value:
    order = matrix[0].argsort(stable=True)
    rows, columns, weights = (each[order] for each in matrix)
    taps = torch.arange(len(rows), device="cpu") - torch.searchsorted(rows, rows)
    shape = (int(taps.max()) + 1, length)
    indices = x.builder.constant(columns.new_zeros(shape).index_put((taps, rows), columns).int())
    taken = a.take(x, dim, indices)
    if len(rows) == length == indices.size and (weights == 1).all():
        return taken.squeeze(dim)
    factors = x.builder.constant(weights.new_zeros(shape).index_put((taps, rows), weights).to(x.dtype))
    factors = factors.broadcast(taken.shape, [dim, dim + 1])
    return a.total(a.where(factors.eq(0), 0, taken * factors), [dim])


def _along_axis(
    x: Value, dim: int, forward: Kernel, backward: Kernel, sizes: tuple[int, int], is_gradient: bool
) -> Value:
    """`sizes` are those of the forward op's input and output."""
    if sizes[0] <= sizes[1]:
        rows, columns, weights = _probe(forward, sizes[0])
    else:
        columns, rows, weights = _probe(backward, sizes[1])
    return _apply(x, dim, (columns, rows, weights) if is_gradient else (rows, columns, weights), sizes[not is_gradient])


def _floats(x: Value) -> Value:
    if not x.dtype.is_floating_point:
        raise Unsupported(f"it is only for floats, not {x.dtype}")
    return a.widen(x)


def _resize(name: str, x: Value, before: Dims, after: Dims, options: tuple[Any, ...], is_gradient: bool) -> Value:
    """The options end with a scale for each axis."""
    x, rank = _floats(x), len(after)
    for axis, sizes in enumerate(zip(before[-rank:], after)):
        given = (*options[:-rank], None, options[axis - rank])

        def forward(image: torch.Tensor, sizes: Dims = sizes, given: Any = given) -> torch.Tensor:
            return getattr(aten, name).default(image, [1, sizes[1]], *given)

        def backward(image: torch.Tensor, sizes: Dims = sizes, given: Any = given) -> torch.Tensor:
            return getattr(aten, name + "_backward")(image, [1, sizes[1]], [*image.shape[:3], sizes[0]], *given)

        x = _along_axis(x, x.rank - rank + axis, forward, backward, sizes, is_gradient)
    return x


def _upsample(name: str, _: Context, x: Value, after: Dims, *options: Any) -> Value:
    return _resize(name, x, x.shape, after, options, False)


def _upsample_backward(name: str, _: Context, gradient: Value, after: Dims, before: Dims, *options: Any) -> Value:
    return _resize(name, gradient, before, after, options, True)


# By the op for two dimensions. PyTorch decomposes the other forward ops.
for _name, _others in {
    "upsample_nearest2d": "upsample_nearest1d upsample_nearest3d",
    "_upsample_nearest_exact2d": "_upsample_nearest_exact1d _upsample_nearest_exact3d",
    "upsample_bilinear2d": "upsample_linear1d upsample_trilinear3d",
    "upsample_bicubic2d": "",
}.items():
    rule(" ".join(f"{each}_backward" for each in (_name, *_others.split())))(partial(_upsample_backward, _name))
for _name in ("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", "_upsample_lanczos2d_aa"):
    rule(f"{_name}.default")(partial(_upsample, _name))
    rule(f"{_name}_backward")(partial(_upsample_backward, _name))


@rule("_upsample_inter_area2d.default")
def _inter_area(_: Context, x: Value, after: Dims, *scales: float | None) -> Value:
    """If either axis grows, both are interpolated. A second row of output puts the kernel in that mode."""
    x, grows = _floats(x), any(scale > 1 if scale else new > old for old, new, scale in zip(x.shape[2:], after, scales))
    for dim, (size, scale) in enumerate(zip(after, scales), 2):

        def forward(image: torch.Tensor, size: int = size, scale: float | None = scale) -> torch.Tensor:
            return aten._upsample_inter_area2d(image, [1 + grows, size], None, scale)[:, :, :1]

        x = _apply(x, dim, _probe(forward, x.shape[dim], x.shape[dim] // size + 3), size)
    return x


def _adaptive_average(x: Value, before: Dims, after: Dims, is_gradient: bool) -> Value:
    x, rank = a.widen(x), len(after)
    if not x.size or 0 in after:
        return x.full(0, before if is_gradient else (*before[:-rank], *after))
    for dim, sizes in enumerate(zip(before[-rank:], after), x.rank - rank):

        def forward(image: torch.Tensor, sizes: Dims = sizes) -> torch.Tensor:
            return aten._adaptive_avg_pool2d(image, [1, sizes[1]])

        def backward(image: torch.Tensor, sizes: Dims = sizes) -> torch.Tensor:
            return aten._adaptive_avg_pool2d_backward(image, image.new_empty([*image.shape[:3], sizes[0]]))

        x = _along_axis(x, dim, forward, backward, sizes, is_gradient)
    return x


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_average_pool(_: Context, x: Value, after: Dims) -> Value:
    pairs = list(zip(x.shape[-len(after) :], after))
    if all(count and length % count == 0 for length, count in pairs):
        return average_pool(len(after), x, [length // count for length, count in pairs])
    return _adaptive_average(x, x.shape, after, False)


for _rank in (2, 3):
    rule(f"_adaptive_avg_pool{_rank}d_backward")(
        lambda _, gradient, x, rank=_rank: _adaptive_average(gradient, x.shape, gradient.shape[-rank:], True)
    )
