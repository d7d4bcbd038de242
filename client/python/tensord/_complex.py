"""The complex functions that JAX replaces by formulas before the server sees them.

Those formulas lose the signs of zeros, and with them the side of a branch cut. Some also lose range or infinities.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax._src.core import Primitive
from jax._src.interpreters import mlir

Context = mlir.LoweringRuleContext


def _mend_sqrt(z: Array, root: Array) -> Array:
    is_steep = jnp.isinf(z.imag)
    real = jnp.where(is_steep | (z.real == jnp.inf), jnp.inf, root.real)
    imag = jnp.where(is_steep | (z.real == -jnp.inf), jnp.inf, root.imag)
    return lax.complex(real, jnp.copysign(imag, z.imag))


def _mend_log(z: Array, logarithm: Array) -> Array:
    return lax.complex(jnp.where(jnp.isinf(z), jnp.inf, logarithm.real), logarithm.imag)


def _mend_log1p(z: Array, logarithm: Array) -> Array:
    """At -1 the formula squares an imaginary part that may be tiny."""
    real = jnp.where(z.real == -1, lax.log(lax.abs(z.imag)), logarithm.real)
    return _mend_log(z, lax.complex(real, logarithm.imag))


def _mend_atan(z: Array, angle: Array) -> Array:
    """At the poles the formula squares a real part that may be tiny."""
    is_pole = (jnp.abs(z.imag) == 1) & (jnp.abs(z.real) < 1e-10)
    imag = jnp.where(is_pole, (math.log(2) - lax.log(jnp.abs(z.real))) / 2, jnp.where(z.imag == 0, 0, angle.imag))
    is_unknown = jnp.isnan(z.real) | (jnp.isnan(z.imag) & jnp.isfinite(z.real))
    return lax.complex(jnp.where(is_unknown, jnp.nan, jnp.copysign(angle.real, z.real)), jnp.copysign(imag, z.imag))


def _lower_mended(primitive: Primitive, mend: Callable[..., Array], ctx: Context, z: Any, **parameters: Any) -> Any:
    (result,) = mlir._lowerings[primitive].rule(ctx, z, **parameters)
    return mlir.lower_fun(mend, multiple_results=False)(
        ctx.replace(avals_in=[*ctx.avals_in] * 2, tokens_out=None), z, result
    )


def _times(size: Array, wave: Array) -> Array:
    """A zero stays zero beside an infinite size."""
    return jnp.where(wave == 0, wave, size * wave)


def _exponential(z: Array, **_: Any) -> Array:
    # There e^x may overflow where its product with a sine does not, so it is the square of e^(x/2).
    is_high = z.real > math.log(np.finfo(z.dtype).max) - 1
    size = lax.exp(jnp.where(is_high, z.real / 2, z.real))
    rest = jnp.where(is_high, size, 1)
    real, imag = size * lax.cos(z.imag) * rest, size * lax.sin(z.imag) * rest
    is_aimless = jnp.isinf(z.real) & ~jnp.isfinite(z.imag)
    imag = jnp.where(is_aimless & (z.real < 0), 0, imag)
    return lax.complex(jnp.where(is_aimless, size, real), jnp.where(z.imag == 0, z.imag, imag))


def _sine_or_cosine(z: Array, *, is_sine: bool, **_: Any) -> Array:
    """The server's own ops would do, but they compute c64 in 64 bits, which takes twice as long."""
    height = jnp.abs(z.imag)
    # There e^y may overflow where its product with a sine does not, so it is the square of e^(y/2).
    is_high = height > 40
    less = lax.expm1(jnp.where(is_high, height / 2, height))
    whole = less + 1
    inverse, rest = 1 / whole, jnp.where(is_high, whole, 1)
    cosh, sinh = (jnp.where(is_high, whole, twice) / 2 for twice in (whole + inverse, less + less * inverse))
    sin, cos = lax.sin(z.real), lax.cos(z.real)
    first, second = (sin, cos) if is_sine else (cos, -sin)
    second = jnp.where(jnp.signbit(z.imag), -second, second)
    real, imag = _times(rest, _times(cosh, first)), _times(rest, _times(sinh, second))
    imag = jnp.where((height == 0) & jnp.isnan(imag), 0, imag)
    is_aimless = jnp.isinf(height) & ~jnp.isfinite(z.real)
    if is_sine:
        return lax.complex(real, jnp.where(is_aimless, jnp.inf, imag))
    return lax.complex(jnp.where(is_aimless, jnp.inf, real), imag)


def _lower(primitive: Primitive, complex_rule: Callable[..., Any], ctx: Context, x: Any, **parameters: Any) -> Any:
    operand: Any = ctx.avals_in[0]
    is_complex = jnp.issubdtype(operand.dtype, jnp.complexfloating)
    return (complex_rule if is_complex else mlir._lowerings[primitive].rule)(ctx, x, **parameters)


def register(platform: str) -> None:
    mends = {
        lax.sqrt_p: _mend_sqrt,
        lax.log_p: _mend_log,
        lax.log1p_p: _mend_log1p,
        lax.atan_p: _mend_atan,
    }
    rules: dict[Primitive, Callable[..., Any]] = {p: partial(_lower_mended, p, mend) for p, mend in mends.items()}
    rules[lax.exp_p] = mlir.lower_fun(_exponential, multiple_results=False)
    rules[lax.sin_p] = mlir.lower_fun(partial(_sine_or_cosine, is_sine=True), multiple_results=False)
    rules[lax.cos_p] = mlir.lower_fun(partial(_sine_or_cosine, is_sine=False), multiple_results=False)
    for primitive, rule in rules.items():
        mlir.register_lowering(primitive, partial(_lower, primitive, rule), platform)
