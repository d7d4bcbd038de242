"""Runs a decomposition on a matrix that was scaled by a power of two, so that no square overflows or underflows."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax._src.core import Primitive, ShapedArray
from jax._src.interpreters import mlir
from jax._src.lax import linalg
from jax.sharding import AbstractMesh, use_abstract_mesh

Context = mlir.LoweringRuleContext

# The results that grow with the matrix, by position.
GROWING = {
    linalg.eig_p: (0,),
    linalg.geqp3_p: (0,),
    linalg.hessenberg_p: (0,),
    linalg.schur_p: (0,),
    linalg.tridiagonal_p: (0, 1, 2),
}
# Where the first result also holds reflectors, which do not grow: from this many places off the diagonal.
FIRST_REFLECTOR = {linalg.geqp3_p: 1, linalg.hessenberg_p: 2, linalg.tridiagonal_p: 2}


def _by_real(operation: Callable[[Array, Array], Array], x: Array, real: Array) -> Array:
    """Takes a real number for each matrix. Complex arithmetic would not keep infinities."""
    real = lax.expand_dims(real, range(real.ndim, x.ndim))
    if jnp.iscomplexobj(x):
        return lax.complex(operation(x.real, real), operation(x.imag, real))
    return operation(x, real)


def _depth(a: Array, lower: bool | None) -> Array:
    """How far each entry is from the diagonal: below it, or above it where the upper triangle is the one in use."""
    rows, columns = (lax.broadcasted_iota(np.int32, (1,) * (a.ndim - 2) + a.shape[-2:], a.ndim - d) for d in (2, 1))
    return columns - rows if lower is False else rows - columns


def _scale_of(a: Array, lower: bool | None) -> Array:
    """A divisor for each matrix. With `lower`, only a triangle and the real part of the diagonal count."""
    limits = jnp.finfo(a.dtype)  # type: ignore[no-untyped-call]
    real, imag = jnp.abs(a.real), jnp.abs(a.imag)
    if lower is not None:
        real, imag = jnp.where(_depth(a, lower) >= 0, real, 0), jnp.where(_depth(a, lower) > 0, imag, 0)
    largest = jnp.maximum(real, imag).max((-2, -1), initial=0)
    # The largest entry is left well above 1, so that the small ones of a graded matrix do not vanish.
    scale = jnp.maximum(largest * 2.0 ** -(limits.maxexp // 4), limits.tiny)
    return jnp.where(jnp.isfinite(largest), lax.reduce_precision(scale, limits.nexp, mantissa_bits=0), 1)


def _unsharded(aval: Any) -> ShapedArray:
    return ShapedArray(aval.shape, aval.dtype)


def lower_scaled(
    primitive: Primitive, rule: Callable[..., Any], ctx: Context, a: Any, *others: Any, **parameters: Any
) -> Sequence[Any]:
    lower = parameters.get("lower")

    def scale_down(a: Array) -> list[Array]:
        return [_by_real(lax.div, a, _scale_of(a, lower))]

    def scale_back(a: Array, *results: Array) -> list[Array]:
        scale = _scale_of(a, lower)
        grown = [_by_real(lax.mul, x, scale) if i in GROWING[primitive] else x for i, x in enumerate(results)]
        if primitive in FIRST_REFLECTOR:
            grown[0] = jnp.where(_depth(a, lower) >= FIRST_REFLECTOR[primitive], results[0], grown[0])
        if primitive is linalg.tridiagonal_p:  # It passes the other triangle through.
            grown[0] = jnp.where(_depth(a, lower) < 0, a, grown[0])
        return grown

    # There is one device, so the types need not say how arrays are sharded. JAX's rules trip over those that do.
    given, wanted = ([_unsharded(aval) for aval in avals] for avals in (ctx.avals_in, ctx.avals_out))

    def taking(avals_in: Sequence[ShapedArray], avals_out: Sequence[ShapedArray]) -> Any:
        return ctx.replace(avals_in=avals_in, avals_out=avals_out)

    with use_abstract_mesh(AbstractMesh((), ())):
        (scaled,) = mlir.lower_fun(scale_down)(taking(given[:1], given[:1]), a)
        results = rule(taking(given, wanted), scaled, *others, **parameters)
        return list(mlir.lower_fun(scale_back)(taking(given[:1] + wanted, wanted), a, *results))
