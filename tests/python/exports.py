"""Runs a function as it is saved from JAX's `cpu` lowering, which calls LAPACK by name."""

import jax
import numpy as np

UNSTABLE = [f"lapack_{letter}{name}_ffi" for letter in "sdcz" for name in ("geqp3", "ormqr", "unmqr")]
UNCHECKED = [
    jax.export.DisabledSafetyCheck.custom_call(name) for name in [*UNSTABLE, "tridiagonal_solve_perturbed_ffi"]
]


def run_saved(function, *arguments):
    saved = jax.export.export(jax.jit(function), platforms=["cpu"], disabled_checks=UNCHECKED)(*arguments)
    return jax.tree.map(np.asarray, saved.call(*arguments))
