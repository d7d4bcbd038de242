"""Publishes and looks up state_dicts, and other trees of tensors."""

from collections import OrderedDict
from importlib import import_module
from numbers import Number
from typing import Any

import torch

from tensord import _names, _trees
from tensord._connection import own_link
from tensord._library import Leaf
from tensord._torch.device import eager
from tensord._torch.layouts import row_major, tight_view
from tensord._torch.lowering import TYPES, Spec
from tensord._torch.native import Array, c
from tensord._torch.storages import DEVICE_TYPE, contents_of, new_tensor


def publish(name: str, tree: Any, options: _names.Options) -> None:
    link = own_link()
    named, structure = _trees.flatten(tree)
    tensors = [_as_tensor(*pair) for pair in named]
    first: dict[Any, int] = {}
    originals = [first.setdefault(_identity(tensor), i) for i, tensor in enumerate(tensors)]
    arrays = {i: _array_for(tensors[i]) for i in first.values()}
    metadata = {
        "structure": structure,
        "ties": {i: original for i, original in enumerate(originals) if i != original},
        "numbers": [i for i, (_, leaf) in enumerate(named) if isinstance(leaf, Number)],
    }
    handles = [arrays[original].handle for original in originals]
    _names.publish(link.session, link.devices[0], name, [path for path, _ in named], handles, metadata, options)


def _as_tensor(path: str, leaf: Any) -> torch.Tensor:
    try:
        if isinstance(leaf, float | complex):
            return torch.tensor(
                leaf, dtype=torch.float64 if isinstance(leaf, float) else torch.complex128, device="cpu"
            )
        return leaf.detach() if isinstance(leaf, torch.Tensor) else torch.tensor(leaf, device="cpu")
    except (TypeError, RuntimeError):
        raise TypeError(f"cannot publish {path or 'the value'}: it is a {type(leaf).__name__}, not a tensor") from None


def _identity(tensor: torch.Tensor) -> Any:
    """The same for weights that are tied."""
    layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), layout


def _array_for(tensor: torch.Tensor) -> Array:
    """One that nothing else changes. It shares the memory of the tensor's, if that has the tensor's shape."""
    tensor = tensor.resolve_conj().resolve_neg()
    array = Array(Spec(tuple(tensor.shape), tensor.dtype))
    if tensor.device.type != DEVICE_TYPE:
        local = tensor.cpu().contiguous()
        c.td_torch_upload(array.address, local.data_ptr())
        return array
    source = contents_of(tensor).array
    if not (source.handle and source.spec == array.spec and tensor.is_contiguous()):
        copy = eager.call(torch.ops.aten.clone.default, (tensor,), {"memory_format": torch.contiguous_format})
        source = contents_of(copy).array
    c.td_torch_share(array.address, source.address)
    return array


def lookup(name: str, like: Any) -> Any:
    import_module("tensord.torch")
    with _names.found(own_link(), name) as (_, names, leaves, metadata):
        values = [_adopt(leaf) for leaf in leaves]
    for position, original in metadata.get("ties", {}).items():
        values[int(position)] = values[original]
    if like is not None:
        return _arrange_like(like, name, names, values)
    for position in metadata.get("numbers", ()):
        values[position] = values[position].item()
    try:
        if metadata:
            return _trees.unflatten(metadata["structure"], iter(values))
    except _trees.OpaqueNode:
        pass
    by_name = OrderedDict((path, value) for path, value in zip(names, values) if path is not None)
    return by_name if len(by_name) == len(values) else tuple(values)


def _arrange_like(like: Any, name: str, names: list[str | None], tensors: list[torch.Tensor]) -> Any:
    named, structure = _trees.flatten(like)
    tensors = _names.in_order([path for path, _ in named], name, names, tensors)
    for (path, wanted), tensor in zip(named, tensors):
        if isinstance(wanted, torch.Tensor) and (tensor.shape, tensor.dtype) != (wanted.shape, wanted.dtype):
            ours, theirs = (f"{one.dtype}{list(one.shape)}" for one in (tensor, wanted))
            raise ValueError(f"{name} has {ours} as {path!r}, but `like` has {theirs}")
    values = (tensor.item() if isinstance(wanted, Number) else tensor for (_, wanted), tensor in zip(named, tensors))
    return _trees.unflatten(structure, values)


def _adopt(leaf: Leaf) -> torch.Tensor:
    if (dtype := getattr(torch, _names.dtype_name(leaf) or "", None)) not in TYPES:
        raise ValueError(f"PyTorch has no tensors of {leaf.type.decode()}")
    shape = tuple(leaf.dims[: leaf.rank])
    array = Array(Spec(shape, dtype))
    handle, leaf.handle = leaf.handle, 0
    c.td_torch_assign(array.address, handle)
    return new_tensor(array, tight_view(dtype, shape, row_major(shape)))
