"""Writes what the bundle's steps need to know of the benchmarks, so that a GPU's host spends no time on it.

usage: export_workloads.py BENCH_FOLDER OUT_FOLDER
"""

import runpy
import sys
from itertools import chain, zip_longest
from pathlib import Path

import jax
import numpy as np


def main(bench: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    small, large = (runpy.run_path(str(bench / name))["FAMILIES"] for name in ("workloads.py", "gpu_workloads.py"))
    (out / "small").write_text("".join(f"{family}\n" for family in small))
    # The families take turns, so that a step which is cut short has seen something of each.
    workloads = [build for build in chain(*zip_longest(*reversed(large.values()))) if build]
    (out / "large").write_text("".join(f"{build.__name__}\n" for build in workloads))
    for build in workloads:
        function, arguments = build(np.random.default_rng(0))
        arguments = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arguments)
        lowered = jax.jit(function, keep_unused=True).trace(*arguments).lower(lowering_platforms=("cuda",))
        (out / f"{build.__name__}.hlo").write_text(lowered.as_text(dialect="hlo"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
