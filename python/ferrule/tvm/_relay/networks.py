"""The networks that TVM's tutorials and tests compile, with random weights."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as HostArray

from ferrule._errors import InvalidValueError
from ferrule.tvm._arrays import NDArray
from ferrule.tvm._expressions import Expr, var
from ferrule.tvm._module import IRModule
from ferrule.tvm._ops import layers, shapes, windows
from ferrule.tvm._transforms import InferType

Workload = tuple[IRModule, dict[str, NDArray]]


def create_workload(
    net: Expr, initializer: Callable[[str, HostArray[Any]], object] | None = None, seed: int = 0
) -> Workload:
    """Every parameter but `data` gets a value, by the end of its name or from `initializer(name, array)`."""
    mod, random, params = InferType()(IRModule.from_expr(net)), np.random.default_rng(seed), {}
    for param in mod["main"].params:
        name, shape = param.name_hint, param.checked_type.concrete_shape
        if name == "data":
            continue
        value = np.full(shape, name.endswith(("gamma", "_var")), param.checked_type.dtype)
        if initializer is not None:
            initializer(name, value)
        elif name.endswith("weight"):
            value[...] = random.normal(0, math.prod(shape[1:]) ** -0.5, shape)
        params[name] = NDArray(value)
    return mod, params


def conv2d(data: Expr, weight: Expr | None = None, name: str = "conv", **options: object) -> Expr:
    return windows.conv2d(data, weight or var(f"{name}_weight"), **options)


def batch_norm_infer(data: Expr, name: str = "bn", **options: object) -> Expr:
    parts = [
        options.pop(x, None) or var(f"{name}_{x}") for x in ("gamma", "beta", "moving_mean", "moving_var")
    ]
    return layers.batch_norm(data, *parts, **options)[0]


def dense_add_bias(
    data: Expr,
    weight: Expr | None = None,
    bias: Expr | None = None,
    units: int | None = None,
    name: str = "fc",
) -> Expr:
    product = layers.dense(data, weight or var(f"{name}_weight"), units)
    return layers.bias_add(product, bias or var(f"{name}_bias"), axis=-1)


def _block(
    layout: str, x: Expr, name: str, channels: int, size: int, stride: int = 1, groups: int = 1
) -> Expr:
    if layout not in ("NCHW", "NHWC"):
        raise InvalidValueError(f"the layout is NCHW or NHWC, not {layout!r}")
    kernel_layout = "OIHW" if layout == "NCHW" else "HWOI" if groups > 1 else "HWIO"
    how = {
        "channels": channels,
        "kernel_size": size,
        "strides": stride,
        "padding": size // 2,
        "groups": groups,
    }
    sums = conv2d(x, None, name, data_layout=layout, kernel_layout=kernel_layout, **how)
    return batch_norm_infer(sums, f"{name}_bn", axis=layout.index("C"))


def _classified(x: Expr, classes: int, layout: str) -> Workload:
    features = layers.batch_flatten(windows.global_avg_pool2d(x, layout))
    mod, params = create_workload(layers.softmax(dense_add_bias(features, units=classes, name="fc1")))
    for name, value in params.items():
        if layout == "NHWC" and len(shape := value.shape) == 4:  # Its first axis is not the outputs'.
            outputs = max(shape[2:]) if shape[3] == 1 else shape[3]
            params[name] = NDArray(value.numpy() * (outputs / shape[0]) ** 0.5)
    return mod, params


def mlp(
    batch_size: int, num_classes: int = 10, image_shape: Sequence[int] = (1, 28, 28), dtype: str = "float32"
) -> Workload:
    x = layers.batch_flatten(var("data", shape=(batch_size, *image_shape), dtype=dtype))
    for name, units in (("fc1", 128), ("fc2", 64)):
        x = layers.relu(dense_add_bias(x, units=units, name=name))
    return create_workload(layers.softmax(dense_add_bias(x, units=num_classes, name="fc3")))


def resnet(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    depths = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
    if num_layers not in depths:
        raise InvalidValueError(f"a ResNet has one of {list(depths)} layers, not {num_layers}")
    x: Expr = layers.relu(
        _block(layout, var("data", shape=(batch_size, *image_shape), dtype=dtype), "conv0", 64, 7, 2)
    )
    x = windows.max_pool2d(x, pool_size=3, strides=2, padding=1, layout=layout)
    for stage, depth in enumerate(depths[num_layers]):
        width = 64 << stage
        plan = [(width, 3), (width, 3)] if num_layers < 50 else [(width, 1), (width, 3), (4 * width, 1)]
        for unit in range(depth):
            name, stride = f"stage{stage + 1}_unit{unit + 1}", 2 if stage and not unit else 1
            y: Expr = x
            for i, (channels, size) in enumerate(plan):
                y = _block(
                    layout,
                    layers.relu(y) if i else y,
                    f"{name}_conv{i + 1}",
                    channels,
                    size,
                    1 if i else stride,
                )
            x = layers.relu(y + (x if unit else _block(layout, x, f"{name}_sc", plan[-1][0], 1, stride)))
    return _classified(x, num_classes, layout)


def mobilenet(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    x = layers.relu(
        _block(layout, var("data", shape=(batch_size, *image_shape), dtype=dtype), "conv0", 32, 3, 2)
    )
    widths = [32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024]
    for i, (before, after) in enumerate(itertools.pairwise(widths)):
        x = layers.relu(
            _block(layout, x, f"block{i}_depthwise", before, 3, 2 if i and after > before else 1, before)
        )
        x = layers.relu(_block(layout, x, f"block{i}_pointwise", after, 1))
    return _classified(x, num_classes, layout)


def _plain_conv(x: Expr, name: str, channels: int, size: int, stride: int = 1, padding: int = 0) -> Expr:
    sums = conv2d(x, None, name, channels=channels, kernel_size=size, strides=stride, padding=padding)
    return layers.bias_add(sums, var(f"{name}_bias"))


def vgg(
    batch_size: int,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Workload:
    depths = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
    if num_layers not in depths:
        raise InvalidValueError(f"a VGG has one of {list(depths)} layers, not {num_layers}")
    x: Expr = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for stage, depth in enumerate(depths[num_layers]):
        for name in (f"{stage + 1}_{unit + 1}" for unit in range(depth)):
            x = _plain_conv(x, f"conv{name}", min(64 << stage, 512), 3, padding=1)
            x = layers.relu(batch_norm_infer(x, f"bn{name}") if batch_norm else x)
        x = windows.max_pool2d(x, pool_size=2, strides=2)
    x = layers.batch_flatten(x)
    for name in ("fc6", "fc7"):
        x = layers.relu(dense_add_bias(x, units=4096, name=name))
    return create_workload(layers.softmax(dense_add_bias(x, units=num_classes, name="fc8")))


def squeezenet(
    batch_size: int = 1,
    num_classes: int = 1000,
    version: str = "1.0",
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    # The first convolution's channels and size, and the fire modules that a pool comes before.
    plans = {"1.0": (96, 7, (0, 3, 7)), "1.1": (64, 3, (0, 2, 4))}
    if version not in plans:
        raise InvalidValueError(f"SqueezeNet has the versions {list(plans)}, and not {version!r}")
    channels, size, pooled = plans[version]
    data = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    x: Expr = layers.relu(_plain_conv(data, "conv1", channels, size, 2, size // 2))
    for i in range(8):
        name, width = f"fire{i + 1}", 16 * (i // 2 + 1)
        x = windows.max_pool2d(x, pool_size=3, strides=2) if i in pooled else x
        x = layers.relu(_plain_conv(x, f"{name}_input", width, 1))
        sides = (
            _plain_conv(x, f"{name}_left", 4 * width, 1),
            _plain_conv(x, f"{name}_right", 4 * width, 3, 1, 1),
        )
        x = layers.relu(shapes.concatenate(sides, 1))
    scores = windows.global_avg_pool2d(layers.relu(_plain_conv(x, "conv_final", num_classes, 1)))
    return create_workload(layers.softmax(layers.batch_flatten(scores)))


def dqn(
    batch_size: int, num_actions: int = 18, image_shape: Sequence[int] = (4, 84, 84), dtype: str = "float32"
) -> Workload:
    x: Expr = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for i, geometry in enumerate([(32, 8, 4), (64, 4, 2), (64, 3, 1)]):
        x = layers.relu(_plain_conv(x, f"conv{i + 1}", *geometry))
    x = layers.relu(dense_add_bias(layers.batch_flatten(x), units=512, name="dense1"))
    return create_workload(dense_add_bias(x, units=num_actions, name="dense2"))
