"""A process is never stuck behind its own runs."""

import subprocess
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensord
from jax import lax
from jax.errors import JaxRuntimeError
from jax.experimental import io_callback

# `cell` runs a line as a notebook does, and interrupts it.
NOTEBOOK = """
import faulthandler, os, signal, sys, threading, time, tensord
faulthandler.dump_traceback_later(30, exit=True)
signal.signal(signal.SIGINT, signal.default_int_handler)
def loop(body):
    function = jax.jit(lambda x: jax.lax.while_loop(lambda x: x > 0, body, x))
    function(np.float32(0)).block_until_ready()
    return function
endless, one = loop(lambda x: x * 1.5 % 7 + 1), np.float32(1)
kept = jnp.arange(3) + 1
def cell(line, keep=lambda error: setattr(sys, "last_value", error)):
    try:
        threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT)).start()
        exec(compile(line, "cell", "exec"), globals())
    except KeyboardInterrupt as error:
        keep(error)
    else:
        raise AssertionError(line)
"""


def test_ctrl_c_frees_a_notebook_from_its_runaway_loop(python):
    script = """
def train(wait):
    result = endless(one)
    wait(result)
calling = loop(lambda x: jax.pure_callback(np.abs, x, x))
errors = []
for line in ["endless(one).block_until_ready()", "jax.device_get([endless(endless(one)), endless(one)])", "train(lambda _: time.sleep(99))",
             "float(calling(one))", "jax.device_put(endless(one), jax.devices()[1]).block_until_ready()"]:
    cell(line)
    print((kept + 1).tolist())
cell("train(lambda result: jax.block_until_ready([result, kept]))", errors.append)
print((kept + 1).tolist())
"""
    assert python(NOTEBOOK + script).split("\n") == ["[2, 3, 4]"] * 6


def test_ctrl_c_loses_nothing_that_the_program_still_holds(python):
    script = """
from jax.experimental import io_callback
released = threading.Event()
held = jax.jit(lambda x: io_callback(lambda x: np.float32(released.wait()), x, x) + 1)
released.set(); held(one).block_until_ready(); released.clear()
def train():
    local = held(one)
    print(local)
cell("train()")
result = held(one)
cell("np.asarray(result)", lambda _: None)
cell("jax.effects_barrier()", lambda _: None)
cell("tensord.publish('never', result)", lambda _: None)
threading.Timer(0.8, released.set).start()
print(result)
"""
    assert python(NOTEBOOK + script) == "2.0"


def test_ctrl_c_cancels_a_compile(python):
    script = """
import json, subprocess
def slow(x):
    for i in range(300):
        x = jax.lax.reduce_window(x, 0.0, jax.lax.add, (2, 2), (1, 1), "VALID")
        x = jax.lax.dot(jax.lax.dot(x, x), x)
    return x
def requests():
    clients = json.loads(subprocess.check_output(["tensorctl", "ps", "--json"]))["clients"]
    return sum(client["requests"] for client in clients if client["pid"] == os.getpid())
lowered = jax.jit(slow).lower(np.ones((400, 400), np.float32))
before = tensord.status().compiles
cell("lowered.compile()")
while requests():
    pass
print(kept.tolist(), tensord.status().compiles - before)
"""
    assert python(NOTEBOOK + script) == "[1, 2, 3] 0"


def test_a_run_with_an_effect_goes_on_when_its_result_is_dropped():
    seen = []

    def note(i):
        time.sleep(0.15)  # In all, longer than the server spares a run that nothing observes.
        seen.append(int(i))
        return i + 1

    jax.jit(lambda: lax.while_loop(lambda i: i < 10, lambda i: io_callback(note, i, i), 0))()
    jax.effects_barrier()
    assert seen == list(range(10))


def test_cancel_stops_the_runs_and_keeps_the_finished_arrays():
    has_called = threading.Event()
    endless = jax.jit(lambda x: lax.while_loop(lambda x: x > 0, lambda x: x * 1.5 % 7 + 1, x))

    @jax.jit
    def calling(x):
        return lax.while_loop(lambda x: x > 0, lambda x: (io_callback(has_called.set, None, ordered=True), x)[1], x)

    finished = (jnp.arange(3) + 1).block_until_ready()
    running = [calling(1.0), endless(jax.device_put(1.0, jax.devices()[1]))]
    queued = [endless(1.0), running[0] + 1]
    assert has_called.wait(60)
    tensord.cancel()
    for array in running + queued:
        assert array.is_ready()
        with pytest.raises(JaxRuntimeError, match="CANCELLED.*tensord.cancel"):
            np.asarray(array)
    assert calling(0.0) == 0 and (finished * 2).tolist() == [2, 4, 6]
    jax.effects_barrier()


@pytest.mark.parametrize(
    ("loop", "is_cut_short"),
    [
        ("while_loop(lambda x: x > 0, lambda x: jax.pure_callback(np.abs, x, x), x)", False),
        ("while_loop(lambda i: i < 5, lambda i: noted(i) + 0, 0)", True),
        ("fori_loop(0, 10**9, lambda _, x: noted(x), x)", True),
    ],
)
def test_a_program_can_end_during_an_endless_loop_that_calls_back(loop, is_cut_short):
    script = f"""import jax, numpy as np, tensord._stopping
tensord._stopping._EXIT_SECONDS = 0.3
jax.jit(lambda: jax.debug.print("first"))()
noted = lambda x: (jax.debug.callback(abs, x, ordered=True), x)[1]
result = jax.jit(lambda x: jax.lax.{loop})(1.0)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100, check=False)
    assert (ended.stdout, ended.returncode) == ("first\n", 0), ended.stderr
    assert ended.stderr.startswith("tensord: cancelled a run") if is_cut_short else not ended.stderr


def test_the_exit_waits_for_loops_that_are_sure_to_end():
    script = """import jax, time, tensord._stopping
from jax import lax
tensord._stopping._EXIT_SECONDS = 0.05
def save(i):
    time.sleep(0.15)
    print(i)
def step(i, x):
    jax.debug.callback(save, i, ordered=True)
    return x + 1
def solving_step(i, x):
    return step(i, lax.while_loop(lambda x: x * x < 50, lambda x: x * 2, x))
functions = [lambda x: lax.fori_loop(0, 3, step, x), lambda x: lax.fori_loop(3, 6, solving_step, x),
             lambda x: lax.while_loop(lambda i: i < 9, lambda i: step(i, i), x + 5)]
for function in [jax.jit(function).lower(1).compile() for function in functions]:
    function(1)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100, check=False)
    assert (ended.stdout.split(), ended.stderr) == (list("012345678"), "")
