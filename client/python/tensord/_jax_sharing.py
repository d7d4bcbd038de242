"""Publishes and looks up trees of JAX's arrays."""

from collections import OrderedDict
from typing import Any

import jax
import numpy as np

from tensord import _names, _trees
from tensord._connection import jax_devices, jax_link
from tensord._library import Leaf, library


def publish(name: str, tree: Any, options: _names.Options) -> None:
    devices = jax_devices()
    named, structure = jax.tree.flatten_with_path(tree)
    leaves = [_settle_scalar(leaf) for _, leaf in named]
    keys = {}
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, jax.Array) and jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            keys[i], leaves[i] = str(jax.random.key_impl(leaf)), jax.random.key_data(leaf)
    homes = (home for leaf in leaves if isinstance(leaf, jax.Array) for home in leaf.devices())
    device = next((home for home in homes if home in devices), devices[0])
    with jax.enable_x64(True):
        arrays = jax.device_put(leaves, jax.sharding.make_single_device_sharding(device, memory_kind="device"))
    link, addresses = jax_link(), [array.unsafe_buffer_pointer() for array in arrays]
    metadata = {"structure": _trees.encode(structure), "keys": keys}
    _names.publish(
        link.session, link.devices[devices.index(device)], name, _leaf_names(named), addresses, metadata, options
    )


def _settle_scalar(leaf: Any) -> Any:
    """A Python number gets the type that JAX gives it, as in a program that was traced with it, if that holds it."""
    if type(leaf) not in (int, float, complex):
        return leaf
    wide = np.asarray(leaf)
    if wide.dtype == object:
        raise OverflowError(f"{leaf} does not fit in 64 bits")
    with np.errstate(over="ignore"):
        narrow = wide.astype(jax.dtypes.canonicalize_dtype(wide.dtype))
    return narrow if np.array_equal(narrow, wide, equal_nan=True) else wide


def lookup(name: str, like: Any) -> Any:
    devices = jax_devices()
    with _names.found(jax_link(), name) as (device, names, leaves, metadata):
        arrays = [_adopt(leaf, devices[device]) for leaf in leaves]
    for position, implementation in metadata.get("keys", {}).items():
        if not implementation.isprintable():
            raise ValueError(f"{name} has a key of the unknown kind {implementation!r}")
        arrays[int(position)] = jax.random.wrap_key_data(arrays[int(position)], impl=implementation)
    if like is not None:
        return _arrange_like(like, name, names, arrays)
    if not metadata:
        return _arrange_by_name(names, arrays)
    try:
        return jax.tree.unflatten(jax.tree.structure(_trees.skeleton(metadata["structure"])), arrays)
    except _trees.OpaqueNode as node:
        raise ValueError(f"{name} holds a {node}, so pass a tree of the same structure as `like`") from None


def _arrange_by_name(names: list[str | None], arrays: list[Any]) -> Any:
    """JAX flattens this to the order in which `tensorctl run PROGRAM @NAME` passes the arrays."""
    by_name = {name: array for name, array in zip(names, arrays) if name is not None}
    if len(by_name) < len(arrays):
        return tuple(arrays)
    return by_name if list(by_name) == sorted(by_name) else OrderedDict(by_name)


def _arrange_like(like: Any, name: str, names: list[str | None], arrays: list[Any]) -> Any:
    named, structure = jax.tree.flatten_with_path(like)
    wanted = _leaf_names(named)
    arrays = _names.in_order(wanted, name, names, arrays)
    for want, array, (_, leaf) in zip(wanted, arrays, named):
        if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
            continue
        narrowed = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)  # As JAX would have.
        if array.shape != tuple(leaf.shape) or array.dtype not in (leaf.dtype, narrowed):
            ours, theirs = (f"{one.dtype}{list(one.shape)}" for one in (array, leaf))
            raise ValueError(f"{name} has {ours} as {want!r}, but `like` has {theirs}")
    return jax.tree.unflatten(structure, arrays)


def _leaf_names(named: list[tuple[Any, Any]]) -> list[str]:
    return [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in named]


def _adopt(leaf: Leaf, device: Any) -> Any:
    """JAX makes arrays only by uploading. So it is given one that takes no memory, and the plugin sends nothing."""
    if (dtype := _names.dtype_name(leaf)) is None:
        raise ValueError(f"JAX has no arrays of {leaf.type.decode()}")
    zero = np.zeros((), dtype)
    library().td_pjrt_adopt(leaf)
    # Like a new array, it is committed to its device only if that is not the first.
    with jax.enable_x64(True), jax.default_device(device), jax.ensure_compile_time_eval():
        array = jax.device_put(np.broadcast_to(zero, leaf.dims[: leaf.rank]), device if device.id else None)
    if leaf.handle:
        raise RuntimeError(f"tensord cannot look arrays up with JAX {jax.__version__}")
    return array
