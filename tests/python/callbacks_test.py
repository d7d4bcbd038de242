"""Programs that call back into Python."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array, lax
from jax.errors import JaxRuntimeError
from jax.experimental import io_callback
from numpy.testing import assert_array_equal


@pytest.fixture(autouse=True)
def forget_failures() -> Iterator[None]:
    """JAX keeps the last run with effects, to raise its error once more."""
    yield
    with suppress(JaxRuntimeError):
        jax.effects_barrier()


@pytest.mark.parametrize("device", [0, 1])
def test_a_callback_takes_and_gives_integers_of_4_bits(device: int) -> None:
    values = np.arange(-8, 7).reshape(3, 5).astype(jnp.int4)
    flip = jax.jit(lambda x: jax.pure_callback(lambda y: np.asarray(y)[::-1], x, x))
    assert np.asarray(flip(jax.device_put(values, jax.devices()[device]))).tolist() == values[::-1].tolist()


def test_prints_keep_their_order_within_and_across_runs(capsys: pytest.CaptureFixture[str]) -> None:
    @jax.jit
    def count(start: Array) -> None:
        lax.fori_loop(start, start + 3, lambda i, _: jax.debug.print("{} {}", i, i * i, ordered=True), None)
        jax.debug.print("end", ordered=True)

    count(0)
    count(3)
    jax.effects_barrier()
    assert capsys.readouterr().out == "0 0\n1 1\n2 4\nend\n3 9\n4 16\n5 25\nend\n"


@pytest.mark.parametrize("device", [0, 1])
def test_operands_and_results_may_be_many_large_or_empty(device: int) -> None:
    arrays = (np.arange(5 << 20, dtype=np.float32).reshape(5, -1), np.zeros((0, 2), np.int8), np.array(True))
    swap = jax.jit(lambda *xs: jax.pure_callback(lambda a, b, c: (~c, b, a.T), (xs[2], xs[1], xs[0].T), *xs))
    flag, empty, large = swap(*jax.device_put(arrays, jax.devices()[device]))
    assert not flag and empty.shape == (0, 2)
    assert np.array_equal(large, arrays[0].T)


def test_a_callback_may_keep_its_operands_which_are_arrays_on_the_cpu() -> None:
    kept: list[Array] = []

    def step(_: Any, x: Array) -> Array:
        jax.debug.callback(lambda y: kept.extend((y, jnp.ones(1))), x)
        return x + 1

    jax.jit(lambda x: lax.fori_loop(0, 20, step, x))(jnp.zeros(100_000))
    jax.effects_barrier()
    assert {array.device.platform for array in kept} == {"cpu"}
    assert [np.unique(array).tolist() for array in kept[::2]] == [[turn] for turn in range(20)]


def test_other_threads_get_answers_while_a_callback_is_busy() -> None:
    began, may_end = threading.Event(), threading.Event()
    other = jax.device_put(np.arange(1 << 20), jax.devices()[1])

    def hold(x: Any) -> Any:
        began.set()
        assert may_end.wait(60)
        return x

    held = jax.jit(lambda x: jax.pure_callback(hold, x, x))(jnp.float32(3))
    assert began.wait(60)
    assert np.asarray(other)[-1] == (1 << 20) - 1
    may_end.set()
    assert held == 3


def test_queued_runs_each_get_their_own_calls() -> None:
    seen = []

    def note(kind: str, x: Any) -> Any:
        seen.append((kind, int(x)))
        return np.int32(x) + 1

    @jax.jit
    def step(x: Array) -> Any:
        branches = [lambda x, kind=kind: io_callback(lambda x: note(kind, x), x, x) for kind in ("even", "odd")]
        return lax.switch(x % 2, branches, x)

    x = jnp.int32(0)
    for _ in range(50):
        x = step(x)
    assert x == 50
    assert seen == [("odd" if i % 2 else "even", i) for i in range(50)]


def test_dispatch_goes_on_while_the_device_waits() -> None:
    released = threading.Event()
    early, increment = jnp.arange(3).block_until_ready(), jax.jit(lambda x: x + 1)
    increment(jnp.float32(0))
    x = jax.jit(lambda x: io_callback(lambda x: np.float32(released.wait(60)), x, x))(jnp.float32(0))
    for _ in range(100):
        x = increment(x)
    assert not x.is_ready()
    assert_array_equal(early, [0, 1, 2])
    released.set()
    assert x == 101


def test_an_exception_fails_its_run_and_leaves_nothing_for_the_next() -> None:
    def root(x: Any, y: Any) -> Any:
        if x < 0:
            raise ValueError(f"no root of {x}")
        return np.sqrt(x) + np.asarray(y)

    both = jax.jit(lambda x, y: jax.pure_callback(root, x, x, y) * jax.pure_callback(root, x, y, x))
    for x, y in [(-4.0, 9.0), (4.0, -9.0)]:
        with pytest.raises(JaxRuntimeError, match=f"no root of {min(x, y)}"):
            (both(x, y) + 1).block_until_ready()
        assert both(16.0, 25.0) == 29 * 21


def test_a_result_of_the_wrong_type_is_an_error() -> None:
    with pytest.raises(JaxRuntimeError, match="Incorrect output shape"):
        np.asarray(jax.jit(lambda x: jax.pure_callback(lambda x: x[:1], x, x))(jnp.ones(3)))


@pytest.mark.parametrize("device", [0, 1])
def test_a_callback_that_could_wait_for_itself_is_an_error(device: int) -> None:
    held = jax.device_put(1.0, jax.devices()[device])
    with pytest.raises(JaxRuntimeError, match="waiting for the callback"):
        np.asarray(jax.jit(lambda x: jax.pure_callback(lambda _: held + 1, x, x))(1.0))


def test_callbacks_keep_the_64_bits_that_their_caller_enabled(capsys: pytest.CaptureFixture[str]) -> None:
    large = 2**40 + 1
    with jax.enable_x64(True):
        jax.jit(lambda x: jax.debug.print("{}", x))(np.int64(large))
        assert int(jax.jit(lambda x: jax.pure_callback(lambda x: x + 1, x, x))(np.int64(large))) == large + 1
        assert_array_equal(jnp.linalg.eigvals(np.full((1, 1), large, np.float64)), [large])
    jax.effects_barrier()
    assert capsys.readouterr().out == f"{large}\n"


@pytest.mark.parametrize("padding", ["", ".", ".."])
def test_a_long_traceback_keeps_its_end_and_whole_characters(padding: str) -> None:
    def fail(_: Any) -> Any:
        raise ValueError(padding + "\N{EURO SIGN}" * 5000 + padding + " is the cause")

    with pytest.raises(JaxRuntimeError, match="is the cause"):
        np.asarray(jax.jit(lambda x: jax.pure_callback(fail, x, x))(1.0))


@pytest.mark.parametrize("prelude", ["", "jax.devices()"])
def test_spsolve_works_whenever_it_is_imported(python: Callable[..., str], prelude: str) -> None:
    pytest.importorskip("scipy")
    script = f"""
        {prelude}
        from jax.experimental.sparse.linalg import spsolve
        solve = lambda b: spsolve(np.float32([2, 1, 4]), np.int32([0, 1, 1]), np.int32([0, 2, 3]), b)
        x = jax.jit(lambda b: solve(solve(b)))(np.float32([10, 16]))
        print(x, x.device)
    """
    assert python(script) == "[1. 1.] tensord:0"
