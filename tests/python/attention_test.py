"""The ways to write attention that the CPU's routine takes, and some that only look like them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import tensorctl
from numpy.testing import assert_allclose

BATCH, HEADS, QUERIES, KEYS, WIDTH = 2, 4, 77, 210, 24
random = np.random.default_rng(0)
ARRAYS = {
    "q": random.standard_normal((BATCH, QUERIES, HEADS, WIDTH), np.float32),
    "k": random.standard_normal((BATCH, KEYS, HEADS, WIDTH), np.float32),
    "v": random.standard_normal((BATCH, KEYS, HEADS, WIDTH), np.float32),
    "bias": random.standard_normal((1, HEADS, QUERIES, KEYS), np.float32),
    "mask": random.random((BATCH, 1, QUERIES, KEYS)) < 0.7,
    "padding": np.arange(KEYS) >= np.array([110, KEYS])[:, None, None, None],
}
attend = jax.nn.dot_product_attention


def by_hand(a, change=lambda scores: scores, values=None):
    weights = jax.nn.softmax(change(jnp.einsum("bqhd,bkhd->bhqk", a["q"], a["k"]) / 5))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, a["v"] if values is None else values)


def from_one_projection(a):
    return attend(*jnp.unstack(jnp.tanh(a["k"][:, :, None] * jnp.arange(1.0, 4)[:, None, None]), axis=2))


def with_the_width_first(a):
    q, k, v = (a[name][0, :, 0].T for name in "kvk")
    return v[:9] @ jax.nn.softmax(k.T @ q, axis=0)


ROUTED = {
    "plain": lambda a: attend(a["q"], a["k"], a["v"]),
    "causal": lambda a: attend(a["q"], a["k"], a["v"], is_causal=True),
    "causal with few keys": lambda a: attend(a["k"], a["q"], a["q"], is_causal=True),
    "grouped": lambda a: attend(a["q"], a["k"][:, :, :2], a["v"][:, :, 2:], is_causal=True),
    "window": lambda a: attend(a["k"], a["k"], a["v"], local_window_size=(20, 0)),
    "bias and mask": lambda a: by_hand(a, lambda s: jnp.where(a["mask"], a["bias"] + s, -1e9)),
    "padding that hides all": lambda a: by_hand(a, lambda s: jnp.where(a["padding"], s, -jnp.inf)),
    "hidden where true": lambda a: by_hand(a, lambda s: jnp.where(a["padding"], -1e4, s)),
    "bias for each query": lambda a: by_hand(a, lambda s: s + a["bias"][..., :1]),
    "narrower values": lambda a: by_hand(a, values=a["v"][..., 3:14]),
    "every other value": lambda a: by_hand(a, values=a["v"][..., ::2]),
    "one projection": from_one_projection,
    "width first": with_the_width_first,
}
KEPT = {
    "capped": lambda a: by_hand(a, jnp.tanh),
    "rounded": lambda a: by_hand(a, lambda s: jnp.round(s).astype(jnp.bfloat16).astype(jnp.float32)),
    "a mask from the scores": lambda a: by_hand(a, lambda s: jnp.where(s > 100, -1e4, s)),
}


@pytest.mark.parametrize("name", ROUTED | KEPT)
def test_results_are_those_of_the_cpu_backend(name, tmp_path):
    function = jax.jit((ROUTED | KEPT)[name])
    assert_allclose(function(ARRAYS), function(jax.device_put(ARRAYS, jax.devices("cpu")[0])), atol=2e-5)
    (tmp_path / "a.hlo").write_text(function.lower(ARRAYS).as_text("hlo"))
    plan = tensorctl("explain", tmp_path / "a.hlo", "--device", "cpu", "--after", "buffer-reuse")
    assert ("ROUTINE" in plan) == (name in ROUTED)
