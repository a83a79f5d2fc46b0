"""Users' kernels as operators of models, and the library's detection operators."""

import math
import subprocess

import numpy as np
import onnx
import pytest

import ferrule
from devices import compile_for
from ferrule import ir, ops, te
from graphs import Graph, assert_close, normal
from te_kernels import insertion_sort


@pytest.fixture
def register():
    names = []

    def add(name, *args, **options):
        te.register_operator(name, *args, **options)
        names.append(name)
        return getattr(ops, name)

    yield add
    for name in set(names):
        te.unregister_operator(name)


def function(body, *shapes):
    params = [ir.Var(f"x{i}", ir.TensorType(shape, "float32")) for i, shape in enumerate(shapes)]
    return ir.Function(params, body(*params))


def launches(model, tmp_path):
    model.save(tmp_path / "m.frl")
    return subprocess.check_output(["ferrule", "inspect", tmp_path / "m.frl", "--kernels"], text=True).count(
        "\nlaunch "
    )


def snake(x, bias, alpha=1.0):
    return te.compute(x.shape, lambda *i: x[i] + te.sin(alpha * x[i]) ** 2 + bias[i[-1]])


def flip(x):
    return te.compute(x.shape, lambda i, j: x[i, x.shape[1] - 1 - j])


def energy(x):
    k = te.reduce_axis(x.shape[1])
    return te.compute((x.shape[0], 1), lambda i, _: te.sum(x[i, k] * x[i, k], axis=k))


def test_formulas_fuse_where_their_kind_allows(backend, register, rng, tmp_path):
    wiggle, mirror, total = register("snake", snake), register("mirror", flip), register("energy", energy)
    x, w, bias = normal(rng, 9, 12), normal(rng, 12, 20), normal(rng, 20)

    epilogue = compile_for(
        function(lambda t: ops.relu(wiggle(ops.matmul(t, w), bias, alpha=0.5)), (9, 12)), backend
    )
    assert_close([epilogue(x)], [np.maximum(x @ w + np.sin(x @ w / 2) ** 2 + bias, 0)])
    chain = compile_for(function(lambda t: ops.exp(mirror(t * 2)), ("n", "m")), backend)
    assert_close([chain(x)], [np.exp(x[:, ::-1] * 2)])
    norm = compile_for(function(lambda t: ops.sqrt(total(t)), ("n", "m")), backend)
    assert_close([norm(x)], [np.linalg.norm(x, axis=1, keepdims=True)])
    assert [launches(model, tmp_path) for model in (epilogue, chain, norm)] == [1, 1, 1]


def test_a_scheduled_kernel_and_a_script_in_one_program(backend, register, rng):
    def across_threads(s, out):
        _, lane = s[out].split(out.op.reduce_axis[0], 32)
        s[out].bind(out.op.axis[0], "blockIdx.x")
        s[out].bind(lane, "threadIdx.x")

    register("energy", energy, across_threads)
    register("sorted_rows", insertion_sort)
    module = ir.parse("""ferrule 1
        fn @main(%x: f32[n, m]) {
          (%values, %order) = sorted_rows(div(%x, energy(%x)))
          return (%values, %order, energy(f32[1, 2]{3, 4}))
        }""")
    x = normal(rng, 6, 41)
    want = [np.sort(x / (x * x).sum(1, keepdims=True)), x.argsort().astype(np.int16), np.float32([[25]])]
    assert_close(compile_for(module, backend)(x), want)
    assert_close(ferrule.compile(module, executor="debug")(x), want)


def test_a_kernel_stands_for_an_onnx_node(backend, register, rng):
    def shifted(x, *others, by=(0,), scales=(1.0,), mode="add", twice=False):
        assert (mode, twice) == ("sub", True)
        return te.compute(
            x.shape, lambda i: (x[(i + by[0]) % x.shape[0]] * scales[1], x[i] - sum(y[i] for y in others))
        )

    g, x = Graph(), normal(rng, 7)
    a, b = g.Shift(
        g.input(x, ["n"]),
        g.Neg("x0"),
        outputs=2,
        domain="com.example",
        by=[2],
        scales=[1.0, 0.5],
        mode="sub",
        twice=1,
    )
    model = g.model(a, b)
    with pytest.raises(ferrule.UnsupportedError, match=r"(?s)com\.example\.Shift.*register_operator"):
        ferrule.compile(model)
    register("shifted", shifted, stands_for="com.example.Shift")
    assert_close(compile_for(model, backend)(x), [np.roll(x, -2) / 2, 2 * x])
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("extra", 1))
    with pytest.raises(ferrule.UnsupportedError, match="extra"):
        ferrule.compile(model)


