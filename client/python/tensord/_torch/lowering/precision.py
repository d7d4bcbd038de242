"""PyTorch's settings for the precision of float32 products."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tensord._torch.lowering.builder import Value

DEFAULT, HIGH = 0, 1


def settings() -> tuple[bool, bool]:
    """Whether matrix products, and convolutions, may use TF32. A program depends on no other setting."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32", torch.backends.cudnn.conv.fp32_precision == "tf32"


@contextmanager
def chosen_precision(x: Value, is_convolution: bool = False) -> Iterator[None]:
    """Within this, products of arrays like `x` follow the setting. All others keep every bit."""
    allows_tf32 = x.dtype == torch.float32 and settings()[is_convolution]
    x.builder.library.td_builder_set_precision(x.builder.handle, HIGH if allows_tf32 else DEFAULT)
    yield
    x.builder.library.td_builder_set_precision(x.builder.handle, DEFAULT)
