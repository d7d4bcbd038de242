"""Puts a graph of strided tensors in terms of the row-major arrays that they are views of."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx._lazy_graph_module import _LazyGraphModule

from tensord._torch.layouts import View, byte_count, memory_order, tight_view
from tensord._torch.lowering import Spec, Unsupported

aten = torch.ops.aten


class Operand(NamedTuple):
    view: View
    array: int  # Operands with the same number are views of one array. The numbers count up from 0.
    offset: int | None = None  # The number of an int64 scalar that takes the place of the view's offset.


def frame(module: GraphModule, operands: Sequence[Any]) -> tuple[GraphModule, list[Any], list[View]]:
    """`operands` has an Operand or a number for each input. All outputs are tensors.

    The new graph takes the arrays and then the numbers, which the second result lists. It updates whole arrays, and
    returns the array of each output. The third result has the outputs' views of those.
    """
    graph = Graph()
    tensors = [operand for operand in operands if isinstance(operand, Operand)]
    specs = {operand.array: operand.view.base for operand in tensors}
    specs |= {operand.offset: Spec((), torch.int64) for operand in tensors if operand.offset is not None}
    inputs: list[Any] = [specs[number] for number in range(len(specs))]
    arrays = [_placeholder(graph, f"array_{i}", _outline(spec)) for i, spec in enumerate(inputs)]
    by_input = dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
    made: dict[Node, Node] = {}
    for node, operand in by_input.items():
        if not isinstance(operand, Operand):
            made[node] = _placeholder(graph, node.name, node.meta["val"])
            inputs.append(operand)

    def placed(operand: Operand) -> View:
        return operand.view if operand.offset is None else operand.view._replace(offset=arrays[operand.offset])

    latest, views = list(arrays), []
    for node in module.graph.nodes:
        if node.op == "placeholder":
            if node not in made and node.users:
                made[node] = _read(arrays[by_input[node].array], placed(by_input[node]), node)
        elif node.target is aten.copy_.default:
            target = by_input[node.args[0]]
            made[node] = _call(aten.copy.default, node.args[0], made[node.args[0]], made[node.args[1]])
            latest[target.array] = _write(latest[target.array], placed(target), made[node])
        elif node.op == "output":
            sizes = _Sizes(module.graph, by_input)
            views = [sizes.view_of(output.meta["val"]) for output in node.args[0]]
            outputs = [_store(made[output], view) for output, view in zip(node.args[0], views)]
            for array, value in zip(arrays, latest):
                if value is not array:
                    _call(aten.copy_.default, array, array, value)
            graph.output(tuple(outputs))
        else:
            made[node] = graph.node_copy(node, made.__getitem__)
    # It is never called, so PyTorch need not write its code.
    return _LazyGraphModule(module, graph), inputs, views


def _outline(spec: Spec) -> torch.Tensor:
    return torch.empty(spec.shape, dtype=spec.dtype, device="meta")


def _placeholder(graph: Graph, name: str, value: Any) -> Node:
    node = graph.placeholder(name)
    node.meta["val"] = value
    return node


def _call(op: Any, result: Spec | Node, operand: Node, *arguments: Any) -> Node:
    node = operand.graph.call_function(op, (operand, *arguments))
    node.meta["val"] = _outline(result) if isinstance(result, Spec) else result.meta["val"]
    return node


def _order_in(base: Spec, view: View) -> tuple[int, ...] | None:
    """The view's axes in the order of memory, if it is all of the array."""
    is_whole = view.offset == 0 and prod(view.shape) == prod(base.shape)
    return memory_order(view.shape, view.strides) if is_whole else None


def _reshape(node: Node, shape: Sequence[int]) -> Node:
    value = node.meta["val"]
    return _call(aten.view.default, Spec(tuple(shape), value.dtype), node, list(shape))