def test_a_kernel_stands_for_a_tensorflow_node(register, rng):
    import tensorflow as tf  # The GPU tests of this file run without it.

    def bessel(x):
        def element(*i):
            return te.exp(-abs(x[i])) * sum(
                (x[i] / 2) ** (2 * k) / float(math.factorial(k) ** 2) for k in range(12)
            )

        return te.compute(x.shape, element)

    traced, x = (
        tf.function(tf.math.bessel_i0e).get_concrete_function(tf.TensorSpec([None, 3])),
        normal(rng, 4, 3),
    )
    with pytest.raises(ferrule.UnsupportedError, match="BesselI0e"):
        ferrule.compile(traced)
    register("bessel", bessel, stands_for=["BesselI0e"])
    assert_close([ferrule.compile(traced)(x)], [traced(tf.constant(x))])


def test_replacing_an_operator_is_not_hidden_by_the_cache(register):
    def scaled_by(factor):
        scale = register("scale", lambda x: te.compute(x.shape, lambda i: x[i] * factor), replace=True)
        return ferrule.compile(function(scale, (2,)))(np.float32([1, 2])).tolist()

    assert (scaled_by(2), scaled_by(3)) == ([2, 4], [3, 6])


def test_mistakes_with_operators_are_named(register):
    mirror = register("mirror", flip)
    for action, message in [
        (lambda: te.register_operator("add", flip, replace=True), "it is built in"),
        (lambda: te.register_operator("mirror", flip), "replace=True"),
        (lambda: te.register_operator("a b", flip), "cannot be an operator's name"),
        (lambda: te.register_operator("f", lambda x, by=None: x), "the default of by"),
        (lambda: te.unregister_operator("add"), "has been registered"),
        (
            lambda: ferrule.compile(function(mirror, (3,))),
            "(?s)mirror: .*has 1 axes.*test_te_operators.py, line",
        ),
        (lambda: ferrule.compile(function(register("broken", lambda x: 1 / 0), (3,))), "ZeroDivisionError"),
        (lambda: ferrule.compile(function(register("empty", lambda x: None), (3,))), "must give a te.Tensor"),
    ]:
        with pytest.raises(ferrule.Error, match=message):
            action()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sizes": (0.9, 0.25), "ratios": (1, 2, 0.5), "clip": True},
        {"ratios": (1, 3), "steps": (0.2, -1), "offsets": (0, 0.25)},
    ],
)
def test_multibox_prior(backend, options):
    sizes, ratios = options.get("sizes", (1,)), options.get("ratios", (1,))
    (step_y, step_x), (offset_y, offset_x) = (
        options.get("steps", (-1, -1)),
        options.get("offsets", (0.5, 0.5)),
    )
    model = compile_for(function(lambda x: ops.multibox_prior(x, **options), (2, 3, "h", "w")), backend)
    for height, width in [(1, 1), (3, 5)]:
        boxes = []
        for i, j in np.ndindex(height, width):
            y, x = (
                (i + offset_y) * (step_y if step_y > 0 else 1 / height),
                (j + offset_x) * (step_x if step_x > 0 else 1 / width),
            )
            for size, ratio in [*((size, 1) for size in sizes), *((sizes[0], ratio) for ratio in ratios[1:])]:
                across, down = size * ratio**0.5 * height / width / 2, size / ratio**0.5 / 2
                boxes.append([x - across, y - down, x + across, y + down])
        want = np.clip(boxes, 0, 1) if options.get("clip") else boxes
        assert_close([model(np.zeros((2, 3, height, width), np.float32))], [np.float32([want])])


@pytest.mark.parametrize("count", [1, 40, 2500])
def test_non_maximum_suppression(backend, rng, count):
    tf = pytest.importorskip("tensorflow")
    corners = rng.uniform(0, 1, (count, 2))
    boxes, scores = (
        np.float32(np.hstack([corners, corners + rng.uniform(0.1, 0.4, (count, 2))])),
        normal(rng, count),
    )
    settings = np.float32([0.3, -1, 0])
    model = compile_for(
        function(lambda b, s: ops.nms(b, s, np.int64(12), settings), ("n", 4), ("n",)), backend
    )
    kept = model(boxes, scores)
    want = tf.image.non_max_suppression(boxes, scores, 12, 0.3, -1.0).numpy()
    assert np.argsort(-kept)[: np.isfinite(kept).sum()].tolist() == want.tolist()
