"""Says, once for each op, that PyTorch runs it."""

import warnings

_told: set[str] = set()


def warn(op: object, reason: str | None = None) -> None:
    if (name := str(op)) not in _told:
        _told.add(name)
        warnings.warn(f"{reason or f'tensord cannot compile {name}'}, so PyTorch runs it in this process", stacklevel=2)
