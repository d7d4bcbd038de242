"""QR, eigenvalues and singular values, and the functions of matrices that come from them."""

import math

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Value, apply
from tensord._torch.lowering.rules.solves import adjoint, identity, solve_triangle
from tensord._torch.lowering.rules.views import triangle
from tensord._torch.lowering.table import Context, rule

_NO_VECTORS, _THIN, _FULL = range(3)


def _nothing(like: Value) -> Value:
    return like.full(0, [0])


def _require_finite(context: Context, matrix: Value) -> Value:
    context.refuse((matrix - matrix).ne(0), torch.linalg.LinAlgError, "the input matrix has values that are not finite")
    return matrix


def _reflected(reflectors: Value, factors: Value, columns: int) -> Value:
    return reflectors.pad_dim(-1, 0, columns - reflectors.shape[-1]).call("householder_product", factors.op)


rule("geqrf")(lambda _, matrix: matrix.call("qr").elements())
rule("linalg_householder_product")(lambda _, matrix, factors: _reflected(matrix, factors, matrix.shape[-1]))


@rule("linalg_qr")
def _qr(_: Context, matrix: Value, mode: str) -> list[Value]:
    both, factors = matrix.call("qr").elements()
    count = matrix.shape[-2] if mode == "complete" else min(matrix.shape[-2:])
    return [
        _nothing(matrix) if mode == "r" else _reflected(both, factors, count),
        triangle(both.slice(-2, 0, count), False),
    ]


@rule("ormqr")
def _ormqr(_: Context, reflectors: Value, factors: Value, other: Value, is_left: bool, transposes: bool) -> Value:
    """With Q = I - V T V^H, where the inverse of T is a triangle of V^H V, so that Q itself is never made."""
    vectors = reflectors.slice(-1, 0, factors.shape[-1])
    vectors = triangle(vectors, True, -1) + identity(vectors)
    gram, scales = triangle(a.matmul(adjoint(vectors), vectors), False, 1), factors.unsqueeze(-1)
    inner = solve_triangle(scales * gram, scales * adjoint(vectors), is_lower=False, is_unit=True)
    first, second = (adjoint(inner), adjoint(vectors)) if transposes else (vectors, inner)
    return other - (a.matmul(first, a.matmul(second, other)) if is_left else a.matmul(a.matmul(other, first), second))


@rule("_linalg_eigh")
def _eigh(_: Context, matrix: Value, part: str, with_vectors: bool) -> list[Value]:
    vectors, values = matrix.call("eigh", part.upper() == "L").elements()
    return [values, vectors if with_vectors else _nothing(vectors)]


rule("linalg_eig")(lambda context, matrix: _require_finite(context, matrix).call("eig", True).elements()[::2])
rule("_linalg_eigvals")(lambda context, matrix: _require_finite(context, matrix).call("eig", False).elements()[0])


def _svd(context: Context, matrix: Value, vectors: int = _THIN) -> list[Value]:
    values, left, right = _require_finite(context, matrix).call("svd", vectors).elements()
    return [left, values, right] if matrix.size else [identity(left), values, identity(right)]


@rule("_linalg_svd")
def _linalg_svd(context: Context, matrix: Value, is_full: bool, with_vectors: bool, driver: str | None) -> list[Value]:
    left, values, right = _svd(context, matrix, (_FULL if is_full else _THIN) if with_vectors else _NO_VECTORS)
    return [left, values, right] if with_vectors else [_nothing(left), values, _nothing(right)]


def _compose(left: Value, values: Value, right: Value) -> Value:
    return a.matmul(left * values.to(left.dtype).unsqueeze(-2), right)


@rule("linalg_pinv.atol_rtol_tensor")
def _pinv(context: Context, matrix: Value, atol: Value | None, rtol: Value | None, hermitian: bool) -> Value:
    if hermitian:
        left, values = matrix.call("eigh", True).elements()
        right = adjoint(left)
    else:
        left, values, right = _svd(context, matrix)
    absolute = context.cast(atol or 0, values.dtype)
    default = a.where(absolute > 0, 0, absolute.full(torch.finfo(values.dtype).eps * max(matrix.shape[-2:])))
    cutoff = a.maximum(a.largest(abs(values), [-1]) * (rtol.to(values.dtype) if rtol else default), absolute)
    inverses = a.where(abs(values) > cutoff.unsqueeze(-1), 1 / values, 0)
    return _compose(adjoint(right), inverses, adjoint(left))


@rule("linalg_polar")
def _polar(context: Context, matrix: Value) -> list[Value]:
    left, values, right = _svd(context, matrix)
    return [a.matmul(left, right), _compose(adjoint(right), values, right)]


@rule("linalg_matrix_sqrth")
def _square_root(_: Context, matrix: Value) -> Value:
    vectors, values = matrix.call("eigh", True).elements()
    return _compose(vectors, a.sqrt(a.maximum(values, 0)), adjoint(vectors))


@rule("linalg_matrix_exp")
def _exponential(_: Context, matrix: Value) -> Value:
    """Taylor's series for the matrix over a power of two, and then as many squarings."""
    matrix = a.widen(matrix)
    norm = a.largest(a.total(abs(matrix), [-2], keep=True), [-1], keep=True)
    halvings = a.where(norm < math.inf, a.maximum(apply("ceil", apply("log2", a.maximum(norm, 0))), 0), 0)
    scaled = matrix * a.where(norm < math.inf, apply("exp2", -halvings), math.nan).to(matrix.dtype)

    def add_term(series: Value, number: Value, scaled: Value) -> list[Value]:
        return [(scaled + a.matmul(scaled, series)) / number.to(series.dtype), number - 1]

    def square(power: Value, left: Value) -> list[Value]:
        return [a.where(left > 0, a.matmul(power, power), power), left - 1]

    terms = norm.full(18 if norm.dtype == torch.float64 else 11, [])
    series = a.loop(lambda series, number, scaled: number > 0, add_term, scaled.full(0), terms, scaled)[0]
    return a.loop(lambda power, left: left > 0, square, series + identity(series), halvings)[0]
