"""No call of PJRT ends the process."""

import ctypes
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from tensord._library import library

# XLA's pjrt_c_api_client.cc aborts if one of these slots fails. It does so for the calls of transfer managers,
# topologies, execute contexts and external references too, but the plugin refuses to make any of those.
FATAL_SLOTS = [2, 4, 5, 11, 12, 13, 14, 15, 16, 19, *range(23, 33), 35, 36, 37, 38, 39, 40, 41, 42, 43, 45, 50, 51, 52]
FATAL_SLOTS += [53, 54, 58, 59, 60, 65, 66, 67, 68, 71, 72, 77, 79, 80, 97, 113, 117, 122, 123, 128, 130, 132]
MAKER_SLOTS = [74, 82, 95, 98, 103, 114]
UNIMPLEMENTED = 12


def test_the_calls_that_must_not_fail_are_served():
    """The slots that the plugin does not know share one function."""
    api = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p))(("GetPjrtApi", library()))()
    slots = api[5 : 5 + 138]
    assert all(slots)

    def call(slot, *words):
        arguments = (ctypes.c_uint64 * 32)(256, 0, *words)
        return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(slots[slot])(arguments), arguments

    for slot in MAKER_SLOTS:
        error, _ = call(slot)
        assert call(2, error)[1][3] == UNIMPLEMENTED
        call(0, error)
    refusals = {slots[slot] for slot in MAKER_SLOTS}
    assert [slot for slot in FATAL_SLOTS if slots[slot] in refusals] == []


def test_every_method_of_jaxlibs_objects_returns_or_raises(python):
    script = """
import contextlib, os, tensord
def try_all(*things):
    count = 0
    for thing in things:
        for name in (name for name in dir(thing) if name[0] != "_" and name != "delete"):
            with contextlib.suppress(Exception):
                found = getattr(thing, name)
                count += 1
                if callable(found) and type(found).__name__ not in ("method", "type"):
                    found()
    return count
with tensord.private_server("--drain-timeout", "0") as os.environ["TENSORD_SERVER"]:
    device, array, deleted = jax.devices()[0], jnp.ones(2), jnp.ones(2)
    executable = jax.jit(lambda x: (x, x)).lower(array).compile().runtime_executable()
    deleted.delete()
    things = device.client, device, *device.addressable_memories(), executable, array, deleted
    print(try_all(*things) > 100)
    for use in (lambda: jax.device_put(np.ones((1,) * 64)), lambda: jnp.ones((1,) * 70), lambda: jnp.ones(2, "int1"),
                jax.profiler.device_memory_profile, lambda: jax.device_put(np.array(["a"], np.dtypes.StringDType()))):
        with contextlib.suppress(Exception):
            use()
print(try_all(*things) > 100)  # The server is gone.
"""
    assert python(script) == "True\nTrue"


@pytest.mark.parametrize("count", [1, 2])
def test_the_processes_of_a_distributed_job_each_use_their_own_devices(python, count):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    script = f"""
        import os
        from jax.experimental import multihost_utils
        jax.config.update("jax_cpu_collectives_implementation", None)  # Gloo would listen on the host's own address.
        jax.distributed.initialize("{address}", {count}, int(os.environ["INDEX"]), cluster_detection_method="deactivate",
                                   coordinator_bind_address="{address}")
        x = jax.jit(lambda x: jax.pure_callback(np.negative, x, x))(jnp.arange(3) + jax.process_index())
        print(jax.process_count(), [d.process_index for d in jax.devices()], jax.local_devices()[0], x.device, x)
        try:
            print(multihost_utils.process_allgather(np.ones(1)))
        except Exception as error:
            print(error)
    """
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda index: python(script, INDEX=str(index), TENSORD_DEVICES=""), range(count)))
    for index, output in enumerate(outputs):
        own, together = output.split("\n", 1)
        x = ["[ 0 -1 -2]", "[-1 -2 -3]"][index]
        assert own == f"{count} {list(range(count))} tensord:{index} tensord:{index} {x}"
        assert together == "[[1.]]" if count == 1 else "start tensord with --job-network" in together
