"""Relay's operators on regions of images, beside PyTorch, TensorFlow and ONNX Runtime."""

import numpy as np
import pytest
import torch

from ferrule import tvm
from ferrule.tvm import relay
from graphs import Graph, normal, run_peer


def run(operator, *arrays, **attrs):
    params = [relay.var(f"x{i}", shape=x.shape, dtype=x.dtype) for i, x in enumerate(arrays)]
    result = operator(*params, **attrs)
    function = relay.Function(params, result.astuple() if hasattr(type(result), "astuple") else result)
    got = relay.create_executor("vm", tvm.IRModule.from_expr(function)).evaluate()(*arrays)
    return got.numpy() if isinstance(got, tvm.nd.NDArray) else [x.numpy() for x in got]


@pytest.mark.parametrize(
    ("method", "padding"), [("bilinear", "zeros"), ("nearest", "border"), ("bicubic", "reflection")]
)
def test_an_affine_warp(method, padding, rng):
    images, theta = normal(rng, 2, 3, 6, 7), normal(rng, 2, 2, 3)
    grid = torch.nn.functional.affine_grid(torch.tensor(theta), (2, 3, 4, 5), align_corners=True)
    want = torch.nn.functional.grid_sample(torch.tensor(images), grid, method, padding, align_corners=True)

    def warp(images, theta):
        return relay.image.grid_sample(
            images, relay.image.affine_grid(theta, (4, 5)), method, "NCHW", padding
        )

    np.testing.assert_allclose(run(warp, images, theta), want, atol=1e-5)


@pytest.mark.parametrize("method", ["bilinear", "nearest_neighbor"])
def test_crop_and_resize(method, rng):
    import tensorflow as tf

    images, which = normal(rng, 2, 9, 8, 3), np.int32([1, 0, 1])
    boxes = np.float32([[0.1, 0.2, 0.83, 0.7], [-0.2, 0, 0.9, 1.3], [0.9, 0.8, 0.17, 0.3]])
    want = tf.image.crop_and_resize(images, boxes, which, (4, 5), method.removesuffix("_neighbor"), 2.0)
    how = {"crop_size": (4, 5), "layout": "NHWC", "method": method, "extrapolation_value": 2.0}
    np.testing.assert_allclose(run(relay.image.crop_and_resize, images, boxes, which, **how), want, atol=1e-5)


@pytest.mark.parametrize("ratio", [2, -1])
def test_roi_align(ratio, rng):
    images, rois = (
        normal(rng, 2, 3, 12, 10),
        np.float32([[1, 2, 3, 15, 21], [0, -5, 1, 4, 1.5], [1, 0, 0, 30, 9]]),
    )
    g = Graph()
    pooled = g.RoiAlign(
        g.input(images),
        rois[:, 1:],
        rois[:, 0].astype(np.int64),
        output_height=2,
        output_width=3,
        spatial_scale=0.5,
        sampling_ratio=max(ratio, 0),
        coordinate_transformation_mode="output_half_pixel",
    )
    got = run(relay.vision.roi_align, images, rois, pooled_size=(2, 3), spatial_scale=0.5, sample_ratio=ratio)
    np.testing.assert_allclose(got, run_peer(g.model(pooled), g.feeds)[0], atol=1e-5)


def test_get_valid_counts():
    boxes = np.float32([[[0, 0.2, 7], [1, 0.9, 8], [-1, 0.9, 9], [2, 0.6, 10]]])
    count, kept, places = run(relay.vision.get_valid_counts, boxes, score_threshold=0.5)
    assert (count.tolist(), places.tolist(), kept[0, :, 2].tolist()) == (
        [2],
        [[1, 3, -1, -1]],
        [8, 10, -1, -1],
    )
