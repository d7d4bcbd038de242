"""Ops on the bits of floats, and on the divisors of integers."""

import math
import operator

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Value
from tensord._torch.lowering.rules.pointwise import pointwise
from tensord._torch.lowering.table import Context, rule

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _bits(x: Value) -> Value:
    return x.bitcast(_INTEGERS[x.dtype.itemsize])


@rule("signbit prims::signbit")
def _signbit(_: Context, x: Value) -> Value:
    return (_bits(x) if x.dtype.is_floating_point else x) < 0


@rule("nextafter prims::nextafter")
def _nextafter(context: Context, x: Value, target: Value) -> Value:
    x, target = context.cast(x), context.cast(target)
    bits = _bits(x)
    least = (_bits(target) & a.lowest(bits.dtype)) | 1
    moved = a.where(x.eq(0), least, a.where((target > x).eq(x > 0), bits + 1, bits - 1)).bitcast(x.dtype)
    return a.where(a.is_nan(x) | a.is_nan(target), math.nan, a.where(x.eq(target), target, moved))


@rule("frexp.Tensor prims::frexp")
def _frexp(_: Context, x: Value) -> list[Value]:
    x = x.to(torch.float64)
    is_subnormal = abs(x) < 2.0**-1022
    bits = _bits(a.where(is_subnormal, x * 2.0**64, x))
    exponent = ((bits >> 52) & 0x7FF) - a.where(is_subnormal, 1022 + 64, bits.full(1022))
    fraction = ((bits & ~(0x7FF << 52)) | (1022 << 52)).bitcast(torch.float64)
    is_plain = x.ne(0) & (abs(x) < math.inf)
    return [a.where(is_plain, fraction, x), a.where(is_plain, exponent, 0)]


@pointwise("gcd prims::gcd", 2)
def _gcd(x: Value, y: Value) -> Value:
    def step(x: Value, y: Value) -> list[Value]:
        return [a.where(y.eq(0), x, y), a.where(y.eq(0), 0, x % y)]

    shape = a.broadcast_shape(x.shape, y.shape)
    return a.loop(lambda x, y: y.ne(0), step, abs(x).expand(shape), abs(y).expand(shape))[0]


@rule("hash_tensor")
def _hash(_: Context, x: Value, dims: Dims, keepdim: bool, mode: int) -> Value:
    wide = x.to(torch.float64 if x.dtype.is_floating_point else torch.int64)
    return a.reduce(wide.bitcast(torch.uint64), 0, operator.xor, dims or None, keepdim)
