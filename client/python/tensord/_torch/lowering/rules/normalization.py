"""Softmax, and the norms of layers and batches. PyTorch's decompositions serve for the rest."""

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Value
from tensord._torch.lowering.table import Context, rule


def softmax_parts(x: Value, dim: int, may_be_empty: bool = False) -> tuple[Value, Value, Value]:
    """The powers, their sum, and the maximum that was taken off. With `may_be_empty`, a row that is all -inf has the
    powers 0 and the sum 1. No floats are compared for that, as the compiler would then not stream the array."""
    peak = a.largest(x, [dim], keep=True)
    peak = a.maximum(peak, torch.finfo(x.dtype).min) if may_be_empty else peak
    powers = a.exp(x - peak)
    total = a.total(powers, [dim], keep=True)
    return powers, a.maximum(total, 1) if may_be_empty else total, peak


@rule("_softmax")
def _softmax(_: Context, x: Value, dim: int, half_to_float: bool) -> Value:
    powers, total, _peak = softmax_parts(a.widen(x), dim)
    return powers / total


@rule("_safe_softmax")
def _safe_softmax(context: Context, x: Value, dim: int, dtype: torch.dtype) -> Value:
    powers, total, _ = softmax_parts(a.widen(context.cast(x)), dim, may_be_empty=True)
    return powers / total


@rule("_log_softmax")
def _log_softmax(_: Context, x: Value, dim: int, half_to_float: bool) -> Value:
    x = a.widen(x)
    _powers, total, peak = softmax_parts(x, dim)
    return x - peak - a.log(total)


@rule("_softmax_backward_data")
def _softmax_backward(_: Context, gradient: Value, y: Value, dim: int, dtype: torch.dtype) -> Value:
    gradient, y = a.widen(gradient), a.widen(y)
    return y * (gradient - a.total(gradient * y, [dim], keep=True))


@rule("_log_softmax_backward_data")
def _log_softmax_backward(_: Context, gradient: Value, y: Value, dim: int, dtype: torch.dtype) -> Value:
    gradient = a.widen(gradient)
    return gradient - a.exp(a.widen(y)) * a.total(gradient, [dim], keep=True)


@rule("native_layer_norm")
def _layer_norm(_: Context, x: Value, shape: Dims, weight: Value | None, bias: Value | None, eps: float) -> list[Value]:
    x, dims = a.widen(x), range(x.rank - len(shape), x.rank)
    mean = a.mean(x, dims, keep=True)
    centered = x - mean
    scale = a.rsqrt(a.mean(centered * centered, dims, keep=True) + eps)
    result = centered * scale
    result = result * weight.to(x.dtype) if weight else result
    return [result + bias.to(x.dtype) if bias else result, mean, scale]


@rule("_native_batch_norm_legit_no_training")
def _batch_norm_inference(
    context: Context,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _: float,
    eps: float,
) -> list[Value]:
    x = a.widen(x)
    mean, inverse = mean.to(x.dtype), a.rsqrt(variance.to(x.dtype) + eps)
    scale = inverse * weight.to(x.dtype) if weight else inverse
    shift = bias.to(x.dtype) - mean * scale if bias else -(mean * scale)
    # Whether the statistics are given back depends on the device that PyTorch thinks of.
    saved = [each.slice(0, 0, None if context.example[1].numel() else 0) for each in (mean, inverse)]
    return [x * scale.broadcast(x.shape, [1]) + shift.broadcast(x.shape, [1]), *saved]
