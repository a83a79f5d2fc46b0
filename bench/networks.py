"""PyTorch networks for the benchmark that `transformers` does not have in the form wanted."""

from typing import Any

import torch
from torch import nn
from transformers import DynamicCache


class _Branches(nn.ModuleList):
    """Joins the channels of several branches. A list is a chain of layers."""

    def __init__(self, *branches: Any) -> None:
        super().__init__(nn.Sequential(*b) if isinstance(b, list) else b for b in branches)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(x) for branch in self], 1)


def _conv(filters: int, window: int | tuple[int, int] = 1, stride: int = 1, pads: bool = True) -> nn.Module:
    height, width = (window, window) if isinstance(window, int) else window
    padding = (height // 2, width // 2) if pads and stride == 1 else 0
    conv = nn.LazyConv2d(filters, (height, width), stride, padding, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters, eps=1e-3), nn.ReLU())


class InceptionV3(nn.Module):
    """As in Szegedy et al., "Rethinking the Inception Architecture", without the auxiliary classifier."""

    def __init__(self) -> None:
        super().__init__()
        wide, tall = (1, 7), (7, 1)

        def pooled(filters: int) -> list[nn.Module]:
            return [nn.AvgPool2d(3, 1, 1), _conv(filters)]

        def forked() -> nn.Module:
            return _Branches(_conv(384, (1, 3)), _conv(384, (3, 1)))

        def at_35(n: int) -> nn.Module:
            deep = [_conv(64), _conv(96, 3), _conv(96, 3)]
            return _Branches(_conv(64), [_conv(48), _conv(64, 5)], deep, pooled(n))

        def at_17(n: int) -> nn.Module:
            deep = [_conv(n), _conv(n, tall), _conv(n, wide), _conv(n, tall), _conv(192, wide)]
            return _Branches(_conv(192), [_conv(n), _conv(n, wide), _conv(192, tall)], deep, pooled(192))

        def at_8() -> nn.Module:
            deep = [_conv(448), _conv(384, 3), forked()]
            return _Branches(_conv(320), [_conv(384), forked()], deep, pooled(192))

        self.layers = nn.Sequential(
            *(_conv(32, 3, 2), _conv(32, 3, pads=False), _conv(64, 3), nn.MaxPool2d(3, 2)),
            *(_conv(80), _conv(192, 3, pads=False), nn.MaxPool2d(3, 2)),
            *map(at_35, (32, 64, 64)),
            _Branches(_conv(384, 3, 2), [_conv(64), _conv(96, 3), _conv(96, 3, 2)], nn.MaxPool2d(3, 2)),
            *map(at_17, (128, 160, 160, 192)),
            _Branches(
                [_conv(192), _conv(320, 3, 2)],
                [_conv(192), _conv(192, wide), _conv(192, tall), _conv(192, 3, 2)],
                nn.MaxPool2d(3, 2),
            ),
            *(at_8(), at_8(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000)),
        )

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.layers(pixel_values),)


class Recurrent(nn.Module):
    """Two layers of `nn.LSTM` or `nn.GRU`, on [batch, step, feature]."""

    def __init__(self, kind: str, features: int, units: int) -> None:
        super().__init__()
        self.layers = getattr(nn, kind)(features, units, num_layers=2, batch_first=True)

    def forward(self, steps: torch.Tensor) -> Any:
        return self.layers(steps)


class Product(nn.Module):
    """One matmul with constant weights."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.layer = nn.Linear(size, size, bias=False)

    def forward(self, steps: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.layer(steps),)


class Decoding(nn.Module):
    """A language model's step: from tokens and each layer's keys and values, to scores and the new ones."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, input_ids: torch.Tensor, **past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        parts = list(past.values())
        cache = DynamicCache(zip(parts[::2], parts[1::2], strict=True))
        logits = self.network(input_ids, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))
