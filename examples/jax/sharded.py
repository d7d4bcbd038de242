"""Trains a small network on eight devices: the batch is split four ways, and the hidden layer two ways."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, NamedSharding, P
from jax.sharding import AxisType

Weights = tuple[Array, Array]


def loss(weights: Weights, x: Array, y: Array) -> Array:
    return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - y) ** 2)


@jax.jit(donate_argnums=0)
def step(weights: Weights, x: Array, y: Array) -> tuple[Weights, Array]:
    value, gradients = jax.value_and_grad(loss)(weights, x, y)
    return jax.tree.map(lambda weight, gradient: weight - 0.2 * gradient, weights, gradients), value


mesh = jax.make_mesh((4, 2), ("batch", "hidden"), axis_types=(AxisType.Auto, AxisType.Auto))
random = np.random.default_rng(0)
inputs = random.normal(size=(256, 8))
x, y = jax.device_put((inputs, np.sin(inputs[:, :1])), NamedSharding(mesh, P("batch")))
weights = (
    jax.device_put(random.normal(size=(8, 32)) / 8, NamedSharding(mesh, P(None, "hidden"))),
    jax.device_put(random.normal(size=(32, 1)) / 8, NamedSharding(mesh, P("hidden"))),
)
for _ in range(200):
    weights, value = step(weights, x, y)
print(f"loss {value:.3f} on {mesh.size} {jax.default_backend()} devices")
print("each holds", weights[0].addressable_shards[0].data.shape, "of", weights[0].shape)
