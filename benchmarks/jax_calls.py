"""Times eager code, callbacks and transfers from Python, on tensord and on JAX's own CPU backend.

    python benchmarks/jax_calls.py [GLOB]... [--devices N] [--rounds N] [--seconds S]

It needs the package `tensord`, or PYTHONPATH=build/client/python. Each backend has a process of its own, and they take
turns at every case. A figure is the median over the rounds. `first` is the case's first call, which compiles.
"""

import argparse
import fnmatch
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensord
from jax.experimental import io_callback

Action = Callable[[], Any]
# Each makes an action, and says how many operations that stands for. Its result is waited for.
CASES: dict[str, tuple[Callable[[], Action], int]] = {}
TURNS = 200


def case(name: str, count: int = 1) -> Callable[[Callable[[], Action]], None]:
    return lambda make: CASES.update({name: (make, count)})


def numbers(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def on_array(name: str, shape: tuple[int, ...], function: Callable[[jax.Array], Any], count: int = 1) -> None:
    case(name, count)(lambda: partial(function, jax.device_put(numbers(*shape))))


# ---- Eager code ----


def halve_until_small(x: jax.Array) -> jax.Array:
    while x.max() > 1e-6:
        x = x * 0.5
    return x


def chain(x: jax.Array) -> jax.Array:
    for _ in range(50):
        x = jnp.tanh(x) + x
    return x


on_array("eager/float", (100,), lambda x: float((x * x + 1).sum()))
on_array("eager/item", (), lambda x: (-x).item())
on_array("eager/while", (100,), halve_until_small, 20)
on_array("eager/chain", (100,), chain, 100)
on_array("eager/chain_64k", (256, 256), chain, 100)
on_array("eager/scalar_operands", (100,), lambda x: (x * 2.5 + 1) / 3 - 0.5)
on_array("eager/index", (100, 10), lambda x: float(x[3, 4]))
on_array("eager/slice", (100, 10), lambda x: x[2:50, ::2])
on_array("eager/update", (100,), lambda x: x.at[3].set(1))
on_array("eager/mask", (100,), lambda x: x[x > 0.5])
on_array("eager/iterate", (20,), lambda x: [float(one) for one in x], 20)
on_array("eager/asarray", (100,), lambda x: np.asarray(x + x))
on_array("eager/device_get", (100,), lambda x: jax.device_get([x + x for _ in range(20)]), 20)
on_array("eager/grad", (100,), jax.grad(lambda x: jnp.tanh(x * x).sum()))
on_array("eager/tree_map", (100,), lambda x: jax.tree.map(lambda a: a - 0.1 * a, [x] * 200), 200)
on_array("eager/stack", (100,), lambda x: jnp.stack([x] * 30))
on_array("eager/tolist", (100,), lambda x: (x + x).tolist())
on_array("eager/print", (10,), lambda x: str(x + x))
on_array("eager/pickle", (100,), lambda x: pickle.dumps(x + x))
on_array("eager/vmap", (10, 10), jax.vmap(lambda x: jnp.dot(x, x) / 2))
on_array("eager/allclose", (100,), lambda x: bool(jnp.allclose(x, x + 1)))
on_array("eager/to_cpu", (100,), lambda x: jax.device_put(x + x, jax.devices("cpu")[0]))
on_array("eager/cond", (), lambda x: jax.lax.cond(x > 0, jnp.sin, jnp.cos, x))
case("eager/put_tree", 100)(lambda: partial(jax.device_put, list(numbers(100, 10))))
case("eager/device_put")(lambda: partial(jax.device_put, numbers(100)))
case("eager/array")(lambda: partial(jnp.array, [1.0, 2.0, 3.0]))
case("eager/zeros")(lambda: partial(jnp.zeros, 100))
case("eager/split")(lambda: partial(lambda key: jax.random.normal(jax.random.split(key)[1], (10,)), jax.random.key(0)))

# ---- Jitted calls ----

on_array("call/trivial", (100,), jax.jit(lambda x: x + 1))
on_array("call/medium", (300, 1000), jax.jit(lambda x: x * x))
loss = jax.jit(lambda x: jnp.tanh(x @ x).sum())
on_array("call/read_loss", (64, 64), lambda x: float(loss(x)))
case("call/numpy_argument")(lambda: partial(jax.jit(lambda x: x + 1), numbers(100)))
case("call/scalar_arguments")(lambda: partial(jax.jit(lambda a, b, c: a * b + c), 1.5, 2, 0.5))


@case("call/300_arguments")
def many_arguments() -> Action:
    return partial(jax.jit(partial(jax.tree.map, jnp.negative)), jax.device_put(list(numbers(300, 10))))


# ---- Calls on several devices, with --devices ----


def spread(array: np.ndarray, *axes: str) -> jax.Array:
    mesh = jax.sharding.Mesh(jax.devices(), "d")
    placed: jax.Array = jax.device_put(array, jax.NamedSharding(mesh, jax.P(*axes)))
    return placed


def on_shards(name: str, shape: tuple[int, ...], function: Callable[[jax.Array], Any], count: int = 1) -> None:
    case(f"sharded/{name}", count)(lambda: partial(function, spread(numbers(*shape), "d")))


on_shards("trivial", (64,), jax.jit(lambda x: x + 1))
on_shards("chain", (64,), chain, 100)
on_shards("sum", (64,), jax.jit(jnp.sum))
on_shards("read_loss", (64, 64), lambda x: float(loss(x)))
on_shards("asarray", (64,), lambda x: np.asarray(x + x))
case("sharded/device_put")(lambda: partial(spread, numbers(64), "d"))
case("sharded/replicate_4m")(lambda: partial(lambda array: -spread(array), numbers(1000, 1000)))


@case("sharded/100_arguments")
def many_sharded_arguments() -> Action:
    return partial(jax.jit(partial(jax.tree.map, jnp.negative)), [spread(row, "d") for row in numbers(100, 64)])


# ---- Callbacks in a loop ----


def in_loop(name: str, body: Callable[[jax.Array], jax.Array], size: int = 10) -> None:
    on_array(name, (size,), jax.jit(lambda x: jax.lax.fori_loop(0, TURNS, lambda _, x: body(x), x)), TURNS)


def noting(note: Callable[..., None], x: jax.Array) -> jax.Array:
    note(x)
    return x + 1


in_loop("callback/pure", lambda x: jax.pure_callback(np.negative, x, x))
in_loop("callback/pure_three", lambda x: sum(jax.pure_callback(lambda *all: all, (x, x, x), x, x + 1, x + 2)) / 3)  # type: ignore[arg-type, return-value]
in_loop("callback/pure_400k", lambda x: jax.pure_callback(np.negative, x, x), 100_000)
on_array("callback/in_a_call", (10,), jax.jit(lambda x: jax.pure_callback(np.negative, x, x)))
in_loop("callback/io", lambda x: io_callback(np.negative, x, x, ordered=True))
in_loop("callback/debug", partial(noting, partial(jax.debug.callback, lambda _: None)))
in_loop("callback/print", partial(noting, lambda x: jax.debug.print("{}", x[0])))

# ---- Transfers. Each ends in a sum or a copy, since JAX's CPU would otherwise only borrow the memory. ----

VIEWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "dense": lambda a: a,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "planes": lambda a: a.reshape(-1, a.shape[1], 4).transpose(2, 0, 1),
}


