"""Quantised and fake-quantised PyTorch models: their results, and that they reach the integer kernels."""

import numpy as np
import pytest
import torch
from torch.ao.quantization import FakeQuantize, MovingAveragePerChannelMinMaxObserver
from torch.ao.quantization.fx import _decomposed  # noqa: F401  It registers the operators.

import ferrule
from graphs import assert_close, kernel_precisions

Q = torch.ops.quantized_decomposed
I8, U8 = (-128, 127, torch.int8), (0, 255, torch.uint8)


class Layer(torch.nn.Module):
    def __init__(self, for_input, for_weights, is_conv=False):
        super().__init__()
        torch.manual_seed(0)
        self.for_input, self.for_weights, self.is_conv = for_input, for_weights, is_conv
        self.weights = torch.nn.Parameter(torch.randn(48, 64, *[3, 3] * is_conv) / 8)
        self.register_buffer("scales", torch.rand(48) / 400 + 0.003)
        self.register_buffer("zeros", torch.zeros(48, dtype=torch.int32))
        self.register_buffer(
            "levels", Q.quantize_per_channel(self.weights.detach(), self.scales, self.zeros, 0, *I8)
        )

    def forward(self, x):
        product = torch.conv2d if self.is_conv else torch.nn.functional.linear
        return product(self.for_input(x), self.for_weights(self))


def static(x):
    return Q.dequantize_per_tensor(Q.quantize_per_tensor(x, 0.03, 120, *U8), 0.03, 120, *U8)


def dynamic(choose):
    def rounded(x):
        scale, zero = choose.tensor(x, -128, 127, 1e-7, torch.int8)
        return Q.dequantize_per_tensor.tensor(
            Q.quantize_per_tensor.tensor(x, scale, zero, *I8), scale, zero, *I8
        )

    return rounded


def by_token(x):
    scale, zero = Q.choose_qparams_per_token_asymmetric(x, torch.int8)
    return Q.dequantize_per_token(Q.quantize_per_token(x, scale, zero, *I8), scale, zero, *I8, torch.float32)


def stored(m):
    return Q.dequantize_per_channel(m.levels, m.scales, m.zeros, 0, *I8)


def faked(m):
    return torch.fake_quantize_per_channel_affine(m.weights, m.scales, m.zeros, 0, -127, 127)


def in_groups(m):
    scales = m.scales[:, None] * torch.tensor([1, 2])
    return Q.dequantize_per_channel_group(m.levels // 16, scales, None, -8, 7, torch.int8, 32, torch.float32)


def compiled_and_checked(module, x, tmp_path):
    model = ferrule.compile(module.eval(), example_inputs=(x,))
    assert_close([model(x.numpy())], [module(x).detach().numpy()])
    return kernel_precisions(model, tmp_path)


@pytest.mark.parametrize(
    "module",
    [
        Layer(static, stored),
        Layer(static, stored, is_conv=True),
        Layer(dynamic(Q.choose_qparams), stored),
        Layer(dynamic(Q.choose_qparams_symmetric), stored),
        Layer(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.03, 120, 0, 255), faked, is_conv=True),
    ],
)
def test_a_layer_runs_on_integers(module, rng, tmp_path):
    x = torch.from_numpy(rng.standard_normal((2, 64, 5, 6) if module.is_conv else (9, 64), np.float32))
    assert any(kind.startswith("int") for kind in compiled_and_checked(module, x, tmp_path))


def test_tokens_and_groups_keep_four_bit_weights(rng, tmp_path):
    x = torch.from_numpy(rng.standard_normal((9, 64), np.float32))
    assert "float32, weights int4" in compiled_and_checked(Layer(by_token, in_groups), x, tmp_path)


def test_a_module_from_quantisation_aware_training(rng, tmp_path):
    x = torch.from_numpy(rng.standard_normal((9, 64), np.float32))
    for_weights = FakeQuantize(
        MovingAveragePerChannelMinMaxObserver,
        -128,
        127,
        dtype=torch.qint8,
        qscheme=torch.per_channel_symmetric,
    )
    module = Layer(FakeQuantize(), lambda m: m.rounding(m.weights))
    module.rounding = for_weights
    module(x)
    module.apply(torch.ao.quantization.disable_observer)
    assert any(kind.startswith("int") for kind in compiled_and_checked(module, x, tmp_path))
