"""Ops whose results have sizes that depend on data.

Each becomes three nodes: one that counts, one that brings the count to the client, and the op with that size.
"""

from collections.abc import Callable
from typing import Any

import torch

from tensord._torch.lowering.table import RULES, Rule, overloads

aten = torch.ops.aten

_PUTS = overloads("index_put.default _index_put_impl")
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


def _is_mask(index: torch.fx.Node | None) -> bool:
    return index is not None and index.meta["val"].dtype in (torch.bool, torch.uint8)


def _replace_masks(node: torch.fx.Node) -> None:
    """By the indices of their true elements. An assignment through one mask alone needs none."""
    indices = node.args[1]
    if not any(map(_is_mask, indices)) or (node.target in _PUTS and len(list(filter(None, indices))) == 1):
        return
    replaced = []
    for index in indices:
        if not _is_mask(index):
            replaced.append(index)
            continue
        with node.graph.inserting_before(node):
            found = node.graph.call_function(aten.nonzero.default, (index,))
            replaced += [
                node.graph.call_function(aten.select.int, (found, 1, dim)) for dim in range(index.meta["val"].dim())
            ]
    node.update_arg(1, replaced)


def _count_first(node: torch.fx.Node) -> None:
    counter, sized = _STEPS[node.target]
    rest = node.target._schema.arguments[len(node.args) :]
    args = (*node.args, *[node.kwargs.get(each.name, each.default_value) for each in rest])
    with node.graph.inserting_before(node):
        count = node.graph.call_function(counter, args)
        size = node.graph.call_function(aten._local_scalar_dense.default, (count,))
    node.target, node.args, node.kwargs = sized, (size, *args), {}


def expose_sizes(module: torch.fx.GraphModule) -> None:
    """Afterwards, data decides a size only through aten._local_scalar_dense."""
    graph, length = module.graph, len(module.graph.nodes)
    for target in (aten.index.Tensor, *_PUTS):
        for node in graph.find_nodes(op="call_function", target=target):
            _replace_masks(node)
    for target in _STEPS:
        for node in graph.find_nodes(op="call_function", target=target):
            _count_first(node)
    if len(graph.nodes) != length:
        module.recompile()
