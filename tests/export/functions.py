"""JAX functions to export, by name. Each takes the same three arrays."""

# mypy: allow-untyped-calls

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import Array, lax, nn, random

# Of x: f32[8,8] in (-2, 2), p: f32[8,8] in (0.1, 0.9), and i: s32[8,8] from 0 to 7.
Function = Callable[[Array, Array, Array], Any]


def arguments() -> list[Any]:
    generator = np.random.default_rng(1)
    x, p = generator.uniform(-2, 2, (8, 8)), generator.uniform(0.1, 0.9, (8, 8))
    return [x.astype(np.float32), p.astype(np.float32), generator.integers(0, 8, (8, 8), np.int32)]


def each(module: Any, names: str, apply: Callable[..., Any]) -> Function:
    """Gives the result of `apply(f, x, p, i)` for each named function of the module."""
    return lambda x, p, i: {name: apply(getattr(module, name), x, p, i) for name in names.split()}


def definite(x: Array) -> Array:
    return x @ x.T + 8 * jnp.eye(8)


def key(i: Array, implementation: str = "threefry2x32") -> Array:
    return random.key(i[0, 0], impl=implementation)


def gradient(f: Callable[[Array, Array], Array]) -> Function:
    return lambda x, p, i: jax.value_and_grad(lambda x, p: jnp.sum(jnp.sin(f(x, p))), (0, 1))(x, p)


def image(x: Array) -> Array:
    return x.reshape(1, 4, 4, 4)


def pool(x: Array, p: Array) -> Any:
    largest = lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 1), "SAME")
    return largest + lax.reduce_window(p, 0.0, lax.add, (2, 2), (2, 1), "SAME")


def through_references(x: Array, p: Array, i: Array) -> Any:
    reference = jax.new_ref(x)
    reference[i[0, 0]] += p[0]
    return reference[...]


def sharded(x: Array, p: Array, i: Array) -> Any:
    mesh, rows = jax.sharding.Mesh(np.array(jax.devices()[:1]), "a"), jax.sharding.PartitionSpec("a")

    def local(x: Array, p: Array) -> Any:
        moved = lax.all_to_all(lax.ppermute(p, "a", [(0, 0)]), "a", 0, 1, tiled=True)
        whole = lax.psum_scatter(lax.all_gather(x, "a", tiled=True), "a", tiled=True)
        return lax.psum(x, "a") + lax.pmax(p, "a") + lax.axis_index("a"), moved + whole

    x = lax.with_sharding_constraint(x, jax.sharding.NamedSharding(mesh, rows))
    return jax.shard_map(local, mesh=mesh, in_specs=rows, out_specs=rows)(x, p)


NARROW_TYPES = (
    "bfloat16 float16 float8_e3m4 float8_e4m3 float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2 "
    "float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn int4 uint4 int2 uint2 int8 uint16"
)

