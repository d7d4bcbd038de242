"""Times tensord beside XLA on the same JAX programs, checks that they agree, and prints a Markdown table.

Needs jax and a release build. Example: python benchmarks/compare.py unet k_means --chart speed.svg
"""

from __future__ import annotations

import argparse
import html
import json
import math
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

HERE = Path(__file__).parent
SECONDS_PER_TURN = 0.3
# Relative error in the L2 norm, by type. Other types must be equal.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 3e-3, "bfloat16": 2e-2}
# So that one slow spot of XLA's, or one program without temporaries, does not decide a mean.
MOST_COUNTED_SPEED_UP = 10
LEAST_COUNTED_BYTES = 1 << 16


@dataclass
class Best:
    run_ms: float = math.inf
    compile_ms: float = math.inf
    temp_bytes: int = 0

    def add(self, run_ms: list[float], compile_ms: float, temp_bytes: int) -> None:
        self.run_ms = min(self.run_ms, *run_ms)
        self.compile_ms = min(self.compile_ms, compile_ms)
        self.temp_bytes = max(temp_bytes, LEAST_COUNTED_BYTES)


@dataclass
class Row:
    name: str
    xla: Best
    tensord: Best

    @property
    def speed_up(self) -> float:
        return self.xla.run_ms / self.tensord.run_ms

    @property
    def compile_speed_up(self) -> float:
        return self.xla.compile_ms / self.tensord.compile_ms

    @property
    def memory_ratio(self) -> float:
        return self.tensord.temp_bytes / self.xla.temp_bytes


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def run_count(run_ms: float) -> int:
    return min(max(int(SECONDS_PER_TURN * 1e3 / run_ms), 5), 2000)


def time_xla(lowered: jax.stages.Lowered, arguments: Any, best: Best) -> list[np.ndarray]:
    start = time.perf_counter()
    compiled = lowered.compile()
    compile_ms = (time.perf_counter() - start) * 1e3

    def run() -> Any:
        return jax.block_until_ready(compiled(*arguments))

    results = [np.array(leaf) for leaf in jax.tree.leaves(run())]
    analysis: Any = compiled.memory_analysis()
    best.add([milliseconds(run) for _ in range(run_count(milliseconds(run)))], compile_ms, analysis.temp_size_in_bytes)
    return results


def check(folder: Path, expected: list[np.ndarray]) -> None:
    for index, want in enumerate(expected):
        got = np.load(folder / f"out{index}.npy").view(want.dtype).astype(np.float64)
        error = np.square(got - want.astype(np.float64)).sum()
        if not error <= TOLERANCES.get(want.dtype.name, 0) ** 2 * np.square(want.astype(np.float64)).sum():
            sys.exit(f"compare: result {index} of {folder.name} differs from XLA's")


def measure(workload: Callable[..., Any], folder: Path, tensorctl: Path, turns: int) -> Row:
    row = Row(workload.__name__, Best(), Best())
    function, inputs = workload(np.random.default_rng(zlib.crc32(row.name.encode())))
    leaves = jax.tree.leaves(inputs)
    jax.config.update("jax_enable_x64", any(leaf.itemsize == 8 for leaf in leaves))
    arguments = jax.block_until_ready(jax.device_put(inputs))
    files = [folder / f"argument{index}.npy" for index in range(len(leaves))]
    for path, leaf in zip(files, leaves, strict=True):
        np.save(path, leaf)
    for _ in range(turns):
        jax.clear_caches()
        lowered = jax.jit(function, keep_unused=True).lower(*arguments)
        (folder / "program.hlo").write_text(lowered.as_text("hlo"))
        expected = time_xla(lowered, arguments, row.xla)
        runs = run_count(min(row.tensord.run_ms, row.xla.run_ms))
        command = [tensorctl, "bench", folder / "program.hlo", *files, "--device", "cpu", "--out", folder, "--json"]
        command += ["--server", "private"]
        report = json.loads(subprocess.check_output([*map(str, command), "--runs", str(runs)]))
        row.tensord.add(report["run_ms"], report["compile_ms"], report["temp_bytes"])
        check(folder, expected)
    return row


