"""Times a transformer's training step over several CPU devices, on tensord and on JAX's own CPU backend.

    python benchmarks/sharded_steps.py [--devices 2 8] [--ways data full tensor] [--width N] [--rounds N]

It needs the package `tensord`, or PYTHONPATH=build/client/python. The step is jitted with shardings on its arguments and
results alone. Every measurement has a process of its own, the backends take turns, and the times are medians. The
memory is what the compiler says that one device needs: arguments, results and temporaries, less what is donated.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

Tree = Any
LAYERS, HEADS, VOCABULARY, BATCH, LENGTH = 4, 8, 2048, 16, 128
WAYS = {"data": "data-parallel", "full": "fully sharded", "tensor": "tensor-parallel"}
# The dimension of each weight that tensor parallelism splits.
TENSOR_AXES = {"embed": 1, "query": 1, "key": 1, "value": 1, "mix": 0, "up": 1, "up_bias": 0, "down": 0, "unembed": 1}


def make_weights(width: int) -> Tree:
    rng = np.random.default_rng(0)

    def matrix(rows: int, columns: int) -> Any:
        return rng.normal(0, rows**-0.5, (rows, columns)).astype(np.float32)

    def layer() -> Tree:
        return {name: matrix(width, width) for name in ("query", "key", "value", "mix")} | {
            "up": matrix(width, 4 * width),
            "up_bias": np.zeros(4 * width, np.float32),
            "down": matrix(4 * width, width),
            "down_bias": np.zeros(width, np.float32),
            "attention_scale": np.ones(width, np.float32),
            "dense_scale": np.ones(width, np.float32),
        }

    layers = [layer() for _ in range(LAYERS)]
    return {"embed": matrix(VOCABULARY, width), "layers": layers, "unembed": matrix(width, VOCABULARY)}


def normalize(x: jax.Array) -> jax.Array:
    x = x - x.mean(-1, keepdims=True)
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def attend(layer: Tree, x: jax.Array) -> jax.Array:
    q, k, v = ((x @ layer[name]).reshape(BATCH, LENGTH, HEADS, -1) for name in ("query", "key", "value"))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
    shares = jax.nn.softmax(jnp.where(jnp.tri(LENGTH, dtype=bool), scores, -1e30))
    mixed: jax.Array = jnp.einsum("bhqk,bkhd->bqhd", shares, v).reshape(x.shape) @ layer["mix"]
    return mixed


def loss_of(weights: Tree, tokens: jax.Array, activations: NamedSharding) -> jax.Array:
    x = weights["embed"][tokens[:, :-1]]
    for layer in weights["layers"]:
        x = jax.lax.with_sharding_constraint(x, activations)
        x = x + attend(layer, normalize(x) * layer["attention_scale"])
        x = jax.lax.with_sharding_constraint(x, activations)
        hidden = jax.nn.gelu(normalize(x) * layer["dense_scale"] @ layer["up"] + layer["up_bias"])
        x = x + hidden @ layer["down"] + layer["down_bias"]
    x = jax.lax.with_sharding_constraint(x, activations)
    scores = jax.nn.log_softmax(normalize(x) @ weights["unembed"])
    return -(scores * jax.nn.one_hot(tokens[:, 1:], VOCABULARY)).sum(-1).mean()


def spec_of(way: str, name: str, weight: Any) -> P:
    axis = {"data": None, "full": 0 if weight.ndim > 1 else None, "tensor": TENSOR_AXES.get(name)}[way]
    return P(*("all" if i == axis else None for i in range(weight.ndim)))


def compile_step(way: str, devices: int, width: int) -> tuple[Any, Tree, jax.Array]:
    """One step of Adam, its state and its batch."""
    mesh = Mesh(np.array(jax.devices()[:devices]), ("all",), axis_types=(AxisType.Auto,))
    batches = NamedSharding(mesh, P() if way == "tensor" else P("all"))
    weights = make_weights(width)
    layout = jax.tree.map_with_path(lambda path, w: NamedSharding(mesh, spec_of(way, path[-1].key, w)), weights)

    def step(state: Tree, tokens: jax.Array) -> tuple[Tree, jax.Array]:
        weights, mean, square = state
        loss, gradients = jax.value_and_grad(loss_of)(weights, tokens, batches)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
        square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, gradients)
        weights = jax.tree.map(lambda w, m, s: w - 1e-4 * m / (jnp.sqrt(s) + 1e-8), weights, mean, square)
        return (weights, mean, square), loss

    state = jax.device_put((weights, *(jax.tree.map(np.zeros_like, weights) for _ in range(2))), (layout,) * 3)
    tokens = jax.device_put(np.random.default_rng(1).integers(VOCABULARY, size=(BATCH, LENGTH + 1), dtype="i"), batches)
    jitted = jax.jit(step, donate_argnums=0, out_shardings=((layout,) * 3, NamedSharding(mesh, P())))
    return jitted.lower(state, tokens).compile(), state, tokens


def measure(way: str, devices: int, width: int, steps: int) -> dict[str, float]:
    step, state, tokens = compile_step(way, devices, width)
    seconds = []
    for _ in range(steps + 2):
        start = time.perf_counter()
        state, loss = jax.block_until_ready(step(state, tokens))
        seconds.append(time.perf_counter() - start)
    sizes = step.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return {"seconds": statistics.median(seconds[2:]), "bytes": held + sizes.temp_size_in_bytes, "loss": float(loss)}


def measure_apart(platform: str, way: str, devices: int, options: argparse.Namespace) -> dict[str, float]:
    count = str(devices)
    environment = os.environ | {"JAX_PLATFORMS": platform, "TENSORD_CPU_DEVICES": count, "JAX_NUM_CPU_DEVICES": count}
    command = [sys.executable, __file__, "--alone", "--ways", way, "--devices", count]
    command += ["--width", str(options.width), "--steps", str(options.steps)]
    return dict(json.loads(subprocess.check_output(command, env=environment)))


def compare(way: str, devices: int, options: argparse.Namespace) -> None:
    rounds = [[measure_apart(p, way, devices, options) for p in ("tensord,cpu", "cpu")] for _ in range(options.rounds)]
    ours, theirs = rounds[0]
    if abs(ours["loss"] - theirs["loss"]) > 1e-3 * theirs["loss"]:
        sys.exit(f"{WAYS[way]} on {devices} devices: the losses are {ours['loss']} and {theirs['loss']}")
    our_ms, their_ms = (1e3 * statistics.median(run["seconds"] for run in runs) for runs in zip(*rounds))
    print(
        f"{WAYS[way]:16}{devices:8}{our_ms:12.0f}{their_ms:8.0f}{their_ms / our_ms:9.2f}"
        f"{ours['bytes'] / 2**20:13.1f}{theirs['bytes'] / 2**20:9.1f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--devices", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--ways", choices=WAYS, nargs="+", default=list(WAYS))
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        print(json.dumps(measure(options.ways[0], options.devices[0], options.width, options.steps)))
        return
    print(f"{'':16}{'devices':>8}{'tensord ms':>12}{'XLA ms':>8}{'speedup':>9}{'tensord MiB':>13}{'XLA MiB':>9}")
    for way in options.ways:
        for devices in options.devices:
            compare(way, devices, options)


if __name__ == "__main__":
    main()
