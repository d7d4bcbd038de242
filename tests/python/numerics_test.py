"""Decompositions at the ends of a type's range, and complex functions on their branch cuts."""

import subprocess

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
import scipy.linalg
from exports import run_saved
from jax import lax


@pytest.fixture(autouse=True)
def wide_types():
    with jax.enable_x64(True), np.errstate(all="ignore"):
        yield


# With the interpreter among its devices, JAX calls LAPACK in the client. A saved program calls the server's.
in_client_and_server = pytest.mark.parametrize(
    "run", [lambda function, x: function(x), run_saved], ids=["client", "server"]
)


def complex_of(real, imag, dtype):
    z = np.empty(np.broadcast(real, imag).shape, dtype)
    z.real, z.imag = real, imag
    return z


def shifted(x, exponents):
    """Each member of a batch times its power of two, in 64 bits."""
    x = np.asarray(x)
    exponents = np.reshape(exponents, (-1,) + (1,) * (x.ndim - 1))
    real, imag = (np.ldexp(part.astype(np.float64), exponents) for part in (x.real, x.imag))
    return complex_of(real, imag, complex) if np.iscomplexobj(x) else real


def adjoint(x):
    return np.conj(np.swapaxes(x, -1, -2))


class Batch:
    """One matrix of norm 1, scaled to near the largest number, to where squares underflow, and to subnormals."""

    def __init__(self, dtype, rows, columns, hermitian=False):
        real, imag = np.random.default_rng(0).standard_normal((2, rows, columns))
        a = real + 1j * imag if np.dtype(dtype).kind == "c" else real
        a = a + adjoint(a) if hermitian else a
        limits = np.finfo(dtype)
        self.exponents = np.array([limits.maxexp - 2, limits.minexp * 5 // 8, limits.minexp - 4])
        self.given = shifted(np.stack([a / np.linalg.norm(a, 2)] * 3), self.exponents).astype(dtype)
        self.unit = self.unscaled(self.given)
        self.tolerance = 20 * np.sqrt(rows) * limits.eps

    def unscaled(self, x):
        return shifted(x, -self.exponents)

    def assert_close(self, got, want):
        np.testing.assert_allclose(got, want, rtol=0, atol=self.tolerance, equal_nan=False)

    def assert_orthonormal(self, q):
        self.assert_close(adjoint(q) @ q - np.eye(q.shape[-1]), 0)


@pytest.mark.parametrize(
    ("dtype", "n", "lower", "subset"),
    [("f4", 257, True, None), ("f8", 257, False, (1, 3)), ("c8", 9, False, None), ("c16", 9, True, (2, 5))],
)
def test_eigh_reads_one_triangle_at_any_scale(dtype, n, lower, subset):
    batch = Batch(dtype, n, n, hermitian=True)
    junk = np.where(np.arange(n) % 2, np.nan, np.finfo(dtype).max).astype(dtype)
    given = np.where(np.tri(n) if lower else np.tri(n).T, batch.given, junk)
    v, w = map(np.asarray, lax.linalg.eigh(given, lower=lower, symmetrize_input=False, subset_by_index=subset))
    batch.assert_close(batch.unscaled(w), np.linalg.eigvalsh(batch.unit)[:, slice(*subset or (n,))])
    batch.assert_close(batch.unit @ v, v * batch.unscaled(w)[:, None])
    batch.assert_orthonormal(v)


@pytest.mark.parametrize(
    ("dtype", "shape", "full"),
    [("f4", (257, 260), False), ("f8", (6, 6), True), ("c8", (9, 4), True), ("c16", (3, 8), False)],
)
def test_svd_at_any_scale(dtype, shape, full):
    batch, k = Batch(dtype, *shape), min(shape)
    with jax.enable_x64(np.finfo(dtype).bits == 64):
        u, s, vh = map(np.asarray, jnp.linalg.svd(batch.given, full_matrices=full))
    batch.assert_close(batch.unscaled(s), np.linalg.svd(batch.unit, compute_uv=False))
    batch.assert_close(u[..., :k] * batch.unscaled(s)[:, None] @ vh[:, :k], batch.unit)
    batch.assert_orthonormal(u)
    batch.assert_orthonormal(adjoint(vh))


def test_svd_takes_sharded_types():
    spec = jax.sharding.PartitionSpec("x")
    mesh = jax.make_mesh((1,), ("x",), (jax.sharding.AxisType.Explicit,), devices=jax.devices()[:1])
    with jax.set_mesh(mesh):
        a = jax.device_put(np.float32([[[3, 0], [0, -4]]]), spec)
        for svdvals in (jnp.linalg.svdvals, jax.shard_map(jnp.linalg.svdvals, in_specs=spec, out_specs=spec)):
            np.testing.assert_array_equal(jax.jit(svdvals)(a), [[4, 3]])


def test_svd_of_singular_and_spoiled_matrices():
    given = np.stack([np.zeros((4, 4)), np.ones((4, 4)), np.diag([1, np.inf, 1, 1]), np.diag([1, np.nan, 1, 1])])
    u, s, vh = map(np.asarray, lax.linalg.svd(given, algorithm=lax.linalg.SvdAlgorithm.QR))
    np.testing.assert_allclose(s[:2], [[0, 0, 0, 0], [4, 0, 0, 0]], atol=1e-14)
    np.testing.assert_allclose(u[:2] * s[:2, None] @ vh[:2], given[:2], atol=1e-14)
    np.testing.assert_allclose([q @ q.T for q in (*u[:2], *vh[:2])], [np.eye(4)] * 4, atol=1e-14)
    assert all(np.isnan(x[2:]).all() for x in (u, s, vh))


def test_graded_matrices_keep_their_small_values():
    """Each block has its own scale, and values that are known."""
    scales = np.array([1e-30, 1e30, 1.0])
    symmetric = np.kron(np.diag(scales), [[2, 1], [1, 2]]).astype(np.float32)
    np.testing.assert_allclose(jnp.linalg.eigvalsh(symmetric), np.sort(np.kron(scales, [1, 3])), rtol=1e-6)
    sizes = np.array([1e10, 1, 1e-10, 1e-20])
    columns = (np.kron([[1, 1], [1, -1]], [[3, 4], [-4, 3]]) / 50**0.5 * sizes[[2, 0, 3, 1]]).astype(np.float32)
    np.testing.assert_allclose(jnp.linalg.svdvals(np.stack([columns, columns.T])), [sizes] * 2, rtol=1e-6)


def test_jacobis_method_keeps_them_at_any_size():
    sizes = np.random.default_rng(0).permutation(np.logspace(-18, 18, 32))
    rows = np.float32(sizes[:, None] * scipy.linalg.hadamard(32) / 32**0.5)
    values = lax.linalg.svd(rows, compute_uv=False, algorithm=lax.linalg.SvdAlgorithm.JACOBI)
    np.testing.assert_allclose(values, np.sort(sizes)[::-1], rtol=1e-6)
    square = np.float32(np.sqrt(np.outer(sizes, sizes)) * (np.eye(32) + 0.5))
    _, values = lax.linalg.eigh(square, implementation=lax.linalg.EighImplementation.JACOBI)
    np.testing.assert_allclose(np.prod(np.float64(values)), 17, rtol=1e-4)


@pytest.mark.parametrize(("dtype", "shape", "pivoting"), [("f4", (40, 33), False), ("c16", (4, 6), True)])
@in_client_and_server
def test_qr_at_any_scale(dtype, shape, pivoting, run):
    batch = Batch(dtype, *shape)
    q, r, *order = map(np.asarray, run(lambda a: lax.linalg.qr(a, pivoting=pivoting), batch.given))
    want = np.take_along_axis(batch.unit, order[0][:, None], -1) if pivoting else batch.unit
    batch.assert_close(q @ batch.unscaled(r), want)
    batch.assert_orthonormal(q)


@pytest.mark.parametrize("more_rows", [0, 100])
def test_qr_of_columns_at_both_ends_of_the_range(more_rows):
    least = 2.0**-149
    q, r = jnp.linalg.qr(
        np.float32([[3, 3e38, least], [4, 0, least], [0, 0, 0], [0, 0, least]] + [[0] * 3] * more_rows)
    )
    np.testing.assert_allclose(q[:4], [[-0.6, -0.8, 0], [-0.8, 0.6, 0], [0, 0, 0], [0, 0, np.sign(q[3, 2])]], atol=1e-6)
    np.testing.assert_allclose(r[:2, :2], [[-5, -1.8e38], [0, -2.4e38]], rtol=1e-6)


@in_client_and_server
def test_lapack_sees_subnormals(run):
    batch = Batch("c8", 5, 5)
    w, v = map(np.asarray, run(jnp.linalg.eig, batch.given))
    batch.assert_close(batch.unit @ v, v * batch.unscaled(w)[:, None])
    for form, q in run(lambda a: (lax.linalg.schur(a), jax.scipy.linalg.hessenberg(a, calc_q=True)), batch.given):
        batch.assert_close(np.asarray(q) @ batch.unscaled(form) @ adjoint(q), batch.unit)


@pytest.mark.parametrize("lower", [True, False])
@in_client_and_server
def test_tridiagonal_scales_all_but_its_reflectors(lower, run):
    batch = Batch("f4", 5, 5, hermitian=True)
    packed, diagonal, beside, taus = run(lambda a: lax.linalg.tridiagonal(a, lower=lower), batch.given)
    with jax.default_device(jax.devices("cpu")[0]):
        want = lax.linalg.tridiagonal(batch.unit, lower=lower)
    reflects = np.tri(5, k=-2) if lower else np.tri(5, k=-2).T
    got = np.where(reflects, packed, batch.unscaled(packed)), batch.unscaled(diagonal), batch.unscaled(beside), taus
    for x, y in zip(got, want):
        batch.assert_close(x, np.asarray(y))


def test_factors_and_solves_at_any_scale():
    batch = Batch("c8", 34, 34)
    lu, _, order = map(np.asarray, lax.linalg.lu(batch.given))
    product = (np.tril(lu, -1) + np.eye(34)) @ batch.unscaled(np.triu(lu))
    batch.assert_close(product, np.take_along_axis(batch.unit, order[..., None], 1))
    definite = shifted(batch.unit @ adjoint(batch.unit) + np.eye(34), batch.exponents - batch.exponents % 2)
    factor = shifted(lax.linalg.cholesky(definite.astype("c8"), symmetrize_input=False), -(batch.exponents // 2))
    batch.assert_close(factor @ adjoint(factor), batch.unit @ adjoint(batch.unit) + np.eye(34))
    batch.assert_close(jnp.linalg.solve(definite.astype("c8"), definite[..., :2].astype("c8")) - np.eye(34, 2), 0)


def log1p(z):
    far = np.log(complex_of(1 + z.real, z.imag, z.dtype))
    near = np.log1p(z.real * (2 + z.real) + z.imag**2) / 2
    return complex_of(np.where(abs(z) < 0.5, near, far.real), far.imag, z.dtype)


# NumPy's functions of long doubles are the C library's, which follow Annex G of the C standard.
FUNCTIONS = {name: getattr(np, name) for name in ("sqrt", "log", "exp", "sin", "cos", "tan", "sinh", "cosh", "tanh")}
FUNCTIONS |= {"a" + name: getattr(np, "arc" + name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
FUNCTIONS["log1p"] = log1p


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 1e-30, 0.3, 1, 4, np.log(limits.max) + 0.3, limits.max, np.inf]
    parts = np.array([*sizes, *np.negative(sizes), np.nan])
    return complex_of(parts[:, None], parts, dtype).ravel()


def assert_follows(reference, z, got):
    limits, want = np.finfo(z.dtype), reference(z.astype(np.clongdouble)).astype(z.dtype)
    for x, y in ((got.real, want.real), (got.imag, want.imag)):
        is_close = np.isclose(abs(x), abs(y), rtol=100 * limits.eps, atol=limits.tiny, equal_nan=True)
        has_sign = np.isfinite(z) & ~np.isnan(y)  # C leaves some of the others open.
        wrong = ~is_close | has_sign & (np.signbit(x) != np.signbit(y))
        assert not wrong.any(), (reference, z[wrong][0], got[wrong][0], want[wrong][0])


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_functions_follow_c(dtype):
    z = edges(dtype)
    results = jax.jit(lambda z: {name: getattr(lax, name)(z) for name in FUNCTIONS})(z)
    for name, reference in FUNCTIONS.items():
        assert_follows(reference, z, np.asarray(results[name]))


def rsqrt(z):
    root, length = np.sqrt(z), abs(z)
    finite = complex_of(root.real / length, -root.imag / length, z.dtype)
    return np.select([length == 0, np.isinf(length)], [complex(np.inf, np.nan), 0], finite)


def cbrt(z):
    length, angle = np.cbrt(abs(z)), np.angle(z) / 3
    return complex_of(length * np.cos(angle), np.where(angle == 0, angle, length * np.sin(angle)), z.dtype)


@pytest.mark.parametrize("device", ["cpu", "interpreter"])
@pytest.mark.parametrize(
    ("op", "reference"),
    {
        "sqrt": np.sqrt,
        "rsqrt": rsqrt,
        "cbrt": cbrt,
        "exponential": np.exp,
        "sine": np.sin,
        "cosine": np.cos,
        "log": np.log,
        "log-plus-one": log1p,
    }.items(),
)
def test_ops_that_jax_replaces_follow_c_in_hlo(op, reference, device, tmp_path):
    z = edges("c16")
    z = z[~(abs(np.angle(z.astype(np.clongdouble))) < 1e-300) | (z.imag == 0)]  # No double holds such an angle.
    np.save(tmp_path / "z.npy", z)
    shape = f"c128[{z.size}]"
    (tmp_path / "f.hlo").write_text(f"HloModule m\nENTRY f {{\n z = {shape} parameter(0)\n r = {shape} {op}(z)\n}}\n")
    subprocess.run(["tensorctl", "run", "--device", device, "f.hlo", "z.npy", "--out", "out"], cwd=tmp_path, check=True)
    (result,) = (tmp_path / "out").glob("*.npy")
    assert_follows(reference, z, np.load(result))


def test_constants_keep_their_side_of_the_cut():
    def roots(x):
        below = lax.complex(jnp.float32(-4), -jnp.float32(0))
        return jnp.sqrt(below), lax.rsqrt(below), jnp.sqrt(jnp.conj(x - 0))

    np.testing.assert_allclose(jax.jit(roots)(np.complex64(-4)), [-2j, 0.5j, -2j])
