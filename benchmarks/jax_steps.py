"""Times training steps from Python, on tensord and on JAX's own CPU backend, and counts the round trips that they cost.

    python benchmarks/jax_steps.py [--rounds N] [--delay-ms MS] [--only times|trips]

It needs the package `tensord`, or PYTHONPATH=build/client/python. Each step uploads a new batch. Every measurement has
a process of its own, the backends take turns, and the figures are medians.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensord

Tree = Any
# The batch and the widths of a perceptron's layers, whether the step is jitted, and how many steps are timed.
CASES = {
    "small, jitted": (32, (64, 128, 128, 10), True, 2000),
    "large, jitted": (256, (784, 1024, 1024, 10), True, 30),
    "small, not jitted": (32, (64, 128, 128, 10), False, 20),
    "large, not jitted": (256, (784, 1024, 1024, 10), False, 10),
}
DELAYED_STEPS = 100


def loss_of(layers: Tree, x: jax.Array, labels: jax.Array) -> jax.Array:
    for weights, bias in layers[:-1]:
        x = jax.nn.gelu(x @ weights + bias)
    scores = jax.nn.log_softmax(x @ layers[-1][0] + layers[-1][1])
    return -jnp.take_along_axis(scores, labels[:, None], axis=1).mean()


def adam_step(state: Tree, x: jax.Array, labels: jax.Array) -> Tree:
    layers, mean, square = state
    gradients = jax.grad(loss_of)(layers, jnp.asarray(x), jnp.asarray(labels))
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
    square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, gradients)
    return jax.tree.map(lambda w, m, s: w - 1e-4 * m / (jnp.sqrt(s) + 1e-8), layers, mean, square), mean, square


def measure(case: str, count: int) -> float:
    """Seconds for so many of the case's steps, until the last result is ready."""
    batch, widths, is_jitted, _ = CASES[case]
    rng = np.random.default_rng(0)
    layers = [(rng.normal(0, m**-0.5, (m, n)), np.zeros(n)) for m, n in itertools.pairwise(widths)]
    zeros = jax.tree.map(np.zeros_like, layers)
    state = jax.tree.map(lambda array: jnp.array(array, jnp.float32), (layers, zeros, zeros))
    batches = [
        (rng.standard_normal((batch, widths[0]), np.float32), rng.integers(widths[-1], size=batch, dtype=np.int32))
        for _ in range(count)
    ]
    step: Any = jax.jit(adam_step, donate_argnums=0) if is_jitted else adam_step
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        for x, labels in batches:
            state = step(state, x, labels)
        jax.block_until_ready(state)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def measure_apart(case: str, count: int, platforms: str, server: str) -> float:
    environment = os.environ | {"JAX_PLATFORMS": platforms, "TENSORD_SERVER": server}
    command = [sys.executable, __file__, "--case", case, "--steps", str(count)]
    return float(json.loads(subprocess.check_output(command, env=environment)))


def compare_times(server: str, rounds: int) -> None:
    print(f"{'ms for a step':20}{'tensord':>10}{'JAX CPU':>10}{'ratio':>8}")
    for case, (*_, count) in CASES.items():
        pairs = [
            [measure_apart(case, count, platforms, server) for platforms in ("tensord,cpu", "cpu")]
            for _ in range(rounds)
        ]
        ours, theirs = (statistics.median(column) / count * 1e3 for column in zip(*pairs))
        print(f"{case:20}{ours:10.3f}{theirs:10.3f}{ours / theirs:8.2f}")


def measure_delayed(case: str, server: str, round_trip: float) -> float:
    with tempfile.TemporaryDirectory() as folder:
        proxy = Path(__file__).with_name("delay.py")
        command = [sys.executable, str(proxy), f"{folder}/socket", server.removeprefix("unix:"), str(round_trip)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout and process.stdout.readline(), "the proxy did not start"
            return measure_apart(case, DELAYED_STEPS, "tensord,cpu", f"unix:{folder}/socket")


def count_trips(server: str, round_trip: float) -> None:
    case = "small, jitted"
    near, far = (measure_delayed(case, server, delay) for delay in (0, round_trip))
    print(
        f"{DELAYED_STEPS} jitted steps take {near * 1e3:.0f} ms, and {far * 1e3:.0f} ms with round trips of "
        f"{round_trip * 1e3:g} ms: {(far - near) / round_trip:.1f} round trips more"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--delay-ms", type=float, default=20)
    parser.add_argument("--only", choices=("times", "trips"))
    parser.add_argument("--case", choices=CASES, help=argparse.SUPPRESS)
    parser.add_argument("--steps", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(json.dumps(measure(options.case, options.steps)))
        return
    with tensord.private_server() as server:
        if options.only != "trips":
            compare_times(server, options.rounds)
        if options.only != "times":
            count_trips(server, options.delay_ms / 1e3)


if __name__ == "__main__":
    main()
