"""Finds the arrays behind the tensors of a call."""

from collections.abc import Sequence
from typing import Any

import torch

from tensord._torch import weights
from tensord._torch.framing import Operand
from tensord._torch.layouts import byte_count, tight_view
from tensord._torch.lowering import Unsupported
from tensord._torch.native import Array, Weight, c, pointers
from tensord._torch.program import give_value
from tensord._torch.saved import Saved
from tensord._torch.storages import contents_of, view_of


class Statics:
    """The weights and caches of a call, which are the same for as long as their tensors have the same addresses.

    It keeps no array of a tensor alive.
    """

    def __init__(self, tensors: Sequence[torch.Tensor] = ()) -> None:
        self.numbers: dict[int, int] = {}  # By the address of the Array or the Weight.
        self.weights: list[Weight] = []
        self.operands = tuple(map(self._add, tensors))
        self.addresses = list(self.numbers)
        self.weight_pointers = pointers(weight.address for weight in self.weights)
        self.signature = 0  # For the caller.
        self.arguments: dict[Any, bytes] = {}  # For the caller.

    def _add(self, tensor: torch.Tensor) -> Operand:
        array: Array | Weight
        if tensor.is_cpu:
            view = tight_view(tensor.dtype, tensor.shape, tensor.stride())
            array = weights.keep(tensor, view.base)
            if array.address not in self.numbers:
                self.weights.append(array)
        else:
            contents = contents_of(tensor)
            contents.is_remembered, array = True, contents.array
            view = view_of(tensor, array.spec)
            if not array.handle:
                give_value(array)
        return Operand(view, self.numbers.setdefault(array.address, len(self.numbers)))


class Arrays:
    """The other arrays of one call. They are numbered after the static ones."""

    def __init__(self, statics: Statics) -> None:
        self._statics = statics
        self._numbers: dict[int, int] = {}
        self.by_number: dict[int, Any] = {}
        self.weights: list[Weight] = []
        # What is uploaded for this call alone: the tensor, and the same or a copy of it without gaps.
        self.local: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def _number(self, array: Array | Weight) -> int:
        if (number := self._statics.numbers.get(array.address)) is None:
            number = self._numbers.setdefault(array.address, len(self._statics.numbers) + len(self._numbers))
            self.by_number[number] = array
        return number

    def add(self, tensor: torch.Tensor, is_updated: bool, is_moving: bool = False) -> Operand:
        """With `is_moving`, the tensor's offset in its array is passed to the program."""
        if type(tensor) is Saved:
            return Operand(view_of(tensor, tensor.array.spec), self._number(tensor.array))
        sent = tensor.resolve_conj().resolve_neg()
        if not sent.is_cpu:
            if is_updated and sent is not tensor:
                raise Unsupported("tensord cannot update a tensor that is lazily conjugated or negated")
            array = contents_of(sent).array
            view, number = view_of(sent, array.spec), self._number(array)
            if not is_moving or sent.nbytes == byte_count(array.spec):
                return Operand(view, number)
            offset = self.add(torch.scalar_tensor(view.offset, dtype=torch.int64, device="cpu"), is_updated=False)
            return Operand(view._replace(offset=0), number, offset.array)
        view = tight_view(sent.dtype, sent.shape, sent.stride())
        if not is_updated and (weight := weights.find(sent, view.base)) is not None:
            self.weights.append(weight)
            return Operand(view, self._number(weight))
        if len(view.base.shape) == 1 and view.base.shape[0] > sent.numel():
            sent = sent.contiguous()
            view = tight_view(sent.dtype, sent.shape, sent.stride())
        number = self._number(Array(view.base))
        self.local[number] = tensor, sent
        return Operand(view, number)

    def address(self, number: int) -> int:
        array = self.by_number.get(number)
        return self._statics.addresses[number] if array is None else int(array.address)

    def send(self, numbers: Sequence[int]) -> bytes:
        """Makes sure that the server has the present values of these, and gives pointers to them."""
        for number in numbers:
            if number in self.local:
                c.td_torch_upload(self.by_number[number].address, self.local[number][1].data_ptr())
            elif isinstance(array := self.by_number[number], Array) and not array.handle:
                give_value(array)
        # The server takes in the uploads meanwhile.
        if self._statics.weights:
            c.td_torch_refresh(self._statics.weight_pointers, len(self._statics.weights))
        if self.weights:
            c.td_torch_refresh(pointers(weight.address for weight in self.weights), len(self.weights))
        return pointers([self.by_number[number].address for number in numbers])

    def drop_weights(self) -> None:
        """After a failure, which may have stuck to them."""
        for weight in (*self._statics.weights, *self.weights):
            weight.drop()
