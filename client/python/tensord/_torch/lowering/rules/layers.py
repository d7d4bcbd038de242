"""The whole layers that torch.nn calls as one op when it does not train."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tensord._torch.lowering.table import decomposition


@decomposition("_native_multi_head_attention")
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_kind: int | None = None,
) -> tuple[Tensor, Tensor]:
    projections = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3))
    q, k, v = (functional.linear(*each).unflatten(-1, (heads, width // heads)).transpose(1, 2) for each in projections)
    scores = q @ k.mT * (width // heads) ** -0.5
    weights = scores.softmax(-1) if mask is None else torch._masked_softmax(scores, mask.bool(), 3, mask_kind)
    output = functional.linear((weights @ v).transpose(1, 2).contiguous().flatten(2), out_weight, out_bias)
    return output, query.new_empty(0) if not needs_weights else weights.mean(1) if averages_weights else weights


@decomposition("_transformer_encoder_layer_fwd")
def _encoder_layer(*args: Any) -> Tensor:
    x, attention, (uses_gelu, is_norm_first, eps) = args[0], args[1:7], args[7:10]
    norms, first, second = (args[10:12], args[12:14]), args[14:16], args[16:18]
    mask, mask_kind = (*args[18:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        return _multi_head_attention(x, x, x, *attention, mask, False, False, mask_kind)[0]  # type: ignore[call-arg]

    def feed_forward(x: Tensor) -> Tensor:
        return functional.linear((functional.gelu if uses_gelu else torch.relu)(functional.linear(x, *first)), *second)

    for block, norm in zip((attend, feed_forward), norms):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], *norm, eps))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], *norm, eps)
    return x
