"""Ops that are a few other ops, and that PyTorch has no decomposition for."""

import importlib.util
import math
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch._subclasses.functional_tensor import dispatch_functionalize

from tensord._torch.lowering.table import decomposition


def _window(formula: Callable[..., Any], length: int, periodic: bool = True, *constants: float, **options: Any) -> Any:
    """The formula takes places from -1 to 1."""
    steps = torch.arange(length, dtype=torch.float64, device=options.get("device"))
    window = torch.ones_like(steps) if length <= 1 else formula(2 * steps / (length - 1 + periodic) - 1, *constants)
    return window.to(options.get("dtype") or torch.get_default_dtype())


def _kaiser(x: torch.Tensor, beta: float = 12.0) -> torch.Tensor:
    return torch.i0(beta * (1 - x * x).sqrt()) / torch.i0(x.new_full((), beta))


def _hamming(x: torch.Tensor, alpha: float = 0.54, beta: float = 0.46) -> torch.Tensor:
    return alpha + beta * torch.cos(math.pi * x)


_WINDOWS: dict[str, Callable[..., Any]] = {
    "bartlett": lambda x: 1 - x.abs(),
    "blackman": lambda x: 0.42 + 0.5 * torch.cos(math.pi * x) + 0.08 * torch.cos(2 * math.pi * x),
    "hamming": _hamming,
    "kaiser": _kaiser,
}
for _name, _formula in _WINDOWS.items():
    decomposition(f"{_name}_window")(partial(_window, _formula))


@decomposition("conv_tbc")
def _conv_tbc(x: torch.Tensor, kernel: torch.Tensor, bias: torch.Tensor, padding: int = 0) -> torch.Tensor:
    return (
        torch.conv1d(x.permute(1, 2, 0), kernel.permute(2, 1, 0), bias, padding=padding).permute(2, 0, 1).contiguous()
    )


@decomposition("_trilinear")
def _trilinear(*args: Any) -> Any:
    """Three tensors, the dimensions that each lacks, and those to sum over."""
    rank = args[0].dim() + len(args[3])
    *labels, kept = (sorted(set(range(rank)) - {dim % rank for dim in dims}) for dims in args[3:7])
    return torch.einsum(*chain(*zip(args, labels)), kept).contiguous()


@decomposition("_weight_norm_interface_backward")
def _weight_norm_backward(
    gradient: torch.Tensor, v: torch.Tensor, g: torch.Tensor, norms: torch.Tensor, dim: int
) -> Any:
    along = (gradient * v).sum_to_size(g.shape) / norms
    return (g / norms * (gradient - v * along / norms)).to(v.dtype), along.to(g.dtype)


@decomposition("linalg__powsum")
def _powsum(x: torch.Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return (x.to(dtype or x.dtype).abs() ** order).sum(dim, keepdim)


@decomposition("_masked_softmax")
def _masked_softmax(x: torch.Tensor, mask: torch.Tensor, dim: int | None = None, kind: int | None = None) -> Any:
    """A mask of kind 1 has only the batch and the keys."""
    mask = mask[:, None, None] if kind == 1 and mask.dim() == 2 and x.dim() == 4 else mask
    return x.masked_fill(mask, -math.inf).softmax(-1 if dim is None else dim)


# PyTorch writes these in Python, with ops that change their arguments. Older releases lack them.
if importlib.util.find_spec(_CHUNKED := "torch.nn.modules.linear_cross_entropy"):
    for _name, _op in vars(importlib.import_module(_CHUNKED)).items():
        if isinstance(_op, torch.library.CustomOpDef):
            decomposition(f"torch_nn::{_name}")(dispatch_functionalize(_op._init_fn))
