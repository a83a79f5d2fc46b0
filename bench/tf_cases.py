"""TensorFlow's commonest operators, each alone."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import tensorflow as tf

import ferrule
from onnx_cases import TOKENS, Operand, boxes, flags, integers, normal, uniform, weights
from sweep import Pair, label_of, made


def cases() -> Iterator[tuple[str, Callable[..., Any], *tuple[Operand, ...]]]:
    nn, image, tokens = tf.nn, normal(1, 112, 112, 64), normal(*TOKENS)
    matrix, window, each, scale = made(
        [weights(768, 3072), weights(3, 3, 64, 64), weights(3, 3, 64, 1), normal(64)]
    )
    yield "MatMul", lambda x: x @ matrix, tokens
    yield "BatchMatMul", tf.matmul, normal(12, 128, 64), normal(12, 64, 128)
    yield "Conv2D", lambda x: nn.conv2d(x, window, 1, "SAME"), image
    yield "DepthwiseConv2dNative", lambda x: nn.depthwise_conv2d(x, each, [1] * 4, "SAME"), image
    yield "Conv2DBackpropInput", lambda x: nn.conv2d_transpose(x, window, [1, 224, 224, 64], 2), image
    yield "BiasAdd", lambda x: nn.bias_add(x, scale), image
    for activation in (nn.relu, nn.relu6, nn.elu, nn.softplus, tf.sigmoid, tf.tanh, tf.sin, nn.softmax):
        yield activation.__name__.title(), activation, image
    yield "Pow", tf.pow, uniform(0.1, 4, *TOKENS), tokens
    yield "Select", tf.where, flags(0.5, *TOKENS), tokens, tokens
    yield "Mean", partial(tf.reduce_mean, axis=[1, 2]), image
    yield "Max", partial(tf.reduce_max, axis=-1), image
    yield "ArgMax", partial(tf.argmax, axis=-1), normal(1, 256, 256, 21)
    yield "Cumsum", partial(tf.cumsum, axis=1), normal(512, 1000)
    yield "MaxPool", lambda x: nn.max_pool2d(x, 3, 2, "SAME"), image
    yield "AvgPool", lambda x: nn.avg_pool2d(x, 3, 1, "SAME"), image
    for method in ("nearest", "bilinear"):
        yield f"Resize, {method}", partial(tf.image.resize, size=(224, 224), method=method), image
    yield "Resize, three channels", partial(tf.image.resize, size=(320, 320)), normal(1, 720, 1280, 3)
    regions = boxes(1, 100), integers(1, 100, dtype="int32")
    yield "CropAndResize", partial(tf.image.crop_and_resize, crop_size=(14, 14)), image, *regions
    yield "Pad", partial(tf.pad, paddings=[[0, 0], [1, 1], [1, 1], [0, 0]]), image
    yield "ConcatV2", lambda x, y: tf.concat([x, y], -1), image, image
    yield "Pack", lambda x, y: tf.stack([x, y], -1), tokens, tokens
    yield "Transpose", partial(tf.transpose, perm=[0, 3, 1, 2]), image
    yield "StridedSlice", lambda x: x[:, ::2, ::2], image
    yield "GatherV2", tf.gather, normal(30_000, 768), integers(30_000, 512)
    yield "OneHot", partial(tf.one_hot, depth=1000), integers(1000, 512)
    rows = normal(20_000, 64), integers(5000, 20_000)
    yield "UnsortedSegmentSum", partial(tf.math.unsorted_segment_sum, num_segments=5000), *rows
    yield "TopKV2", lambda x: tuple(nn.top_k(x, 50)), normal(8, 50_000)
    yield "Where", tf.where, flags(0.1, 1000, 1000)
    yield "Unique", lambda x: tuple(tf.unique(x)), integers(5000, 100_000)
    suppress = partial(tf.image.non_max_suppression, max_output_size=100)
    yield "NonMaxSuppressionV3", suppress, boxes(640, 5000), uniform(0, 1, 5000)


def traced(function: Callable[..., Any], tensors: list[Any]) -> Any:
    """With no parameters but the tensors, since binding any others would slow each of TensorFlow's calls."""
    return tf.function(lambda *x: function(*x), autograph=False).get_concrete_function(*tensors)


def pairs(threads: int) -> Iterator[Pair]:
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    for name, function, *operands in cases():
        arrays = made(operands)
        tensors = list(map(tf.constant, arrays))
        concrete = traced(function, tensors)
        model = ferrule.compile(concrete, threads=threads, cache=False)
        yield Pair(name, label_of(operands), partial(model, *arrays), partial(concrete, *tensors))
