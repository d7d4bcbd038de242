"""Programs on several devices. Run by sharding_test.py, or with TENSORD_CPU_DEVICES=4."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensord
from jax import NamedSharding, P, lax
from jax.errors import JaxRuntimeError
from jax.experimental import io_callback, serialize_executable
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, Mesh
from numpy.testing import assert_allclose, assert_array_equal

X = np.arange(32, dtype=np.float32).reshape(8, 4) / 8


def make_mesh(kind=AxisType.Auto):
    """Its devices are not in the order of their ids."""
    return Mesh(np.array(jax.devices())[[[2, 0], [3, 1]]], ("x", "y"), axis_types=(kind, kind))


def put(array, *axes, **options):
    return jax.device_put(array, NamedSharding(make_mesh(), P(*axes), **options))


def on_each(function, in_specs, out_specs, **options):
    return jax.jit(jax.shard_map(function, mesh=make_mesh(), in_specs=in_specs, out_specs=out_specs, **options))


def test_the_cpu_devices_are_listed():
    assert [device.device_kind for device in jax.devices()] == ["cpu"] * 4 + ["interpreter"]


def test_collectives_follow_the_mesh():
    def exchange(a):
        return (
            lax.psum(a, "y"),
            lax.all_gather(a, "x", tiled=True),
            lax.psum_scatter(a, "y", tiled=True),
            lax.all_to_all(a, "y", 0, 1, tiled=True),
            lax.ppermute(a, "x", [(0, 1)]),
            lax.axis_index("y")[None],
        )

    specs = P("x"), P(None, "y"), P(("x", "y")), P(("x", "y")), P("x", "y"), P("y")
    summed, gathered, scattered, turned, moved, index = on_each(exchange, P("x", "y"), specs, check_vma=False)(X)
    assert_array_equal(summed, X[:, :2] + X[:, 2:])
    assert_array_equal(scattered, summed)
    assert_array_equal(gathered, X)
    assert_array_equal(turned, X)
    assert_array_equal(moved, np.concatenate([0 * X[:4], X[:4]]))
    assert_array_equal(index, [0, 1])


def test_ragged_pieces_reach_their_places():
    def exchange(a):
        me = lax.axis_index("x")
        sizes, offsets = jnp.array([[1, 2], [3, 0]]), jnp.array([[0, 0], [1, 2]])
        starts = jnp.array([0, sizes[me, 0]])
        return lax.ragged_all_to_all(a, -jnp.ones(4, int), starts, sizes[me], offsets[me], sizes[:, me], axis_name="x")

    assert_array_equal(on_each(exchange, P("x"), P("x"), check_vma=False)(np.arange(8)), [0, 4, 5, 6, 1, 2, -1, -1])


def test_pmap_has_a_gradient():
    share = jax.pmap(lambda a: a / lax.psum(a, "i"), "i", devices=jax.devices()[:4])
    assert_allclose(jax.grad(lambda a: share(a)[0])(np.ones(4, np.float32)), np.array([3, -1, -1, -1]) / 16)


def test_a_step_keeps_its_shardings_and_takes_what_is_donated():
    step = jax.jit(lambda w, x: w - jax.grad(lambda w: ((x @ w) ** 2).sum() / 2)(w), donate_argnums=0)
    w = put(X[:4], None, "y")
    stepped = step(w, put(X, "x"))
    assert_allclose(stepped, X[:4] - X.T @ X @ X[:4], rtol=1e-6)
    assert stepped.sharding.spec == P(None, "y") and w.is_deleted()


def test_unreduced_axes_hold_partial_sums():
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        x = jax.device_put(X, P("x"))
        partial = jnp.einsum("ij,ik->jk", x, x, out_sharding=P(unreduced={"x"}))
        assert_allclose(partial.addressable_shards[0].data, X[:4].T @ X[:4])
        assert_allclose(jax.reshard(partial, P()), X.T @ X)


def test_a_comparator_may_use_constants_under_explicit_axes():
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        assert_array_equal(jnp.sort(jax.device_put(-X, P("x")), axis=1), -X[:, ::-1])


def test_an_uneven_constraint_does_not_reach_the_result():
    spread = jax.jit(lambda a: lax.with_sharding_constraint(a[:6], NamedSharding(make_mesh(), P(("x", "y")))))
    assert_array_equal(spread(X), X[:6])


def test_arrays_move_between_shardings_and_memories():
    moved = put(put(put(X, "x", "y"), ("y", "x"), memory_kind="pinned_host"), None, "x")
    assert_array_equal(moved, X)
    assert_array_equal(jax.device_put(moved, jax.devices()[4]), X)


def test_a_replicated_array_is_held_once_and_survives_donation():
    ones, before = np.ones(1 << 18, np.float32), tensord.status().live_bytes
    everywhere = put(ones).block_until_ready()
    assert tensord.status().live_bytes - before < 2 * ones.nbytes
    for shard in jax.jit(lambda a: a + 1, donate_argnums=0)(everywhere).addressable_shards:
        assert_array_equal(shard.data, 2 * ones)


def test_a_callback_runs_once_or_on_each_device():
    whole, shards = [], []

    @jax.jit
    def report(a):
        io_callback(whole.append, None, a, ordered=True)
        on_each(lambda b: jax.debug.callback(lambda c: shards.append(float(c[0, 0])), b), P("x", "y"), None)(a)
        return jax.pure_callback(np.negative, jax.ShapeDtypeStruct(a.shape, a.dtype), a) * a

    assert_array_equal(report(put(X, "x")), -X * X)
    jax.effects_barrier()
    assert_array_equal(whole, [X])
    assert sorted(shards) == [X[0, 0], X[0, 2], X[4, 0], X[4, 2]]


def test_a_callback_that_fails_on_one_device_fails_the_run():
    def check(a):
        if a[0, 0] == X[4, 0]:
            raise ValueError("bad shard")
        return a

    run = on_each(lambda a: lax.psum(jax.pure_callback(check, a, a), "x"), P("x"), P(), check_vma=False)
    with pytest.raises(JaxRuntimeError, match="bad shard"):
        run(X).block_until_ready()
    assert_array_equal(run(X + 9), X[:4] + X[4:] + 18)


def test_a_compiled_program_describes_one_device_and_can_be_saved():
    x = put(X, "x", "y")
    compiled = jax.jit(lambda a: a.sum(0)).lower(x).compile()
    assert compiled.output_shardings.spec == P("y")
    assert compiled.memory_analysis().argument_size_in_bytes == X.nbytes // 4
    assert "f32[4,2]" in compiled.as_text() and " all-reduce(" in compiled.as_text()
    compiles = tensord.status().compiles
    saved = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(*saved, execution_devices=list(make_mesh().devices.flat))
    assert_array_equal(loaded(x), X.sum(0))
    assert tensord.status().compiles == compiles


def test_a_constraint_on_one_device_can_be_shown():
    alone = NamedSharding(Mesh(jax.devices()[:1], "x"), P("x"))
    assert "negate(" in jax.jit(lambda a: lax.with_sharding_constraint(-a, alone) * a).lower(X).compile().as_text()


def test_the_partitioner_answers_an_inspection():
    @custom_partitioning
    def double(a):
        return 2 * a

    def inspect(a):
        doubled = double(a.T)
        jax.debug.inspect_array_sharding(doubled, callback=seen.append)
        return doubled.sum()

    seen = []
    double.def_partition(partition=None, sharding_rule="i j -> i j")
    assert jax.jit(inspect)(put(X, "x")) == 2 * X.sum()
    assert [sharding.is_equivalent_to(NamedSharding(make_mesh(), P(None, "x")), 2) for sharding in seen] == [True]
