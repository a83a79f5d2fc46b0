"""For each of TVM's operators: its operands, a call, and the same in numpy or PyTorch.

An operand is a shape, for normal floats, or an array. The call gets a module, and then the operands.
"""

import numpy as np
import torch
from torch.nn import functional as nn

RNG = np.random.default_rng(1)
X, IMAGE, CHANNELS = (3, 4, 5), (2, 4, 9, 8), (4,)
INTEGERS = RNG.integers(-9, 10, X).astype("int32")
DIVISORS = RNG.choice([-4, -3, 2, 5], X).astype("int32")
BITS = RNG.random(X) < 0.7
POSITIVE = RNG.uniform(0.1, 0.9, X).astype("float32")
SPREAD = RNG.uniform(0.5, 2, CHANNELS).astype("float32")
HALVES = np.float32([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2.7])
SPECIAL = np.float32([np.nan, np.inf, -np.inf, -0.0, 3])


def ints(*values):
    return np.int32(values)


def indices(size, *shape):
    return RNG.integers(0, size, shape)


def by_torch(function):
    def reference(*arrays):
        result = function(*map(torch.from_numpy, arrays))
        return [x.numpy() for x in result] if isinstance(result, tuple) else result.numpy()

    return reference


def channels_last(function):
    return lambda x, *rest: np.moveaxis(function(np.moveaxis(x, -1, 1), *rest), 1, -1)


def written(x, place, values):
    x = x.copy()
    x[place] = values
    return x


def unary(operand, **references):
    return {name: ([operand], lambda m, x, f=name: getattr(m, f)(x), f) for name, f in references.items()}


def binary(a, b, **references):
    return {
        f"{name} {np.asarray(a).dtype}": ([a, b], lambda m, x, y, f=name: getattr(m, f)(x, y), f)
        for name, f in references.items()
    }


