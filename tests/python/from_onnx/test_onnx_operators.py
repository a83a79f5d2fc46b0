"""What ONNX's own cases leave out: symbolic sizes, rarer attributes, and every value of the narrow types."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import ferrule
from graphs import Graph, assert_close, check, normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"clip": 0.7}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 1.5}),
    ],
)
def test_recurrence_of_any_length(rng, op, attributes, direction):
    g, ways, rows = Graph(), 2 if direction == "bidirectional" else 1, GATES[op] * 5
    x = g.input(normal(rng, 7, 3, 4), ["time", "batch", 4])
    lengths = g.input(np.int32([7, 2, 4]), ["batch"])
    start = g.input(normal(rng, ways, 3, 5), [ways, "batch", 5])
    weights = normal(rng, ways, rows, 4), normal(rng, ways, rows, 5) / 2, normal(rng, ways, 2 * rows)
    cell = [start, normal(rng, ways, 15)] if op == "LSTM" else []
    outputs = getattr(g, op)(
        x,
        *weights,
        lengths,
        start,
        *cell,
        outputs=2 + (op == "LSTM"),
        hidden_size=5,
        direction=direction,
        **attributes,
    )
    check(
        g,
        *outputs,
        feeds=[{x: normal(rng, 30, 1, 4), lengths: np.int32([30]), start: normal(rng, ways, 1, 5)}],
    )


def test_recurrence_with_chosen_activations(rng, backend):
    g = Graph()
    weights = normal(rng, 1, 12, 4), normal(rng, 1, 12, 3)
    functions = {
        "activations": ["HardSigmoid", "Softsign", "LeakyRelu"],
        "activation_alpha": [0.3, 0.1],
        "activation_beta": [0.4],
    }
    check(
        g,
        *g.LSTM(g.input(normal(rng, 20, 2, 4)), *weights, outputs=3, hidden_size=3, **functions),
        target=backend,
    )


@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_indices(rng, order):
    g = Graph()
    x = g.input(rng.integers(3, size=(2, 3, 7, 8)).astype(np.float32), ["n", 3, "h", "w"])
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "dilations": [1, 2]}
    check(g, *g.MaxPool(x, outputs=2, storage_order=order, ceil_mode=1, **window))


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
def test_roi_align(rng, ratio, transform):
    g = Graph()
    regions = g.input(np.float32([[0, 0, 17, 9], [3.5, 2, 4, 30], [-6, -4, 8, 8]]), ["regions", 4])
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": ratio}
    x, images = g.input(normal(rng, 2, 3, 9, 11)), g.input(np.int64([1, 0, 1]), ["regions"])
    nothing = g.feeds | {regions: np.zeros((0, 4), np.float32), images: np.int64([])}
    check(
        g,
        g.RoiAlign(x, regions, images, coordinate_transformation_mode=transform, **options),
        feeds=[nothing],
    )


def test_max_roi_pool(rng):
    g = Graph()
    regions = g.input(np.float32([[0, 0, 0, 17, 9], [1, 3, 2, 5, 30], [1, 30, 30, 40, 40]]), ["regions", 5])
    check(g, g.MaxRoiPool(g.input(normal(rng, 2, 3, 9, 11)), regions, pooled_shape=[2, 3], spatial_scale=0.5))


def test_shapes_that_depend_on_data(rng):
    g = Graph()
    x = g.input(rng.integers(3, size=(9, 2)).astype(np.float32), ["n", 2])
    places = g.NonZero(x)
    found = g.Mul(g.GatherND(x, g.Transpose(places)), 2.0)
    rows = g.Unique(x, axis=0, sorted=0, outputs=4)
    check(g, places, found, *rows, feeds=[{x: np.zeros((4, 2), np.float32)}])


def test_suppression_of_many_boxes(rng):
    g = Graph()
    boxes, scores = (
        g.input(rng.random((2, 60, 4), np.float32), [2, "n", 4]),
        g.input(normal(rng, 2, 3, 60), [2, 3, "n"]),
    )
    check(g, g.NonMaxSuppression(boxes, scores, [9], np.float32([0.3]), np.float32([0.5])))


@pytest.mark.parametrize("size", [1, 3, 9])
def test_determinant(rng, size):
    g = Graph()
    x = normal(rng, 4, size, size)
    x[0, 0] = 0
    check(g, g.Det(g.input(x, [4, "n", "n"])), want=lambda x: [np.linalg.det(x)])


@pytest.mark.parametrize("length", [7, 400, 2048])
def test_short_time_fourier_transform(rng, length):
    def reference(x):
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::160]
        spectrum = np.fft.rfft(frames * np.hanning(length + 1)[:-1])
        return [np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)]

    g = Graph()
    x = g.input(normal(rng, 2, 2500, 1), [2, "n", 1])
    check(g, g.STFT(x, 160, g.HannWindow(length)), want=reference, feeds=[{x: normal(rng, 2, length, 1)}])


def test_integer_products_are_exact(rng, backend):
    g = Graph()
    a, b = np.full((3, 700), 255, np.uint8), rng.integers(100, 128, (700, 5)).astype(np.int8)
    product = g.MatMulInteger(g.input(a), b, np.uint8(1), np.int8([0, 1, -128, 3, 4]))
    check(g, product, target=backend, want=lambda a: [(a - np.int32(1)) @ (b - np.int32([0, 1, -128, 3, 4]))])


def test_quantised_convolution_by_channel(rng):
    g = Graph()
    x = g.input(rng.integers(256, size=(2, 4, 9, 9)).astype(np.uint8), ["n", 4, "h", "w"])
    weights, scales = (
        rng.integers(256, size=(6, 2, 3, 3)).astype(np.uint8),
        np.float32(2.0 ** -np.arange(7, 13)),
    )
    zeros, bias = np.full(6, 120, np.uint8), rng.integers(-999, 999, 6).astype(np.int32)
    check(
        g,
        g.QLinearConv(
            x, 0.25, np.uint8(7), weights, scales, zeros, 0.5, np.uint8(100), bias, group=2, pads=[1] * 4
        ),
    )


NARROW_FLOATS = [
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
]


@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_every_half_rounds_to_a_narrow_float(name, backend):
    narrow = np.dtype(getattr(ml_dtypes, name))
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = x[~np.isnan(x)]
    g = Graph(opset=28)
    rounded = g.Cast(g.input(x), to=helper.np_dtype_to_tensor_dtype(narrow), saturate=0)
    check(
        g,
        g.Cast(rounded, to=1),
        target=backend,
        want=lambda x: [x.astype(narrow).astype(np.float32)],
        tolerance=0,
    )


def test_narrow_ports_are_saved(tmp_path):
    x = np.arange(-8, 7).astype(ml_dtypes.int4).reshape(3, 5)
    g = Graph(opset=21)
    model = g.model(g.Concat(g.Transpose(g.input(x)), x.T, axis=0))
    model.graph.output[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(x.dtype)
    ferrule.compile(model).save(tmp_path / "model.frl")
    loaded = ferrule.load(tmp_path / "model.frl")
    assert loaded.inputs[0].dtype == loaded.outputs[0].dtype == loaded(x).dtype == x.dtype
    np.testing.assert_array_equal(loaded(x), np.concatenate([x.T, x.T]))
    with pytest.raises(ferrule.InvalidTypeError, match="int4, not int8"):
        loaded(x.astype(np.int8))


def test_arithmetic_on_a_narrow_type_is_refused():
    g = Graph(opset=21)
    with pytest.raises(ferrule.UnsupportedError, match="uint4 can only be"):
        ferrule.compile(g.model(g.Relu(g.input(np.zeros(2, ml_dtypes.uint4)))))


def test_random_operators_have_their_distributions():
    g, count = Graph(), 200_000
    chances = np.float32([[0.1, 0.2, 0.7]])
    outputs = [
        g.RandomNormal(shape=[count], mean=3.0, scale=2.0),
        g.RandomUniform(shape=[count], low=-1.0, high=5.0),
        g.Bernoulli(np.full(count, 0.3, np.float32)),
        g.Multinomial(np.log(chances), sample_size=count),
        g.Dropout(np.ones(count, np.float32), 0.2, np.True_),
    ]
    draws = ferrule.compile(g.model(*outputs))()
    moments = [(3, 2), (2, 3**0.5), (0.3, 0.21**0.5), (1.6, 0.44**0.5), (1, 0.5)]
    for draw, (mean, deviation) in zip(draws, moments, strict=True):
        assert (draw.mean(), draw.std()) == pytest.approx((mean, deviation), abs=0.02 * deviation)


def test_a_seed_repeats_the_series():
    g = Graph()
    model = g.model(g.RandomUniform(shape=[8], seed=3.0), g.RandomUniform(shape=[8], seed=4.0))
    first, second = ferrule.compile(model), ferrule.compile(model)
    start = first()
    assert_close(second(), start, 0)
    assert not np.array_equal(*start)
    assert not np.array_equal(first()[0], start[0])
