"""Calls a program's Python functions on the plugin's host threads.

JAX's own wrappers look up the CPU, go through `device_put` and set four contexts at every call, which takes longer than
the trip to the server. A host thread does nothing else, so here all that is done once.
"""

import ctypes
import inspect
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import jax
import numpy as np
from jax._src import config, core, dtypes, mesh, sharding_impls
from jaxlib import xla_client

# JAX's lowering rules, whose wrappers hold the user's function as `callback`.
_RULES = {
    "pure_callback_lowering": "jax.pure_callback",
    "io_callback_lowering": "jax.io_callback",
    "debug_callback_lowering": "jax.debug.callback",
}


class _HostThread(threading.local):
    contexts: ExitStack | None = None

    def prepare(self, cpu: Any) -> None:
        # Python would otherwise make its record of the thread at each call, and drop these settings with it.
        ctypes.pythonapi.PyGILState_Ensure()
        self.contexts = ExitStack()
        self.contexts.enter_context(jax.default_device(cpu))
        self.contexts.enter_context(sharding_impls._internal_use_concrete_mesh(mesh.empty_concrete_mesh))
        self.contexts.enter_context(mesh.use_abstract_mesh(mesh.empty_abstract_mesh))


_thread = _HostThread()


def _unwrapped(wrapper: Callable[..., Any], avals: Sequence[Any]) -> Callable[..., Any]:
    """Does what one of JAX's wrappers does. Any other function stays as it is."""
    rule = getattr(wrapper, "__qualname__", "").removesuffix(".<locals>._callback")
    if rule not in _RULES or any(
        dtypes.issubdtype(a.dtype, dtypes.extended) or a.dtype == dtypes.float0 for a in avals
    ):
        return wrapper
    try:
        cpus = jax.local_devices(backend="cpu")[:1]
    except RuntimeError:  # The wrapper will say what is missing.
        return wrapper
    function = inspect.getclosurevars(wrapper).nonlocals["callback"]
    sharding = sharding_impls.SingleDeviceSharding(*cpus)
    plain = [core.ShapedArray(aval.shape, aval.dtype) for aval in avals]
    put, has_results = xla_client.batched_device_put, rule != "debug_callback_lowering"

    def call(*operands: np.ndarray) -> Any:
        if not _thread.contexts:
            _thread.prepare(*cpus)
        arrays = [put(aval, sharding, [operand], cpus, True) for aval, operand in zip(plain, operands)]
        try:
            results = function(*arrays)
        except BaseException:
            logging.getLogger(wrapper.__module__).exception("%s failed", _RULES[rule])
            raise
        return results if has_results else ()

    return call


def _checked(result: Any, aval: Any, position: int) -> Any:
    """JAX copies a callback's results as raw bytes, so their types must be right."""
    result = np.asarray(result)
    if result.dtype != aval.dtype:
        result = dtypes.canonicalize_value(result)
    if result.shape != aval.shape:
        raise RuntimeError(f"Incorrect output shape for return value #{position}: {result.shape}, not {aval.shape}")
    if result.dtype != aval.dtype:
        raise RuntimeError(f"Incorrect output dtype for return value #{position}: {result.dtype}, not {aval.dtype}")
    return result


def _call(function: Callable[..., Any], avals: Sequence[Any], is_wide: bool, *operands: np.ndarray) -> tuple[Any, ...]:
    config.enable_x64.set_local(is_wide)  # The caller's setting may be that of its own thread only.
    results = function(*operands)
    if len(results) != len(avals):
        raise RuntimeError(f"Mismatched number of outputs from callback: {len(results)}, not {len(avals)}")
    return tuple(map(_checked, results, avals, range(len(avals))))


def adapt(
    function: Callable[..., Any], operand_avals: Sequence[Any], result_avals: Sequence[Any]
) -> Callable[..., Any]:
    """Gives a function from NumPy arrays to checked ones."""
    return partial(_call, _unwrapped(function, operand_avals), result_avals, jax.config.values["jax_enable_x64"])