def table_line(row: Row) -> str:
    runs = f"{row.xla.run_ms:.3g} | {row.tensord.run_ms:.3g} | {row.speed_up:.2f}"
    compiles = f"{row.xla.compile_ms:.0f} | {row.tensord.compile_ms:.0f} | {row.compile_speed_up:.1f}"
    return f"| `{row.name}` | {runs} | {compiles} | {row.memory_ratio:.2f} |"


def mean_line(rows: list[Row]) -> str:
    run = statistics.geometric_mean(min(row.speed_up, MOST_COUNTED_SPEED_UP) for row in rows)
    compiling = statistics.geometric_mean(min(row.compile_speed_up, MOST_COUNTED_SPEED_UP) for row in rows)
    memory = statistics.geometric_mean(row.memory_ratio for row in rows)
    return f"| **geometric mean** | | | **{run:.2f}** | | | **{compiling:.1f}** | **{memory:.2f}** |"


def draw_chart(rows: list[Row]) -> str:
    """Bars from 1, on a logarithmic axis."""
    origin, octave, pitch, longest = 240, 100, 18, 16
    height = pitch * len(rows) + 50
    parts = [f'<rect width="700" height="{height}" fill="white"/>']
    for tick in (0.5, 1, 2, 4, 8, longest):
        x = origin + octave * math.log2(tick)
        parts.append(f'<path d="M{x:.0f} 25V{height - 22}" stroke="#ccc"/>')
        parts.append(f'<text x="{x:.0f}" y="{height - 8}" text-anchor="middle">{tick:g}×</text>')
    parts.append(f'<text x="{origin}" y="16" font-weight="bold">Run speed-up over XLA</text>')
    for index, row in enumerate(sorted(rows, key=lambda row: -row.speed_up)):
        y, width = 30 + pitch * index, octave * math.log2(min(max(row.speed_up, 0.5), longest))
        parts.append(f'<path d="M{origin} {y}h{width:.0f}v13H{origin}z" fill="{"#37a" if width > 0 else "#c53"}"/>')
        parts.append(f'<text x="5" y="{y + 11}">{html.escape(row.name)}</text>')
        parts.append(f'<text x="{origin + max(width, 0) + 4:.0f}" y="{y + 11}">{row.speed_up:.1f}</text>')
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {height}" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="default: all")
    parser.add_argument("--workloads", type=Path, default=HERE / "workloads.py", help="a file that defines FAMILIES")
    parser.add_argument("--build", type=Path, default=HERE.parent / "build")
    parser.add_argument("--turns", type=int, default=3, help="how often each side compiles and runs (default: 3)")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    options = parser.parse_args()
    families = runpy.run_path(str(options.workloads))["FAMILIES"]
    workloads = {workload.__name__: workload for family in families.values() for workload in family}
    if unknown := set(options.names) - set(workloads):
        parser.error(f"no workload {', '.join(sorted(unknown))}; there are: {', '.join(workloads)}")

    jax.config.update("jax_platforms", "cpu")
    print(f"JAX {jax.__version__}\n")
    print("| workload | XLA ms | tensord ms | speed-up | XLA compile ms | tensord compile ms | speed-up | memory |")
    print("| --- |" + " ---: |" * 7)
    rows = []
    for name in options.names or workloads:
        with tempfile.TemporaryDirectory() as parent:
            (folder := Path(parent) / name).mkdir()
            rows.append(measure(workloads[name], folder, options.build / "client" / "tensorctl", options.turns))
        print(table_line(rows[-1]), flush=True)
    print(mean_line(rows))
    if options.chart:
        options.chart.write_text(draw_chart(rows))


if __name__ == "__main__":
    main()
