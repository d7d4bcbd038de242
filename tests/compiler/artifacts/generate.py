"""Writes the StableHLO portable artifacts in this folder. It needs JAX; the tests that read them do not.

An artifact under `checked/` takes no arguments and returns its results, then what they should be. For a JAX function
those come from XLA's CPU back end. The others come from the programs in `programs.mlir`.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxlib import _jax
from jaxlib.mlir.dialects import stablehlo

FOLDER = Path(__file__).parent
NEWEST: str = stablehlo.get_current_version()
X = np.array([[0.3, -0.8, 0.1, 0.5], [0.9, 0.2, -0.4, -0.6], [-0.7, 0.6, 0.8, 0.4]], np.float32)
N = np.array([[5, -3, 0, 2], [1, 7, -8, 3], [2, 1, 6, -1]], np.int32)


def elementwise(x: Any, n: Any) -> Any:
    unary = "abs cbrt ceil cos exp expm1 floor is_finite log log1p logistic neg round rsqrt sign sin sqrt tan tanh"
    on_floats = "add atan2 div eq ge gt le lt max min mul ne pow rem sub"
    on_integers = "bitwise_and bitwise_or bitwise_xor shift_left shift_right_arithmetic shift_right_logical"
    y, z = x.at[1].multiply(-1), lax.complex(x, 2 * x)
    return (
        [getattr(lax, name)(3 * x) for name in unary.split()],
        [getattr(lax, name)(x, y) for name in on_floats.split()],
        [getattr(lax, name)(n, abs(n[::-1])) for name in on_integers.split()],
        (~n, lax.clz(n), lax.population_count(n), lax.clamp(-1, n, 4), jnp.where(n > 0, x, y), z.real, z.imag),
        (lax.round(n / 2, lax.RoundingMethod.TO_NEAREST_EVEN), lax.round(n / 2), lax.reduce_precision(x, 4, 2)),
        (lax.bitcast_convert_type(n, jnp.uint8), x.astype(jnp.float8_e4m3fn)),
    )


def newest_ops(x: Any, n: Any) -> Any:
    precise = lax.dot(x, x.T, precision=lax.DotAlgorithmPreset.F32_F32_F32)
    return lax.fma(x, x, x), lax.exp2(x), lax.log2(x), precise, lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST)


def movement(x: Any, n: Any) -> Any:
    rows = abs(n) % 4
    return (
        (x.T, x[::-1, 1::2], jnp.concatenate([x, x[:1]]), lax.pad(x, 9.0, [(1, -1, 0), (0, 2, 1)])),
        (lax.broadcast_in_dim(x[:, :1], (3, 2, 5), (0, 2)), lax.broadcasted_iota(np.int32, (2, 3), 1)),
        (lax.dynamic_slice(x, n[1, :2], (2, 2)), lax.dynamic_update_slice(x, -x[:2, :1], n[2, :2])),
        (x[rows[0] % 3], x.at[rows[0] % 3].add(1), lax.sort((n, x), dimension=0), jnp.sort(x.at[0, 0].set(-np.nan))),
    )


def batched_indexing(x: Any, n: Any) -> Any:
    return jax.vmap(lambda row, at: (row[at], row.at[at].max(0.35)))(x, abs(n[:, :2]) % 4)


def algebra(x: Any, n: Any) -> Any:
    image, kernel = jnp.tile(x, (2, 2)).reshape(2, 3, 4, 2), x.reshape(2, 3, 1, 2)
    layout = ("NHWC", "HWIO", "NCHW")
    lower = jnp.linalg.cholesky(x @ x.T)

    def pooled(a: Any) -> Any:
        return lax.reduce_window(a, -np.inf, lax.max, (2, 3), (1, 2), ((1, 0), (0, 2))).sum()

    return (
        (x.sum(0), jnp.argmax(x, 1), jnp.einsum("bij,bki->bkj", x.reshape(2, 2, 3), x.reshape(2, 3, 2))),
        lax.conv_general_dilated(image, kernel, (1, 2), ((1, 0), (2, 3)), (2, 1), (1, 2), layout, 2),
        jax.grad(lambda a: lax.conv_general_dilated(a, kernel, (1, 1), "SAME", None, None, layout, 2).sum())(image),
        lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 2), ((0, 1), (2, 0)), (2, 1), (1, 2)),
        (
            jax.grad(pooled)(x),
            lower,
            lax.linalg.triangular_solve(lower, x, left_side=True, lower=True, transpose_a=True),
        ),
        (jnp.fft.fft(x), jnp.fft.ifft(x), jnp.fft.rfft(x), jnp.fft.irfft(x)),
        lax.rng_bit_generator(n[0].astype(np.uint32), (3,), algorithm=lax.RandomAlgorithm.RNG_THREE_FRY),
    )


def composites(x: Any, n: Any) -> Any:
    own = lax.composite(lambda a: 2 * a + 1, name="chlo.erf", version=2)
    return (
        [getattr(lax, name)(x) for name in ["acos", "asin", "asinh", "atanh", "cosh", "erf", "sinh"]],
        (lax.acosh(x + 2), lax.mulhi(n << 28, n << 20), lax.top_k(x, 2), own(x)),
        lax.ragged_dot(x, jnp.stack([x.T, -x.T]), n[2, :2]),
    )


def custom_calls(x: Any, n: Any) -> Any:
    values, vectors = jnp.linalg.eigh(x @ x.T)
    return (
        (jnp.linalg.qr(x), jnp.linalg.qr(x.T), values, vectors * jnp.sign(vectors[0]), jnp.linalg.det(x[:, :3])),
        (lax.approx_max_k(x, 2), lax.approx_min_k(x, 2, reduction_dimension=0)),
    )


def control(x: Any, n: Any) -> Any:
    table = np.arange(300, dtype=np.float32)

    def step(carry: Any, row: Any) -> Any:
        branches = [lambda: carry + x[0], lambda: carry * row, lambda: jnp.asarray(table)[n[1, 1] * n[0]]]
        return lax.switch(jnp.argmax(row), branches), carry.sum()

    doubled = lax.while_loop(lambda a: a.sum() < n.sum(), lambda a: 2 * a + abs(x), abs(x))
    return lax.scan(step, x[1], x), doubled, lax.cond(n[0, 0] > 0, lambda: x + 1, lambda: x - 1)


def constants() -> Any:
    """Gives what is expected too, as NumPy converts it. XLA cannot compile constants of 6 bits."""
    bits = [np.array(pattern, bool) for pattern in ([1, 0], [1] * 8, [0] * 20, [1] * 20, [1, 0, 0, 1, 1] * 4, 1)]
    types = "int2 uint2 int4 uint4 int8 uint8 int16 uint16 uint32 bfloat16 float16 complex64 float4_e2m1fn"
    types += " float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"
    types += " float6_e2m3fn float6_e3m2fn int64 uint64 float64 complex128"
    numbers = [np.array([1, -2, 0]).astype(getattr(jnp, name)) for name in types.split()]
    arrays = [*bits, *numbers, np.array([0.5, 8], jnp.float8_e8m0fnu)]
    return [[a.real.astype(np.float32) for a in side] for side in (lax.optimization_barrier(arrays), arrays)]


def sharding(x: Any, n: Any) -> Any:
    mesh = jax.make_mesh((1,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))

    def exchange(a: Any) -> Any:
        moved = lax.ppermute(a, "i", [(0, 0)]) + lax.all_to_all(a, "i", 0, 1, tiled=True)
        gathered = lax.all_gather(a, "i", tiled=True) + lax.psum_scatter(a, "i", tiled=True)
        return moved + gathered + lax.psum(a, "i") + lax.axis_index("i")

    placed = lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P("i")))
    return jax.shard_map(exchange, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))(placed)


# With the versions to write each in, besides the newest.
FUNCTIONS: dict[Callable[[Any, Any], Any], list[str]] = {
    elementwise: ["1.0.0"],
    newest_ops: [],
    movement: ["1.0.0"],
    batched_indexing: [],
    algebra: ["1.0.0", "1.13.0"],
    composites: [],
    custom_calls: ["1.13.0"],
    control: [],
    sharding: [],
}


def write(name: str, module: Any, version: str = NEWEST) -> None:
    path = FOLDER / f"{name}.mlirbc"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(_jax.mlir.serialize_portable_artifact(module, version, True))


def with_expected(function: Callable[[Any, Any], Any]) -> Any:
    expected = [np.asarray(leaf) for leaf in jax.tree.leaves(jax.jit(function)(X, N))]
    program = jax.jit(lambda: (function(*lax.optimization_barrier((X, N))), expected))
    return program.trace().lower(lowering_platforms=("tpu",)).compiler_ir()


def nested_branches(depth: int) -> str:
    body = "stablehlo.return %x : !i"
    for level in range(depth):
        body = f'%r{level} = "stablehlo.case"(%x) ({{ {body} }}) : (!i) -> !i stablehlo.return %r{level} : !i'
    return f"!i = tensor<i32> func.func @main(%x: !i) -> !i {{ {body} }}"


def write_export() -> None:
    """For several platforms, with an unused argument before one that is donated."""
    negate = jax.jit(lambda x: lax.platform_dependent(x, cpu=lax.neg, default=lax.abs))
    function = jax.jit(lambda unused, x: negate(x), donate_argnums=1)
    (FOLDER / "platforms.export").write_bytes(jax.export.export(function, platforms=["tpu", "cpu"])(N, X).serialize())


def main() -> None:
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_embedded_constants_max_bytes", 1 << 20)
    for function, versions in FUNCTIONS.items():
        write(f"checked/{function.__name__}", with_expected(function))
        for version in versions:
            write(f"checked/{function.__name__}_{version}", with_expected(function), version)
    with jax.enable_x64(True):
        write("checked/constants", jax.jit(constants).lower().compiler_ir())
    _, *parts = re.split(r"^// ---- (\S+)\n", (FOLDER / "programs.mlir").read_text(), flags=re.MULTILINE)
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        write(name, text)
    write_export()
    write("refused/deep_regions", nested_branches(260))
    with (FOLDER / "refused/not_portable.mlirbc").open("wb") as file:
        unconverted: Any = jax.jit(lax.neg).lower(X).compiler_ir()
        unconverted.operation.write_bytecode(file)


if __name__ == "__main__":
    main()
