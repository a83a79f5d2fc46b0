"""Each TensorFlow operator gives what TensorFlow gives."""

import inspect
import itertools

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import test_util

import ferrule
from ferrule import _core
from graphs import assert_close
from tf_checks import COVERED, check, check_v1, covers, floats
from tf_operator_cases import CASES

TYPE_ATTRIBUTES = {"DstT", "Tout", "type", "dtype", "out_type", "output_type", "out_idx", "index_type"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_operator(case):
    operator = getattr(tf.raw_ops, case.op)
    names = list(inspect.signature(operator).parameters)[: len(case.inputs)]
    options = {"symbolic": True, **case.options}
    kept = options.pop("outputs", None)
    fed = [
        x
        for given in case.inputs
        for x in (given if isinstance(given, tuple) else [given])
        if isinstance(x, np.ndarray | np.generic)
    ]

    def call(*tensors):
        rest = iter(tensors)

        def place(given):
            if isinstance(given, tuple):
                return [place(x) for x in given]
            return next(rest) if isinstance(given, np.ndarray | np.generic) else given

        attributes = {k: tf.as_dtype(v) if k in TYPE_ATTRIBUTES else v for k, v in case.attributes.items()}
        results = tf.nest.flatten(
            operator(**dict(zip(names, map(place, case.inputs), strict=True)), **attributes)
        )
        return [results[i] for i in kept] if isinstance(kept, tuple) else results[:kept]

    oracle = tf.function(call, jit_compile=True, autograph=False) if options.pop("xla", False) else None
    covers(case.op)(check)(call, *fed, oracle=oracle, **options)


@covers("BatchNormWithGlobalNormalization")
@pytest.mark.parametrize("scales", [False, True])
def test_the_batch_norm_of_old_graphs(scales):
    def build(x, mean, variance, beta, gamma):
        test_util.set_producer_version(tf.compat.v1.get_default_graph(), 6)
        return tf.raw_ops.BatchNormWithGlobalNormalization(
            t=x,
            m=mean,
            v=variance,
            beta=beta,
            gamma=gamma,
            variance_epsilon=0.01,
            scale_after_normalization=scales,
        )

    check_v1(build, floats(2, 3, 4, 5), floats(5), floats(5, low=0.5, high=2), floats(5), floats(5))


COVERED.add("TopK")


def test_the_top_k_of_old_graphs():
    """TensorFlow can no longer run it, so its successor gives the answer."""
    x = floats(3, 7)
    with tf.Graph().as_default() as graph:
        test_util.set_producer_version(graph, 6)
        outputs = tf.raw_ops.TopK(input=tf.compat.v1.placeholder(x.dtype, x.shape), k=2)
    assert_close(ferrule.compile(graph, outputs=[y.name for y in outputs])(x), tf.math.top_k(x, 2), 0)


def test_every_operator_is_tested(request):
    for path in request.path.parent.glob("test_*.py"):
        pytest.Module.from_parent(request.node.parent.parent, path=path).collect()  # Each adds to COVERED.
    assert set(_core.tensorflow_operators()) == COVERED | {case.op for case in CASES}
    assert len(_core.tensorflow_operators()) >= 200


def strided_slice(x, begin, end, strides, masks):
    return tf.raw_ops.StridedSlice(input=x, begin=begin, end=end, strides=strides, **masks)


MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@pytest.mark.parametrize("shape", [(3, 4), (3, 4, 3), (6, 4, 5), (3, 4, 5, 3), (3, 4, 5, 4, 5, 6)])
def test_strided_slice_with_any_mix_of_masks(rng, shape):
    x, slices = floats(*shape), []
    while len(slices) < 60:
        count = rng.integers(1, len(shape) + 2)
        masks = {name: int(rng.integers(2**count) & rng.integers(2**count)) for name in MASKS}
        masks["ellipsis_mask"] = int(rng.choice([0, 1 << rng.integers(count)]))
        bounds = [*rng.integers(-7, 8, (2, count)).tolist(), rng.choice([1, 1, 1, 2, -1, -2], count).tolist()]
        try:
            if strided_slice(x, *bounds, masks).numpy().size or rng.random() < 0.1:
                slices.append((*bounds, masks))
        except tf.errors.InvalidArgumentError:
            continue
    check(lambda t: [strided_slice(t, *arguments) for arguments in slices], x, symbolic=True, tolerance=0)


@pytest.mark.parametrize(("kind", "padding"), list(itertools.product(["AVG", "MAX"], ["SAME", "VALID"])))
def test_pools_of_negative_numbers(kind, padding):
    def pools(tall, wide, tiny, line):
        windows = [
            (wide, [1, 1], [1, 1]),
            (tall, [1, 1], [1, 1]),
            (wide, [2, 1], [1, 1]),
            (tall, [2, 3], [2, 1]),
        ]
        plain = [tf.nn.pool(x, window, kind, strides, padding) for x, window, strides in windows]
        dilated = [(tiny, [1, 1], [1, 2]), (line, [1], [2]), (tall, [2, 3], [3, 2])]
        return plain + [tf.nn.pool(x, window, kind, dilations=rate) for x, window, rate in dilated]

    check(
        pools,
        *(floats(*shape) - 9 for shape in ((2, 10, 9, 2), (2, 9, 10, 2), (1, 1, 2, 1), (1, 2, 1))),
        symbolic=True,
    )


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("size", [(13, 11), (None, None)])
def test_a_dilation_through_the_batch_is_one_convolution(padding, size):
    full, depthwise, line = floats(3, 2, 4, 5), floats(3, 3, 4, 1), floats(3, 4, 5)
    for function in (
        lambda x: tf.nn.with_space_to_batch(
            x, [3, 2], padding, lambda t, *_, **__: tf.nn.conv2d(t, full, 1, "VALID"), full.shape
        ),
        lambda x: tf.nn.depthwise_conv2d(x, depthwise, [1] * 4, padding, dilations=[2, 2]),
        lambda x: tf.nn.with_space_to_batch(
            x[:, 0], [4], padding, lambda t, *_, **__: tf.nn.conv1d(t, line, 1, "VALID"), line.shape
        ),
    ):
        covers("SpaceToBatchND BatchToSpaceND")(check)(function, floats(2, 13, 11, 4), shapes=[(2, *size, 4)])
        concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec((2, *size, 4)))
        options = _core.make_options("cpu", "auto", {}, [], "main", [], "", 0, False, True)
        text = ferrule.ir.to_text(
            _core.lower(concrete.graph.as_graph_def().SerializeToString(), options, True)
        )
        assert "transpose" not in text
        assert text.count("conv(") == 1


