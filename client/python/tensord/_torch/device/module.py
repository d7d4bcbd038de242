"""This is `torch.tensord`, the counterpart of `torch.cuda`."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from tensord._connection import connect
from tensord._torch.native import c
from tensord._torch.storages import DEVICE_TYPE


def synchronize(device: Any = None) -> None:
    """Waits for all runs. Raises the error of the first that has failed and has not been reported."""
    connect()
    c.td_torch_synchronize()


def _before_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """A batch that has failed must raise before the optimizer counts the step, or makes its state from the batch."""
    if torch.compiler.is_compiling():
        return
    if any(weight.device.type == DEVICE_TYPE for group in optimizer.param_groups for weight in group["params"]):
        synchronize()


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def device(_: Any) -> AbstractContextManager[None]:
    return nullcontext()


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


# Each run draws its seed from the CPU's generator, so the device has no state of its own.


def manual_seed_all(seed: int) -> None:
    torch.default_generator.manual_seed(seed)


def get_rng_state(device: Any = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(state: torch.Tensor, device: Any = None) -> None:
    torch.set_rng_state(state)


def _is_in_bad_fork() -> bool:
    return False
