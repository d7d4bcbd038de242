"""What a compiled graph assumes of its inputs, beyond what Dynamo checks."""

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node


def _name(node: Node) -> str:
    name: str = getattr(node.target, "__name__", str(node.target))
    return name.partition(".")[0] if node.op in ("call_function", "call_method") else ""


def _counts_from_storage(node: Node) -> bool:
    if not _name(node).startswith("as_strided"):
        return False
    position = 4 if _name(node) == "as_strided_scatter" else 3
    return (node.args[position] if len(node.args) > position else node.kwargs.get("storage_offset")) is not None


def _example(node: Node) -> torch.Tensor | None:
    example = node.meta.get("example_value")
    return example if isinstance(example, torch.Tensor) else None


def _may_be_updated(example: torch.Tensor, given: torch.Tensor) -> bool:
    return bool(example.is_inference() or example._version > FakeTensorMode().from_tensor(given)._version)


def guard_storage_offsets(module: GraphModule) -> bool:
    """The offset of `as_strided` counts from the start of the storage, so it matters where in that an input starts.

    False if the graph also overwrites such an input: tracing replaces it with a new tensor, which starts at 0.
    """
    is_traceable = True
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    if nodes := [node for graph in graphs for node in graph.nodes if _counts_from_storage(node)]:
        # The result of a scatter starts where its operand does.
        nodes += [node for graph in graphs for node in graph.nodes if _name(node).endswith("_scatter")]
    operands = [example for node in nodes for each in node.all_input_nodes if (example := _example(each)) is not None]
    for node in module.graph.find_nodes(op="placeholder"):
        if (example := _example(node)) is not None and any(torch._C._is_alias_of(example, each) for each in operands):
            offset = TensorPropertySource(node.meta["grapharg"].source, TensorProperty.STORAGE_OFFSET)
            install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))
            given = node.meta["grapharg"].example
            if given.storage_offset() and _may_be_updated(example, given):
                is_traceable = False
    return is_traceable