# The same in Relay, Relax and TOPI.
EVERYWHERE = {
    **unary(X, abs=np.abs, negative=np.negative, sign=np.sign, exp=np.exp, tanh=np.tanh, atan=np.arctan),
    **unary(X, floor=np.floor, ceil=np.ceil, trunc=np.trunc, sin=np.sin, cosh=np.cosh),
    **unary(X, sigmoid=by_torch(torch.sigmoid), erf=by_torch(torch.erf)),
    **unary(POSITIVE, log=np.log, log2=np.log2, log10=np.log10, sqrt=np.sqrt, rsqrt=lambda x: x**-0.5),
    **unary(SPECIAL, isnan=np.isnan, isinf=np.isinf, isfinite=np.isfinite),
    **unary(BITS, logical_not=np.logical_not),
    **unary(INTEGERS, bitwise_not=np.invert),
    **binary(POSITIVE, (4, 1), add=np.add, subtract=np.subtract, multiply=np.multiply, divide=np.divide),
    **binary(
        POSITIVE, (5,), power=np.power, maximum=np.maximum, less=np.less, greater_equal=np.greater_equal
    ),
    **binary(POSITIVE, (5,), floor_divide=np.floor_divide, floor_mod=np.mod, mod=np.fmod),
    **binary(INTEGERS, DIVISORS, floor_divide=np.floor_divide, floor_mod=np.mod, mod=np.fmod),
    **binary(INTEGERS, DIVISORS, divide=lambda a, b: np.trunc(a / b).astype("int32"), not_equal=np.not_equal),
    **binary(INTEGERS, abs(DIVISORS), power=np.power, left_shift=np.left_shift, right_shift=np.right_shift),
    **binary(INTEGERS, DIVISORS, bitwise_and=np.bitwise_and, bitwise_xor=np.bitwise_xor),
    **binary(BITS, BITS[1], logical_and=np.logical_and, logical_or=np.logical_or, logical_xor=np.logical_xor),
    "clip": ([X], lambda m, x: m.clip(x, -0.5, 1), lambda x: x.clip(-0.5, 1)),
    "where": ([BITS, X, (5,)], lambda m, *x: m.where(*x), np.where),
    "sum": ([X], lambda m, x: m.sum(x, axis=[0, -1], keepdims=True), lambda x: x.sum((0, 2), keepdims=True)),
    "prod": ([X], lambda m, x: m.prod(x, 1), lambda x: x.prod(1)),
    "max": ([X], lambda m, x: m.max(x), np.max),
    "cumsum": ([X], lambda m, x: m.cumsum(x, -2), lambda x: x.cumsum(1)),
    "cumprod": ([X], lambda m, x: m.cumprod(x), np.cumprod),
    "sort": ([X], lambda m, x: m.sort(x, 1), lambda x: np.sort(x, 1)),
    "reshape": ([X], lambda m, x: m.reshape(x, (0, -1, 2)), lambda x: x.reshape(3, -1, 2)),
    "expand_dims": ([X], lambda m, x: m.expand_dims(x, -1), lambda x: x[..., None]),
    "squeeze": ([(1, 3, 1)], lambda m, x: m.squeeze(x, [-1]), lambda x: x[..., 0]),
    "broadcast_to": ([(4, 1)], lambda m, x: m.broadcast_to(x, X), lambda x: np.broadcast_to(x, X)),
    "stack": ([X, X], lambda m, *x: m.stack(x, -1), lambda *x: np.stack(x, -1)),
    "split": ([X], lambda m, x: m.split(x, [1, 4], -1), lambda x: np.split(x, [1, 4], -1)),
    "split evenly": ([X], lambda m, x: m.split(x, 2, 1), lambda x: np.split(x, 2, 1)),
    "repeat": ([X], lambda m, x: m.repeat(x, 3, -2), lambda x: x.repeat(3, 1)),
    "tile": ([(2, 3)], lambda m, x: m.tile(x, (2, 1, 2)), lambda x: np.tile(x, (2, 1, 2))),
    "meshgrid": ([(3,), (4,), (2,)], lambda m, *x: m.meshgrid(x, "xy"), np.meshgrid),
    "take": ([X, indices(4, 2, 3)], lambda m, *x: m.take(*x, 1), lambda x, i: x.take(i, 1)),
    "take wrap": (
        [X, INTEGERS],
        lambda m, *x: m.take(*x, 1, mode="wrap"),
        lambda x, i: x.take(i, 1, mode="wrap"),
    ),
    "scatter_elements": (
        [X, indices(4, 3, 6, 5), (3, 6, 5)],
        lambda m, *x: m.scatter_elements(*x, 1, "add"),
        by_torch(lambda x, i, u: x.scatter_add(1, i, u)),
    ),
    "reverse_sequence": (
        [(2, 4), ints(3, 1)],
        lambda m, *x: m.reverse_sequence(*x),
        lambda x, _: np.stack([x[0, [2, 1, 0, 3]], x[1]]),
    ),
    "softmax": ([X], lambda m, x: m.nn.softmax(x, 1), by_torch(lambda x: x.softmax(1))),
    "log_softmax": ([X], lambda m, x: m.nn.log_softmax(x), by_torch(lambda x: x.log_softmax(-1))),
    "relu": ([X], lambda m, x: m.nn.relu(x), by_torch(nn.relu)),
    "prelu": ([X, CHANNELS], lambda m, *x: m.nn.prelu(*x), by_torch(nn.prelu)),
    "layer_norm": (
        [X, (5,), (5,)],
        lambda m, *x: m.nn.layer_norm(*x, -1),
        by_torch(lambda x, *p: nn.layer_norm(x, (5,), *p)),
    ),
    "nll_loss": (
        [X, indices(4, 3, 5), SPREAD],
        lambda m, *x: m.nn.nll_loss(*x, "mean", 2),
        by_torch(lambda *x: nn.nll_loss(*x, ignore_index=2)),
    ),
}