FUNCTIONS: dict[str, Function] = {
    "linalg/cholesky": lambda x, p, i: jsp.linalg.cho_solve(jsp.linalg.cho_factor(definite(x)), p),
    "linalg/lu": lambda x, p, i: (jsp.linalg.lu(x[:5]), jnp.linalg.solve(x, p), jnp.linalg.slogdet(x + 1j * p)),
    "linalg/inverse": each(jnp.linalg, "inv det matrix_norm vector_norm trace", lambda f, x, p, i: f(definite(x))),
    "linalg/gradient": gradient(lambda x, p: jnp.linalg.solve(definite(x), p) + jnp.linalg.cholesky(definite(p))),
    "linalg/expm": lambda x, p, i: (jsp.linalg.expm(x / 4), jnp.linalg.matrix_power(p, 5)),
    # The signs of the vectors are open.
    "linalg/unitary": lambda x, p, i: (
        [abs(factor) for factor in (*jnp.linalg.qr(x[:, :5]), *jnp.linalg.eigh(definite(x)))],
        jnp.linalg.svd(x, compute_uv=False),
    ),
    "cpu/lapack": lambda x, p, i: (
        jnp.sort(abs(jnp.linalg.eigvals(x))),
        jnp.sort(jnp.diag(jsp.linalg.schur(definite(x))[0])),
        jsp.linalg.hessenberg(p),
        lax.linalg.tridiagonal(definite(x)),
        jsp.linalg.qr(x, pivoting=True),
    ),
    "linalg/update": lambda x, p, i: lax.linalg.cholesky_update(jnp.linalg.cholesky(definite(x)).T, p[0]),
    "linalg/tridiagonal": lambda x, p, i: lax.linalg.tridiagonal_solve(
        p[0].at[0].set(0), p[1] + 4, p[2].at[-1].set(0), x
    ),
    "linalg/iterative": each(jsp.sparse.linalg, "cg bicgstab", lambda f, x, p, i: f(definite(x), p[0])[0]),
    "linalg/built": each(jsp.linalg, "toeplitz block_diag", lambda f, x, p, i: f(x[0], p[0])),
    "lax/unary": each(
        lax,
        "abs acos asin asinh atan atanh bessel_i0e bessel_i1e cbrt ceil cos cosh digamma erf erf_inv erfc exp exp2 "
        "expm1 floor is_finite lgamma log log1p logistic neg reciprocal round rsqrt sign sin sinh sqrt square tan tanh",
        lambda f, x, p, i: f(p),
    ),
    "lax/complex": each(
        jnp,
        "abs acos acosh angle asin asinh atan atanh conj cos cosh exp exp2 expm1 log log1p log2 log10 reciprocal sign "
        "sin sinh sqrt square tan tanh sort cumsum cumprod max",
        lambda f, x, p, i: f(x + 1j * p),
    ),
    "lax/binary": each(
        lax, "atan2 igamma igammac igamma_grad_a nextafter pow rem zeta", lambda f, x, p, i: f(p + 1.5, p.T)
    ),
    "lax/integer": each(
        lax,
        "div rem mulhi shift_left shift_right_arithmetic shift_right_logical bitwise_xor",
        lambda f, x, p, i: f(i * 300_000_007, i.T),
    ),
    "lax/cumulative": each(
        lax,
        "cumsum cumprod cummax cummin cumlogsumexp",
        lambda f, x, p, i: (f(jnp.tile(p.ravel(), 9)), f(x.ravel(), reverse=True)),
    ),
    # Only the lowering for this platform uses the scan op.
    "cuda/cumulative": each(lax, "cumsum cumprod cummax cummin", lambda f, x, p, i: (f(p.ravel()), f(i, 1), f(x))),
    "lax/accuracy": lambda x, p, i: lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST),
    "lax/algorithm": lambda x, p, i: lax.dot(x, p, precision=lax.DotAlgorithmPreset.F32_F32_F32),
    "lax/ragged_dot": gradient(lambda x, p: lax.ragged_dot(x, p.reshape(2, 8, 4), jnp.array([3, 4]))),
    "lax/bits": lambda x, p, i: (
        lax.clz(i),
        lax.population_count(i),
        lax.bitcast_convert_type(x, jnp.uint8),
        lax.reduce_precision(x, 5, 3),
        jnp.unpackbits(jnp.packbits(i > 3)),
    ),
    "lax/sorting": lambda x, p, i: (lax.top_k(x, 3), lax.sort((i, x, p), num_keys=2), jnp.lexsort(i), jnp.argsort(x)),
    "lax/control": lambda x, p, i: (
        lax.scan(lambda h, row: (jnp.tanh(h @ p + row), h.sum()), x[0], x, reverse=True, unroll=3),
        lax.switch(i[0, 0], [jnp.sin, jnp.cos, jnp.exp], x),
        lax.while_loop(lambda y: y.sum() < 500, lambda y: y + jnp.exp(p), x),
        jax.vmap(lambda n, y: lax.fori_loop(0, n, lambda k, z: z * 0.5 + k, y))(i[0], x),
        lax.associative_scan(jnp.matmul, p.reshape(16, 2, 2)),
        lax.map(jnp.sum, x, batch_size=3),
        lax.optimization_barrier((x, i)),
    ),
    "lax/composite": lambda x, p, i: lax.composite(jnp.hypot, "test.hypot")(x, p),
    "lax/empty": lambda x, p, i: lax.empty((2, 8), jnp.float32).at[:].set(x[:2]),
    "lax/references": through_references,
    "lax/sharded": sharded,
    "types/narrow": each(jnp, NARROW_TYPES, lambda t, x, p, i: (p + 0.5).astype(t)[::-1].astype(jnp.float32)),
    "numpy/unary": each(
        jnp,
        "log2 log10 sinc i0 signbit trunc rint frexp modf spacing unwrap nan_to_num gradient diff tril cov corrcoef "
        "median var ptp nanmean nanargmax nancumsum argmin trapezoid rot90 diag",
        lambda f, x, p, i: f(p),
    ),
    "numpy/binary": each(
        jnp,
        "hypot logaddexp logaddexp2 copysign fmod floor_divide heaviside float_power fmax kron convolve correlate "
        "polyval polymul isin isclose",
        lambda f, x, p, i: f(p[0], x[0]),
    ),
    "numpy/counting": lambda x, p, i: (
        jnp.unique(i, size=9, return_counts=True, return_inverse=True),
        jnp.nonzero(i > 5, size=20),
        jnp.bincount(i.ravel(), length=8),
        jnp.histogram(x, 5, (-2, 2)),
        jnp.searchsorted(jnp.sort(x[0]), p),
        jnp.interp(x, jnp.sort(x[0]), p[0]),
        jnp.quantile(x, p[0], axis=1),
        jnp.partition(x, 3),
        jnp.gcd(i * 6, i.T),
        jnp.ldexp(x, i),
        jnp.repeat(x[0], i[0], total_repeat_length=30),
    ),
    "numpy/pad": lambda x, p, i: [jnp.pad(x, (2, 9), m) for m in ("edge", "reflect", "wrap", "linear_ramp", "mean")],
    "numpy/indexing": lambda x, p, i: (
        [x.at[i[0] * 2 - 3].get(mode=mode) for mode in ("clip", "fill")],
        [getattr(x.at[i[0], i[1]], name)(p[0]) for name in ("add", "multiply", "min", "max", "power")],
        x.at[i[0]].apply(jnp.sin),
        jnp.take_along_axis(x, i, 1),
        jax.vmap(lambda row, k: lax.dynamic_update_slice(row, p[0, :3], (k,)))(x, i[0]),
        jax.ops.segment_sum(x, i[0], 5),
        jnp.roll(x, i[0, 0], 1),
    ),
    "numpy/fft": each(
        jnp.fft,
        "fft ifft rfft irfft hfft ihfft fft2 rfft2 irfft2",
        lambda f, x, p, i: (f(x), f(x[:5, :7]), f(jnp.tile(x, 9)[:2, :67])),
    ),
    "nn/activations": each(
        nn,
        "celu elu gelu glu hard_swish hard_tanh leaky_relu log_sigmoid log_softmax logsumexp mish relu6 selu silu "
        "soft_sign softmax softplus sparse_plus squareplus standardize",
        lambda f, x, p, i: (f(x), jax.grad(lambda y: jnp.sin(3 * f(y)).sum())(x)),
    ),
    "nn/attention": gradient(lambda x, p: nn.dot_product_attention(image(x), image(p), image(x * p), is_causal=True)),
    "nn/pooling": gradient(pool),
    "nn/convolution": gradient(
        lambda x, p: lax.conv_general_dilated(
            image(x), p.reshape(8, 2, 2, 2), (2, 1), [(-1, 2), (1, 1)], (2, 1), (1, 2), feature_group_count=2
        )
    ),
    "nn/transposed": gradient(lambda x, p: lax.conv_transpose(image(x), p.reshape(2, 2, 4, 4), (2, 2), "SAME")),
    "nn/remat": gradient(jax.checkpoint(lambda x, p: lax.scan(lambda h, r: (jnp.tanh(h @ p + r), h), x[0], x)[1])),
    "nn/resize": lambda x, p, i: [jax.image.resize(x, (5, 13), m) for m in ("nearest", "linear", "cubic", "lanczos3")],
    "scipy/special": each(
        jsp.special,
        "entr exp1 expit factorial fresnel gamma i1 log_ndtr logit ndtr ndtri sici spence",
        lambda f, x, p, i: f(p[0]),
    ),
    "scipy/ternary": each(jsp.special, "betainc hyp1f1", lambda f, x, p, i: f(p[0] + 1, p[1] + 1, p[2])),
    "scipy/signal": lambda x, p, i: (
        jsp.signal.convolve2d(x, p[:3, :3]),
        jsp.signal.fftconvolve(x, p),
        jsp.signal.welch(x.ravel(), nperseg=16),
        jsp.fft.idctn(jsp.fft.dct(x)),
        jsp.ndimage.map_coordinates(x, [p * 7, p.T * 7], 1),
    ),
    "scipy/stats": lambda x, p, i: (
        jsp.stats.multivariate_normal.logpdf(p, x[0], definite(x)),
        jsp.stats.t.logpdf(x, 3),
        jsp.stats.poisson.cdf(i, 2.5),
        jsp.stats.rankdata(i[0]),
    ),
    "random/plain": each(
        random,
        "bits uniform normal exponential gumbel laplace logistic rademacher bernoulli maxwell",
        lambda f, x, p, i: f(key(i), shape=(3, 5)),
    ),
    "random/shaped": each(
        random, "gamma poisson chisquare dirichlet categorical geometric", lambda f, x, p, i: f(key(i), p[0])
    ),
    "random/choices": lambda x, p, i: (
        random.permutation(key(i), x),
        random.choice(random.fold_in(key(i), 3), 8, (4,), False, p[0]),
        random.randint(random.split(key(i))[1], (9,), -3, 1000),
        random.truncated_normal(key(i), -1, 2, (5,)),
    ),
    "random/generators": lambda x, p, i: [
        lax.rng_bit_generator(i[0, :4].astype(jnp.uint32), (3, 5), algorithm=algorithm)
        for algorithm in (lax.RandomAlgorithm.RNG_PHILOX, lax.RandomAlgorithm.RNG_THREE_FRY)
    ],
}

# What an export cannot hold, with a part of the message that refuses it.
REFUSED: dict[str, tuple[Function, str]] = {
    "approx_max_k": (lambda x, p, i: lax.approx_max_k(jnp.tile(x.ravel(), 300), 2), '"PartialReduce"'),
}
