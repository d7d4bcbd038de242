"""Optimizers with `fused=True`. What a schedule changes at each step goes to the server as scalars.

For Adam that includes the betas, which its op takes only as numbers. So its step is written out here.
"""

from collections.abc import Sequence
from typing import Any

import torch

from tensord._torch.device import eager
from tensord._torch.device.numbers import as_scalar


def _as_tensor(rate: Any) -> torch.Tensor:
    return rate if isinstance(rate, torch.Tensor) else as_scalar(rate)


def _adam_step(
    state: list[torch.Tensor], step: torch.Tensor, settings: torch.Tensor, rate: torch.Tensor, **options: Any
) -> None:
    dtype = torch._prims_common.get_computation_dtype(state[0].dtype)
    weight, gradient, mean, square, *peak = (tensor.to(dtype) for tensor in state)
    beta1, beta2, decay, epsilon = settings.to(weight.device).unbind()
    step, rate = (scalar.to(weight.device, torch.float64) for scalar in (step, rate))
    if options["scale"] is not None:
        gradient = gradient / options["scale"]
    unscaled, gradient = gradient, -gradient if options["maximize"] else gradient
    if options["is_decoupled"]:
        weight = weight * (1 - rate * decay).to(dtype)
    elif options["decays"]:
        gradient = gradient + decay.to(dtype) * weight
    mean = mean + (1 - beta1).to(dtype) * (gradient - mean)
    square = beta2.to(dtype) * square + (1 - beta2).to(dtype) * gradient * gradient
    peak = [torch.maximum(before, square) for before in peak]
    spread = (peak[0] if peak else square).sqrt() / (1 - beta2**step).sqrt().to(dtype) + epsilon.to(dtype)
    weight = weight - (rate / (1 - beta1**step)).to(dtype) * mean / spread
    for old, new in zip(state, (weight, None if options["scale"] is None else unscaled, mean, square, *peak)):
        if new is not None:
            old.copy_(new if options["skip"] is None else torch.where(options["skip"] == 1, old, new))


def fused_adam(is_decoupled: bool, *lists: Sequence[torch.Tensor], lr: Any, amsgrad: bool, **given: Any) -> None:
    """The lists have the weights, their gradients, two moments, the peaks of the second, and the counts of steps."""
    numbers = [given[name] for name in ("beta1", "beta2", "weight_decay", "eps")]
    settings = torch.tensor(numbers, dtype=torch.float64, device="cpu")
    options = {
        "is_decoupled": is_decoupled,
        "decays": given["weight_decay"] != 0,
        "maximize": given["maximize"],
        "scale": given.get("grad_scale"),
        "skip": given.get("found_inf"),
    }
    for *state, step in zip(*lists[: 5 if amsgrad else 4], lists[5], strict=True):
        eager.call(_adam_step, (state, step, settings, _as_tensor(lr)), options)


def _fused_step(op: Any, *lists: Sequence[torch.Tensor], **options: Any) -> None:
    for olds, news in zip(lists, op.tensor_lr(*lists, **options)):
        for old, new in zip(olds, news):
            old.copy_(new)


def fused(op: Any, *lists: Sequence[torch.Tensor], lr: Any, **options: Any) -> None:
    """`op` is the form that gives new tensors. PyTorch cannot trace the other when a list is empty."""
    eager.call(_fused_step, (op, *lists), {"lr": _as_tensor(lr), **options})
