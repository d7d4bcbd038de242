"""What the rules are written in: XLA's ops, and a few functions like NumPy's."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

import torch

from tensord._torch.lowering import library as c
from tensord._torch.lowering.builder import Dims, Number, Operand, Value, apply, ops, replaced

type Combine = Callable[..., Value | Sequence[Value]]

exp = partial(apply, "exponential")
expm1 = partial(apply, "exponential-minus-one")
log = partial(apply, "log")
log1p = partial(apply, "log-plus-one")
sqrt = partial(apply, "sqrt")
rsqrt = partial(apply, "rsqrt")
sin = partial(apply, "sine")
cos = partial(apply, "cosine")
tanh = partial(apply, "tanh")
erf = partial(apply, "erf")
sigmoid = partial(apply, "logistic")
floor = partial(apply, "floor")
maximum = partial(apply, "maximum")
minimum = partial(apply, "minimum")


def is_inexact(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


def wide_type(dtype: torch.dtype) -> torch.dtype:
    """PyTorch computes narrow floats in float32, and rounds once at the end of an op."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def widen(x: Value) -> Value:
    return x.to(wide_type(x.dtype))


def lowest(dtype: torch.dtype) -> Number:
    return -math.inf if dtype.is_floating_point else False if dtype == torch.bool else torch.iinfo(dtype).min


def highest(dtype: torch.dtype) -> Number:
    return math.inf if dtype.is_floating_point else True if dtype == torch.bool else torch.iinfo(dtype).max


def where(condition: Value, x: Operand, y: Operand) -> Value:
    """One of the choices is an array."""
    return apply("select", condition, x, y)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def is_nan(x: Value) -> Value:
    return x.ne(x)


def real(x: Value) -> Value:
    return apply("real", x) if x.dtype.is_complex else x


def conj(x: Value) -> Value:
    return apply("complex", apply("real", x), -apply("imag", x)) if x.dtype.is_complex else x


def concatenate(arrays: Sequence[Value], dim: int) -> Value:
    first = arrays[0]
    return first if len(arrays) == 1 else first.builder.add("concatenate", ops(arrays), first.dim(dim))


def stack(arrays: Sequence[Value], dim: int) -> Value:
    return concatenate([each.unsqueeze(dim) for each in arrays], dim)


def at_least_1d(x: Value) -> Value:
    return x.reshape(x.shape or [1])


def broadcast_shape(*shapes: Dims) -> tuple[int, ...]:
    rank = max(map(len, shapes))
    columns = zip(*[(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes])
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)


def other_dims(x: Value, dims: Dims) -> list[int]:
    return [dim for dim in range(x.rank) if dim not in dims]


