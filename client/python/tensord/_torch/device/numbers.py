"""Arithmetic with Python numbers. They go to the server as scalars, so that each new one needs no new program.

An optimizer's step size, for one, is another at each step.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from tensord._torch.device import eager

aten = torch.ops.aten
_TYPES = {float: torch.float64, int: torch.int64}

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, alpha=None: x + (y if alpha is None else alpha * y),
    "sub": lambda x, y, alpha=None: x - (y if alpha is None else alpha * y),
    "rsub": lambda x, y, alpha=None: y - (x if alpha is None else alpha * x),
    "mul": torch.mul,
    "div": torch.div,
    "addcmul": lambda x, y, z, value: x + value * y * z,
    "addcdiv": lambda x, y, z, value: x + value * y / z,
    "lerp": torch.lerp,
    "fill": lambda x, value: value.expand(x.shape),
}
_COMPARISONS = {name: getattr(torch, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_OVERLOADS = ("default", "Tensor", "Scalar")

OPS = {
    getattr(packet, overload)
    for name in _ARITHMETIC | _COMPARISONS
    for packet in (getattr(aten, name), getattr(aten, f"{name}_", None))
    for overload in _OVERLOADS
    if packet and overload in packet.overloads()
}


def as_scalar(number: float) -> torch.Tensor:
    return torch.scalar_tensor(number, dtype=_TYPES[type(number)], device="cpu")


def call(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    given = (*args, *kwargs.values())
    kinds: Any = tuple([type(value) if type(value) in _TYPES else None for value in given])
    if not any(kinds) or not all(kind or isinstance(value, torch.Tensor) for kind, value in zip(kinds, given)):
        return eager.call(op, args, kwargs)
    # PyTorch has rules of its own for a number that a narrow integer type cannot hold.
    first = next(value for value in given if isinstance(value, torch.Tensor))
    if not (first.is_floating_point() or first.dtype == torch.int64) or any(
        kind is int and abs(value) >> 63 for kind, value in zip(kinds, given)
    ):
        return eager.call(op, args, kwargs)
    operands = [as_scalar(value) if kind else value for kind, value in zip(kinds, given)]
    return eager.call(_with_scalars(op, kinds, tuple(kwargs)), operands, {})


@cache
def _with_scalars(op: Any, kinds: tuple[type | None, ...], keywords: tuple[str, ...]) -> Callable[..., torch.Tensor]:
    name = op._opname.removesuffix("_")

    def function(*operands: torch.Tensor) -> torch.Tensor:
        # The op itself, with other numbers, tells the result's type and strides. The graph drops it again.
        sample = [kind(2) if kind else operand for kind, operand in zip(kinds, operands)]
        if op._schema.is_mutable:
            sample[0] = sample[0].clone()
        count = len(sample) - len(keywords)
        like = op(*sample[:count], **dict(zip(keywords, sample[count:])))
        if name in _COMPARISONS:
            formula, dtype = _COMPARISONS[name], torch.result_type(*sample)
        else:
            formula, dtype = _ARITHMETIC[name], torch._prims_common.get_computation_dtype(like.dtype)
        result = formula(*[operand.to(like.device, dtype) for operand in operands])
        return (operands[0] if op._schema.is_mutable else torch.empty_like(like)).copy_(result)

    function.__name__ = op._opname
    return function
