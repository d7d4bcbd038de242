"""The gradients of paddings that repeat elements. Each margin is added back to where it came from."""

from functools import partial

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Value
from tensord._torch.lowering.table import Context, rule


def _fold_margins(is_mirrored: bool, _: Context, gradient: Value, x: Value, padding: Dims) -> Value:
    gradient = a.widen(gradient)
    for dim, low, high in zip(reversed(range(x.rank)), padding[::2], padding[1::2]):
        whole, start, length = gradient.pad_dim(dim, max(-low, 0), max(-high, 0)), max(low, 0), x.shape[dim]
        gradient = whole.slice(dim, start, start + length)
        for is_low, margin in ((True, whole.slice(dim, 0, start)), (False, whole.slice(dim, start + length, None))):
            if margin.shape[dim]:
                folded = margin.flip([dim]) if is_mirrored else a.total(margin, [dim], keep=True)
                near, far = int(is_mirrored), length - folded.shape[dim] - is_mirrored
                gradient = gradient + (folded.pad_dim(dim, near, far) if is_low else folded.pad_dim(dim, far, near))
    return gradient


for _rank in (1, 2, 3):
    rule(f"reflection_pad{_rank}d_backward")(partial(_fold_margins, True))
    rule(f"replication_pad{_rank}d_backward")(partial(_fold_margins, False))
