"""Linear algebra from LAPACK: small matrices as tiles, batches of larger ones in coroutines, and one on all threads."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exports import run_saved
from jax import lax

CASES = [("f4", (2, 19)), ("f4", (1, 90)), ("c8", (2, 70)), ("f8", (1, 150)), ("c16", (1, 37))]
cases = pytest.mark.parametrize(("dtype", "sizes"), CASES)


@pytest.fixture(autouse=True)
def wide_types():
    with jax.enable_x64(True):
        yield


def normal(dtype, *shape):
    real, imag = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(x):
    return np.conj(np.swapaxes(x, -1, -2))


def assert_close(got, want):
    tolerance = (
        8 * max(got.shape[-2:]) ** 0.5 * np.finfo(got.dtype).eps * max(np.linalg.norm(want, 2, (-2, -1)).max(), 1)
    )
    np.testing.assert_allclose(got, np.broadcast_to(want, got.shape), rtol=0, atol=tolerance, equal_nan=False)


def assert_orthonormal(q):
    assert_close(adjoint(q) @ q, np.eye(q.shape[-1]))


def with_junk(a, lower):
    return np.where(np.tri(a.shape[-1]) if lower else np.tri(a.shape[-1]).T, a, np.nan).astype(a.dtype)


@cases
def test_cholesky(dtype, sizes):
    batch, n = sizes
    root = normal(dtype, batch + 1, n, n)
    a = root @ adjoint(root) + np.eye(n, dtype=dtype)
    a[-1, -1, -1] = -1
    factor = np.asarray(lax.linalg.cholesky(with_junk(a, True), symmetrize_input=False))
    assert_close(factor[:-1] @ adjoint(factor[:-1]), a[:-1])
    assert not np.triu(factor, 1).any() and np.isnan(factor[-1, :, 0]).all()
    np.testing.assert_array_equal(lax.linalg.cholesky(a[0], symmetrize_input=False) != 0, np.tri(n))


@cases
def test_triangular_solves(dtype, sizes):
    batch, n = sizes
    a = normal(dtype, batch, n, n) / n + 2 * np.eye(n, dtype=dtype)
    for number in range(8):
        left, lower, transposes = (bool(number >> bit & 1) for bit in range(3))
        unit, conjugates, width = number % 3 == 0, number > 5, (1, 5, 90)[number % 3]
        b = normal(dtype, batch, *((n, width) if left else (width, n)))
        options = {"left_side": left, "lower": lower, "transpose_a": transposes, "conjugate_a": conjugates}
        x = np.asarray(lax.linalg.triangular_solve(with_junk(a, lower), b, unit_diagonal=unit, **options))
        used = np.where(np.eye(n) * unit, 1, np.tril(a) if lower else np.triu(a))
        used = adjoint(used) if conjugates else np.swapaxes(used, 1, 2) if transposes else used
        assert_close(used @ x if left else x @ used, b)


@cases
@pytest.mark.parametrize("extra", [(0, 0), (21, 0), (0, 50)])
def test_lu_qr_and_svd(dtype, sizes, extra):
    batch, k = sizes
    m, n = k + extra[0], k + extra[1]
    a = normal(dtype, batch, m, n)
    a[0, :, 2] = 0
    lu, _, order = map(np.asarray, lax.linalg.lu(a))
    lower = np.tril(lu[..., :k], -1) + np.eye(m, k, dtype=dtype)
    assert_close(lower @ np.triu(lu[:, :k]), np.take_along_axis(a, order[..., None], 1))
    assert abs(lower).max() < 1.5
    for pivoting in (False, True):
        q, r, *order = run_saved(lambda a: lax.linalg.qr(a, pivoting=pivoting, full_matrices=pivoting), a)  # noqa: B023
        assert_close(q @ r, np.take_along_axis(a, order[0][:, None], -1) if pivoting else a)
        assert_orthonormal(q)
    for full in (False, True):
        u, s, vh = map(np.asarray, jnp.linalg.svd(a, full))
        assert_close(u[..., :k] * s[:, None] @ vh[:, :k], a)
        assert_orthonormal(u)
        assert_orthonormal(adjoint(vh))
    assert_close(run_saved(jnp.linalg.svdvals, a)[:, None], s[:, None])


@cases
def test_eigenproblems(dtype, sizes):
    batch, n = sizes
    a = normal(dtype, batch, n, n)
    hermitian = a + adjoint(a)
    for lower in (False, True):
        v, w = map(np.asarray, lax.linalg.eigh(with_junk(hermitian, lower), lower=lower, symmetrize_input=False))
        assert_close(v * w[:, None] @ adjoint(v), hermitian)
        assert_orthonormal(v)
        assert (np.diff(w) >= 0).all() and (v[:, 0].real >= 0).all() and not v[:, 0].imag.any()
    assert_close(np.asarray(jnp.linalg.eigvalsh(hermitian))[:, None], w[:, None])
    w, left, right = run_saved(lax.linalg.eig, a)
    assert_close(a @ right, right * w[:, None])
    assert_close(adjoint(left) @ a, w[..., None] * adjoint(left))
    form, q = run_saved(lax.linalg.schur, a)
    assert_close(q @ form @ adjoint(q), a)
    assert not np.tril(form, -2).any()


@cases
def test_reductions_and_their_reflectors_are_lapacks(dtype, sizes):
    batch, n = sizes
    a, b = normal(dtype, batch, n, n), normal(dtype, batch, n, 3)

    def function(a, b):
        packed, taus = lax.linalg.hessenberg(a)
        on_the_left = lax.linalg.ormqr(packed[:, 1:, :-1], taus, b[:, 1:], transpose=True)
        on_the_right = lax.linalg.ormqr(packed[:, 1:, :-1], taus, b[:, 1:].mT, left=False)
        forms = [lax.linalg.tridiagonal(a + a.mT.conj(), lower=lower) for lower in (False, True)]
        diagonals = b[..., 0], b[..., 1] + 4, b[..., 2]
        solved = [lax.linalg.tridiagonal_solve(*diagonals, a, perturb_singular=lifts) for lifts in (False, True)]
        return packed, taus, on_the_left, on_the_right, forms, solved

    with jax.default_device(jax.devices("cpu")[0]):
        want = function(a, b)
    for x, y in zip(jax.tree.leaves(run_saved(function, a, b)), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(x, y, atol=np.finfo(dtype).eps ** 0.5 * n / 4)


@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
def test_iterations_give_nan_for_what_is_not_finite(spoiler):
    a = normal("f4", 2, 40, 40)
    a[1, 30, 3] = spoiler
    functions = [jnp.linalg.eigh, jnp.linalg.svd, lax.linalg.eig, lambda a: lax.linalg.schur(a)[1]]
    results = run_saved(lambda a: ([f(a) for f in functions], lax.linalg.qr(a, pivoting=True)[1][:, 0]), a)
    for x in jax.tree.leaves(results):
        assert np.isfinite(x[0]).all() and np.isnan(x[1]).all()


@pytest.mark.parametrize("shape", [(0, 0), (0, 20, 20), (1, 1)])
def test_empty_and_single_entries(shape):
    def function(a):
        return jnp.linalg.svd(a), jnp.linalg.eigh(a), jnp.linalg.eig(a), lax.linalg.schur(a)

    a = np.full(shape, 2, np.float32)
    with jax.default_device(jax.devices("cpu")[0]):
        want = function(a)
    for got in (function(a), run_saved(function, a)):
        jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), got, want)


@pytest.mark.parametrize("shape", [(2, 7, 4), (2, 3, 6), (2, 0, 3)])
def test_the_interpreter_has_svd_but_not_eig(shape):
    a, k = normal("c16", *shape), min(shape[1:])
    a[0, :, 1] = 0
    with jax.default_device(jax.devices()[1]):
        u, s, vh = map(np.asarray, jnp.linalg.svd(a))
        with pytest.raises(RuntimeError, match="Eig needs LAPACK"):
            run_saved(jnp.linalg.eigvals, np.eye(2))
    np.testing.assert_allclose(s, np.linalg.svdvals(a), atol=1e-14)
    np.testing.assert_allclose(u[..., :k] * s[:, None] @ vh[:, :k], a, atol=1e-14)
    assert_orthonormal(vh)


def test_results_do_not_depend_on_the_threads(python):
    script = """
        import hashlib, os, tensord
        with tensord.private_server("--threads", os.environ["THREADS"], "--drain-timeout", "0") as address:
            os.environ["TENSORD_SERVER"] = address
            a = np.random.default_rng(0).standard_normal((2, 260, 260), np.float32)
            f = jax.jit(lambda a: (jnp.linalg.inv(a), jnp.linalg.svd(a), jnp.linalg.eigh(a), jnp.linalg.eig(a[:, :99, :99])))
            assert "callback" not in f.lower(a).as_text() and "send" not in f.lower(a).as_text()
            print(hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(f(a)))).hexdigest())
    """
    assert len({python(script, THREADS=threads, TENSORD_DEVICES="cpu") for threads in ("2", "5")}) == 1


@pytest.mark.parametrize("device", [0, 1])
def test_a_singular_tridiagonal_system_gives_nan_unless_it_is_perturbed(device):
    below, diagonal, above, b = *normal("f4", 3, 2, 9), normal("f4", 2, 9, 2)
    below[0, 4] = diagonal[0, 4] = above[0, 4] = 0
    matrix = np.diag(diagonal[1]) + np.diag(below[1, 1:], -1) + np.diag(above[1, :-1], 1)
    with jax.default_device(jax.devices()[device]):
        x, lifted = (
            lax.linalg.tridiagonal_solve(below, diagonal, above, b, perturb_singular=lifts) for lifts in (False, True)
        )
    assert np.isnan(x[0]).all() and np.isfinite(lifted).all()
    assert_close(np.float32(matrix @ x[1]), b[1])


def test_a_neighbour_and_a_cancel_do_not_wait_for_lapack(python, tmp_path):
    """The Schur form would take minutes, on the server's only thread."""
    script = """
        import os, subprocess, tensord
        with tensord.private_server("--threads", "1", "--drain-timeout", "0") as address:
            os.environ["TENSORD_SERVER"] = address
            a = jax.block_until_ready(jax.random.normal(jax.random.key(0), (4000, 4000), np.complex64))
            form, _ = jax.lax.linalg.schur(a)
            for _ in range(10):
                subprocess.run(["tensorctl", "run", os.environ["PROGRAM"]], check=True, capture_output=True)
            print(form.is_ready())
            del form, _
            print(a.sum().block_until_ready().shape)
    """
    program = tmp_path / "sum.hlo"
    program.write_text(
        "HloModule m\nENTRY f {\n x = f32[999999] iota(), iota_dimension=0\n y = f32[999999] sine(x)\n}\n"
    )
    assert python(script, PROGRAM=str(program), TENSORD_DEVICES="cpu").split() == ["False", "()"]


