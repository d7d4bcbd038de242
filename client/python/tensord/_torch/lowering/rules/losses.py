"""The gradients of losses that PyTorch does not decompose well."""

import math
import operator

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Value
from tensord._torch.lowering.table import Context, rule

_NONE, _MEAN, _SUM = range(3)


@rule("nll_loss_backward nll_loss2d_backward")
def _nll_backward(
    _: Context,
    gradient: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    total: Value,
) -> Value:
    """A comparison in place of a scatter lets this fuse into the gradient of the softmax."""
    dim, target = min(x.rank - 1, 1), target.to(torch.int64)
    gradient = a.widen(gradient) / a.widen(total) if reduction == _MEAN else a.widen(gradient)
    gradient = gradient * a.widen(a.take(weight, 0, target)) if weight else gradient
    shape = (*x.shape[:dim], 1, *x.shape[dim + 1 :])
    gradient, target = gradient.expand(target.shape or gradient.shape).reshape(shape), target.reshape(shape)
    return a.where(x.iota(dim).eq(target) & target.ne(ignored), -gradient, 0)


def _as_rows(x: Value) -> Value:
    return x.reshape([math.prod(x.shape[:-1]), x.shape[-1] if x.rank else 1])


def _per_row(gradient: Value, rows: Value, reduction: int) -> Value:
    return gradient.reshape([gradient.size, 1]) / (rows.size if reduction == _MEAN else rows.shape[1])


@rule("multi_margin_loss_backward")
def _multi_margin_backward(
    _: Context, gradient: Value, x: Value, target: Value, p: int, margin: float, weight: Value | None, reduction: int
) -> Value:
    rows, target = _as_rows(x), target.reshape([target.size, 1])
    excess, is_target = margin - a.take_along(rows, 1, target) + rows, rows.iota(1).eq(target)
    slopes = a.where((excess > 0) & ~is_target, excess.full(1) if p == 1 else 2 * excess, 0)
    slopes = slopes * a.take(weight.flatten(), 0, target) if weight else slopes
    slopes = a.where(is_target, -a.total(slopes, [1], keep=True), slopes)
    return (slopes * _per_row(gradient, rows, reduction)).reshape(x.shape)


@rule("multilabel_margin_loss_backward")
def _multilabel_margin_backward(
    _: Context, gradient: Value, x: Value, target: Value, reduction: int, is_target: Value
) -> Value:
    rows, labels = _as_rows(x), _as_rows(target)
    is_label = a.scan(labels, 0, a.minimum, 1) >= 0
    excess = 1 - a.take_along(rows, 1, labels).unsqueeze(2) + rows.unsqueeze(1)
    counts = ((excess > 0) & is_label.unsqueeze(2) & _as_rows(is_target).eq(0).unsqueeze(1)).to(x.dtype)
    slopes = a.scatter_along(a.total(counts, [1]), 1, labels, -a.total(counts, [2]), operator.add)
    return (slopes * _per_row(gradient, rows, reduction)).reshape(x.shape)
