"""Moving arrays to the server, back, and between its devices."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.errors import JaxRuntimeError
from numpy.testing import assert_array_equal

TYPES = """bool int2 int4 int8 int16 int32 int64 uint2 uint4 uint8 uint16 uint32 uint64 float16 float32 float64 bfloat16
    complex64 complex128 float8_e5m2 float8_e4m3fn float8_e4m3b11fnuz float8_e5m2fnuz float8_e4m3fnuz float8_e4m3
    float8_e3m4 float8_e8m0fnu float4_e2m1fn float6_e2m3fn float6_e3m2fn"""

VIEWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "transposed": lambda x: x.transpose(2, 0, 1),
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, :, ::-1],
    "spaced": lambda x: x[::2, 1:, ::3],
    "cropped": lambda x: x[:, :, 1:4],
    "broadcast": lambda x: np.broadcast_to(x[0, :, :1], (2, 4, 3)),
    "empty": lambda x: x[:, :0],
    "scalar": lambda x: x[1, 2, 3, ...],
}


def test_every_device_of_the_server_is_there() -> None:
    assert jax.default_backend() == "tensord"
    assert [device.device_kind for device in jax.devices()] == ["cpu", "interpreter"]


@pytest.mark.parametrize("name", TYPES.split())
def test_the_server_takes_each_type_for_what_it_is(name: str) -> None:
    values = np.array([1, -1, 2, 1.5, 3]).astype(np.int8 if "int" in name else float).astype(name)
    with jax.enable_x64(True):
        array = jax.device_put(values, jax.devices()[1])
        assert np.asarray(array).tobytes() == values.tobytes()
        wide = complex if "complex" in name else float
        assert_array_equal(array.astype(wide), values.astype(wide))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_integers_of_4_bits_take_half_a_byte(dtype: type) -> None:
    values = (np.arange(33 * 35) % 8).reshape(33, 35).astype(dtype)
    array = jax.device_put(values)
    assert array.on_device_size_in_bytes() == 578
    update = jax.jit(lambda x: x.at[3].set(x[4]), donate_argnums=0)
    memory = update.lower(array).compile().memory_analysis()
    assert memory.argument_size_in_bytes == memory.output_size_in_bytes == 578
    result = update(array)
    assert_array_equal(result, values[[0, 1, 2, 4, *range(4, 33)]], strict=True)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "dtype", [ml_dtypes.int4, np.int8, ml_dtypes.bfloat16, np.float32, np.complex64, np.complex128]
)
def test_an_array_may_have_any_strides(view: str, dtype: type) -> None:
    values = VIEWS[view](np.arange(60).reshape(3, 4, 5).astype(dtype))
    with jax.enable_x64(True):
        assert_array_equal(jax.device_put(values), values, strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_any_order_of_long_and_short_dimensions_arrives_whole(dtype: type) -> None:
    rng = np.random.default_rng(0)
    for _ in range(100):
        whole = rng.integers(100, size=rng.permutation([1, 2, 3, 70, 131])[: rng.integers(1, 6)]).astype(dtype)
        steps = tuple(slice(None, None, rng.choice([1, 1, 1, -1, 2])) for _ in whole.shape)
        values = whole[steps].transpose(rng.permutation(whole.ndim))
        assert_array_equal(jax.device_put(values), values, strict=True)


def test_copies_pass_through_every_device() -> None:
    values = np.random.default_rng(0).standard_normal((700, 1001), np.float32)
    array = jax.device_put(values)
    for device in [*jax.devices()[::-1], *jax.devices("cpu"), jax.devices()[1]]:
        array = jax.device_put(array, device)
        assert array.devices() == {device}
    assert_array_equal(array, values)


def test_memory_statistics_follow_this_process() -> None:
    device = jax.devices()[1]
    before = device.memory_stats()
    array = jax.device_put(np.ones(1 << 20, np.float32), device)
    during = device.memory_stats()
    array.delete()
    assert during["bytes_in_use"] - before["bytes_in_use"] == 4 << 20
    assert device.memory_stats()["bytes_in_use"] == before["bytes_in_use"]
    assert device.memory_stats()["peak_bytes_in_use"] >= during["bytes_in_use"]
    assert during["bytes_limit"] == 256 << 20


def test_an_error_reaches_all_that_depends_on_it_and_nothing_else() -> None:
    doubled = jnp.zeros(1 << 27)[:3] * 2
    with pytest.raises(JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        doubled.block_until_ready()
    with pytest.raises(JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        np.asarray(jax.device_put(doubled, jax.devices()[1]))
    assert_array_equal(jnp.ones(3) * 2, [2, 2, 2])


def test_memory_statistics_leave_out_what_failed() -> None:
    device = jax.devices()[0]
    huge = jax.jit(lambda: jnp.zeros(1 << 27))
    jnp.zeros(1).block_until_ready()
    before = device.memory_stats()
    failed = [huge(), jax.device_put(np.broadcast_to(np.int8(1), 257 << 20))]
    failed += [jax.jit(lambda x: x[:1000])(failed[0]), jax.device_put(failed[0], may_alias=False)]
    assert device.memory_stats()["peak_bytes_in_use"] < 256 << 20
    for array in failed:
        with pytest.raises(JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
            array.block_until_ready()
    assert device.memory_stats() == before
    failed.clear()
    assert device.memory_stats() == before
