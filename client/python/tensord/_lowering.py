"""Teaches JAX what it knows only of the platforms that it lists by name: donation, callbacks and some linear algebra."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.interpreters.mlir
import numpy as np
from jax._src import callback, checkify, debugging
from jax._src.callback import _aval_to_xla_shape, _emit_tpu_python_callback
from jax._src.core import Primitive
from jax._src.interpreters import mlir
from jax._src.lax import lax

from tensord import _callbacks, _compiling, _complex, _linalg, _partitioning, _special

Context = mlir.LoweringRuleContext


def _emit_callback(
    ctx: Context,
    function: Callable[..., Any],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    sharding: Any = None,
    has_side_effect: bool = False,
    partitioned: bool = False,
    **_: Any,
) -> tuple[Sequence[Any], Any, None]:
    """As on a TPU, a callback is host sends and receives. The program always waits for it, as the plugin requires."""
    if partitioned and _partitioning.is_partitioned(ctx):
        raise NotImplementedError(
            "tensord has no callbacks with partitioned=True: call back within a shard_map instead"
        )
    if has_side_effect:
        _compiling.note_effect(ctx.module_context.module)
    backend: Any = ctx.module_context.get_backend()
    results, token = _emit_tpu_python_callback(
        backend,
        ctx,
        _callbacks.adapt(function, operand_avals, result_avals),
        token,
        operands,
        operand_avals,
        [_aval_to_xla_shape(aval) for aval in operand_avals],
        result_avals,
        [_aval_to_xla_shape(aval) for aval in result_avals],
        returns_token=True,
        sharding=sharding,
    )
    return results, token, None


def _compute_in_client(primitive: Primitive, ctx: Context, *operands: Any, **parameters: Any) -> Sequence[Any]:
    """Calls back to LAPACK, by way of JAX's own CPU backend."""
    is_wide = jax.config.values["jax_enable_x64"] or any(
        getattr(aval, "dtype", None) in (np.float64, np.complex128) for aval in ctx.avals_in
    )
    avals = list(ctx.avals_out)

    def compute(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            return tuple(np.asarray(result) for result in primitive.bind(*arrays, **parameters))

    with jax.enable_x64(is_wide):
        return _emit_callback(ctx, compute, None, operands, ctx.avals_in, avals)[0]


def _borrow_spsolve(platform: str) -> None:
    """Its rule for the CPU is a callback. Its module is slow to import and needs SciPy, so that is left to the user."""
    register_elsewhere = jax.interpreters.mlir.register_lowering

    def borrow(primitive: Primitive) -> None:
        if primitive.name == "spsolve" and (entry := mlir._platform_specific_lowerings["cpu"].get(primitive)):
            mlir.register_lowering(primitive, entry.rule, platform, cacheable=False)

    def register_and_borrow(prim: Primitive, *arguments: Any, **options: Any) -> None:
        register_elsewhere(prim, *arguments, **options)
        borrow(prim)

    for primitive in list(mlir._platform_specific_lowerings["cpu"]):
        borrow(primitive)
    setattr(jax.interpreters.mlir, "register_lowering", register_and_borrow)  # noqa: B010


def register(platform: str) -> None:
    mlir._platforms_with_donation.append(platform)

    emit_elsewhere = callback.emit_python_callback

    def emit(ctx: Context, *arguments: Any, **options: Any) -> Any:
        if tuple(ctx.module_context.platforms) != (platform,):
            return emit_elsewhere(ctx, *arguments, **options)
        if "callback" in options:
            options["function"] = options.pop("callback")
        return _emit_callback(ctx, *arguments, **options)

    for module in (callback, jax.interpreters.mlir):
        setattr(module, "emit_python_callback", emit)  # noqa: B010

    # Each callback has channels of its own, so JAX must not reuse its lowering.
    rules = mlir._platform_specific_lowerings
    for primitive in (debugging.debug_callback_p, debugging.debug_print_p, checkify.check_p):
        mlir.register_lowering(primitive, rules["cpu"][primitive].rule, platform, cacheable=False)
    _borrow_spsolve(platform)
    mlir.register_lowering(lax.dce_sink_p, lambda *_, **__: [], platform)  # It has neither a result nor an effect.
    _complex.register(platform)
    _linalg.register(platform, _compute_in_client)
    _partitioning.register(platform)
    _special.register(platform)
