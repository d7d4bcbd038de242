"""The rules for the decompositions and solves that run on the server, and the scaling of those that do not."""

from functools import partial
from typing import Any, cast

import numpy as np
from jax._src.core import ShapedArray
from jax._src.interpreters import mlir
from jax._src.lax import linalg
from jax._src.tpu.linalg import eigh, svd  # noqa: F401  (They register the rules that are borrowed below.)

from tensord import _svd, _tridiagonal
from tensord._scaling import lower_scaled

Context = mlir.LoweringRuleContext

# Up to this many rows, the TPU's rule for `eigh` is one custom call, which scales for itself. Beyond it, rotations
# become slower than JAX's rules, which iterate on whole matrices.
MOST_JACOBI_ROWS = 256


def _suits_jacobi(ctx: Context) -> bool:
    matrix: Any = ctx.avals_in[0]
    return all(isinstance(size, int) for size in matrix.shape) and 0 < min(matrix.shape[-2:]) <= MOST_JACOBI_ROWS


def _suits_cusolver(ctx: Context, subset_by_index: Any) -> bool:
    """A GPU leaves a large `Eigh` to cuSOLVER. An export has no backend, as it may run on any device."""
    backend, matrix = ctx.module_context.backend, cast(Any, ctx.avals_in[0])
    if backend is None or subset_by_index is not None or not all(isinstance(size, int) for size in matrix.shape):
        return False
    return min(matrix.shape[-2:]) > MOST_JACOBI_ROWS and all(each.device_kind == "cuda" for each in backend.devices())


def _svd_from_eigh(ctx: Context, operand: Any, *, compute_uv: bool, **_: Any) -> Any:
    """The server makes this call from QR and an `Eigh` of twice the size."""
    matrix: Any = ctx.avals_in[0]
    values, *factors = ctx.avals_out
    unwanted = ShapedArray((), matrix.dtype)
    results = [matrix, values, *(factors or [unwanted, unwanted]), ShapedArray(matrix.shape[:-2], np.int32)]
    types = [mlir.aval_to_ir_type(ctx.module_context, aval) for aval in results]
    call = mlir.custom_call("cusolver_gesvd_ffi", result_types=types, operands=[operand])
    return list(call.results)[1 : 4 if compute_uv else 2]


def _lower_eigh(ctx: Context, operand: Any, *, algorithm: Any, **parameters: Any) -> Any:
    """The TPU's rule refuses a request for QR iteration. Its default gives the same results."""
    algorithm = None if algorithm == linalg.EighImplementation.QR else algorithm
    rule = mlir._platform_specific_lowerings["tpu"][linalg.eigh_p].rule
    if _suits_cusolver(ctx, parameters["subset_by_index"]):
        algorithm, parameters["sort_eigenvalues"] = linalg.EighImplementation.JACOBI, True
    elif not _suits_jacobi(ctx):
        rule = partial(lower_scaled, linalg.eigh_p, rule)
    return rule(ctx, operand, algorithm=algorithm, **parameters)


def _lower_svd(ctx: Context, operand: Any, **parameters: Any) -> Any:
    """The size picks the algorithm. JAX's rule would refuse a request for any but its own."""
    is_whole = parameters["subset_by_index"] is None
    rule = _svd.lower if is_whole and _suits_jacobi(ctx) else mlir._lowerings[linalg.svd_p].rule
    if _suits_cusolver(ctx, parameters["subset_by_index"]):
        rule = _svd_from_eigh
    return lower_scaled(linalg.svd_p, rule, ctx, operand, **parameters | {"algorithm": None})


def register(platform: str) -> None:
    """The callbacks to LAPACK must be there already. JAX's CPU backend runs them with subnormals flushed to zero."""
    rules = mlir._platform_specific_lowerings
    for primitive in (linalg.eig_p, linalg.geqp3_p, linalg.hessenberg_p, linalg.schur_p, linalg.tridiagonal_p):
        scaled = partial(lower_scaled, primitive, rules[platform][primitive].rule)
        mlir.register_lowering(primitive, scaled, platform, cacheable=False)
    mlir.register_lowering(linalg.lu_p, rules["tpu"][linalg.lu_p].rule, platform)
    mlir.register_lowering(linalg.eigh_p, _lower_eigh, platform)
    mlir.register_lowering(linalg.svd_p, _lower_svd, platform)
    mlir.register_lowering(
        linalg.tridiagonal_solve_p, mlir.lower_fun(_tridiagonal.solve, multiple_results=False), platform
    )
