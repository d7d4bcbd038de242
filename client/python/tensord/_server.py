"""Starting a server, asking how it is, and telling it who this is."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_uint64, c_void_p
from typing import NamedTuple

from tensord._connection import jax_link, main_link, uses_jax
from tensord._library import ServerOptions, c_string, c_strings, library


class Status(NamedTuple):
    clients: int  # Other than this process.
    live_bytes: int  # Held for all clients' arrays, queues and runs.
    memory_limit: int
    runs: int  # These three count from the server's start.
    compiles: int
    cache_hits: int


def status() -> Status:
    """The figures of the server that this process uses."""
    figures = (c_uint64 * len(Status._fields))()
    library().td_pjrt_status(main_link().session, figures)
    return Status(*figures)


def set_client_name(name: str) -> None:
    """What `tensorctl ps` and the server's log call this process from now on, in place of its script."""
    for link in main_link(), *([jax_link()] if uses_jax() else []):
        library().td_set_client_name(link.session, c_string(name))


@contextmanager
def private_server(*flags: str) -> Iterator[str]:
    """Runs a tensord until the block or the process ends. Gives its address, for TENSORD_SERVER."""
    server = c_void_p()
    library().td_private_server_start(ServerOptions(None, c_strings(list(flags))), server)
    try:
        yield library().td_private_server_address(server).decode()
    finally:
        library().td_private_server_stop(server)
