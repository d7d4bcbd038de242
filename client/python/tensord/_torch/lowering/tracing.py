"""What turns a traced graph into one whose ops have rules."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._higher_order_ops.effects import with_effects

from tensord._torch.lowering import replay
from tensord._torch.lowering.sizes import count_first
from tensord._torch.lowering.table import DECOMPOSITIONS, RULES, is_functional


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own for every op that has no rule, and a few of ours."""
    theirs = {**decomposition_table, **core_aten_decompositions()}
    ops = (op for op in theirs if isinstance(op, torch._ops.OpOverload) and op not in RULES and is_functional(op))
    return {op: theirs[op] for op in ops} | DECOMPOSITIONS


def _drop_tokens(graph: torch.fx.Graph) -> None:
    """Tracing passes a token through an op that only raises errors, to keep its place. We keep the order anyway."""
    for node in graph.find_nodes(op="call_function", target=with_effects):
        token, op, *args = node.args
        if op in RULES and not op._schema.returns:
            for user in list(node.users):
                user.replace_all_uses_with(token)
                graph.erase_node(user)
            node.target, node.args, node.meta["val"] = op, tuple(args), None


def prepare(module: torch.fx.GraphModule) -> None:
    """Afterwards, data decides a size only through aten._local_scalar_dense."""
    _drop_tokens(module.graph)
    replay.add_examples(module.graph)
    count_first(module.graph)
