"""Ops on lists of tensors: the foreach ops, the fused optimizers, and the scaling of gradients."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Operand, Value
from tensord._torch.lowering.rules import creation, pointwise, products, special  # noqa: F401  For their rules.
from tensord._torch.lowering.rules.distances import norm
from tensord._torch.lowering.rules.pointwise import power
from tensord._torch.lowering.table import RULES, Context, Rule, overloads, rule

type Arrays = Sequence[Value]


def _for_each(single: Rule, context: Context, *args: Any, **kwargs: Any) -> list[Value]:
    results = []
    for index, example in enumerate(context.example):
        context.example = example
        results.append(single(context, *[x[index] if isinstance(x, list | tuple) else x for x in args], **kwargs))
    return results


def _rule_of(name: str) -> Rule:
    return next(RULES[op] for op in overloads(name) if op in RULES)


_LIKE_SINGLE_OPS = (
    "abs acos add asin atan ceil clamp_max clamp_min clone copy cos cosh div.Tensor erf erfc exp expm1 floor frac lerp "
    "lgamma log log10 log1p log2 maximum minimum mm mul neg pow reciprocal round.default rsqrt sigmoid sign sin sinh "
    "sqrt sub tan tanh trunc zero"
)
for _name in _LIKE_SINGLE_OPS.split():
    rule(f"_foreach_{_name.partition('.')[0]}")(partial(_for_each, _rule_of(_name)))
rule("_foreach_max")(partial(_for_each, lambda _, x: a.largest(x)))


def _with_factors(single: Rule, context: Context, x: Arrays, y: Arrays, z: Arrays, factors: Any) -> list[Value]:
    if isinstance(factors, Value) and factors.rank:
        factors = [factors.select(0, index) for index in range(len(x))]
    return _for_each(single, context, x, y, z, factors)


for _name in ("addcmul", "addcdiv"):
    rule(f"_foreach_{_name}")(partial(_with_factors, _rule_of(_name)))


def _norm(takes_root: bool, context: Context, x: Value, order: float, dtype: torch.dtype) -> Value:
    sizes = abs(a.widen(x.to(dtype or x.dtype)))
    return norm(sizes, order) if takes_root else a.total(power(sizes, order))


rule("_foreach_norm")(partial(_for_each, partial(_norm, True)))
rule("_foreach_powsum")(partial(_for_each, partial(_norm, False)))


# ---- Optimizers. Each step takes and gives one tensor's parameter, gradient and state. ----


def _fused(step: Rule, context: Context, *lists: Arrays, **options: Any) -> list[list[Value]]:
    """A list that the options do not need is empty. Nothing changes if the gradients were found not to be finite."""
    scale, found_inf, maximizes = (options.pop(name) for name in ("grad_scale", "found_inf", "maximize"))
    results: list[list[Value]] = [[] for _ in context.example]
    for index, parameter in enumerate(lists[0]):
        dtype = a.wide_type(parameter.dtype)
        x, gradient, *state = (each[index].to(dtype) if each else None for each in lists)
        assert gradient
        gradient = gradient / scale.to(dtype) if scale else gradient
        given = {
            name: each.to(dtype).reshape([]) if isinstance(each, Value) else each for name, each in options.items()
        }
        x, *state = step(x, -gradient if maximizes else gradient, *state, **given)
        for result, old, new in zip(results, lists, (x, gradient, *state)):
            if old and new:
                new = new.to(old[index].dtype)
                result.append(a.where(found_inf.reshape([]).eq(1), old[index], new) if found_inf else new)
    return results


def _adam(
    is_decoupled: bool,
    x: Value,
    gradient: Value,
    mean: Value,
    square: Value,
    peak: Value | None,
    count: Value,
    lr: Operand,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
) -> list[Value | None]:
    if weight_decay:
        x, gradient = (x - x * lr * weight_decay, gradient) if is_decoupled else (x, gradient + x * weight_decay)
    mean, square = mean + (gradient - mean) * (1 - beta1), square * beta2 + gradient * gradient * (1 - beta2)
    peak = a.maximum(peak, square) if peak and amsgrad else peak
    first, second = (
        (1 - count.to(torch.float64).full(beta) ** count.to(torch.float64)).to(x.dtype) for beta in (beta1, beta2)
    )
    spread = a.sqrt(peak if peak and amsgrad else square) / a.sqrt(second) + eps
    return [x - mean * (lr / first) / spread, mean, square, peak]


def _sgd(
    x: Value,
    gradient: Value,
    velocity: Value | None,
    weight_decay: float,
    momentum: float,
    lr: Operand,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
) -> list[Value | None]:
    gradient = gradient + x * weight_decay if weight_decay else gradient
    if velocity:
        velocity = gradient if is_first_step else velocity * momentum + gradient * (1 - dampening)
        gradient = gradient + velocity * momentum if nesterov else velocity
    return [x - gradient * lr, velocity]


def _adagrad(
    x: Value,
    gradient: Value,
    squares: Value,
    count: Value,
    lr: Operand,
    lr_decay: float,
    weight_decay: float,
    eps: float,
) -> list[Value]:
    gradient = gradient + x * weight_decay if weight_decay else gradient
    squares = squares + gradient * gradient
    return [x - gradient * (lr / (1 + (count - 1) * lr_decay)) / (a.sqrt(squares) + eps), squares, count]


rule("_fused_adam")(partial(_fused, partial(_adam, False)))
rule("_fused_adamw")(partial(_fused, partial(_adam, True)))
rule("_fused_sgd")(partial(_fused, _sgd))
rule("_fused_adagrad")(partial(_fused, _adagrad))


# ---- torch.amp.GradScaler ----


@rule("_amp_foreach_non_finite_check_and_unscale")
def _unscale(_: Context, gradients: Arrays, found_inf: Value, factor: Value) -> list[Any]:
    for gradient in gradients:
        found_inf = a.where(a.all_of(abs(gradient) < math.inf), found_inf, 1)
    return [[a.widen(each) * factor.reshape([]).to(a.wide_type(each.dtype)) for each in gradients], found_inf]


@rule("_amp_update_scale")
def _update_scale(
    _: Context, scale: Value, successes: Value, found_inf: Value, growth: float, backoff: float, interval: int
) -> list[Value]:
    has_failed, is_due = found_inf.reshape([]).ne(0), (successes + 1).eq(interval)
    grown = a.where(is_due.reshape([]) & (scale * growth < math.inf), scale * growth, scale)
    return [a.where(has_failed, scale * backoff, grown), a.where(has_failed | is_due, 0, successes + 1)]