def _retype(array: Node, base: Spec, dtype: torch.dtype) -> tuple[Node, Spec]:
    if base.dtype == dtype:
        return array, base
    retyped = Spec((byte_count(base) // dtype.itemsize,), dtype)
    flat = _reshape(array, [prod(base.shape)])
    if byte_count(retyped) < byte_count(base):
        size = byte_count(retyped) // base.dtype.itemsize
        flat = _call(aten.slice.Tensor, Spec((size,), base.dtype), flat, 0, 0, size)
    return _call(aten.view.dtype, retyped, flat, dtype), retyped


def _read(array: Node, view: View, like: Node) -> Node:
    node, base = _retype(array, view.base, view.dtype)
    if (order := _order_in(base, view)) is None:
        return _call(aten.as_strided.default, like, node, list(view.shape), list(view.strides), view.offset)
    if (dims := tuple(view.shape[axis] for axis in order)) != base.shape:
        node = _reshape(node, dims)
    return _call(aten.permute.default, like, node, [order.index(axis) for axis in range(len(order))])


def _write(array: Node, view: View, value: Node) -> Node:
    node, base = _retype(array, view.base, view.dtype)
    if (order := _order_in(base, view)) is None:
        layout = list(view.shape), list(view.strides), view.offset
        node = _call(aten.as_strided_scatter.default, base, node, value, *layout)
    else:
        node = _in_order(value, view, order)
    if base.dtype != view.base.dtype:
        node, part = _retype(node, base, view.base.dtype)
        if part.shape[0] < (size := prod(view.base.shape)):
            whole = Spec((size,), part.dtype)
            node = _call(aten.slice_scatter.default, whole, _reshape(array, [size]), node, 0, 0, part.shape[0])
    return _reshape(node, view.base.shape)


def _in_order(value: Node, view: View, order: Sequence[int]) -> Node:
    dims = tuple(view.shape[axis] for axis in order)
    return _call(aten.permute.default, Spec(dims, view.dtype), value, list(order))


def _store(value: Node, view: View) -> Node:
    if (order := _order_in(view.base, view)) is not None and len(order) == len(view.base.shape):
        return _in_order(value, view, order)
    zeros = value.graph.call_function(aten.full.default, (list(view.base.shape), 0), {"dtype": view.dtype})
    zeros.meta["val"] = _outline(view.base)
    return _write(zeros, view, value)


class _Sizes:
    """The values of the graph's symbols."""

    def __init__(self, graph: Graph, operands: dict[Node, Any]) -> None:
        self.known: dict[Any, int] = {}
        for node, operand in operands.items():
            traced = node.meta["val"]
            if isinstance(operand, Operand):
                pairs = list(zip(traced.shape, operand.view.shape))
            else:
                pairs = [(traced, operand)]
            self.known |= {size.node.expr: value for size, value in pairs if isinstance(size, torch.SymInt)}
        for node in graph.find_nodes(op="call_function", target=aten.slice.Tensor):
            with suppress(Unsupported):  # No output may need it.
                self._add_slice(node.meta["val"], *map_arg(node.args, lambda each: each.meta["val"]))

    def _add_slice(self, result: torch.Tensor, source: torch.Tensor, dim: int = 0, *bounds: Any) -> None:
        """If its bounds come from data, its length is a new symbol."""
        if isinstance(length := result.shape[dim], torch.SymInt):
            start, stop, step = (None if each is None else self.of(each) for each in (*bounds, None, None, None)[:3])
            self.known.setdefault(length.node.expr, len(range(self.of(source.shape[dim]))[start:stop:step]))

    def of(self, size: int | torch.SymInt) -> int:
        try:
            return size if isinstance(size, int) else int(size.node.expr.xreplace(self.known))
        except TypeError:
            raise Unsupported(f"tensord cannot tell the size {size} from a graph's inputs") from None

    def view_of(self, traced: torch.Tensor) -> View:
        return tight_view(traced.dtype, tuple(map(self.of, traced.shape)), tuple(map(self.of, traced.stride())))
