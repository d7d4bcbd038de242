"""torch.autocast("tensord"). It casts as PyTorch does for CUDA."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tensord._torch.storages import DEVICE_TYPE

_KEY = torch._C.DispatchKey.AutocastPrivateUse1
_PRODUCTS = """
    addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d
    conv_transpose3d convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu
    rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
"""
_SENSITIVE = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity cumprod cumsum dist
    erfinv exp expm1 group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_matrix_norm
    linalg_vector_norm log log10 log1p log2 log_softmax logsumexp margin_ranking_loss mse_loss multi_margin_loss
    multilabel_margin_loss native_layer_norm nll_loss nll_loss2d norm pdist poisson_nll_loss pow prod reciprocal renorm
    rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softmax softplus sum tan triplet_margin_loss
"""
_OF_ONE_TYPE = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"


def _may_cast(value: Any) -> bool:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64
    return bool(is_float and value.device.type == DEVICE_TYPE)


def _widest(args: Any) -> torch.dtype:
    types = {value.dtype for value in tree_leaves(args) if _may_cast(value)}
    return types.pop() if len(types) == 1 else torch.float32


def _cast_and_call(op: Any, choose: Callable[[Any], torch.dtype], *args: Any, **kwargs: Any) -> Any:
    dtype = choose(args)
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to(dtype) if _may_cast(x) else x, (args, kwargs))
        return op(*args, **kwargs)


def kernels() -> dict[Any, Callable[..., Any]]:
    policies: dict[str, Callable[[Any], torch.dtype]] = {
        _PRODUCTS: lambda _: torch.get_autocast_dtype(DEVICE_TYPE),
        _SENSITIVE: lambda _: torch.float32,
        _OF_ONE_TYPE: _widest,
    }
    found: dict[Any, Callable[..., Any]] = {}
    for names, choose in policies.items():
        for packet in (getattr(torch.ops.aten, name) for name in names.split()):
            for op in (getattr(packet, overload) for overload in packet.overloads()):
                if torch._C._dispatch_has_kernel(op.name()) and not op._schema.is_mutable:
                    found[op] = partial(_cast_and_call, op, choose)
    return found
