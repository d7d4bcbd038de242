"""Random ops under activation checkpointing, which the backward pass must repeat with the same numbers.

PyTorch wraps each in one op that saves the generator's state, and one that restores it. Our state is one seed.
"""

from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch.fx import Graph, Node, map_arg

from tensord._torch.lowering.builder import Spec, Value
from tensord._torch.lowering.rules.random import bits
from tensord._torch.lowering.table import RULES, Context, Rule, Unsupported

_STATE = Spec((), torch.int64)


def op_of(node: Node) -> Any:
    """The node's op, or the one that it wraps."""
    if node.target is run_and_save_rng_state:
        return node.args[0]
    return node.args[1] if node.target is run_with_rng_state else node.target


def _make_seed(state: Node) -> None:
    with detect_fake_mode(state.meta["val"]):
        state.meta["val"] = torch.empty(_STATE.shape, dtype=_STATE.dtype, device="cpu")


def add_examples(graph: Graph) -> None:
    """PyTorch leaves the wrappers without any."""
    for node in graph.find_nodes(op="call_function", target=run_and_save_rng_state):
        if op_of(node) in RULES:
            state, result = sorted(node.users, key=lambda user: user.args[1])
            _make_seed(state)
            node.meta["val"] = state.meta["val"], result.meta["val"]
    for node in graph.find_nodes(op="call_function", target=run_with_rng_state):
        if op_of(node) in RULES:
            _make_seed(node.args[0])
            (state, op, *args), kwargs = map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
            with detect_fake_mode(state):
                node.meta["val"] = op(*args, **kwargs)


def call(context: Context, apply: Rule, node: Node, args: Any, kwargs: Any) -> Any:
    """`apply` gets the context, the wrapped op, its example and its arguments."""
    if node.target is run_and_save_rng_state:
        state: Value = bits(context, _STATE.shape).to(_STATE.dtype)
        with context.seeded(state):
            return state, apply(context, args[0], node.meta["val"][1], args[1:], kwargs)
    if args[0].spec != _STATE:
        raise Unsupported("PyTorch drew its numbers in the forward pass")
    with context.seeded(args[0]):
        return apply(context, args[1], node.meta["val"], args[2:], kwargs)
