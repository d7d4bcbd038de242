"""Calls a graph on the server, through a program for the shapes of each call."""

from collections.abc import Collection, Sequence
from ctypes import addressof, c_int32
from typing import Any

import torch
from torch.fx import GraphModule

from tensord._connection import connect
from tensord._library import Error
from tensord._torch import lowering
from tensord._torch.framing import Operand
from tensord._torch.native import Array, download, layout_hasher, pointers
from tensord._torch.operands import Arrays, Statics
from tensord._torch.program import Program
from tensord._torch.saved import Saved
from tensord._torch.storages import Addresses, new_tensor

_MOST_PROGRAMS, _MOST_STATICS, _MOST_FIXED_OFFSETS = 256, 1024, 2
_NO_STATICS = Statics()
_UPDATE = torch.ops.aten.copy_.default


class Region:
    """The graph has only ops that can be lowered. It takes tensors and numbers, and gives a tuple of new tensors.

    `static` inputs are mostly the same tensors call after call, and their shapes never change. If they
    `are_constant`, so are mostly their values. `saved` outputs are only for a backward pass.
    """

    def __init__(
        self,
        name: str,
        module: GraphModule,
        static: Collection[int] = (),
        saved: Collection[int] = (),
        are_constant: bool = False,
    ) -> None:
        self._name, self._module, self._saved, self._are_constant = name, module, saved, are_constant
        inputs = module.graph.find_nodes(op="placeholder")
        updated = {node.args[0] for node in module.graph.find_nodes(op="call_function", target=_UPDATE)}
        # The new value of a CPU tensor comes back after each call, so the server has nothing to keep.
        self._static = [i for i in static if not (inputs[i] in updated and inputs[i].meta["val"].device.type == "cpu")]
        self._hash_static = layout_hasher(self._static)
        others = sorted(set(range(len(inputs))) - set(self._static))
        self._offsets: dict[int, set[int]] = {}
        self._moving: set[int] = set()
        self._others = [(i, inputs[i] in updated) for i in others]
        self._is_local = [node.meta["val"].device.type == "cpu" for node in module.graph.output_node().args[0]]
        self._programs: dict[Any, Program] = {}
        self._statics: dict[int, Statics] = {}
        self._signatures: dict[Any, int] = {}
        self._era = Addresses.era

    def __call__(self, args: list[Any]) -> list[torch.Tensor]:
        try:
            return self._call(args)
        except Error as error:
            if error.code != "DATA_LOSS":
                raise
        return self._call(args)  # The server has restarted, and gets the weights again.

    def _check_statics(self, args: list[Any]) -> None:
        """With Inductor's option `freezing`, Dynamo checks no more of a weight than its identity."""
        inputs = self._module.graph.find_nodes(op="placeholder")
        for i in self._static:
            before, now = (f"{x.dtype}{list(x.shape)} on {x.device.type}" for x in (inputs[i].meta["val"], args[i]))
            if before != now:
                raise RuntimeError(f"a weight was compiled as {before}, and is now {now}: call torch.compiler.reset()")

    def _find_statics(self, args: list[Any]) -> Statics:
        if not (key := self._hash_static(args)):
            raise lowering.Unsupported("tensord cannot read a weight that has no memory of its own")
        if self._era != Addresses.era or len(self._statics) > _MOST_STATICS:
            self._era, self._statics = Addresses.era, {}
        if (statics := self._statics.get(key)) is None:
            self._check_statics(args)
            statics = Statics([args[i] for i in self._static])
            statics.signature = self._signatures.setdefault(statics.operands, len(self._signatures))
            self._statics[key] = statics
        return statics

    def _compile(self, statics: Statics, others: Sequence[Any]) -> Program:
        by_position = dict(zip(self._static, statics.operands)) | {i: one for (i, _), one in zip(self._others, others)}
        operands = [by_position[i] for i in range(len(by_position))]
        self._note_offsets(operands)
        weights = range(len(statics.numbers) if self._are_constant else 0)
        return Program(self._name, self._module, operands, weights, len(statics.numbers))

    def _note_offsets(self, operands: Sequence[Any]) -> None:
        """A loop over the rows of a tensor should not need a program for each."""
        for position, operand in enumerate(operands):
            if isinstance(operand, Operand):
                self._offsets.setdefault(position, set()).add(operand.view.offset)
                if len(self._offsets[position]) > _MOST_FIXED_OFFSETS:
                    self._moving.add(position)

    def _call(self, args: list[Any]) -> list[torch.Tensor]:
        forks = connect().forks
        statics = self._find_statics(args) if self._static else _NO_STATICS
        arrays, others, key = Arrays(statics), [], [forks, lowering.settings(), statics.signature]
        for position, is_updated in self._others:
            if isinstance(given := args[position], torch.Tensor):
                others.append(operand := arrays.add(given, is_updated, position in self._moving))
                key.append(operand)
            else:
                others.append(given)
                key.append(repr(given))  # Numbers such as 0.0 and -0.0 are equal, but not the same.
        if (program := self._programs.get(whole_key := tuple(key))) is None:
            program = self._programs[whole_key] = self._compile(statics, others)
            if len(self._programs) > _MOST_PROGRAMS:
                self._programs.pop(next(iter(self._programs)), None)
        try:
            return self._run(program, statics, arrays)
        except Error as error:
            if error.code != "CANCELLED":
                arrays.drop_weights()
            raise

    def _run(self, program: Program, statics: Statics, arrays: Arrays) -> list[torch.Tensor]:
        arguments = arrays.send(program.other_parameters)
        if program.static_parameters:
            if (first := statics.arguments.get(program)) is None:
                first = statics.arguments[program] = pointers(statics.addresses[i] for i in program.static_parameters)
            arguments = first + arguments
        # The leaves are the updated arrays, the outputs, and the outcome of the checks.
        made = [Array(spec) for spec in program.results[len(program.updated) :]]
        program.start(arguments, [*map(arrays.address, program.updated), *[one.address for one in made]])

        outputs, wanted = [], []
        for position, (array, view) in enumerate(zip(made, program.views)):
            if not self._is_local[position]:
                outputs.append(new_tensor(array, view))
            elif position in self._saved:
                outputs.append(Saved.of(array, view))
            else:
                outputs.append(tensor := torch.empty_strided(view.shape, view.strides, dtype=view.dtype, device="cpu"))
                wanted.append((array, tensor.data_ptr()))
        changed = [number for number in program.updated if number in arrays.local] if arrays.local else []
        if program.checks:
            failed = c_int32()
            download([(made[-1], addressof(failed)), *wanted])
            if failed.value:
                kind, message = program.checks[failed.value - 1]
                raise kind(message)
            wanted = []
        if wanted or changed:
            download(wanted + [(arrays.by_number[i], arrays.local[i][1].data_ptr()) for i in changed])
        for number in changed:
            tensor, sent = arrays.local[number]
            if sent is not tensor:
                tensor.detach().copy_(sent)
        return outputs
