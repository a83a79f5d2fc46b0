"""Special values, error bounds and integer corner cases."""

import math
import platform
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from devices import GPUS, compile_for
from ferrule import ir, ops
from graphs import Graph, assert_close, check, normal, run_peer

SPECIAL = np.float32(
    [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-40, 1, -1, 88.7, 88.8, -103.9, -104, -200, 3e38, -3e38]
)


def run(op, *arrays, **attributes):
    g = Graph()
    y = getattr(g, op)(*map(g.input, arrays), **attributes)
    return ferrule.compile(g.model(y), cache=False)(*arrays)


MOST_ULPS = {"Exp": 2, "Log": 2, "Sin": 3, "Cos": 3, "Tan": 5, "Tanh": 8, "Erf": 8}
MOST_ULPS |= dict.fromkeys(["Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"], 8)


@pytest.mark.parametrize("op", MOST_ULPS)
def test_inline_math_is_within_its_bound(rng, op):
    exact = np.vectorize(math.erf) if op == "Erf" else getattr(np, op.lower())
    every_magnitude = np.arange(0, 2**32, 4099, dtype=np.uint32).view(np.float32)
    x = np.concatenate([SPECIAL, every_magnitude, rng.uniform(-12, 12, 500_000).astype(np.float32)])
    with np.errstate(all="ignore"):
        want = exact(x.astype(np.float64))
        rounded, got = want.astype(np.float32), run(op, x)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (np.abs(got[finite] - want[finite]) / np.spacing(np.abs(rounded[finite]))).max() <= MOST_ULPS[op]
    np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(want[finite]))


def test_a_sigmoid_keeps_its_precision_in_both_tails(rng):
    x = np.concatenate(
        [SPECIAL, rng.uniform(-87, 87, 500_000), rng.uniform(-3, 3, 500_000)], dtype=np.float32
    )
    with np.errstate(over="ignore"):
        want = 1 / (1 + np.exp(-x.astype(np.float64)))
    got, is_normal = run("Sigmoid", x), want >= np.finfo(np.float32).tiny
    np.testing.assert_array_max_ulp(got[is_normal], want[is_normal].astype(np.float32), 4)
    np.testing.assert_allclose(got[~is_normal], want[~is_normal], rtol=0, atol=np.finfo(np.float32).tiny)


@pytest.mark.parametrize("form", ["erf", "as exported", "tanh"])
def test_gelu_is_close_and_saturates_exactly(rng, form):
    far = np.float32([12, 50, 1e10, -12, -50, -1e10])
    g, x = Graph(opset=20), np.concatenate([far, rng.uniform(-12, 12, 200_000)], dtype=np.float32)
    name, wide = g.input(x), x.astype(np.float64)
    if form == "as exported":
        y = g.Mul(g.Mul(name, g.Add(g.Erf(g.Div(name, math.sqrt(2))), 1.0)), 0.5)
    else:
        y = g.Gelu(name, approximate="tanh" if form == "tanh" else "none")
    if form == "tanh":
        step = np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))
    else:
        step = np.vectorize(math.erf)(wide / math.sqrt(2))
    got = ferrule.compile(g.model(y))(x)
    np.testing.assert_array_equal(got[: far.size], np.maximum(far, 0))
    assert (np.abs(got - wide * (1 + step) / 2) <= 4e-7 * np.abs(wide)).all()


def test_powers_are_within_one_unit(rng):
    magnitudes = np.exp(rng.uniform(-85, 85, 300_000)).astype(np.float32)
    exponents = (rng.uniform(-100, 88, magnitudes.size) / np.log(magnitudes)).astype(np.float32)
    corners = np.meshgrid(*[np.concatenate([SPECIAL, np.float32([0.5, -0.5, 2, -2, 3, -3])])] * 2)
    x, y = (
        np.concatenate([part, corner.ravel()])
        for part, corner in zip((magnitudes, exponents), corners, strict=True)
    )
    with np.errstate(all="ignore"):
        want = np.power(x.astype(np.float64), y).astype(np.float32)
    got, finite = run("Pow", x, y), np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    np.testing.assert_array_max_ulp(got[finite], want[finite], 1)
    np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(want[finite]))


def test_erfc_keeps_its_precision_in_the_tail(rng):
    x = np.concatenate([SPECIAL, rng.uniform(-11, 11, 500_000).astype(np.float32)])
    parameter = ir.Var("x", ir.TensorType(x.shape, "float32"))
    got = ferrule.compile(ir.Function([parameter], ops.erfc(parameter)))(x)
    want = np.vectorize(math.erfc)(x.astype(np.float64))
    np.testing.assert_array_equal(np.isnan(got), np.isnan(x))
    ulps = np.abs(got - want) / np.spacing(want.astype(np.float32))
    assert not (ulps > 8 + np.minimum(np.abs(x), 11) ** 2).any()


