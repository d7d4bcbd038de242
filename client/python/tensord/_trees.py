"""The structure of a pytree as JSON. It may come from another user, so it is never pickled."""

from collections import OrderedDict
from typing import Any

_SEQUENCES = {"list": list, "tuple": tuple}
_MAPPINGS: dict[str, type[dict[Any, Any]]] = {"dict": dict, "OrderedDict": OrderedDict}


class OpaqueNode(Exception):
    """The tree has a node of a class that JSON cannot stand for."""


def encode(structure: Any) -> Any:
    node = structure.node_data()
    if node is None:
        return "leaf"
    kind, keys = node
    children = [encode(child) for child in structure.children()]
    if kind is type(None):
        return None
    if kind in _SEQUENCES.values():
        return [kind.__name__, children]
    if kind in _MAPPINGS.values() and all(map(_is_plain_key, keys)):
        return [kind.__name__, list(zip(keys, children))]
    return ["opaque", kind.__name__]


def skeleton(encoded: Any) -> Any:
    """A tree of that structure, whose leaves are zeros."""
    if encoded is None or encoded == "leaf":
        return encoded and 0
    kind, content = encoded
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]((_decode_key(key), skeleton(child)) for key, child in content)
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](map(skeleton, content))
    raise OpaqueNode(content if str(content).isprintable() else repr(content))


def _is_plain_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_plain_key, key))
    return type(key) in (str, int, bool, float, type(None))


def _decode_key(key: Any) -> Any:
    return tuple(map(_decode_key, key)) if isinstance(key, list) else key
