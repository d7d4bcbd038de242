"""Random numbers that take more than a formula."""

import math

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Value, apply
from tensord._torch.lowering.rules.random import bits, normal, uniform
from tensord._torch.lowering.rules.reductions import arg_extreme
from tensord._torch.lowering.rules.sorting import search, sort
from tensord._torch.lowering.table import Context, rule

rule("randperm.default randperm.generator")(lambda context, count: sort(bits(context, [count]), 0)[1])


@rule("multinomial")
def _multinomial(context: Context, weights: Value, count: int, replaces: bool) -> Value:
    is_valid = a.all_of((weights >= 0) & (weights < math.inf), [-1]) & a.any_of(weights > 0, [-1])
    context.refuse(~is_valid, RuntimeError, "the probabilities must be finite, not negative, and not all zero")
    weights = weights.to(torch.float64)
    if replaces or count == 1:
        sums = a.cumsum(weights, -1)
        drawn = uniform(context, (*weights.shape[:-1], count), sums.dtype) * sums.slice(-1, -1, None)
        # Sums that were rounded in blocks could give an event of weight 0 a sliver.
        return search(a.scan(a.where(weights > 0, sums, 0), -math.inf, a.maximum, -1), drawn * (1 - 2**-40), True)
    waits = -a.log1p(-uniform(context, weights.shape, weights.dtype))
    return a.where(weights > 0, weights / waits, 0).call("topk", count, True).elements()[1]


@rule("rrelu_with_noise_functional")
def _rrelu(
    context: Context, x: Value, noise: Value, low: float, high: float, is_training: bool, _: None
) -> list[Value]:
    x = a.widen(x)
    slopes = a.where(
        x <= 0, low + (high - low) * (uniform(context, x.shape, x.dtype) if is_training else x.full(0.5)), 1
    )
    return [x * slopes, slopes if is_training else noise]


def _first_accepted(candidates: Value, is_accepted: Value) -> Value:
    """Rejection without a loop. There are enough candidates that all fail less than once in a billion times."""
    return a.take_along(candidates, -1, arg_extreme(is_accepted, -1, is_max=True).unsqueeze(-1)).squeeze(-1)


@rule("_standard_gamma")
def _gamma(context: Context, shape: Value, _: None) -> Value:
    """By the method of Marsaglia and Tsang."""
    dtype, shape, size = shape.dtype, shape.to(torch.float64), (*shape.shape, 8)
    is_small = shape < 1
    d = (a.where(is_small, shape + 1, shape) - 1 / 3).unsqueeze(-1)
    x = normal(context, size, d.dtype)
    root = 1 + x * a.rsqrt(9 * d)
    v = root * root * root
    drawn = _first_accepted(d * v, a.log(uniform(context, size, d.dtype)) < 0.5 * x * x + d * (1 - v + a.log(v)))
    boost = a.where(is_small, (1 - uniform(context, shape.shape, d.dtype)) ** (1 / shape), 1)
    return a.maximum(drawn * boost, torch.finfo(dtype).tiny)


@rule("_sample_dirichlet")
def _dirichlet(context: Context, shape: Value, _: None) -> Value:
    drawn, limits = _gamma(context, shape.to(torch.float64), None), torch.finfo(shape.dtype)
    return a.clamp(drawn / a.total(drawn, [-1], keep=True), limits.tiny, 1 - limits.eps / 2)


@rule("poisson")
def _poisson(context: Context, rate: Value, _: None) -> Value:
    """By inversion for a rate under 10, and else by Hoermann's transformed rejection."""
    context.refuse(~(rate >= 0), RuntimeError, "a rate is negative")
    rate, size = rate.to(torch.float64).unsqueeze(-1), (*rate.shape, 16)

    def log_chance(count: Value) -> Value:
        return a.where(count > 0, count * a.log(rate), 0) - rate - apply("lgamma", count + 1)

    sums = a.cumsum(a.exp(log_chance(rate.builder.iota([48], dtype=rate.dtype))), -1)
    few = a.total((sums <= uniform(context, rate.shape, rate.dtype)).to(rate.dtype), [-1])
    u, v = uniform(context, size, rate.dtype) - 0.5, uniform(context, size, rate.dtype)
    b, margin = 0.931 + 2.53 * a.sqrt(rate), 0.5 - abs(u)
    slope = 0.02483 * b - 0.059
    count = a.floor((2 * slope / margin + b) * u + rate + 0.43)
    height = v * (1.1239 + 1.1328 / (b - 3.4)) / (slope / (margin * margin) + b)
    return a.where(
        rate.squeeze(-1) < 10, few, _first_accepted(count, (count >= 0) & (a.log(height) <= log_chance(count)))
    )
