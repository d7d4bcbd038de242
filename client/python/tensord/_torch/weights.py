"""The server's copies of weights that are CPU tensors. Each lasts as long as its storage."""

from weakref import WeakKeyDictionary

import torch

from tensord._torch.lowering import Spec
from tensord._torch.native import Weight
from tensord._torch.storages import Addresses


class _Copies(dict[tuple[int, Spec], Weight]):
    """Of parts of one storage, while that has one place in memory."""

    def __init__(self, place: tuple[int, int]) -> None:
        self.place = place

    def __del__(self, addresses: type[Addresses] = Addresses) -> None:  # Python's exit clears this module's names.
        addresses.era += 1
        for weight in self.values():
            weight.drop()


_copies: WeakKeyDictionary[torch.UntypedStorage, _Copies] = WeakKeyDictionary()


def keep(tensor: torch.Tensor, base: Spec) -> Weight:
    """`base` is the array that starts at the tensor's first element."""
    storage, address = tensor.untyped_storage(), tensor.data_ptr()
    place = storage.data_ptr(), storage.nbytes()
    if (copies := _copies.get(storage)) is None or copies.place != place:
        copies = _copies[storage] = _Copies(place)
    if (address, base) not in copies:
        copies[address, base] = Weight(base, address, torch.cuda.is_initialized() and tensor.is_pinned())
    return copies[address, base]


def find(tensor: torch.Tensor, base: Spec) -> Weight | None:
    copies = _copies.get(tensor.untyped_storage())
    return None if copies is None else copies.get((tensor.data_ptr(), base))
