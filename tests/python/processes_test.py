"""Choosing the backend, and what happens when a process ends."""

import os
import subprocess
import sys
from collections.abc import Callable

import pytest
import tensord

Python = Callable[..., str]

ENDLESS = "endless = jax.jit(lambda x: jax.lax.while_loop(lambda x: x[0] > 0, lambda x: x * 1.5 % 7 + 1, x))\n"
SHOW_ERROR = """
def show_error(function):
    try:
        function()
    except Exception as error:
        print(str(error).replace("\\n", " "), flush=True)
    else:
        print("no error from", function, flush=True)
"""


def test_it_is_the_backend_only_when_asked_for(python: Python) -> None:
    script = "import sys; print(jax.default_backend(), 'tensord' in sys.modules)"
    assert python(script, JAX_PLATFORMS="") == "cpu False"


def test_without_an_address_it_starts_a_server_of_its_own(python: Python) -> None:
    script = "import tensord; print(jax.devices(), jnp.arange(4).sum(), tensord.status().clients)"
    output = python(script, TENSORD_SERVER="private", TENSORD_DEVICES="interpreter")
    assert output == "[TensordDevice(id=0, kind=interpreter:0)] 6 0"


def test_names_are_refused_on_a_server_that_nobody_else_can_reach(python: Python) -> None:
    uses = "(lambda: tensord.publish('x', 1), lambda: tensord.lookup('x'), lambda: tensord.unpublish('x'))"
    output = python(f"{SHOW_ERROR}\nimport tensord\nfor use in {uses}: show_error(use)", TENSORD_SERVER="private")
    assert output.count("set TENSORD_SERVER") == 3


@pytest.mark.parametrize(
    ("prelude", "variables", "cause"),
    [
        ("", {"TENSORD_SERVER": "unix:/dev/null/socket"}, "cannot connect to unix:/dev/null/socket"),
        ("", {"TENSORD_DEVICES": "abacus"}, "TENSORD_DEVICES: this server has no device abacus"),
        ("jax.__version_info__ = (0, 4, 0)", {}, "it is too old"),
        ("del jax._src.callback._emit_tpu_python_callback", {}, "tensord cannot serve JAX"),
    ],
)
def test_a_failure_to_start_names_its_cause(
    python: Python, prelude: str, variables: dict[str, str], cause: str
) -> None:
    assert cause in python(f"{SHOW_ERROR}\n{prelude}\nshow_error(jax.devices)", **variables)


def test_a_plugin_that_cannot_be_loaded_is_not_blamed_on_jax(python: Python) -> None:
    prelude = "from tensord import _library; _library.PATH = _library.PATH.with_name('absent.so')"
    error = python(f"{SHOW_ERROR}\n{prelude}\nshow_error(jax.devices)")
    assert "cannot load its plugin" in error and "absent.so" in error and "pip install" not in error


def test_a_lost_server_raises_wherever_it_is_needed(python: Python) -> None:
    script = """
import jax.experimental, os, tensord
with tensord.private_server("--drain-timeout", "0") as os.environ["TENSORD_SERVER"]:
    calling = jax.jit(lambda x: jax.experimental.io_callback(np.sin, x, x))
    x = calling(jnp.ones(3)).block_until_ready()
    uploaded = jax.device_put(np.ones(2))
    running = endless(x)
    queued = calling(running)
for use in (running.block_until_ready, queued.block_until_ready, jax.effects_barrier, uploaded.block_until_ready,
            x.tolist, lambda: endless(x), lambda: jnp.cos(x), lambda: jax.device_put(np.ones(2)), tensord.status):
    show_error(use)
print(x.shape, x.device, x.is_deleted())
"""
    *errors, last = python(SHOW_ERROR + ENDLESS + script).split("\n")
    assert len(errors) == 9 and all("UNAVAILABLE" in error for error in errors), "\n".join(errors)
    assert last == "(3,) tensord:0 False"


@pytest.mark.parametrize("ending", ["", "os.kill(os.getpid(), 9)"])
def test_ending_the_process_cancels_its_work(ending: str, await_quiet: Callable[[int], None]) -> None:
    before = tensord.status()
    script = f"import jax, os\n{ENDLESS}x = endless(jax.numpy.ones(1 << 20))\nprint(x.is_ready(), flush=True)\n{ending}"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300, check=False)
    assert (ended.stdout, ended.returncode) == (b"False\n", -9 if ending else 0), ended.stderr
    await_quiet(before.live_bytes)


