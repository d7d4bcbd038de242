"""The table of rules, and what a rule may ask about its node."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tensord._torch.lowering.arrays import any_of
from tensord._torch.lowering.builder import Builder, Operand, Spec, Value

# It gets a Context, and the op's arguments with Values for tensors. All defaults of the op's schema are filled in.
# The options that only say where and how a result is stored are left out, and so is `dtype`: see Context.dtype.
# Its results are converted to the types that PyTorch expects.
type Rule = Callable[..., Any]

RULES: dict[Any, Rule] = {}
# These are PyTorch code, which runs as the graph is traced.
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


class Unsupported(NotImplementedError):
    """An op that cannot be lowered, at least with these arguments."""

    node: torch.fx.Node | None = None


def overloads(names: str) -> list[Any]:
    """`add.Tensor` names one overload of an ATen op, `add` all that change no argument, and `prims::add` those of a
    primitive. One release of PyTorch lacks some ops of another."""
    found = []
    for name in names.split():
        namespace, _, name = name.rpartition("::")
        op, _, overload = name.partition(".")
        packet = getattr(getattr(torch.ops, namespace or "aten"), op, None)
        found += [getattr(packet, each) for each in (packet.overloads() if packet else ()) if overload in ("", each)]
    return [op for op in found if is_functional(op)]


def is_functional(op: Any) -> bool:
    """The others change an argument, or are for TorchScript alone."""
    return bool(not op._schema.is_mutable and torch._C._dispatch_has_kernel(op.name()))


def _register[F](table: dict[Any, Any], names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update(dict.fromkeys(overloads(names), function))
        return function

    return register


def rule[F](names: str) -> Callable[[F], F]:
    return _register(RULES, names)


def decomposition[F](names: str) -> Callable[[F], F]:
    return _register(DECOMPOSITIONS, names)


class Context:
    def __init__(self, builder: Builder, parameter_count: int) -> None:
        self.builder = builder
        self.node: torch.fx.Node = None
        self.example: Any = None  # Of the node's result, from tracing. Its sizes may be symbolic.
        self.values: dict[torch.fx.Node, Any] = {}
        self.checks: list[tuple[Value, type[Exception], str]] = []
        self.seed: Value | None = None
        self._parameter_count = parameter_count
        self._numbers_drawn = 0

    @property
    def dtype(self) -> torch.dtype:
        """Of the op's first result."""
        return (self.example if isinstance(self.example, torch.Tensor) else tree_leaves(self.example)[0]).dtype

    def cast(self, x: Operand, dtype: torch.dtype = None) -> Value:
        dtype = dtype or self.dtype
        return x.to(dtype) if isinstance(x, Value) else self.builder.scalar(x, dtype)

    def refuse(self, fault: Value | bool, error: type[Exception], message: str) -> None:
        """Raises the error, at run time if need be, if any element of `fault` is true."""
        message = f"{self.node.target}: {message}"
        if fault is True:
            raise error(message)
        if fault and fault.size:
            self.checks.append((any_of(fault), error, message))

    def draw(self, count: int) -> tuple[Value, int]:
        """The run's seed, and the first of `count` places in its stream of random numbers that no other op uses."""
        self.seed = self.seed or self.builder.parameter(self._parameter_count, Spec((), torch.uint64))
        self._numbers_drawn += count
        return self.seed, self._numbers_drawn - count

    @contextmanager
    def seeded(self, seed: Value) -> Iterator[None]:
        """Meanwhile, ops draw from the start of this seed's stream."""
        before = self.seed, self._numbers_drawn
        self.seed, self._numbers_drawn = seed.to(torch.uint64), 0
        try:
            yield
        finally:
            self.seed, self._numbers_drawn = before
