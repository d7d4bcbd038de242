"""Compiling and running."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensord
from jax import Array, lax
from jax.errors import JaxRuntimeError
from jax.experimental import serialize_executable
from jax.experimental.layout import Format, Layout
from numpy.testing import assert_allclose, assert_array_equal

MATRIX = np.random.default_rng(0).standard_normal((6, 6), np.float32)

PROGRAMS: dict[str, Any] = {
    "gradient": jax.grad(lambda x: jax.nn.logsumexp(jnp.tanh(x @ x))),
    "loop": lambda x: lax.scan(lambda total, row: (total + row, jnp.sort(total)), x[0], x),
    "random": lambda x: x + jax.random.normal(jax.random.key(1), x.shape),
    "no results": lambda x: (),
    "argument as result": lambda x: (x, x),
    "top k": lambda x: lax.top_k(x, 2),
    "solve": lambda x: jnp.linalg.solve(x, x[0]),
    "qr": lambda x: jnp.abs(jnp.linalg.qr(x)[1]),
    "eigh": lambda x: jnp.linalg.eigvalsh(x + x.T),
    "eigh by QR": lambda x: lax.linalg.eigh(x, implementation=lax.linalg.EighImplementation.QR)[1],
    "eig": lambda x: jnp.linalg.eigvals(x),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_results_are_those_of_the_cpu_backend(name: str) -> None:
    function = jax.jit(PROGRAMS[name])
    want = jax.tree.leaves(function(jax.device_put(MATRIX, jax.devices("cpu")[0])))
    for device in jax.devices():
        for ours, theirs in zip(jax.tree.leaves(function(jax.device_put(MATRIX, device))), want, strict=True):
            assert ours.devices() == {device}
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["arccos", "arccosh", "arcsin", "arcsinh", "arctanh", "tanh"])
def test_complex_functions_reach_their_limits_at_infinity(name: str) -> None:
    parts = [-np.inf, -50, -1, 0.5, 50, np.inf]
    points = np.array([complex(x, y) for x in parts for y in parts], np.complex64)
    with np.errstate(invalid="ignore"):
        want = getattr(np, name)(points)
    assert_allclose(np.asarray(getattr(jnp, name)(points)).view(np.float32), want.view(np.float32), 1e-6, 1e-7)


def test_donation_takes_the_argument_and_spares_its_copies() -> None:
    add = jax.jit(lambda x, y: x + y, donate_argnums=0)
    x, y = jnp.ones(4), jnp.ones(4)
    copy = jax.device_put(x, may_alias=False)
    total = add(x, y)
    assert x.is_deleted() and not y.is_deleted()
    assert_array_equal(total, [2] * 4)
    assert_array_equal(copy, [1] * 4)
    with pytest.raises((ValueError, RuntimeError), match="deleted"):
        add(x, y)
    with pytest.raises((ValueError, RuntimeError), match="donated in the same call"):
        add(y, y)
    assert_array_equal(y + 0, [1] * 4)


def test_a_compiled_program_tells_of_itself_and_can_be_saved() -> None:
    compiled = jax.jit(lambda x: jnp.exp(x @ x), donate_argnums=0).lower(MATRIX).compile()
    assert compiled.cost_analysis() == {"flops": 2 * 6**3, "transcendentals": 36}
    memory: Any = compiled.memory_analysis()
    assert memory.argument_size_in_bytes == memory.output_size_in_bytes == memory.alias_size_in_bytes == MATRIX.nbytes
    assert compiled.output_formats.layout.major_to_minor == (0, 1)
    assert "exponential(" in str(compiled.as_text())
    saved, takes, gives = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(saved, takes, gives, execution_devices=jax.devices()[:1])
    assert_array_equal(loaded(MATRIX), compiled(MATRIX))


def test_what_cannot_be_done_is_refused_with_the_cause() -> None:
    with pytest.raises(JaxRuntimeError, match="TENSORD_DEVICES=cpu"):
        jax.pmap(jnp.sin)(jnp.ones(2))
    with pytest.raises(JaxRuntimeError, match="UNIMPLEMENTED.*my_kernel"):
        jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct((), np.float32))(1.0)
    column_major = Format(Layout((1, 0)), jax.sharding.make_single_device_sharding(jax.devices()[0]))
    with pytest.raises(AssertionError, match="layout"):
        jax.jit(jnp.sin, out_shardings=column_major)(MATRIX)


def test_running_out_of_memory_names_the_function() -> None:
    def greedy() -> Array:
        return jnp.zeros(1 << 27)

    with pytest.raises(JaxRuntimeError, match="RESOURCE_EXHAUSTED.*greedy"):
        np.asarray(jax.jit(greedy)())


def test_uploads_never_get_so_far_ahead_that_the_server_runs_out() -> None:
    """They add up to more than the server's memory, and the first step holds up the rest."""

    @jax.jit
    def step(total: Array, batch: Array) -> Array:
        jax.debug.callback(lambda so_far: time.sleep(0 if so_far else 1.5), total)
        return total + batch[0]

    total, batch = jnp.float32(0), np.ones(2 << 20, np.float32)
    for _ in range(40):
        total = step(total, batch)
    assert total == 40


def test_threads_share_the_connection_and_leave_nothing_behind(await_quiet: Callable[[int], None]) -> None:
    step = jax.jit(lambda x: x + 1, donate_argnums=0)

    def count(start: int) -> int:
        x = jax.device_put(np.full(1 << 16, start, np.int32))
        for i in range(300):
            x = step(x).block_until_ready() if i % 7 == 0 else step(x)
        return int(np.asarray(x)[-1])

    before = tensord.status().live_bytes
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(8))) == list(range(300, 308))
    await_quiet(before)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("size", [1, 2, 6])
@jax.numpy_rank_promotion("raise")
@jax.numpy_dtype_promotion("strict")
def test_tridiagonal_systems_are_pivoted(size: int, dtype: Any) -> None:
    rng = np.random.default_rng(size)
    dl, d, du = (rng.uniform(1, 2, (3, size)).astype(dtype) for _ in range(3))
    d[0] = 0  # Solvable only by swapping rows, and singular if there is one.
    d[1, 0] = du[1, 0] = 0  # Singular.
    b = rng.normal(size=(3, size, 2)).astype(dtype) * (1 + 2j if dtype == np.complex64 else 1)
    with jax.default_device(jax.devices("cpu")[0]):
        want = lax.linalg.tridiagonal_solve(dl, d, du, b)
    assert_allclose(lax.linalg.tridiagonal_solve(dl, d, du, b), want, rtol=1e-4, atol=1e-5)
    perturbed = lax.linalg.tridiagonal_solve(dl, d, du, b / 16, perturb_singular=True)
    assert np.isfinite(perturbed).all()
    assert_allclose(perturbed[2] * 16, want[2], rtol=1e-4, atol=1e-5)