@pytest.mark.parametrize("op", ["Tanh", "Erf"])
def test_saturation_is_exact(op):
    x = np.float32([11, 50, 1e10, np.inf])
    np.testing.assert_array_equal(run(op, np.concatenate([x, -x])), [1] * 4 + [-1] * 4)


@pytest.mark.parametrize(
    ("op", "reference"),
    [("Max", np.maximum), ("Min", np.minimum), ("Div", np.divide), ("Less", np.less), ("Equal", np.equal)],
)
def test_special_values_pairwise(op, reference):
    a, b = np.meshgrid(SPECIAL, SPECIAL)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(op, a, b), reference(a, b), strict=True)


def test_nan_survives_relu_and_reductions():
    x = np.ones((40, 40), np.float32)
    np.fill_diagonal(x, np.nan)  # In every lane, and in the tail.
    np.testing.assert_array_equal(run("Relu", x), x)
    assert np.isnan(run("ReduceMax", x[:1])).all()
    g = Graph()
    check(
        g,
        g.ReduceMax(g.input(x), [1]),
        g.ReduceMin("x0", [0]),
        want=lambda x: [x.max(1, keepdims=True), x.min(0, keepdims=True)],
    )


@pytest.mark.parametrize("shape", [None, ["n", 4], ["n", "m"]], ids=["fixed", "open", "both open"])
def test_a_very_long_sum_stays_accurate(rng, shape):
    g = Graph()
    x = g.input(rng.uniform(5, 6, (2**22, 4)).astype(np.float32), shape)

    def want(x):
        return [x.sum(axis, np.float64, keepdims=True).astype(np.float32) for axis in (0, None)]

    check(g, g.ReduceSum(x, [0]), g.ReduceSum(x), want=want, tolerance=1e-6)


@pytest.mark.parametrize("op", ["ReduceMean", "InstanceNormalization", "Softmax", "MatMul", "Conv"])
def test_sums_over_open_sizes(target, rng, op, request):
    """A plain f32 sum of these terms, which are all alike, is off by 1e-4 or more."""
    g, x = Graph(), (rng.integers(180, 220, (1, 4, 2**18)) / 255).astype(np.float32)
    name, exact = g.input(x, [1, 4, "n"]), x.astype(np.float64)
    mean, gram = exact.mean(2, keepdims=True), exact @ exact.mT
    y, want = {
        "ReduceMean": lambda: (g.ReduceMean(name, [2]), mean),
        "InstanceNormalization": lambda: (
            g.InstanceNormalization(name, np.ones(4, np.float32), np.ones(4, np.float32)),
            (exact - mean) / np.sqrt(exact.var(2, keepdims=True) + 1e-5) + 1,
        ),
        "Softmax": lambda: (g.Softmax(name), np.exp(exact) / np.exp(exact).sum(2, keepdims=True)),
        "MatMul": lambda: (g.MatMul(name, g.Transpose(name, perm=[0, 2, 1])), gram),
        "Conv": lambda: (
            g.Conv(g.Transpose(name, perm=[1, 2, 0]), g.Transpose(name, perm=[1, 2, 0])),
            gram.T,
        ),
    }[op]()
    got, want = compile_for(g.model(y), target).run(g.feeds), [want.astype(np.float32)]
    if target in GPUS and op == "Conv":
        assert_close(got, want, 1e-4)
        reason = "on a GPU a convolution does not cut its depth into runs, so it only beats a plain sum"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    assert_close(got, want, 1e-5)


def test_infinities_in_a_long_sum():
    g, x = Graph(), np.ones((3, 100_000), np.float32)
    x[0, 5], x[1, -5], x[1, 9] = np.inf, np.inf, -np.inf
    check(
        g,
        g.ReduceSum(g.input(x, [3, "n"]), [1], keepdims=0),
        want=lambda x: [np.float32([np.inf, np.nan, 1e5])],
    )


@pytest.mark.parametrize("scale", [3e38, np.inf, 0.0, 1e-42])
def test_a_scale_applies_to_the_sum_and_not_to_its_terms(scale):
    g = Graph()
    x, weights = g.input(np.ones((3, 2), np.float32)), np.float32([[2, 3e38, 1e-3], [-1.75, 3e38, 1e-3]])
    check(g, g.Mul(g.Add(g.MatMul(x, weights), np.float32([0, 1, 1])), scale), tolerance=1e-7)