RELAY_AND_TOPI = {
    "round": ([HALVES], lambda m, x: m.round(x), lambda _: np.float32([-3, -2, -1, 0, 1, 2, 3, 3])),
    "cast": ([X], lambda m, x: m.cast(x, "int8"), lambda x: x.astype("int8")),
    "reinterpret": ([X], lambda m, x: m.reinterpret(x, "int32"), lambda x: x.view("int32")),
    "all": ([BITS], lambda m, x: m.all(x, 0), lambda x: x.all(0)),
    "any": ([~BITS], lambda m, x: m.any(x, -1, True), lambda x: x.any(-1, keepdims=True)),
    "argmax": ([INTEGERS], lambda m, x: m.argmax(x, 1), lambda x: x.argmax(1).astype("int32")),
    "argmin": ([X], lambda m, x: m.argmin(x), lambda x: np.int32(x.argmin())),
    "argsort": (
        [X],
        lambda m, x: m.argsort(x, axis=1, is_ascend=0, dtype="int64"),
        lambda x: (-x).argsort(1),
    ),
    "topk": ([X], lambda m, x: m.topk(x, 2, 1, dtype="int64"), by_torch(lambda x: tuple(x.topk(2, 1)))),
    "searchsorted": (
        [np.sort(POSITIVE), POSITIVE],
        lambda m, *x: m.searchsorted(*x, True, "int64"),
        by_torch(lambda *x: torch.searchsorted(*x, right=True)),
    ),
    "transpose": ([X], lambda m, x: m.transpose(x, (-1, 0, 1)), lambda x: x.transpose(2, 0, 1)),
    "concatenate": ([X, (3, 1, 5)], lambda m, *x: m.concatenate(x, 1), lambda *x: np.concatenate(x, 1)),
    "strided_slice": (
        [X],
        lambda m, x: m.strided_slice(x, [2, None], [-9, 3, 99], [-1, 2]),
        lambda x: x[2:-9:-1, :3:2],
    ),
    "slice by size": (
        [X],
        lambda m, x: m.strided_slice(x, [1, 1], [-1, 2], slice_mode="size"),
        lambda x: x[1:, 1:3],
    ),
    "strided_set": (
        [X, (2, 2, 5)],
        lambda m, *x: m.strided_set(*x, [0, 3], [3, 0], [2, -2]),
        lambda x, v: written(x, np.s_[0:3:2, 3:0:-2], v),
    ),
    "take clip": ([X, INTEGERS * 9], lambda m, *x: m.take(*x), lambda x, i: x.take(i, mode="clip")),
    "take batch": (
        [X, indices(5, 3, 2)],
        lambda m, *x: m.take(*x, 2, 1),
        lambda x, i: np.stack([row.take(own, 1) for row, own in zip(x, i, strict=True)]),
    ),
    "gather": (
        [X, indices(4, 3, 2, 5)],
        lambda m, x, i: m.gather(x, 1, i),
        lambda x, i: np.take_along_axis(x, i, 1),
    ),
    "gather_nd": ([X, indices(3, 2, 6)], lambda m, *x: m.gather_nd(*x), lambda x, i: x[tuple(i)]),
    "scatter_nd": (
        [X, np.int64([[0, 2], [3, 1]]), (2, 5)],
        lambda m, *x: m.scatter_nd(*x, "update"),
        lambda x, i, u: written(x, tuple(i), u),
    ),
    "sequence_mask": (
        [X, ints(0, 3, 1, 2)],
        lambda m, *x: m.sequence_mask(*x, -1),
        lambda x, n: np.where((np.arange(3)[:, None] < n)[..., None], x, np.float32(-1)),
    ),
    "unravel_index": (
        [ints(7, 59, 0), ints(*X)],
        lambda m, *x: m.unravel_index(*x),
        lambda *x: np.int32(np.unravel_index(*x)),
    ),
    "layout_transform": (
        [IMAGE],
        lambda m, x: m.layout_transform(x, "NCHW", "NWCH2c"),
        lambda x: x.reshape(2, 2, 2, 9, 8).transpose(0, 4, 1, 3, 2),
    ),
    "trilu": ([X], lambda m, x: m.trilu(x, -1, False), lambda x: np.tril(x, -1)),
    "leaky_relu": ([X], lambda m, x: m.nn.leaky_relu(x, 0.2), by_torch(lambda x: nn.leaky_relu(x, 0.2))),
    "dense": ([X, (6, 5)], lambda m, *x: m.nn.dense(*x), lambda x, w: x @ w.T),
    "dense int8": (
        [(INTEGERS * 12).astype("int8"), (INTEGERS[0] * 12).astype("int8")],
        lambda m, *x: m.nn.dense(*x, out_dtype="int32"),
        lambda x, w: np.int32(x) @ np.int32(w).T,
    ),
    "batch_matmul": ([X, (3, 6, 5)], lambda m, *x: m.nn.batch_matmul(*x), lambda a, b: a @ b.swapaxes(1, 2)),
    "lrn": (
        [IMAGE],
        lambda m, x: m.nn.lrn(x, 4, alpha=0.5, bias=2),
        by_torch(lambda x: nn.local_response_norm(x, 4, 0.5, k=2)),
    ),
    "l2_normalize": ([X], lambda m, x: m.nn.l2_normalize(x, 1e-9, [1]), by_torch(nn.normalize)),
    "dilate": (
        [(2, 3)],
        lambda m, x: m.nn.dilate(x, (2, 3), 7),
        lambda x: written(np.full((3, 7), 7, "f"), np.s_[::2, ::3], x),
    ),
    "depth_to_space": (
        [IMAGE],
        lambda m, x: m.nn.depth_to_space(x, 2, mode="CRD"),
        by_torch(lambda x: nn.pixel_shuffle(x, 2)),
    ),
    "space_to_depth": (
        [(1, 3, 4, 6)],
        lambda m, x: m.nn.depth_to_space(m.nn.space_to_depth(x, 2), 2),
        lambda x: x,
    ),
    "upsampling": ([IMAGE], lambda m, x: m.nn.upsampling(x, 2, 3), lambda x: x.repeat(2, 2).repeat(3, 3)),
    "upsampling bilinear": (
        [(2, 5, 4, 3)],
        lambda m, x: m.nn.upsampling(x, 2, 1.5, "NHWC", "bilinear", True),
        channels_last(by_torch(lambda x: nn.interpolate(x, (10, 6), mode="bilinear", align_corners=True))),
    ),
}

