"""Runs a graph on CUDA tensors. Its weights are read where PyTorch keeps them, and so may change."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

import ferrule
from ferrule._devices import DeviceArray, as_device_array
from ferrule._torch.crossing import Crossing

_ALIGNMENT = 16  # Any other tensor is copied.


class _Shared(NamedTuple):
    weight: weakref.ref[torch.Tensor]
    address: int
    array: DeviceArray | None


class ResidentWeights:
    """Passing hundreds of weights through DLPack takes longer than running them, so each passes once."""

    def __init__(self, model: ferrule.Model, crossings: Sequence[Crossing], weights: Sequence[int]) -> None:
        self._model, self._crossings = model, crossings
        self._names = [port.name for port in model.inputs]
        self._weights = {i for i in weights if crossings[i].is_cuda}
        self._shared: dict[int, _Shared] = {}

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        if (own := torch.cuda.current_stream()) != (default := torch.cuda.default_stream()):
            default.wait_stream(own)
        feeds = dict(zip(self._names, map(self._sent, range(len(arguments)), arguments), strict=True))
        return self._model.run(feeds, on_device=self._model.device == "cuda")

    def _sent(self, position: int, given: Any) -> Any:
        shared = self._shared.get(position)
        if shared is not None and shared.address == given.data_ptr() and shared.weight() is given:
            return shared.array
        sent = self._crossings[position].sent(given.detach() if position in self._weights else given)
        if (
            position in self._weights
            and sent.data_ptr() == given.data_ptr()
            and not sent.data_ptr() % _ALIGNMENT
        ):
            # The array keeps the memory alive, so it goes when the weight does.
            weight = weakref.ref(given, lambda _: self._shared.pop(position, None))
            self._shared[position] = _Shared(weight, given.data_ptr(), as_device_array(sent))
        return sent
