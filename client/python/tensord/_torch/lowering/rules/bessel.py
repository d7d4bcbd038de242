"""Bessel functions of the orders 0 and 1, and Airy's. Small arguments get a power series, and large ones Hankel's.

The formulas are in chapters 9 and 10 of NIST's Digital Library of Mathematical Functions.
"""

import math
from functools import partial
from itertools import accumulate

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Value, apply
from tensord._torch.lowering.rules.special import in_float64

_EULER = 0.5772156649015329
_OSCILLATING_LIMIT = 12.5  # Here both series lose the same, about 1e-11.


def _power_series(order: int, x: Value, sign: int, terms: int, is_second_kind: bool = False) -> Value:
    """With the sign -1 it is J, and with 1 it is I. The second kinds need the terms weighted by the digamma function."""
    digamma = list(accumulate((1 / k for k in range(1, terms + 1)), initial=-_EULER))
    weights = [digamma[k] + digamma[k + order] if is_second_kind else 1 for k in range(terms)]
    coefficients = [weights[k] / (math.factorial(k) * math.factorial(k + order)) for k in range(terms)]
    series = a.polynomial(x * x * (sign / 4), coefficients)
    return series * x / 2 if order else series


def _hankel_coefficients(order: float) -> list[float]:
    return list(
        accumulate(range(1, 24), lambda last, k: last * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k), initial=1.0)
    )


def _oscillating(order: float, x: Value) -> tuple[Value, Value]:
    """J and Y of a large x."""
    coefficients, inverse_square = _hankel_coefficients(order), -1 / (x * x)
    p, q = a.polynomial(inverse_square, coefficients[::2]), a.polynomial(inverse_square, coefficients[1::2]) / x
    shift, amplitude = (order / 2 + 0.25) * math.pi, a.sqrt(2 / math.pi / x)
    cosine = a.cos(x) * math.cos(shift) + a.sin(x) * math.sin(shift)
    sine = a.sin(x) * math.cos(shift) - a.cos(x) * math.sin(shift)
    return amplitude * (p * cosine - q * sine), amplitude * (p * sine + q * cosine)


def _with_parity(order: int, x: Value, of_size: Value) -> Value:
    return a.where(x < 0, -of_size, of_size) if order else of_size


def _j(order: int, x: Value) -> Value:
    far = _with_parity(order, x, _oscillating(order, abs(x))[0])
    return a.where(abs(x) < _OSCILLATING_LIMIT, _power_series(order, x, -1, 32), far)


def _y(order: int, x: Value) -> Value:
    near = 2 * a.log(x / 2) * _power_series(order, x, -1, 32) - _power_series(order, x, -1, 32, is_second_kind=True)
    near = (near - 2 / x if order else near) / math.pi
    return a.where(x.eq(0), -math.inf, a.where(x < _OSCILLATING_LIMIT, near, _oscillating(order, x)[1]))


def _i(order: int, is_scaled: bool, x: Value) -> Value:
    size, near = abs(x), _power_series(order, x, 1, 40)
    far = _with_parity(order, x, a.polynomial(-1 / size, _hankel_coefficients(order)) * a.rsqrt(2 * math.pi * size))
    return a.where(size < 18, near * a.exp(-size), far) if is_scaled else a.where(size < 18, near, far * a.exp(size))


def _scaled_k(order: float, x: Value) -> Value:
    """exp(x) K(x) for x of about 2 or more, by the trapezoid rule for an integral over a Gaussian."""
    step, x = 0.25, x.unsqueeze(-1)
    nodes = (x.builder.iota([26], dtype=x.dtype) + 0.5) * step
    squares = nodes * nodes
    growth = 1 + squares / x
    growth = growth**order if order in (0, 1) else apply("cosh", order * apply("acosh", growth))
    return a.total(a.exp(-squares) * growth * a.rsqrt(2 * x + squares), [-1]) * (2 * step)


def _k(order: int, is_scaled: bool, x: Value) -> Value:
    near = _power_series(order, x, 1, 14, is_second_kind=True) / 2 - a.log(x / 2) * _power_series(order, x, 1, 14)
    near, far = a.where(x.eq(0), math.inf, 1 / x - near if order else near), _scaled_k(order, x)
    return a.where(x < 2, near * a.exp(x), far) if is_scaled else a.where(x < 2, near, far * a.exp(-x))


for _order in (0, 1):
    in_float64(f"special_bessel_j{_order} prims::bessel_j{_order}")(partial(_j, _order))
    in_float64(f"special_bessel_y{_order}")(partial(_y, _order))
    in_float64(f"i{_order} special_i{_order} special_modified_bessel_i{_order} prims::bessel_i{_order}")(
        partial(_i, _order, False)
    )
    in_float64(f"special_i{_order}e prims::bessel_i{_order}e")(partial(_i, _order, True))
    in_float64(f"special_modified_bessel_k{_order}")(partial(_k, _order, False))
    in_float64(f"special_scaled_modified_bessel_k{_order}")(partial(_k, _order, True))


@in_float64("special_spherical_bessel_j0 prims::spherical_bessel_j0")
def _spherical_j0(x: Value) -> Value:
    return a.where(x.eq(0), 1, a.where(abs(x).eq(math.inf), 0, a.sin(x) / x))


@in_float64("special_airy_ai")
def _airy(x: Value) -> Value:
    def series(first: float, shift: int) -> Value:
        terms = accumulate(range(1, 30), lambda last, k: last / (3 * k * (3 * k + shift)), initial=first)
        return a.polynomial(x * x * x, list(terms))

    near = series(3 ** (-2 / 3) / math.gamma(2 / 3), -1) - x * series(3 ** (-1 / 3) / math.gamma(1 / 3), 1)
    root = a.sqrt(abs(x))
    phase = abs(x) * root * (2 / 3)
    j, y = _oscillating(1 / 3, phase)
    falling = root * _scaled_k(1 / 3, phase) * a.exp(-phase) / (math.pi * math.sqrt(3))
    return a.where(x > 2.1, falling, a.where(x > -7, near, root / 2 * (j - y / math.sqrt(3))))
