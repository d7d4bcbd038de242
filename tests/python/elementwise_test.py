"""Divisions and special functions at the edges of their ways of computing."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax


@pytest.fixture(autouse=True)
def wide_types():
    with jax.enable_x64(True), np.errstate(all="ignore"):
        yield


def truncated_quotient(a, b):
    return -1 if b == 0 else abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integer_division_is_exact(dtype):
    limits, generator = np.iinfo(dtype), np.random.default_rng(1)

    def wrapped(numbers):
        return np.array([number % 2**limits.bits for number in numbers], "u8").astype(dtype)

    edges = [sign * 2**bit + step for bit in range(limits.bits + 1) for sign in (1, -1) for step in (-1, 0, 1)]
    drawn = generator.integers(limits.min, limits.max, (2, 3000), dtype) >> generator.integers(
        0, limits.bits, (2, 3000), dtype
    )
    pairs = [*itertools.product(edges[::2], edges), *zip(*drawn.tolist())]
    # Multiples of the divisor and their neighbours, where an estimate is most easily wrong.
    pairs += [(truncated_quotient(a, b) * b + step, b) for a, b in zip(*drawn.tolist()) for step in (-1, 0, 1)]
    a, b = (wrapped(side) for side in zip(*pairs))
    constant = np.array(limits.max // 3 + 2, dtype)
    results = jax.jit(lambda a, b: [(lax.div(a, by), lax.rem(a, by)) for by in (b, constant)])(a, b)
    for (quotient, remainder), by in zip(results, (b, np.full_like(a, constant))):
        wanted = wrapped(map(truncated_quotient, a.tolist(), by.tolist()))
        np.testing.assert_array_equal(quotient, wanted)
        np.testing.assert_array_equal(remainder, a - wanted * by)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_remainders_by_constants_are_exact(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 0.75, 2, 7.5, 1001.25, 1 / limits.eps + 1, limits.max, np.inf, np.nan]
    x = np.array([*sizes, *np.negative(sizes)], dtype)
    divisors = np.array([1, -2, 0.5, 3, 2.0 ** (limits.maxexp - 1), 0, np.inf], dtype)
    for got, divisor in zip(jax.jit(lambda x: [lax.rem(x, by) for by in divisors])(x), divisors):
        wanted = np.fmod(x, divisor)
        np.testing.assert_array_equal(got, wanted)
        assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_division_follows_c(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 0.3, 4, limits.max, np.inf]
    parts = [*sizes, *np.negative(sizes), np.nan]
    numbers = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    a, b = np.broadcast_arrays(numbers[:, None], numbers)
    got, wanted = np.asarray(jax.jit(lax.div)(a, b)), (a.astype(np.clongdouble) / b).astype(dtype)
    is_plain = np.isfinite(a) & np.isfinite(b) & (b != 0) & np.isfinite(wanted)
    size = np.maximum(abs(wanted.real), abs(wanted.imag))
    for part in np.real, np.imag:
        assert (abs(part(got) - part(wanted)) <= 2 * limits.eps * size + limits.smallest_subnormal)[is_plain].all()
    assert np.isinf(got[np.isinf(a) & np.isfinite(b) | np.isfinite(a) & (a != 0) & (b == 0)]).all()
    assert (got[np.isfinite(a) & np.isinf(b)] == 0).all()
    assert np.isnan(got[np.isinf(a) & np.isinf(b) | (a == 0) & (b == 0)]).all()
    on_axis = (a.imag == 0) & (b.imag == 0) & is_plain
    np.testing.assert_array_equal(np.signbit(got.imag[on_axis]), np.signbit(wanted.imag[on_axis]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_logarithm_has_the_same_bits_in_any_width_of_vectors(dtype):
    limits = np.finfo(dtype)
    root = np.sqrt(np.array(2, dtype))
    x = [0, -0.0, -1, -2, np.inf, -np.inf, np.nan, 1, limits.smallest_subnormal, limits.max, 0.3, -0.3, 1e-9]
    x = np.array([*x, root, np.nextafter(root, 0, dtype=dtype), root / 8], dtype)
    for function, reference in (jnp.log, np.log), (jnp.log1p, np.log1p), (jnp.log2, np.log2):
        few = np.concatenate([function(pair) for pair in x.reshape(-1, 2)])
        np.testing.assert_array_equal(function(np.tile(x, 8))[: x.size], few)
        np.testing.assert_allclose(few, reference(x), rtol=2 * limits.eps)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="an older JAX spells them as formulas")
def test_lgamma_and_digamma_are_single_ops_that_agree_with_jax(dtype):
    special = [0, -0.0, 1, 2, -1, -1e30, np.inf, -np.inf, np.nan]
    x = np.concatenate([special, np.linspace(-30, 30, 1000), np.logspace(-4, 30)]).astype(dtype)
    for function in map(jax.jit, (lax.lgamma, lax.digamma)):
        assert function.lower(x).as_text().count("stablehlo.") < 5
        wanted = function(jax.device_put(x, jax.devices("cpu")[0]))
        np.testing.assert_allclose(function(x), wanted, rtol=2 * np.finfo(dtype).eps)
        np.testing.assert_array_equal(function(x[20]), function(x)[20])
