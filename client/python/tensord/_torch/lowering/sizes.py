"""Ops whose results have sizes that depend on data.

Each becomes three nodes: one that counts, one that brings the count to the client, and the op with that size.
"""

from collections.abc import Callable
from typing import Any

import torch

from tensord._torch.lowering.table import RULES, Rule, overloads

_STEPS: dict[Any, tuple[Callable[..., Any], Callable[..., Any]]] = {}


def sized_rule(names: str, count: Rule) -> Callable[[Rule], Rule]:
    """`count` gives an integer scalar from the op's arguments. The rule gets that number before them."""

    def register(function: Rule) -> Rule:
        for op in overloads(names):
            _STEPS[op] = (_stand_in(f"count_for_{op._opname}", count), _stand_in(f"sized_{op._opname}", function))
        return function

    return register


def _stand_in(name: str, rule: Rule) -> Callable[..., Any]:
    def target(*_: Any) -> None:
        raise NotImplementedError(f"only tensord can run {name}")

    target.__name__ = target.__qualname__ = name
    RULES[target] = rule
    return target


def expose_sizes(module: torch.fx.GraphModule) -> None:
    """Afterwards, data decides a size only through aten._local_scalar_dense."""
    graph = module.graph
    nodes = [node for node in graph.nodes if node.op == "call_function" and node.target in _STEPS]
    for node in nodes:
        counter, sized = _STEPS[node.target]
        rest = node.target._schema.arguments[len(node.args) :]
        args = (*node.args, *[node.kwargs.get(each.name, each.default_value) for each in rest])
        example = node.all_input_nodes[0].meta["val"]
        with graph.inserting_before(node), example.fake_mode:
            count = graph.call_function(counter, args)
            count.meta["val"] = example.new_empty((), dtype=torch.int64)
            size = graph.call_function(torch.ops.aten._local_scalar_dense.default, (count,))
        node.target, node.args, node.kwargs = sized, (size, *args), {}
    if nodes:
        module.recompile()
