"""Programs that JAX exported or XLA dumped for other platforms, run by tensorctl."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import tensorctl
from jax import export, lax
from jax.experimental import sparse
from numpy.testing import assert_allclose


@pytest.fixture
def run(tmp_path):
    def run(program, *arrays):
        (tmp_path / "program").write_bytes(program)
        paths = [tmp_path / f"in{number}.npy" for number in range(len(arrays))]
        for path, array in zip(paths, arrays):
            np.save(path, array)
        tensorctl("run", tmp_path / "program", *paths, "--out", tmp_path / "out")
        return [np.load(tmp_path / f"out/out{number}.npy") for number in range(len(os.listdir(tmp_path / "out")))]

    return run


def exported(function, platforms, *arguments, **options):
    return export.export(jax.jit(function, **options), platforms=platforms)(*arguments)


def matrices(dtype, *shape):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.issubdtype(dtype, np.complexfloating) else real).astype(dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


X = np.array([1, 2], np.float32)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    "platforms, factor", [(["tpu", "cuda", "cpu"], 2), (["rocm", "tpu", "cuda"], 3), (["rocm"], 4)]
)
def test_the_nearest_platform_is_chosen_and_unused_arguments_are_taken(run, platforms, factor, x64):
    @jax.jit
    def scale(x):
        return lax.platform_dependent(x, cpu=lambda x: x * 2, cuda=lambda x: x * 3, default=lambda x: x * 4)

    def function(key, x, unused, y):
        return lax.fori_loop(0, 2, lambda _, x: scale(x), x), y + 1

    with jax.enable_x64(x64):
        saved = exported(function, platforms, jax.random.key(0), X, np.int8([1]), -X, donate_argnums=3).serialize()
    scaled, added = run(saved, np.zeros(2, np.uint32), X, np.int8([1]), -X)
    assert scaled.tolist() == [factor**2, 2 * factor**2] and added.tolist() == [0, -1]


def test_a_platform_whose_code_is_not_supported_is_passed_over(run):
    def function(x):
        return lax.linalg.symmetric_product(x[:, None], -jnp.eye(2), alpha=0.0, beta=1.0) @ x

    unchecked = [export.DisabledSafetyCheck.custom_call("cusolver_syrk_ffi")]
    both, alone = (
        export.export(jax.jit(function), platforms=names, disabled_checks=unchecked)(X)
        for names in (["cuda", "tpu"], ["cuda"])
    )
    for program in (both.serialize(), both.mlir_module_serialized):
        assert run(program, X)[0].tolist() == [-1, -2]
    with pytest.raises(RuntimeError, match="UNIMPLEMENTED.*cusolver_syrk_ffi"):
        run(alone.serialize(), X)


def test_what_cannot_run_is_explained(run):
    symbolic = jax.ShapeDtypeStruct(export.symbolic_shape("batch"), np.float32)
    with pytest.raises(RuntimeError, match="symbolic dimension 'batch'"):
        run(exported(jnp.sin, ["cpu"], symbolic).serialize(), X)
    with pytest.raises(RuntimeError, match="jax.export serialized: it is truncated"):
        run(exported(jnp.sin, ["cpu"], X).serialize()[:400], X)


@pytest.mark.parametrize("platform, dtype", [("cpu", np.float64), ("cpu", np.complex64), ("cuda", np.complex128)])
def test_calls_to_libraries_of_linear_algebra(run, platform, dtype):
    def function(a):
        square = a[:, :4]
        positive = adjoint(a) @ a
        q, r = jnp.linalg.qr(a)
        values, vectors = lax.linalg.eigh(jnp.triu(positive), lower=False, symmetrize_input=False)[::-1]
        solves = [
            lax.linalg.triangular_solve(square, positive, left_side=left, lower=left, transpose_a=t, conjugate_a=c)
            for left, t, c in [(True, False, False), (False, True, False), (True, True, True)]
        ]
        rebuilt = vectors * values[:, None] @ adjoint(vectors)
        factors = jnp.linalg.cholesky(positive), jnp.linalg.cholesky(-positive), *lax.linalg.lu(a)
        return *factors, q, r, values, rebuilt, jnp.linalg.inv(square), *solves

    a = matrices(dtype, 2, 6, 4)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        wanted, saved = jax.jit(function)(a), exported(function, [platform], a).serialize()
    for got, want in zip(run(saved, a), wanted, strict=True):
        assert_allclose(got, want, atol=100 * np.finfo(dtype).eps * np.abs(np.nan_to_num(want)).max(), rtol=0)


@pytest.mark.parametrize(
    "platform, algorithm, dtype, shape, full",
    [
        ("cpu", "DEFAULT", np.float32, (2, 9, 6), True),
        ("cpu", "DEFAULT", np.complex128, (6, 9), False),
        ("cuda", "JACOBI", np.complex64, (6, 6), False),
        ("cuda", "QR", np.float64, (6, 9), True),
    ],
)
def test_calls_to_libraries_for_svd(run, platform, algorithm, dtype, shape, full):
    def function(a):
        how = lax.linalg.SvdAlgorithm[algorithm]
        return *lax.linalg.svd(a, full_matrices=full, algorithm=how), lax.linalg.svd(a, compute_uv=False, algorithm=how)

    left, _, right = np.linalg.svd(matrices(dtype, *shape), full_matrices=False)
    spectrum = np.array([1, 1, 1e-3, 1e-6, 0, 0])
    a = (left * spectrum @ right).astype(dtype)
    with jax.enable_x64(True):
        u, values, vh, values_alone = run(exported(function, [platform], a).serialize(), a)
    differences = [values - spectrum, values_alone - spectrum, u[..., :6] * values[..., None, :] @ vh[..., :6, :] - a]
    differences += [adjoint(u) @ u - np.eye(u.shape[-1]), vh @ adjoint(vh) - np.eye(vh.shape[-2])]
    assert max(np.abs(difference).max() for difference in differences) < 30 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="an older JAX spells them as formulas")
def test_calls_for_lgamma_and_digamma(run, dtype):
    def function(x):
        return lax.lgamma(x), lax.digamma(x)

    special = [0, -0.0, 1, 2, -1, -1e30, np.inf, -np.inf, np.nan]
    x = np.concatenate([special, np.linspace(-30, 30, 1000), np.logspace(-30, 30), -np.logspace(-30, 3)]).astype(dtype)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        wanted, saved = jax.jit(function)(x.astype(np.float64)), exported(function, ["cpu"], x).serialize()
    tolerance = 1e-7 if dtype == np.float32 else 2e-14
    for got, want in zip(run(saved, x), wanted, strict=True):
        assert_allclose(got, want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("shape", [(9,), (9, 4)])
def test_the_call_for_a_sparse_product(run, shape):
    dense, other = matrices(np.float32, 7, 9), matrices(np.float32, *shape)
    dense[dense < 0.3] = dense[0] = dense[3:5] = 0
    matrix = sparse.BCSR.fromdense(dense, nse=40)
    parts = [np.array(part) for part in (matrix.data, matrix.indices, matrix.indptr)]
    parts[0][parts[2][-1] :] = np.nan  # These belong to no row.
    product = jax.jit(lambda *arrays: sparse.BCSR(arrays[:3], shape=dense.shape) @ arrays[3])
    allowed = [export.DisabledSafetyCheck.custom_call("cpu_csr_sparse_dense_ffi")]
    saved = export.export(product, platforms=["cpu"], disabled_checks=allowed)(*parts, other)
    assert "cpu_csr_sparse_dense_ffi" in saved.mlir_module()
    assert_allclose(run(saved.serialize(), *parts, other)[0], dense @ other, atol=1e-6)


def test_xlas_dumps_are_read(run, tmp_path):
    script = """if True:
        import jax, numpy as np
        def dumped(x):
            doubled, _ = jax.lax.scan(lambda total, row: (2 * total + row, None), x[0], x)
            return *jax.lax.top_k(doubled, 2), jax.numpy.linalg.cholesky(x)[1]
        jax.jit(dumped)(np.eye(3, dtype=np.float32))
    """
    variables = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": f"--xla_dump_to={tmp_path}/dump"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | variables, check=True)
    dumps = list(Path(tmp_path, "dump").glob("*dumped*optimizations.txt"))
    assert len(dumps) == 2
    for dump in dumps:
        results = run(dump.read_bytes(), np.diag(np.float32([1, 4, 9])))
        assert [result.tolist() for result in results] == [[12, 9], [0, 2], [0, 2, 0]]
