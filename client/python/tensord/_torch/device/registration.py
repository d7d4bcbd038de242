"""Tells PyTorch of the device and its kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tensord._torch import lowering
from tensord._torch.device import autocast, eager, memory, module, numbers, optimizers, outs, recurrent
from tensord._torch.lowering.table import RULES
from tensord._torch.storages import CPU_KERNEL, DEVICE_TYPE

aten = torch.ops.aten
_COMPOSITES = {
    aten._thnn_fused_lstm_cell.default: recurrent.lstm_cell,
    aten._thnn_fused_gru_cell.default: recurrent.gru_cell,
}
_libraries: list[torch.library.Library] = []  # A kernel lasts as long as its library.

_VIEWS = (aten.as_strided, aten.view, aten._reshape_alias, aten.unfold, aten.view_as_real, aten.view_as_complex)
# PyTorch makes these from the kernels of `memory`, with no program.
_WITHOUT_PROGRAM = ("empty", "new_empty", "as_strided", "_unsafe_view", "clone", "copy", "resize", "_foreach", "lift")


def _run(op: Any, *args: Any, **kwargs: Any) -> Any:
    return eager.call(op, args, kwargs)


def _run_any(op: Any, *args: Any, **kwargs: Any) -> Any:
    return (outs.call if outs.functional_form(op) else eager.call)(op, args, kwargs)


def _run_with_numbers(op: Any, *args: Any, **kwargs: Any) -> Any:
    return numbers.call(op, args, kwargs)


def _make(op: Any, *args: Any, **kwargs: Any) -> Any:
    memory.check_device(kwargs.get("device"))
    return eager.call(op, args, kwargs)


def _batch_norm(x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Any:
    """Its schema does not say that it changes the statistics."""
    if mean is None:
        return _run(aten._native_batch_norm_legit.no_stats, x, weight, bias, *options)
    return _run(aten._native_batch_norm_legit.default, x, weight, bias, mean, variance, *options)


def _needs_kernel(op: Any) -> bool:
    """PyTorch's own kernel for any device would take several programs, or end in an op that has no lowering."""
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten" or op._opname.startswith(_WITHOUT_PROGRAM):
        return False
    has_tensors = all("Tensor" in str(result.type) for result in op._schema.returns) and op._schema.returns
    if not has_tensors or op.is_view or torch.Tag.inplace_view in op.tags:
        return False
    if not torch._C._dispatch_has_kernel(op.name()):
        return False
    return not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")


def _kernels() -> dict[Any, Callable[..., Any]]:
    functional = [op for op in (*RULES, *lowering.decompositions()) if _needs_kernel(op)]
    in_place: list[Any] = [getattr(getattr(aten, f"{op._opname}_", None), op._overloadname, None) for op in functional]
    kernels: dict[Any, Callable[..., Any]] = {}
    for op in filter(_needs_kernel, (*functional, *in_place, *numbers.OPS)):
        takes_device = any(argument.name == "device" for argument in op._schema.arguments)
        kernels[op] = partial(_run_with_numbers if op in numbers.OPS else _make if takes_device else _run, op)
    for op in (*(packet.default for packet in _VIEWS), aten.is_set_to.default):
        kernels[op] = partial(op.redispatch, CPU_KERNEL)
    for packet in aten._fused_adam_, aten._fused_adamw_:
        for op in packet.default, packet.tensor_lr:
            kernels[op] = partial(optimizers.fused_adam, packet is aten._fused_adamw_)
    for packet, form in (aten._fused_sgd_, aten._fused_sgd), (aten._fused_adagrad_, aten._fused_adagrad):
        kernels[packet.default] = kernels[packet.tensor_lr] = partial(optimizers.fused, form)
    return kernels | {
        aten.empty.memory_format: memory.empty,
        aten.empty_strided.default: memory.empty_strided,
        aten.set_.default: memory.set_empty,
        aten.set_.source_Storage: memory.set_whole_storage,
        aten.set_.source_Storage_storage_offset: memory.set_storage,
        aten.set_.source_Tensor: memory.set_tensor,
        aten._has_compatible_shallow_copy_type.default: memory.can_take_data,
        aten.resize_.default: memory.resize,
        aten.copy_.default: memory.copy,
        aten._to_copy.default: memory.to_copy,
        aten._local_scalar_dense.default: memory.item,
        aten.equal.default: memory.equal,
        aten.native_batch_norm.default: _batch_norm,
    }


def _allocate_storages() -> None:
    """A device that is written in Python has no allocator, and PyTorch would crash for lack of one."""
    new, new_like = torch.UntypedStorage.__new__, torch.UntypedStorage.new

    def allocate(kind: type, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        if device is None or torch.device(device).type != DEVICE_TYPE:
            return new(kind, *args, device=device, **kwargs) if device is not None else new(kind, *args, **kwargs)
        local = None if args and isinstance(args[0], int) else new(kind, *args, **kwargs)
        return memory.byte_storage(args[0]) if local is None else memory.byte_storage(local.nbytes()).copy_(local)

    torch.UntypedStorage.__new__ = staticmethod(allocate)
    torch.UntypedStorage.new = lambda self: (
        memory.byte_storage(0) if self.device.type == DEVICE_TYPE else new_like(self)
    )


def register() -> None:
    if (taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise ImportError(f"PyTorch has room for one more type of device, and {taken!r} has taken it")
    _setup_privateuseone_for_python_backend(DEVICE_TYPE, module)
    _allocate_storages()
    register_optimizer_step_pre_hook(module._before_step)
    torch._C._accelerator_synchronizeDevice = (
        module.synchronize
    )  # A device that is written in Python has no hook for it.
    ops, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend((ops, others))
    # Between the graphs of a compiled function, Dynamo would trace the kernels themselves.
    for op, kernel in (_kernels() | _COMPOSITES).items():
        ops.impl(op, torch.compiler.disable(kernel), "PrivateUse1")
    for op, kernel in _COMPOSITES.items():
        ops.impl(op, torch.compiler.disable(kernel), "AutogradPrivateUse1")
    others.fallback(torch.compiler.disable(_run_any), "PrivateUse1")
    for op, kernel in autocast.kernels().items():
        ops.impl(op, torch.compiler.disable(kernel), "AutocastPrivateUse1")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for op in aten._fused_sgd_.tensor_lr, aten._fused_adagrad_.tensor_lr:
        if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "Meta"):  # Tracing needs one.
            ops.impl(op, lambda *_, **__: None, "Meta")
    # A DataLoader pins memory for the accelerator. Uploads gain nothing by that.
    ops.impl(aten._pin_memory.default, lambda tensor, device=None: tensor.clone(), "CPU")
