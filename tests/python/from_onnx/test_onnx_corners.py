"""Operands and attributes at the edge of what an operator takes. ONNX Runtime is the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import ferrule
from devices import compile_for
from graphs import Graph, check, launched_kernels, normal, run_peer

PEER_ERRORS = (Fail, InvalidArgument, RuntimeException)
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
DIVISIONS = [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})]


def assert_both_refuse(g, output, message, **options):
    model = g.model(output)
    with pytest.raises(PEER_ERRORS):
        run_peer(model, g.feeds)
    with pytest.raises(ferrule.Error, match=message):
        ferrule.compile(model, **options).run(g.feeds)


# ---- Division by zero ----


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
@pytest.mark.parametrize(("op", "attributes"), DIVISIONS)
def test_one_zero_among_many_divisors(op, attributes, dtype):
    g, divisors = Graph(), np.full(1001, 3, dtype)
    y = getattr(g, op)(g.input(np.full((2, 1), 7, dtype)), g.input(divisors), name="ratio", **attributes)
    model = check(g, y)
    divisors[500] = 0
    with pytest.raises(PEER_ERRORS, match="by zero"):
        run_peer(g.model(y), g.feeds)
    with pytest.raises(ferrule.InvalidValueError, match=r"divided by zero(?s:.*)ratio"):
        model.run(g.feeds)


def test_a_zero_divisor_on_each_device_spoils_no_later_run(backend):
    g = Graph()
    y = g.Div(g.input(np.int32([7, 8]), ["n"]), g.input(np.int32([2, 3]), ["n"]))
    model = compile_for(g.model(y), backend)
    with pytest.raises(ferrule.InvalidValueError, match="divided by zero"):
        model(np.int32([7, 8, 9]), np.int32([1, 0, 1]))
    assert_array_equal(model(np.int32([7, -8]), np.int32([2, 3])), [3, -2])


DIVISORS = {
    "a constant": lambda g: np.int64([1, 0]),
    "a large constant": lambda g: np.arange(2000).reshape(-1, 1),
    "computed from constants": lambda g: g.Sub(np.arange(2000).reshape(-1, 1), 1999),
    "an open size": lambda g: g.Shape(g.input(np.zeros(0, np.float32), ["n"])),
    "a fixed size": lambda g: g.Shape(g.input(np.zeros(0, np.float32))),
    "a scalar input": lambda g: g.input(np.array(0)),
}


@pytest.mark.parametrize("executor", ["auto", "debug"])
@pytest.mark.parametrize("divisor", DIVISORS)
def test_a_zero_divisor_from_anywhere(divisor, executor):
    g = Graph()
    y = g.Div(g.input(np.int64([4, 5])), DIVISORS[divisor](g))
    assert_both_refuse(g, y, "divided by zero", executor=executor)


def test_a_zero_divisor_whose_quotient_is_not_chosen():
    g = Graph()
    a, b = g.input(np.int32([4, 5])), g.input(np.int32([2, 0]))
    assert_both_refuse(g, g.Where(g.Equal(b, np.int32(0)), a, g.Div(a, b)), "divided by zero")


@pytest.mark.parametrize("count", [1, 2000])
def test_a_zero_divisor_in_a_branch_that_is_not_taken(count):
    def branch(op):
        node = helper.make_node(op, [ones, zeros], [op])
        return helper.make_graph([node], op, [], [helper.make_empty_tensor_value_info(op)])

    g = Graph()
    ones, zeros = g.weight(np.ones(count, np.int32)), g.weight(np.zeros(count, np.int32))
    y = g.If(g.input(np.array(False)), then_branch=branch("Div"), else_branch=branch("Add"))
    model = check(g, y, want=lambda _: [np.ones(count, np.int32)])  # ONNX Runtime refuses the whole model.
    with pytest.raises(ferrule.Error, match="divided by zero"):
        model(np.array(True))


def test_a_constant_divisor_adds_no_kernel():
    g = Graph()
    y = g.Mod(g.Div(g.input(np.arange(2000)), 7), np.arange(1, 2001))
    check(g, y)
    assert len(launched_kernels(g.model(y))) == 1


# ---- Numbers that do not fit the operand's type ----


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(("lambd", "bias"), [(5.0, -4.5), (1.5, 1.5), (300.0, 0.0)])
def test_shrink_of_integers(dtype, lambd, bias):
    g = Graph()
    x = np.arange(max(np.iinfo(dtype).min, -9), 10).astype(dtype)
    check(g, g.Shrink(g.input(x), lambd=lambd, bias=bias))


def test_an_exponent_keeps_its_parity():
    g = Graph()
    ones, halves = g.input(np.float32([-1, -1])), g.input(np.float16([-1, -1]))
    check(g, g.Pow(ones, g.input(np.int64([2**24 + 1, 2**24]))), g.Pow(halves, np.int32(2049)), tolerance=0)


def test_gemm_of_integers_keeps_the_fraction_of_its_factors():
    g, b = Graph(), np.int32([[2, 4], [6, -8]])
    y = g.Gemm(g.input(np.int32([[1, 3]])), b, b[0], alpha=0.5, beta=1.5)
    check(g, y, want=lambda a: [np.int32(0.5 * a @ b + 1.5 * b[0])])


@pytest.mark.parametrize(("op", "domain"), [("Gemm", ""), ("FusedMatMul", "com.microsoft")])
@pytest.mark.parametrize(("alpha", "element"), [(2.0**-28, 64), (2.0**18, 2**-6)])
def test_a_factor_beyond_the_range_of_halves(op, domain, alpha, element):
    g, x = Graph(), np.full((2, 2), element, np.float16)
    y = getattr(g, op)(g.input(x), x, alpha=alpha, domain=domain)
    assert_array_equal(ferrule.compile(g.model(y))(x), np.float16(alpha * (x.astype(float) @ x)))


def test_norms_of_halves_whose_squares_overflow():
    g = Graph()
    x = g.input(np.float16([[[[300, -400, 900, 1200]]]]))
    outputs = g.LpNormalization(x), g.LpPool(x, kernel_shape=[1, 2], p=3), g.GlobalLpPool(x)

    def want(x):
        x = x.astype(float)
        norm, cubes = np.linalg.norm(x, axis=3, keepdims=True), np.abs(x) ** 3
        pooled = np.cbrt(cubes[..., 1:] + cubes[..., :-1])
        return [np.float16(y) for y in (x / norm, pooled, norm, (x - x.mean()) / x.std())]

    check(g, *outputs, g.MeanVarianceNormalization(x), want=want, tolerance=1e-3)


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceL2", "ReduceLogSum"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_statistic_of_integers_whose_sum_overflows(op, dtype):
    g = Graph()
    check(g, getattr(g, op)(g.input(np.full(16, np.iinfo(dtype).max // 8 + 1, dtype))))


# ---- Bounds ----


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("is_fed", [False, True])
def test_clip_with_bounds_that_are_nan_missing_or_crossed(dtype, is_fed):
    g = Graph()
    x = g.input(np.array([-np.inf, -2, np.nan, 0.5, 3, np.inf], dtype))

    def bound(value):
        return "" if value is None else (g.input if is_fed else g.weight)(np.array(value, dtype))

    pairs = [(np.nan, 1), (0, np.nan), (np.nan, np.nan), (2, 1), (0, None), (None, 1), (np.nan, None)]
    model = g.model(*(g.Clip(x, bound(low), bound(high)) for low, high in pairs))
    for got, want in zip(ferrule.compile(model).run(g.feeds), run_peer(model, g.feeds), strict=True):
        assert_array_equal(got, want, strict=True)


# ---- Windows and resizing ----


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("padding", ["VALID", "SAME_UPPER"])
def test_ceil_mode_beside_auto_pad(rng, op, padding):
    g, window = Graph(opset=19), {"kernel_shape": [2, 3], "strides": [2, 2]}
    check(g, getattr(g, op)(g.input(normal(rng, 1, 2, 5, 6)), auto_pad=padding, ceil_mode=1, **window))


def test_a_convolution_with_both_kinds_of_padding(rng):
    g = Graph()
    y = g.Conv(g.input(normal(rng, 1, 1, 5)), normal(rng, 1, 1, 3), auto_pad="VALID", pads=[1, 1])
    assert_both_refuse(g, y, "pads cannot be given beside auto_pad VALID")


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_scale_too_slight_to_change_a_size(rng, mode):
    g = Graph()
    x = g.input(normal(rng, 1, 2, 8, 9), [1, 2, "h", "w"])
    y = g.Resize(x, "", np.float32([1, 1, 1.1, 1.1]), mode=mode)
    check(g, y, feeds=[{x: normal(rng, 1, 2, 8, 12)}])


@pytest.mark.parametrize(("mode", "antialias"), [("linear", 0), ("linear", 1), ("cubic", 1)])
def test_resized_bytes_round_and_do_not_wrap(mode, antialias):
    g, x = Graph(), np.repeat(np.uint8([0, 255, 0, 255]), 3).reshape(1, 1, 1, 12)
    model = g.model(g.Resize(g.input(x), "", "", [1, 1, 1, 48], mode=mode, antialias=antialias))
    assert_array_equal(ferrule.compile(model)(x), run_peer(model, g.feeds)[0], strict=True)


# ---- Lengths and positions ----


@pytest.mark.parametrize(("op", "gates"), [("GRU", 3), ("LSTM", 4)])
def test_an_empty_sequence_ends_in_zeros(rng, op, gates):
    g = Graph()
    x, lengths = g.input(normal(rng, 3, 2, 4)), g.input(np.int32([0, 2]))
    operands = (
        x,
        normal(rng, 2, 2 * gates, 4),
        normal(rng, 2, 2 * gates, 2),
        "",
        lengths,
        normal(rng, 2, 2, 2),
    )
    check(g, *getattr(g, op)(*operands, outputs=2, hidden_size=2, direction="bidirectional"))


ONES = np.ones((1, 1, 1, 2), np.float32)
BAD_PLACES = {
    "GRU": lambda g, i: g.GRU(ONES[0], *np.ones((2, 1, 6, 2), "f"), "", g.Cast(i, to=6), hidden_size=2),
    "ReverseSequence": lambda g, i: g.ReverseSequence(np.ones((3, 1), "f"), i),
    "RotaryEmbedding": lambda g, i: g.RotaryEmbedding(ONES, *np.ones((2, 3, 1), "f"), g.Unsqueeze(i, [0])),
    "TensorScatter": lambda g, i: g.TensorScatter(np.zeros((1, 3, 2), "f"), ONES[0], i),
}


@pytest.mark.parametrize("place", [-1, 4])
@pytest.mark.parametrize("op", BAD_PLACES)
def test_a_length_or_position_out_of_range(op, place):
    g = Graph(opset=24)
    assert_both_refuse(g, BAD_PLACES[op](g, g.input(np.int64([place]))), "out of range")


def test_an_input_that_ferrule_does_not_know_is_an_error():
    g = Graph()
    y = g.FastGelu(g.input(ONES), "", ONES, domain="com.microsoft")
    with pytest.raises(ferrule.UnsupportedError, match="FastGelu: input 2 is not supported"):
        ferrule.compile(g.model(y))


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND", "ScatterND"])
@pytest.mark.parametrize("rows", [1, 3])
def test_an_index_is_checked_though_every_row_is_the_same(op, rows):
    g, x = Graph(), np.ones((1, 2), np.float32)
    table, indices = g.Expand(g.input(x), [rows, 2]), g.input(np.int64([[0]]))
    model = ferrule.compile(g.model(getattr(g, op)(table, indices, *([x] if op == "ScatterND" else []))))
    assert model(x, [[rows - 1]]).all()
    with pytest.raises(ferrule.OutOfRangeError):
        model(x, [[rows]])
