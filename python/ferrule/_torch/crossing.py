"""How tensors pass between PyTorch and a compiled graph without being copied."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ferrule._devices import DeviceArray
from ferrule._errors import UnsupportedError
from ferrule._torch.complex import Complex
from ferrule._torch.tensors import as_pairs, require_dense, to_array, to_tensor
from ferrule._torch.value import inverse_order


def example_size(size: int | torch.SymInt) -> int:
    """Its value in the call that was traced, or 1 if it depends on data. Asking adds no guard."""
    return (size.node.hint or 1) if isinstance(size, torch.SymInt) else size


def _memory_order(traced: torch.Tensor) -> list[int]:
    """The axes from the outermost in. It looks only at the example's strides, and so adds no guard."""
    strides = [stride.node.hint if isinstance(stride, torch.SymInt) else stride for stride in traced.stride()]
    axes = range(traced.ndim)
    return list(axes) if None in strides else sorted(axes, key=lambda axis: -strides[axis])


class Crossing:
    """An input or output. Its port has the axes in the order of its memory, and a complex number as a pair.

    So a transposed or channels-last tensor is read where it lies, and a result has the strides that the code
    after it was traced with. A number crosses as it is.
    """

    def __init__(self, traced: Any) -> None:
        self._traced = traced
        self._is_tensor = isinstance(traced, torch.Tensor)
        self.is_cuda = self._is_tensor and traced.is_cuda
        if not self._is_tensor:
            return
        require_dense(traced)
        if traced.device.type not in ("cpu", "cuda"):
            raise UnsupportedError(
                f"the ferrule backend takes tensors on the CPU or CUDA, not on {traced.device}"
            )
        self._is_complex = traced.is_complex()
        self._order = _memory_order(traced) + [traced.ndim] * self._is_complex
        self._inverse = inverse_order(self._order)

    def port(self) -> Any:
        """What was traced, as the model takes it."""
        if not self._is_tensor:
            return self._traced
        return (as_pairs(self._traced) if self._is_complex else self._traced).permute(self._order)

    def sent(self, given: Any) -> Any:
        if not self._is_tensor:
            return given
        real = as_pairs(given) if self._is_complex else given
        return (
            real.permute(self._order).contiguous() if self.is_cuda else to_array(real).transpose(self._order)
        )

    def entered(self, port: Any) -> Any:
        """Undoes `sent`, within the program."""
        if not self._is_tensor:
            return port
        value = port.transpose(self._inverse)
        return Complex.from_pairs(value) if self._is_complex else value

    def leaving(self, value: Any) -> Any:
        if not self._is_tensor:
            return value
        return (value.as_pairs() if self._is_complex else value).transpose(self._order)

    def received(self, array: NDArray[Any] | DeviceArray) -> Any:
        """Undoes `leaving`."""
        if not self._is_tensor:
            return np.asarray(array).item()
        if self.is_cuda and isinstance(array, DeviceArray):
            tensor = torch.from_dlpack(array).permute(self._inverse)
        else:
            tensor = to_tensor(np.asarray(array).transpose(self._inverse))
            tensor = tensor.cuda() if self.is_cuda else tensor
        return torch.view_as_complex(tensor) if self._is_complex else tensor
