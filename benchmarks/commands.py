"""Times whole `tensorctl` commands, each beside the same work done by NumPy in a process that is already running.

    python benchmarks/commands.py [GLOB]... [--rounds N] [--build FOLDER]

So tensord's figures include a start and a connection, and NumPy's do not. The files lie in a temporary folder, and stay
in the system's cache. A figure is the median over the rounds.
"""

import argparse
import fnmatch
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

SIDES = {"40k": 100, "16m": 2000, "160m": 6400}
MOST_TEXT_SIDE = 2000
# A name, the words of the command, and the peer.
Case = tuple[str, str, Callable[[], Any]]


def negate(source: str) -> None:
    np.save("new.npy", np.negative(np.load(source), order="C"))


def cases(side: int) -> Iterator[Case]:
    array = np.random.default_rng(0).random((side, side), np.float32)
    shape = f"f32[{side},{side}]"
    Path("negate.hlo").write_text(
        f"HloModule m\nENTRY e {{\n x = {shape} parameter(0)\n ROOT y = {shape} negate(x)\n}}"
    )
    np.save("x.npy", array)
    np.save("fortran.npy", np.asfortranarray(array))
    np.savez("x.npz", x=array)
    yield "run", "run negate.hlo x.npy --out out", partial(negate, "x.npy")
    yield "run_fortran", "run negate.hlo fortran.npy --out out", partial(negate, "fortran.npy")
    yield "put_npz", "put --replace x x.npz", lambda: np.load("x.npz")["x"]
    yield "", "get x x.safetensors", lambda: None
    yield "get_npz", "get x new.npz", partial(np.savez, "new.npz", x=array)
    yield "get_safetensors", "get x new.safetensors", partial(array.tofile, "new.bin")
    yield "put_safetensors", "put --replace x x.safetensors", partial(np.fromfile, "x.npy", np.uint8)
    yield "put_npy", "put --replace x x.npy", partial(np.load, "x.npy")
    yield "get_npy", "get x new.npy", partial(shutil.copyfile, "x.npy", "new.npy")
    if side <= MOST_TEXT_SIDE:
        np.save("rows.npy", array[: side // 10])
        yield "put_rows", "put --replace x rows.npy", partial(np.load, "rows.npy")
        yield "get_csv", "get x new.csv", partial(np.savetxt, "new.csv", array[: side // 10], "%.17g", ",")


def milliseconds_of(action: Callable[[], Any]) -> float:
    # Replacing a file would wait for the disk.
    for old in (*Path().glob("out/*"), *Path().glob("new.*")):
        old.unlink()
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def sweep(tensorctl: Path, patterns: list[str], rounds: int) -> None:
    def compare(name: str, words: str, peer: Callable[[], Any]) -> None:
        command = partial(subprocess.check_call, [str(tensorctl), *words.split()], stdout=subprocess.DEVNULL)
        if name.startswith("/") or not any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            command()  # Later cases use what it makes.
            return
        pairs = [(milliseconds_of(command), milliseconds_of(peer)) for _ in range(1 + rounds)]
        ours, theirs = map(statistics.median, zip(*pairs[1:]))
        print(f"{name:24}{ours:12.2f}{theirs:12.2f}", flush=True)

    print(f"{'ms':24}{'tensorctl':>12}{'peer':>12}")
    compare("start", "ls", partial(subprocess.check_call, ["true"]))
    for size, side in SIDES.items():
        for name, words, peer in cases(side):
            compare(f"{name}/{size}", words, peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="GLOB", help="such as 'get*'")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--build", type=Path, default=Path(__file__).parent.parent / "build")
    options = parser.parse_args()
    build = options.build.resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        address = os.environ["TENSORD_SERVER"] = f"unix:{folder}/socket"
        command = [str(build / "server/tensord"), "--listen", address, "--no-cache-dir", "--no-data-dir"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                while not Path("socket").exists() and server.poll() is None:
                    time.sleep(0.01)
                sweep(build / "client/tensorctl", options.patterns, options.rounds)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
