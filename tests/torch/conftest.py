"""The tests share one server. Their own process is a client of it, and so is any that they start."""

import os
import subprocess
import sys
import textwrap

import pytest
import tensord
import tensord.torch
import torch

if os.environ.setdefault("TENSORD_DEVICES", "cpu") == "cpu":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.pop("JAX_PLATFORMS", None)


@pytest.fixture(scope="session", autouse=True)
def server(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    with tensord.private_server("--memory-limit", "4G", "--drain-timeout", "0") as address:
        os.environ["TENSORD_SERVER"] = address
        yield address


@pytest.fixture(autouse=True)
def fresh_start():
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "tensord"])
def device(request):
    """Where a compiled function's tensors are."""
    return request.param


@pytest.fixture
def python():
    """Runs a script, which must succeed. Gives its output."""

    def run(script, program=sys.executable, **variables):
        command = [program, "-c", textwrap.dedent(script)]
        ended = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=300, check=False
        )
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.strip()

    return run
