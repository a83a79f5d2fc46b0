"""Tells whether a tensor's elements have changed, without reading them where PyTorch can vouch for that.

The version counter would not do, since a write through `.data` leaves it alone. But any write ends a
storage's copy-on-write state, and with no second owner that state never costs a copy.
"""

import weakref
from typing import Any

import torch

from ferrule import _core

_checksums: weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Any, int]] = weakref.WeakKeyDictionary()
"""Of each storage's views, since it was last written."""


def can_watch(tensor: torch.Tensor) -> bool:
    """Not if NumPy, a mapped file or another process has the same memory."""
    storage = tensor.untyped_storage()
    return bool(storage.resizable()) and not storage.is_shared()


def checksum(tensor: torch.Tensor) -> int:
    known = _checksums.setdefault(tensor.untyped_storage(), {})
    if not torch._C._is_cow_tensor(tensor):
        known.clear()
    view = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    if view not in known:
        known[view] = _core.checksum(tensor.detach().resolve_neg().contiguous().view(-1).view(torch.uint8))
        if can_watch(tensor):
            torch._lazy_clone(tensor)
    return known[view]
