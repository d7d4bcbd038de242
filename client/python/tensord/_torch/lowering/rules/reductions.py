"""Reductions and cumulative ops."""

import math
import operator
from collections.abc import Callable
from functools import partial

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Value
from tensord._torch.lowering.table import Context, Unsupported, rule


def _accumulated(context: Context, x: Value) -> Value:
    """PyTorch rounds to the result's type first."""
    return a.widen(context.cast(x))


def _product(x: Value, dims: Dims | None, keep: bool) -> Value:
    return a.reduce(x, 1, operator.mul, dims, keep)


def _reduction(
    function: Callable[..., Value],
    context: Context,
    x: Value,
    dims: Dims | int | None = None,
    keep: bool = False,
    output_dtype: torch.dtype = None,
) -> Value:
    """No dimensions means all of them."""
    return function(_accumulated(context, x), [dims] if isinstance(dims, int) else dims or None, keep)


rule("sum.default sum.dim_IntList")(partial(_reduction, a.total))
rule("mean.default mean.dim")(partial(_reduction, a.mean))
rule("prod.default prod.dim_int")(partial(_reduction, _product))
rule("amax max.default")(partial(_reduction, a.largest))
rule("amin min.default")(partial(_reduction, a.smallest))
for _name, _function in {"sum": a.total, "prod": _product, "amax": a.largest, "amin": a.smallest}.items():
    rule(f"prims::{_name}")(lambda context, x, dims, f=_function, **_: f(_accumulated(context, x), dims, False))


def _logical(
    function: Callable[..., Value], _: Context, x: Value, dims: Dims | int | None = None, keep: bool = False
) -> Value:
    return function(x.to(torch.bool), [dims] if isinstance(dims, int) else dims, keep)


rule("any.default any.dim any.dims")(partial(_logical, a.any_of))
rule("all.default all.dim all.dims")(partial(_logical, a.all_of))


@rule("var_mean.correction")
def _var_mean(_: Context, x: Value, dims: Dims | None, correction: float | None, keepdim: bool = False) -> list[Value]:
    x, dims = a.widen(x), dims or None
    mean = a.mean(x, dims, keep=True)
    deviations = x - mean
    squares = a.total(a.real(deviations * a.conj(deviations)), dims, keepdim)
    freedom = max(a.count_along(x, dims) - (1 if correction is None else correction), 0)
    return [squares / freedom, mean.reshape(squares.shape)]


@rule("var.correction prims::var")
def _var(
    context: Context, x: Value, dims: Dims | None, correction: float | None, keepdim: bool = False, **_: object
) -> Value:
    return _var_mean(context, x, dims, correction, keepdim)[0]


# ---- With indices ----


def _pick(is_better: Callable[..., Value], x: Value, i: Value, y: Value, j: Value) -> list[Value]:
    """A NaN is best, and the first of equals."""
    is_tie = x.eq(y) | (a.is_nan(x) & a.is_nan(y))
    takes_x = a.where(is_tie, i < j, is_better(x, y) | a.is_nan(x))
    return [a.where(takes_x, x, y), a.where(takes_x, i, j)]


_PICK = {True: partial(_pick, operator.gt), False: partial(_pick, operator.lt)}


def index_type(length: int) -> torch.dtype:
    return torch.int32 if length < 2**31 else torch.int64


def arg_extreme(x: Value, dim: int, is_max: bool) -> Value:
    dtype = index_type(x.shape[dim])
    initial = [a.lowest(x.dtype) if is_max else a.highest(x.dtype), a.highest(dtype)]
    return a.reduce_all([x, x.iota(dim, dtype)], initial, _PICK[is_max], [x.dim(dim)])[1]


def _arg_extreme(is_max: bool, _: Context, x: Value, dim: int | None, keep: bool) -> Value:
    if dim is None or not x.rank:
        return arg_extreme(x.flatten(), 0, is_max).reshape([1] * x.rank if keep else [])
    index = arg_extreme(x, dim, is_max)
    return index.unsqueeze(dim) if keep else index


def _extreme(is_max: bool, context: Context, x: Value, dim: int, keep: bool) -> list[Value]:
    return [(a.largest if is_max else a.smallest)(x, [dim], keep), _arg_extreme(is_max, context, x, dim, keep)]


rule("argmax")(partial(_arg_extreme, True))
rule("argmin")(partial(_arg_extreme, False))
rule("max.dim")(partial(_extreme, True))
rule("min.dim")(partial(_extreme, False))


# ---- Cumulative ops ----


def _logaddexp(x: Value, y: Value) -> Value:
    """The compiler knows this very formula to be associative."""
    gap = x - y
    return a.where(a.is_nan(gap), x + y, a.maximum(x, y) + a.log1p(a.exp(-abs(gap))))


rule("cumsum.default")(lambda context, x, dim: a.cumsum(_accumulated(context, x), dim))
rule("cumprod.default")(lambda context, x, dim: a.scan(_accumulated(context, x), 1, operator.mul, dim))


@rule("logcumsumexp.default _logcumsumexp")
def _logcumsumexp(_: Context, x: Value, dim: int) -> Value:
    if x.dtype.is_complex:
        raise Unsupported("it is only for real numbers")
    return a.scan(a.widen(x), -math.inf, _logaddexp, dim)


def _running_extreme(is_max: bool, _: Context, x: Value, dim: int) -> list[Value]:
    """The index is that of the last of equals."""
    values = a.scan(x, a.lowest(x.dtype), a.maximum, dim) if is_max else a.scan(x, a.highest(x.dtype), a.minimum, dim)
    if not x.rank:
        return [values, x.builder.scalar(0, torch.int64)]
    return [values, a.scan(a.where(x.eq(values) | a.is_nan(x), x.iota(dim), 0), 0, a.maximum, dim)]


rule("cummax.default")(partial(_running_extreme, True))
rule("cummin.default")(partial(_running_extreme, False))
