"""The structure of a pytree as JSON. It may come from another user, so it is never pickled."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import repeat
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


def flatten(tree: Any) -> tuple[list[tuple[str, Any]], Any]:
    """The leaves with their names, in JAX's order, and the encoded structure. It needs no JAX, and knows no classes."""
    named: list[tuple[str, Any]] = []

    def visit(node: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(node, Mapping):
            # JAX sorts the keys of a dict, and the order of a state_dict may matter.
            children = [(key, visit(child, (*path, key))) for key, child in node.items()]
            is_plain = type(node) is dict and _is_sorted(list(node))
            return (
                ["dict" if is_plain else "OrderedDict", children]
                if all(map(_is_plain_key, node))
                else ["opaque", "dict"]
            )
        if isinstance(node, list | tuple):
            return [
                "list" if isinstance(node, list) else "tuple",
                [visit(child, (*path, i)) for i, child in enumerate(node)],
            ]
        if node is None:
            return None
        named.append((".".join(map(str, path)), node))
        return "leaf"

    return named, visit(tree, ())


def _is_sorted(keys: list[Any]) -> bool:
    try:
        return keys == sorted(keys)
    except TypeError:
        return False


def unflatten(encoded: Any, leaves: Iterator[Any]) -> Any:
    if encoded is None or encoded == "leaf":
        return encoded and next(leaves)
    kind, content = encoded
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]([(_decode_key(key), unflatten(child, leaves)) for key, child in content])
    if kind in _SEQUENCES:
        return _SEQUENCES[kind]([unflatten(child, leaves) for child in content])
    raise OpaqueNode(content if str(content).isprintable() else repr(content))


def skeleton(encoded: Any) -> Any:
    """A tree of that structure, whose leaves are zeros."""
    return unflatten(encoded, repeat(0))


def _is_plain_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_plain_key, key))
    return type(key) in (str, int, bool, float, type(None))


def _decode_key(key: Any) -> Any:
    return tuple(map(_decode_key, key)) if isinstance(key, list) else key
