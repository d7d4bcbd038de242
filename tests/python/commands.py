"""The tensorctl of the package that is being tested, installed or in a build folder."""

import subprocess
from pathlib import Path

import tensord


def tensorctl(*words: str | Path) -> str:
    """Gives its output, or raises RuntimeError with its message."""
    package = Path(tensord.__file__).parent
    program = next(path for path in (package / "tensorctl", package.parents[1] / "tensorctl") if path.is_file())
    ended = subprocess.run([program, *words], capture_output=True, text=True, check=False)
    if ended.returncode:
        raise RuntimeError(ended.stderr)
    return ended.stdout
