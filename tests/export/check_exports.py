"""Exports JAX functions as docs/programs.md says, runs them with tensorctl, and compares the results with XLA's.

usage: check_exports.py BUILD_FOLDER [GLOB]...
"""

# mypy: allow-untyped-calls

import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import jax
import numpy as np
from functions import FUNCTIONS, REFUSED, Function, arguments


class Runner:
    def __init__(self, build: Path, folder: Path) -> None:
        self.tensorctl = next(path for path in build.rglob("tensorctl") if path.is_file())
        self.folder = folder
        self.inputs = [folder / f"in{number}.npy" for number in range(len(arguments()))]
        for path, array in zip(self.inputs, arguments()):
            np.save(path, array)

    def export(self, function: Function, platform: str) -> list[Path]:
        lowered = jax.jit(function, keep_unused=True).trace(*arguments()).lower(lowering_platforms=(platform,))
        module: Any = lowered.compiler_ir("hlo")
        (self.folder / "f.pb").write_bytes(module.as_serialized_hlo_module_proto())
        (self.folder / "f.hlo").write_text(module.as_hlo_text(print_large_constants=True))
        return [self.folder / "f.pb", self.folder / "f.hlo"]

    def run(self, program: Path, device: str) -> subprocess.CompletedProcess[str]:
        command = [self.tensorctl, "run", program, *self.inputs, "--device", device, "--out", self.folder]
        command += ["--server", "private"]
        return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)

    def check_results(self, function: Function, platform: str, devices: tuple[str, str]) -> None:
        expected = jax.tree.leaves_with_path(jax.jit(function)(*arguments()))
        for program, device in zip(self.export(function, platform), devices):
            outcome = self.run(program, device)
            assert outcome.returncode == 0, outcome.stderr
            for number, (path, want) in enumerate(expected):
                output = self.folder / f"out{number}.npy"
                compare(np.load(output), np.asarray(want), f"{device}: {jax.tree_util.keystr(path)}")
                output.unlink()

    def check_refusal(self, function: Function, platform: str, cause: str) -> None:
        for program in self.export(function, platform):
            message = self.run(program, "cpu").stderr
            assert "UNIMPLEMENTED" in message and cause in message, f"expected {cause}, got: {message}"


def compare(got: Any, want: Any, place: str) -> None:
    if np.issubdtype(want.dtype, np.inexact):
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5 * scale + 1e-6, err_msg=place, strict=True)
    else:
        np.testing.assert_array_equal(got, want, err_msg=place, strict=True)


def platforms_of(name: str) -> list[str]:
    return ["cuda"] if name.startswith("cuda/") else ["cpu"] if name.startswith("cpu/") else ["cpu", "tpu"]


def check(runner: Runner, name: str) -> None:
    if name in FUNCTIONS:
        for platform in platforms_of(name):
            runner.check_results(
                FUNCTIONS[name], platform, ("cpu", "cpu" if name.startswith("cpu/") else "interpreter")
            )
    else:
        function, cause = REFUSED[name.removeprefix("refused/")]
        runner.check_refusal(function, "tpu", cause)


def main() -> int:
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    jax.config.update("jax_platforms", "cpu")
    names = [*FUNCTIONS, *(f"refused/{name}" for name in REFUSED)]
    names = [name for name in names if any(fnmatch(name, glob) for glob in sys.argv[2:] or ["*"])]
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Path(sys.argv[1]), Path(folder))
        for name in names:
            try:
                check(runner, name)
            except AssertionError as error:
                print(f"FAILED {name}: {error}", flush=True)
                failed += 1
    print(f"{len(names) - failed} passed, {failed} failed")
    return 1 if failed or not names else 0


if __name__ == "__main__":
    sys.exit(main())
