"""A program under construction, and its arrays. The C library infers every shape."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partialmethod
from typing import Any, NamedTuple

import torch

from tensord._torch.lowering import library as c

type Number = bool | int | float | complex
type Operand = Value | Number
type Dims = Sequence[int]

EQ, NE, LT, LE, GT, GE = range(6)


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


def ops(values: Sequence[Value]) -> c.Ops:
    return c.Ops(len(values), (ctypes.c_void_p * len(values))(*[value.op for value in values]))


class Builder:
    """One computation: the program's own, or a subroutine."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
        self.library = c.library()
        self._scalars: dict[tuple[str, torch.dtype], Value] = {}
        self._subroutines: dict[tuple[Any, ...], int] = {}

    def add(self, name: str, *arguments: Any) -> Value:
        """Calls td_op_NAME. Raises tensord.Error if the op is refused."""
        op = getattr(self.library, "td_op_" + name)(*arguments)
        shape = self.library.td_op_shape(op)
        if not shape.type:
            self.code(op)
        if shape.type == c.TUPLE:
            return Value(self, op, (shape.tuple_size,), None)
        return Value(self, op, tuple(shape.dims[: shape.rank]), c.DTYPES[shape.type])

    def code(self, root: int) -> bytes:
        data, size = ctypes.c_void_p(), ctypes.c_size_t()
        self.library.td_builder_program(root, data, size)
        return ctypes.string_at(data, size.value)

    def parameter(self, number: int, spec: Spec) -> Value:
        return self.add("parameter", self.handle, number, c.shape(*spec))

    def _literal(self, address: int, spec: Spec) -> Value:
        return self.add("constant", self.handle, c.Literal(c.shape(*spec), (ctypes.c_void_p * 1)(address)))

    def constant(self, tensor: torch.Tensor) -> Value:
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return self._literal(dense.data_ptr(), Spec(tuple(dense.shape), dense.dtype))

    def scalar(self, number: Number, dtype: torch.dtype) -> Value:
        key = (repr(number), dtype)  # As 0.0 equals -0.0.
        if key not in self._scalars:
            self._scalars[key] = self._new_scalar(number, dtype)
        return self._scalars[key]

    def _new_scalar(self, number: Number, dtype: torch.dtype) -> Value:
        if dtype.is_complex:
            parts = (self.scalar(part, dtype.to_real()) for part in (number.real, number.imag))
            return apply("complex", *parts)
        if dtype.is_floating_point or dtype == torch.bool:
            return self.add("scalar", self.handle, c.TYPES[dtype], bool(number) if dtype == torch.bool else number.real)
        wrapped = ctypes.c_int64(int(number.real))  # A narrower type takes the low bytes.
        return self._literal(ctypes.addressof(wrapped), Spec((), dtype))

    def full(self, shape: Dims, number: Number, dtype: torch.dtype) -> Value:
        return self.scalar(number, dtype).expand(shape)

    def iota(self, shape: Dims, dim: int = 0, dtype: torch.dtype = torch.int64) -> Value:
        return self.add("iota", self.handle, c.shape(shape, dtype), dim)

    def tuple(self, values: Sequence[Value]) -> Value:
        return self.add("tuple", self.handle, ops(values))

    def parameters_like(self, operand: Value) -> list[Value]:
        """The elements of the one parameter, which is a tuple."""
        return self.add("parameter", self.handle, 0, self.library.td_op_shape(operand.op)).elements()

    def nested(self) -> Builder:
        return Builder(self.library.td_builder_nested(self.handle, b"subroutine"))

    def finish(self, root: Value | Sequence[Value]) -> int:
        return int(self.library.td_builder_finish((root if isinstance(root, Value) else self.tuple(root)).op))

    def subroutine(self, function: Callable[..., Value | Sequence[Value]], dtypes: Iterable[torch.dtype]) -> int:
        """Of scalars."""
        key = (function, *dtypes)
        if key not in self._subroutines:
            nested = self.nested()
            parameters = [nested.parameter(number, Spec((), dtype)) for number, dtype in enumerate(key[1:])]
            self._subroutines[key] = nested.finish(function(*parameters))
        return self._subroutines[key]


