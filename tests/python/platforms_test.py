"""What JAX would offer only on the platforms that it knows by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensord
from jax import export, lax
from jax.ad_checkpoint import checkpoint_name
from jax.errors import JaxRuntimeError
from jax.experimental import compute_on, serialize_executable
from jax.sharding import make_single_device_sharding
from numpy.testing import assert_allclose, assert_array_equal

X = np.arange(6, dtype=np.float32).reshape(2, 3)
HOST_KINDS = ["pinned_host", "unpinned_host"]


def memory(kind, device=0):
    return make_single_device_sharding(jax.devices()[device], memory_kind=kind)


# ---- Devices ----


def test_by_default_a_program_can_spread_over_all_devices(python):
    script = """
        from jax.experimental import multihost_utils, serialize_executable
        from jax.sharding import NamedSharding, PartitionSpec as P
        print([device.device_kind for device in jax.devices()])
        def collect(x):
            ring = jax.lax.ppermute(x, "d", [(0, 0)]) + jax.lax.axis_index("d")
            gathered = jax.lax.all_gather(x, "d", tiled=True) + jax.lax.all_to_all(x, "d", 0, 0, tiled=True)
            return ring + gathered + jax.lax.psum_scatter(x, "d", tiled=True) + jax.lax.pmax(x, "d")
        mesh = jax.make_mesh((jax.device_count(),), ("d",))
        x = jax.device_put(np.arange(3.0), NamedSharding(mesh, P("d")))
        print(jax.shard_map(collect, mesh=mesh, in_specs=P("d"), out_specs=P("d"))(x))
        print(jax.pmap(collect, "d")(np.ones((jax.local_device_count(), 2))))
        print(jax.pmap(lambda x: jax.lax.pbroadcast(x, "d", 0), "d")(np.ones(1)))
        print(multihost_utils.process_allgather(np.arange(2)))
        saved = serialize_executable.serialize(jax.jit(jnp.sum).lower(np.arange(3)).compile())
        print(serialize_executable.deserialize_and_load(*saved)(np.arange(3)))
    """
    assert python(script, TENSORD_DEVICES="").split("\n") == [
        "['cpu']",
        "[ 0.  5. 10.]",
        "[[5. 5.]]",
        "[1.]",
        "[[0 1]]",
        "3",
    ]


def test_a_name_on_a_device_that_jax_does_not_see_is_copied(python):
    tensord.publish("elsewhere", [jax.device_put(X, jax.devices()[1])])
    try:
        script = "import tensord; [x] = tensord.lookup('elsewhere'); print(x.device.device_kind, x.sum())"
        assert python(script, TENSORD_DEVICES="") == "cpu 15.0"
    finally:
        tensord.unpublish("elsewhere")


# ---- DLPack ----


class Foreign:
    """Hides that it is an array of JAX."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("values", [X, X > 1, X.astype(np.complex64), np.int8(3), X[:0], np.int64([2**40 + 1])])
def test_dlpack_copies_both_ways(values):
    with jax.enable_x64(True):
        array = jax.device_put(values)
        back = jnp.from_dlpack(np.array(values))
    assert array.__dlpack_device__() == (1, 0)
    assert_array_equal(np.from_dlpack(array), values, strict=True)
    assert_array_equal(back, values, strict=True)
    assert back.device == jax.devices()[0] and not back.committed


def test_dlpack_carries_bfloat16_and_shares_nothing():
    array = jnp.asarray(X, jnp.bfloat16)
    assert_array_equal(jnp.from_dlpack(Foreign(array)), array, strict=True)
    array = jnp.arange(4096.0)
    assert not np.shares_memory(np.from_dlpack(array), np.asarray(array))
    source = np.ones(4096, np.float32)
    imported = jax.dlpack.from_dlpack(source)
    source[:] = 2
    assert imported.sum() == 4096


def test_dlpack_heeds_device_and_copy():
    array, other, cpu = jnp.asarray(X), jax.devices()[1], jax.devices("cpu")[0]
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(array, copy=False)
    for source in (array, X):
        with pytest.raises(ValueError, match="copy=False"):
            jnp.from_dlpack(source, device=other, copy=False)
        for device in (other, cpu):
            moved = jnp.from_dlpack(source, device=device)
            assert moved.device == device and (np.asarray(moved) == X).all()
    assert jnp.from_dlpack(array, copy=False) is array
    jnp.from_dlpack(array, copy=True).delete()
    assert_array_equal(np.from_dlpack(array, device="cpu", copy=True), X)


def test_dlpack_may_be_the_first_use_of_jax(python):
    assert python("print(jnp.from_dlpack(np.ones(2)).device)") == "tensord:0"


# ---- Host memories ----


