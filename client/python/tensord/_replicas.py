"""Uploads once what several CPU devices are to hold. Their copies then share its memory."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax._src import core
from jaxlib import xla_client

from tensord._library import PLATFORM

_LEAST_BYTES = 1 << 16  # A smaller array is sent in less time than it takes to look at it here.


def _are_large_uploads(shards: Sequence[Any], devices: Sequence[Any]) -> bool:
    return (
        all(isinstance(shard, np.ndarray) and shard.nbytes >= _LEAST_BYTES for shard in shards)
        and devices[0].platform == PLATFORM
        and devices[0].device_kind == "cpu"
    )


def register() -> None:
    if not os.environ.get("TENSORD_CPU_DEVICES"):
        return
    put_each: Any = xla_client.batched_device_put

    def put(aval: Any, sharding: Any, shards: Sequence[Any], devices: Sequence[Any], *rest: Any, **named: Any) -> Any:
        if len(shards) < 2 or not _are_large_uploads(shards, devices):
            return put_each(aval, sharding, shards, devices, *rest, **named)
        views = [(shard.ctypes.data, shard.shape, shard.strides, shard.dtype) for shard in shards]
        uploaded = {}
        for view, shard, device in zip(views, shards, devices):
            if view not in uploaded:
                there = jax.sharding.make_single_device_sharding(device, memory_kind=sharding.memory_kind)
                local = core.ShapedArray(shard.shape, aval.dtype)
                uploaded[view] = put_each(local, there, [shard], [device], *rest, **named)
        with jax.transfer_guard_device_to_device("allow"):
            return put_each(aval, sharding, [uploaded[view] for view in views], devices, *rest, **named)

    setattr(xla_client, "batched_device_put", put)  # noqa: B010