def loop(goes_on: Callable[..., Value], step: Callable[..., Sequence[Value]], *state: Value) -> list[Value]:
    """Both functions take the state, and can use no other arrays. `step` gives the first few of its next values."""
    builder = state[0].builder
    initial, condition, body = builder.tuple(state), builder.nested(), builder.nested()
    test = condition.finish(any_of(goes_on(*condition.parameters_like(initial))))
    before = body.parameters_like(initial)
    after = step(*before)
    return builder.add("while", test, body.finish([*after, *before[len(after) :]]), initial.op).elements()


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result = x.full(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


# ---- Reductions ----


def _fold(name: str, arrays: Sequence[Value], initial: Sequence[Number], combine: Combine, over: object) -> list[Value]:
    builder = arrays[0].builder
    scalars = [builder.scalar(number, each.dtype) for number, each in zip(initial, arrays)]
    subroutine = builder.subroutine(combine, 2 * [each.dtype for each in arrays])
    return builder.add(name, ops(arrays), ops(scalars), subroutine, over).elements()


def reduce_all(arrays: Sequence[Value], initial: Sequence[Number], combine: Combine, dims: Dims) -> list[Value]:
    return _fold("reduce", arrays, initial, combine, c.ints(dims))


def reduce(x: Value, initial: Number, combine: Combine, dims: Dims | None = None, keep: bool = False) -> Value:
    """None is all dimensions. With `keep` they stay, with size 1."""
    dims = sorted(range(x.rank) if dims is None or not x.rank else {x.dim(dim) for dim in dims})
    if not dims:
        return x
    result = reduce_all([x], [initial], combine, dims)[0]
    return result.reshape([1 if dim in dims else size for dim, size in enumerate(x.shape)]) if keep else result


def total(x: Value, dims: Dims | None = None, keep: bool = False) -> Value:
    return reduce(x, 0, operator.add, dims, keep)


def count_along(x: Value, dims: Dims | None) -> int:
    return x.size if dims is None or not x.rank else math.prod(x.shape[dim] for dim in dims)


def mean(x: Value, dims: Dims | None = None, keep: bool = False) -> Value:
    return total(x, dims, keep) / count_along(x, dims)


def largest(x: Value, dims: Dims | None = None, keep: bool = False) -> Value:
    return reduce(x, lowest(x.dtype), maximum, dims, keep)


def smallest(x: Value, dims: Dims | None = None, keep: bool = False) -> Value:
    return reduce(x, highest(x.dtype), minimum, dims, keep)


def any_of(x: Value, dims: Dims | None = None, keep: bool = False) -> Value:
    return reduce(x, False, operator.or_, dims, keep)


def all_of(x: Value, dims: Dims | None = None, keep: bool = False) -> Value:
    return reduce(x, True, operator.and_, dims, keep)


def window(
    size: Dims = (), stride: Dims = (), low: Dims = (), high: Dims = (), base_dilation: Dims = (), dilation: Dims = ()
) -> c.Window:
    return c.Window(c.ints(size), c.ints(stride), 0, *map(c.ints, (low, high, base_dilation, dilation)))


def reduce_window(arrays: Sequence[Value], initial: Sequence[Number], combine: Combine, over: c.Window) -> list[Value]:
    return _fold("reduce_window", arrays, initial, combine, over)


def scan(x: Value, initial: Number, combine: Combine, dim: int) -> Value:
    """The compiler makes linear work of this window."""
    if x.size <= 1:
        return x
    length = x.shape[dim]
    over = window(replaced([1] * x.rank, dim, length), low=replaced([0] * x.rank, dim, length - 1))
    return reduce_window([x], [initial], combine, over)[0]


def cumsum(x: Value, dim: int) -> Value:
    return scan(x, 0, operator.add, dim)


def dot(
    x: Value, y: Value, summed: tuple[Dims, Dims], batch: tuple[Dims, Dims] = ((), ()), dtype: torch.dtype = None
) -> Value:
    """The result has the batch, the other dimensions of `x`, and those of `y`."""
    return x.call("dot_general", y.op, c.DotDims(*map(c.ints, (*summed, *batch))), c.TYPES[dtype or x.dtype])


def matmul(x: Value, y: Value) -> Value:
    """Of matrices with equal batches."""
    batch = range(x.rank - 2)
    return dot(x, y, ([x.rank - 1], [y.rank - 2]), (batch, batch))


# ---- Indexing. An index out of range is clamped when it reads, and dropped when it writes. ----


def overwrite(_: Value, update: Value) -> Value:
    return update


def _index_dims(x: Value, dims: Dims, indices: Sequence[Value], place: int) -> tuple[Value, c.IndexDims, list[int]]:
    """The index vectors, what they mean, and the shape of all windows. The indices' shape comes at `place` in that."""
    shape = broadcast_shape(*[each.shape for each in indices])
    kept = [x.shape[dim] for dim in other_dims(x, dims)]
    windows = [dim if dim < place else dim + len(shape) for dim in range(len(kept))]
    vectors = stack([each.expand(shape) for each in indices], -1)
    numbers = c.IndexDims(c.ints(windows), c.ints(sorted(dims)), c.ints(dims), index_vector_dim=len(shape))
    return vectors, numbers, [*kept[:place], *shape, *kept[place:]]


def gather(x: Value, dims: Dims, indices: Sequence[Value], place: int = 0) -> Value:
    """There is an array of indices for each of `dims`."""
    vectors, numbers, shape = _index_dims(x, dims, indices, place)
    if not x.size:
        return x.full(0, shape)
    return x.call("gather", vectors.op, numbers, c.ints([1 if dim in dims else n for dim, n in enumerate(x.shape)]))


def take(x: Value, dim: int, indices: Value) -> Value:
    return gather(x, [x.dim(dim)], [indices], x.dim(dim))


def _scatter(x: Value, vectors: Value, updates: Value, combine: Combine, numbers: c.IndexDims) -> Value:
    if not x.size or not updates.size:
        return x
    subroutine = x.builder.subroutine(combine, [x.dtype, x.dtype])
    return x.builder.add("scatter", ops([x]), vectors.op, ops([updates]), subroutine, numbers)


def scatter(
    x: Value, dims: Dims, indices: Sequence[Value], updates: Value, combine: Combine = overwrite, place: int = 0
) -> Value:
    """The mirror of `gather`."""
    vectors, numbers, shape = _index_dims(x, dims, indices, place)
    return _scatter(x, vectors, updates.expand(shape), combine, numbers)


def _along(x: Value, dim: int) -> c.IndexDims:
    batch = c.ints(other_dims(x, [dim]))
    return c.IndexDims(c.ints([]), c.ints([dim]), c.ints([dim]), batch, batch, x.rank)


def take_along(x: Value, dim: int, indices: Value) -> Value:
    """The arrays have equal sizes, but for `dim`."""
    if not x.size:
        return x.full(0, indices.shape)
    return x.call("gather", indices.op, _along(x, x.dim(dim)), c.ints([1] * x.rank))


def scatter_along(x: Value, dim: int, indices: Value, updates: Value, combine: Combine = overwrite) -> Value:
    return _scatter(x, indices, updates, combine, _along(x, x.dim(dim)))


def update_slice(x: Value, update: Value, dim: int, start: Value | int) -> Value:
    if update.shape == x.shape:
        return update
    first = start if isinstance(start, Value) else x.builder.scalar(start, torch.int64)
    starts = [first if each == x.dim(dim) else first.full(0) for each in range(x.rank)]
    return x.call("dynamic_update_slice", update.op, ops(starts))
