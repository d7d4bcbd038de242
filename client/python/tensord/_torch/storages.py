"""Tensors of the tensord device. The storage of each stands for an array on the server."""

from itertools import count
from typing import ClassVar
from weakref import WeakValueDictionary

import torch

from tensord._torch.layouts import View, byte_count
from tensord._torch.lowering import Spec
from tensord._torch.native import Array

DEVICE_TYPE = "tensord"
# The kernels of views only set a tensor's fields, so those of the CPU serve any device.
CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset.redispatch

# Libraries tell by their addresses whether tensors share memory. So each storage gets a range of its own, where no
# memory can be.
_RANGE_BYTES = 1 << 40
_new_addresses = count(1 << 62, _RANGE_BYTES)


class Addresses:
    """What was remembered about the tensor at an address is void once `era` has changed."""

    era = 0
    unused: ClassVar[list[int]] = []


class Contents:
    """The attribute `contents` of a storage, which PyTorch keeps for as long as any tensor uses the storage."""

    __slots__ = ("__weakref__", "address", "array", "is_remembered")

    def __init__(self, array: Array) -> None:
        self.array, self.is_remembered = array, False
        try:
            self.address = Addresses.unused.pop()
        except IndexError:
            self.address = next(_new_addresses)

    def replace(self, array: Array) -> None:
        """By the same bytes in another shape or type."""
        Addresses.era += self.is_remembered
        self.array = array

    def __del__(self, addresses: type[Addresses] = Addresses) -> None:  # Python's exit clears this module's names.
        addresses.era += self.is_remembered
        addresses.unused.append(self.address)


_by_address: WeakValueDictionary[int, Contents] = WeakValueDictionary()


def new_storage(array: Array) -> torch.UntypedStorage:
    if (size := byte_count(array.spec)) > _RANGE_BYTES:
        raise torch.OutOfMemoryError(f"a tensor on the tensord device cannot have {size} bytes")
    contents = Contents(array)
    storage = torch._C._construct_storage_from_data_pointer(contents.address, torch.device(DEVICE_TYPE, 0), size)
    storage.contents = _by_address[contents.address] = contents
    return storage


def new_tensor(array: Array, view: View) -> torch.Tensor:
    tensor = torch._C._acc.create_empty_tensor((0,), view.dtype)
    return _set_storage(CPU_KERNEL, tensor, new_storage(array), view.offset, view.shape, view.strides)


def contents_of(tensor: torch.Tensor) -> Contents:
    """By its address, since pickle makes storages of its own from that."""
    return _by_address[tensor.untyped_storage().data_ptr()]


def view_of(tensor: torch.Tensor, base: Spec) -> View:
    return View(base, tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())
