"""The back end of torch.compile."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from tensord._torch import fallback, lowering
from tensord._torch.guards import guard_storage_offsets
from tensord._torch.partition import Partition, Piece
from tensord._torch.region import Region


def tensord(module: GraphModule, examples: Sequence[Any], mode: str | None = None, options: Any = None) -> Any:
    """`mode` and `options` tune Inductor, and mean nothing here."""
    tracer = InstructionTranslator.current_tx()
    if not guard_storage_offsets(module):
        reason = "tensord cannot compile as_strided with an offset, of an updated input that starts inside its storage"
        if tracer.one_graph:
            raise lowering.Unsupported(reason)
        fallback.warn(torch.ops.aten.as_strided.default, reason)
        return module.forward
    compiler = partial(_compile, name=tracer.f_code.co_name, is_strict=tracer.one_graph)
    return aot_autograd(
        inference_compiler=partial(compiler, kind="inference"),
        fw_compiler=partial(compiler, kind="forward"),
        bw_compiler=partial(compiler, kind="backward"),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=lowering.decompositions(),
        keep_inference_input_mutations=True,
    )(module, examples)


def _has_fixed_layout(node: Node) -> bool:
    """An empty tensor has no address to be known by."""
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor) or value.is_conj() or value.is_neg():
        return False
    return all(type(size) is int for size in (*value.shape, *value.stride())) and value.numel() > 0


def _compile(module: GraphModule, _: Sequence[Any], *, name: str, is_strict: bool, kind: str) -> Callable[..., Any]:
    lowering.prepare(module)
    partition = Partition(module)
    for node in partition.unsupported:
        if is_strict:
            raise lowering.Unsupported(f"tensord cannot compile {node.target}, and fullgraph=True forbids a fallback")
        fallback.warn(node.target)

    static, saved = set(module.graph.find_nodes(op="get_attr")), set()
    if kind != "backward":
        traced, inputs = TracingContext.get().fw_metadata, module.graph.find_nodes(op="placeholder")
        static |= {inputs[i] for i in traced.static_input_indices}
    if kind == "forward":
        outputs = [(i, node) for i, node in enumerate(module.graph.output_node().args[0]) if isinstance(node, Node)]
        seen = [node for i, node in outputs if i < traced.num_forward] + partition.readers_outside_regions()
        saved = partition.sources(node for _, node in outputs) - partition.sources(seen)

    def make_region(piece: Piece) -> Callable[..., Any]:
        region = Region(
            name if kind == "inference" else f"{name}-{kind}",
            piece.module,
            static=[i for i, node in enumerate(piece.inputs) if node in static and _has_fixed_layout(node)],
            saved={i for i, node in enumerate(piece.outputs) if node in saved},
            are_constant=kind == "inference",
        )
        return region if is_strict else partial(_call_or_fall_back, region, piece.module)

    call = partition.build(make_region)

    def compiled(args: list[Any]) -> Any:
        outputs = call(args)
        args.clear()
        return outputs

    compiled._boxed_call = True  # type: ignore[attr-defined]
    return compiled


def _call_or_fall_back(region: Region, module: GraphModule, args: list[Any]) -> Any:
    """For a few rare arguments, it shows only now that an op cannot be compiled."""
    try:
        return region(args)
    except lowering.Unsupported as error:
        fallback.warn(error.node.target if error.node else error, str(error))
    return module(*args)
