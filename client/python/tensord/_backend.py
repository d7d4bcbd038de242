"""Makes tensord a backend of JAX."""

import atexit
import os
from typing import NoReturn

import jax
from jax.extend.backend import register_backend_factory

from tensord._connection import client_name
from tensord._library import PATH, PLATFORM, library

# A newer JAX is tried, and is refused if it lacks one of the private names that this package uses.
OLDEST_JAX, NEWEST_TESTED_JAX = (0, 11), (0, 12)


def _refuse(message: str) -> None:
    """JAX only logs what a plugin raises while it registers. What a backend raises while it starts reaches the user."""

    def fail() -> NoReturn:
        raise RuntimeError(message)

    register_backend_factory(PLATFORM, fail, fail_quietly=False)


def _refuse_this_jax(reason: str) -> None:
    oldest, newest = (".".join(map(str, version)) for version in (OLDEST_JAX, NEWEST_TESTED_JAX))
    _refuse(
        f"tensord cannot serve JAX {jax.__version__}: {reason}. It works with JAX {oldest} to {newest}: "
        f"pip install 'jax=={newest}.*'"
    )


class _CallbackStopper:
    """A thread that calls into Python while it is being torn down aborts the process.

    Any exit handler may still need callbacks, and the earlier it was registered, the later it runs. But `atexit` drops
    the handlers' arguments only after the last has run, so this is one, and acts when it is dropped.
    """

    def __init__(self) -> None:
        self.process = os.getpid()

    def __del__(self) -> None:
        if os.getpid() != self.process:  # The children of multiprocessing drop them as they start.
            return
        try:
            jax.effects_barrier()  # For the prints of handlers that ran after JAX's own.
        finally:
            library().td_pjrt_stop_callbacks()


def _client_options() -> dict[str, str]:
    return {"client_name": name} if (name := client_name()) else {}


def register() -> None:
    if jax.__version_info__ < OLDEST_JAX:
        _refuse_this_jax("it is too old")
        return
    try:
        library()
    except (OSError, AttributeError) as error:
        _refuse(f"tensord cannot load its plugin: {error}. Install what is missing, or build tensord on this machine")
        return
    try:
        from jax._src import xla_bridge

        from tensord import _compiling, _dlpack, _loops, _lowering, _platforms, _replicas, _stopping

        xla_bridge._nonexperimental_plugins.add(PLATFORM)  # Or else JAX warns at each start.
        xla_bridge.register_plugin(PLATFORM, library_path=str(PATH), options=_client_options)
        _lowering.register(PLATFORM)
        for part in (_compiling, _dlpack, _platforms, _loops, _replicas, _stopping):
            part.register()
        atexit.register(lambda _: None, _CallbackStopper())
    except (ImportError, AttributeError, KeyError, TypeError, RuntimeError) as error:
        _refuse_this_jax(f"{type(error).__name__}: {error}")