RELAY_AND_RELAX = {
    "mean": ([X], lambda m, x: m.mean(x, 1), lambda x: x.mean(1)),
    "variance": ([X], lambda m, x: m.variance(x, [0, 2]), lambda x: x.var((0, 2))),
    "std": ([X], lambda m, x: m.std(x, keepdims=True), lambda x: x.std(keepdims=True)),
    "zeros_like": ([INTEGERS], lambda m, x: m.zeros_like(x), np.zeros_like),
    "ones": ([], lambda m: m.ones((2, 0, 3), "int8"), lambda: np.ones((2, 0, 3), "int8")),
    "full_like": ([X, ()], lambda m, *x: m.full_like(*x), np.full_like),
    "arange": ([], lambda m: m.arange(20.0, 1.0, -1.5), lambda: np.arange(20, 1, -1.5, "f")),
    "einsum": ([X, (5, 3)], lambda m, *x: m.einsum(x, "ijk,ki->j"), lambda *x: np.einsum("ijk,ki->j", *x)),
    "collapse_sum_like": (
        [X, (4, 1)],
        lambda m, *x: m.collapse_sum_like(*x),
        lambda x, _: x.sum((0, 2))[:, None],
    ),
    "operators": (
        [X, POSITIVE],
        lambda m, x, y: -(x + y) * x / y > y - x,
        lambda x, y: -(x + y) * x / y > y - x,
    ),
    "batch_flatten": ([X], lambda m, x: m.nn.batch_flatten(x), lambda x: x.reshape(3, 20)),
    "conv1d": (
        [X, (6, 4, 2)],
        lambda m, *x: m.nn.conv1d(*x, padding=[2, 0]),
        by_torch(lambda x, w: nn.conv1d(nn.pad(x, (2, 0)), w)),
    ),
    "conv2d": (
        [IMAGE, (6, 2, 3, 2)],
        lambda m, *x: m.nn.conv2d(*x, (2, 1), (1, 2), (1, 2), 2),
        by_torch(lambda *x: nn.conv2d(*x, None, (2, 1), (1, 2), (1, 2), 2)),
    ),
    "conv2d NHWC": (
        [(2, 7, 6, 3), (3, 3, 3, 5)],
        lambda m, *x: m.nn.conv2d(*x, data_layout="NHWC", kernel_layout="HWIO"),
        channels_last(by_torch(lambda x, w: nn.conv2d(x, w.permute(3, 2, 0, 1)))),
    ),
    "conv3d": ([(1, 2, 4, 5, 4), (3, 2, 2, 3, 1)], lambda m, *x: m.nn.conv3d(*x), by_torch(nn.conv3d)),
    "conv2d_transpose": (
        [IMAGE, (4, 3, 3, 2)],
        lambda m, *x: m.nn.conv2d_transpose(*x, strides=(2, 3), padding=1, output_padding=(1, 0), groups=2),
        by_torch(lambda *x: nn.conv_transpose2d(*x, None, (2, 3), 1, (1, 0), 2)),
    ),
    "max_pool2d": (
        [IMAGE],
        lambda m, x: m.nn.max_pool2d(x, (3, 2), 2, padding=1, ceil_mode=True),
        by_torch(lambda x: nn.max_pool2d(x, (3, 2), 2, 1, ceil_mode=True)),
    ),
    "avg_pool2d": (
        [IMAGE],
        lambda m, x: m.nn.avg_pool2d(x, 3, 2, padding=1),
        by_torch(lambda x: nn.avg_pool2d(x, 3, 2, 1, count_include_pad=False)),
    ),
    "avg_pool1d": (
        [X],
        lambda m, x: m.nn.avg_pool1d(x, 3, 3, padding=1, ceil_mode=True, count_include_pad=True),
        by_torch(lambda x: nn.avg_pool1d(x, 3, 3, 1, True)),
    ),
    "adaptive_avg_pool2d": (
        [IMAGE],
        lambda m, x: m.nn.adaptive_avg_pool2d(x, (4, 11)),
        by_torch(lambda x: nn.adaptive_avg_pool2d(x, (4, 11))),
    ),
    "resize2d": (
        [IMAGE],
        lambda m, x: m.image.resize2d(x, (5, 13), method="cubic", cubic_alpha=-0.75),
        by_torch(lambda x: nn.interpolate(x, (5, 13), mode="bicubic")),
    ),
    "cross_entropy_with_logits": (
        [(3, 5), (3, 5)],
        lambda m, *x: m.nn.cross_entropy_with_logits(*x),
        lambda x, y: -(x * y).sum() / 3,
    ),
}

