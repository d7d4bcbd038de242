"""JAX on the simulated GPU, which only a build folder has."""

from collections.abc import Callable
from pathlib import Path

import pytest
import tensord

SIMULATOR = Path(tensord.__file__).parents[3] / "tests" / "simulator"


@pytest.mark.skipif(not (SIMULATOR / "libcudart.so.13").exists(), reason="needs the simulator")
def test_the_default_precision_is_tf32(python: Callable[..., str]) -> None:
    script = """
        x = jnp.full((64, 64), 1 + 2**-13)  # TF32 makes 1 of it.
        for precision in None, "tensorfloat32", "highest", jax.lax.DotAlgorithmPreset.F32_F32_F32:
            print(jnp.matmul(x, x, precision=precision)[0, 0] == 64)
        with jax.default_matmul_precision("highest"):
            print((x @ x)[0, 0] == 64)
    """
    output = python(script, TENSORD_SERVER="", TENSORD_DEVICES="cuda", LD_LIBRARY_PATH=str(SIMULATOR))
    assert output.split() == ["True", "True", "False", "False", "False"]
