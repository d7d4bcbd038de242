"""Programs whose intermediate arrays would be far larger than their inputs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose


def attend(queries, keys, values):
    scores = queries @ keys.mT / 8
    return jax.nn.softmax(jnp.where(jnp.tri(*scores.shape[-2:], dtype=bool), scores, -1e4)) @ values


def two_layers(queries, keys, values):
    hidden = attend(queries, keys, values)
    return jnp.square(attend(hidden, hidden + keys, values).astype(jnp.float32)).sum()


def grouped_heads(queries, keys, values):
    return jax.nn.dot_product_attention(
        queries.reshape(1, -1, 4, 8), keys.reshape(1, -1, 4, 8)[:, :, :2], values.reshape(1, -1, 4, 8)[:, :, :2]
    )


def nearest(points, centres, _):
    distances = jnp.square(points).sum(-1)[..., None] - 2 * points @ centres.mT + jnp.square(centres).sum(-1)[:, None]
    return distances.min(-1), distances.mean(-2)


PROGRAMS = {
    "attention": attend,
    "gradient": jax.grad(lambda *arrays: jnp.square(attend(*arrays)).sum(), (0, 1, 2)),
    "gradient of two layers": jax.grad(two_layers, (0, 1, 2)),
    "grouped heads": grouped_heads,
    "nearest": nearest,
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("length", [1536, 2003])
def test_results_are_those_of_the_cpu_backend(name, length):
    arrays = list(np.random.default_rng(0).standard_normal((3, 3, length, 32), np.float32))
    function = jax.jit(PROGRAMS[name])
    want = jax.tree.leaves(function(*jax.device_put(arrays, jax.devices("cpu")[0])))
    for ours, theirs in zip(jax.tree.leaves(function(*arrays)), want, strict=True):
        assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())


def test_narrow_floats_are_summed_across_chunks_in_f32():
    ones = jnp.ones((4096, 8), jnp.bfloat16)
    sums = jax.jit(lambda x: (jnp.tanh(100 * x @ x.T).T @ x, jnp.tanh(100 * x @ x.T) @ x))(ones)
    assert {float(value) for part in sums for value in np.unique(part)} == {4096}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("length", [8192, 20011, 131072])
def test_working_memory_is_linear_in_the_length(name, length):
    array = jax.ShapeDtypeStruct((3, length, 32), jnp.float32)
    memory = jax.jit(PROGRAMS[name]).lower(array, array, array).compile().memory_analysis()
    assert memory.temp_size_in_bytes < (64 << 20) + 20 * 4 * array.size


def test_an_array_with_many_readers_is_kept_and_not_made_again():
    def balance(points):
        weights, scales = jnp.exp(points @ points.T), points[:, 0]
        for _ in range(10):
            scales = 1 / (weights @ (1 / (scales @ weights)))
        return scales

    memory = jax.jit(balance).lower(jnp.ones((4000, 16))).compile().memory_analysis()
    assert memory.temp_size_in_bytes >= 4 * 4000**2


@pytest.mark.parametrize("count", [2048, 4097])
def test_the_gradient_of_a_minimum_finds_its_element(count):
    def chamfer_distance(a, b):
        distances = jnp.square(a[:, None] - b).sum(-1)
        return distances.min(0).mean() + distances.min(1).mean()

    points = list(np.random.default_rng(0).standard_normal((2, count, 8), np.float32))
    gradient = jax.jit(jax.grad(chamfer_distance, (0, 1)))
    for ours, theirs in zip(gradient(*points), gradient(*jax.device_put(points, jax.devices("cpu")[0])), strict=True):
        assert_allclose(ours, theirs, atol=1e-6)
