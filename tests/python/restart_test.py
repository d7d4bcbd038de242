"""Processes that outlive their server, and how they show in `tensorctl ps`."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tensord
from commands import tensorctl


class Server:
    """Not a private one, so it can start again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.address = f"unix:{folder}/socket"
        self.start()

    def start(self) -> None:
        homes = {f"XDG_{kind}_HOME": str(self.folder / kind) for kind in ("CACHE", "CONFIG", "DATA", "STATE")}
        command = [Path(tensord.__file__).with_name("tensord"), "--listen", self.address, "--drain-timeout", "0"]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, env=os.environ | homes, stderr=log)
        while " listen " not in self.log():
            assert self.process.poll() is None, self.log()
            time.sleep(0.01)

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(300) == 0, self.log()

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def run(self, name: str, script: str) -> "subprocess.Popen[str]":
        """The script says its lines through `say`, and waits for the test with `input`."""
        path = self.folder / name
        start = "import jax, jax.numpy as jnp, numpy as np, tensord\nsay = lambda *words: print(*words, flush=True)\n"
        path.write_text(start + script)
        environment = os.environ | {"TENSORD_SERVER": self.address}
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, path], env=environment, stdin=pipe, stdout=pipe, text=True)


@pytest.fixture
def service(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    server = Server(tmp_path_factory.mktemp("s"))
    yield server
    server.stop()


def hear(client: "subprocess.Popen[str]", prompt: str | None = None) -> str:
    assert client.stdin and client.stdout
    if prompt is not None:
        print(prompt, file=client.stdin, flush=True)
    return client.stdout.readline().strip()


def test_processes_that_share_a_model_answer_after_a_restart(service: Server) -> None:
    script = """
import sys
weights = tensord.lookup("model")
@jax.jit
def generate(weights, token):
    def step(token, _):
        token = jnp.argmax(weights["embedding"][token] @ weights["head"])
        return token, token
    return jax.lax.scan(step, token, length=4)[1]
for prompt in sys.stdin:
    say(generate(weights, np.int32(prompt)).tolist())
"""
    table = np.eye(8, dtype=np.float32)
    np.savez(service.folder / "model.npz", embedding=table, head=np.roll(table, 1, axis=1))
    tensorctl("--server", service.address, "put", "model", service.folder / "model.npz")
    with ExitStack() as stack:
        clients = [stack.enter_context(service.run(f"chat{i}.py", script)) for i in range(2)]
        assert [hear(client, "1") for client in clients] == ["[2, 3, 4, 5]"] * 2
        service.stop()
        service.start()
        assert [hear(client, "6") for client in clients] == ["[7, 0, 1, 2]"] * 2
    assert " publish " not in service.log()


def test_functions_and_callbacks_go_on_and_old_arrays_say_why_not(service: Server) -> None:
    script = """
@jax.jit
def step(x):
    jax.debug.callback(lambda x: None, x, ordered=True)
    return jax.pure_callback(np.negative, x, x) * 2
old = step(np.float32(1))
jax.effects_barrier()
say(old + 1)
input()
say(step(np.float32(2)) + 1, jax.effects_barrier())
input()
try:
    say(old + 1)
except jax.errors.JaxRuntimeError as error:
    say(error)
"""
    with service.run("steps.py", script) as client:
        assert hear(client) == "-1.0"
        service.stop()
        service.start()
        assert hear(client, "") == "-3.0 None"
        assert "DATA_LOSS: the server restarted" in hear(client, "")
    assert client.returncode == 0


def test_ps_names_the_script_and_the_function(service: Server) -> None:
    script = """
@jax.jit
def train_step(x):
    return jax.lax.while_loop(lambda x: x < 5, jnp.tanh, x)
running = train_step(np.float32(1))
say(tensord.status().clients)
tensord.set_client_name(input())
say()
input()
"""
    with service.run("my_job.py", script) as client:
        hear(client)
        shown = tensorctl("--server", service.address, "ps")
        assert " my_job.py " in shown and "Execute jit_train_step " in shown
        hear(client, "sweep 7")
        assert " sweep 7 " in tensorctl("--server", service.address, "top", "--count", "1")
        hear(client, "")
    assert "name=my_job.py request=" in service.log() and "function=jit_train_step" in service.log()
