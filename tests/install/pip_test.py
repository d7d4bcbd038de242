"""The Python package, built in isolation as pip builds it for a user."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from installing import CHECKOUT, bare_environment, check_main_job, run, scratch, serving, sources

JAX_JOB = """
import jax, jax.numpy as jnp
slope = jax.jit(jax.grad(lambda x: jnp.sum(x**3)))(jnp.arange(3.0))
print(slope.device.platform, slope.tolist())
"""
BARE_JOB = """
import importlib.metadata, importlib.util, tensord
assert not importlib.util.find_spec("jax") and not importlib.util.find_spec("torch")
print(tensord.status().runs, [*importlib.metadata.entry_points(group="torch_dynamo_backends").names])
"""


@pytest.fixture(scope="module")
def programs() -> Iterator[Path]:
    """The bin/ of a new environment. The first test installs JAX, through an extra of the package."""
    with scratch() as folder:
        run(sys.executable, "-m", "venv", folder)
        yield folder / "bin"


@pytest.fixture
def home(programs: Path) -> Iterator[Path]:
    with scratch() as folder:
        yield folder
    run(programs / "pip", "uninstall", "--yes", "tensord")
    assert list(programs.parent.rglob("*tensord*.*")) == []


def check_jobs(programs: Path, home: Path) -> None:
    environment = bare_environment(home, programs) | {"JAX_PLATFORMS": "tensord,cpu"}
    check_main_job(home, environment)
    assert run("python", "-c", JAX_JOB, cwd=home, env=environment) == "tensord [0.0, 3.0, 12.0]\n"
    socket = home / "socket"
    with serving(["tensord", "--listen", f"unix:{socket}"], socket, home / "log", env=environment) as address:
        environment["TENSORD_SERVER"] = address
        assert run("python", "-c", JAX_JOB, cwd=home, env=environment) == "tensord [0.0, 3.0, 12.0]\n"
        assert json.loads(run("tensorctl", "status", "--json", env=environment))["runs"] > 0
    assert "cannot start its worker" not in (home / "log").read_text()


def test_wheel(programs: Path, home: Path) -> None:
    with sources() as copy:
        run(programs / "pip", "wheel", "--no-deps", "--wheel-dir", home, copy)
    (wheel,) = home.glob("*.whl")
    run(programs / "pip", "install", "--no-compile", wheel)
    assert run("python", "-c", BARE_JOB, cwd=home, env=bare_environment(home, programs)) == "0 ['tensord']\n"
    run(programs / "pip", "install", "--no-compile", f"{wheel}[test]")
    check_jobs(programs, home)
    for folder in ("tests/python", "benchmarks", "examples"):
        shutil.copytree(CHECKOUT / folder, home / folder)
    run("python", "-m", "pytest", "-q", "tests/python", cwd=home, env=bare_environment(home, programs))


def test_git_url(programs: Path, home: Path) -> None:
    with sources() as copy:
        wanted = f"tensord[jax] @ git+file://localhost{copy}"
        run(programs / "pip", "install", "--no-compile", "-Csetup-args=-Doptimization=0", wanted, cwd=home)
    check_jobs(programs, home)
