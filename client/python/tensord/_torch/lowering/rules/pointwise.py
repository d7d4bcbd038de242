"""Elementwise arithmetic, logic and activations."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch._inductor.inductor_prims  # It defines prims::fma.

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Number, Operand, Value, apply
from tensord._torch.lowering.table import Context, rule

type Formula = Callable[..., Value]


def pointwise(names: str, operands: int = 1, is_one_op: bool = False) -> Callable[[Formula], Formula]:
    """The formula gets its first arguments as arrays of the result's type, or of float32 if that is narrower.
    The server rounds a single op in just that way, so `is_one_op` saves the conversions."""

    def register(formula: Formula) -> Formula:
        @rule(names)
        def lower(context: Context, *args: Any, **kwargs: Any) -> Value:
            dtype = context.dtype
            is_plain = is_one_op and all(isinstance(x, Value) and x.dtype == dtype for x in args[:operands])
            dtype = dtype if is_plain and kwargs.get("alpha", 1) == 1 else a.wide_type(dtype)
            return formula(*[context.cast(x, dtype) for x in args[:operands]], *args[operands:], **kwargs)

        return formula

    return register


@cache
def _result_type(*kinds: Any) -> torch.dtype:
    examples = [
        torch.empty([1] * kind[0], dtype=kind[1], device="meta") if isinstance(kind, tuple) else kind()
        for kind in kinds
    ]
    return torch.result_type(*examples)


def _kind(x: Operand) -> Any:
    return (min(x.rank, 1), x.dtype) if isinstance(x, Value) else type(x)


def promote(context: Context, x: Operand, y: Operand) -> tuple[Value, Value]:
    dtype = _result_type(_kind(x), _kind(y))
    return context.cast(x, dtype), context.cast(y, dtype)


for _name, _op in {
    "acos": "acos",
    "acosh": "acosh",
    "asin": "asin",
    "asinh": "asinh",
    "atanh": "atanh",
    "cbrt": "cbrt",
    "cos": "cosine",
    "cosh": "cosh",
    "erf": "erf",
    "exp": "exponential",
    "exp2": "exp2",
    "expm1": "exponential-minus-one",
    "lgamma": "lgamma",
    "log": "log",
    "log1p": "log-plus-one",
    "log2": "log2",
    "neg": "negate",
    "_neg_view": "negate",
    "bitwise_not": "not",
    "rsqrt": "rsqrt",
    "sigmoid": "logistic",
    "sin": "sine",
    "sinh": "sinh",
    "sqrt": "sqrt",
    "tan": "tan",
    "tanh": "tanh",
}.items():
    pointwise(f"{_name} prims::{_name}", is_one_op=True)(partial(apply, _op))

for _name, _op in {
    "atan2": "atan2",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "maximum": "maximum",
    "minimum": "minimum",
    "mul": "multiply",
}.items():
    pointwise(f"{_name} prims::{_name}", 2, is_one_op=True)(partial(apply, _op))

pointwise("div.Tensor div.Scalar true_divide prims::div", 2, is_one_op=True)(operator.truediv)
pointwise("bitwise_left_shift __lshift__ prims::shift_left", 2)(operator.lshift)
pointwise("reciprocal prims::reciprocal", is_one_op=True)(lambda x: 1 / x)
pointwise("log10 prims::log10")(lambda x: a.log(x) * math.log10(math.e))
pointwise("prims::fma", 3)(lambda x, y, z: x * y + z)
pointwise("_conj _conj_physical conj_physical prims::conj prims::conj_physical", is_one_op=True)(a.conj)


def _scaled(x: Value, factor: Operand) -> Value:
    return x * factor.to(x.dtype) if isinstance(factor, Value) else x if factor == 1 else x * factor


@pointwise("add prims::add", 2, is_one_op=True)
def _add(x: Value, y: Value, alpha: Number = 1) -> Value:
    return x + _scaled(y, alpha)


@pointwise("sub prims::sub", 2, is_one_op=True)
def _sub(x: Value, y: Value, alpha: Number = 1) -> Value:
    return x - _scaled(y, alpha)


@pointwise("addcmul", 3)
def _addcmul(x: Value, y: Value, z: Value, value: Number) -> Value:
    return x + _scaled(y, value) * z


@pointwise("addcdiv", 3)
def _addcdiv(x: Value, y: Value, z: Value, value: Number) -> Value:
    return x + _scaled(y, value) / z


@pointwise("lerp", 3)
def _lerp(start: Value, end: Value, weight: Value) -> Value:
    is_small = abs(weight) < 0.5
    return a.where(is_small, start, end) + a.where(is_small, weight, weight - 1) * (end - start)


@pointwise("bitwise_right_shift __rshift__ prims::shift_right_arithmetic", 2)
def _shift_right(x: Value, y: Value) -> Value:
    return apply("shift-right-arithmetic", x, y) if x.dtype.is_signed else x >> y


@pointwise("atan prims::atan")
def _atan(x: Value) -> Value:
    if not x.dtype.is_complex:
        return apply("atan2", x, 1)
    turned = apply("atanh", apply("complex", -apply("imag", x), a.real(x)))
    return apply("complex", apply("imag", turned), -a.real(turned))


@rule("abs prims::abs")
def _abs(_: Context, x: Value) -> Value:
    return abs(x)


@pointwise("sign prims::sign")
def _sign(x: Value) -> Value:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@pointwise("hypot prims::hypot", 2)
def _hypot(x: Value, y: Value) -> Value:
    return abs(apply("complex", x, y))


@pointwise("fmax prims::fmax", 2)
def _fmax(x: Value, y: Value) -> Value:
    return a.where((x > y) | a.is_nan(y), x, y)


@pointwise("fmin prims::fmin", 2)
def _fmin(x: Value, y: Value) -> Value:
    return a.where((x < y) | a.is_nan(y), x, y)


def _bound(context: Context, bound: Operand) -> Value:
    """A number beyond the range of an integer type must not wrap around."""
    if isinstance(bound, int | float) and not a.is_inexact(context.dtype):
        bound = min(max(bound, int(a.lowest(context.dtype).real)), int(a.highest(context.dtype).real))
    return context.cast(bound)


@rule("clamp clamp_min hardtanh")
def _clamp(context: Context, x: Value, low: Operand | None, high: Operand | None = None) -> Value:
    x = context.cast(x)
    x = x if low is None else a.maximum(x, _bound(context, low))
    return x if high is None else a.minimum(x, _bound(context, high))


rule("clamp_max")(lambda context, x, high: _clamp(context, x, None, high))


def power(x: Value, exponent: Operand) -> Value:
    if isinstance(exponent, Value) or exponent not in (0, 1, 2, 3, 0.5, -0.5, -1, -2):
        return x**exponent
    if exponent in (0.5, -0.5):
        return a.sqrt(x) if exponent == 0.5 else a.rsqrt(x)
    product = math.prod([x] * (int(abs(exponent)) - 1), start=x) if exponent else x.full(1)
    return 1 / product if exponent.real < 0 else product


@rule("pow prims::pow")
def _pow(context: Context, x: Operand, y: Operand) -> Value:
    dtype = torch.int64 if context.dtype == torch.bool else a.wide_type(context.dtype)
    return power(context.cast(x, dtype), y.to(dtype) if isinstance(y, Value) else y)


# ---- Rounding and division ----


def truncate(x: Value) -> Value:
    return a.where(x < 0, apply("ceil", x), a.floor(x))


for _names, _formula in {
    "ceil prims::ceil": partial(apply, "ceil"),
    "floor prims::floor": a.floor,
    "round.default prims::round": partial(apply, "round-nearest-even"),
    "trunc prims::trunc": truncate,
}.items():
    pointwise(_names, is_one_op=True)(lambda x, formula=_formula: formula(x) if x.dtype.is_floating_point else x)


pointwise("frac")(lambda x: x - truncate(x))


@pointwise("round.decimals")
def _round_decimals(x: Value, decimals: int) -> Value:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return apply("round-nearest-even", x / scale) * scale
    return apply("round-nearest-even", x * scale) / scale


def _division_operands(context: Context, x: Operand, y: Operand) -> tuple[Value, Value]:
    dividend, divisor = (context.cast(each, a.wide_type(context.dtype)) for each in (x, y))
    if not a.is_inexact(divisor.dtype) and dividend.size:
        context.refuse(divisor.eq(0) if isinstance(y, Value) else y == 0, RuntimeError, "ZeroDivisionError")
    return dividend, divisor


def _is_below_quotient(rest: Value, divisor: Value) -> Value:
    """Whether rounding down gives less than rounding toward zero."""
    return rest.ne(0) & (rest < 0).ne(divisor < 0)


@rule("fmod prims::fmod")
def _fmod(context: Context, x: Operand, y: Operand) -> Value:
    dividend, divisor = _division_operands(context, x, y)
    return dividend % divisor


@rule("remainder prims::remainder")
def _remainder(context: Context, x: Operand, y: Operand) -> Value:
    dividend, divisor = _division_operands(context, x, y)
    rest = dividend % divisor
    return a.where(_is_below_quotient(rest, divisor), rest + divisor, rest)


@rule("div.Tensor_mode div.Scalar_mode floor_divide")
def _divide(context: Context, x: Operand, y: Operand, rounding_mode: str | None = "floor") -> Value:
    dividend, divisor = _division_operands(context, x, y)
    quotient, is_float = dividend / divisor, divisor.dtype.is_floating_point
    if rounding_mode != "floor":
        return truncate(quotient.to(context.dtype)) if rounding_mode and is_float else quotient
    rest = dividend % divisor
    step = _is_below_quotient(rest, divisor).to(divisor.dtype)
    if not is_float:
        return quotient - step
    whole = apply("round-nearest-even", (dividend - rest) / divisor - step)
    return a.where(divisor.eq(0), quotient, a.where(whole.eq(0), quotient * 0, whole))


# ---- Comparisons and logic ----


def _comparison(compare: Formula, context: Context, x: Operand, y: Operand) -> Value:
    return compare(*promote(context, x, y))


def _logical(formula: Formula, _: Context, *operands: Value) -> Value:
    return formula(*[x.to(torch.bool) for x in operands])


for _name in ("lt", "le", "gt", "ge"):
    rule(f"{_name} prims::{_name}")(partial(_comparison, getattr(operator, _name)))
rule("eq prims::eq")(partial(_comparison, Value.eq))
rule("ne prims::ne")(partial(_comparison, Value.ne))
rule("logical_and")(partial(_logical, operator.and_))
rule("logical_or")(partial(_logical, operator.or_))
rule("logical_xor")(partial(_logical, operator.xor))
rule("logical_not")(partial(_logical, operator.invert))
rule("isnan")(lambda _, x: a.is_nan(x))


@rule("prims::isfinite")
def _is_finite(_: Context, x: Value) -> Value:
    return (x - x).eq(0) if a.is_inexact(x.dtype) else x.builder.full(x.shape, True, torch.bool)


@rule("where.self prims::where")
def _where(context: Context, condition: Value, x: Operand, y: Operand) -> Value:
    return a.where(context.cast(condition, torch.bool), context.cast(x), context.cast(y))


@rule("masked_fill")
def _masked_fill(context: Context, x: Value, mask: Value, value: Operand) -> Value:
    return a.where(mask, context.cast(value), x)


# ---- Complex numbers ----

rule("complex")(lambda _, x, y: apply("complex", x, y))
rule("prims::real")(lambda _, x: a.real(x))
rule("prims::imag")(lambda _, x: apply("imag", x))
rule("polar")(lambda _, size, angle: apply("complex", size * a.cos(angle), size * a.sin(angle)))


@rule("angle")
def _angle(context: Context, x: Value) -> Value:
    if x.dtype.is_complex:
        return apply("atan2", apply("imag", x), a.real(x))
    x = context.cast(x)
    return a.where(a.is_nan(x), x, a.where(x < 0, math.pi, x.full(0)))


# ---- Activations ----

_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715

pointwise("relu", is_one_op=True)(lambda x: a.maximum(x, 0))
pointwise("silu")(lambda x: x * a.sigmoid(x))
pointwise("threshold_backward", 2, is_one_op=True)(lambda gradient, x, limit: a.where(x <= limit, 0, gradient))
pointwise("sigmoid_backward", 2)(lambda gradient, y: gradient * a.conj((1 - y) * y))
pointwise("tanh_backward", 2)(lambda gradient, y: gradient * a.conj(1 - y * y))


def _gelu_argument(x: Value) -> Value:
    return _GELU_SCALE * (x + _GELU_CUBIC * (x * x * x))


@pointwise("gelu")
def _gelu(x: Value, approximate: str) -> Value:
    return 0.5 * x * (1 + (a.tanh(_gelu_argument(x)) if approximate == "tanh" else a.erf(x * math.sqrt(0.5))))


@pointwise("gelu_backward", 2)
def _gelu_backward(gradient: Value, x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        step = a.tanh(_gelu_argument(x))
        slope = (1 - step * step) * (_GELU_SCALE + 3 * _GELU_SCALE * _GELU_CUBIC * (x * x))
    else:
        step, slope = a.erf(x * math.sqrt(0.5)), a.exp(-0.5 * (x * x)) * _GELU_SCALE
    return gradient * (0.5 * (1 + step + x * slope))


@pointwise("silu_backward", 2)
def _silu_backward(gradient: Value, x: Value) -> Value:
    step = a.sigmoid(x)
    return gradient * step * (1 + x * (1 - step))


@pointwise("hardshrink_backward", 2)
def _hardshrink_backward(gradient: Value, x: Value, limit: float) -> Value:
    return a.where(abs(x) <= limit, 0, gradient)
