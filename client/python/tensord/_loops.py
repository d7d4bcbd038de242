"""Notes the loops that may never end while a program is lowered, so that an exit knows which runs to wait for."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jax._src import core
from jax._src.export import _export
from jax._src.interpreters import mlir
from jax._src.lax import lax
from jax._src.lax.control_flow import loops
from jaxlib.mlir import ir

from tensord._library import PLATFORM, Ending

_MARK = "tensord.ending"
_ENDLESS_STEPS = 1_000_000  # So high a bound is often a way to say "for ever".


def ending_of(module: Any) -> Ending:
    attributes = module.operation.attributes
    return Ending[attributes[_MARK].value] if _MARK in attributes else Ending.CERTAIN


def _note(ctx: mlir.LoweringRuleContext, ending: Ending) -> None:
    module = ctx.module_context.module
    if ending < ending_of(module):
        module.operation.attributes[_MARK] = ir.StringAttr.get(ending.name)


def _with_constant(jaxpr: Any, result: Any, primitive: core.Primitive) -> tuple[Any, Any]:
    """The variable and the number that `primitive` makes the result from, or else None twice."""
    for equation in jaxpr.eqns:
        if equation.primitive is primitive and equation.outvars[0] is result:
            variable, constant = equation.invars
            if isinstance(constant, core.Literal) and np.asarray(constant.val).dtype.kind in "iu":
                return variable, constant.val
    return None, None


def _is_counted(*, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int, **_: Any) -> bool:
    """Whether it counts up to a constant, as the loop of a `scan` does."""
    test, body = cond_jaxpr.jaxpr, body_jaxpr.jaxpr
    counter, bound = _with_constant(test, test.outvars[0], lax.lt_p)
    for tested, before, after in zip(test.invars[cond_nconsts:], body.invars[body_nconsts:], body.outvars):
        if tested is counter:
            source, step = _with_constant(body, after, lax.add_p)
            return bool(source is before and step == 1 and bound < _ENDLESS_STEPS)
    return False


def _ending_of_loop(**parameters: Any) -> Ending:
    if _is_counted(**parameters):
        return Ending.CERTAIN
    has_effects = parameters["cond_jaxpr"].effects or parameters["body_jaxpr"].effects
    return Ending.UNKNOWN if has_effects else Ending.FEW_EFFECTS


def _watch(primitive: core.Primitive, judge: Callable[..., Ending]) -> None:
    rules = mlir._platform_specific_lowerings[PLATFORM]
    entry = rules.get(primitive) or mlir._lowerings[primitive]

    def lower(ctx: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
        _note(ctx, judge(**parameters))
        return entry.rule(ctx, *operands, **parameters)

    rules[primitive] = dataclasses.replace(entry, rule=lower)


def register() -> None:
    _watch(loops.while_p, _ending_of_loop)
    _watch(_export.call_exported_p, lambda **_: Ending.FEW_EFFECTS)  # It cannot hold a callback.
