"""The cases of sweep.py. Each takes a Draw, and gives a function and its arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import Array, lax, nn

ELEMENTS = {"small": 5_000, "ordinary": 600_000, "tenfold": 6_000_000}
TYPES: dict[str, Any] = {
    "f16": np.float16,
    "bf16": jnp.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "c64": np.complex64,
    "s8": np.int8,
    "u8": np.uint8,
    "s32": np.int32,
    "s64": np.int64,
}
# A type is listed as often as it is to be drawn.
REAL = ("f32", "f32", "f32", "f64")
FLOAT = (*REAL, "f32", "bf16", "f16")
ORDERED = (*REAL, "f32", "s32", "s32", "s64", "bf16", "u8")
EXACT = (*REAL, "f32", "s32", "c64")
ANY = (*FLOAT, "f32", "s32", "u8", "c64")
INTEGER = ("s32", "s32", "s64", "u8", "s8")


@dataclass
class Draw:
    random: np.random.Generator
    elements: int
    dtype: np.dtype[Any]

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def near(self, size: float) -> int:
        """Within a factor of 1.4. A third of all sizes are powers of two."""
        exponent = np.log2(size) + self.random.uniform(-0.5, 0.5)
        return max(round(2 ** (round(exponent) if self.random.random() < 1 / 3 else exponent)), 2)

    def root(self, degree: float, share: float = 1) -> int:
        return self.near((self.elements * share) ** (1 / degree))

    def shape(self, rank: int, share: float = 1) -> list[int]:
        return [self.near((self.elements * share) ** part) for part in self.random.dirichlet([4] * rank)]

    def x(self, *shape: int) -> np.ndarray:
        if self.dtype.kind in "iu":
            return self.random.integers(1, min(np.iinfo(self.dtype).max, 10**6), shape, self.dtype)
        values = self.random.standard_normal(shape, np.float32)
        return np.asarray(values + 1j * np.flip(values) if self.dtype.kind == "c" else values, self.dtype)

    def positive(self, *shape: int) -> np.ndarray:
        return self.random.uniform(0.1, 0.9, shape).astype(self.dtype)

    def indices(self, limit: int, *shape: int) -> np.ndarray:
        return self.random.integers(0, limit, shape, np.int32)

    def definite(self, *shape: int) -> np.ndarray:
        """Well-conditioned matrices. The last number is their size."""
        a = self.random.standard_normal((*shape, shape[-1]))
        return np.asarray(a @ a.mT / shape[-1] + np.eye(shape[-1]), self.dtype)


Build = Callable[[Draw], tuple[Any, ...]]


@dataclass
class Case:
    build: Build
    types: tuple[str, ...]
    has_gradient: bool


CASES: dict[str, Case] = {}


def add(family: str, types: tuple[str, ...], has_gradient: bool = True, /, **builds: Build) -> None:
    CASES.update({f"{family}/{name}": Case(build, types, has_gradient) for name, build in builds.items()})


def on(function: Callable[..., Any], rank: int, count: int = 1, share: float = 1) -> Build:
    """On `count` arrays of one shape."""
    return lambda d: (function, *(d.x(*shape) for shape in [d.shape(rank, share)] * count))


def along(function: Callable[..., Any], count: int = 1, share: float = 1) -> Build:
    """The same along any axis of two or three."""

    def build(d: Draw) -> tuple[Any, ...]:
        rank = d.pick(2, 2, 3)
        return on(partial(function, axis=d.pick(*range(rank))), rank, count, share)(d)

    return build


def on_positive(function: Callable[..., Any], count: int = 1, share: float = 1) -> Build:
    return lambda d: (function, *(d.positive(size) for size in [d.root(1, share)] * count))


def with_indices(function: Callable[..., Any], rank: int) -> Build:
    """On an array, and about as many indices into its first dimension as that has."""

    def build(d: Draw) -> tuple[Any, ...]:
        shape = d.shape(rank)
        return function, d.x(*shape), d.indices(shape[0], d.near(shape[0]))

    return build


def segments(function: Callable[..., Any], rank: int) -> Build:
    def build(d: Draw) -> tuple[Any, ...]:
        shape = d.shape(rank)
        count = d.near(shape[0] / d.pick(20, 100, 1000) + 1)
        return partial(function, num_segments=count), d.x(*shape), np.resize(d.random.permutation(count), shape[0])

    return build


def parts(function: Callable[..., Any], *counts: int) -> Build:
    def build(d: Draw) -> tuple[Any, ...]:
        count, axis = d.pick(*counts), d.pick(0, 1, -1)
        return on(lambda *arrays: function(arrays, axis), 2, count, 1 / count)(d)

    return build


def permuted(rank: int) -> Build:
    return lambda d: on(partial(jnp.transpose, axes=d.random.permutation(rank).tolist()), rank)(d)


def padded(mode: str) -> Build:
    return lambda d: on(partial(jnp.pad, pad_width=d.pick(1, 2, 3), mode=mode), d.pick(1, 2, 2, 3))(d)


def einsum(formula: str, sizes: Callable[[Draw], list[int]]) -> Build:
    """The sizes are those of the letters in their alphabetical order."""

    def build(d: Draw) -> tuple[Any, ...]:
        size = dict(zip(sorted(set(filter(str.isalpha, formula))), sizes(d), strict=True))
        operands = [d.x(*(size[letter] for letter in term)) for term in formula.split("->")[0].split(",")]
        wide = np.int32 if d.dtype.kind == "i" else None
        return partial(jnp.einsum, formula, preferred_element_type=wide), *operands

    return build


def convolution(rank: int, inputs: tuple[int, ...], taps: tuple[int, ...], **choices: tuple[Any, ...]) -> Build:
    def build(d: Draw) -> tuple[Any, ...]:
        features, size, space = d.pick(*inputs), d.pick(*taps), "DHW"[-rank:]
        stride, dilation, spread = (d.pick(*choices.get(name, (1,))) for name in ("stride", "dilation", "spread"))
        groups = min(d.pick(*choices.get("groups", (1,))), features)
        outputs = features if groups > 1 else d.pick(*choices.get("outputs", (16, 32, 48, 64)))
        side = max(d.root(rank, 0.1 * max(stride, 1) / max(features, 8) / spread**rank), size * dilation)
        layouts = d.pick((f"N{space}C", f"{space}IO"), (f"NC{space}", f"OI{space}"))
        sizes = {"N": 2, "C": features, "I": features // groups, "O": outputs}
        function = partial(
            lax.conv_general_dilated,
            window_strides=[stride or size] * rank,
            padding=[(size // 2 if stride else 0,) * 2] * rank,
            lhs_dilation=[spread] * rank,
            rhs_dilation=[dilation] * rank,
            dimension_numbers=(*layouts, layouts[0]),
            feature_group_count=groups,
        )
        side = side if stride else size * d.root(rank, 0.1 / size**rank / features)
        image = d.x(*(sizes.get(letter, side) for letter in layouts[0]))
        return function, image, d.positive(*(sizes.get(letter, size) for letter in layouts[1])) / features

    return build


def pooling(initial: float, combine: Callable[..., Any]) -> Build:
    def build(d: Draw) -> tuple[Any, ...]:
        (size, stride), features = d.pick((2, 2), (3, 2), (3, 1)), d.pick(3, 16, 64)
        side, order = d.root(2, 0.25 / features), d.pick((0, 1, 2, 3), (0, 3, 1, 2))
        shape, window, strides = ([row[axis] for axis in order] for row in
                                  ((4, side, side, features), (1, size, size, 1), (1, stride, stride, 1)))  # fmt: skip
        return lambda x: lax.reduce_window(x, initial, combine, window, strides, "SAME"), d.x(*shape)

    return build


def resized(method: str) -> Build:
    def build(d: Draw) -> tuple[Any, ...]:
        side, scale = d.root(2, 1 / 12), d.pick(0.4, 1.5, 2)
        return partial(jax.image.resize, shape=(int(side * scale), side * 2, 3), method=method), d.x(side, side, 3)

    return build


def warp(d: Draw) -> tuple[Any, ...]:
    side, order, mode = d.root(2, 0.5), d.pick(0, 1), d.pick("nearest", "constant", "wrap", "mirror")
    places = (np.indices((side, side)) + d.random.standard_normal((2, side, side))).astype(d.dtype)
    return lambda x, p: jsp.ndimage.map_coordinates(x, list(p), order, mode), d.x(side, side), places


def attention(d: Draw) -> tuple[Any, ...]:
    shape = (2, d.root(2, 0.1), d.pick(2, 4), d.pick(32, 64))
    return partial(nn.dot_product_attention, is_causal=d.pick(False, True)), d.x(*shape), d.x(*shape), d.x(*shape)


def recurrent(d: Draw) -> tuple[Any, ...]:
    width, batch = d.pick(8, 32, 128), d.pick(1, 16)

    def run(weights: Array, inputs: Array) -> Any:
        return lax.scan(lambda h, x: (jnp.tanh(h @ weights / width + x),) * 2, inputs[0], inputs)[1]

    return run, d.x(width, width), d.x(d.root(1, 0.1 / width / batch), batch, width)


def sampled(sampler: Callable[..., Any], share: float = 1) -> Build:
    def build(d: Draw) -> tuple[Any, ...]:
        shape = (d.root(1, share),)
        return lambda seed: sampler(jax.random.key(seed), shape=shape), d.indices(100)

    return build


def matrices(function: Callable[..., Any], share: float = 0.2) -> Build:
    def build(d: Draw) -> tuple[Any, ...]:
        size = min(d.pick(3, 8, 30, 1000, 1000), d.root(2, share))
        return function, d.definite(max(int(d.elements * share) // size**2, 1), size)

    return build


def top_k(d: Draw) -> tuple[Any, ...]:
    rows, length = d.shape(2)
    return partial(lax.top_k, k=min(d.pick(1, 2, 8, 100), length)), d.x(rows, length)


def cross_entropy(d: Draw) -> tuple[Any, ...]:
    rows, classes = d.shape(2)
    return lambda x, y: jnp.take_along_axis(nn.log_softmax(x), y, 1), d.x(rows, classes), d.indices(classes, rows, 1)


def points(function: Callable[..., Any], *widths: int) -> Build:
    """On two lists of short vectors."""
    return lambda d: (
        function,
        *(d.x(*shape) for width in [d.pick(*widths)] for shape in [(d.root(1, 1 / width), width)] * 2),
    )


add(
    "move",
    ANY,
    transpose=on(jnp.transpose, 2),
    transpose_3=permuted(3),
    transpose_4=permuted(4),
    transpose_6=permuted(6),
    planes=lambda d: (jnp.transpose, d.x(*d.pick(list, reversed)([d.root(1, 0.3), d.pick(2, 3, 4, 6)]))),
    flip=along(jnp.flip),
    flip_channels=points(lambda x, _: x[:, ::-1], 2, 3, 4),
    rot90=on(jnp.rot90, 2),
    roll=along(partial(jnp.roll, shift=3)),
    fftshift=on(jnp.fft.fftshift, 2),
    pad=padded("constant"),
    pad_edge=padded("edge"),
    pad_reflect=padded("reflect"),
    pad_wrap=padded("wrap"),
    concatenate=parts(jnp.concatenate, 2, 3, 5),
    concatenate_many=parts(jnp.concatenate, 20, 60),
    stack=parts(jnp.stack, 2, 3, 4, 8, 30),
    unstack=points(lambda x, _: jnp.unstack(x, axis=1), 2, 3, 8),
    split=along(partial(jnp.array_split, indices_or_sections=2)),
    repeat=along(partial(jnp.repeat, repeats=2)),
    tile=on(partial(jnp.tile, reps=(2, 2)), 2, share=0.5),
    strided=on(lambda x: x[::2, 1::3], 2),
    crop=on(lambda x: x[1:, :-1, 1:], 3),
    tril=on(jnp.tril, 2),
    diag=lambda d: (jnp.diag, d.x(d.root(2))),
    set_border=on(lambda x: x.at[0].set(1).at[:, -1].set(2), 2),
    set_strided=on(lambda x: x.at[::2, ::2].add(1), 2),
    kron=lambda d: (jnp.kron, d.x(*d.shape(2, 0.05)), d.x(4, 5)),
    where=on(lambda x, y: jnp.where(x.real > y.real, x, y), 2, 2),
    broadcast=points(lambda x, y: x * y[:, :1] + y[0], 2, 3, 5, 10),
)
add(
    "index",
    ANY,
    take_elements=with_indices(lambda x, i: x[i], 1),
    take_rows=with_indices(lambda x, i: x[i], 2),
    take_columns=with_indices(lambda x, i: x.T[i].T, 2),
    take_fill=with_indices(partial(jnp.take, axis=0), 3),
    take_pairs=with_indices(lambda x, i: x[i[:, None], i[:40] % x.shape[1]], 2),
    take_along=along(lambda x, y, axis: jnp.take_along_axis(x, abs(y * 9).astype(int) % 2, axis), 2),
    windows=with_indices(lambda x, i: jax.vmap(lambda k: lax.dynamic_slice_in_dim(x, k, 8))(i[::8]), 1),
    one_hot=lambda d: (lambda i, x: nn.one_hot(i, 50) * x, d.indices(50, d.root(1, 0.02)), d.x(50)),
)
add(
    "scatter",
    EXACT,
    add_elements=with_indices(lambda x, i: x.at[i].add(x[0]), 1),
    add_rows=with_indices(lambda x, i: x.at[i].add(x[0]), 2),
    set_rows=with_indices(lambda x, i: x.at[i].set(0), 2),
    segment_sum=segments(jax.ops.segment_sum, 1),
    segment_sum_rows=segments(jax.ops.segment_sum, 2),
)
add("scatter", ORDERED, False, segment_max=segments(jax.ops.segment_max, 2))
add(
    "scatter",
    REAL,
    False,
    histogram=on(partial(jnp.histogram, bins=64, range=(-4, 4)), 1),
    bincount=lambda d: (partial(jnp.bincount, length=1000), d.indices(1000, d.root(1))),
    compress=on(lambda x: jnp.extract(x > 0, x, size=len(x)), 1),
)
add(
    "reduce",
    REAL,
    sum=along(jnp.sum),
    sum_all=on(jnp.sum, 2),
    sum_outer=on(partial(jnp.sum, axis=(0, 2)), 3),
    sum_short=points(lambda x, y: (x * y).sum(1), 2, 3, 4, 7),
    mean_of_points=points(lambda x, _: x.mean(0), 2, 3, 5, 10),
    variance=along(jnp.var),
    nanmean=along(jnp.nanmean),
    norm=along(jnp.linalg.norm),
    logsumexp=along(nn.logsumexp),
    cumsum=along(jnp.cumsum),
    cumsum_flat=on(jnp.cumsum, 1),
    cumprod=along(lambda x, axis: jnp.cumprod(1 + x / 1000, axis)),
    cumlogsumexp=along(lax.cumlogsumexp, share=0.2),
    diff=along(jnp.diff),
    gradient=on(jnp.gradient, 2),
    trapezoid=along(jnp.trapezoid),
    cov=points(lambda x, _: jnp.cov(x.T), 3, 10, 60),
    cross=points(jnp.cross, 3),
)
add("reduce", ORDERED, max=along(jnp.max), ptp=along(jnp.ptp))
add(
    "reduce",
    ORDERED,
    False,
    argmin=along(jnp.argmin),
    argmax_short=points(lambda x, _: x.argmax(1), 3, 10),
    cummax=along(lax.cummax),
    any=along(lambda x, axis: (x > 3).any(axis)),
    count=along(lambda x, axis: jnp.count_nonzero(x > 1, axis)),
    packbits=along(lambda x, axis: jnp.packbits(x > 1, axis)),
)
add(
    "order",
    ORDERED,
    False,
    sort=along(jnp.sort, share=0.2),
    sort_flat=on(jnp.sort, 1, share=0.2),
    sort_short=points(lambda x, _: jnp.sort(x), 3, 5, 9, 32),
    argsort=along(jnp.argsort, share=0.2),
    top_k=top_k,
    median=along(jnp.median, share=0.2),
    unique=on(partial(jnp.unique, size=1000), 1, share=0.2),
    searchsorted=lambda d: (jnp.searchsorted, np.sort(d.x(d.root(d.pick(1.2, 2, 4)))), d.x(d.root(1, 0.3))),
    isin=lambda d: (jnp.isin, d.x(d.root(1, 0.1)), d.x(50)),
)
add("order", REAL, interp=lambda d: (jnp.interp, d.x(d.root(1, 0.3)), np.linspace(-3, 3, 200, dtype=d.dtype), d.x(200)))
add(
    "product",
    (*FLOAT, "c64", "s8"),
    matrix=einsum("ab,bc->ac", lambda d: [d.root(2, 0.25) for _ in "abc"]),
    transposed=einsum("ab,cb->ac", lambda d: [d.root(2, 0.25) for _ in "abc"]),
    matrix_vector=einsum("ab,b->a", lambda d: d.shape(2, 2)),
    vector_matrix=einsum("a,ab->b", lambda d: d.shape(2, 2)),
    few_rows=einsum("ab,bc->ac", lambda d: [d.pick(2, 4, 8, 16), d.root(2), d.root(2)]),
    few_rows_transposed=einsum("ab,cb->ac", lambda d: [d.pick(2, 4, 8, 16), d.root(2), d.root(2)]),
    few_columns=einsum("ab,bc->ac", lambda d: [*d.shape(2), d.pick(2, 3, 10)]),
    rotate_points=einsum("ab,bc->ac", lambda d: [d.root(1, 0.3), *[d.pick(2, 3, 4)] * 2]),
    tiny_batches=einsum("abc,acd->abd", lambda d: [d.root(1, 0.05), *[d.pick(2, 3, 4, 6)] * 3]),
    small_batches=einsum("abc,acd->abd", lambda d: [d.root(1, 0.002), *(d.near(20) for _ in "bcd")]),
    batched_vectors=einsum("abc,ac->ab", lambda d: d.shape(3)),
    outer=einsum("a,b->ab", lambda d: d.shape(2)),
    tensor=einsum("abc,db->adc", lambda d: [*d.shape(3, 0.3), d.near(30)]),
    bilinear=einsum("ab,bc,ac->a", lambda d: [d.root(1, 0.01), d.near(40), d.near(40)]),
)
add(
    "convolution",
    (*REAL, "f32", "bf16"),
    plain=convolution(2, (16, 32, 64), (3, 3, 5)),
    pointwise=convolution(2, (32, 128), (1,), stride=(1, 2)),
    stem=convolution(2, (1, 3), (3, 5, 7), stride=(1, 2, 4)),
    strided=convolution(2, (16, 32), (3, 4, 8), stride=(2, 3, 5)),
    patches=convolution(2, (3, 8), (4, 8, 14, 16), stride=(0,)),
    to_few=convolution(2, (16, 64), (3, 5), outputs=(1, 3)),
    dilated=convolution(2, (16, 32), (3,), dilation=(2, 4)),
    transposed=convolution(2, (16, 32), (2, 3, 4), spread=(2, 4), outputs=(3, 16, 32)),
    depthwise=convolution(2, (32, 96), (3, 5, 7), stride=(1, 1, 2), groups=(1000,)),
    grouped=convolution(2, (32, 64), (3,), groups=(2, 8)),
    line=convolution(1, (1, 16, 80), (3, 9, 31), stride=(1, 2, 8)),
    volume=convolution(3, (1, 8), (3,), stride=(1, 2), outputs=(8, 16)),
)
add(
    "image",
    REAL,
    max_pool=pooling(-np.inf, lax.max),
    average_pool=pooling(0.0, lax.add),
    nearest=resized("nearest"),
    linear=resized("linear"),
    warp=warp,
    filter=lambda d: (
        partial(jsp.signal.correlate, mode="same", method="direct"),
        d.x(d.root(2, 0.3), d.root(2, 0.3)),
        d.x(5, 5),
    ),
    laplacian=on(lambda x: x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2] - 4 * x[1:-1, 1:-1], 2),
    distances=lambda d: (lambda x: jnp.square(x[:, None] - x).sum(-1), d.x(d.root(2), d.pick(2, 3, 16))),
)
add(
    "nn",
    FLOAT,
    softmax=along(nn.softmax),
    log_softmax=along(nn.log_softmax),
    standardize=along(nn.standardize),
    gelu=on(nn.gelu, 1),
    silu=on(nn.silu, 1),
    softplus=on(nn.softplus, 1),
    elu=on(nn.elu, 1),
    cross_entropy=cross_entropy,
    attention=attention,
)
add(
    "loop",
    REAL,
    recurrent=recurrent,
    average=on(lambda x: lax.scan(lambda c, v: (0.9 * c + v,) * 2, x[0], x)[1], 2, share=0.3),
    map=on(partial(lax.map, lambda row: jnp.tanh(row).sum()), 2, share=0.3),
    associative=on(partial(lax.associative_scan, jnp.add), 2, share=0.3),
    polyval=lambda d: (jnp.polyval, d.x(12), d.positive(d.root(1))),
)
add(
    "math",
    FLOAT,
    **{name: on_positive(getattr(jnp, name)) for name in ("sin", "tan", "arcsin", "log", "sqrt", "sinc", "round")},
    **{name: on_positive(getattr(jnp, name), 2) for name in ("power", "arctan2", "hypot", "logaddexp", "remainder")},
)
add(
    "complex",
    ("c64",),
    **{name: on(getattr(jnp, name), 1) for name in ("abs", "angle", "exp", "log", "sqrt", "tanh")},
    **{name: on(getattr(jnp, name), 1, 2) for name in ("multiply", "divide")},
)
add(
    "special",
    REAL,
    **{
        name: on_positive(getattr(jsp.special, name), share=0.3)
        for name in ("gammaln", "digamma", "erfinv", "i0", "ndtri")
    },
    expi=on_positive(jsp.special.expi, share=0.01),
    betaln=on_positive(jsp.special.betaln, 2, 0.1),
)
add(
    "integer",
    INTEGER,
    divide=on(jnp.divmod, 1, 2),
    by_constant=on(lambda x: x % 7 + x // 10, 1),
    gcd=on(jnp.gcd, 1, 2, 0.05),
    bits=on(lambda x: lax.population_count(x ^ x >> 3), 1),
    sum=along(jnp.sum),
    cumsum=along(jnp.cumsum),
)
add(
    "random",
    ("f32",),
    False,
    normal=sampled(jax.random.normal),
    bernoulli=sampled(jax.random.bernoulli),
    randint=sampled(partial(jax.random.randint, minval=0, maxval=1000)),
    gumbel=sampled(jax.random.gumbel),
    shuffle=sampled(lambda key, shape: jax.random.permutation(key, shape[0]), 0.1),
    split=sampled(lambda key, shape: jax.random.key_data(jax.random.split(key, shape)), 0.3),
)
add(
    "fft",
    REAL,
    complex=along(jnp.fft.fft),
    real=on(jnp.fft.rfft, 2),
    inverse_real=on(jnp.fft.irfft, 2),
    plane=on(jnp.fft.rfft2, 2),
    volume=on(jnp.fft.fftn, 3),
    long=on(jnp.fft.fft, 1),
    cosine=on(jsp.fft.dct, 2),
)
add(
    "linalg",
    REAL,
    cholesky=matrices(jnp.linalg.cholesky),
    inverse=matrices(jnp.linalg.inv),
    slogdet=matrices(jnp.linalg.slogdet),
    solve=matrices(lambda a: jnp.linalg.solve(a, a[..., :2] + 1)),
    qr=matrices(lambda a: abs(jnp.linalg.qr(a, "r"))),
    eigenvalues=matrices(jnp.linalg.eigvalsh, 0.05),
    pinv=matrices(jnp.linalg.pinv, 0.05),
)
