"""Builds small ONNX models, and checks Ferrule's results against an outside reference."""

import itertools
import re
import subprocess

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ferrule
from devices import GPUS, compile_for
from ferrule import _core, ir

# This machine's own tiling, then those of AVX-512 and NEON through its instructions, then the GPUs.
TARGETS = ["cpu", "cpu/tiles=x86-64-v4", "cpu/tiles=aarch64", *GPUS]
BYTES = list(itertools.product([np.uint8, np.int8], repeat=2))


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def levels(rng, dtype, *shape):
    """Half of them are extremes, whose products overflow 16 bits in pairs."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    extremes = rng.choice([low, high], shape)
    return np.where(rng.random(shape) < 0.5, extremes, rng.integers(low, high, shape)).astype(dtype)


class Graph:
    """`g.Relu(g.input(x))` adds a node and gives its output's name. An array as an operand is a weight."""

    def __init__(self, opset=18):
        self.opset = opset
        self.nodes, self.inputs, self.weights, self.feeds = [], [], [], {}

    def input(self, array, shape=None, name=None):
        name = name or f"x{len(self.inputs)}"
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(
            helper.make_tensor_value_info(name, element, array.shape if shape is None else shape)
        )
        self.feeds[name] = array
        return name

    def weight(self, value):
        if isinstance(value, str):
            return value
        name = f"w{len(self.weights)}"
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self.weights.append(numpy_helper.from_array(array, name))
        return name

    def __getattr__(self, op):
        def add(*operands, outputs=1, name=None, **attributes):
            names = [f"t{len(self.nodes)}" + (f"_{i}" if i else "") for i in range(outputs)]
            inputs = [self.weight(operand) for operand in operands]
            self.nodes.append(
                helper.make_node(op, inputs, names, name or f"{op}{len(self.nodes)}", **attributes)
            )
            return names[0] if outputs == 1 else names

        return add

    def model(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.weights)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(name, 1) for name in domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run_peer(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_close(got, want, tolerance=2e-5):
    """Floats may differ by the rounding of a reordered sum, which scales with its terms.

    Those are taken to be ten times the median element, so a few large elements excuse nothing in the rest.
    """
    for ours, theirs in zip(got, want, strict=True):
        if isinstance(ours, list):
            assert_close(ours, theirs, tolerance)
            continue
        theirs = np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
            sizes = np.abs(np.nan_to_num(theirs, posinf=0, neginf=0))
            terms = 10 * np.median(sizes[sizes > 0]) if sizes.any() else 1e-3
            scale = np.minimum(sizes + terms, sizes.max(initial=1e-3))
            np.testing.assert_allclose(ours / scale, theirs / scale, rtol=0, atol=tolerance)


def check(graph, *outputs, target="cpu", want=None, feeds=(), tolerance=2e-5):
    """Compares the optimised model with `want`, or else ONNX Runtime, and with the debug executor.

    The model is compiled once, and also run on each of `feeds`.
    """
    model = graph.model(*outputs)
    compiled = compile_for(model, target)
    plain = ferrule.compile(model, executor="debug")
    for given in (graph.feeds, *feeds):
        got = compiled.run(given)
        assert_close(got, run_peer(model, given) if want is None else want(*given.values()), tolerance)
        assert_close(got, plain.run(given), tolerance)
    return compiled


def _options(target, precision=""):
    options = _core.make_options(target, "auto", {}, [], "main", [], "", 0, False, True)
    options.precision = precision
    return options


def _as_source(model):
    if isinstance(model, ir.Function):
        return ir.Module({"main": model})
    return model if isinstance(model, ir.Module) else model.SerializeToString()


def generators_met(model, target="cpu", precision=""):
    """For each kernel, its generator's name paired with each kind of its operands."""
    return _core.generators_met(_as_source(model), _options(target, precision))


def launched_kernels(model, target="cpu"):
    """The text of each fused function in the optimised program."""
    return str(_core.lower(_as_source(model), _options(target), True)).split("fused")[1:]


def kernel_precisions(compiled, folder):
    """What `ferrule inspect` says of the launches that are not plain f32."""
    compiled.save(folder / "inspected.frl")
    listing = subprocess.check_output(
        ["ferrule", "inspect", "--kernels", folder / "inspected.frl"], text=True
    )
    return set(re.findall(r"^launch +\S+ +(\w+(?:, weights \w+)?)", listing, re.M)) - {"float32"}


def dense_layer(width=8, seed=0):
    """`relu((pixels + mask) @ kernel)` for any batch, in whole numbers so that results compare exactly."""
    rng = np.random.default_rng(seed)
    kernel, pixels, mask = (rng.integers(-4, 5, (rows, width)).astype(np.float32) for rows in (width, 3, 3))
    g = Graph()
    total = g.Add(g.input(pixels, ["batch", width], "pixels"), g.input(mask, ["batch", width], "mask"))
    return (
        g.model(g.Relu(g.MatMul(total, kernel))),
        g.feeds,
        lambda pixels, mask: np.maximum((pixels + mask) @ kernel, 0),
    )


def mixed_network(rng):
    """One of each kind of generated kernel."""
    g = Graph()
    y = g.Conv(
        g.input(normal(rng, 2, 3, 18, 17), ["n", 3, "h", "w"]), normal(rng, 40, 3, 3, 3) / 5, pads=[1] * 4
    )
    y = g.Conv(g.Relu(y), normal(rng, 32, 40, 3, 3) / 19, pads=[1] * 4)
    y = g.Conv(g.Relu(g.Conv(y, normal(rng, 48, 32, 1, 1) / 6)), normal(rng, 48, 1, 3, 3) / 3, group=48)
    y = g.Transpose(g.Reshape(g.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]), [0, 48, -1]), perm=[0, 2, 1])
    y = g.LayerNormalization(g.Erf(g.MatMul(y, normal(rng, 48, 24) / 7)), normal(rng, 24))
    y = g.MatMul(g.Softmax(g.Mul(g.MatMul(y, g.Transpose(y, perm=[0, 2, 1])), 0.2)), y)
    return g.model(g.Sin(y)), g.feeds


def function(body, *arrays, shapes=None):
    shapes = shapes or [x.shape for x in arrays]
    params = [
        ir.Var(f"x{i}", ir.TensorType(shape, x.dtype))
        for i, (x, shape) in enumerate(zip(arrays, shapes, strict=True))
    ]
    return ir.Function(params, body(*params))


def whole_numbers(rng, dtype, *shape):
    """Their products add up exactly, so the only rounding is the last."""
    return rng.integers(-3, 4, shape).astype(dtype)