RELAY = {
    "avg_pool1d": (
        *RELAY_AND_RELAX["avg_pool1d"][:2],
        # Relay keeps the last window, which holds only padding. PyTorch and Relax drop it.
        by_torch(lambda x: nn.pad(nn.avg_pool1d(x, 3, 3, 1, True), (0, 1))),
    ),
    "exclude": ([X], lambda m, x: m.sum(x, 1, exclude=True), lambda x: x.sum((0, 2))),
    "argmax of axes": (
        [X],
        lambda m, x: m.argmax(x, [0, 2]),
        lambda x: np.int32(x.transpose(1, 0, 2).reshape(4, -1).argmax(1)),
    ),
    "unbiased": ([X], lambda m, x: m.std(x, [1], unbiased=True), lambda x: x.std(1, ddof=1)),
    "mean_variance": ([X], lambda m, x: m.mean_variance(x, 0), lambda x: [x.mean(0), x.var(0)]),
    "logsumexp": ([X], lambda m, x: m.logsumexp(x, 1), by_torch(lambda x: x.logsumexp(1))),
    "clip int8": ([np.int8([-128, 3, 127])], lambda m, x: m.clip(x, -1e9, 5.0), lambda x: x.clip(None, 5)),
    "where by rows": (
        [(3,), X, X],
        lambda m, *x: m.where(*x),
        lambda c, x, y: np.where(c[:, None, None], x, y),
    ),
    "reshape codes": (
        [(2, 3, 4, 6)],
        lambda m, x: m.reshape(x, (-3, -4, -1, 2, -2)),
        lambda x: x.reshape(6, 2, 2, 6),
    ),
    "reverse_reshape": ([X], lambda m, x: m.reverse_reshape(x, (-1, 0)), lambda x: x.reshape(12, 5)),
    "reshape_like": ([X, (6, 10)], lambda m, *x: m.reshape_like(*x), lambda x, y: x.reshape(y.shape)),
    "new axes": ([X], lambda m, x: m.expand_dims(x, -2, 2), lambda x: x[:, :, None, None]),
    "one piece": ([X], lambda m, x: m.split(x, 1)[0], lambda x: x),
    "reverse": ([X], lambda m, x: m.reverse(x, -2), lambda x: x[:, ::-1]),
    "slice_like": ([X, (2, 3, 1)], lambda m, *x: m.slice_like(*x, (0, -1)), lambda x, _: x[:2, :, :1]),
    "adv_index": (
        [X, indices(3, 2, 1), indices(4, 6)],
        lambda m, *x: m.adv_index(x),
        lambda x, i, j: x[i, j],
    ),
    "argwhere": ([BITS], lambda m, x: m.argwhere(x), lambda x: np.int32(np.argwhere(x))),
    "shape_of": ([X], lambda m, x: m.shape_of(x), lambda _: ints(*X)),
    "one_hot": (
        [ints(2, -1, 0)],
        lambda m, x: m.one_hot(x, m.const(5), m.const(1), 4, 0, "float32"),
        lambda x: np.where(np.arange(4)[:, None] == x, 5, 1).astype("f"),
    ),
    "run-time shape": ([X, ints(0, -1, 2)], lambda m, *x: m.reshape(*x), lambda x, _: x.reshape(3, -1, 2)),
    "run-time bounds": (
        [X, ints(-1, 1), ints(0, 99), ints(-1, 2)],
        lambda m, *x: m.strided_slice(*x),
        lambda x, *_: x[-1:0:-1, 1::2],
    ),
    "run-time range": (
        [np.float32(2), np.float32(7.5)],
        lambda m, *x: m.arange(*x),
        lambda *x: np.arange(*x, dtype="f"),
    ),
    "run-time k": (
        [X, np.int32(3)],
        lambda m, *x: m.topk(*x, ret_type="values"),
        lambda x, _: -np.sort(-x)[..., :3],
    ),
    "run-time fill": ([(), ints(2, 3)], lambda m, *x: m.full(*x), lambda x, s: np.full(s, x)),
    "run-time padding": (
        [(2, 3), np.int32([[1, 0], [2, 3]])],
        lambda m, *x: m.nn.pad(*x, 4),
        lambda x, p: np.pad(x, p, constant_values=4),
    ),
    "pad": (
        [X],
        lambda m, x: m.nn.pad(x, ((0, 1), (2, 0), (1, 1)), pad_mode="edge"),
        lambda x: np.pad(x, ((0, 1), (2, 0), (1, 1)), "edge"),
    ),
    "mirror_pad": (
        [(3, 4)],
        lambda m, x: m.nn.mirror_pad(x, ((3, 1), (0, 2))),
        lambda x: np.pad(x, ((3, 1), (0, 2)), "symmetric"),
    ),
    "bias_add": ([X, CHANNELS], lambda m, *x: m.nn.bias_add(*x), lambda x, b: x + b[:, None]),
    "dropout": ([X], lambda m, x: m.nn.dropout(x), lambda x: x),
    "batch_norm": (
        [X, CHANNELS, CHANNELS, CHANNELS, SPREAD],
        lambda m, *x: m.nn.batch_norm(*x, center=False)[0],
        by_torch(lambda x, gamma, _, *moving: nn.batch_norm(x, *moving, gamma)),
    ),
    "instance_norm": (
        [IMAGE, CHANNELS, CHANNELS],
        lambda m, *x: m.nn.instance_norm(*x),
        by_torch(lambda x, *p: nn.instance_norm(x, None, None, *p)),
    ),
    "group_norm": (
        [IMAGE, CHANNELS, CHANNELS],
        lambda m, *x: m.nn.group_norm(*x, 2),
        by_torch(lambda x, *p: nn.group_norm(x, 2, *p)),
    ),
    "depthwise": (
        [IMAGE, (4, 2, 3, 3)],
        lambda m, *x: m.nn.conv2d(*x, groups=4, channels=8, kernel_size=3),
        by_torch(lambda x, w: nn.conv2d(x, w.reshape(8, 1, 3, 3), groups=4)),
    ),
    "pool before 0.8": (
        [(2, 6, 6, 3)],
        lambda m, x: m.nn.max_pool2d(x, (3, 3), (2, 2), (1, 1), "NHWC"),
        channels_last(by_torch(lambda x: nn.max_pool2d(x, 3, 2, 1))),
    ),
    "global_avg_pool2d": (
        [IMAGE],
        lambda m, x: m.nn.global_avg_pool2d(x),
        lambda x: x.mean((2, 3), keepdims=True),
    ),
    "adaptive_max_pool2d": (
        [IMAGE],
        lambda m, x: m.nn.adaptive_max_pool2d(x, (4, 3)),
        by_torch(lambda x: nn.adaptive_max_pool2d(x, (4, 3))),
    ),
    "resize before 0.7": (
        [IMAGE],
        lambda m, x: m.image.resize(x, (5, 11), "NCHW", "BILINEAR", True),
        by_torch(lambda x: nn.interpolate(x, (5, 11), mode="bilinear", align_corners=True)),
    ),
}

