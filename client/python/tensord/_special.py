"""lgamma and digamma as single ops. JAX's formulas for them are hundreds of ops long, and slow to compile."""

from functools import partial
from typing import Any

from jax import lax
from jax._src.core import Primitive
from jax._src.interpreters import mlir


def _lower(primitive: Primitive, ctx: mlir.LoweringRuleContext, x: Any) -> Any:
    """A GPU keeps the formulas, which are more accurate beside the roots than its ops."""
    backend: Any = ctx.module_context.backend  # An export has none.
    has_only_cpus = backend is not None and all(device.device_kind != "cuda" for device in backend.devices())
    rules = mlir._platform_specific_lowerings["cpu"] if has_only_cpus else mlir._lowerings
    return rules[primitive].rule(ctx, x)


def register(platform: str) -> None:
    for primitive in (lax.lgamma_p, lax.digamma_p):
        if primitive in mlir._platform_specific_lowerings["cpu"]:
            mlir.register_lowering(primitive, partial(_lower, primitive), platform)
