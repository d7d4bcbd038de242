"""Turns PyTorch's functional ATen graphs into programs, through the builder of the C library.

Each module of `rules` holds the rules for one family of ops. PyTorch's decompositions reduce all other ops to those.
"""

from tensord._torch.lowering import rules as rules
from tensord._torch.lowering.builder import Spec
from tensord._torch.lowering.graph import Argument, Lowered, Result, is_supported, lower
from tensord._torch.lowering.library import TYPES
from tensord._torch.lowering.precision import settings
from tensord._torch.lowering.table import Unsupported
from tensord._torch.lowering.tracing import decompositions, prepare

__all__ = [
    "TYPES",
    "Argument",
    "Lowered",
    "Result",
    "Spec",
    "Unsupported",
    "decompositions",
    "is_supported",
    "lower",
    "prepare",
    "settings",
]