@pytest.mark.parametrize(
    "method", [m for m in vars(tf.image.ResizeMethod).values() if isinstance(m, str) and m.isalnum()]
)
@pytest.mark.parametrize("antialias", [False, True])
def test_image_resize_at_any_size(method, antialias):
    def resize(x):
        return [tf.image.resize(x, (6, 9), method, keeps_ratio, antialias) for keeps_ratio in (False, True)]

    check(resize, floats(1, 23, 5, 3), more=[[floats(2, 4, 31, 3)]], shapes=[(None, None, None, 3)])


@covers("RandomUniform RandomUniformInt RandomStandardNormal Multinomial")
def test_random_operators_have_tensorflows_distributions():
    def statistics(logits):
        count = [200_000]
        samples = [
            tf.random.uniform(count),
            tf.random.uniform(count, dtype=tf.float16),
            tf.random.uniform(count, -2, 3, tf.int32),
            tf.random.normal(count),
            tf.random.categorical(logits, count[0])[0],
        ]
        samples = [tf.cast(x, tf.float32) for x in samples]
        neighbours = [tf.reduce_mean(x[1:] * x[:-1]) for x in samples]
        return tf.stack([tf.reduce_mean(x**power) for x in samples for power in (1, 2)] + neighbours)

    # The largest figure is about 2, and each has a standard error below 0.005.
    check(statistics, np.float32([[0.5, -np.inf, 0]]), graph=False, tolerance=0.025)


def test_random_numbers_are_new_in_each_run_and_each_node():
    model = ferrule.compile(tf.function(lambda: [tf.random.uniform([8], seed=s) for s in (None, None, 5, 5)]))
    assert len({x.tobytes() for x in (*model(), *model())}) == 8
