"""What turns other ops into those that have rules."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_flatten, tree_unflatten

from tensord._torch.lowering.builder import Spec
from tensord._torch.lowering.graph import Lowered, lower
from tensord._torch.lowering.table import DECOMPOSITIONS, RULES, is_functional


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own for every op that has no rule, and a few of ours."""
    theirs = {**decomposition_table, **core_aten_decompositions()}
    ops = (op for op in theirs if isinstance(op, torch._ops.OpOverload) and op not in RULES and is_functional(op))
    return {op: theirs[op] for op in ops} | DECOMPOSITIONS


def trace_op(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> torch.fx.GraphModule:
    """The graph's inputs are the Specs among the arguments, in their order."""
    leaves, structure = tree_flatten((args, kwargs), is_leaf=lambda each: isinstance(each, Spec))

    def call(*tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        args, kwargs = tree_unflatten([next(given) if isinstance(each, Spec) else each for each in leaves], structure)
        return op(*args, **kwargs)

    with FakeTensorMode(shape_env=ShapeEnv()):
        examples = [torch.empty(each.shape, dtype=each.dtype) for each in leaves if isinstance(each, Spec)]
        return make_fx(call, decompositions())(*examples)


def lower_op(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Lowered:
    leaves, _ = tree_flatten((args, kwargs), is_leaf=lambda each: isinstance(each, Spec))
    return lower(trace_op(op, args, kwargs), [each for each in leaves if isinstance(each, Spec)])
