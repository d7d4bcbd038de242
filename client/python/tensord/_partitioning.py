"""The features that reach into XLA's partitioner, which runs in JAX's process. tensord's runs on the server."""

import itertools
import weakref
from collections.abc import Callable
from ctypes import c_size_t, c_void_p, string_at
from dataclasses import dataclass
from functools import wraps
from typing import Any

import jax
import numpy as np
from jax._src import core, debugging, sharding_impls, stages
from jax._src import mesh as meshes
from jax._src.custom_partitioning import custom_partitioning_p
from jax._src.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from tensord._library import library

Context = mlir.LoweringRuleContext


def is_partitioned(ctx: Context) -> bool:
    """Whether the partitioner may split the arrays here, so that their shapes on a device are not known yet."""
    axes = ctx.module_context.axis_context
    if isinstance(axes, sharding_impls.SPMDAxisContext):
        return any(size > 1 for name, size in axes.mesh.shape.items() if name not in axes.manual_axes)
    return bool(axes.num_devices > 1)


def _lower_custom_partitioning(ctx: Context, *operands: Any, call: Any, **_: Any) -> Any:
    """The function's own body defines its results, as on one device. It is partitioned like any other code."""
    return mlir.lower_fun(core.jaxpr_as_fun(call), multiple_results=True)(ctx, *operands)


# ---- jax.debug.inspect_array_sharding ----
# The array is put in a sharding group. A copy of the program gets one more parameter in that group, and is compiled to
# learn the parameter's sharding.

_MARK = "tensord.inspections"


@dataclass
class _Inspection:
    type: ir.Type
    devices: Any
    mesh: Any
    callback: Callable[[Any], None]

    def report(self, sharding: Any) -> None:
        found = sharding_impls.GSPMDSharding(self.devices, sharding)
        self.callback(found if self.mesh.empty else sharding_impls._gspmd_to_named_sharding_via_mesh(found, self.mesh))


_inspections = weakref.WeakValueDictionary[int, _Inspection]()  # By group. Their lowerings keep them alive.
_groups = itertools.count(1 << 40)


def _groups_of(module: Any) -> list[int]:
    attributes = module.operation.attributes
    return list(attributes[_MARK]) if _MARK in attributes else []


def _lower_inspection(ctx: Context, value: Any, *, callback: Callable[[Any], None]) -> list[Any]:
    axes, module = ctx.module_context.axis_context, ctx.module_context.module
    if isinstance(axes, sharding_impls.SPMDAxisContext):
        if is_partitioned(ctx):
            raise NotImplementedError("tensord cannot inspect a sharding in a shard_map that leaves out some axes")
        callback(jax.NamedSharding(axes.mesh, jax.P()))
        return []
    if not is_partitioned(ctx):
        return list(mlir._lowerings[debugging.inspect_sharding_p].rule(ctx, value, callback=callback))
    mesh, abstract = meshes.thread_resources.env.physical_mesh, axes.abstract_mesh
    if abstract is not None:
        mesh = meshes.Mesh(np.reshape(np.array(axes.device_assignment), abstract.axis_sizes), abstract.axis_names)
    group = next(_groups)
    _inspections[group] = inspection = _Inspection(value.type, axes.device_assignment, mesh, callback)
    ctx.module_context.add_keepalive(inspection)
    module.operation.attributes[_MARK] = ir.DenseI64ArrayAttr.get([*_groups_of(module), group])
    sdy.ShardingGroupOp(value, group)
    return []


def _add_parameter(main: Any, group: int) -> None:
    body = main.entry_block
    with ir.InsertionPoint.at_block_begin(body):
        sdy.ShardingGroupOp(body.add_argument(_inspections[group].type, ir.Location.current), group)
    main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(body.arguments.types, main.type.results))
    if "arg_attrs" in main.attributes:
        main.attributes["arg_attrs"] = ir.ArrayAttr.get([*main.attributes["arg_attrs"], ir.DictAttr.get({})])


def report_inspections(module: Any, options: Any, compile_module: Callable[[Any], Any]) -> None:
    """`compile_module` uses `options`."""
    if not (groups := _groups_of(module)):
        return
    with module.context, ir.Location.unknown():
        probe = ir.Module.parse(mlir.module_to_bytecode(module))
        for group in groups:
            _add_parameter(ir.SymbolTable(probe.operation)["main"], group)
    build = options.executable_build_options
    chosen = list(build.allow_spmd_sharding_propagation_to_parameters)
    build.allow_spmd_sharding_propagation_to_parameters = chosen + [True] * len(groups)
    try:
        shardings = compile_module(probe).get_parameter_shardings()
    finally:
        build.allow_spmd_sharding_propagation_to_parameters = chosen
    for group, sharding in zip(groups, shardings[-len(groups) :]):
        _inspections[group].report(sharding)


# ---- Compiled.as_text ----


def _show_partitioned() -> None:
    text_elsewhere = stages.Executable.as_text

    @wraps(text_elsewhere)
    def as_text(executable: Any) -> str:
        library().td_pjrt_catch_executable(caught := c_void_p())
        try:
            return text_elsewhere(executable)
        except (NotImplementedError, jax.errors.JaxRuntimeError):  # XLA cannot show constraints on one device either.
            if not caught:
                raise
        finally:
            library().td_pjrt_catch_executable(None)
        library().td_pjrt_partitioned_text(caught, text := c_void_p(), size := c_size_t(), owner := c_void_p())
        try:
            return string_at(text, size.value).decode(errors="replace")
        finally:
            library().td_free(owner)

    setattr(stages.Executable, "as_text", as_text)  # noqa: B010


def register(platform: str) -> None:
    _show_partitioned()
    mlir.register_lowering(custom_partitioning_p, _lower_custom_partitioning, platform)
    mlir.register_lowering(debugging.inspect_sharding_p, _lower_inspection, platform, cacheable=False)
