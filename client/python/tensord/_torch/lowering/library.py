"""The builder's part of tensord.h, for ctypes."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import torch

from tensord._library import STATUS, bind

# The numbers of td_type.
TYPES: dict[torch.dtype, int] = {
    torch.bool: 1,
    torch.int8: 2,
    torch.int16: 3,
    torch.int32: 4,
    torch.int64: 5,
    torch.uint8: 6,
    torch.uint16: 7,
    torch.uint32: 8,
    torch.uint64: 9,
    torch.float16: 10,
    torch.float32: 11,
    torch.float64: 12,
    torch.complex64: 15,
    torch.bfloat16: 16,
    torch.complex128: 18,
    torch.float8_e5m2: 19,
    torch.float8_e4m3fn: 20,
    torch.float8_e5m2fnuz: 24,
    torch.float8_e4m3fnuz: 25,
    torch.float8_e8m0fnu: 33,
}
DTYPES = {number: dtype for dtype, number in TYPES.items()}
TUPLE = 13


class Ints(Structure):
    _fields_ = (("count", c_size_t), ("items", POINTER(c_int64)))


class Ops(Structure):
    _fields_ = (("count", c_size_t), ("items", POINTER(c_void_p)))


class Shape(Structure):
    _fields_ = (
        ("type", c_int),
        ("rank", c_size_t),
        ("dims", POINTER(c_int64)),
        ("minor_to_major", c_void_p),
        ("tuple_size", c_size_t),
        ("elements", c_void_p),
    )


class Literal(Structure):
    _fields_ = (("shape", Shape), ("leaves", POINTER(c_void_p)))


class Alias(Structure):
    _fields_ = (("result_leaf", c_size_t), ("parameter_leaf", c_size_t))


class IndexDims(Structure):
    _fields_ = (
        ("window_dims", Ints),
        ("collapsed_dims", Ints),
        ("index_map", Ints),
        ("operand_batching_dims", Ints),
        ("indices_batching_dims", Ints),
        ("index_vector_dim", c_int64),
    )


class Window(Structure):
    _fields_ = (
        ("size", Ints),
        ("stride", Ints),
        ("padding", c_int),
        ("pad_low", Ints),
        ("pad_high", Ints),
        ("base_dilation", Ints),
        ("window_dilation", Ints),
        ("reversal", Ints),
    )


class DotDims(Structure):
    _fields_ = (("lhs_contracting", Ints), ("rhs_contracting", Ints), ("lhs_batch", Ints), ("rhs_batch", Ints))


class ConvolutionOptions(Structure):
    _fields_ = (
        ("labels", c_char_p),
        ("window", Window),
        ("feature_groups", c_int64),
        ("batch_groups", c_int64),
        ("type", c_int),
    )


class SolveOptions(Structure):
    _fields_ = (("left_side", c_bool), ("lower", c_bool), ("unit_diagonal", c_bool), ("transpose_a", c_int))


def ints(items: Sequence[int]) -> Ints:
    return Ints(len(items), (c_int64 * len(items))(*items))


def shape(dims: Sequence[int], dtype: torch.dtype) -> Shape:
    return Shape(TYPES[dtype], len(dims), (c_int64 * len(dims))(*dims))


_P = c_void_p
_OPS: dict[str, tuple[Any, ...]] = {
    "parameter": (_P, c_size_t, Shape),
    "constant": (_P, Literal),
    "scalar": (_P, c_int, c_double),
    "iota": (_P, Shape, c_int64),
    "elementwise": (c_char_p, Ops),
    "compare": (_P, _P, c_int, c_bool),
    "convert": (_P, c_int),
    "bitcast_convert": (_P, c_int),
    "broadcast_in_dim": (_P, Ints, Ints),
    "reshape": (_P, Ints),
    "transpose": (_P, Ints),
    "reverse": (_P, Ints),
    "concatenate": (Ops, c_int64),
    "slice": (_P, Ints, Ints, Ints),
    "pad": (_P, _P, Ints, Ints, Ints),
    "dynamic_slice": (_P, Ops, Ints),
    "dynamic_update_slice": (_P, _P, Ops),
    "gather": (_P, _P, IndexDims, Ints),
    "scatter": (Ops, _P, Ops, _P, IndexDims),
    "sort": (Ops, _P, c_int64),
    "topk": (_P, c_int64, c_bool),
    "reduce": (Ops, Ops, _P, Ints),
    "reduce_window": (Ops, Ops, _P, Window),
    "select_and_scatter": (_P, _P, _P, _P, _P, Window),
    "dot_general": (_P, _P, DotDims, c_int),
    "ragged_dot": (_P, _P, _P, DotDims, c_int64, Ints),
    "convolution": (_P, _P, ConvolutionOptions),
    "fft": (_P, c_int, Ints),
    "cholesky": (_P, c_bool),
    "lu": (_P,),
    "qr": (_P,),
    "householder_product": (_P, _P),
    "eigh": (_P, c_bool),
    "eig": (_P, c_bool),
    "svd": (_P, c_int),
    "triangular_solve": (_P, _P, SolveOptions),
    "tuple": (_P, Ops),
    "get_tuple_element": (_P, c_size_t),
    "while": (_P, _P, _P),
    "conditional": (_P, Ops, POINTER(_P)),
}


@cache
def library() -> ctypes.CDLL:
    return bind(
        {
            "td_builder_new": (_P, c_char_p),
            "td_builder_free": (None, _P),
            "td_builder_nested": (_P, _P, c_char_p),
            "td_builder_finish": (_P, _P),
            "td_builder_alias": (None, _P, Alias),
            "td_builder_set_precision": (None, _P, c_int),
            "td_builder_program": (STATUS, _P, POINTER(_P), POINTER(c_size_t)),
            "td_op_shape": (Shape, _P),
        }
        | {f"td_op_{name}": (_P, *parameters) for name, parameters in _OPS.items()}
    )
