"""The rules for the decompositions and solves that run on the server."""

from typing import Any

from jax._src.interpreters import mlir
from jax._src.lax import linalg
from jax._src.tpu.linalg import eigh  # noqa: F401  (It registers the rule that is borrowed below.)

from tensord import _tridiagonal

Context = mlir.LoweringRuleContext


def _lower_eigh(ctx: Context, operand: Any, *, algorithm: Any, **parameters: Any) -> Any:
    """The TPU's rule refuses a request for QR iteration. Its default gives the same results."""
    algorithm = None if algorithm == linalg.EighImplementation.QR else algorithm
    rule = mlir._platform_specific_lowerings["tpu"][linalg.eigh_p].rule
    return rule(ctx, operand, algorithm=algorithm, **parameters)


def register(platform: str) -> None:
    mlir.register_lowering(linalg.lu_p, mlir._platform_specific_lowerings["tpu"][linalg.lu_p].rule, platform)
    mlir.register_lowering(linalg.eigh_p, _lower_eigh, platform)
    mlir.register_lowering(
        linalg.tridiagonal_solve_p, mlir.lower_fun(_tridiagonal.solve, multiple_results=False), platform
    )
