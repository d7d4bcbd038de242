"""Fourier transforms."""

import math

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering import library as c
from tensord._torch.lowering.builder import Dims, Value, apply
from tensord._torch.lowering.table import Context, rule

_FORWARD, _INVERSE, _REAL, _INVERSE_REAL = range(4)
_MOST_DIMS = 3  # Of one op.


def _transform(x: Value, kind: int, dims: Dims, last_length: int | None = None) -> Value:
    if not dims:
        return x
    others, dims = dims[:-_MOST_DIMS], [x.dim(dim) for dim in dims[-_MOST_DIMS:]]
    if kind in (_INVERSE, _INVERSE_REAL):
        x = _transform(x, _INVERSE, others)
    order, lengths = [*a.other_dims(x, dims), *dims], [x.shape[dim] for dim in dims]
    x = x.permute(order).call("fft", kind, c.ints([*lengths[:-1], last_length or lengths[-1]]))
    x = x.permute([order.index(dim) for dim in range(x.rank)])
    return _transform(x, _FORWARD, others) if kind in (_FORWARD, _REAL) else x


def _normalized(x: Value, points: int, mode: int, is_inverse: bool) -> Value:
    """The modes 0, 1 and 2 divide by nothing, by the root of the points and by the points. XLA's inverse has 2."""
    scale = points ** (is_inverse - mode / 2)
    if scale == 1:
        return x
    return apply("complex", a.real(x) * scale, apply("imag", x) * scale) if x.dtype.is_complex else x * scale


def _points(x: Value, dims: Dims) -> int:
    return math.prod(x.shape[dim] for dim in dims)


@rule("_fft_c2c")
def _complex(_: Context, x: Value, dims: Dims, mode: int, is_forward: bool) -> Value:
    return _normalized(
        _transform(x, _FORWARD if is_forward else _INVERSE, dims), _points(x, dims), mode, not is_forward
    )


@rule("_fft_r2c")
def _from_real(context: Context, x: Value, dims: Dims, mode: int, is_one_sided: bool) -> Value:
    result = _transform(a.widen(x), _REAL, dims) if is_one_sided else _transform(context.cast(x), _FORWARD, dims)
    return _normalized(result, _points(x, dims), mode, False)


@rule("_fft_c2r")
def _to_real(_: Context, x: Value, dims: Dims, mode: int, length: int) -> Value:
    result = _transform(x.pad_dim(dims[-1], 0, length // 2 + 1 - x.shape[dims[-1]]), _INVERSE_REAL, dims, length)
    return _normalized(result, _points(result, dims), mode, True)


@rule("fft_fftfreq")
def _frequencies(context: Context, count: int, spacing: float) -> Value:
    steps = context.builder.iota([count])
    return a.widen(context.cast(a.where(steps > (count - 1) // 2, steps - count, steps))) * (1 / (count * spacing))


@rule("fft_rfftfreq")
def _real_frequencies(context: Context, count: int, spacing: float) -> Value:
    return context.builder.iota([count // 2 + 1], dtype=a.wide_type(context.dtype)) * (1 / (count * spacing))
