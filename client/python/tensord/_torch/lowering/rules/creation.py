"""New arrays, copies, and questions about sizes."""

import math
from typing import Any

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Number, Operand, Value
from tensord._torch.lowering.table import Context, rule

# Values have no memory, so a copy is its original, and only the type can change.
rule(
    "_to_copy clone alias alias_copy detach detach_copy lift lift_fresh lift_fresh_copy _lazy_clone prims::clone "
    "prims::convert_element_type prims::view_of prims::device_put prims::copy_strided"
)(lambda _, x, *args, **kwargs: x)


def _full(context: Context, shape: Dims, value: Operand) -> Value:
    return context.cast(value).expand(shape)


rule("copy")(lambda context, x, source, _: _full(context, x.shape, source))
rule("full prims::full")(lambda context, shape, value, **_: _full(context, shape, value))
rule("full_like fill prims::full_like prims::fill")(lambda context, x, value, **_: _full(context, x.shape, value))
rule("new_full")(lambda context, _, shape, value: _full(context, shape, value))
rule("scalar_tensor prims::scalar_tensor")(lambda context, value: _full(context, (), value))
rule("zeros empty empty_strided empty_permuted _efficientzerotensor prims::empty_strided prims::empty_permuted")(
    lambda context, shape, *args, **kwargs: _full(context, shape, 0)
)
rule("zeros_like empty_like zero")(lambda context, x: _full(context, x.shape, 0))
rule("new_zeros new_empty new_empty_strided")(lambda context, _, shape, *strides: _full(context, shape, 0))
rule("ones")(lambda context, shape, **_: _full(context, shape, 1))
rule("ones_like")(lambda context, x: _full(context, x.shape, 1))
rule("new_ones")(lambda context, _, shape: _full(context, shape, 1))


@rule("prims::iota")
def _progression(context: Context, length: int, start: Number, step: Number, **_: Any) -> Value:
    is_whole = isinstance(start, int) and isinstance(step, int)
    dtype = torch.float64 if a.is_inexact(context.dtype) and not is_whole else torch.int64
    numbers = context.builder.iota([length], dtype=dtype)
    numbers = numbers if step == 1 else numbers * step
    return numbers if start == 0 else numbers + start


@rule("arange.start arange.start_step")
def _arange(context: Context, start: float, end: float, step: float = 1) -> Value:
    if all(isinstance(each, int) for each in (start, end, step)):
        return _progression(context, len(range(int(start), int(end), int(step))), start, step)
    return _progression(context, math.ceil((end - start) / step), start, step)


rule("arange.default")(lambda context, end: _arange(context, 0, end))

rule("sym_size.int")(lambda _, x, dim: x.shape[dim])
rule("sym_numel")(lambda _, x: x.size)
rule("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size")(lambda *args, **kwargs: None)
rule("_is_all_true")(lambda _, x: a.all_of(x))
rule("_is_any_true")(lambda _, x: a.any_of(x))


@rule("_assert_scalar")
def _assert_scalar(context: Context, condition: bool, message: str) -> None:
    context.refuse(not condition, RuntimeError, message)


@rule("_assert_async")
def _assert_async(context: Context, condition: Value, message: str = "the tensor is zero") -> None:
    context.refuse(condition.eq(0), RuntimeError, message)
