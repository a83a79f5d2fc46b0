"""Makes seeded random graphs of single operators, with open sizes and mixed dtypes."""

import math

import numpy as np
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as peer

from graphs import Graph, normal, run_peer

TOLERANCE = 2e-4  # Rounding errors compound over up to 17 operators.
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 35]
DTYPES = [np.dtype(code) for code in ("f4", "f8", "f2", "i8", "i4", "i2", "i1", "u1", "u2", "u4", "u8", "?")]
FAVOURITES = [
    *["round_binary"] * 3,
    "round_unary",
    "round_conv",
    "round_conv",
    "round_matmul",
    "move_transpose",
    "move_reshape",
]
TAKE_SCALARS = ("unary", "binary", "cast", "quotient", "where", "expand")
PEER_REFUSALS = (
    peer.Fail,
    peer.InvalidArgument,
    peer.InvalidGraph,
    peer.NotImplemented,
    peer.RuntimeException,
)


class RandomGraph:
    """Grows a graph one operator at a time. Each method takes a tensor and its shape, and may decline.

    A `move_` step takes any dtype, and rounds nothing. A `round_` step takes f32 or f64. A `decide_` step
    takes only what has not been rounded, since the least difference could change its result. A step that
    ONNX Runtime refuses is taken back.
    """

    def __init__(self, seed):
        self.rng, self.g = np.random.default_rng(seed), Graph(opset=19)
        shape = [self.pick(SIZES) for _ in range(self.pick([0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 4]))]
        if shape and self.chance(0.08):
            shape[self.axis(shape)] = 0
        self.is_symbolic = self.chance(0.4)
        self.dtype = DTYPES[0] if self.chance(0.6) else self.pick(DTYPES)
        first = self.input(shape)
        self.tensors, self.rounded = {first: self.g.feeds[first]}, set()
        for _ in range(self.rng.integers(3, 18)):
            self.grow(self.pick(list(self.tensors)[-3:] if self.chance(0.8) else list(self.tensors)))
        self.outputs = list(dict.fromkeys([list(self.tensors)[-1], self.pick(list(self.tensors))]))

    def grow(self, x):
        self.dtype, shape = self.tensors[x].dtype, self.tensors[x].shape
        self.is_rounded = x in self.rounded
        kinds = ["move_", *["round_"] * (self.dtype in DTYPES[:2]), *["decide_"] * (not self.is_rounded)]
        steps = [name for name in dir(self) if name.startswith(tuple(kinds))]
        steps += [name for name in FAVOURITES if name in steps]
        name = self.pick([name for name in steps if shape or name.endswith(TAKE_SCALARS)])
        node_count = len(self.g.nodes)
        y = getattr(self, name)(x, shape)
        result = y and self.run_peer([y], self.g.feeds)
        if (
            result
            and result[0].size < 200_000
            and result[0].ndim < 6
            and np.all(np.abs(np.float64(result[0])) < 1e4)
        ):
            self.tensors[y] = result[0]
            if self.is_rounded or name.startswith("round_"):
                self.rounded.add(y)
        else:
            del self.g.nodes[node_count:]

    def run_peer(self, outputs, feeds):
        try:
            return run_peer(self.g.model(*outputs), feeds)
        except PEER_REFUSALS:
            return None

    def other_feeds(self):
        """With one size changed wherever it is symbolic, if the graph is still valid then."""
        size, new = self.pick(next(iter(self.tensors.values())).shape or [0]), self.pick(SIZES)
        feeds = {}
        for port in self.g.inputs:
            array, dims = self.g.feeds[port.name], port.type.tensor_type.shape.dim
            shape = [
                new if old == size and not dim.HasField("dim_value") else old
                for old, dim in zip(array.shape, dims, strict=True)
            ]
            feeds[port.name] = array if tuple(shape) == array.shape else self.values(shape, array.dtype)
        results = self.is_symbolic and self.run_peer(list(self.tensors), feeds)
        if not results:
            return []
        # ONNX Runtime concatenates an empty tensor of any shape, which ONNX does not allow.
        shapes = [x.shape for x in [*results, *feeds.values()]] + [w.dims for w in self.g.weights]
        has_empty = any(0 in shape for shape in shapes)
        return [] if has_empty and any(node.op_type == "Concat" for node in self.g.nodes) else [feeds]

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def chance(self, probability):
        return self.rng.random() < probability

    def axis(self, shape):
        return int(self.rng.integers(len(shape)))

    def values(self, shape, dtype=None):
        dtype = dtype or self.dtype
        if dtype.kind == "f":
            return np.asarray(normal(self.rng, *shape), dtype)
        return np.asarray(self.rng.integers(*((0, 2) if dtype.kind == "b" else (-9, 10)), shape)).astype(
            dtype
        )

    def input(self, shape):
        names = [self.pick([size, f"n{size}", None]) for size in shape] if self.is_symbolic else shape
        return self.g.input(self.values(shape), names)

    def operand(self, shape):
        """An earlier tensor of this shape, a new input, or a weight."""
        earlier = [
            name
            for name, other in self.tensors.items()
            if (other.shape, other.dtype) == (tuple(shape), self.dtype)
            and (self.is_rounded or name not in self.rounded)
        ]
        if earlier and self.chance(0.6):
            return self.pick(earlier)
        return self.input(shape) if self.chance(0.4) else self.values(shape)

    def binary(self, ops, x, shape):
        start = self.rng.integers(len(shape) + 1)
        other = shape if self.chance(0.5) else [self.pick([size, 1]) for size in shape[start:]]
        return getattr(self.g, self.pick(ops))(*[x, self.operand(other)][:: self.pick([1, -1])])

    def round_unary(self, x, shape):
        return getattr(self.g, self.pick(["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "HardSwish"]))(x)

    def round_binary(self, x, shape):
        return self.binary(["Add", "Sub", "Mul", "Max"], x, shape)

    def round_cast(self, x, shape):
        return self.g.Cast(x, to=helper.np_dtype_to_tensor_dtype(self.pick(DTYPES[:2])))

    def decide_cast(self, x, shape):
        # A float that is out of an integer's range has no defined result.
        dtype = self.pick(
            [d for d in DTYPES if self.dtype.kind != "f" or d.name in ("int32", "int64") or d.kind in "fb"]
        )
        return self.g.Cast(x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def decide_binary(self, x, shape):
        ops = {"b": ["And", "Or", "Xor"], "f": ["Less", "Min", "Max"]}
        integer_ops = ["Add", "Sub", "Mul", "Min", "Equal", "GreaterOrEqual", "BitwiseXor", "BitwiseAnd"]
        return self.binary(ops.get(self.dtype.kind, integer_ops), x, shape)

    def decide_quotient(self, x, shape):
        if self.dtype.kind not in "iu":
            return None
        return getattr(self.g, self.pick(["Div", "Mod"]))(
            x, np.array(self.pick([2, 3, -7])).astype(self.dtype)
        )

    def decide_order(self, x, shape):
        axis = self.axis(shape)
        if self.chance(0.5):
            return self.g.ArgMax(x, axis=axis, keepdims=self.pick([0, 1])) if shape[axis] else None
        return self.g.TopK(x, [min(shape[axis], 3)], axis=axis, largest=self.pick([0, 1]), outputs=2)[0]

    def decide_nonzero(self, x, shape):
        return self.g.NonZero(x)

    def decide_totals(self, x, shape):
        if self.dtype.kind != "i":
            return None
        axis = self.axis(shape)
        return self.g.CumSum(x, axis) if self.chance(0.5) else self.g.ReduceSum(x, [axis], keepdims=0)

    def move_where(self, x, shape):
        condition = self.g.input(self.values(shape[-1:], DTYPES[-1]))
        return self.g.Where(condition, x, self.operand(shape))

    def move_tile(self, x, shape):
        return self.g.Tile(x, [self.pick([1, 1, 2]) for _ in shape])

    def move_transpose(self, x, shape):
        return self.g.Transpose(x, perm=self.rng.permutation(len(shape)).tolist())

    def move_reshape(self, x, shape):
        axis = self.axis(shape)
        before, after = list(shape[:axis]), list(shape[axis + 1 :])
        factor = self.pick([f for f in range(1, max(shape[axis], 1) + 1) if shape[axis] % f == 0])
        split, merged = [0] * axis + [factor, -1, *after], [*before, -1, *after[1:]]
        return self.g.Reshape(x, self.pick([split, merged, [-1, factor]]))

    def move_slice(self, x, shape):
        axis, step = self.axis(shape), self.pick([1, 1, 2, -1, -3])
        start = int(self.rng.integers(-shape[axis], max(shape[axis], 1)))
        return self.g.Slice(
            x, [start], [self.pick([2**63 - 1, -1, 9]) if step > 0 else -(2**63)], [axis], [step]
        )

    def move_concat(self, x, shape):
        axis = self.axis(shape)
        other = [*shape[:axis], self.pick([shape[axis], *SIZES]), *shape[axis + 1 :]]
        return self.g.Concat(*[x, self.operand(other), x][self.pick([0, 1]) :], axis=axis)

    def move_pad(self, x, shape):
        mode = self.pick(["constant", "constant", "edge", "reflect"])
        pads = [int(self.rng.integers(np.clip(size, 1, 3))) for size in shape * 2]
        return self.g.Pad(x, pads, self.dtype.type(self.pick([0, 1.5])), mode=mode)

    def move_expand(self, x, shape):
        return self.g.Expand(
            x, [self.pick([1, 3])] + [self.pick([1, 9]) if size == 1 else 1 for size in shape]
        )

    def move_gather(self, x, shape):
        axis = self.axis(shape)
        if not shape[axis]:
            return None
        indices = self.rng.integers(-shape[axis], shape[axis], self.pick([(), (1,), (9,), (2, 3)]))
        return self.g.Gather(x, self.g.input(np.asarray(indices)) if self.chance(0.5) else indices, axis=axis)

    def round_reduce(self, x, shape):
        axes = list({self.axis(shape), self.axis(shape)})
        if any(shape[axis] == 0 for axis in axes):  # The mean of nothing is not defined.
            return self.g.ReduceSum(x, axes)
        if self.chance(0.5):
            return self.g.Sub(x, getattr(self.g, self.pick(["ReduceMean", "ReduceMax"]))(x, axes))
        return getattr(self.g, self.pick(["ReduceMean", "ReduceMin", "ReduceL2"]))(
            x, axes, keepdims=self.pick([0, 1])
        )

    def round_softmax(self, x, shape):
        return getattr(self.g, self.pick(["Softmax", "LogSoftmax"]))(x, axis=self.axis(shape))

    def round_layer_norm(self, x, shape):
        # A large epsilon keeps a nearly constant row from magnifying rounding errors.
        return self.g.LayerNormalization(x, *self.values([2, shape[-1]]), epsilon=0.5)

    def round_batch_norm(self, x, shape):
        if len(shape) < 2:
            return None
        scale, bias, mean, variance = self.values([4, shape[1]])
        return self.g.BatchNormalization(x, scale, bias, mean, np.abs(variance) + 0.5)

    def round_matmul(self, x, shape):
        batch = [self.pick([size, 1]) for size in shape[:-2]] if self.chance(0.4) else []
        product = self.g.MatMul(x, self.operand([*batch, shape[-1], self.pick(SIZES)]))
        return self.g.Mul(product, self.dtype.type(max(shape[-1], 1) ** -0.5))

    def window(self, shape):
        pads = [self.pick([0, 1]) for _ in shape[2:] * 2]
        window = [min(self.pick([1, 2, 3]), size) for size in shape[2:]]
        return window, {"pads": pads, "strides": [self.pick([1, 1, 2]) for _ in window]}

    def round_conv(self, x, shape):
        if len(shape) < 3 or 0 in shape[1:]:
            return None
        window, attributes = self.window(shape)
        groups = self.pick([1, 1, shape[1], math.gcd(shape[1], 4)])
        filters = groups * (1 if groups == shape[1] > 1 else self.pick(SIZES[:9]))
        weights = normal(self.rng, filters, shape[1] // groups, *window)
        return self.g.Conv(
            x, weights / weights[0].size ** 0.5, normal(self.rng, filters), group=groups, **attributes
        )

    def round_pool(self, x, shape):
        if len(shape) < 3 or 0 in shape[1:]:
            return None
        window, attributes = self.window(shape)
        attributes["pads"] = [
            min(pad, size - 1) for pad, size in zip(attributes["pads"], window * 2, strict=True)
        ]
        return getattr(self.g, self.pick(["MaxPool", "AveragePool"]))(x, kernel_shape=window, **attributes)

    def round_resize(self, x, shape):
        if len(shape) != 4 or 0 in shape:
            return None
        return self.g.Resize(
            x, "", np.float32([1, 1, 2, self.pick([1, 1.5, 2])]), mode=self.pick(["nearest", "linear"])
        )
