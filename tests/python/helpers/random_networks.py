"""Seeded random networks of whole layers, in any dtype or quantised, each with its result from numpy."""

import functools

import ml_dtypes
import numpy as np
from onnx import helper

from graphs import Graph

DTYPES = {
    "bool": np.bool_,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    **{f"{sign}{bits}": np.dtype(f"{sign}{bits // 8}").type for sign in "iu" for bits in (8, 16, 32, 64)},
}
FLOATS = [DTYPES[name] for name in ("f16", "bf16", "f32", "f64")]
CHANNELS = [1, 2, 3, 4, 7, 8, 12, 17, 20, 24, 35, 52, 67]
SIDES = [1, 2, 4, 5, 8, 9, 11, 13, 17]


def convolve(x, w, *, strides, dilations, pads, group):
    x = np.pad(x, [(0, 0), (0, 0), pads[0::2], pads[1::2]])
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    pairs = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.concatenate([np.einsum("nchwyx,fcyx->nfhw", *pair) for pair in pairs], 1)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def exactly(array):
    """Floats are worked out in f64, and integers in their own dtype, so that they wrap."""
    array = np.asarray(array)
    return array.astype(np.float64) if array.dtype.type in FLOATS else array


class RandomNetwork:
    """A few layers on an image. Each layer's method takes a tensor's name, and gives another.

    `kind` is a key of DTYPES. With any other, the layers are f32 between QuantizeLinear and DequantizeLinear.
    With `rounds_products`, a matmul or a convolution gives its result in that dtype, as it does on a GPU.
    """

    def __init__(self, rng, kind, layers, rounds_products=False):
        self.rounds_products = rounds_products
        self.rng, self.g, self.steps, self.values = rng, Graph(opset=21), [], {}
        self.dtype, self.is_quantised = DTYPES.get(kind, np.float32), kind not in DTYPES
        self.highest_level = 63 if kind == "pairs" else 127  # Of a weight.
        self.is_float = self.dtype in FLOATS
        # Whether some value is so near to halfway between two levels that either would be right.
        self.is_ambiguous = False

        shape = [self.pick([1, 1, 2]), self.pick(CHANNELS[: 9 if self.is_quantised else None])]
        shape += [self.pick(SIDES), self.pick(SIDES)]
        is_open = self.chance(0.3)
        self.all_feeds = [{"x0": self.numbers(*shape)}]
        if is_open:
            self.all_feeds.append({"x0": self.numbers(self.pick([1, 3]), shape[1], shape[2] + 5, shape[3])})
        x = self.g.input(self.all_feeds[0]["x0"], ["n", shape[1], "h", shape[3]] if is_open else shape)
        self.values[x] = exactly(self.g.feeds[x])
        for layer in layers:
            x = self.activate(getattr(self, layer)(x))
        self.output = x
        self.results = [self.evaluate(feeds) for feeds in self.all_feeds]

    def evaluate(self, feeds):
        values = {name: exactly(array) for name, array in feeds.items()}
        for step in self.steps:
            step(values)
        return values[self.output].astype(self.dtype)

    def node(self, op, formula, *operands, **attributes):
        name = getattr(self.g, op)(*operands, **attributes)
        name = name if isinstance(name, str) else name[0]

        def step(values):
            values[name] = formula(*(values[x] if isinstance(x, str) else exactly(x) for x in operands))

        self.steps.append(step)
        step(self.values)
        return name

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def chance(self, probability):
        return self.rng.random() < probability

    def numbers(self, *shape, scale=1.0):
        if self.is_float:
            return (self.rng.standard_normal(shape) * scale).astype(self.dtype)
        return self.rng.integers(*((0, 2) if self.dtype is np.bool_ else (-9, 10)), shape).astype(self.dtype)

    def cast(self, x, dtype):
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.node("Cast", lambda x: exactly(x.astype(dtype)), x, to=to)

    def dequantise(self, levels, scale, zero, axis=0):
        def formula(levels, scale, zero):
            along = [-1 if i == axis % levels.ndim else 1 for i in range(levels.ndim)]
            return (levels.astype(np.float64) - zero.reshape(along)) * scale.reshape(along)

        return self.node("DequantizeLinear", formula, levels, scale, zero, axis=axis)

    def operand(self, x):
        """`x` as a matmul or a convolution takes it."""
        if not self.is_quantised:
            return x
        limits = np.iinfo(self.pick([np.uint8, np.int8]))
        scale = np.float32((np.abs(self.values[x]).max() + 0.01) / self.rng.uniform(20, 60))
        zero = limits.dtype.type(limits.min + self.pick([0, 77, 128]))

        def quantise(x, scale, zero):
            self.is_ambiguous |= bool((np.abs(x / scale % 1 - 0.5) < 5e-5).any())
            return np.clip(np.round(x / scale) + zero, limits.min, limits.max)

        return self.dequantise(self.node("QuantizeLinear", quantise, x, scale, zero), scale, zero)

    def weights(self, shape, filter_axis):
        scale = (shape[filter_axis] / np.prod(shape)) ** 0.5
        if self.dtype is np.float32 and not self.is_quantised and self.chance(0.5):
            return self.narrow_weights(shape, filter_axis, scale)
        if not self.is_quantised:
            return self.numbers(*shape, scale=scale)
        each = (shape[filter_axis],) if self.chance(0.5) else ()
        scales = np.float32(self.rng.uniform(0.5, 1.5, each) * scale / 70)
        zeros = (self.rng.integers(-9, 10, each) * self.chance(0.2)).astype(np.int8)
        levels = self.rng.integers(-self.highest_level - 1, self.highest_level + 1, shape, np.int8)
        return self.dequantise(levels, scales, zeros, filter_axis)

    def narrow_weights(self, shape, filter_axis, scale):
        """For a float layer: 16-bit floats, or levels of 8 or 4 bits in blocks along the channels."""
        dtype = self.pick([*FLOATS[:2], np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
        if dtype in FLOATS:
            return self.cast(self.numbers(*shape, scale=scale).astype(dtype), np.float32)
        limits, axis, block = ml_dtypes.iinfo(dtype), 1 - filter_axis, self.pick([2, 3, 8, 16])
        blocks = [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
        levels, zeros = (
            self.rng.integers(limits.min, limits.max + 1, x).astype(dtype) for x in (shape, blocks)
        )
        scales = np.float32(self.rng.uniform(0.5, 1.5, blocks) * scale * 3 / (limits.max - limits.min))

        def formula(levels, scales, zeros):
            places = np.arange(shape[axis]) // block
            return (levels.astype(np.float64) - zeros.take(places, axis).astype(int)) * scales.take(
                places, axis
            )

        return self.node("DequantizeLinear", formula, levels, scales, zeros, axis=axis, block_size=block)

    def activate(self, x):
        for _ in range(self.pick([0, 1, 1, 2, 3]) if self.dtype is not np.bool_ else 0):
            ops = [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("Max", np.maximum)]
            other = x if self.chance(0.15) else self.numbers(self.values[x].shape[1], 1, 1)
            x = self.node(*self.pick(ops[:1] if other is x else ops), x, other)
        return x

    def conv(self, x, filters, window, *, group=1, strides=(1, 1), dilations=(1, 1), most_padding=2):
        _, channels, *size = self.values[x].shape
        pads = [int(self.rng.integers(most_padding + 1)) for _ in range(4)]
        for axis in (0, 1):
            span = (window[axis] - 1) * dilations[axis] + 1
            pads[axis] = max(pads[axis], span - size[axis] - pads[axis + 2])
        attributes = {"group": group, "strides": strides, "dilations": dilations, "pads": pads}
        w = self.weights((filters, channels // group, *window), 0)
        formula = self.as_product(functools.partial(convolve, **attributes))
        return self.node("Conv", formula, self.operand(x), w, **attributes)

    def as_product(self, formula):
        return (lambda x, w: exactly(formula(x, w).astype(self.dtype))) if self.rounds_products else formula

    def steps_and_gaps(self):
        return {name: [self.pick([1, 1, 2]), self.pick([1, 1, 2])] for name in ("strides", "dilations")}

    def matmul(self, x):
        w = self.weights((self.values[x].shape[-1], self.pick(CHANNELS)), 1)
        return self.node("MatMul", self.as_product(np.matmul), self.operand(x), w)

    def given_matmul(self, x):
        """Its weights are an input."""
        shape, order = (self.values[x].shape[-1], self.pick(CHANNELS)), self.pick([(0, 1), (1, 0)])
        w = self.g.input(self.numbers(*(shape[i] for i in order), scale=shape[0] ** -0.5))
        self.values[w] = exactly(self.g.feeds[w])
        for feeds in self.all_feeds:
            feeds[w] = self.g.feeds[w]
        return self.node(
            "MatMul", np.matmul, x, self.node("Transpose", lambda w: w.transpose(order), w, perm=order)
        )

    def block_matmul(self, x):
        """Of signs, which rounding to 8 bits leaves as they are."""

        def sign(x):
            self.is_ambiguous |= bool(((np.abs(x) < 1e-4) & (x != 0)).any())
            return np.sign(x)

        depth, columns, block = self.values[x].shape[-1], self.pick(CHANNELS), self.pick([16, 32, 64])
        blocks, bits = -(-depth // block), self.pick([2, 4, 8])
        packed = self.rng.integers(256, size=(columns, blocks, block * bits // 8), dtype=np.uint8)
        levels = (packed[..., None] >> np.arange(0, 8, bits)) % 2**bits - 2 ** (bits - 1)

        def formula(x, _, scales):
            return x @ (levels * scales.reshape(columns, blocks, 1, 1)).reshape(columns, -1)[:, :depth].T

        sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": 4}
        operands = self.node("Sign", sign, x), packed, self.numbers(columns * blocks, scale=2.0**-bits)
        return self.node("MatMulNBits", formula, *operands, domain="com.microsoft", **sizes)

    def attention(self, x, *, is_plain=True):
        keys = self.node("Transpose", lambda x: x.swapaxes(2, 3), self.operand(x), perm=[0, 1, 3, 2])
        scores = self.node("MatMul", np.matmul, self.operand(x), keys)
        wide = self.dtype if self.is_float else np.float32
        scale = wide(4 / (np.abs(self.values[scores].astype(np.float64)).max() + 1))
        shares = self.node("Softmax", softmax, self.node("Mul", np.multiply, self.cast(scores, wide), scale))
        if self.is_float and not is_plain:
            shares = self.node("Mul", np.multiply, shares, shares)
        if not self.is_float:
            shares = self.cast(
                self.node("Floor", self.floor, self.node("Mul", np.multiply, shares, 9.3)), self.dtype
            )
        return self.node("MatMul", np.matmul, self.operand(shares), self.operand(x))

    def softmax_chain(self, x):
        return self.attention(x, is_plain=False)

    def floor(self, x):
        self.is_ambiguous |= bool(((np.abs(x - np.round(x)) < 1e-4) & (x > 0.5)).any())
        return np.floor(x)

    def convolution(self, x):
        group = int(np.gcd(self.values[x].shape[1], self.pick([1, 1, 2, 4])))
        window = self.pick([(1, 1), (3, 3), (2, 3), (1, 5), (3, 1)])
        return self.conv(x, group * self.pick(CHANNELS[1:8]), window, group=group, **self.steps_and_gaps())

    def winograd(self, x):
        return self.conv(x, self.pick(CHANNELS), self.pick([(3, 3), (3, 3), (5, 5), (2, 4), (1, 7), (3, 1)]))

    def depthwise(self, x):
        channels, window = self.values[x].shape[1], self.pick([(3, 3), (5, 5), (1, 7), (2, 1)])
        return self.conv(x, channels, window, group=channels, **self.steps_and_gaps())

    def separable(self, x):
        return self.depthwise(self.activate(self.conv(x, self.pick(CHANNELS[4:]), (1, 1), most_padding=0)))

    def rows(self, x):
        axes = self.pick([(1,), (3,), (2, 3), (1, 2, 3), (0, 2)])
        if self.dtype is np.bool_:
            total = self.node("ReduceMax", lambda x, _: x.max(axes, keepdims=True), x, axes)
            return self.node("Xor", np.logical_xor, x, total)
        op, combine = self.pick(
            [("ReduceMean", np.mean) if self.is_float else ("ReduceSum", np.sum), ("ReduceMax", np.max)]
        )
        total = self.node(op, lambda x, _: combine(x, axes, keepdims=True).astype(x.dtype), x, axes)
        return self.node("Sub", np.subtract, x, total)

    def transposing(self, x):
        turned = self.node("Transpose", lambda x: x.swapaxes(1, 3), x, perm=[0, 3, 2, 1])
        return self.node("Add", np.add, turned, self.numbers(self.values[x].shape[3], 1, 1))

    def loops(self, x):
        if self.dtype not in (np.bool_, *FLOATS[:2]) and self.chance(0.5):
            axis = self.pick([1, 2, 3])
            return self.node("CumSum", lambda x, _: x.cumsum(axis, x.dtype), x, axis)
        width = self.values[x].shape[-1]
        return self.node("TopK", lambda x, _: np.sort(x)[..., ::-1], x, [width], outputs=2)

    def scatter(self, x):
        def scatter(x, places, updates):
            x = x.copy()
            x[tuple(places.T)] = updates
            return x

        *outer, width = self.values[x].shape
        return self.node(
            "ScatterND", scatter, x, self.rng.integers(0, [1, *outer[1:]], (1, 3)), self.numbers(1, width)
        )
