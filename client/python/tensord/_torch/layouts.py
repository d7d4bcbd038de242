"""How a tensor's elements lie in an array. The server has only row-major arrays, and a tensor is a view of one."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import torch

from tensord._torch.lowering import Spec


class View(NamedTuple):
    base: Spec
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: Any  # An int, or in a graph a node.


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first to the last, with those in the gaps."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides)) if all(shape) else 0


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...] | None:
    """The axes, slowest first. None if the elements overlap or have gaps between them."""

    def is_dense(order: Sequence[int]) -> bool:
        dense = row_major([shape[axis] for axis in order])
        return all(shape[axis] == 1 or strides[axis] == stride for axis, stride in zip(order, dense))

    axes = range(len(shape))
    if not all(shape) or is_dense(axes):
        return tuple(axes)
    order = sorted(axes, key=lambda axis: -strides[axis])
    return tuple(order) if is_dense(order) else None


@lru_cache(4096)
def tight_view(dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]) -> View:
    """The view of an array that holds just the tensor's span."""
    order = memory_order(shape, strides)
    dims = (span(shape, strides),) if order is None else tuple(shape[axis] for axis in order)
    return View(Spec(dims, dtype), dtype, tuple(shape), strides, 0)


def byte_count(spec: Spec) -> int:
    return prod(spec.shape) * int(spec.dtype.itemsize)
