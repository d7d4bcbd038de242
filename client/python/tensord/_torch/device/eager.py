"""Runs one op on the server. It is traced for each set of shapes, and then called like a compiled graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch._subclasses import fake_tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten

from tensord._torch import fallback, lowering
from tensord._torch.partition import Partition
from tensord._torch.program import GENERATOR
from tensord._torch.region import Region
from tensord._torch.storages import DEVICE_TYPE

_MOST_OPS = 8192
type _Traced = Callable[[list[torch.Tensor]], Any]
_traced: dict[Any, _Traced] = {}
# These say that an op can never be traced with such arguments.
_UNTRACEABLE = (
    NotImplementedError,
    GuardOnDataDependentSymNode,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)


def _describe(values: Any, tensors: list[torch.Tensor]) -> tuple[Any, ...]:
    """All that tracing depends on. The tensors are collected on the way."""
    parts: list[Any] = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            parts.append((value.dtype, value.shape, value.stride(), value.is_cpu))
        elif isinstance(value, (list, tuple)):
            parts.append(_describe(value, tensors))
        else:  # Numbers such as 1, 1.0 and True are equal, but not the same.
            parts.append(repr(value) if isinstance(value, (bool, float, complex)) else value)
    return tuple(parts)


def call(op: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`op` is an ATen op, or a function that calls some."""
    if kwargs.get("generator") is not None:
        before = GENERATOR.set(kwargs["generator"])
        try:
            return call(op, args, kwargs | {"generator": None})
        finally:
            GENERATOR.reset(before)
    tensors: list[torch.Tensor] = []
    key = op, _describe((*args, *kwargs.values()), tensors), tuple(kwargs), torch.get_default_dtype()
    if (traced := _traced.get(key)) is None:
        # Tracing patches globals of PyTorch. So does torch.compile, which holds the same lock.
        with compile_lock:
            traced = _traced.get(key) or _prepare(key, _Call(op, args, kwargs), tensors)
    try:
        return traced(tensors)
    except lowering.Unsupported:
        traced = _traced[key] = _Call(op, args, kwargs).on_cpu
    return traced(tensors)


class _Call:
    """An op with all its arguments but the tensors."""

    def __init__(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        leaves, self._structure = tree_flatten((args, kwargs))
        self.op, self._leaves = op, [_Call if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]

    def arguments(self, tensors: Sequence[torch.Tensor]) -> Any:
        given = iter(tensors)
        return tree_unflatten([next(given) if leaf is _Call else leaf for leaf in self._leaves], self._structure)

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Any:
        args, kwargs = self.arguments(tensors)
        return self.op(*args, **kwargs)

    def on_cpu(self, tensors: Sequence[torch.Tensor]) -> Any:
        if self.op is torch.ops.aten.copy_.default:  # The way back from the CPU is this same op.
            raise lowering.Unsupported(f"tensord cannot copy {tensors[1].dtype} into this view of {tensors[0].dtype}")
        copies = {id(tensor): tensor.cpu() for tensor in tensors}
        local = [copies[id(tensor)] for tensor in tensors]
        args, kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), self.arguments(local))
        if GENERATOR.get() is not None:
            kwargs["generator"] = GENERATOR.get()
        results = self.op(*args, **kwargs)
        fallback.warn(self.op if isinstance(self.op, torch._ops.OpOverload) else self.op.__name__)

        originals = {id(copy): tensor for copy, tensor in zip(local, tensors)}
        for copy in _written(self.op, args, kwargs):
            if (tensor := originals[id(copy)]) is not copy:
                tensor.resize_(copy.shape).copy_(copy)

        def back(result: Any) -> Any:
            if id(result) in originals:
                return originals[id(result)]
            return result.to(DEVICE_TYPE) if isinstance(result, torch.Tensor) else result

        return tree_map(back, results)


def _written(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """Those that the op may change."""
    given = args, kwargs
    if isinstance(op, torch._ops.OpOverload):
        declared = op._schema.arguments
        named = dict(zip((each.name for each in declared), args)) | kwargs
        given = [named.get(each.name) for each in declared if each.is_write], {}
    return [leaf for leaf in tree_leaves(given) if isinstance(leaf, torch.Tensor)]


def _prepare(key: Any, op_call: _Call, tensors: Sequence[torch.Tensor]) -> _Traced:
    try:
        with fake_tensor.FakeTensorMode(shape_env=ShapeEnv(), allow_fallback_kernels=False):
            traced = _trace(op_call, tensors)
    except _UNTRACEABLE:
        traced = op_call.on_cpu
    except Exception as error:  # noqa: BLE001  If the arguments are wrong, the CPU's kernel says best how.
        if "two different devices" in str(error) or "on the same device" in str(error):
            devices = " and ".join(sorted({str(tensor.device) for tensor in tensors}))
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {op_call.op} got {devices}"
            ) from None
        return op_call.on_cpu  # For this call alone, as the fault may pass.
    _traced[key] = traced
    if len(_traced) > _MOST_OPS:
        del _traced[next(iter(_traced))]
    return traced


def _fakes(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device=each.device) for each in tensors]


def _trace(op_call: _Call, tensors: Sequence[torch.Tensor]) -> _Traced:
    sources: list[int | None] = []  # Of each result, among the arguments and then the graph's outputs.
    structure: Any = None

    def flat_call(*given: torch.Tensor) -> list[torch.Tensor]:
        nonlocal structure
        results, structure = tree_flatten(op_call(given))
        known = {id(tensor): i for i, tensor in enumerate(given)}
        new = [result for result in results if result is not None and id(result) not in known]
        known |= {id(tensor): len(given) + i for i, tensor in enumerate(new)}
        sources.extend(known.get(id(result)) for result in results)
        return new

    module = make_fx(torch.func.functionalize(flat_call), lowering.decompositions())(*_fakes(tensors))
    module.graph.eliminate_dead_code()
    lowering.prepare(module)
    partition = Partition(module)
    if partition.unsupported:
        raise lowering.Unsupported(op_call.op)
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        target = node.args[0].meta["val"]
        if any(size > 1 and stride == 0 for size, stride in zip(target.shape, target.stride())):
            return _refuse_overlap
    name = getattr(op_call.op, "_opname", op_call.op.__name__)
    run = partition.build(lambda piece: Region(name, piece.module))
    if structure.is_leaf() and sources == [len(tensors)]:
        return lambda given: run(given)[0]

    def traced(given: list[torch.Tensor]) -> Any:
        values = [*given, *run(given)]
        results = [None if source is None else values[source] for source in sources]
        return results[0] if structure.is_leaf() else tree_unflatten(results, structure)

    return traced


def _refuse_overlap(_: list[torch.Tensor]) -> None:
    raise RuntimeError("more than one element of the written-to tensor refers to a single memory location: clone it")
