"""Singular values by one-sided Jacobi rotations, which keep the small ones of a matrix with graded rows or columns.

As in the server's `Eigh`, round s of a sweep rotates every pair of rows whose sum is s modulo n, in 64 bits.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax._src.interpreters import mlir

MOST_SWEEPS = 100
WIDE = np.finfo(np.float64)

# The matrix, the product of the rotations so far if it is wanted, and which rows this sweep has turned.
State = tuple[Array, Array | None, Array]


def _adjoint(x: Array) -> Array:
    return x.mT.conj()


def _squared_lengths(rows: Array) -> Array:
    return (rows * rows.conj()).real.sum(-1, keepdims=True)


def _orthogonalize(rows: Array, basis: Array | None, given: np.dtype) -> tuple[Array, Array | None]:
    """Rotates both, until the given type cannot tell that the first's rows are not orthogonal."""
    n, limits = rows.shape[-2], jnp.finfo(given)  # type: ignore[no-untyped-call]
    tolerance = max(float(limits.eps) / 16, n**0.5 * float(WIDE.eps))
    # A row counts as zero where the given type cannot hold it, or its square has lost digits.
    least_square = max(float(limits.smallest_subnormal) ** 2, float(WIDE.tiny / WIDE.eps**2))

    def rotate(number: Array, state: State) -> State:
        rows, basis, turned = state
        own = jnp.arange(n, dtype=number.dtype)
        partner = jnp.where(number < own, number - own + n, number - own)

        def partners(x: Array) -> Array:
            return x.at[..., partner, :].get(mode="promise_in_bounds", wrap_negative_indices=False)

        is_first = (own < partner)[:, None]
        square, overlap = _squared_lengths(rows), (rows * partners(rows).conj()).sum(-1, keepdims=True)
        overlap = jnp.where(is_first, overlap, partners(overlap).conj())  # So that both agree exactly.
        size, half = jnp.abs(overlap), (square - partners(square)) / 2
        turns = (own != partner)[:, None] & (jnp.minimum(square, partners(square)) > least_square)
        turns &= size > tolerance * (jnp.sqrt(square) * jnp.sqrt(partners(square)))
        radius = jnp.hypot(half, size)
        divisor = half + jnp.where(jnp.where(half == 0, is_first, half > 0), radius, -radius)
        cosine = jnp.where(turns, lax.rsqrt(1 + (size / divisor) ** 2), 1)
        sine = jnp.where(turns, overlap * (cosine / divisor), 0)
        rows, basis = jax.tree.map(lambda x: cosine * x + sine * partners(x), (rows, basis))
        return rows, basis, turned | turns

    def sweep(counted: tuple[Array, State]) -> tuple[Array, State]:
        count, (rows, basis, turned) = counted
        return count + 1, lax.fori_loop(0, n, rotate, (rows, basis, jnp.zeros_like(turned)))

    start = (jnp.int32(0), (rows, basis, jnp.ones_like(rows[..., :1], bool)))
    rows, basis, _ = lax.while_loop(lambda c: (c[0] < MOST_SWEEPS) & c[1][2].any(), sweep, start)[1]
    return rows, basis


def _svd_of_square(a: Array, compute_uv: bool) -> list[Array]:
    n = a.shape[-1]
    rows = a.astype(np.result_type(a.dtype, np.float64))
    identity = jnp.zeros_like(rows) + jnp.eye(n, dtype=rows.dtype)
    rows, basis = _orthogonalize(rows, identity if compute_uv else None, a.dtype)
    lengths = jnp.sqrt(_squared_lengths(rows))
    order = jnp.argsort(-lengths, axis=-2)
    values = jnp.take_along_axis(lengths, order, -2)[..., 0].astype(a.real.dtype)
    if basis is None:
        return [values]
    rows = jnp.take_along_axis(rows / jnp.where(lengths > 0, lengths, 1), order, -2).astype(a.dtype)
    basis = jnp.take_along_axis(basis / jnp.sqrt(_squared_lengths(basis)), order, -2).astype(a.dtype)
    # This finds directions for the rows that are zero.
    q, r = lax.linalg.qr(rows.mT)
    return [values, _adjoint(basis), jnp.where(jnp.diagonal(r, 0, -2, -1).real[..., None] < 0, -q.mT, q.mT)]


def _svd(a: Array, full_matrices: bool, compute_uv: bool) -> list[Array]:
    m, n = a.shape[-2:]
    if m < n:
        values, *vectors = _svd(_adjoint(a), full_matrices, compute_uv)
        return [values, *map(_adjoint, reversed(vectors))]
    if m == n:
        return _svd_of_square(a, compute_uv)
    q, r = lax.linalg.qr(a, full_matrices=full_matrices)
    values, *vectors = _svd_of_square(r[..., :n, :], compute_uv)
    if vectors:
        vectors[0] = jnp.concatenate([jnp.matmul(q[..., :n], vectors[0], precision="highest"), q[..., n:]], -1)
    return [values, *vectors]


def _svd_if_finite(a: Array, full_matrices: bool, compute_uv: bool) -> list[Array]:
    is_finite = jnp.isfinite(a).all((-2, -1))
    results = _svd(a, full_matrices, compute_uv)
    return [jnp.where(lax.expand_dims(is_finite, range(is_finite.ndim, x.ndim)), x, np.nan) for x in results]


def lower(ctx: mlir.LoweringRuleContext, a: Any, *, full_matrices: bool, compute_uv: bool, **_: Any) -> Any:
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return mlir.lower_fun(_svd_if_finite)(ctx, a, full_matrices=full_matrices, compute_uv=compute_uv)
