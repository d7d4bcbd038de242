"""Times a random batch of JAX calls on tensord and on XLA, checks that they agree, and lists the slowest first.

A seed draws each case's size, shapes and type, and whether its gradient or its vmap is timed. So each seed is a fresh
batch. Needs jax and a release build. Example: PYTHONPATH=build/client/python python benchmarks/sweep.py 'move/*'
"""

from __future__ import annotations

import argparse
import ctypes
import fnmatch
import math
import os
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from compare import MOST_COUNTED_SPEED_UP, milliseconds
from sweep_cases import CASES, ELEMENTS, TYPES, Draw

FORMS = ("plain", "gradient", "vmap")
BATCH = 6
TURNS = 2
TURN_MS = 30
# Relative error in the L2 norm, by the narrowest float of the case. Integers must be equal.
TOLERANCES = {"float64": 1e-7, "float32": 2e-3, "complex64": 2e-3, "float16": 3e-2, "bfloat16": 1e-1}
# Less working memory than this is no one's concern.
LEAST_COUNTED_BYTES = 1 << 20


@dataclass
class Trial:
    label: str
    function: Callable[..., Any]
    inputs: list[Any]
    tolerance: float


@dataclass
class Row:
    label: str
    xla_ms: float
    tensord_ms: float
    compile_speed_up: float
    memory: float  # Over the larger of XLA's working memory and twice the operands and results.

    @property
    def speed_up(self) -> float:
        return self.xla_ms / self.tensord_ms

    def __str__(self) -> str:
        figures = (self.xla_ms, self.tensord_ms, self.speed_up, self.compile_speed_up, self.memory)
        return " ".join(f"{figure:8.3f}" for figure in figures) + f"  {self.label}"


class Side:
    def __init__(self, platform: str, trial: Trial) -> None:
        self.arguments = jax.block_until_ready(jax.device_put(trial.inputs, jax.devices(platform)[0]))
        self.lowered = jax.jit(trial.function).lower(*self.arguments)
        start = time.perf_counter()
        self.compiled = self.lowered.compile()
        self.compile_s = time.perf_counter() - start
        self.results = [np.array(leaf) for leaf in jax.tree.leaves(self.compiled(*self.arguments))]
        analysis: Any = self.compiled.memory_analysis()
        self.temp_bytes: int = analysis.temp_size_in_bytes
        self.run_ms = math.inf

    def take_turn(self) -> None:
        time.sleep(0.005)  # The other side's threads stop polling.
        left_ms: float = TURN_MS
        while left_ms > 0:
            run_ms = milliseconds(lambda: jax.block_until_ready(self.compiled(*self.arguments)))
            self.run_ms = min(self.run_ms, run_ms)
            left_ms -= max(run_ms, 0.1)


def is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def gradient_of(function: Callable[..., Any], inputs: list[Any]) -> Callable[..., Any]:
    def loss(*arguments: Any) -> Any:
        results = jax.tree.leaves(function(*arguments))
        # A plain sum of squares is constant for a norm, whose gradient would then be only rounding errors.
        return sum(jnp.square(abs(part) + 1).sum() for part in results if jnp.issubdtype(part.dtype, jnp.inexact))

    return jax.grad(loss, [number for number, array in enumerate(inputs) if is_float(array)])


