"""Seeded random graphs, checked against ONNX Runtime and the debug executor.

`./dev test -k random --graphs 5000` runs more of them.
"""

import math

import numpy as np

from graphs import TARGETS, Graph, check, normal, run_peer

TOLERANCE = 2e-4  # Rounding errors compound over up to 17 operators.
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 35]


class RandomGraph:
    """Grows a graph one operator at a time. Each method takes a tensor and its shape, and may decline."""

    def __init__(self, seed):
        self.rng, self.g, self.shapes = np.random.default_rng(seed), Graph(opset=19), {}
        shape = tuple(self.pick(SIZES) for _ in range(self.pick([1, 2, 3, 4, 4, 4])))
        self.is_symbolic = self.chance(0.4)
        self.shapes[self.input(shape)] = shape
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        steps += [self.add_binary] * 3 + [self.add_unary, self.add_transpose, self.add_reshape, self.add_conv]
        for _ in range(self.rng.integers(3, 18)):
            x = self.pick(list(self.shapes)[-3:] if self.chance(0.8) else list(self.shapes))
            if y := self.pick(steps)(x, self.shapes[x]):
                shape = run_peer(self.g.model(y), self.g.feeds)[0].shape
                if 0 < math.prod(shape) < 200_000 and 0 < len(shape) < 6:
                    self.shapes[y] = shape
        self.outputs = list(dict.fromkeys([list(self.shapes)[-1], self.pick(list(self.shapes))]))

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def chance(self, probability):
        return self.rng.random() < probability

    def axis(self, shape):
        return int(self.rng.integers(len(shape)))

    def input(self, shape):
        names = [self.pick([size, f"n{size}", None]) for size in shape] if self.is_symbolic else shape
        return self.g.input(normal(self.rng, *shape), names)

    def operand(self, shape):
        """An earlier tensor of this shape, a new input, or a weight."""
        earlier = [name for name, other in self.shapes.items() if other == tuple(shape)]
        if earlier and self.chance(0.6):
            return self.pick(earlier)
        return self.input(shape) if self.chance(0.4) else normal(self.rng, *shape)

    def add_unary(self, x, shape):
        return getattr(self.g, self.pick(["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "HardSwish"]))(x)

    def add_binary(self, x, shape):
        other = shape if self.chance(0.5) else [self.pick([size, 1]) for size in shape[self.axis(shape) :]]
        operands = [x, self.operand(other)][:: self.pick([1, -1])]
        return getattr(self.g, self.pick(["Add", "Sub", "Mul", "Max"]))(*operands)

    def add_where(self, x, shape):
        return self.g.Where(self.g.Less(self.input(shape[-1:]), 0.0), x, self.operand(shape))

    def add_transpose(self, x, shape):
        return self.g.Transpose(x, perm=self.rng.permutation(len(shape)).tolist())

    def add_reshape(self, x, shape):
        axis = self.axis(shape)
        before, after = list(shape[:axis]), list(shape[axis + 1 :])
        factor = self.pick([f for f in range(1, shape[axis] + 1) if shape[axis] % f == 0])
        split, merged = [0] * axis + [factor, -1, *after], [*before, -1, *after[1:]]
        return self.g.Reshape(x, self.pick([split, merged, [-1, factor]]))

    def add_slice(self, x, shape):
        axis, step = self.axis(shape), self.pick([1, 1, 2, -1, -3])
        start = int(self.rng.integers(-shape[axis], shape[axis]))
        return self.g.Slice(
            x, [start], [self.pick([2**63 - 1, -1, 9]) if step > 0 else -(2**63)], [axis], [step]
        )

    def add_concat(self, x, shape):
        axis = self.axis(shape)
        other = [*shape[:axis], self.pick([shape[axis], *SIZES]), *shape[axis + 1 :]]
        return self.g.Concat(*[x, self.operand(other), x][self.pick([0, 1]) :], axis=axis)

    def add_pad(self, x, shape):
        mode = self.pick(["constant", "constant", "edge", "reflect"])
        pads = [int(self.rng.integers(min(size, 3))) for size in shape * 2]
        return self.g.Pad(x, pads, self.pick([0.0, 1.5]), mode=mode)

    def add_expand(self, x, shape):
        return self.g.Expand(
            x, [self.pick([1, 3])] + [self.pick([1, 9]) if size == 1 else 1 for size in shape]
        )

    def add_gather(self, x, shape):
        axis = self.axis(shape)
        indices = self.rng.integers(-shape[axis], shape[axis], self.pick([(), (1,), (9,), (2, 3)]))
        return self.g.Gather(x, self.g.input(np.asarray(indices)) if self.chance(0.5) else indices, axis=axis)

    def add_reduce(self, x, shape):
        axes = list({self.axis(shape), self.axis(shape)})
        if self.chance(0.5):
            return self.g.Sub(x, getattr(self.g, self.pick(["ReduceMean", "ReduceMax"]))(x, axes))
        return getattr(self.g, self.pick(["ReduceMean", "ReduceMin", "ReduceL2"]))(
            x, axes, keepdims=self.pick([0, 1])
        )

    def add_softmax(self, x, shape):
        return getattr(self.g, self.pick(["Softmax", "LogSoftmax"]))(x, axis=self.axis(shape))

    def add_layer_norm(self, x, shape):
        # A large epsilon keeps a nearly constant row from magnifying rounding errors.
        return self.g.LayerNormalization(x, *normal(self.rng, 2, shape[-1]), epsilon=0.5)

    def add_batch_norm(self, x, shape):
        if len(shape) < 2:
            return None
        scale, bias, mean, variance = normal(self.rng, 4, shape[1])
        return self.g.BatchNormalization(x, scale, bias, mean, np.abs(variance) + 0.5)

    def add_matmul(self, x, shape):
        batch = [self.pick([size, 1]) for size in shape[:-2]] if self.chance(0.4) else []
        return self.g.Mul(
            self.g.MatMul(x, self.operand([*batch, shape[-1], self.pick(SIZES)])), shape[-1] ** -0.5
        )

    def window(self, shape):
        pads = [self.pick([0, 1]) for _ in shape[2:] * 2]
        window = [min(self.pick([1, 2, 3]), size) for size in shape[2:]]
        return window, {"pads": pads, "strides": [self.pick([1, 1, 2]) for _ in window]}

    def add_conv(self, x, shape):
        if len(shape) < 3:
            return None
        window, attributes = self.window(shape)
        groups = self.pick([1, 1, shape[1], math.gcd(shape[1], 4)])
        filters = groups * (1 if groups == shape[1] > 1 else self.pick(SIZES[:9]))
        weights = normal(self.rng, filters, shape[1] // groups, *window)
        return self.g.Conv(
            x, weights / weights[0].size ** 0.5, normal(self.rng, filters), group=groups, **attributes
        )

    def add_pool(self, x, shape):
        if len(shape) < 3:
            return None
        window, attributes = self.window(shape)
        attributes["pads"] = [
            min(pad, size - 1) for pad, size in zip(attributes["pads"], window * 2, strict=True)
        ]
        return getattr(self.g, self.pick(["MaxPool", "AveragePool"]))(x, kernel_shape=window, **attributes)

    def add_resize(self, x, shape):
        if len(shape) != 4:
            return None
        return self.g.Resize(
            x, "", np.float32([1, 1, 2, self.pick([1, 1.5, 2])]), mode=self.pick(["nearest", "linear"])
        )


def pytest_generate_tests(metafunc):
    first = metafunc.config.getoption("--first-graph")
    metafunc.parametrize("seed", range(first, first + metafunc.config.getoption("--graphs")))


def test_random_graph(seed):
    graph = RandomGraph(seed)
    check(graph.g, *graph.outputs, target=TARGETS[seed % len(TARGETS)], tolerance=TOLERANCE)
