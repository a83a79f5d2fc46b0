"""PyTorch's dtypes and tensors as Ferrule's, and back."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ferrule._arrays import DTYPE_NUMBERS, named_dtype
from ferrule._errors import InvalidValueError, UnsupportedError

_FROM_NUMPY = {named_dtype(name): getattr(torch, name) for name in DTYPE_NUMBERS}
_TO_NUMPY = {theirs: ours for ours, theirs in _FROM_NUMPY.items()}


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype.is_complex:
        raise UnsupportedError(f"an input cannot be of {dtype}; pass it through torch.view_as_real")
    if dtype not in _TO_NUMPY:
        raise UnsupportedError(f"tensors of {dtype} are not supported")
    return _TO_NUMPY[dtype]


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return _FROM_NUMPY[dtype]


def require_dense(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError("sparse and nested tensors are not supported")


def as_pairs(tensor: torch.Tensor) -> torch.Tensor:
    """A complex tensor's parts, along a new last axis."""
    return torch.view_as_real(tensor.resolve_conj())


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """Shares the memory of a tensor on the CPU."""
    require_dense(tensor)
    dtype = numpy_dtype(tensor.dtype)
    if tensor.is_meta:
        raise InvalidValueError("a tensor on the meta device has no values")
    plain = tensor.detach().cpu().resolve_neg()
    array: NDArray[Any] = (plain.view(torch.int16) if tensor.dtype == torch.bfloat16 else plain).numpy()
    return array.view(dtype)


def to_tensor(array: NDArray[Any]) -> torch.Tensor:
    """Shares the array's memory."""
    if torch_dtype(array.dtype) == torch.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
