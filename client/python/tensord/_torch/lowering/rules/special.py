"""Special functions that the server has no op for. Those here are computed in float64 from series and recurrences."""

import math
from collections.abc import Callable
from functools import partial

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Operand, Value, apply
from tensord._torch.lowering.rules.pointwise import Formula, pointwise
from tensord._torch.lowering.table import Context, rule

_ROOT_PI = math.sqrt(math.pi)
_EPSILON = 2.0**-53


def in_float64(names: str) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        @rule(names)
        def lower(context: Context, *operands: Operand) -> Value:
            arrays = [context.cast(context.cast(x), torch.float64) for x in operands]
            return formula(*[x.expand(a.broadcast_shape(*[each.shape for each in arrays])) for x in arrays])

        return formula

    return register


# ---- The error function ----


def _scaled_tail(x: Value) -> Value:
    """exp(x^2) erfc(x), for x >= 0. From 2.5 on it is Laplace's continued fraction."""
    fraction = x
    for level in range(32, 0, -1):
        fraction = x + level / 2 / fraction
    return a.where(x < 2.5, a.exp(x * x) * (1 - a.erf(x)), 1 / _ROOT_PI / fraction)


@in_float64("erfc prims::erfc")
def _erfc(x: Value) -> Value:
    return a.where(x < 2.5, 1 - a.erf(x), a.exp(-x * x) * _scaled_tail(x))


@in_float64("special_erfcx prims::erfcx")
def _erfcx(x: Value) -> Value:
    tail = _scaled_tail(abs(x))
    return a.where(x < 0, 2 * a.exp(x * x) - tail, tail)


def _inverse_erfc(tail: Value) -> Value:
    """For at most 1. Winitzki's estimate has nearly three digits, and Newton's method on the logarithm doubles them."""
    logarithm = a.log(tail * (2 - tail))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    x = a.sqrt(a.maximum(a.sqrt(middle * middle - logarithm / 0.147) - middle, 0))
    for _ in range(3):
        scaled = _scaled_tail(x)
        x = x + (a.log(scaled) - x * x - a.log(tail)) * scaled * (_ROOT_PI / 2)
    return a.where(tail.eq(0), math.inf, x)


@in_float64("erfinv prims::erf_inv")
def _erfinv(y: Value) -> Value:
    x = _inverse_erfc(1 - abs(y)) * apply("sign", y)
    return a.where(abs(y) < 0.5, x - (a.erf(x) - y) * a.exp(x * x) * (_ROOT_PI / 2), x)  # For the digits of a small y.


@in_float64("special_ndtri prims::ndtri")
def _ndtri(p: Value) -> Value:
    return _inverse_erfc(2 * a.minimum(p, 1 - p)) * a.where(p < 0.5, -math.sqrt(2), p.full(math.sqrt(2)))


# ---- The gamma function's relatives ----


@pointwise("digamma prims::digamma")
def _digamma(x: Value) -> Value:
    return a.where(x.eq(0), -1 / x, apply("digamma", x))


_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)


@in_float64("special_zeta prims::zeta")
def _zeta(s: Value, q: Value) -> Value:
    """The first terms, and then the formula of Euler and Maclaurin."""
    is_pole = s.eq(1) | ((s > 1) & (q <= 0) & q.eq(a.floor(q)))
    is_undefined = (s < 1) | ((q <= 0) & s.ne(a.floor(s)))
    start = a.where(is_pole | is_undefined, 1, q)

    def add_term(total: Value, q: Value, end: Value, s: Value) -> list[Value]:
        return [a.where(q < end, total + q**-s, total), a.where(q < end, q + 1, q)]

    total, q, *_ = a.loop(lambda _, q, end, s: q < end, add_term, s.full(0), start, a.maximum(start, 0) + 12, s)
    rest, factor = q / (s - 1) + 0.5, s / q
    for order, number in enumerate(_BERNOULLI, 1):
        rest = rest + factor * (number / math.factorial(2 * order))
        factor = factor * (s + (2 * order - 1)) * (s + 2 * order) / (q * q)
    power = q**-s
    total = a.where(power.eq(0), total, total + power * rest)
    return a.where(is_pole, math.inf, a.where(is_undefined, math.nan, total))


@rule("polygamma")
def _polygamma(context: Context, order: int, x: Value) -> Value:
    x = context.cast(x).to(torch.float64)
    if order != 1:
        return (
            _zeta(x.full(order + 1), x) * ((-1) ** (order + 1) * float(math.factorial(order))) if order else _digamma(x)
        )
    reflected, sine = _zeta(x.full(2), a.where(x < 0.5, 1 - x, x)), a.sin(math.pi * x)
    return a.where(x < 0.5, math.pi**2 / (sine * sine) - reflected, reflected)


def _gamma_series(s: Value, x: Value) -> Value:
    def add_term(total: Value, term: Value, s: Value, x: Value) -> list[Value]:
        term = term * x / (s + 1)
        return [total + term, term, s + 1]

    return a.loop(lambda total, term, s, x: term > total * _EPSILON, add_term, 1 / s, 1 / s, s, x)[0]


