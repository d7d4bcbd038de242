"""The kernels that make tensors, change where they point, and copy them. Most of them need no program."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from tensord._connection import connect
from tensord._torch.device import eager
from tensord._torch.layouts import byte_count, memory_order, tight_view
from tensord._torch.lowering import Spec
from tensord._torch.native import Array, c, confirm, download
from tensord._torch.storages import CPU_KERNEL, DEVICE_TYPE, Contents, contents_of, new_storage, new_tensor

aten = torch.ops.aten
# Bringing so much more than is asked for costs less than a program that picks it out.
_SPARE_BYTES = 256 << 10


def check_device(device: torch.device | None) -> None:
    if device is not None and device.type == DEVICE_TYPE and device.index:
        raise RuntimeError(f"there is no {device}: a process uses one device, which TENSORD_DEVICES chooses")


# ---- Making ----


def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Any) -> torch.Tensor:
    check_device(options.get("device"))
    outline = torch.empty_strided(size, stride, dtype=options.get("dtype"), device="meta")
    view = tight_view(outline.dtype, outline.shape, outline.stride())
    return new_tensor(Array(view.base), view)


def empty(size: Sequence[int], *, memory_format: Any = None, **options: Any) -> torch.Tensor:
    outline = torch.empty(size, device="meta", memory_format=memory_format or torch.contiguous_format)
    return empty_strided(size, outline.stride(), **options)


def byte_storage(size: int) -> torch.UntypedStorage:
    """It takes its type from the first tensor that is set to it."""
    storage = new_storage(Array(Spec((size,), torch.uint8)))
    storage.is_untyped = True
    return storage


def set_storage(
    tensor: torch.Tensor, storage: torch.UntypedStorage, offset: int, size: Sequence[int], stride: Sequence[int] = ()
) -> torch.Tensor:
    aten.set_.source_Storage_storage_offset.redispatch(CPU_KERNEL, tensor, storage, offset, size, stride)
    if tensor.dtype != torch.uint8 and vars(storage).pop("is_untyped", False):
        base = tight_view(tensor.dtype, tensor.shape, tensor.stride()).base
        if byte_count(base) != storage.nbytes():
            base = Spec((storage.nbytes() // tensor.itemsize,), tensor.dtype)
        if byte_count(base) == storage.nbytes() and storage.contents.array.spec.dtype == torch.uint8:
            whole = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage, 0, base.shape)
            _overwrite(storage.contents, contents_of(eager.call(aten.clone.default, (whole,), {})).array)
    return tensor


def set_whole_storage(tensor: torch.Tensor, storage: torch.UntypedStorage) -> torch.Tensor:
    return set_storage(tensor, storage, 0, (storage.nbytes() // tensor.itemsize,))


def set_tensor(tensor: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    return set_storage(tensor, source.untyped_storage(), source.storage_offset(), source.shape, source.stride())


def can_take_data(tensor: torch.Tensor, source: torch.Tensor) -> bool:
    """For `tensor.data = source`. Without it, Module.to would make new parameters, and untie those that are tied."""
    kinds = ("cpu", "cuda", DEVICE_TYPE)
    return all(one.layout == torch.strided and one.device.type in kinds for one in (tensor, source))


def set_empty(tensor: torch.Tensor) -> torch.Tensor:
    return set_tensor(tensor, tensor.new_empty(0))


def resize(tensor: torch.Tensor, size: Sequence[int], *, memory_format: Any = None) -> torch.Tensor:
    if tuple(size) == tensor.shape and memory_format is None:
        return tensor
    strides = torch.empty(size, device="meta", memory_format=memory_format or torch.contiguous_format).stride()
    storage, offset = tensor.untyped_storage(), tensor.storage_offset()
    if prod(size) and (offset + prod(size)) * tensor.itemsize > storage.nbytes():
        grown = tensor.new_empty(offset + prod(size)) if offset else tensor.new_empty_strided(size, strides)
        larger = grown.untyped_storage()
        if storage.nbytes() and storage.contents.array.handle:
            kept = tensor.as_strided([storage.nbytes() // tensor.itemsize], [1], 0)
            grown.as_strided(kept.shape, [1]).copy_(kept)
            confirm(larger.contents.array)
        # The storage stays the same object, so that the tensor's views follow.
        empty_one = new_storage(Array(Spec((0,), tensor.dtype)))
        empty_one._swap_data_ptr_(storage)
        storage._swap_data_ptr_(larger)
        storage.contents = larger.contents
    return set_storage(tensor, storage, offset, size, strides)


# ---- Copying ----


def _is_plain(tensor: torch.Tensor) -> bool:
    return not (tensor.is_conj() or tensor.is_neg())


def _is_whole(tensor: torch.Tensor, array: Array) -> bool:
    """Whether the tensor has each byte of the array once."""
    is_dense = memory_order(tensor.shape, tensor.stride()) is not None
    return is_dense and tensor.nbytes == byte_count(array.spec) and _is_plain(tensor)


def _are_alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    if a.dtype != b.dtype or a.shape != b.shape or not (_is_plain(a) and _is_plain(b)):
        return False
    return all(size == 1 or ours == theirs for size, ours, theirs in zip(a.shape, a.stride(), b.stride()))


def _local_like(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")


def _overwrite(contents: Contents, new: Array) -> None:
    """The old value stays if the new one has failed."""
    if contents.array.handle:
        confirm(new)
    shared = contents.array if contents.array.spec == new.spec else Array(new.spec)
    c.td_torch_share(shared.address, new.address)
    if shared is not contents.array:
        contents.replace(shared)


def _upload(source: torch.Tensor, target: torch.Tensor) -> None:
    array = contents_of(target).array
    if not _is_whole(target, array):
        whole = empty(source.shape, dtype=source.dtype)
        _upload(source, whole)
        _copy_on_server(whole, target)
        return
    if not (source.is_cpu and type(source) in (torch.Tensor, torch.nn.Parameter) and _are_alike(source, target)):
        source = _local_like(target).copy_(source)
    connect()
    new = Array(array.spec) if array.handle else array
    c.td_torch_upload(new.address, source.data_ptr())
    if new is not array:
        _overwrite(contents_of(target), new)


def _download(source: torch.Tensor, target: torch.Tensor) -> None:
    array = contents_of(source).array
    connect()
    if array.handle and target.is_cpu and _is_whole(source, array) and _are_alike(source, target):
        download([(array, target.data_ptr())])
        return
    if byte_count(array.spec) > source.nbytes + _SPARE_BYTES:
        _download(eager.call(aten.clone.default, (source,), {}), target)
        return
    whole = torch.zeros(byte_count(array.spec), dtype=torch.uint8, device="cpu")
    if array.handle:
        download([(array, whole.data_ptr())])
    seen = torch.empty(0, dtype=source.dtype, device="cpu")
    seen.set_(whole.untyped_storage(), source.storage_offset(), source.shape, source.stride())
    torch._C._set_conj(seen, source.is_conj())
    torch._C._set_neg(seen, source.is_neg())
    target.copy_(seen)


def _without_bits(tensor: torch.Tensor) -> torch.Tensor:
    """What memory holds for a lazily conjugated or negated tensor."""
    plain = tensor.as_strided(tensor.shape, tensor.stride())
    torch._C._set_conj(plain, False)
    torch._C._set_neg(plain, False)
    return plain


def _copy_on_server(source: torch.Tensor, target: torch.Tensor) -> None:
    if not (_is_plain(source) and _is_plain(target)):
        value = _without_bits(source)
        if source.is_conj() != target.is_conj() and value.is_complex():
            value = eager.call(aten._conj_physical.default, (value,), {})
        if source.is_neg() != target.is_neg():
            value = eager.call(aten.neg.default, (value,), {})
        source, target = value, _without_bits(target)
    old, new = contents_of(target), contents_of(source).array
    if _is_whole(target, old.array):
        if not (new.handle and _are_alike(source, target) and _is_whole(source, new)):
            new = contents_of(eager.call(_converted, (source, target.dtype, target.shape, target.stride()), {})).array
        _overwrite(old, new)
    else:
        eager.call(aten.copy_.default, (target, source), {})


def _converted(source: torch.Tensor, dtype: torch.dtype, size: Sequence[int], stride: Sequence[int]) -> torch.Tensor:
    return source.new_empty_strided(size, stride, dtype=dtype).copy_(source)


def copy(target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    if source.shape != target.shape:
        source = source.expand(target.shape)
    if source._is_zerotensor():
        target.zero_()
    elif not target.numel():
        pass
    elif source.device.type != DEVICE_TYPE:
        _upload(source, target)
    elif target.device.type != DEVICE_TYPE:
        _download(source, target)
    else:
        connect()
        _copy_on_server(source, target)
    return target


def to_copy(tensor: torch.Tensor, **options: Any) -> torch.Tensor:
    """PyTorch would pin the result of a copy that does not block. Uploads never block, and downloads always do."""
    return aten._to_copy.default.redispatch(CPU_KERNEL, tensor, **options | {"non_blocking": False})


def item(tensor: torch.Tensor) -> Any:
    return copy(torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu"), tensor).item()


def equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(a.shape == b.shape and (a == b).all())
