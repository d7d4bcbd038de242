"""Ops that see how a tensor lies in memory. Values have no layout, so the examples from tracing tell it."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch._prims_common import make_contiguous_strides_for
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering import library as c
from tensord._torch.lowering.builder import Dims, Value, ops
from tensord._torch.lowering.table import Context, Unsupported, rule

_KEEP_OFFSET = {"as_strided_scatter", "diagonal_scatter", "select_scatter", "slice_scatter"}


class _View(NamedTuple):
    """Of a flat array."""

    shape: Dims
    strides: Dims
    offset: Any  # A number, or a scalar that only the run knows.

    @property
    def extent(self) -> int:
        return 0 if 0 in self.shape else 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides))

    @property
    def order(self) -> list[int]:
        """The dimensions that move through memory, slowest first."""
        moving = [dim for dim, size in enumerate(self.shape) if size > 1 and self.strides[dim]]
        return sorted(moving, key=lambda dim: -self.strides[dim])

    @property
    def is_dense(self) -> bool:
        sizes = [self.shape[dim] for dim in self.order]
        return [self.strides[dim] for dim in self.order] == list(make_contiguous_strides_for(sizes))

    def positions(self, like: Value) -> Value:
        positions: Value = like.builder.full(self.shape, 0, torch.int64) + self.offset
        for dim in self.order:
            positions = positions + positions.iota(dim) * self.strides[dim]
        return positions

    def box(self, storage: Value) -> tuple[Value, list[Value], list[int]] | None:
        """The storage in a shape of which this view is a slice, and the starts and sizes of that."""
        steps, sizes = [*[self.strides[dim] for dim in self.order], 1], [*[self.shape[dim] for dim in self.order], 1]
        if isinstance(self.offset, Value):
            return (storage, [self.offset], [self.extent]) if self.is_dense else None
        pairs = list(pairwise([storage.size, *steps]))
        shape, starts = (
            [outer // inner for outer, inner in pairs],
            [self.offset % outer // inner for outer, inner in pairs],
        )
        if any(outer % inner for outer, inner in pairs) or any(s + n > m for s, n, m in zip(starts, sizes, shape)):
            return None
        return storage.reshape(shape), [storage.builder.scalar(start, torch.int64) for start in starts], sizes

    def read(self, storage: Value) -> Value:
        if not self.extent:
            return storage.full(0, self.shape)
        if not (box := self.box(storage)):
            return a.take(storage, 0, self.positions(storage))
        whole, starts, sizes = box
        if not isinstance(self.offset, Value) and self.extent == math.prod(sizes) == storage.size:
            part = storage
        else:
            part = whole.call("dynamic_slice", ops(starts), c.ints(sizes))
        order = self.order
        part = part.reshape([self.shape[dim] for dim in order]).permute([order.index(dim) for dim in sorted(order)])
        return part.broadcast(self.shape, sorted(order))

    def write(self, storage: Value, x: Value) -> Value:
        if not self.extent:
            return storage
        if math.prod(self.shape[dim] for dim in self.order) != x.size or not (box := self.box(storage)):
            return a.scatter(storage, [0], [self.positions(storage)], x)
        whole, starts, sizes = box
        part = x.permute([*self.order, *a.other_dims(x, self.order)]).reshape(sizes)
        return (part if x.size == storage.size else whole.call("dynamic_update_slice", part.op, ops(starts))).flatten()


def _concrete(context: Context, number: Any) -> int:
    if isinstance(number, int):
        return number
    known = {}
    for node, value in context.values.items():
        example = node.meta.get("val")
        pairs = zip(example.shape, value.shape) if isinstance(example, torch.Tensor) and value else [(example, value)]
        known.update({symbol.node.expr: size for symbol, size in pairs if isinstance(symbol, torch.SymInt)})
    try:
        return int(number.node.expr.subs(known))
    except TypeError:
        raise Unsupported("the strides of its operand are not known") from None


def _layout(context: Context, node: torch.fx.Node) -> _View:
    shape, example = context.values[node].shape, node.meta.get("val")
    if example is None:
        return _View(shape, make_contiguous_strides_for(shape), 0)
    if getattr(node.target, "is_view", False) and free_unbacked_symbols(example.storage_offset()):
        # Data decided where this view starts, so only making it again tells.
        source = torch.empty(0, dtype=example.dtype, device="meta").as_strided(*_layout(context, node.args[0]))
        example = node.target(source, *map_arg(node.args[1:], context.values.__getitem__))
    strides = [_concrete(context, each) for each in example.stride()]
    return _View(shape, strides, _concrete(context, example.storage_offset()))


rule("sym_stride.int")(lambda context, _, dim: _layout(context, context.node.args[0]).strides[dim])
rule("sym_storage_offset")(lambda context, _: _layout(context, context.node.args[0]).offset)


def _base(node: torch.fx.Node) -> torch.fx.Node:
    """The first node that has this one's memory, as elements of the same meaning."""
    while node.op == "call_function" and "val" in node.meta and node.all_input_nodes:
        source = node.all_input_nodes[0]
        if isinstance(source.meta.get("val"), list | tuple):
            source = source.all_input_nodes[0]
        view, base = node.meta["val"], source.meta.get("val")
        if not isinstance(base, torch.Tensor) or not torch._C._is_alias_of(view, base):
            break
        if (view.dtype, view.is_conj(), view.is_neg()) != (base.dtype, base.is_conj(), base.is_neg()):
            break
        node = source
    return node


