"""LU and Cholesky, and the solves, inverses and determinants that come from them. Pivots count from 1."""

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering import library as c
from tensord._torch.lowering.builder import Value
from tensord._torch.lowering.rules.views import diagonal, triangle
from tensord._torch.lowering.table import Context, Unsupported, decomposition, rule

_PLAIN, _TRANSPOSED, _ADJOINT = 1, 2, 3


def adjoint(x: Value) -> Value:
    return a.conj(x).move(-1, -2)


def identity(like: Value) -> Value:
    return like.iota(-2).eq(like.iota(-1)).to(like.dtype)


def _with_one_batch(*matrices: Value) -> list[Value]:
    batch = a.broadcast_shape(*[each.shape[:-2] for each in matrices])
    return [each.expand(batch + each.shape[-2:]) for each in matrices]


def solve_triangle(
    matrix: Value, b: Value, is_lower: bool, is_unit: bool = False, how: int = _PLAIN, is_left: bool = True
) -> Value:
    matrix, b = _with_one_batch(matrix, b)
    return matrix.call("triangular_solve", b.op, c.SolveOptions(is_left, is_lower, is_unit, how))


@rule("linalg_solve_triangular")
def _solve_triangular(_: Context, matrix: Value, b: Value, upper: bool, left: bool, unitriangular: bool) -> Value:
    return solve_triangle(matrix, b, not upper, unitriangular, is_left=left)


@rule("triangular_solve")
def _triangular_solve(_: Context, b: Value, matrix: Value, upper: bool, transposes: bool, is_unit: bool) -> list[Value]:
    matrix, b = _with_one_batch(matrix, b)
    return [solve_triangle(matrix, b, not upper, is_unit, _TRANSPOSED if transposes else _PLAIN), matrix]


@rule("_linalg_check_errors")
def _check_errors(context: Context, info: Value, name: str, is_matrix: bool) -> None:
    fault = "is not positive-definite" if "cholesky" in name else "is singular"
    context.refuse(info.ne(0), torch.linalg.LinAlgError, f"{name}: the input matrix {fault}")


def _checked(context: Context, info: Value, check_errors: bool) -> Value:
    if check_errors:
        _check_errors(context, info, str(context.node.target), True)
    return info


# ---- LU ----


def _factor(matrix: Value, pivots: bool = True) -> list[Value]:
    """Both factors, the pivots, and the order of the rows."""
    if not pivots:
        raise Unsupported("LU without pivoting")
    factors, swaps, order = matrix.call("lu").elements()
    return [factors, swaps + 1, order]


def _first_zero(factors: Value) -> Value:
    entries = diagonal(factors)
    first = a.smallest(a.where(entries.eq(0), entries.iota(-1) + 1, a.highest(torch.int64)), [-1])
    return a.where(first > entries.shape[-1], 0, first)


def _row_order(context: Context, pivots: Value, rows: int) -> Value:
    context.refuse((pivots < 1) | (pivots > rows), RuntimeError, "a pivot is out of range")

    def swap(order: Value, row: Value, pivots: Value) -> list[Value]:
        other = a.take(pivots, -1, row).unsqueeze(-1) - 1
        here, there = a.take(order, -1, row).unsqueeze(-1), a.take_along(order, -1, other)
        places = order.iota(-1, torch.int32)
        return [a.where(places.eq(row), there, a.where(places.eq(other), here, order)), row + 1]

    order = pivots.builder.iota([*pivots.shape[:-1], rows], pivots.rank - 1, torch.int32)
    return a.loop(lambda order, row, pivots: row < pivots.shape[-1], swap, order, pivots.full(0, []), pivots)[0]


def _lu_solve(factors: Value, order: Value, b: Value, is_left: bool = True, is_adjoint: bool = False) -> Value:
    if not is_left:
        return adjoint(_lu_solve(factors, order, adjoint(b), True, not is_adjoint))
    factors, b = _with_one_batch(factors, b)
    rows = order.unsqueeze(-1).expand(b.shape)
    if is_adjoint:
        x = solve_triangle(factors, solve_triangle(factors, b, False, False, _ADJOINT), True, True, _ADJOINT)
        return a.scatter_along(x.full(0), -2, rows, x)
    return solve_triangle(factors, solve_triangle(factors, a.take_along(b, -2, rows), True, True), False)


def _unpack(factors: Value, order: Value | None) -> list[Value]:
    count = min(factors.shape[-2:])
    lower, upper = factors.slice(-1, 0, count), factors.slice(-2, 0, count)
    permutation = order.unsqueeze(-2).eq(order.iota(-1, order.dtype).unsqueeze(-1)) if order else factors.full(0, [0])
    return [permutation, triangle(lower, True, -1) + identity(lower), triangle(upper, False)]