def _aligned(operands: Sequence[Operand]) -> list[Value]:
    """Numbers take the type of the last array. Shapes are aligned at their ends, as in NumPy."""
    arrays = [each for each in operands if isinstance(each, Value)]
    last, rank = arrays[-1], max(len(each.shape) for each in arrays)
    return [
        last.builder.scalar(each, last.dtype)
        if not isinstance(each, Value)
        else each.expand((1,) * (rank - each.rank) + each.shape)
        if 0 < each.rank < rank
        else each
        for each in operands
    ]


def apply(name: str, *operands: Operand) -> Value:
    """An elementwise op, by its name in HLO text."""
    values = _aligned(operands)
    return values[0].builder.add("elementwise", name.encode(), ops(values))


def compare(x: Operand, y: Operand, direction: int, total_order: bool = False) -> Value:
    first, second = _aligned((x, y))
    return first.builder.add("compare", first.op, second.op, direction, total_order)


class Value:
    """An array, or a tuple whose `shape` holds its length. Methods that would change nothing add no op."""

    __slots__ = ("builder", "dtype", "op", "permuted", "reshaped", "shape")

    def __init__(self, builder: Builder, op: int, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self.builder, self.op, self.shape, self.dtype = builder, op, shape, dtype
        # What this is a view of. PyTorch folds and turns the operands of its products, and a dot needs neither.
        self.reshaped: Value | None = None
        self.permuted: tuple[Value, tuple[int, ...]] | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    def dim(self, dim: int) -> int:
        """A negative one counts from the end. PyTorch lets a scalar have the dimensions 0 and -1."""
        return dim % max(self.rank, 1)

    def call(self, name: str, *arguments: Any) -> Value:
        return self.builder.add(name, self.op, *arguments)

    def elements(self) -> list[Value]:
        """Of a tuple. An array is its own only element."""
        return [self] if self.dtype else [self.call("get_tuple_element", index) for index in range(self.shape[0])]

    def full(self, number: Number, shape: Dims | None = None) -> Value:
        return self.builder.full(self.shape if shape is None else shape, number, self.dtype)

    def iota(self, dim: int, dtype: torch.dtype = torch.int64) -> Value:
        return self.builder.iota(self.shape, self.dim(dim), dtype)

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.ne(0)
        if self.dtype.is_complex and not dtype.is_complex:
            return apply("real", self).to(dtype)
        if self.dtype.is_floating_point and dtype in (torch.uint8, torch.int8, torch.int16, torch.uint16):
            return self.to(torch.int64).to(dtype)  # PyTorch wraps around, and XLA saturates.
        return self.call("convert", c.TYPES[dtype])

    def bitcast(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.call("bitcast_convert", c.TYPES[dtype])

    def reshape(self, shape: Dims) -> Value:
        source = self.reshaped or self
        if source.shape == tuple(shape):
            return source
        if self.shape == tuple(shape):
            return self
        result = source.call("reshape", c.ints(shape))
        result.reshaped = source
        return result

    def permute(self, order: Dims) -> Value:
        source, before = self.permuted or (self, tuple(range(self.rank)))
        whole = tuple(before[dim] for dim in order)
        if whole == tuple(range(self.rank)):
            return source
        result = source.call("transpose", c.ints(whole))
        result.permuted = (source, whole)
        return result

    def move(self, source: int, target: int) -> Value:
        order = list(range(self.rank))
        order.insert(self.dim(target), order.pop(source))
        return self.permute(order)

    def broadcast(self, shape: Dims, dims: Dims) -> Value:
        """Dimension i becomes `dims[i]`."""
        return self if tuple(shape) == self.shape else self.call("broadcast_in_dim", c.ints(shape), c.ints(dims))

    def expand(self, shape: Dims) -> Value:
        return self.broadcast(shape, range(len(shape) - self.rank, len(shape)))

    def unsqueeze(self, dim: int) -> Value:
        dim %= self.rank + 1
        return self.reshape((*self.shape[:dim], 1, *self.shape[dim:]))

    def squeeze(self, *dims: int) -> Value:
        dropped = {self.dim(dim) for dim in dims}
        return self.reshape([size for dim, size in enumerate(self.shape) if dim not in dropped or size != 1])

    def flatten(self) -> Value:
        return self.reshape([self.size])

    def flip(self, dims: Dims) -> Value:
        return self.call("reverse", c.ints([self.dim(dim) for dim in dims])) if dims and self.rank else self

    def slice(self, dim: int, start: int | None, stop: int | None, step: int = 1) -> Value:
        """Python's rules hold for the bounds."""
        starts, limits, steps = [0] * self.rank, list(self.shape), [1] * self.rank
        starts[dim], stop, steps[dim] = slice(start, stop, step).indices(self.shape[dim])
        limits[dim] = max(stop, starts[dim])
        if len(range(starts[dim], limits[dim], step)) == self.shape[dim]:
            return self
        return self.call("slice", c.ints(starts), c.ints(limits), c.ints(steps))

    def select(self, dim: int, index: int) -> Value:
        return self.slice(dim, index, index + 1 or None).squeeze(dim)

    def pad(self, low: Dims, high: Dims, number: Number = 0, interior: Dims = ()) -> Value:
        if not any((*low, *high, *interior)):
            return self
        return self.call("pad", self.builder.scalar(number, self.dtype).op, c.ints(low), c.ints(high), c.ints(interior))

    def pad_dim(self, dim: int, low: int, high: int, number: Number = 0, interior: int = 0) -> Value:
        lows, highs, interiors = (replaced([0] * self.rank, dim, each) for each in (low, high, interior))
        return self.pad(lows, highs, number, interiors)

    def _binary(self, name: str, other: Operand) -> Value:
        return apply(name, self, other)

    def _reflected(self, name: str, other: Operand) -> Value:
        return apply(name, other, self)

    def _compare(self, direction: int, other: Operand) -> Value:
        return compare(self, other, direction)

    __add__ = partialmethod(_binary, "add")
    __sub__ = partialmethod(_binary, "subtract")
    __mul__ = partialmethod(_binary, "multiply")
    __truediv__ = partialmethod(_binary, "divide")  # Integers round toward zero.
    __mod__ = partialmethod(_binary, "remainder")  # It has the sign of the dividend.
    __pow__ = partialmethod(_binary, "power")
    __and__ = partialmethod(_binary, "and")
    __or__ = partialmethod(_binary, "or")
    __xor__ = partialmethod(_binary, "xor")
    __lshift__ = partialmethod(_binary, "shift-left")
    __rshift__ = partialmethod(_binary, "shift-right-logical")
    __radd__ = partialmethod(_reflected, "add")
    __rsub__ = partialmethod(_reflected, "subtract")
    __rmul__ = partialmethod(_reflected, "multiply")
    __rtruediv__ = partialmethod(_reflected, "divide")
    eq = partialmethod(_compare, EQ)
    ne = partialmethod(_compare, NE)
    __lt__ = partialmethod(_compare, LT)
    __le__ = partialmethod(_compare, LE)
    __gt__ = partialmethod(_compare, GT)
    __ge__ = partialmethod(_compare, GE)

    def __neg__(self) -> Value:
        return apply("negate", self)

    def __invert__(self) -> Value:
        return apply("not", self)

    def __abs__(self) -> Value:
        return apply("abs", self) if self.dtype.is_signed else self


def replaced(items: Dims, index: int, item: int) -> list[int]:
    result = list(items)
    result[index] = item
    return result
