"""The package's shared object. It has all of tensord.h, and what client/pjrt/package.h declares."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from functools import cache, partial
from pathlib import Path
from typing import Any

PLATFORM = "tensord"
PATH = Path(__file__).with_name("libtensord_pjrt.so")


class Error(RuntimeError):
    """A request that failed. `code` is the name of a gRPC code, such as NOT_FOUND."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return ": ".join(self.args)


class Leaf(ctypes.Structure):
    _fields_ = (
        ("handle", c_uint64),
        ("name", c_char_p),
        ("type", c_char_p),
        ("rank", c_size_t),
        ("dims", POINTER(c_int64)),
    )


class Found(ctypes.Structure):
    _fields_ = (("device", c_size_t), ("metadata", c_char_p), ("count", c_size_t), ("leaves", POINTER(Leaf)))


class Ending(IntEnum):
    """What is known of whether a run ends."""

    UNKNOWN = 0
    FEW_EFFECTS = 1  # A loop may be endless, but none that has an effect.
    CERTAIN = 2


class Progress(ctypes.Structure):
    _fields_ = (
        ("newest_run", c_uint64),
        ("oldest_unfinished_run", c_uint64),
        ("newest_unfinished_read", c_uint64),
        ("operands_handed", c_uint64),
        ("oldest_ending", c_uint64),
    )


class ServerOptions(ctypes.Structure):
    _fields_ = (("program", c_char_p), ("arguments", POINTER(c_char_p)))


STATUS = object()  # As the result of a function: it returns a td_status, and raises Error instead.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "td_status_code": (c_int, c_void_p),
    "td_status_message": (c_char_p, c_void_p),
    "td_status_free": (None, c_void_p),
    "td_free": (None, c_void_p),
    "td_code_name": (c_char_p, c_int),
    "td_private_server_start": (STATUS, POINTER(ServerOptions), POINTER(c_void_p)),
    "td_private_server_address": (c_char_p, c_void_p),
    "td_private_server_stop": (STATUS, c_void_p),
    "td_torch_connect": (STATUS, c_char_p),
    "td_torch_cancel": (None,),
    "td_set_client_name": (STATUS, c_void_p, c_char_p),
    "td_pjrt_session": (STATUS, POINTER(c_void_p), POINTER(c_int64), c_size_t),
    "td_pjrt_publish": (
        STATUS,
        c_void_p,
        c_char_p,
        c_uint32,
        POINTER(c_uint64),
        POINTER(c_char_p),
        c_char_p,
        *3 * [c_bool],
    ),
    "td_pjrt_unpublish": (STATUS, c_void_p, c_char_p),
    "td_pjrt_lookup": (STATUS, c_void_p, c_char_p, POINTER(c_int64), c_size_t, POINTER(POINTER(Found))),
    "td_pjrt_adopt": (None, POINTER(Leaf)),
    "td_pjrt_end_lookup": (None, POINTER(Found)),
    "td_pjrt_status": (STATUS, c_void_p, POINTER(c_uint64)),
    "td_pjrt_catch_executable": (None, POINTER(c_void_p)),
    "td_pjrt_partitioned_text": (STATUS, c_void_p, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_void_p)),
    "td_pjrt_cancel": (STATUS,),
    "td_pjrt_abandon_reads": (STATUS, c_uint64, POINTER(c_uint64), c_size_t),
    "td_pjrt_get_progress": (None, POINTER(Progress)),
    "td_pjrt_await_callbacks": (c_bool, c_bool, c_double),
    "td_pjrt_stop_callbacks": (None,),
}


def _raise_if_failed(error: Callable[[str, str], Error], status: int | None, *_: object) -> None:
    if status:
        code = library().td_code_name(library().td_status_code(status)).decode()
        message = library().td_status_message(status).decode(errors="replace")
        library().td_status_free(status)
        raise error(code, message)


def bind(signatures: dict[str, tuple[Any, ...]], error: Callable[[str, str], Error] = Error) -> ctypes.CDLL:
    """The library, with these functions declared. A signature has the result's type, and then the parameters'."""
    loaded = ctypes.CDLL(PATH)
    for name, (result, *parameters) in signatures.items():
        function = getattr(loaded, name)
        function.argtypes = parameters
        function.restype = c_void_p if result is STATUS else result
        if result is STATUS:
            function.errcheck = partial(_raise_if_failed, error)
    return loaded


@cache
def library() -> ctypes.CDLL:
    return bind(_SIGNATURES)


def c_string(text: str) -> bytes:
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL")
    return text.encode()


def c_strings(texts: list[str]) -> "ctypes.Array[c_char_p]":
    """Ended by NULL."""
    return (c_char_p * (len(texts) + 1))(*map(c_string, texts))
