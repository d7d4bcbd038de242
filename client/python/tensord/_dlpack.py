"""DLPack. An array is in the server's memory, so others get a copy in this process's."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.dlpack
import numpy as np
from jax._src import dlpack
from jax._src.array import ArrayImpl
from jax._src.typing import DLDeviceType

from tensord._library import PLATFORM

_HOST = (DLDeviceType.kDLCPU, 0)


def _is_ours(array: Any) -> bool:
    return isinstance(array, ArrayImpl) and next(iter(array.sharding.device_set)).platform == PLATFORM


def _export(array: Any, *, copy: bool | None = None, **options: Any) -> Any:
    """By way of JAX's CPU device, which unlike NumPy can export bfloat16 and its like."""
    if copy is False:
        raise BufferError("a tensord array is in the server's memory, so it cannot be exported with copy=False")
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        here = jax.device_put(np.asarray(array), jax.local_devices(backend="cpu")[0])
        return here.__dlpack__(copy=True, **options)  # `here` may share the value that `array` has cached.


def _register_export() -> None:
    export_elsewhere, device_elsewhere = ArrayImpl.__dlpack__, ArrayImpl.__dlpack_device__

    @wraps(export_elsewhere)
    def export(self: Any, **options: Any) -> Any:
        return (_export if _is_ours(self) else export_elsewhere)(self, **options)

    @wraps(device_elsewhere)
    def device(self: Any) -> Any:
        return _HOST if _is_ours(self) else device_elsewhere(self)

    setattr(ArrayImpl, "__dlpack__", export)  # noqa: B010
    setattr(ArrayImpl, "__dlpack_device__", device)  # noqa: B010


def _is_default() -> bool:
    chosen = jax.config.values["jax_default_device"]
    return bool(getattr(chosen, "platform", chosen or jax.default_backend()) == PLATFORM)


def _register_import() -> None:
    import_elsewhere = dlpack.from_dlpack
    place_elsewhere: Callable[..., Any] = dlpack._place_array

    @wraps(import_elsewhere)
    def from_dlpack(external_array: Any, device: Any = None, copy: bool | None = None) -> Any:
        if not _is_ours(external_array):
            return import_elsewhere(external_array, device, copy)
        if device is None or device in (external_array.device, external_array.sharding):
            return external_array.copy() if copy else external_array
        if copy is False:
            raise ValueError(f"an array on {external_array.device} cannot be put on {device} with copy=False")
        return jax.device_put(external_array, device, may_alias=False)

    def place(array: Any, device: Any, source: Any, copy: bool | None, *rest: Any) -> Any:
        """JAX would commit host memory to its own CPU device, and so take all that follows away from tensord."""
        if device is None and source.platform == "cpu" and copy is not False and _is_default():
            return jax.device_put(np.asarray(array))
        return place_elsewhere(array, device, source, copy, *rest)

    # The call that starts the backend is already past `from_dlpack`, but has yet to place its array.
    setattr(dlpack, "_place_array", place)  # noqa: B010
    for module in (dlpack, jax.dlpack):
        setattr(module, "from_dlpack", from_dlpack)  # noqa: B010


def register() -> None:
    _register_export()
    _register_import()
