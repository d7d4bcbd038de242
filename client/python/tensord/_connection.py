"""The connection of a process that uses tensord without JAX. See client/torch/connection.h."""

import os
import sys
from ctypes import Structure, c_uint32, c_uint64, c_void_p
from functools import cache

from tensord._library import library


class Connection(Structure):
    _fields_ = (("session", c_void_p), ("device", c_uint32), ("forks", c_uint64))


def client_name() -> str | None:
    """The script or the module. The arguments are left out, since they may hold secrets."""
    module = getattr(sys.modules.get("__main__"), "__spec__", None)
    name = module.name.removesuffix(".__main__") if module else ""
    if name in ("", "__main__"):
        name = os.path.basename(sys.argv[0]) if sys.argv else ""
    return None if name in ("", "-", "-c") else name.encode(errors="replace").decode()


@cache
def state() -> Connection:
    """Its session is None until `connect`, and again in a forked child."""
    return Connection.in_dll(library(), "td_torch")


def connect() -> Connection:
    if not (connection := state()).session:
        name = client_name()
        library().td_torch_connect(name and name.encode())
    return connection
