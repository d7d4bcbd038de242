"""This process's sessions with the server. JAX has one, and all else shares another: see client/torch/connection.h.

A framework is imported only by a call that needs it, so the package works without the other, and its commands start
quickly.
"""

import os
import sys
from ctypes import Structure, c_int64, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any, NamedTuple

from tensord._library import PLATFORM, library


class Link(NamedTuple):
    session: int
    devices: list[int]  # The server's numbers for those that the framework sees.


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


def own_link() -> Link:
    connection = connect()
    return Link(connection.session, [connection.device])


def uses_jax() -> bool:
    if jax := sys.modules.get("jax"):
        return PLATFORM in (jax.config.values["jax_platforms"] or "").split(",")
    # The variable may be meant for other programs in the same shell.
    return PLATFORM in os.environ.get("JAX_PLATFORMS", "").split(",") and "torch" not in sys.modules


def jax_devices() -> list[Any]:
    """Those of this process. Connects JAX, if it has not yet."""
    import jax

    if not uses_jax():
        raise RuntimeError("JAX is not using tensord: set JAX_PLATFORMS=tensord,cpu")
    return list(jax.local_devices(backend=PLATFORM))


def jax_link() -> Link:
    session, devices = c_void_p(), (c_int64 * len(jax_devices()))()
    library().td_pjrt_session(session, devices, len(devices))
    return Link(session.value or 0, list(devices))


def main_link() -> Link:
    return jax_link() if uses_jax() and not state().session else own_link()