def hard_spectra(n):
    steps = np.arange(n)
    clusters = 1 + steps // (n // 3) + 1e-6 * steps
    return np.stack(
        [0 * steps, 1 + 0 * steps, steps == 0, steps % 2, 0.5**steps, 1 + 0.5**steps, clusters, steps, 1e-30 * steps]
    )


@pytest.mark.parametrize(("dtype", "m", "n"), [("f4", 3, 3), ("f8", 24, 11), ("f4", 6, 7), ("f4", 120, 120)])
def test_repeated_and_clustered_values(dtype, m, n):
    """A batch of the small ones is rotated, in one whole group and a part of one."""
    k = min(m, n)
    left, _, right = np.linalg.svd(normal("f8", m, n), full_matrices=False)
    spectra = hard_spectra(k)
    unit = np.maximum(spectra.max(1), 1e-35)[:, None]
    u, s, vh = map(np.asarray, jnp.linalg.svd((left * spectra[:, None] @ right).astype(dtype)))
    v, w = map(np.asarray, lax.linalg.eigh((right.T * spectra[:, None] @ right).astype(dtype)))
    s, w, spectra = (s / unit).astype(dtype), (w / unit).astype(dtype), spectra / unit
    assert_close(u[..., :k] * s[:, None] @ vh[:, :k], left * spectra[:, None] @ right)
    assert_close(v * w[:, None] @ v.mT, right.T * spectra[:, None] @ right)
    assert (np.diff(s) <= 0).all() and (np.diff(w) >= 0).all() and (v[:, 0] >= 0).all()
    for q in (u, vh, v):
        assert_orthonormal(q)


@pytest.mark.parametrize("n", [5, 150])
def test_symmetrizing_reads_both_triangles(n):
    a = normal("f4", 2, n, n) + n * np.eye(n, dtype="f4")
    mean = (a + a.mT) / 2
    assert_close(np.asarray(jnp.linalg.cholesky(a)), np.linalg.cholesky(mean))
    for uplo in "LU":
        assert_close(np.asarray(jnp.linalg.eigvalsh(a, uplo))[:, None], np.linalg.eigvalsh(mean)[:, None])


@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize(
    "function", [jnp.linalg.svd, jnp.linalg.qr, lax.linalg.lu, lambda a: lax.linalg.eigh(a, symmetrize_input=False)[1]]
)
def test_working_memory_is_at_most_twice_the_arrays(function, dtype):
    memory = jax.jit(function).lower(jax.ShapeDtypeStruct((1000, 1000), dtype)).compile().memory_analysis()
    assert 0 < memory.temp_size_in_bytes <= 2 * (memory.argument_size_in_bytes + memory.output_size_in_bytes)