RELAX = {
    "round": ([HALVES], lambda m, x: m.round(x), np.rint),
    "log_add_exp": ([SPECIAL[1:], SPECIAL[1:, None]], lambda m, *x: m.log_add_exp(*x), np.logaddexp),
    "median": ([X], lambda m, x: m.median(x, [1]), by_torch(lambda x: tuple(x.median(1)))),
    "argmax": ([X], lambda m, x: m.argmax(x, -1), lambda x: x.argmax(-1)),
    "matmul": ([(4,), X], lambda m, *x: m.matmul(*x), np.matmul),
    "linear": ([X, (2, 5), (2,)], lambda m, *x: m.linear(*x), by_torch(nn.linear)),
    "outer": ([(3,), (4,)], lambda m, *x: m.outer(*x), np.outer),
    "permute_dims": ([X], lambda m, x: m.permute_dims(x), np.transpose),
    "concat": ([X, (3, 1, 5)], lambda m, *x: m.concat(x, -2), lambda *x: np.concatenate(x, 1)),
    "uneven sections": ([X], lambda m, x: m.split(x, 3, 2), lambda x: np.split(x, [2, 4], 2)),
    "strided_slice": (
        [X],
        lambda m, x: m.strided_slice(x, [2, 0], [4, 1], [0, 9], [-2, 1]),
        lambda x: x[1:, :, 4:0:-2],
    ),
    "gather_nd": ([X, indices(3, 6, 2)], lambda m, *x: m.gather_nd(*x), lambda x, i: x[tuple(i.T)]),
    "bucketize": ([X, np.float32([-1, 0, 2])], lambda m, *x: m.bucketize(*x), by_torch(torch.bucketize)),
    "nonzero": ([BITS], lambda m, x: m.nonzero(x), lambda x: np.array(np.nonzero(x))),
    "eye": ([], lambda m: m.eye(3, 4, 1), lambda: np.eye(3, 4, 1, "f")),
    "triu": ([X], lambda m, x: m.triu(x, 2), lambda x: np.triu(x, 2)),
    "one_hot": ([indices(4, 2, 3)], lambda m, x: m.one_hot(x, 1, 0, 4), by_torch(lambda x: nn.one_hot(x, 4))),
    "masked_fill": ([X, BITS, ()], lambda m, *x: m.masked_fill(*x), lambda x, mask, v: np.where(mask, v, x)),
    **{
        name: ([X], lambda m, x, f=name: getattr(m.nn, f)(x), by_torch(getattr(nn, name)))
        for name in ("gelu", "silu", "selu", "relu6", "softplus")
    },
    "gelu_tanh": ([X], lambda m, x: m.nn.gelu_tanh(x), by_torch(lambda x: nn.gelu(x, approximate="tanh"))),
    "pad": (
        [X],
        lambda m, x: m.nn.pad(x, (0, 0, 1, 2, 3, 0), "circular"),
        lambda x: np.pad(x, ((0, 0), (1, 2), (3, 0)), "wrap"),
    ),
    "pixel_shuffle": (
        [(4, 2, 3)],
        lambda m, x: m.nn.pixel_shuffle(x, 2),
        by_torch(lambda x: nn.pixel_shuffle(x, 2)),
    ),
    "rms_norm": (
        [X, (4, 5)],
        lambda m, *x: m.nn.rms_norm(*x, [1, 2]),
        by_torch(lambda x, w: nn.rms_norm(x, (4, 5), w, 1e-5)),
    ),
    "batch_norm": (
        [X, CHANNELS, CHANNELS, CHANNELS, SPREAD],
        lambda m, *x: m.nn.batch_norm(*x, 1)[0],
        by_torch(lambda x, gamma, beta, *_: nn.batch_norm(x, None, None, gamma, beta, True)),
    ),
    "attention": (
        [(2, 5, 4, 8), (2, 6, 2, 8), (2, 6, 2, 3)],
        lambda m, *x: m.nn.attention(*x, causal_mask="TopLeft"),
        by_torch(
            lambda *x: nn.scaled_dot_product_attention(
                *(one.transpose(1, 2) for one in x), is_causal=True, enable_gqa=True
            ).transpose(1, 2)
        ),
    ),
}

