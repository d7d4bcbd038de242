"""Ops whose results have sizes that depend on data.

Each becomes three nodes: one that counts, one that brings the count to the client, and the op with that size.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_leaves

from tensord._torch.lowering.table import RULES, Rule, overloads


class _Steps(NamedTuple):
    count: Callable[..., Any]
    finish: Callable[..., Any]
    are_needed: Callable[[Node], bool]


_STEPS: dict[Any, _Steps] = {}


def sized_rule(names: str, count: Rule, when: Callable[[Node], bool] = lambda _: True) -> Callable[[Rule], Rule]:
    """`count` gives an integer scalar from the op's arguments. The rule gets that number before them."""

    def register(function: Rule) -> Rule:
        for op in overloads(names):
            name = op._opname
            _STEPS[op] = _Steps(_stand_in(f"count_for_{name}", count), _stand_in(f"sized_{name}", function), when)
        return function

    return register


def _stand_in(name: str, rule: Rule) -> Callable[..., Any]:
    def target(*_: Any) -> None:
        raise NotImplementedError(f"only tensord can run {name}")

    target.__name__ = target.__qualname__ = name
    RULES[target] = rule
    return target


def _traced_size(node: Node) -> Any:
    """The symbol that tracing made up for the count, if the results have it."""
    known = free_symbols([each.meta["val"] for each in node.all_input_nodes])
    sizes = (size for result in tree_leaves(node.meta["val"]) for size in result.shape)
    return next((size for size in sizes if isinstance(size, torch.SymInt) and free_symbols(size) - known), None)


def _split(node: Node, steps: _Steps) -> None:
    rest = node.target._schema.arguments[len(node.args) :]
    args = (*node.args, *[node.kwargs.get(each.name, each.default_value) for each in rest])
    with node.graph.inserting_before(node):
        count = node.graph.call_function(steps.count, args)
        size = node.graph.call_function(torch.ops.aten._local_scalar_dense.default, (count,))
    count.meta["val"], size.meta["val"] = torch.empty((), dtype=torch.int64, device="cpu"), _traced_size(node)
    node.target, node.args, node.kwargs = steps.finish, (size, *args), {}


def count_first(graph: torch.fx.Graph) -> None:
    for target, steps in _STEPS.items():
        for node in filter(steps.are_needed, graph.find_nodes(op="call_function", target=target)):
            _split(node, steps)
