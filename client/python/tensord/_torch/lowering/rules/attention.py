"""Attention, as the two dots and the softmax that the compiler streams or hands to cuDNN.

The queries get the dimensions (batch, head of the keys, query head of that group, position, width).
"""

import math
from typing import Any

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Value
from tensord._torch.lowering.precision import chosen_precision
from tensord._torch.lowering.rules.normalization import softmax_parts
from tensord._torch.lowering.table import Context, Unsupported, rule

_HEADS = ([0, 1], [0, 1])


def _grouped(x: Value, keys: Value) -> Value:
    heads = keys.shape[1]
    return x if x.shape[1] == heads else x.reshape([x.shape[0], heads, x.shape[1] // heads, *x.shape[2:]])


def _scale(queries: Value, scale: float | None) -> float:
    return 1 / math.sqrt(queries.shape[-1] or 1) if scale is None else scale


def _product(x: Value, y: Value, summed: tuple[Dims, Dims], is_wide: bool = False) -> Value:
    with chosen_precision(y):
        return a.dot(x.to(y.dtype), y, summed, _HEADS, a.wide_type(y.dtype) if is_wide else y.dtype)


def _scores(q: Value, k: Value, dropout: float, is_causal: bool, attn_mask: Value | None, scale: float | None) -> Value:
    if dropout:
        raise Unsupported("it has dropout")
    queries = _grouped(q, k)
    scores = _product(queries, k, ([queries.rank - 1], [3]), is_wide=True) * _scale(q, scale)
    if attn_mask:
        mask = attn_mask.reshape((1,) * (4 - attn_mask.rank) + attn_mask.shape).to(scores.dtype)
        scores = scores + (mask if scores.rank == 4 else mask.unsqueeze(1) if mask.shape[1] == 1 else _grouped(mask, k))
    return a.where(scores.iota(-2) >= scores.iota(-1), scores, -math.inf) if is_causal else scores


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(_: Context, q: Value, k: Value, v: Value, *options: Any, **named: Any) -> list[Value]:
    scores = _scores(q, k, *options, **named)
    powers, total, peak = softmax_parts(scores, -1, may_be_empty=named["attn_mask"] is not None)
    output = _product(powers / total, v, ([scores.rank - 1], [2]))
    return [output.reshape((*q.shape[:3], v.shape[3])), (peak + a.log(total)).reshape(q.shape[:3])]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    _: Context,
    gradient: Value,
    q: Value,
    k: Value,
    v: Value,
    output: Value,
    log_total: Value,
    *options: Any,
    **named: Any,
) -> list[Value]:
    scores = _scores(q, k, *options, **named)
    weights = a.exp(scores - _grouped(log_total, k).unsqueeze(-1))
    gradient, last, rows = _grouped(gradient, k), scores.rank - 1, range(2, scores.rank - 1)
    expected = a.total(a.widen(gradient) * a.widen(_grouped(output, k)), [-1], keep=True)
    for_scores = weights * (_product(gradient, v, ([last], [3]), is_wide=True) - expected) * _scale(q, named["scale"])
    return [
        _product(for_scores, k, ([last], [2])).reshape(q.shape),
        _product(for_scores, _grouped(q, k), (rows, rows)),
        _product(weights, gradient, (rows, rows)),
    ]
