"""Published arrays, in terms that no framework owns."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, c_int64, c_uint64
from typing import Any, NamedTuple

from tensord._connection import Link
from tensord._library import Found, Leaf, c_string, c_strings, library

_FORMAT = "jax pytree 1"  # PyTorch's trees are written so too.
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


class Options(NamedTuple):
    shared: bool
    replace: bool
    memory_only: bool


def publish(
    session: int,
    device: int,
    name: str,
    names: list[str],
    values: Sequence[int],
    metadata: dict[str, Any],
    options: Options,
) -> None:
    text = c_string(json.dumps({"format": _FORMAT} | metadata))
    handles = (c_uint64 * len(values))(*values)
    library().td_pjrt_publish(session, c_string(name), device, handles, c_strings(names), text, *options)


@contextmanager
def found(link: Link, name: str) -> Iterator[tuple[int, list[str | None], list[Leaf], dict[str, Any]]]:
    """Gives the place of the device in the link, the arrays' names, the arrays, and the metadata.

    Those arrays whose handles have not been taken by the end are freed.
    """
    pointer, devices = POINTER(Found)(), (c_int64 * len(link.devices))(*link.devices)
    library().td_pjrt_lookup(link.session, c_string(name), devices, len(devices), pointer)
    try:
        value = pointer.contents
        leaves = [value.leaves[i] for i in range(value.count)]
        names = [None if leaf.name is None else leaf.name.decode(errors="replace") for leaf in leaves]
        yield value.device, names, leaves, _read_metadata(value.metadata)
    finally:
        library().td_pjrt_end_lookup(pointer)


def _read_metadata(text: bytes | None) -> dict[str, Any]:
    """Empty unless `publish` wrote it."""
    try:
        metadata = json.loads(text or b"")
    except ValueError:
        return {}
    return metadata if isinstance(metadata, dict) and metadata.get("format") == _FORMAT else {}


def dtype_name(leaf: Leaf) -> str | None:
    """As NumPy, JAX and PyTorch spell it."""
    short: str = leaf.type.decode()
    prefix = next((prefix for prefix in _TYPE_PREFIXES if short.startswith(prefix)), None)
    return prefix and _TYPE_PREFIXES[prefix] + short.removeprefix(prefix)


def in_order(wanted: list[str], name: str, names: list[str | None], arrays: list[Any]) -> list[Any]:
    """The arrays of `name` for the leaves of `like`, whose names are `wanted`."""
    if len(wanted) != len(names):
        raise ValueError(f"{name} has {len(names)} arrays, but `like` has {len(wanted)}")
    by_name = dict(zip(names, arrays))
    if len(by_name) == len(names) and by_name.keys() == set(wanted):
        return [by_name[want] for want in wanted]
    for got, want in zip(names, wanted):  # Arrays without names, or with the same one, have only their order.
        if got is not None and got != want:
            raise ValueError(f"{name} has {got!r} where `like` has {want!r}")
    return arrays
