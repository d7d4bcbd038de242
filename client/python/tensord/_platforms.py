"""Runs what was written or exported for other platforms. JAX would look only for the name of this one."""

import dataclasses
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from jax._src.compute_on import compute_on_p
from jax._src.core import Primitive
from jax._src.export import _export
from jax._src.interpreters import mlir
from jax._src.lax import parallel
from jax._src.lax.control_flow import conditionals

from tensord._library import PLATFORM

# In order of preference. Code for a GPU or a TPU is more likely to hold kernels that only those can run.
_STAND_INS = ("cpu", "cuda", "rocm", "tpu")

Branches = Sequence[tuple[str, ...] | None]  # The platforms of each. None is the default.


def _stand_in(platforms: Sequence[str]) -> str | None:
    return None if PLATFORM in platforms else next((name for name in _STAND_INS if name in platforms), None)


def _join_branch(branches: Branches | None) -> Branches | None:
    if branches is None or None in branches:
        return branches
    chosen = _stand_in([name for names in branches for name in names or ()])
    return tuple((*names, PLATFORM) if names and chosen in names else names for names in branches)


def _join_export(exported: Any) -> Any:
    chosen = _stand_in(exported.platforms)
    platforms = tuple(PLATFORM if name == chosen else name for name in exported.platforms)
    return dataclasses.replace(exported, platforms=platforms)


def _rewrite_parameter(primitive: Primitive, name: str, rewrite: Callable[[Any], Any]) -> None:
    entry = mlir._lowerings[primitive]

    def lower(ctx: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
        if name in parameters:
            parameters[name] = rewrite(parameters[name])
        return entry.rule(ctx, *operands, **parameters)

    mlir._platform_specific_lowerings[PLATFORM][primitive] = dataclasses.replace(entry, rule=lower)


def _compute_on_device() -> None:
    """What `compute_on` marks for the host runs on the device like the rest, so it must not get the rules of `cpu`."""
    is_ours = ContextVar("is_ours", default=False)
    entry, platforms_elsewhere = mlir._lowerings[compute_on_p], mlir._platforms_for_eqn_ctx

    def lower(ctx: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
        token = is_ours.set(True)
        try:
            return entry.rule(ctx, *operands, **parameters)
        finally:
            is_ours.reset(token)

    mlir._platform_specific_lowerings[PLATFORM][compute_on_p] = dataclasses.replace(entry, rule=lower)
    setattr(mlir, "_platforms_for_eqn_ctx", lambda ctx: () if is_ours.get() else platforms_elsewhere(ctx))  # noqa: B010


def register() -> None:
    _compute_on_device()
    mlir.register_lowering(parallel.pbroadcast_p, parallel._pbroadcast_lowering, PLATFORM)
    if hasattr(parallel, "pbroadcast_dynamic_p"):  # An older JAX lacks it.
        mlir.register_lowering(parallel.pbroadcast_dynamic_p, parallel._pbroadcast_dynamic_fallback_lowering, PLATFORM)
    _rewrite_parameter(conditionals.platform_index_p, "platforms", _join_branch)
    _rewrite_parameter(conditionals.cond_p, "branches_platforms", _join_branch)
    _rewrite_parameter(_export.call_exported_p, "exported", _join_export)
