"""From a functional ATen graph to a program."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from tensord._library import Error
from tensord._torch.lowering import library as c
from tensord._torch.lowering import replay
from tensord._torch.lowering.arrays import where
from tensord._torch.lowering.builder import Builder, Spec, Value
from tensord._torch.lowering.table import RULES, Context, Unsupported

_NOT_FOR_RULES = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator", "implicit"}
_PLAIN_PYTHON = {"_operator", "math", "builtins"}
_SYMBOLIC = {torch.sym_float, torch.sym_int, torch.sym_max, torch.sym_min, torch.sym_not, torch.sym_ite, torch.sym_sum}


class Result(NamedTuple):
    leaf: int


class Argument(NamedTuple):
    number: int


@dataclass(frozen=True)
class Lowered:
    code: bytes  # An HloModuleProto, whose result is a tuple.
    parameters: tuple[int, ...]  # The input that each one takes.
    takes_seed: bool  # As one more parameter, a u64 scalar.
    results: tuple[Spec, ...]
    outputs: tuple[Any, ...]  # For each leaf of the graph's output: a Result, an Argument or a Python value.
    updates: dict[int, int]  # For each input that the graph overwrites, the leaf with its new value.
    # If there are any, the last leaf is an s32 scalar: 0, or the number from 1 of the first one that failed.
    checks: tuple[tuple[type[Exception], str], ...]


def _is_python(target: Any) -> bool:
    """Arithmetic on sizes, or an element of a tuple."""
    module = getattr(target, "__module__", None)
    return module in _PLAIN_PYTHON or target in _SYMBOLIC or getattr(target, "__name__", "").startswith("_sym_")


def _is_update(node: torch.fx.Node) -> bool:
    return bool(node.target is torch.ops.aten.copy_.default and node.args[0].op == "placeholder")


def _is_representable(example: Any) -> bool:
    return not isinstance(example, torch.Tensor) or (example.dtype in c.TYPES and example.layout == torch.strided)


def is_supported(node: torch.fx.Node) -> bool:
    """For a few rare arguments, only `lower` finds that they are not."""
    if not (replay.op_of(node) in RULES or _is_python(node.target) or _is_update(node)) or node.kwargs.get("generator"):
        return False
    return all(map(_is_representable, tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])))


@cache
def _signature(op: Any) -> tuple[list[tuple[str, Any]], list[tuple[str, Any]]]:
    """The names and defaults of the positional arguments, and of the others."""
    arguments = op._schema.arguments
    positional = [(each.name, each.default_value) for each in arguments if not each.kwarg_only]
    named = [(each.name, each.default_value) for each in arguments if each.kwarg_only]
    return positional, [each for each in named if each[0] not in _NOT_FOR_RULES]


def _conform(result: Any, example: Any) -> Any:
    """Gives the results their types. A rule may give None, or anything, for a result that is not wanted."""
    if isinstance(example, torch.Tensor) and result is not None:
        sizes = example.shape
        if len(sizes) != result.rank or any(isinstance(a, int) and a != b for a, b in zip(sizes, result.shape)):
            raise Unsupported(f"PyTorch expects the shape {tuple(sizes)}, not {result.shape}")
        return result.to(example.dtype)
    if isinstance(example, list | tuple):
        return [_conform(*pair) for pair in zip(result, example, strict=True)]
    return None if example is None else result


def _apply(context: Context, target: Any, example: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    has_generator = any(isinstance(each, torch.Generator) for each in (*args, *kwargs.values()))
    if has_generator or not _is_representable(example):
        raise Unsupported("it has a generator, a type or a layout that tensord lacks")
    if isinstance(target, torch._ops.OpOverload):
        positional, named = _signature(target)
        args = (*args, *[kwargs.get(*each) for each in positional[len(args) :]])
        kwargs = {name: kwargs.get(name, default) for name, default in named}
    context.example = example
    return RULES[target](context, *args, **kwargs)


def _call(context: Context, node: torch.fx.Node) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), context.values.__getitem__)
    if (op := replay.op_of(node)) not in RULES:
        if not _is_python(op):
            raise Unsupported("there is no rule for it")
        return op(*args, **kwargs)
    context.node = node
    if op is node.target:
        result = _apply(context, op, node.meta.get("val"), args, kwargs)
    else:
        result = replay.call(context, _apply, node, args, kwargs)
    return _conform(result, node.meta["val"]) if "val" in node.meta else result


def evaluate(context: Context, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> tuple[Any, dict[int, Value]]:
    """Gives the graph's output, and the new values of the inputs that it overwrites."""
    numbers = {node: number for number, node in enumerate(module.graph.find_nodes(op="placeholder"))}
    values, updates = context.values, {}
    values.update(zip(numbers, inputs, strict=True))
    for node in module.graph.nodes:
        if node.op == "get_attr":
            held = attrgetter(node.target)(module)
            values[node] = context.builder.constant(held) if isinstance(held, torch.Tensor) else held
        elif node.op == "call_function" and _is_update(node):
            old, new = (values[each] for each in node.args[:2])
            values[node] = values[node.args[0]] = updates[numbers[node.args[0]]] = new.to(old.dtype).expand(old.shape)
        elif node.op == "call_function":
            try:
                values[node] = _call(context, node)
            except (Unsupported, Error) as cause:
                error = Unsupported(f"tensord cannot compile {node.target}: {cause}")
                error.node = node
                raise error from cause
    return map_arg(module.graph.output_node().args[0], values.__getitem__), updates


