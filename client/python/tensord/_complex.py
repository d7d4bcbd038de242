"""The complex functions that JAX replaces by formulas before the server sees them.

Those formulas lose the signs of zeros, and with them the side of a branch cut. Some also lose range or infinities.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax._src.core import Primitive
from jax._src.interpreters import mlir
from jax._src.lax.lax import _nary_lower_hlo
from jaxlib.mlir.dialects import stablehlo

Context = mlir.LoweringRuleContext


def _mend_sqrt(z: Array, root: Array) -> Array:
    is_steep = jnp.isinf(z.imag)
    real = jnp.where(is_steep | (z.real == jnp.inf), jnp.inf, root.real)
    imag = jnp.where(is_steep | (z.real == -jnp.inf), jnp.inf, root.imag)
    return lax.complex(real, jnp.copysign(imag, z.imag))


def _mend_exp(z: Array, power: Array) -> Array:
    is_aimless = jnp.isinf(z.real) & ~jnp.isfinite(z.imag)
    real = jnp.where(is_aimless, jnp.maximum(z.real, 0), power.real)
    imag = jnp.where(is_aimless & (z.real < 0), 0, power.imag)
    return lax.complex(real, jnp.where(z.imag == 0, z.imag, imag))


def _mend_log(z: Array, logarithm: Array) -> Array:
    return lax.complex(jnp.where(jnp.isinf(z), jnp.inf, logarithm.real), logarithm.imag)


def _mend_log1p(z: Array, logarithm: Array) -> Array:
    """At -1 the formula squares an imaginary part that may be tiny."""
    real = jnp.where(z.real == -1, lax.log(lax.abs(z.imag)), logarithm.real)
    return _mend_log(z, lax.complex(real, logarithm.imag))


def _lower_mended(primitive: Primitive, mend: Callable[..., Array], ctx: Context, z: Any, **parameters: Any) -> Any:
    (result,) = mlir._lowerings[primitive].rule(ctx, z, **parameters)
    return mlir.lower_fun(mend, multiple_results=False)(
        ctx.replace(avals_in=[*ctx.avals_in] * 2, tokens_out=None), z, result
    )


def _atan(z: Array) -> Array:
    turned = lax.atanh(lax.complex(-z.imag, z.real))
    return lax.complex(turned.imag, -turned.real)


def _lower(primitive: Primitive, complex_rule: Callable[..., Any], ctx: Context, x: Any, **parameters: Any) -> Any:
    operand: Any = ctx.avals_in[0]
    is_complex = jnp.issubdtype(operand.dtype, jnp.complexfloating)
    return (complex_rule if is_complex else mlir._lowerings[primitive].rule)(ctx, x, **parameters)


def register(platform: str) -> None:
    mends = {lax.sqrt_p: _mend_sqrt, lax.exp_p: _mend_exp, lax.log_p: _mend_log, lax.log1p_p: _mend_log1p}
    rules: dict[Primitive, Callable[..., Any]] = {p: partial(_lower_mended, p, mend) for p, mend in mends.items()}
    rules[lax.sin_p] = partial(_nary_lower_hlo, stablehlo.sine)
    rules[lax.cos_p] = partial(_nary_lower_hlo, stablehlo.cosine)
    rules[lax.atan_p] = mlir.lower_fun(_atan, multiple_results=False)
    for primitive, rule in rules.items():
        mlir.register_lowering(primitive, partial(_lower, primitive, rule), platform)
