"""Arrays that processes share by name. JAX is imported only within the calls, so that the commands start quickly."""

import json
from collections import OrderedDict
from ctypes import POINTER, c_uint64
from typing import Any

from tensord import _trees
from tensord._library import Found, Leaf, c_string, c_strings, connected_devices, library

_FORMAT = "jax pytree 1"
_TYPE_PREFIXES = {
    "pred": "bool",
    "bf": "bfloat",
    "f8": "float8_",
    "f6e": "float6_e",
    "f4": "float4_",
    "f": "float",
    "s": "int",
    "u": "uint",
    "c": "complex",
}


def publish(name: str, tree: Any, *, replace: bool = False, shared: bool = False, memory_only: bool = False) -> None:
    """Gives a pytree of arrays a name on the server, which lasts until `unpublish`, even after this process has ended.

    Arrays that are on the server are not copied. The others go to the device of the first that is, or else to the
    first device. With `shared`, other users can look it up too, as USER:NAME. NumPy's 64-bit types are kept,
    even without `jax_enable_x64`.

    The server stores the tree on its disk before this returns, so the name outlasts a restart or a crash. With
    `memory_only`, or on a server without a data folder such as a private one, it ends with the server.
    """
    import jax

    devices = connected_devices()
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
    addresses = (c_uint64 * len(arrays))(*(array.unsafe_buffer_pointer() for array in arrays))
    metadata = json.dumps({"format": _FORMAT, "structure": _trees.encode(structure), "keys": keys})
    names = c_strings(_leaf_names(named))
    library().td_pjrt_publish(
        c_string(name), device.id, addresses, names, c_string(metadata), shared, replace, memory_only
    )


def _settle_scalar(leaf: Any) -> Any:
    """A Python number gets the type that JAX gives it, as in a program that was traced with it, if that holds it."""
    import jax
    import numpy as np

    if type(leaf) not in (int, float, complex):
        return leaf
    wide = np.asarray(leaf)
    if wide.dtype == object:
        raise OverflowError(f"{leaf} does not fit in 64 bits")
    with np.errstate(over="ignore"):
        narrow = wide.astype(jax.dtypes.canonicalize_dtype(wide.dtype))
    return narrow if np.array_equal(narrow, wide, equal_nan=True) else wide


def unpublish(name: str) -> None:
    """Removes the name. Those who have looked it up keep their arrays."""
    connected_devices()
    library().td_pjrt_unpublish(c_string(name))


def lookup(name: str, *, like: Any = None) -> Any:
    """The published tree. Its arrays are the server's one copy, and nothing that is done with them changes it.

    Dicts, lists, tuples and None come back as they were. For a tree with other nodes, pass one of the same structure
    as `like`, for example from `jax.eval_shape`. Its leaves are matched by name, and those that have a shape and a
    dtype must have the right ones. What was not published from JAX comes as a dict by the names of its arrays, or
    without distinct names as a tuple. The dict is an OrderedDict if JAX, which sorts keys, would otherwise reorder it.
    """
    import jax

    names, arrays, metadata = _find(name)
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
    import jax

    named, structure = jax.tree.flatten_with_path(like)
    wanted = _leaf_names(named)
    if len(wanted) != len(names):
        raise ValueError(f"{name} has {len(names)} arrays, but `like` has {len(wanted)}")
    by_name = dict(zip(names, arrays))
    if len(by_name) == len(names) and by_name.keys() == set(wanted):
        arrays = [by_name[want] for want in wanted]
    else:  # Arrays without names, or with the same one, can be told apart only by their order.
        for got, want in zip(names, wanted):
            if got is not None and got != want:
                raise ValueError(f"{name} has {got!r} where `like` has {want!r}")
    for want, array, (_, leaf) in zip(wanted, arrays, named):
        if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
            continue
        narrowed = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)  # As JAX would have.
        if array.shape != tuple(leaf.shape) or array.dtype not in (leaf.dtype, narrowed):
            ours, theirs = (f"{one.dtype}{list(one.shape)}" for one in (array, leaf))
            raise ValueError(f"{name} has {ours} as {want!r}, but `like` has {theirs}")
    return jax.tree.unflatten(structure, arrays)


def _leaf_names(named: list[tuple[Any, Any]]) -> list[str]:
    import jax

    return [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in named]


def _find(name: str) -> tuple[list[str | None], list[Any], dict[str, Any]]:
    devices = connected_devices()
    pointer = POINTER(Found)()
    library().td_pjrt_lookup(c_string(name), pointer)
    try:
        found = pointer.contents
        leaves = [found.leaves[i] for i in range(found.count)]
        names = [None if leaf.name is None else leaf.name.decode(errors="replace") for leaf in leaves]
        return names, [_adopt(leaf, devices[found.device_id]) for leaf in leaves], _read_metadata(found.metadata)
    finally:
        library().td_pjrt_end_lookup(pointer)


def _read_metadata(text: bytes | None) -> dict[str, Any]:
    """Empty unless `publish` wrote it."""
    try:
        metadata = json.loads(text or b"")
    except ValueError:
        return {}
    return metadata if isinstance(metadata, dict) and metadata.get("format") == _FORMAT else {}


def _adopt(leaf: Leaf, device: Any) -> Any:
    """JAX makes arrays only by uploading. So it is given one that takes no memory, and the plugin sends nothing."""
    import jax
    import numpy as np

    short = leaf.type.decode()
    prefix = next((prefix for prefix in _TYPE_PREFIXES if short.startswith(prefix)), None)
    if prefix is None:
        raise ValueError(f"JAX has no arrays of {short}")
    zero = np.zeros((), _TYPE_PREFIXES[prefix] + short.removeprefix(prefix))
    library().td_pjrt_adopt(leaf)
    # Like a new array, it is committed to its device only if that is not the first.
    with jax.enable_x64(True), jax.default_device(device), jax.ensure_compile_time_eval():
        array = jax.device_put(np.broadcast_to(zero, leaf.dims[: leaf.rank]), device if device.id else None)
    if leaf.handle:
        raise RuntimeError(f"tensord cannot look arrays up with JAX {jax.__version__}")
    return array