@pytest.mark.parametrize("exponent", [0.0, 0.5, -1.0, 2.0, 3.0, 2.5])
def test_powers_of_special_values(exponent):
    g = Graph()
    got = ferrule.compile(g.model(g.Pow(g.input(SPECIAL), exponent)))(SPECIAL)
    with np.errstate(all="ignore"):
        want = np.power(SPECIAL.astype(np.float64), np.full(SPECIAL.shape, exponent)).astype(np.float32)
    np.testing.assert_allclose(got, want, rtol=3e-7)  # Two roundings, for the cube.


@pytest.mark.parametrize(
    ("dtype", "code"), [(np.float16, TensorProto.FLOAT16), (ml_dtypes.bfloat16, TensorProto.BFLOAT16)]
)
def test_half_conversions_are_exact(dtype, code):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        np.testing.assert_array_equal(run("Cast", halves, to=TensorProto.FLOAT), wide)
        ties = ((wide[:-1].astype(np.float64) + wide[1:]) / 2).astype(np.float32)
        x = np.concatenate(
            [SPECIAL, np.float32([65519, 65520]), wide, ties, np.nextafter(ties, np.float32(0))]
        )
        np.testing.assert_array_equal(
            run("Cast", x, to=code).astype(np.float32), x.astype(dtype).astype(np.float32)
        )


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint8, np.uint64])
def test_integer_arithmetic_at_the_limits(dtype):
    limits = np.iinfo(dtype)
    values = [v for v in (limits.min, limits.min + 1, -7, -1, 0, 1, 2, 7, limits.max) if v >= limits.min]
    a, b = np.meshgrid(np.array(values, dtype), np.array(values, dtype))
    with np.errstate(all="ignore"):
        for op, want in [
            ("Add", a + b),
            ("Sub", a - b),
            ("Mul", a * b),
            ("Max", np.maximum(a, b)),
            ("Less", a < b),
        ]:
            np.testing.assert_array_equal(run(op, a, b), want, strict=True)
        x, y = (ir.Var(name, ir.TensorType(a.shape, a.dtype)) for name in "xy")
        divisions = ir.Function([x, y], (ops.floormod(x, y), ops.rem(x, y), ops.div(x, y)))
        wanted = np.mod(a, b), np.fmod(a, b), (a - np.fmod(a, b)) // b
        for got, want in zip(ferrule.compile(divisions)(a, b), wanted, strict=True):
            np.testing.assert_array_equal(got[b != 0], want[b != 0])  # The rest must only not trap.


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_a_mean_of_integers_is_exact(rng, dtype):
    limits = np.iinfo(dtype)
    rows = rng.integers(limits.min, limits.max, (40, 3), dtype, endpoint=True)
    rows[:2] = [[limits.min], [limits.max]]
    x = ir.Var("x", ir.TensorType(("n", "m"), rows.dtype))
    got = ferrule.compile(ir.Function([x], ops.mean(x, 1)))(rows)
    assert got.tolist() == [int(Fraction(sum(row), 3)) for row in rows.tolist()]


def test_floor_division_of_special_values():
    numbers = np.concatenate([SPECIAL, np.float32([0.1, -0.1, 6, 1e8])])
    a, b = np.meshgrid(numbers, numbers)
    x, y = (ir.Var(name, ir.TensorType(a.shape, a.dtype)) for name in "xy")
    got = ferrule.compile(ir.Function([x, y], ops.floor_divide(x, y)))(a, b)
    with np.errstate(all="ignore"):
        want = a // b
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_arithmetic_on_positions_wraps_like_any_other():
    g, factor = Graph(), 6364136223846793005
    x = g.input(np.zeros(100, np.float32), ["n"])
    hashed = g.Mul(g.Range(0, g.Squeeze(g.Shape(x)), 1), factor)
    check(
        g,
        g.Less(hashed, 0),
        g.Mod(hashed, 7),
        want=lambda x: [np.arange(100) * factor < 0, np.arange(100) * factor % 7],
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 is slowed by subnormals")
@pytest.mark.parametrize("side", [1, 3])
@pytest.mark.parametrize("dead", [0, 1e-25, 1e-42])
def test_only_products_with_dead_weights_flush_subnormals(rng, dead, side):
    weights = normal(rng, 32, 32, side, side)
    weights[:, 5] *= np.float32(dead)
    g = Graph()
    x = g.input(normal(rng, 1, 32, 48, 48))
    source = g.model(g.Conv(x, weights), g.Add(x, x))
    model = ferrule.compile(source, threads=1)
    assert_close(model.run(g.feeds)[0], run_peer(source, g.feeds)[0], 1e-4)

    tiny = np.full((1, 32, 48, 48), 1e-39, np.float32)
    product, doubled = model.run({x: tiny})
    assert product.any() == (dead == 0)
    # Neither the next kernel nor the caller is left flushing.
    assert doubled.view(np.int32).min() == 2 * tiny.view(np.int32).min()
    assert (tiny + tiny).view(np.int32).all()
