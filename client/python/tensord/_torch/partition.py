"""Cuts a graph into regions that the server runs, and leaves the rest to PyTorch.

Views and arithmetic on sizes cost nothing, so they belong to no region: each reader gets its own copy of them. The
results of a region are therefore never views, and the graph's outputs share memory just as they were traced.
"""

import operator
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.utils._pytree import tree_leaves

from tensord._torch import lowering
from tensord._torch.storages import DEVICE_TYPE

aten = torch.ops.aten


@dataclass
class Piece:
    """A graph for a Region."""

    module: GraphModule
    inputs: list[Node]  # These and the outputs are nodes of the whole graph.
    outputs: list[Node]


@dataclass
class _Group:
    """Nodes that follow each other, and all run on the server."""

    nodes: dict[Node, None] = field(default_factory=dict)
    outputs: dict[Node, None] = field(default_factory=dict)


def _tensors(node: Node) -> list[torch.Tensor]:
    return [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]


def _is_within_reach(node: Node) -> bool:
    tensors = [tensor for each in (node, *node.all_input_nodes) for tensor in _tensors(each)]
    return all(tensor.device.type in ("cpu", DEVICE_TYPE) for tensor in tensors)


def _is_view(node: Node) -> bool:
    return bool(getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default)


class Partition:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        self._free: set[Node] = set()
        self._group_of: dict[Node, _Group] = {}
        self._steps: list[Node | _Group] = []
        self.unsupported: list[Node] = []
        for node in module.graph.nodes:
            if node.op == "call_function":
                self._place(node)
            elif node.op == "get_attr" and not _tensors(node):
                self._free.add(node)
        for step in (*self._steps, module.graph.output_node()):
            for source in self._sources(step.nodes if isinstance(step, _Group) else [step])[0]:
                if source in self._group_of and source.target is not aten.copy_.default:
                    self._group_of[source].outputs[source] = None

    def _place(self, node: Node) -> None:
        if node.target is aten._assert_tensor_metadata.default:
            return  # Tracing has checked it.
        if node.target is operator.getitem:
            if node.args[0] in self._group_of:
                self._join(self._group_of[node.args[0]], node)
            elif node.args[0] in self._free:
                self._free.add(node)
            else:
                self._steps.append(node)
        elif not (lowering.is_supported(node) and _is_within_reach(node)):
            self._steps.append(node)
            if node.target is not aten._local_scalar_dense.default:  # It only brings a number to this process.
                self.unsupported.append(node)
        elif _is_view(node) or (node.users and not _tensors(node) and node.meta.get("val") is not None):
            self._free.add(node)
        else:
            if not (self._steps and isinstance(group := self._steps[-1], _Group)):
                self._steps.append(group := _Group())
            self._join(group, node)

    def _join(self, group: _Group, node: Node) -> None:
        group.nodes[node] = None
        self._group_of[node] = group

    def _sources(self, nodes: Collection[Node]) -> tuple[list[Node], set[Node]]:
        """What these read from elsewhere, and the free nodes on the way."""
        sources, free, unvisited = set(), set(), list(nodes)
        while unvisited:
            for read in unvisited.pop().all_input_nodes:
                if read in self._free and read not in free:
                    free.add(read)
                    unvisited.append(read)
                elif read not in self._free and read not in nodes:
                    sources.add(read)
        return sorted(sources), free

    def sources(self, nodes: Iterable[Node]) -> set[Node]:
        """The nodes that these are, or are views of."""
        given = set(nodes)
        return (given - self._free) | set(self._sources(given & self._free)[0])

    def readers_outside_regions(self) -> list[Node]:
        return [read for step in self._steps if isinstance(step, Node) for read in step.all_input_nodes]

    def _piece(self, group: _Group) -> Piece:
        inputs, free = self._sources(group.nodes)
        inputs += [node for node in self._sizes_of(group.outputs) if node not in inputs]
        graph, made = Graph(), {}
        for node in inputs:
            made[node] = graph.placeholder(node.name)
            made[node].meta["val"] = node.meta.get("val")
        for node in sorted([*free, *group.nodes]):
            made[node] = graph.node_copy(node, made.__getitem__)
        graph.output(tuple(made[node] for node in group.outputs))
        return Piece(_LazyGraphModule(self._module, graph), inputs, list(group.outputs))

    def _sizes_of(self, outputs: Iterable[Node]) -> list[Node]:
        """The graph's inputs that their shapes and strides are made from."""
        sizes = [size for node in outputs for tensor in _tensors(node) for size in (*tensor.shape, *tensor.stride())]
        symbols = {symbol for size in sizes if isinstance(size, torch.SymInt) for symbol in size.node.expr.free_symbols}
        inputs = ((node, node.meta.get("val")) for node in self._module.graph.find_nodes(op="placeholder"))
        return [node for node, value in inputs if isinstance(value, torch.SymInt) and value.node.expr in symbols]

    def build(self, make_region: Callable[[Piece], Callable[..., Any]]) -> Callable[[list[Any]], Any]:
        """The result takes a list of the graph's inputs. So does a region, for its own."""
        graph = Graph()
        regions: list[Callable[..., Any]] = []
        given_regions, given = graph.placeholder("regions"), graph.placeholder("given")
        positions = {node: i for i, node in enumerate(self._module.graph.find_nodes(op="placeholder"))}
        made: dict[Node, Node] = {}

        def here(node: Node) -> Node:
            if node in made:
                return made[node]
            if node in positions:
                made[node] = graph.call_function(operator.getitem, (given, positions[node]))
            elif node.target is aten.copy_.default and node in self._group_of:
                made[node] = here(node.args[0])
            else:
                made[node] = graph.node_copy(node, here)
            return made[node]

        for step in self._steps:
            if isinstance(step, Node):
                here(step)
                continue
            piece = self._piece(step)
            region = graph.call_function(operator.getitem, (given_regions, len(regions)))
            regions.append(make_region(piece))
            takes_all = piece.inputs == list(positions)
            results = graph.call_method("__call__", (region, given if takes_all else list(map(here, piece.inputs))))
            for i, node in enumerate(piece.outputs):
                made[node] = graph.call_function(operator.getitem, (results, i))
        here(self._module.graph.output_node())
        return partial(GraphModule(self._module, graph).forward, regions)
