"""What a forward pass on CPU tensors saves for its backward pass stays on the server."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from tensord._torch.layouts import View
from tensord._torch.native import Array, download


class Saved(torch.Tensor):
    """Stands for a CPU tensor. Anything but a view of it, as in a hook of saved tensors, first downloads it."""

    array: Array
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def of(array: Array, view: View) -> "Saved":
        saved: Saved = torch.Tensor._make_wrapper_subclass(
            Saved, view.shape, view.strides, view.offset, dtype=view.dtype, device="cpu"
        )
        saved.array = array
        return saved

    def _seen_in(self, whole: torch.Tensor) -> torch.Tensor:
        return whole.as_strided(self.shape, self.stride(), self.storage_offset())

    def downloaded(self) -> torch.Tensor:
        whole = torch.empty(self.array.spec.shape, dtype=self.dtype, device="cpu")
        download([(self.array, whole.data_ptr())])
        return self._seen_in(whole)

    def numpy(self, *, force: bool = False) -> Any:
        return self.downloaded().numpy()

    def tolist(self) -> Any:
        return self.downloaded().tolist()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.downloaded().__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op._schema.is_mutable and isinstance(args[0], Saved):
            raise RuntimeError(f"{op} cannot change a tensor that tensord has saved for backward: clone it first")
        if op.is_view or op is torch.ops.aten._unsafe_view.default:
            source = args[0]
            outline = source._seen_in(torch.empty(source.array.spec.shape, dtype=source.dtype, device="meta"))
            seen = op(outline, *args[1:], **kwargs)
            if isinstance(seen, torch.Tensor) and seen.dtype == source.dtype and not (seen.is_conj() or seen.is_neg()):
                view = View(source.array.spec, seen.dtype, seen.shape, seen.stride(), seen.storage_offset())
                return Saved.of(source.array, view)
        args, kwargs = tree_map_only(Saved, Saved.downloaded, (args, kwargs))
        return op(*args, **kwargs)