TOPI = {
    "scalars": (
        [INTEGERS],
        lambda m, x: m.maximum(1.5 - x, 0) * 2,
        lambda x: np.float32(np.maximum(1.5 - x, 0) * 2),
    ),
    "tensordot": (
        [X, (5, 3, 2)],
        lambda m, *x: m.tensordot(*x, ([0, 2], [1, 0])),
        lambda *x: np.tensordot(*x, ([0, 2], [1, 0])),
    ),
    "matmul": ([(4, 3), (4, 5)], lambda m, *x: m.matmul(*x, True), lambda a, b: a.T @ b),
    "pad": (
        [(2, 3)],
        lambda m, x: m.nn.pad(x, [1, 0], [0, 2], 5.0),
        lambda x: np.pad(x, ((1, 0), (0, 2)), constant_values=5),
    ),
    "conv2d": (
        [IMAGE, (5, 4, 3, 3)],
        lambda m, *x: m.nn.conv2d(*x, 1, "SAME", 1),
        by_torch(lambda *x: nn.conv2d(*x, padding=1)),
    ),
    "depthwise": (
        [IMAGE, (4, 1, 3, 3)],
        lambda m, *x: m.nn.depthwise_conv2d_nchw(*x, 2, 1, 1),
        by_torch(lambda *x: nn.conv2d(*x, None, 2, 1, groups=4)),
    ),
    "pool": (
        [IMAGE],
        lambda m, x: m.nn.pool(x, (3, 3), (2, 2), (1, 1, 1, 1), "avg"),
        by_torch(lambda x: nn.avg_pool2d(x, 3, 2, 1)),
    ),
    "global_pool": ([IMAGE], lambda m, x: m.nn.global_pool(x, "max"), lambda x: x.max((2, 3), keepdims=True)),
}
