"""Importing these fills the table."""

from tensord._torch.lowering.rules import (  # noqa: F401
    attention,
    convolution,
    creation,
    indexing,
    normalization,
    pointwise,
    pooling,
    products,
    random,
    reductions,
    views,
)
