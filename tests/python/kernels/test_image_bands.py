"""Convolutions that compute their image a band of lines at a time."""

import numpy as np
import pytest

from devices import compile_for
from graphs import Graph, check, generators_met, launched_kernels, normal, whole_numbers


def starts_with_bands(model):
    return generators_met(model)[0][0] == "convolution_by_bands"


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(("stride", "dilation"), [(2, 1), (1, 3), (4, 1)])
def test_bands_cross_lines_and_images(target, rng, axes, stride, dilation):
    def image(count, side):
        return whole_numbers(rng, np.float32, count, 3, *[round(side ** (2 / axes))] * axes)

    g = Graph()
    x = g.input(image(2, 61), ["n", 3, *"hwd"[:axes]])
    window = {"strides": [stride] * axes, "dilations": [dilation] * axes, "pads": [3] * axes + [4] * axes}
    y = g.Conv(g.Abs(x), whole_numbers(rng, np.float32, 9, 3, *[3] * axes), **window)
    assert starts_with_bands(g.model(y))
    check(g, y, target=target, feeds=[{x: image(*size)} for size in [(1, 1), (23, 3), (1, 300)]], tolerance=0)


@pytest.mark.parametrize("length", [1, 9, 50, 1001])
def test_a_long_window_is_summed_in_parts_for_any_length(target, rng, length):
    g = Graph()
    x = g.input(whole_numbers(rng, np.float32, 1, 128, length), [1, 128, "n"])
    longer = g.Tile(x, np.array([1, 1, 5]))
    y = g.Conv(longer, whole_numbers(rng, np.float32, 64, 128, 7), dilations=[2], pads=[6, 6])
    assert "convolution_by_bands" in dict(generators_met(g.model(y)))
    check(g, y, target=target, tolerance=0)


def test_a_concatenation_and_an_activation_join_the_band(target, rng):
    g = Graph()
    a, b = (g.Transpose(g.input(normal(rng, 2, 45, 38, count)), perm=[0, 3, 1, 2]) for count in (5, 19))
    x = g.LeakyRelu(g.Concat(a, b, axis=1))
    y = g.Conv(x, normal(rng, 24, 24, 3, 3), strides=[2, 2], pads=[1] * 4)
    assert starts_with_bands(g.model(y))
    check(g, y, target=target)


@pytest.mark.parametrize(("channels", "size"), [(128, (20, 20)), (16, (1, 9000))])
def test_large_weights_or_few_lines_keep_the_image_in_memory(rng, channels, size):
    g, w = Graph(), normal(rng, channels, channels, 3, 3)
    y = g.Conv(g.input(normal(rng, 1, channels, *size)), w, strides=[2, 2], pads=[1] * 4)
    assert "convolution" in dict(generators_met(g.model(y)))
    (convolving,) = (kernel for kernel in launched_kernels(g.model(y)) if "conv" in kernel)
    assert "pad(" not in convolving


@pytest.mark.parametrize(
    ("tiles", "precision", "filters"), [("x86-64-v4", None, 8), ("x86-64-v4+bf16/tiny", "bf16", 32)]
)
def test_padding_a_few_channels_lets_no_nan_into_other_windows(rng, tiles, precision, filters):
    g, pixels = Graph(), normal(rng, 1, 3, 40, 40)
    pixels[0, 1, 20, 21] = np.nan
    y = g.Conv(g.input(pixels), normal(rng, filters, 3, 7, 7), strides=[2, 2])
    (result,) = compile_for(g.model(y), f"cpu/tiles={tiles}", precision=precision).run(g.feeds)
    spoilt = np.zeros(result.shape, bool)
    spoilt[:, :, 7:11, 8:11] = True
    np.testing.assert_array_equal(np.isnan(result), spoilt)