def _storage(x: Value, layout: _View) -> Value:
    """From the first element of `x` to its last. The gaps hold zeros."""
    return layout._replace(offset=0).write(x.full(0, [layout.extent]), x)


def _require_within(view: _View, layout: _View) -> None:
    if isinstance(view.offset, Value) or not view.extent:
        return
    is_within = 0 <= view.offset <= layout.extent - view.extent
    if is_within and not layout.is_dense:
        is_known = torch.zeros(layout.extent, dtype=torch.bool, device="cpu")
        is_known.as_strided(layout.shape, layout.strides).fill_(True)
        is_within = bool(is_known.as_strided(*view).all())
    if not is_within:
        raise Unsupported("it reads memory that is outside its operand")


def _start(context: Context, node: torch.fx.Node) -> int:
    """Its offset in the storage. The result of a scatter keeps that of its operand, which its example may not show."""
    base, offset = _base(node), int(_layout(context, node).offset)
    if getattr(base.target, "_opname", "") in _KEEP_OFFSET and not _is_broadcast(_layout(context, base.args[0])):
        return offset - int(_layout(context, base).offset) + _start(context, base.args[0])
    return offset


def _is_broadcast(layout: _View) -> bool:
    """PyTorch copies such a tensor densely."""
    return math.prod(layout.shape[dim] for dim in layout.order) != math.prod(layout.shape)


def _from(offset: Value | int, first: int) -> Value | int:
    return offset - first if first else offset


@rule("as_strided as_strided_copy")
def _as_strided(context: Context, _: Value, shape: Dims, strides: Dims, offset: Value | int | None) -> Value:
    node = context.node.args[0]
    base = _base(node)
    layout = _layout(context, base)
    view = _View(shape, strides, _from(_start(context, node) if offset is None else offset, _start(context, base)))
    _require_within(view, layout)
    return view.read(_storage(context.values[base], layout))


@rule("as_strided_scatter prims::as_strided_scatter")
def _as_strided_scatter(
    context: Context, x: Value, part: Value, shape: Dims, strides: Dims, offset: Value | int | None
) -> Value:
    layout = _layout(context, context.node.args[0])._replace(offset=_start(context, context.node.args[0]))
    if _is_broadcast(layout):
        layout = _View(x.shape, make_contiguous_strides_for(x.shape), 0)
    view = _View(shape, strides, 0 if offset is None else _from(offset, layout.offset))
    storage, part = _storage(x, layout), part.to(x.dtype).expand(shape)
    if isinstance(view.offset, int) and not 0 <= view.offset <= storage.size - view.extent:
        storage = a.scatter(storage, [0], [view.positions(x)], part)
    else:
        storage = view.write(storage, part)
    return layout._replace(offset=0).read(storage)


@rule("resize")
def _resize(context: Context, x: Value, shape: Dims) -> Value:
    """The new elements are not initialized."""
    if tuple(shape) == x.shape:
        return x
    storage = _storage(x, _layout(context, context.node.args[0]))
    view = _View(shape, [_concrete(context, each) for each in context.example.stride()], 0)
    return view.read(storage.pad([0], [view.extent - storage.size]))


rule("resize_as")(lambda context, x, like: _resize(context, x, like.shape))
