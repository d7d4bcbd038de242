"""Ops that write to `out`. Each runs as the op that makes new tensors, whose arrays `out` then takes."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tensord._torch.device import eager

_OPTIONS = {"dtype", "layout", "device", "pin_memory"}
_ACCUMULATE_AS_OUT = {"sum", "nansum", "prod", "mean", "cumsum", "cumprod"}


def _inputs(op: Any) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in op._schema.arguments if not each.is_out]


@cache
def functional_form(op: Any) -> Any:
    """None if there is none, or if the op has no `out`."""
    if not any(each.is_out for each in op._schema.arguments):
        return None
    wanted, packet = _inputs(op), op.overloadpacket
    for other in (getattr(packet, name) for name in packet.overloads()):
        given = [each for each in _inputs(other) if each in wanted or each[0] not in _OPTIONS]
        if given == wanted and not other._schema.is_mutable and torch._C._dispatch_has_kernel(other.name()):
            return other
    return None


def call(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    functional = functional_form(op)
    outs = [kwargs.pop(each.name) for each in op._schema.arguments if each.is_out]
    if any(name == "device" for name, _ in _inputs(functional)):
        kwargs |= {"dtype": outs[0].dtype, "device": outs[0].device}
    elif op._opname in _ACCUMULATE_AS_OUT and kwargs.get("dtype") is None:
        kwargs["dtype"] = outs[0].dtype
    # PyTorch's own kernel for `functional` may be what has called this one.
    results = eager.call(functional, args, kwargs)
    for out, result in zip(tree_leaves(outs), tree_leaves(results), strict=True):
        if not torch.can_cast(result.dtype, out.dtype):
            raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {out.dtype}")
        out.resize_(result.shape).copy_(result)
    return None if not op._schema.returns else outs[0] if len(outs) == 1 else tuple(outs)
