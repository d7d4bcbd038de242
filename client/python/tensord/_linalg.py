"""The rules for decompositions and solves."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jax import lax
from jax._src.core import Primitive, ShapedArray, min_dim
from jax._src.export import _export
from jax._src.interpreters import mlir
from jax._src.lax import linalg

from tensord._scaling import lower_scaled

Context = mlir.LoweringRuleContext
Rule = Callable[..., Any]

# Only the server's `cpu` device has these. For the others they are callbacks.
CALLED_BACK = (linalg.eig_p, linalg.geqp3_p, linalg.hessenberg_p, linalg.schur_p, linalg.tridiagonal_p)
# The server will keep these, so JAX may export them.
OWN_TARGETS = ("JacobiEigh", "JacobiSvd", "PerturbedTridiagonalSolve", "Svd", "TridiagonalSolve")


def _call(ctx: Context, target: str, operands: Sequence[Any], avals: Sequence[Any], config: str = "") -> list[Any]:
    """The server infers the shapes of the results again."""
    types = [mlir.aval_to_ir_type(ctx.module_context, aval) for aval in avals]
    is_static = all(isinstance(size, int) for aval in avals for size in aval.shape)
    shapes = None if is_static else [mlir.eval_dynamic_shape_as_tensor(ctx, aval.shape) for aval in avals]
    call = mlir.custom_call(target, result_types=types, operands=operands, backend_config=config, result_shapes=shapes)
    return list(call.results)


def _take_subset(ctx: Context, results: Sequence[Any], avals: Sequence[Any], subset: Any, axes: Sequence[int]) -> Any:
    if subset is None:
        return results

    def take(*arrays: Any) -> list[Any]:
        return [lax.slice_in_dim(x, subset[0], subset[1], axis=axis) for x, axis in zip(arrays, axes)]

    return mlir.lower_fun(take)(ctx.replace(avals_in=avals), *results)


def _lower_lu(ctx: Context, operand: Any) -> Any:
    return _call(ctx, "LuDecomposition", [operand], ctx.avals_out)


def _lower_eigh(ctx: Context, operand: Any, *, lower: bool, subset_by_index: Any, algorithm: Any, **_: Any) -> Any:
    (matrix, values) = ctx.avals_in[0], ctx.avals_out[1]
    assert isinstance(matrix, ShapedArray) and isinstance(values, ShapedArray)
    avals = [ShapedArray(matrix.shape, matrix.dtype), ShapedArray(matrix.shape[:-1], values.dtype)]
    target = "JacobiEigh" if algorithm == linalg.EighImplementation.JACOBI else "Eigh"
    results = _call(ctx, target, [operand], avals, f"{lower:d},1,100,1e-6")
    return _take_subset(ctx, results, avals, subset_by_index, (-1, -1))


def _lower_svd(ctx: Context, operand: Any, *, subset_by_index: Any, algorithm: Any = None, **options: Any) -> Any:
    """Factors that are not wanted are empty."""
    (matrix, values) = ctx.avals_in[0], ctx.avals_out[0]
    assert isinstance(matrix, ShapedArray) and isinstance(values, ShapedArray)
    *batch, m, n = matrix.shape
    k = min_dim(m, n)
    columns, rows = (0, 0) if not options["compute_uv"] else (m, n) if options["full_matrices"] else (k, k)
    avals = [ShapedArray((*batch, k), values.dtype)]
    avals += [ShapedArray((*batch, *sizes), matrix.dtype) for sizes in ((m, columns), (rows, n))]
    target = "JacobiSvd" if algorithm == linalg.SvdAlgorithm.JACOBI else "Svd"
    count = len(ctx.avals_out)
    subset = None if subset_by_index == (0, k) else subset_by_index
    return _take_subset(ctx, _call(ctx, target, [operand], avals)[:count], avals[:count], subset, (-1, -1, -2))


def _lower_tridiagonal_solve(ctx: Context, *operands: Any, perturb_singular: bool) -> Any:
    return _call(ctx, "PerturbedTridiagonalSolve" if perturb_singular else "TridiagonalSolve", operands, ctx.avals_out)


def _by_device(
    primitive: Primitive, elsewhere: Rule, exports_call_lapack: bool, ctx: Context, *arguments: Any, **parameters: Any
) -> Any:
    """JAX's rule for its own CPU calls LAPACK by name. An export has no backend, as it may run on any device."""
    backend = ctx.module_context.backend
    has_lapack = all(each.device_kind == "cpu" for each in backend.devices()) if backend else exports_call_lapack
    rule = mlir._platform_specific_lowerings["cpu"][primitive].rule if has_lapack else elsewhere
    return rule(ctx, *arguments, **parameters)


def register(platform: str, call_back: Rule) -> None:
    """`call_back` runs a primitive on JAX's CPU backend, which flushes subnormals to zero."""
    _export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.update(OWN_TARGETS)
    for primitive in CALLED_BACK:
        scaled = partial(lower_scaled, primitive, partial(call_back, primitive))
        mlir.register_lowering(primitive, partial(_by_device, primitive, scaled, True), platform, cacheable=False)
    ormqr = partial(_by_device, linalg.ormqr_p, mlir._lowerings[linalg.ormqr_p].rule, False)
    mlir.register_lowering(linalg.ormqr_p, ormqr, platform)
    mlir.register_lowering(linalg.tridiagonal_solve_p, _lower_tridiagonal_solve, platform)
    mlir.register_lowering(linalg.lu_p, _lower_lu, platform)
    mlir.register_lowering(linalg.eigh_p, _lower_eigh, platform)
    mlir.register_lowering(linalg.svd_p, _lower_svd, platform)