def test_a_forked_child_does_not_keep_its_parents_work_going(await_quiet: Callable[[int], None]) -> None:
    before = tensord.status()
    script = f"""import jax, os
{ENDLESS}x = endless(jax.numpy.ones(1 << 20))
if not os.fork():
    os.read(0, 1)
os.kill(os.getpid(), 9)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as parent:
        assert parent.wait(300) == -9
        await_quiet(before.live_bytes)


def test_exiting_waits_for_prints_but_not_for_pure_callbacks(python: Python) -> None:
    script = """
        loop = jax.jit(lambda x: jax.lax.while_loop(lambda x: x < 9, lambda x: jax.pure_callback(np.sin, x, x), x))
        device = jax.devices()[1]
        loop(jax.device_put(10.0, device)).block_until_ready()
        jax.effects_barrier()
        endless = loop(jax.device_put(1.0, device))
        jax.jit(lambda: jax.lax.fori_loop(0, 200, lambda i, _: jax.debug.print("{}", i), None))()
    """
    assert python(script).split() == [str(i) for i in range(200)]


@pytest.mark.parametrize("ending", ["", "jax.devices()"])
def test_exit_handlers_can_call_back(ending: str) -> None:
    script = f"""import atexit
def last():
    import jax
    jax.jit(lambda x: jax.debug.print("{{}}", jax.pure_callback(lambda x: x + 1, x, x)))(1)
atexit.register(last)
import jax
atexit.register(last)
{ending}
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300, check=False)
    assert (ended.stdout, ended.stderr, ended.returncode) == (b"2\n2\n", b"", 0)


def test_ctrl_c_ends_a_wait_for_room(python: Python) -> None:
    script = """
import os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
endless(np.zeros(10 << 20, np.float32)).block_until_ready()
x = endless(np.ones(10 << 20, np.float32))  # This upload takes all the room.
try:
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    for i in range(3):
        endless(x)
except KeyboardInterrupt:
    print("interrupted in run", i)
"""
    assert python(ENDLESS + script) == "interrupted in run 0"


def test_an_array_of_an_earlier_connection_is_not_taken_for_another(python: Python) -> None:
    script = """
old = jax.device_put(np.int32(1))
jax.extend.backend.clear_backends()
others = [jax.device_put(np.int32(2)) for _ in range(9)]
negate = jax.jit(lambda x: -x).lower(others[0]).compile().runtime_executable()
show_error(lambda: print(negate.execute_sharded([old]).disassemble_into_single_device_arrays()))
"""
    assert "argument 0 belongs to another connection" in python("import jax.extend" + SHOW_ERROR + script)


def test_a_forked_child_leaves_its_parents_connection_alone(python: Python) -> None:
    script = """
import os, sys
x = jnp.arange(3) + 1
if not os.fork():
    show_error(x.block_until_ready)
    show_error(lambda: x + 1)
    del x
    jax.extend.backend.clear_backends()
    os._exit(0)
print(os.wait()[1], x + 1)
"""
    *errors, last = python("import jax.extend" + SHOW_ERROR + script).split("\n")
    assert len(errors) == 2 and all("a forked child cannot" in error for error in errors), errors
    assert last == "0 [2 3 4]"


def test_a_forked_child_leaves_its_parents_server_running(python: Python) -> None:
    script = """
        import os, tensord
        with tensord.private_server("--drain-timeout", "0") as os.environ["TENSORD_SERVER"]:
            if not (child := os.fork()):
                raise SystemExit
            print(os.waitpid(child, 0)[1], jnp.arange(4).sum())
    """
    assert python(script) == "0 6"


def test_processes_share_a_compile(python: Python) -> None:
    script = "print(jax.jit(lambda x: x * 12345 + 678)(np.int32(2)))"
    before = tensord.status().compiles
    assert python(script) == python("\n\n" + script) == "25368"
    assert tensord.status().compiles == before + 1


def test_the_commands_come_with_the_package() -> None:
    scripts = os.path.dirname(sys.executable)
    assert subprocess.check_output([f"{scripts}/tensord", "--version"]).startswith(b"tensord ")
    assert b'"live_bytes"' in subprocess.check_output([f"{scripts}/tensorctl", "status", "--json"])