@rule("linalg_lu_factor_ex")
def _lu_factor(context: Context, matrix: Value, pivot: bool, check_errors: bool) -> list[Value]:
    factors, pivots, _ = _factor(matrix, pivot)
    return [factors, pivots, _checked(context, _first_zero(factors), check_errors)]


rule("linalg_lu")(lambda _, matrix, pivot: _unpack(*_factor(matrix, pivot)[::2]))


@rule("lu_unpack")
def _lu_unpack(context: Context, factors: Value, pivots: Value, with_data: bool, with_pivots: bool) -> list[Value]:
    permutation, *parts = _unpack(factors, _row_order(context, pivots, factors.shape[-2]) if with_pivots else None)
    return [permutation, *[each if with_data else each.full(0, [0]) for each in parts]]


@rule("linalg_lu_solve")
def _solve_factored(context: Context, factors: Value, pivots: Value, b: Value, left: bool, adjoint: bool) -> Value:
    return _lu_solve(factors, _row_order(context, pivots, factors.shape[-1]), b, left, adjoint)


def _is_vector(matrix: Value, b: Value) -> bool:
    return b.rank == 1 or b.shape == matrix.shape[:-1]


@rule("_linalg_solve_ex")
def _solve(context: Context, matrix: Value, b: Value, left: bool, check_errors: bool) -> list[Value]:
    factors, pivots, order = _factor(matrix)
    x = (
        _lu_solve(factors, order, b.unsqueeze(-1), left).squeeze(-1)
        if _is_vector(matrix, b)
        else _lu_solve(factors, order, b, left)
    )
    return [x, factors, pivots, _checked(context, _first_zero(factors), check_errors)]


@rule("linalg_inv_ex")
def _inverse(context: Context, matrix: Value, check_errors: bool) -> list[Value]:
    factors, _, order = _factor(matrix)
    return [_lu_solve(factors, order, identity(matrix)), _checked(context, _first_zero(factors), check_errors)]


def _factors_of_determinant(matrix: torch.Tensor) -> list[torch.Tensor]:
    """Those, and the LU and the pivots. PyTorch's gradient expects the LU of the transpose of a contiguous matrix."""
    is_turned = matrix.is_contiguous() and not matrix.is_complex()
    factors, pivots, _ = torch.linalg.lu_factor_ex(matrix.mT if is_turned else matrix)
    entries, unswapped = factors.diagonal(0, -2, -1), torch.arange(1, matrix.shape[-1] + 1, device=matrix.device)
    return [torch.where(pivots == unswapped, entries, -entries), factors, pivots]


@decomposition("_linalg_det")
def _determinant(matrix: torch.Tensor) -> tuple[torch.Tensor, ...]:
    entries, *lu = _factors_of_determinant(matrix)
    return entries.prod(-1), *lu


@decomposition("_linalg_slogdet")
def _log_determinant(matrix: torch.Tensor) -> tuple[torch.Tensor, ...]:
    entries, *lu = _factors_of_determinant(matrix)
    return entries.sgn().prod(-1), entries.abs().log().sum(-1), *lu


# ---- Cholesky ----


def _has_failed(factor: Value) -> Value:
    return a.any_of(~(a.real(diagonal(factor)) > 0), [-1])


def _failing_order(matrix: Value, has_failed: Value, is_lower: bool) -> Value:
    """That of the first leading minor that is not positive definite, by bisection. No step runs if there is none."""

    def halve(good: Value, bad: Value, matrix: Value) -> list[Value]:
        middle = (good + bad) / 2
        is_in_minor = a.maximum(matrix.iota(-2), matrix.iota(-1)) < middle.unsqueeze(-1).unsqueeze(-1)
        fails = _has_failed(a.where(is_in_minor, matrix, identity(matrix)).call("cholesky", is_lower))
        return [a.where(fails, good, middle), a.where(fails, middle, bad)]

    bad = has_failed.to(torch.int64) * matrix.shape[-1]
    return a.loop(lambda good, bad, _: bad - good > 1, halve, bad.full(0), bad, matrix)[1]


@rule("linalg_cholesky_ex")
def _cholesky(context: Context, matrix: Value, upper: bool, check_errors: bool) -> list[Value]:
    factor = matrix.call("cholesky", not upper)
    return [factor, _checked(context, _failing_order(matrix, _has_failed(factor), not upper), check_errors)]


@rule("cholesky_solve _cholesky_solve_helper")
def _cholesky_solve(_: Context, b: Value, factor: Value, upper: bool) -> Value:
    for how in (_ADJOINT, _PLAIN) if upper else (_PLAIN, _ADJOINT):
        b = solve_triangle(factor, b, not upper, how=how)
    return b


@rule("cholesky_inverse")
def _cholesky_inverse(context: Context, factor: Value, upper: bool) -> Value:
    _check_errors(context, _first_zero(factor), "the inverse", True)
    return _cholesky_solve(context, identity(factor), factor, upper)
