"""The tests share one server. Their own process is a client of it, and so is any that they start."""

import os
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator

import pytest
import tensord

os.environ["JAX_PLATFORMS"] = "tensord,cpu"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["TENSORD_DEVICES"] = "cpu,interpreter"


@pytest.fixture(scope="session", autouse=True)
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    with tensord.private_server("--memory-limit", "256M", "--drain-timeout", "0") as address:
        os.environ["TENSORD_SERVER"] = address
        yield address


@pytest.fixture
def python() -> Callable[..., str]:
    """Runs a script, which must succeed, with more variables in its environment. Gives its output."""

    def run(script: str, **variables: str) -> str:
        command = [sys.executable, "-c", "import jax, jax.numpy as jnp, numpy as np\n" + textwrap.dedent(script)]
        ended = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=300, check=False
        )
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.strip()

    return run


@pytest.fixture
def await_quiet() -> Callable[[int], None]:
    """Waits until the server has no other client, and holds at most so many bytes."""

    def wait(live_bytes: int) -> None:
        deadline = time.monotonic() + 60
        while (now := tensord.status()).clients or now.live_bytes > live_bytes:
            assert time.monotonic() < deadline, now
            time.sleep(0.01)

    return wait
