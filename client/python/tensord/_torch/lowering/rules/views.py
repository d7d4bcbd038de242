"""Ops that only move data, by amounts that are known beforehand."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Number, Value, apply
from tensord._torch.lowering.table import Context, rule


@rule("view.default view_copy.default _unsafe_view _reshape_alias _reshape_copy prims::reshape")
def _view(_: Context, x: Value, shape: Dims, strides: Dims = ()) -> Value:
    return x.reshape([x.size // -math.prod(shape) if size == -1 else size for size in shape])


@rule("expand expand_copy")
def _expand(_: Context, x: Value, shape: Dims) -> Value:
    return x.expand([x.shape[dim - len(shape)] if size == -1 else size for dim, size in enumerate(shape)])


@rule("transpose.int transpose_copy t t_copy")
def _transpose(_: Context, x: Value, first: int = 0, second: int = -1) -> Value:
    swapped = {x.dim(first): x.dim(second), x.dim(second): x.dim(first)}
    return x.permute([swapped.get(dim, dim) for dim in range(x.rank)])


@rule("squeeze squeeze_copy prims::squeeze")
def _squeeze(_: Context, x: Value, dims: Dims | int | None = None) -> Value:
    return x.squeeze(*(range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims))


rule("permute permute_copy prims::transpose")(lambda _, x, order: x.permute(order))
rule("unsqueeze unsqueeze_copy")(lambda _, x, dim: x.unsqueeze(dim))
rule("prims::broadcast_in_dim")(lambda _, x, shape, dims: x.broadcast(shape, dims))
rule("flip prims::rev")(lambda _, x, dims: x.flip(dims))
rule("slice.Tensor slice_copy")(lambda _, x, dim, start, stop, step: x.slice(dim, start, stop, step))
rule("unbind.int unbind_copy")(lambda _, x, dim: [x.select(dim, index) for index in range(x.shape[dim])])
rule("view_as_real view_as_real_copy")(lambda _, x: a.stack([a.real(x), apply("imag", x)], -1))
rule("view_as_complex view_as_complex_copy")(lambda _, x: apply("complex", x.select(-1, 0), x.select(-1, 1)))


@rule("prims::collapse prims::collapse_view")
def _collapse(_: Context, x: Value, first: int, last: int) -> Value:
    return x.reshape([*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :]])


@rule("prims::split_dim")
def _split_dim(_: Context, x: Value, dim: int, outer: int) -> Value:
    return x.reshape([*x.shape[:dim], outer, x.shape[dim] // outer, *x.shape[dim + 1 :]])


@rule("view.dtype view_copy.dtype prims::view_of_dtype")
def _view_dtype(_: Context, x: Value, dtype: torch.dtype) -> Value:
    shape = [*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize] if x.rank else []
    if x.dtype.is_complex:
        x = a.stack([a.real(x), apply("imag", x)], -1)
    x = x.to(torch.uint8) if x.dtype == torch.bool else x
    part = dtype.to_real() if dtype.is_complex else torch.uint8 if dtype == torch.bool else dtype
    ratio = part.itemsize // x.dtype.itemsize
    bits = (x.reshape([x.size // ratio, ratio]) if ratio > 1 else x).bitcast(part)
    if not dtype.is_complex:
        return bits.reshape(shape)
    pairs = bits.reshape([*shape, 2])
    return apply("complex", pairs.select(-1, 0), pairs.select(-1, 1))


def _checked_index(context: Context, length: int, index: int) -> int:
    context.refuse(not -length <= index < length, IndexError, f"index {index} is out of range for size {length}")
    return index % length


@rule("select.int select_copy")
def _select(context: Context, x: Value, dim: int, index: int) -> Value:
    return x.select(dim, _checked_index(context, x.shape[dim], index))


@rule("split_with_sizes split_with_sizes_copy unsafe_split_with_sizes")
def _split_with_sizes(_: Context, x: Value, sizes: Dims, dim: int) -> list[Value]:
    return [x.slice(dim, start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


@rule("split.Tensor split_copy unsafe_split")
def _split(_: Context, x: Value, size: int, dim: int) -> list[Value]:
    return [x.slice(dim, start, start + size) for start in range(0, x.shape[dim] or 1, size or 1)]


@rule("cat.default prims::cat")
def _cat(context: Context, arrays: Sequence[Value], dim: int) -> Value:
    # An empty vector may stand beside arrays of any rank.
    kept = [x for x in arrays if x.shape != (0,)]
    return a.concatenate([context.cast(x) for x in kept], dim) if kept else arrays[0]


rule("stack")(lambda context, arrays, dim: a.stack([context.cast(x) for x in arrays], dim))


@rule("repeat")
def _repeat(_: Context, x: Value, repeats: Dims) -> Value:
    x = x.reshape((1,) * (len(repeats) - x.rank) + x.shape)
    pairs = list(zip(repeats, x.shape))
    spread = x.broadcast([size for pair in pairs for size in pair], range(1, 2 * x.rank, 2))
    return spread.reshape([count * size for count, size in pairs])


@rule("constant_pad_nd")
def _constant_pad(_: Context, x: Value, padding: Dims, value: Number) -> Value:
    whole = [*padding, *[0] * (2 * x.rank - len(padding))]
    return x.pad(whole[-2::-2], whole[::-2], value)


def _spread(part: Value, dim: int, length: int, start: int, step: int) -> Value:
    """Puts zeros around and between the slices of `part`."""
    covered = max((part.shape[dim] - 1) * step + 1, 0)
    return part.pad_dim(dim, start, length - start - covered, interior=step - 1)


@rule("slice_backward")
def _slice_backward(_: Context, gradient: Value, shape: Dims, dim: int, start: int, stop: int, step: int) -> Value:
    return _spread(gradient, dim, shape[dim], slice(start, stop).indices(shape[dim])[0], step)


@rule("select_backward")
def _select_backward(_: Context, gradient: Value, shape: Dims, dim: int, index: int) -> Value:
    return _spread(gradient.unsqueeze(dim), dim, shape[dim], index % shape[dim], 1)


@rule("slice_scatter")
def _slice_scatter(
    _: Context, x: Value, part: Value, dim: int, start: int | None, stop: int | None, step: int
) -> Value:
    length = x.shape[dim]
    first, part = slice(start, stop).indices(length)[0], part.to(x.dtype)
    if step == 1:
        return a.update_slice(x, part, dim, first)
    is_new = _spread(x.builder.full([part.shape[dim]], True, torch.bool), 0, length, first, step)
    return a.where(is_new.broadcast(x.shape, [x.dim(dim)]), _spread(part, dim, length, first, step), x)


@rule("select_scatter")
def _select_scatter(context: Context, x: Value, part: Value, dim: int, index: int) -> Value:
    return a.update_slice(x, part.to(x.dtype).unsqueeze(dim), dim, _checked_index(context, x.shape[dim], index))


def triangle(x: Value, is_lower: bool, diagonal: int = 0) -> Value:
    rows, columns = x.iota(-2), x.iota(-1)
    rows = rows + diagonal if diagonal else rows
    return a.where(rows >= columns if is_lower else rows <= columns, x, 0)


rule("tril")(lambda _, x, diagonal: triangle(x, True, diagonal))
rule("triu")(lambda _, x, diagonal: triangle(x, False, diagonal))


def _diagonal_indices(x: Value, offset: int, first: int, second: int) -> list[Value]:
    row, column = max(-offset, 0), max(offset, 0)
    steps = x.builder.iota([max(min(x.shape[first] - row, x.shape[second] - column), 0)])
    return [steps + row, steps + column]


def diagonal(x: Value, offset: int = 0, first: int = -2, second: int = -1) -> Value:
    return a.gather(x, [x.dim(first), x.dim(second)], _diagonal_indices(x, offset, first, second), x.rank - 2)


rule("diagonal.default diagonal_copy")(lambda _, *args: diagonal(*args))


@rule("diagonal_scatter")
def _diagonal_scatter(_: Context, x: Value, part: Value, offset: int, first: int, second: int) -> Value:
    indices = _diagonal_indices(x, offset, first, second)
    return a.scatter(x, [x.dim(first), x.dim(second)], indices, part.to(x.dtype), place=x.rank - 2)


@rule("unfold unfold_copy")
def _unfold(_: Context, x: Value, dim: int, size: int, step: int) -> Value:
    if not x.rank:
        return x.expand([size])
    dim = x.dim(dim)
    shape = [(x.shape[dim] - size) // step + 1, size]
    if size == step:
        windows = x.slice(dim, 0, math.prod(shape)).reshape([*x.shape[:dim], *shape, *x.shape[dim + 1 :]])
    else:
        windows = a.take(x, dim, x.builder.iota(shape, 0) * step + x.builder.iota(shape, 1))
    return windows.move(dim + 1, -1)