def draw_trial(name: str, seed: int, options: argparse.Namespace) -> Trial:
    case, random = CASES[name], np.random.default_rng([seed, zlib.crc32(name.encode())])
    drawn_size, drawn_type = random.choice(list(ELEMENTS), p=(0.15, 0.65, 0.2)), random.choice(case.types)
    drawn_form = random.choice(FORMS, p=(0.55, 0.3, 0.15))
    size, type_name, form = options.size or drawn_size, options.type or drawn_type, options.form or drawn_form
    dtype = np.dtype(TYPES[type_name])
    if form == "gradient" and not (case.has_gradient and is_float(np.empty(0, dtype))):
        form = "plain"
    jax.config.update("jax_enable_x64", type_name in ("f64", "s64"))
    function, *inputs = case.build(Draw(random, ELEMENTS[size] // (BATCH if form == "vmap" else 1), dtype))
    if form == "gradient":
        function = gradient_of(function, inputs)
    elif form == "vmap":
        function, inputs = jax.vmap(function), [np.stack([array] * BATCH) for array in inputs]
    shapes = " ".join("x".join(map(str, array.shape)) or "()" for array in inputs[:3])
    return Trial(f"{name}@{seed} {form} {type_name} {shapes}", function, inputs, TOLERANCES.get(dtype.name, 2e-3))


def check(ours: list[np.ndarray], theirs: list[np.ndarray], tolerance: float) -> None:
    for index, (got, want) in enumerate(zip(ours, theirs, strict=True)):
        if np.array_equal(got, want):
            continue
        bound = 0 if want.dtype.kind in "biu" else max(tolerance, TOLERANCES.get(want.dtype.name, 0))
        wide = np.complex128 if want.dtype.kind == "c" else np.float64
        counts = ~(np.isinf(want) & (got == want))  # Both may overflow.
        got, want = got[counts].astype(wide), want[counts].astype(wide)
        error = np.linalg.norm(got - want) / np.linalg.norm(want)
        if not error <= bound:
            raise ValueError(f"result {index} differs from XLA's by {error:.2g}")


def measure(trial: Trial, folder: Path | None) -> Row:
    xla, ours = (Side(platform, trial) for platform in ("cpu", "tensord"))
    if folder:
        (folder / f"{trial.label.split()[0].replace('/', '_')}.hlo").write_text(ours.lowered.as_text("hlo"))
    check(ours.results, xla.results, trial.tolerance)
    for _ in range(TURNS):
        xla.take_turn()
        ours.take_turn()
    array_bytes = sum(array.nbytes for array in (*trial.inputs, *ours.results))
    memory = ours.temp_bytes / max(xla.temp_bytes, 2 * array_bytes, LEAST_COUNTED_BYTES)
    return Row(trial.label, xla.run_ms, ours.run_ms, xla.compile_s / ours.compile_s, memory)


def mean(ratios: list[float]) -> float:
    return statistics.geometric_mean(min(ratio, MOST_COUNTED_SPEED_UP) for ratio in ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="GLOB[@SEED]", help="default: all cases")
    parser.add_argument("--seed", type=int, default=1)
    for option, choices in ("size", ELEMENTS), ("type", TYPES), ("form", FORMS):
        parser.add_argument(f"--{option}", choices=list(choices), help="default: drawn for each case")
    parser.add_argument("--hlo", type=Path, metavar="FOLDER", help="save each program there, for tensorctl profile")
    options = parser.parse_args()
    patterns = [pattern.partition("@") for pattern in options.patterns]
    chosen = [(name, int(seed or options.seed)) for glob, _, seed in patterns for name in fnmatch.filter(CASES, glob)]
    if not chosen:
        parser.error(f"no case matches; there are: {', '.join(CASES)}")

    os.environ |= {"TENSORD_SERVER": "private", "TENSORD_DEVICES": "cpu"}
    jax.config.update("jax_platforms", "cpu,tensord")
    # glibc then keeps XLA's freed buffers, so that its runs are not billed for page faults.
    m_trim_threshold, m_top_pad, m_mmap_max = -1, -2, -4
    for setting, value in (m_trim_threshold, 2**31 - 1), (m_top_pad, 2**26), (m_mmap_max, 0):
        ctypes.CDLL(None).mallopt(setting, value)
    measure(Trial("warm-up", jnp.negative, [np.ones(2, np.float32)], 0), None)

    rows, failures = [], []
    for name, seed in chosen:
        trial = draw_trial(name, seed, options)
        try:
            rows.append(measure(trial, options.hlo))
        except (ValueError, jax.errors.JaxRuntimeError) as error:
            failures.append(f"{trial.label}: {error}")
        jax.clear_caches()
    print(f"JAX {jax.__version__}\n  XLA ms  ours ms speed-up  compile   memory")
    print(*sorted(rows, key=lambda row: row.speed_up), sep="\n")
    if rows:
        run, compiling = mean([row.speed_up for row in rows]), mean([row.compile_speed_up for row in rows])
        slower = sum(row.speed_up < 0.9 for row in rows)
        print(f"geometric mean: run {run:.2f}, compile {compiling:.2f}; {slower} of {len(rows)} under 0.9")
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
