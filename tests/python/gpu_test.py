"""JAX on the simulated GPU, which only a build folder has."""

from collections.abc import Callable
from pathlib import Path

import pytest
import tensord

SIMULATOR = Path(tensord.__file__).parents[3] / "tests" / "simulator"
ON_GPU = {"TENSORD_SERVER": "private", "TENSORD_DEVICES": "cuda", "LD_LIBRARY_PATH": str(SIMULATOR)}

pytestmark = pytest.mark.skipif(not (SIMULATOR / "libcudart.so.13").exists(), reason="needs the simulator")


def test_the_default_precision_is_tf32(python: Callable[..., str]) -> None:
    script = """
        x = jnp.full((64, 64), 1 + 2**-13)  # TF32 makes 1 of it.
        for precision in None, "tensorfloat32", "highest", jax.lax.DotAlgorithmPreset.F32_F32_F32:
            print(jnp.matmul(x, x, precision=precision)[0, 0] == 64)
        with jax.default_matmul_precision("highest"):
            print((x @ x)[0, 0] == 64)
    """
    output = python(script, **ON_GPU)
    assert output.split() == ["True", "True", "False", "False", "False"]


def test_large_decompositions_go_to_cusolver(python: Callable[..., str], tmp_path: Path) -> None:
    script = """
        a = np.random.default_rng(0).normal(size=(257, 260)).astype(np.float32)
        u, s, vt = map(np.asarray, jnp.linalg.svd(a, full_matrices=False))
        np.testing.assert_allclose(s, np.linalg.svd(a, compute_uv=False), atol=1e-4)
        np.testing.assert_allclose(u * s @ vt, a, atol=1e-4)
        np.testing.assert_allclose(vt @ vt.T, np.eye(257), atol=1e-5)
        w, v = map(np.asarray, jnp.linalg.eigh(a @ a.T))
        np.testing.assert_allclose(v * w @ v.T, a @ a.T, atol=1e-3)
        b = a[:70, :70]
        np.testing.assert_allclose(b @ np.asarray(jnp.linalg.solve(b, b[0])), b[0], atol=1e-3)
        print(jax.jit(jnp.linalg.svdvals).lower(a).compile().out_info.shape)
    """
    log = tmp_path / "log"
    assert python(script, **ON_GPU, TENSORD_SIM_TRACE="1", TENSORD_SIM_LOG=str(log)) == "(257,)"
    # Each route is called twice for its check.
    calls = log.read_text()
    assert calls.count(": cusolverDnXsyevd\n") == 2 + 2
    assert calls.count(": cusolverDnXgetrf\n") == 2 + 1


def test_attention_goes_to_cudnn(python: Callable[..., str], tmp_path: Path) -> None:
    script = """
        def by_hand(q, k, v):
            k, v = (jnp.repeat(x, 2, axis=2) for x in (k, v))
            scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8
            scores = jnp.where(jnp.tri(256, dtype=bool), scores, -jnp.inf)
            return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)

        def built_in(q, k, v):
            return jax.nn.dot_product_attention(q, k, v, is_causal=True)

        rng = np.random.default_rng(0)
        given = [rng.normal(size=(2, 256, heads, 64)).astype(jnp.bfloat16) for heads in (4, 2, 2)]
        with jax.default_device(jax.devices("cpu")[0]):
            wanted = np.asarray(built_in(*given), np.float32)
        for attend in by_hand, built_in:
            np.testing.assert_allclose(np.asarray(jax.jit(attend)(*given), np.float32), wanted, atol=0.03)
    """
    log = tmp_path / "log"
    python(script, **ON_GPU, TENSORD_SIM_TRACE="1", TENSORD_SIM_LOG=str(log))
    # Each has a route of its own, with one call for its check.
    assert log.read_text().count(": cudnnBackendExecute\n") == 2 + 2


def test_a_transformer_trains_on_four_gpus(python: Callable[..., str], tmp_path: Path) -> None:
    script = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parents[2] / "benchmarks")!r})
        import sharded_steps as model

        model.LAYERS, model.HEADS, model.VOCABULARY, model.BATCH, model.LENGTH = 1, 4, 16, 4, 4
        weights = model.make_weights(8)
        for way in model.WAYS:
            step, state, tokens = model.compile_step(way, 4, 8)
            (_, mean, _), loss = step(state, tokens)
            assert len(loss.devices()) == 4
            if way == "data":
                cpu = jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices("cpu")[:1], ("all",)), jax.P())
                reference = jax.jit(jax.value_and_grad(lambda w, t: model.loss_of(w, t, cpu)))
                wanted, gradients = reference(*jax.device_put((weights, np.asarray(tokens)), cpu))
            np.testing.assert_allclose(loss, wanted, rtol=1e-5)
            # Adam's first mean is a tenth of the gradient.
            jax.tree.map(lambda m, g: np.testing.assert_allclose(10 * np.asarray(m), g, atol=1e-5), mean, gradients)

        first, second = jax.devices()[:2]
        moved = jax.device_put(jax.device_put(np.arange(5), first) + 1, second)
        print(moved.devices() == {{second}}, moved)
    """
    log = tmp_path / "log"
    variables = ON_GPU | {"TENSORD_DEVICES": "", "TENSORD_SIM_DEVICES": "4", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
    output = python(script, **variables, TENSORD_SIM_TRACE="1", TENSORD_SIM_LOG=str(log))
    assert output == "True [1 2 3 4 5]"
    calls = log.read_text()
    assert all(f": nccl{name}\n" in calls for name in ("AllReduce", "AllGather"))
    assert calls.count(": ncclCommInitRankConfig\n") == 4