def _first_failure(context: Context) -> Value:
    number = context.builder.scalar(0, torch.int32)
    for index in reversed(range(len(context.checks))):
        number = where(context.checks[index][0], index + 1, number)
    return number


def _lower(builder: Builder, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Lowered:
    placeholders = module.graph.find_nodes(op="placeholder")
    parameters = [n for n, each in enumerate(inputs) if isinstance(each, Spec) and placeholders[n].users]
    positions = {number: position for position, number in enumerate(parameters)}
    given = list(inputs)
    for number, position in positions.items():
        if inputs[number].dtype not in c.TYPES:
            raise Unsupported(f"tensord has no type like {inputs[number].dtype}")
        given[number] = builder.parameter(position, inputs[number])
    context = Context(builder, len(parameters))
    output, updates = evaluate(context, module, given)

    # An update has a leaf to itself, as it shares its input's memory.
    leaves = list(updates.values())
    for leaf, number in enumerate(updates):
        builder.library.td_builder_alias(builder.handle, c.Alias(leaf, positions[number]))
    # A node that is not the input itself stands for another tensor, such as a clone.
    described: dict[torch.fx.Node, Any] = {node: Argument(n) for n, node in enumerate(placeholders) if n in positions}

    def describe(node: Any, value: Any) -> Any:
        if not isinstance(value, Value):
            return value
        node = node.args[0] if _is_update(node) else node
        if node not in described:
            described[node] = Result(len(leaves))
            leaves.append(value)
        return described[node]

    nodes = tree_leaves(module.graph.output_node().args[0])
    outputs = tuple(describe(*pair) for pair in zip(nodes, tree_leaves(output), strict=True))
    if context.checks:
        leaves.append(_first_failure(context))
    return Lowered(
        code=builder.code(builder.tuple(leaves).op),
        parameters=tuple(parameters),
        takes_seed=context.seed is not None,
        results=tuple(leaf.spec for leaf in leaves),
        outputs=outputs,
        updates={number: leaf for leaf, number in enumerate(updates)},
        checks=tuple(check[1:] for check in context.checks),
    )


def lower(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Lowered:
    """Each input is a Spec or a Python number. Raises Unsupported, or the error that PyTorch has for these sizes."""
    builder = Builder(c.library().td_builder_new(b"torch"))
    try:
        return _lower(builder, module, inputs)
    finally:
        c.library().td_builder_free(builder.handle)
