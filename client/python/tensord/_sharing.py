"""Arrays that processes share by name, be they JAX's or PyTorch's."""

import sys
from importlib import import_module
from typing import Any

from tensord import _names, _trees
from tensord._connection import main_link, uses_jax
from tensord._library import c_string, library


def _framework_for(tree: Any) -> Any:
    """The module that shares such a tree."""
    if "torch" in sys.modules:
        tensors = [leaf for _, leaf in _trees.flatten(tree)[0] if isinstance(leaf, sys.modules["torch"].Tensor)]
        if tensors or not uses_jax():
            return import_module("tensord._torch.sharing")
    if "jax" not in sys.modules and not uses_jax():
        raise RuntimeError("tensord needs a framework for arrays: import torch, or set JAX_PLATFORMS=tensord,cpu")
    return import_module("tensord._jax_sharing")


def publish(name: str, tree: Any, *, replace: bool = False, shared: bool = False, memory_only: bool = False) -> None:
    """Gives a pytree or a state_dict a name on the server, which lasts until `unpublish`, even after this process.

    Arrays that are on the server are not copied. The others go to the device of the first that is, or else to the
    first device. With `shared`, other users can look it up too, as USER:NAME. NumPy's 64-bit types are kept,
    even without `jax_enable_x64`.

    The server stores the tree on its disk before this returns, so the name outlasts a restart or a crash. With
    `memory_only`, or on a server without a data folder such as a private one, it ends with the server.
    """
    _framework_for(tree).publish(name, tree, _names.Options(shared, replace, memory_only))


def unpublish(name: str) -> None:
    """Removes the name. Those who have looked it up keep their arrays."""
    library().td_pjrt_unpublish(main_link().session, c_string(name))


def lookup(name: str, *, like: Any = None) -> Any:
    """The published tree. Its arrays are the server's one copy, and nothing that is done with them changes it.

    Dicts, lists, tuples and None come back as they were. For a tree with other nodes, pass one of the same structure
    as `like`, for example from `jax.eval_shape`. Its leaves are matched by name, and those that have a shape and a
    dtype must have the right ones. What was not published from Python comes as a dict by the names of its arrays, or
    without distinct names as a tuple. The dict is an OrderedDict if JAX, which sorts keys, would otherwise reorder it.

    The arrays are JAX's if JAX is using tensord, unless `like` has tensors. Otherwise they are tensors on PyTorch's
    tensord device.
    """
    return _framework_for(like).lookup(name, like)
