"""Trains a small network on the devices of all processes of a job. Each process reads its own part of the batch."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, NamedSharding, P
from jax.sharding import AxisType

Weights = tuple[Array, Array]


def loss(weights: Weights, x: Array) -> Array:
    return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - jnp.sin(x[:, :1])) ** 2)


@jax.jit(donate_argnums=0)
def step(weights: Weights, x: Array) -> tuple[Weights, Array]:
    value, gradients = jax.value_and_grad(loss)(weights, x)
    return jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, weights, gradients), value


jax.distributed.initialize()  # It finds the other processes under Slurm and Kubernetes.
mesh = jax.make_mesh((jax.device_count(),), ("batch",), axis_types=(AxisType.Auto,))
random = np.random.default_rng(0)
first, second = random.standard_normal((8, 64), np.float32) / 8, random.standard_normal((64, 1), np.float32) / 8
weights = jax.device_put((first, second), NamedSharding(mesh, P()))
for number in range(100):
    own = np.split(random.normal(size=(512, 8)), jax.process_count())[jax.process_index()]
    weights, value = step(weights, jax.make_array_from_process_local_data(NamedSharding(mesh, P("batch")), own))
    if number % 33 == 0:
        print(f"step {number}: loss {float(value)}")
