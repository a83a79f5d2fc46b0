"""The modules that quantisation-aware training leaves in a model."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.ao.quantization import FakeQuantize

from ferrule._errors import UnsupportedError


def _round(module: Any, is_enabled: bool, x: torch.Tensor) -> torch.Tensor:
    if not is_enabled:
        return x
    observer = module.activation_post_process
    ends = observer.quant_min, observer.quant_max
    if module.is_per_channel:
        return torch.fake_quantize_per_channel_affine(
            x, module.scale, module.zero_point, module.ch_axis, *ends
        )
    return torch.fake_quantize_per_tensor_affine(x, module.scale, module.zero_point, *ends)


@contextlib.contextmanager
def switches_fixed(model: torch.nn.Module) -> Iterator[None]:
    """Each keeps its switches in buffers and branches on them, which `torch.export` cannot trace."""
    with contextlib.ExitStack() as undo:
        for name, module in model.named_modules():
            if not isinstance(module, FakeQuantize):
                continue
            if module.observer_enabled[0]:
                raise UnsupportedError(
                    f"the fake quantiser {name!r} still learns its range from each input; "
                    "call model.apply(torch.ao.quantization.disable_observer) first"
                )
            vars(module)["forward"] = functools.partial(_round, module, bool(module.fake_quant_enabled[0]))
            undo.callback(vars(module).pop, "forward")
        yield
