"""What the tests of the installs share: sources that vanish after the build, and the main job."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

CHECKOUT = Path(__file__).parents[2]
PROGRAM = """HloModule square
ENTRY main { x = f32[3] parameter(0) ROOT y = f32[3] multiply(x, x) }
"""


def run(*command: str | Path, **options: Any) -> str:
    """The command must succeed. Gives its output."""
    ended = subprocess.run(command, capture_output=True, text=True, timeout=3600, check=False, **options)
    assert ended.returncode == 0, f"{command}\n{ended.stdout[-6000:]}\n{ended.stderr[-6000:]}"
    return str(ended.stdout)


@contextmanager
def scratch() -> Iterator[Path]:
    """Unlike pytest's folders, it has a short name for sockets and lets other users in."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@contextmanager
def sources() -> Iterator[Path]:
    """The working tree, as a repository of its own. An install that still needs it afterwards cannot work."""
    with scratch() as copy:
        for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT).split("\0"):
            if (CHECKOUT / name).is_file():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(CHECKOUT / name, copy / name)
        git = ("git", "-C", str(copy), "-c", "user.name=tensord", "-c", "user.email=tensord@example.org")
        run(*git, "init")
        run(*git, "add", "--all")
        run(*git, "commit", "--no-gpg-sign", "--message", "Test the installs")
        yield copy


def bare_environment(home: Path, programs: Path) -> dict[str, str]:
    return {
        "HOME": str(home),
        "PATH": f"{programs}:/usr/bin:/bin",
        "CUDA_VISIBLE_DEVICES": "",
        "TENSORD_SERVER": "private",
    }


@contextmanager
def serving(command: list[str], socket: Path, log: Path, **options: Any) -> Iterator[str]:
    """Gives the address once the log names it. The server must stop cleanly."""
    with log.open("w") as file, subprocess.Popen(command, stderr=file, cwd="/", **options) as server:
        try:
            deadline = time.monotonic() + 120
            while str(socket) not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)
            yield f"unix:{socket}"
        finally:
            server.terminate()
    assert server.returncode == 0, log.read_text()


def printed_values(output: str) -> list[float]:
    return [float(word) for word in re.findall(r"[^][\s]+", output.partition("\n")[2])]


def check_main_job(folder: Path, environment: dict[str, str], **options: Any) -> None:
    """tensorctl compiles a program and runs it on a file."""
    (folder / "square.hlo").write_text(PROGRAM)
    np.save(folder / "x.npy", np.array([2, -3, 5], np.float32))
    for name in ("square.hlo", "x.npy"):
        (folder / name).chmod(0o644)
    output = run("tensorctl", "run", "square.hlo", "x.npy", "--device", "cpu", cwd=folder, env=environment, **options)
    assert output.startswith("f32[3]") and printed_values(output) == [4, 9, 25], output


def check_c_example(source: Path, folder: Path, environment: dict[str, str]) -> None:
    """hello.c builds with pkg-config alone, and runs."""
    shutil.copy(source, folder)
    run("sh", "-c", "cc hello.c $(pkg-config --cflags --libs tensord) -o hello", cwd=folder, env=environment)
    output = run(folder / "hello", cwd=folder, env=environment)
    assert output.startswith("f32[2,3]") and printed_values(output) == [11, 22, 33, 14, 25, 36], output
