"""What the headers of client/torch declare."""

import ctypes
from array import array
from collections.abc import Callable, Iterable, Sequence
from ctypes import Structure, addressof, c_bool, c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, lru_cache
from typing import Any

import torch

from tensord._library import STATUS, Error, bind
from tensord._torch.lowering import TYPES, Spec
from tensord._torch.lowering.library import Ints, Shape


def ints(numbers: Sequence[int]) -> Ints:
    return Ints(len(numbers), (c_int64 * len(numbers))(*numbers))


@lru_cache(4096)
def _shape_of(spec: Spec) -> Shape:
    if spec.dtype not in TYPES:
        raise TypeError(f"tensord has no type like {spec.dtype}")
    return Shape(TYPES[spec.dtype], len(spec.shape), (c_int64 * len(spec.shape))(*spec.shape))


_ARRAY_FIELDS = ("handle", c_uint64), ("forks", c_uint64), ("shape", c_void_p)


class Array(Structure):
    """A row-major array on the server, which is freed with this object. It has no value while `handle` is 0."""

    _fields_ = _ARRAY_FIELDS

    def __init__(self, spec: Spec) -> None:
        self.spec, self._shape = spec, _shape_of(spec)
        self.shape, self.address = addressof(self._shape), addressof(self)

    def __del__(self) -> None:
        if self.handle:
            c.td_torch_assign(self.address, 0)


class Weight(Structure):
    """The server's copy of so much of this process's memory."""

    _fields_ = (*_ARRAY_FIELDS, ("data", c_void_p), ("is_pinned", c_bool), ("watch", c_void_p))

    def __init__(self, spec: Spec, data: int, is_pinned: bool) -> None:
        self.spec, self._shape, self.data, self.is_pinned = spec, _shape_of(spec), data, is_pinned
        self.shape, self.address = addressof(self._shape), addressof(self)

    def drop(self) -> None:
        c.td_torch_drop(self.address)

    __del__ = drop


class Executable(Structure):
    _fields_ = (*_ARRAY_FIELDS, ("parameter_count", c_size_t), ("result_count", c_size_t), ("kept", Ints))

    def __init__(self, parameter_count: int, result_count: int, kept: Sequence[int]) -> None:
        self.parameter_count, self.result_count, self.kept = parameter_count, result_count, ints(kept)
        self.address = addressof(self)

    def __del__(self) -> None:
        c.td_torch_assign(self.address, 0)


class OutOfMemoryError(Error, torch.OutOfMemoryError):  # type: ignore[misc]
    """The server has refused something for lack of memory."""


def _error(code: str, message: str) -> Error:
    return (OutOfMemoryError if code == "RESOURCE_EXHAUSTED" else Error)(code, message)


c = bind(
    {
        "td_torch_assign": (None, c_void_p, c_uint64),
        "td_torch_initialize": (None, c_void_p, c_void_p),
        "td_torch_await": (STATUS, c_void_p),
        "td_torch_share": (STATUS, c_void_p, c_void_p),
        "td_torch_upload": (STATUS, c_void_p, c_void_p),
        "td_torch_download": (STATUS, c_char_p, c_char_p, c_size_t),
        "td_torch_compile": (STATUS, c_void_p, c_char_p, c_char_p, c_size_t, Ints),
        "td_torch_run": (STATUS, c_void_p, c_char_p, c_char_p),
        "td_torch_synchronize": (STATUS,),
        "td_torch_refresh": (STATUS, c_char_p, c_size_t),
        "td_torch_drop": (None, c_void_p),
    },
    _error,
)


def pointers(addresses: Iterable[int]) -> bytes:
    """A C array of them."""
    return array("Q", addresses).tobytes()


def _read(function: Callable[..., None], *arguments: Any) -> None:
    """A read that fails reports the first failure of all runs, which is then not raised again."""
    try:
        function(*arguments)
    except Error as error:
        try:
            c.td_torch_synchronize()
        except Error as first:
            if error.code != "DATA_LOSS":  # That says more than how the server ended.
                raise first from None
        raise


def confirm(array: Array) -> None:
    """For a value that is about to take the place of another. Raises if it, or any run so far, has failed."""
    _read(c.td_torch_await, array.address)
    c.td_torch_synchronize()


def download(targets: Sequence[tuple[Array, int]]) -> None:
    """Each array goes to the address beside it."""
    arrays, addresses = [source.address for source, _ in targets], [address for _, address in targets]
    _read(c.td_torch_download, pointers(arrays), pointers(addresses), len(targets))


@cache
def _accessors() -> bytes:
    """A td_torch_accessors."""
    probe = torch.empty(0, device="cpu")
    words = list((c_uint64 * (torch._C.TensorBase.__basicsize__ // 8)).from_address(id(probe)))
    if probe._cdata not in words:
        raise RuntimeError(f"tensord cannot read the tensors of PyTorch {torch.__version__}")
    library = ctypes.CDLL(torch._C.__file__)
    functions = [library[f"aoti_torch_get_{name}"] for name in ("data_ptr", "dtype", "dim", "sizes", "strides")]
    return pointers([8 * words.index(probe._cdata), *[ctypes.cast(each, c_void_p).value or 0 for each in functions]])


def layout_hasher(positions: Sequence[int]) -> Callable[[list[Any]], int]:
    """The result hashes the addresses and layouts of the tensors at these positions of a list."""
    signature = ctypes.PYFUNCTYPE(c_uint64, c_char_p, ctypes.py_object, ctypes.POINTER(Ints))
    hash_layouts, where = signature(("td_torch_hash_layouts", c)), ctypes.pointer(ints(positions))
    return lambda values: hash_layouts(_accessors(), values, where)
