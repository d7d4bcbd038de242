"""Matrix products. PyTorch folds every product into mm or bmm, and these rules undo that."""

import math

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering import library as c
from tensord._torch.lowering.builder import Dims, Number, Value
from tensord._torch.lowering.precision import chosen_precision
from tensord._torch.lowering.table import Context, Unsupported, rule


def _unturned(x: Value, *groups: Dims) -> tuple[Value, list[list[int]]]:
    """What `x` is a transpose of, and these groups of dimensions in that. The last group must keep its order."""
    source, order = x.permuted or (x, range(x.rank))
    moved = [[order[dim] for dim in group] for group in groups]
    return (source, moved) if moved[-1] == sorted(moved[-1]) else (x, [list(group) for group in groups])


def _unfolded(x: Value, kept: int) -> Value:
    """What `x` was before all but its last `kept` dimensions were made one."""
    source = x.reshaped
    return source if source and source.rank > kept and source.shape[-kept:] == x.shape[-kept:] and x.size else x


def _unfolded_matrices(x: Value) -> Value:
    if x.permuted and x.permuted[1] == (0, 2, 1):
        return _unfolded(x.permuted[0], 2).move(-1, -2)
    return _unfolded(x, 2)


def _product(x: Value, y: Value, dtype: torch.dtype) -> Value:
    """As mm or bmm, but the rows or the batch of the result may still be several dimensions."""
    if x.rank == 2:
        x, batch = _unfolded(x, 1), 0
    else:
        x, y = _unfolded_matrices(x), _unfolded_matrices(y)
        shape = max(x.shape[:-2], y.shape[:-2], key=len)
        x, y, batch = x.reshape(shape + x.shape[-2:]), y.reshape(shape + y.shape[-2:]), len(shape)
    x, (x_batch, x_summed, _) = _unturned(x, range(batch), [x.rank - 1], range(batch, x.rank - 1))
    y, (y_batch, y_summed, _) = _unturned(y, range(batch), [batch], [batch + 1])
    with chosen_precision(x):
        return a.dot(x, y, (x_summed, y_summed), (x_batch, y_batch), dtype)


@rule("mm bmm _int_mm")
def _mm(context: Context, x: Value, y: Value, out_dtype: torch.dtype = None) -> Value:
    return _product(x, y, context.dtype).reshape((*x.shape[:-1], y.shape[-1]))


def _add_scaled(addend: Value, product: Value, beta: Number, alpha: Number) -> Value:
    product = product if alpha == 1 else product * alpha
    addend = addend.to(product.dtype)
    return product if beta == 0 else product + (addend if beta == 1 else addend * beta)


@rule("addmm baddbmm")
def _addmm(context: Context, addend: Value, x: Value, y: Value, *_: torch.dtype, beta: Number, alpha: Number) -> Value:
    shape = (*x.shape[:-1], y.shape[-1])
    product = _product(x, y, a.wide_type(context.dtype))
    if math.prod(addend.shape[:-1]) != 1 or addend.rank > product.rank:
        product = product.reshape(shape)
    return context.cast(_add_scaled(addend, product, beta, alpha)).reshape(shape)


@rule("addbmm")
def _addbmm(context: Context, addend: Value, x: Value, y: Value, beta: Number, alpha: Number) -> Value:
    with chosen_precision(x):
        return _add_scaled(addend, a.dot(x, y, ([0, 2], [0, 1]), dtype=a.wide_type(context.dtype)), beta, alpha)


@rule("_grouped_mm")
def _grouped_mm(context: Context, x: Value, y: Value, ends: Value | None, bias: Value | None, _: torch.dtype) -> Value:
    """The experts of a mixture. The groups cut the one dimension of a matrix that meets no stack of matrices."""
    if bias or context.dtype != x.dtype:
        raise Unsupported("it has a bias or another type of result")
    if not ends:
        return _mm(context, x, y)
    if x.rank == 3:
        return _grouped_mm(context, y.move(0, 1), x.move(1, 2), ends, None, None).move(0, 1)
    sizes, has_stack = ends - ends.slice(0, 0, -1).pad_dim(0, 1, 0), y.rank == 3
    dims = c.DotDims(c.ints([1]), c.ints([y.rank - 2]))
    with chosen_precision(x):
        return x.call("ragged_dot", y.op, sizes.op, dims, 0 if has_stack else 1, c.ints([0] if has_stack else []))


rule("mv dot")(lambda _, x, y: a.dot(x, y, ([x.rank - 1], [0])))
rule("vdot")(lambda _, x, y: a.dot(a.conj(x), y, ([0], [0])))


@rule("_weight_int8pack_mm")
def _weight_int8pack_mm(_: Context, x: Value, weight: Value, scales: Value) -> Value:
    shape = [x.shape[0], weight.shape[0]]
    return _product(x, weight.to(x.dtype).permute([1, 0]), torch.float32).reshape(shape) * a.widen(scales)