def _gamma_fraction(s: Value, x: Value) -> Value:
    """Legendre's continued fraction, by the method of Lentz."""

    def deepen(value: Value, upper: Value, lower: Value, level: Value, s: Value, x: Value) -> list[Value]:
        numerator, denominator = level * (s - level), x - s + (2 * level + 1)
        upper, lower = denominator + numerator / upper, 1 / (denominator + numerator * lower)
        return [value * upper * lower, upper, lower, level + 1]

    def goes_on(_: Value, upper: Value, lower: Value, *rest: Value) -> Value:
        return abs(upper * lower - 1) > 16 * _EPSILON

    first = 1 / (x - s + 1)
    return a.loop(goes_on, deepen, first, x.full(math.inf), first, x.full(1, []), s, x)[0]


def _incomplete_gamma(is_upper: bool, s: Value, x: Value) -> Value:
    is_plain = (s > 0) & (x > 0) & (s < math.inf) & (x < math.inf)
    is_low, is_high = is_plain & (x < s + 1), is_plain & (x >= s + 1)
    sums = a.where(
        is_low,
        _gamma_series(a.where(is_low, s, 1), a.where(is_low, x, 0)),
        _gamma_fraction(a.where(is_high, s, 1), a.where(is_high, x, 2)),
    )
    part = a.where(is_plain, sums * a.exp(s * a.log(x) - x - apply("lgamma", s)), 0)
    is_lower_part = a.where(is_plain, is_low, x < s)
    is_undefined = ~((s >= 0) & (x >= 0)) | (~is_plain & s.eq(x))
    return a.where(is_undefined, math.nan, a.where(is_lower_part.ne(is_upper), part, 1 - part))


in_float64("igamma prims::igamma")(partial(_incomplete_gamma, False))
in_float64("igammac prims::igammac")(partial(_incomplete_gamma, True))


# ---- Orthogonal polynomials ----

# From x, the degree k, and the polynomials of that degree and the one before, to the next.
type Recurrence = Callable[[Value, Value, Value, Value], Value]


def _recur(first: Value, following: Recurrence, x: Value, degree: Value) -> Value:
    """`first` is the polynomial of degree 1."""
    x, first, degree = (each.expand(a.broadcast_shape(x.shape, degree.shape)) for each in (x, first, degree))
    degree = degree.to(torch.int64)

    def goes_on(last: Value, _: Value, k: Value, x: Value, degree: Value) -> Value:
        return (k < degree) & last.eq(last)

    def step(last: Value, before: Value, k: Value, x: Value, degree: Value) -> list[Value]:
        return [a.where(k < degree, following(x, k.to(x.dtype), last, before), last), last, k + 1]

    last = a.loop(goes_on, step, first, x.full(1), degree.full(1, []), x, degree)[0]
    return a.where(degree < 0, 0, a.where(degree.eq(0), 1, last))


def _chebyshev(kind: str, is_shifted: bool, x: Value, degree: Value) -> Value:
    x = x + x - 1 if is_shifted else x
    first, wave, extra = {
        "t": (x, a.cos, 0),
        "u": (x + x, a.sin, 1),
        "v": (x + x - 1, a.cos, 0.5),
        "w": (x + x + 1, a.sin, 0.5),
    }[kind]
    whole = a.floor(degree).to(torch.float64)
    angle, has_closed_form = apply("acos", x.to(torch.float64)), (abs(x) < 1) & (whole > 8)
    closed = (wave((whole + extra) * angle) / wave(extra * angle)).to(x.dtype)
    recurred = _recur(first, lambda x, k, last, before: (x + x) * last - before, x, a.where(has_closed_form, 0, degree))
    return a.where(has_closed_form, closed, recurred)


for _kind in "tuvw":
    pointwise(f"special_chebyshev_polynomial_{_kind}", 2)(partial(_chebyshev, _kind, False))
    pointwise(f"special_shifted_chebyshev_polynomial_{_kind}", 2)(partial(_chebyshev, _kind, True))


def _hermite(scale: int, x: Value, degree: Value) -> Value:
    """PyTorch gives NaN for degrees at which most values overflow."""
    is_too_high = degree >= (513 if x.dtype == torch.float64 else 129)
    result = _recur(
        scale * x, lambda x, k, last, before: scale * (x * last - k * before), x, a.where(is_too_high, 0, degree)
    )
    return a.where(is_too_high, math.nan, result)


pointwise("special_hermite_polynomial_h", 2)(partial(_hermite, 2))
pointwise("special_hermite_polynomial_he", 2)(partial(_hermite, 1))


@pointwise("special_laguerre_polynomial_l", 2)
def _laguerre(x: Value, degree: Value) -> Value:
    return _recur(1 - x, lambda x, k, last, before: ((k + k + (1 - x)) * last - k * before) / (k + 1), x, degree)


@pointwise("special_legendre_polynomial_p", 2)
def _legendre(x: Value, degree: Value) -> Value:
    return _recur(x, lambda x, k, last, before: ((k + k + 1) * x * last - k * before) / (k + 1), x, degree)
