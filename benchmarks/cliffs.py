"""Sweeps programs over their sizes, and shows where the cost of an operation or the memory for an element jumps.

Needs jax and a release build. Exits with 1 if there is a cliff. Example: python benchmarks/cliffs.py softmax
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from compare import HERE, SECONDS_PER_TURN, run_count
from jax import Array, ShapeDtypeStruct, lax

CLIFF = 1.5
# Less working memory than this is no one's concern.
LEAST_COUNTED_BYTES = 4 << 20
# A size that needs more is not run.
MOST_BYTES = 2 << 30
# On a shared host the speed changes from second to second. So two sizes whose times jump are timed again, in turns.
SECOND_TURNS = 7


@dataclass
class Program:
    function: Callable[..., Any]
    arguments: list[ShapeDtypeStruct]
    operations: int


@dataclass
class Point:
    size: int
    operations: int
    elements: int
    temp_bytes: int
    path: Path
    run_ms: float | None = None


def floats(*shape: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(shape, jnp.float32)


def attend(queries: Array, keys: Array, values: Array) -> Array:
    return jax.nn.softmax(queries @ keys.mT / 8) @ values


def attention(length: int) -> Program:
    return Program(attend, [floats(2, length, 64)] * 3, 2 * 4 * 64 * length**2)


def attention_gradient(length: int) -> Program:
    forward = attention(length)
    # As in a network, the backward pass cannot start before all of the forward pass has ended.
    gradient = jax.grad(lambda *arrays: jnp.square(jnp.square(attend(*arrays)).sum()), (0, 1, 2))
    return Program(gradient, forward.arguments, 3 * forward.operations)


def quantized_product(weight_type: Any, rows: int) -> Program:
    width = 2048
    return Program(
        lambda x, weights, scales: x @ (weights.astype(x.dtype) * scales),
        [floats(rows, width), ShapeDtypeStruct((width, width), weight_type), floats(width)],
        2 * rows * width**2,
    )


def softmax(length: int) -> Program:
    """About as many elements at each length, so that all are in the same level of cache."""
    rows = (3 << 20) // length
    return Program(jax.nn.softmax, [floats(rows, length)], rows * length)


def convolution(side: int) -> Program:
    layouts = ("NHWC", "HWIO", "NHWC")
    return Program(
        partial(lax.conv_general_dilated, window_strides=(1, 1), padding="SAME", dimension_numbers=layouts),
        [floats(2, side, side, 64), floats(3, 3, 64, 64)],
        2 * 2 * 9 * 64**2 * side**2,
    )


def sizes(first: int, last: int) -> list[int]:
    """Powers of two, and one size between each two."""
    powers = [first << shift for shift in range((last // first).bit_length())]
    return sorted({*powers, *(power * 3 // 2 for power in powers[:-1])})


SWEEPS: dict[str, tuple[Callable[[int], Program], list[int]]] = {
    "attention": (attention, sizes(256, 32768)),
    "attention_gradient": (attention_gradient, sizes(256, 32768)),
    "int8_weights": (partial(quantized_product, jnp.int8), sizes(1, 1024)),
    "int4_weights": (partial(quantized_product, jnp.int4), sizes(1, 1024)),
    "softmax": (softmax, sizes(64, 1 << 20)),
    "convolution": (convolution, sizes(8, 512)),
}


def report(tensorctl: Path, command: str, path: Path, *options: str) -> Any:
    words = [command, str(path), "--server", "private", "--device", "cpu", "--json", *options]
    return json.loads(subprocess.check_output([tensorctl, *words]))


def time_runs(tensorctl: Path, path: Path, count: int) -> float:
    return float(min(report(tensorctl, "bench", path, "--runs", str(count))["run_ms"]))


def measure(size: int, program: Program, path: Path, tensorctl: Path) -> Point:
    path.write_text(jax.jit(program.function).lower(*program.arguments).as_text("hlo"))
    elements = sum(math.prod(argument.shape) for argument in program.arguments)
    point = Point(size, program.operations, elements, report(tensorctl, "explain", path)["temp_bytes"], path)
    if point.temp_bytes <= MOST_BYTES:
        # The first run also pays for touching its memory.
        point.run_ms = warm_ms = time_runs(tensorctl, path, 2)
        if warm_ms < SECONDS_PER_TURN * 1e3:
            point.run_ms = time_runs(tensorctl, path, run_count(warm_ms))
    return point


def jump(before: float, after: float, growth: float) -> float:
    """How far a cost has left the range between staying as it was and growing with the work."""
    return max(after / (before * growth), before / after, 1)


def time_jump(before: Point, after: Point, tensorctl: Path) -> float:
    if not before.run_ms or not after.run_ms:
        return 1
    growth = after.operations / before.operations
    if (first := jump(before.run_ms, after.run_ms, growth)) < CLIFF:
        return first
    count = max(run_count(after.run_ms) // 8, 2)
    turns = [[time_runs(tensorctl, point.path, count) for point in (before, after)] for _ in range(SECOND_TURNS)]
    return jump(1, statistics.median(later / earlier for earlier, later in turns), growth)


def find_cliffs(before: Point, after: Point, tensorctl: Path) -> list[str]:
    temps = (max(point.temp_bytes, LEAST_COUNTED_BYTES) for point in (before, after))
    jumps = {
        "memory": jump(next(temps), next(temps), after.elements / before.elements),
        "time": time_jump(before, after, tensorctl),
    }
    return [f"{what} {factor:.1f}x" for what, factor in jumps.items() if factor >= CLIFF]


def table_line(name: str, point: Point, cliffs: list[str]) -> str:
    speed = f"{point.run_ms:.3g} | {point.operations / point.run_ms / 1e6:.3g}" if point.run_ms else "not run |"
    return f"| `{name}` | {point.size} | {speed} | {point.temp_bytes / 2**20:.1f} | {', '.join(cliffs)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="SWEEP", help=f"of {', '.join(SWEEPS)} (default: all)")
    parser.add_argument("--build", type=Path, default=HERE.parent / "build")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SWEEPS):
        parser.error(f"no sweep {', '.join(sorted(unknown))}")

    jax.config.update("jax_platforms", "cpu")
    print("| sweep | size | ms | operations a ns | working MiB | cliff |\n| --- | ---: | ---: | ---: | ---: | --- |")
    cliff_count = 0
    with tempfile.TemporaryDirectory() as folder:
        tensorctl = options.build / "client" / "tensorctl"
        for name in options.names or SWEEPS:
            make, swept = SWEEPS[name]
            points = [measure(size, make(size), Path(folder) / f"{size}.hlo", tensorctl) for size in swept]
            for before, point in itertools.pairwise([points[0], *points]):
                cliffs = find_cliffs(before, point, tensorctl)
                cliff_count += len(cliffs)
                print(table_line(name, point, cliffs), flush=True)
    sys.exit(f"{cliff_count} cliffs" if cliff_count else 0)


if __name__ == "__main__":
    main()
