"""Random numbers.

A run has one stream of SplitMix64, which starts at its seed. Any element of that is a few integer ops on its place,
so the compiler fuses it into whatever reads it, and a mask for dropout needs no array of bits.
"""

import math

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Operand, Value, apply
from tensord._torch.lowering.table import Context, rule

_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def _mixed(x: Value) -> Value:
    for shift, factor in _ROUNDS:
        x = (x ^ (x >> shift)) * factor
    return x ^ (x >> 31)


def bits(context: Context, shape: Dims) -> Value:
    count = math.prod(shape)
    seed, first = context.draw(count)
    state = _mixed(seed) + (first + 1) * _GAMMA
    return _mixed(context.builder.iota([count], dtype=torch.uint64).reshape(shape) * _GAMMA + state)


def uniform(context: Context, shape: Dims, dtype: torch.dtype) -> Value:
    """In [0, 1), with as many bits as the type holds."""
    if dtype.is_complex:
        return apply("complex", *[uniform(context, shape, dtype.to_real()) for _ in range(2)])
    digits = 1 - int(math.log2(torch.finfo(dtype).eps))
    whole = (bits(context, shape) >> (64 - digits)).to(torch.int64 if digits > 31 else torch.int32)
    return whole.to(a.wide_type(dtype)) * 2.0**-digits


def normal(context: Context, shape: Dims, dtype: torch.dtype) -> Value:
    """By the method of Box and Muller."""
    part = a.wide_type(dtype.to_real())
    radius, angle = -a.log1p(-uniform(context, shape, part)), 2 * math.pi * uniform(context, shape, part)
    if dtype.is_complex:
        return apply("complex", a.sqrt(radius) * a.cos(angle), a.sqrt(radius) * a.sin(angle))
    return a.sqrt(2 * radius) * a.cos(angle)


rule("rand.default rand.generator")(lambda context, shape: uniform(context, shape, context.dtype))
rule("rand_like")(lambda context, x: uniform(context, x.shape, context.dtype))
rule("randn.default randn.generator")(lambda context, shape: normal(context, shape, context.dtype))
rule("randn_like")(lambda context, x: normal(context, x.shape, context.dtype))


@rule("prims::uniform")
def _uniform(context: Context, shape: Dims, low: float, high: float, **_: object) -> Value:
    context.refuse(low > high, RuntimeError, f"the range from {low} to {high} is empty")
    start = complex(low, low) if context.dtype.is_complex else low
    result = context.cast(uniform(context, shape, context.dtype) * (high - low) + start)
    return result if context.dtype.is_complex else a.where(result >= high, low, result)  # It may have rounded up.


rule("uniform")(lambda context, x, low, high: _uniform(context, x.shape, low, high))


@rule("prims::normal")
def _normal(context: Context, shape: Dims, mean: Operand, std: Operand, **_: object) -> Value:
    context.refuse(std < 0 if isinstance(std, Value) else std.real < 0, RuntimeError, "std must not be negative")
    standard = normal(context, shape, context.dtype)
    if context.dtype.is_complex and isinstance(mean, int | float):
        mean = complex(mean, mean)  # As PyTorch does.
    return standard * context.cast(std, standard.dtype) + context.cast(mean, standard.dtype)


rule("normal_functional")(lambda context, x, mean, std: _normal(context, x.shape, mean, std))
rule("normal.float_float")(lambda context, mean, std, shape: _normal(context, shape, mean, std))


@rule("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def _normal_like(context: Context, mean: Operand, std: Operand) -> Value:
    return _normal(context, a.broadcast_shape(*[x.shape for x in (mean, std) if isinstance(x, Value)]), mean, std)


def _is_drawn(context: Context, shape: Dims, probability: float) -> Value:
    context.refuse(not 0 <= probability <= 1, RuntimeError, f"{probability} is no probability")
    return bits(context, shape) >> 1 < int(probability * 2**63)


@rule("bernoulli")
def _bernoulli(context: Context, x: Value, probability: Value | float | None = None) -> Value:
    given = x if probability is None else probability
    if not isinstance(given, Value):
        return _is_drawn(context, x.shape, given)
    context.refuse(~((given >= 0) & (given <= 1)), RuntimeError, "a probability is not between 0 and 1")
    return uniform(context, x.shape, a.wide_type(given.dtype)) < a.widen(given)


@rule("native_dropout")
def _dropout(context: Context, x: Value, probability: float, is_training: bool | None) -> list[Value]:
    if is_training is False:
        return [x, x.builder.full(x.shape, True, torch.bool)]
    is_kept = _is_drawn(context, x.shape, 1 - probability)
    return [_dropout_backward(context, x, is_kept, 0 if probability == 1 else 1 / (1 - probability)), is_kept]


@rule("native_dropout_backward")
def _dropout_backward(_: Context, x: Value, is_kept: Value, scale: float) -> Value:
    x = a.widen(x)
    return x * a.where(is_kept, scale, x.full(0, []))


def integers(context: Context, shape: Dims, low: int, high: int) -> Value:
    context.refuse(low >= high, RuntimeError, f"the range from {low} to {high} is empty")
    drawn = bits(context, shape)
    return (drawn if high - low == 2**64 else apply("mulhi", drawn, high - low)).to(torch.int64) + low


rule("randint.default randint.generator")(lambda context, high, shape: integers(context, shape, 0, high))
rule("randint.low randint.low_generator")(lambda context, low, high, shape: integers(context, shape, low, high))
rule("randint_like.default randint_like.generator")(lambda context, x, high: integers(context, x.shape, 0, high))
rule("randint_like.low_dtype randint_like.low_generator_dtype")(
    lambda context, x, low, high: integers(context, x.shape, low, high)
)


@rule("random.default random.from")
def _random(context: Context, x: Value, low: int = 0, high: int | None = None) -> Value:
    if high is None:
        high = 1 + int(2 / torch.finfo(x.dtype).eps if x.dtype.is_floating_point else a.highest(x.dtype).real)
    return integers(context, x.shape, low, high)


rule("random.to")(lambda context, x, high: integers(context, x.shape, 0, high))