@pytest.mark.parametrize("kind", HOST_KINDS)
@pytest.mark.parametrize("device", [0, 1])  # The host memories of the second are on the first.
def test_arrays_move_between_memories(kind, device, await_quiet):
    host, own = memory(kind, device), memory("device", device)
    live_bytes, in_use = tensord.status().live_bytes, jax.devices()[device].memory_stats()["bytes_in_use"]
    array = jax.device_put(X, host)
    assert array.sharding == host and jax.devices()[device].memory_stats()["bytes_in_use"] <= in_use
    assert_array_equal(jax.device_put(jax.device_put(jax.device_put(array, own) + 1, host), own), X + 1)

    step = jax.jit(lambda x: (jax.device_put(x, own) * 2, jax.device_put(x, own).sum()), out_shardings=(host, own))
    compiled = step.lower(array).compile()
    sizes = compiled.memory_analysis()
    assert (sizes.host_argument_size_in_bytes, sizes.host_output_size_in_bytes, sizes.output_size_in_bytes) == (
        24,
        24,
        4,
    )
    saved = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(*saved, execution_devices=[jax.devices()[device]])
    for function in (step, step, loaded, jax.jit(step, donate_argnums=0, out_shardings=(host, own))):
        before = np.asarray(jax.device_put(array, own))
        array, total = function(array)
        assert (array.sharding, total.sharding) == (host, own) and total == before.sum()
    assert_array_equal(array, X * 16)
    del array, total, function, step, compiled, loaded
    jax.clear_caches()
    await_quiet(live_bytes)


def test_a_program_can_choose_the_memory_of_its_result():
    result = jax.jit(lambda x: jax.device_put(x + 1, jax.memory.Space.Host))(X)
    assert result.sharding.memory_kind == "pinned_host"
    assert_array_equal(result, X + 1)


def test_what_is_marked_for_the_host_gets_no_library_call():
    on_host = getattr(compute_on, "compute_on2", compute_on.compute_on)(
        lambda x: jnp.linalg.eigvalsh(x @ x.T), compute_type="device_host", out_memory_spaces=jax.memory.Space.Device
    )
    assert_allclose(jax.jit(on_host)(X), np.linalg.eigvalsh(X @ X.T), 1e-5)


def test_checkpoints_can_offload():
    def loss(x):
        return lax.scan(lambda x, _: (jnp.sin(checkpoint_name(x @ x.T @ x / 50, "kept")), None), x, length=3)[0].sum()

    policies = jax.checkpoint_policies
    by_name = policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["kept"],
        offload_src="device",
        offload_dst="pinned_host",
    )
    for policy in (by_name, policies.offload_dot_with_no_batch_dims("device", "pinned_host")):
        assert_allclose(jax.jit(jax.grad(jax.checkpoint(loss, policy=policy)))(X), jax.grad(loss)(X), 1e-4, 1e-6)


# ---- Code for other platforms ----


@pytest.mark.parametrize(
    ("names", "chosen"),
    [("cpu", "cpu"), ("tpu cuda", "cuda"), ("cuda cpu", "cpu"), ("cpu default", "default"), ("cpu tensord", "tensord")],
)
def test_platform_dependent_finds_a_branch(names, chosen):
    factors = {name: 2.0 + i for i, name in enumerate(names.split())}

    def scale(x):
        return lax.platform_dependent(x, **{name: lambda x, by=by: x * by for name, by in factors.items()})

    assert scale(jnp.float32(1)) == jax.jit(scale)(1.0) == jax.jit(jax.grad(scale))(1.0) == factors[chosen]
    assert_array_equal(jax.jit(jax.vmap(scale))(X), X * factors[chosen])


def waves(x):
    return lax.cond(x[0, 0] < 1, jnp.sin, jnp.cos, jnp.cumsum(x, 1)).sum()


@pytest.mark.parametrize("platforms", [None, ["cpu"], ["cuda"], ["tpu", "cuda", "cpu"], ["cpu", "tensord"]])
@pytest.mark.parametrize("shape", ["2, 3", "rows, 3"])
def test_an_export_is_called_and_differentiated(platforms, shape):
    argument = jax.ShapeDtypeStruct(export.symbolic_shape(shape), X.dtype)
    loaded = export.deserialize(export.export(jax.jit(waves), platforms=platforms)(argument).serialize(vjp_order=1))
    assert loaded.call(X).device == jax.devices()[0]
    assert_allclose(jax.jit(lambda x: loaded.call(x) + 1)(X), waves(X) + 1, 1e-6)
    assert_allclose(jax.grad(loaded.call)(X), jax.grad(waves)(X), 1e-6)


def test_an_export_for_several_platforms_needs_only_one_of_its_branches():
    def kernel(x):
        return jax.ffi.ffi_call("my_kernel", jax.typeof(x))(x)

    def exported(*platforms):
        function = jax.jit(lambda x: lax.platform_dependent(x, cuda=kernel, cpu=jnp.negative))
        checks = [export.DisabledSafetyCheck.custom_call("my_kernel")]
        return export.export(function, platforms=platforms, disabled_checks=checks)(X)

    assert_array_equal(exported("cuda", "cpu").call(X), -X)
    with pytest.raises(JaxRuntimeError, match="UNIMPLEMENTED.*my_kernel"):
        exported("cuda").call(X)


@pytest.mark.parametrize("function", [jnp.linalg.qr, jnp.linalg.eigh, jnp.linalg.svd, jnp.linalg.inv])
def test_linear_algebra_can_be_exported(function):
    matrix = X @ X.T
    for got, want in zip(
        *map(jax.tree.leaves, (export.export(jax.jit(function))(matrix).call(matrix), function(matrix)))
    ):
        assert_allclose(got, want, 1e-5)
