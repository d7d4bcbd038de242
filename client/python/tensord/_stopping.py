"""Keeps a process from being stuck behind its own runs: after Ctrl-C, at its exit, and when it asks.

JAX is imported only within the calls, so that the commands start quickly.
"""

import gc
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from ctypes import PyDLL, c_uint64
from functools import wraps
from types import FrameType
from typing import Any

from tensord._library import PATH, PLATFORM, Ending, Progress, library

_POLL_SECONDS = 0.1
# JAX heeds no Ctrl-C in the first part of a wait. In that of a read it also holds Python's lock.
_BLOCK_MICROSECONDS, _READ_MICROSECONDS = 50_000, 300
# After Ctrl-C, a run that goes on for so long is taken for a runaway.
_RUNAWAY_SECONDS = 0.5
# How long the exit waits for a run that may be endless. One that calls back all the while is likely an endless loop.
_EXIT_SECONDS, _EXIT_SECONDS_IF_SILENT = 5, 30


def _progress() -> Progress:
    progress = Progress()
    library().td_pjrt_get_progress(progress)
    return progress


def _forget_tokens() -> None:
    """JAX keeps the last run with effects, to wait for it and to raise its error."""
    from jax._src import dispatch

    tokens: Any = dispatch.runtime_tokens
    for device in [device for device in tokens.output_runtime_tokens if device.platform == PLATFORM]:
        del tokens.output_runtime_tokens[device]
    for effect, token in list(tokens.current_tokens.items()):
        if any(device.platform == PLATFORM for device in token._buf.devices()):
            del tokens.current_tokens[effect]


def cancel() -> None:
    """Stops all of this process's unfinished runs. Their results raise CANCELLED, and finished arrays stay."""
    library().td_torch_cancel()
    if _progress().newest_run:
        library().td_pjrt_cancel()
        _forget_tokens()


# ---- Ctrl-C ----
# The server cancels a run once its results are freed. But a notebook keeps the traceback, and its frames keep them.

_MARK = "_tensord_is_watched"  # An attribute of the interrupt.


def _frames(error: BaseException | None) -> Iterator[FrameType]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield from (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        error = error.__context__


def _clear_frames(error: BaseException, *, users_too: bool) -> None:
    for frame in _frames(error):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if users_too or package in ("jax", "numpy", "tensord"):
            with suppress(RuntimeError):  # It is still running.
                frame.clear()
                frame.f_locals  # noqa: B018  (Python 3.12 keeps a copy, which this brings up to date.)


def _abandon_reads(newest: int) -> None:
    """JAX holds an array's buffer until its read has ended, even if the array itself is gone."""
    from jax._src import xla_bridge

    if not (backend := xla_bridge._backends.get(PLATFORM)):  # Asking JAX would connect again after clear_backends().
        return
    addresses = []
    for array in backend.live_arrays():
        with suppress(RuntimeError, ValueError):  # Another thread has deleted it.
            addresses += [shard.unsafe_buffer_pointer() for shard in array._arrays]
    library().td_pjrt_abandon_reads(newest, (c_uint64 * len(addresses))(*sorted(addresses)), len(addresses))


def _watch(error: BaseException, newest_run: int, last_run_before: int) -> None:
    """The user's own frames are left for a debugger until a later run is held up."""
    oldest, since, has_collected = 0, 0.0, False
    while 0 < (now := _progress()).oldest_unfinished_run <= newest_run:
        if now.oldest_unfinished_run != oldest:
            oldest, since = now.oldest_unfinished_run, time.monotonic()
        elif time.monotonic() - since > _RUNAWAY_SECONDS:
            holds_up_others = now.newest_run > last_run_before
            _clear_frames(error, users_too=holds_up_others)
            if holds_up_others and not has_collected:
                has_collected = True
                gc.collect()
            if now.newest_unfinished_read:
                _abandon_reads(now.newest_unfinished_read)
        time.sleep(_POLL_SECONDS)


def _begin_watching(error: BaseException, runs_since: int) -> None:
    if hasattr(error, _MARK):
        return
    setattr(error, _MARK, True)
    if (now := _progress()).oldest_unfinished_run:
        with suppress(RuntimeError):  # Python is exiting.
            threading.Thread(
                target=_watch, args=(error, now.newest_run, now.newest_run - runs_since), daemon=True
            ).start()


def _watching(wait: Callable[..., Any], microseconds: int) -> Callable[..., Any]:
    """For so long, the thread reads the server's answer itself."""
    state, expect_wait = vars(sys), PyDLL(PATH).td_pjrt_expect_wait  # The cheapest kind of call.

    @wraps(wait, ("__name__", "__doc__"), ())
    def watched(arrays: Any) -> Any:
        # A Ctrl-C that came outside any wait is known only by what the notebook has kept.
        if type(state.get("last_value")) is KeyboardInterrupt:
            _begin_watching(state["last_value"], runs_since=1)
        try:
            expect_wait(microseconds)
            return wait(arrays)
        except KeyboardInterrupt as error:
            del arrays
            _begin_watching(error, runs_since=0)
            raise
        finally:
            expect_wait(0)

    return watched


# ---- Barriers, and the exit ----


def _finish_effects() -> None:
    """Waits for the last prints of a program that has ended, unless their run does not end."""
    has_failed = hasattr(sys, "last_value")  # After an error or Ctrl-C, the user does not expect the work to finish.
    before, since = _progress(), time.monotonic()
    while not library().td_pjrt_await_callbacks(True, _POLL_SECONDS):
        now = _progress()
        ending = Ending.UNKNOWN if has_failed else now.oldest_ending
        has_called = now.operands_handed > before.operands_handed
        patience = _EXIT_SECONDS if has_called else _EXIT_SECONDS_IF_SILENT
        nears_its_end = ending == Ending.CERTAIN or (ending == Ending.FEW_EFFECTS and has_called)
        if nears_its_end or now.oldest_unfinished_run != before.oldest_unfinished_run:
            before, since = now, time.monotonic()
        elif time.monotonic() - since > patience:
            cancel()
            print(
                f"tensord: cancelled a run that was still going {patience} s after the program ended. "
                "To wait for it, end the program with jax.effects_barrier().",
                file=sys.stderr,
            )
    if not library().td_pjrt_await_callbacks(False, 0):
        _forget_tokens()


def _before_barrier(tokens: Any) -> None:
    """JAX's own wait for a token heeds no signal, and has no end."""
    if not any(device.platform == PLATFORM for device in tokens.output_runtime_tokens):
        return
    if threading.current_thread() is threading.main_thread() and not threading.main_thread().is_alive():
        try:
            _finish_effects()
        except KeyboardInterrupt:  # Or else the next exit handler would wait again.
            cancel()
            raise
        return
    while not library().td_pjrt_await_callbacks(False, _POLL_SECONDS):
        pass


def register() -> None:
    from jax._src import dispatch
    from jax._src.array import ArrayImpl
    from jaxlib import xla_client

    value: Any = ArrayImpl._value
    setattr(ArrayImpl, "_value", property(_watching(value.fget, _READ_MICROSECONDS)))  # noqa: B010
    for owner, name in ((ArrayImpl, "block_until_ready"), (xla_client, "batched_block_until_ready")):
        setattr(owner, name, _watching(getattr(owner, name), _BLOCK_MICROSECONDS))

    await_tokens: Callable[[Any], None] = dispatch.RuntimeTokenSet.block_until_ready

    def block_until_ready(tokens: Any) -> None:
        _before_barrier(tokens)
        await_tokens(tokens)

    setattr(dispatch.RuntimeTokenSet, "block_until_ready", block_until_ready)  # noqa: B010
