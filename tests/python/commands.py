"""The programs of the package that is being tested, installed or in a build folder."""

import subprocess
from pathlib import Path

import tensord


def find_program(name: str, built: str) -> Path:
    """`built` is its folder within a build folder."""
    package = Path(tensord.__file__).parent
    return next(path for path in (package / name, package.parents[2] / built / name) if path.is_file())


def tensorctl(*words: str | Path) -> str:
    """Gives its output, or raises RuntimeError with its message."""
    program = find_program("tensorctl", "client")
    ended = subprocess.run([program, *words], capture_output=True, text=True, check=False)
    if ended.returncode:
        raise RuntimeError(ended.stderr)
    return ended.stdout