def upload(side: int, view: str) -> Action:
    return partial(jax.jit(jnp.sum), VIEWS[view](numbers(side, side)))


for size, side in {"40k": 100, "4m": 1000, "40m": 3200}.items():
    for view in VIEWS:
        case(f"upload/{view}_{size}")(partial(upload, side, view))
    on_array(f"download/{size}", (side, side), lambda x: np.array(-x))


# ---- Measuring ----


def seconds_of(action: Action) -> float:
    start = time.perf_counter()
    jax.block_until_ready(action())
    return time.perf_counter() - start


def serve(seconds: float) -> None:
    """Answers each case's name with the time of its first call, and later with the mean of many."""
    answers, sys.stdout = sys.stdout, open(os.devnull, "w")  # noqa: SIM115
    seconds_of(lambda: jnp.ones(7, jnp.int8) ^ 1)
    made, action = "", lambda: None
    for name in map(str.strip, sys.stdin):
        make, count = CASES[name]
        if name != made:
            made, action = name, make()
            print(seconds_of(action), file=answers, flush=True)
            continue
        samples, end = [], time.perf_counter() + seconds
        while time.perf_counter() < end:
            samples.append(seconds_of(action))
        print(statistics.fmean(samples) / count, file=answers, flush=True)


@contextmanager
def backend(platforms: str, server: str, seconds: float) -> Iterator[Callable[[str], float]]:
    environment = os.environ | {"JAX_PLATFORMS": platforms, "TENSORD_SERVER": server}
    command = [sys.executable, __file__, "--serve", "--seconds", str(seconds)]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        def ask(name: str) -> float:
            assert child.stdin and child.stdout
            time.sleep(0.002)  # The other side's threads stop polling.
            print(name, file=child.stdin, flush=True)
            return float(child.stdout.readline())

        yield ask


def compare(names: list[str], rounds: int, seconds: float) -> None:
    print(f"{'':26}{'tensord us':>12}{'JAX CPU us':>12}{'ratio':>7}{'first: tensord ms':>19}{'JAX CPU ms':>12}")
    with (
        tensord.private_server("--no-cache-dir") as server,
        backend("tensord,cpu", server, seconds) as ours,
        backend("cpu", server, seconds) as theirs,
    ):
        for name in names:
            first, *pairs = [(ours(name), theirs(name)) for _ in range(1 + rounds)]
            us = [statistics.median(column) * 1e6 for column in zip(*pairs)]
            print(
                f"{name:26}{us[0]:12.1f}{us[1]:12.1f}{us[0] / us[1]:7.2f}{first[0] * 1e3:19.1f}{first[1] * 1e3:12.1f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="GLOB", help="such as 'eager/*'")
    parser.add_argument("--devices", default="1", help="how many CPU devices each backend has")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.05, help="of one turn")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.seconds)
        return
    os.environ["TENSORD_CPU_DEVICES"] = os.environ["JAX_NUM_CPU_DEVICES"] = options.devices
    names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)]
    compare(names, options.rounds, options.seconds)


if __name__ == "__main__":
    main()
