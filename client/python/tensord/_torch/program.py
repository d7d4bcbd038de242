"""A graph that is compiled for one set of shapes and strides."""

import hashlib
import os
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from tensord._library import c_string
from tensord._torch import framing, lowering
from tensord._torch.lowering import Spec
from tensord._torch.native import Array, Executable, c, ints, pointers

_SEED = Spec((), torch.uint64)
# What a run's seed is drawn from. None stands for PyTorch's default.
GENERATOR: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


class Program:
    """Arrays are known by their numbers in the operands. The first `static_count` are static."""

    def __init__(
        self, name: str, graph: GraphModule, operands: Sequence[Any], weights: Collection[int], static_count: int
    ) -> None:
        framed, inputs, self.views = framing.frame(graph, operands)
        lowered = lowering.lower(framed, inputs)
        self.static_parameters = [number for number in lowered.parameters if number < static_count]
        self.other_parameters = lowered.parameters[len(self.static_parameters) :]
        self.updated = sorted(lowered.updates, key=lowered.updates.__getitem__)
        self.results, self.checks, self._takes_seed = lowered.results, lowered.checks, lowered.takes_seed

        count = len(lowered.parameters) + lowered.takes_seed
        donated = {i for i, number in enumerate(lowered.parameters) if number in lowered.updates}
        self._executable = Executable(count, len(self.results), [i for i in range(count) if i not in donated])
        if self.results:
            constant = [i for i, number in enumerate(lowered.parameters) if number in weights and i not in donated]
            code = lowered.code
            _save(name, code, constant)
            c.td_torch_compile(self._executable.address, c_string(name), code, len(code), ints(constant))

    def start(self, arguments: bytes, results: Sequence[int]) -> None:
        """`arguments` has a pointer to an Array for each parameter, and `results` one for each leaf."""
        if self._takes_seed:
            drawn = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=GENERATOR.get())
            seed = Array(_SEED)
            c.td_torch_upload(seed.address, drawn.data_ptr())
            arguments += pointers([seed.address])
        if results:
            c.td_torch_run(self._executable.address, arguments, pointers(results))


def _save(name: str, code: bytes, weights: Sequence[int]) -> None:
    if folder := os.environ.get("TENSORD_SAVE_PROGRAMS"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        stem = f"{name}-{hashlib.sha256(code).hexdigest()[:8]}"
        Path(folder, f"{stem}.pb").write_bytes(code)
        if weights:
            Path(folder, f"{stem}.weights").write_text(",".join(map(str, weights)) + "\n")


@lru_cache(256)
def _zeros(spec: Spec) -> Program:
    graph = Graph()
    zeros = graph.call_function(torch.ops.aten.full.default, (list(spec.shape), 0), {"dtype": spec.dtype})
    zeros.meta["val"] = torch.empty(spec.shape, dtype=spec.dtype, device="meta")
    graph.output((zeros,))
    return Program("zeros", GraphModule({}, graph), (), (), 0)


def give_value(array: Array) -> None:
    """For an array of `torch.empty` that is about to be read."""
    zeros = Array(array.spec)
    _zeros(array.spec).start(b"", [zeros.address])
    c.td_torch_initialize(array.address, zeros.address)


os.register_at_fork(after_in_child=_zeros.cache_clear)
