"""The statistical operators and other composites, against numpy and PyTorch."""

import itertools

import numpy as np
import pytest
import torch

import ferrule
from ferrule import ir, ops
from graphs import assert_close, normal

EXECUTORS = ["graph", "vm", "debug"]
AXES = [None, (), (1,), (-1,), (2, 0), (0, 1, 2)]
ORACLES = {
    "sum": np.sum,
    "prod": np.prod,
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "variance": np.var,
    "std": np.std,
}


def compile_all(calls, dtype, executor, shape=("a", "b", "c")):
    x = ir.Var("x", ir.TensorType(shape, dtype))
    return ferrule.compile(ir.Function([x], tuple(call(x) for call in calls)), executor=executor)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("op", ORACLES)
def test_reductions(executor, op, rng):
    cases = list(itertools.product(AXES, [False, True]))
    model = compile_all([lambda x, c=case: getattr(ops, op)(x, *c) for case in cases], "float32", executor)
    for shape in ((1, 1, 1), (3, 5, 2), (2, 1, 19)):
        x = normal(rng, *shape) + 0.5
        if shape[0] == 2:
            x[0, 0, 7] = np.nan
        assert_close(model(x), [ORACLES[op](x, axis, keepdims=keepdims) for axis, keepdims in cases])


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float16, np.float64])
def test_the_dtype_stays(executor, dtype, rng):
    x = rng.integers(0 if dtype == np.uint16 else -9, 10, (3, 4, 2)).astype(dtype)
    model = compile_all(
        [lambda x, op=op: getattr(ops, op)(x, axis=1) for op in ORACLES], dtype, executor, x.shape
    )
    wide = x.astype(np.float64 if x.dtype.kind == "f" else np.int64)
    want = [oracle(wide, 1).astype(dtype) for oracle in ORACLES.values()]
    assert_close(model(x), want, 1e-3)  # One rounding to float16.


@pytest.mark.parametrize("executor", EXECUTORS)
def test_an_empty_axis(executor):
    x = np.zeros((2, 0, 3), np.float32)
    model = compile_all(
        [lambda x, op=op: op(x, 1) for op in (ops.sum, ops.prod, ops.mean)], "float32", executor
    )
    assert_close(model(x), [x.sum(1), x.prod(1), np.full((2, 3), np.nan, np.float32)])
    for op in (ops.max, ops.median):
        with pytest.raises(ValueError, match="axis 1 is empty"):
            compile_all([lambda x, op=op: op(x, 1)], "float32", executor)(x)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("keepdims", [False, True])
def test_median_takes_the_lower_middle(executor, keepdims, rng):
    axes = [0, -1, None, (0, 2)]
    model = compile_all([lambda x, a=axis: ops.median(x, a, keepdims) for axis in axes], "float32", executor)
    for shape in ((1, 1, 1), (4, 3, 6), (5, 2, 7)):
        x = normal(rng, *shape)
        if shape[0] == 5:
            x[1, 0, 2] = np.nan
        *along_one, whole, along_two = model(x)
        for axis, pair in zip(axes, along_one, strict=False):
            assert_close(pair, [t.numpy() for t in torch.from_numpy(x).median(axis, keepdims)])
        want = [np.quantile(x, 0.5, axis, method="lower", keepdims=keepdims) for axis in axes[2:]]
        assert_close([whole, along_two], want)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(
    ("op", "oracle", "identity"), [(ops.cumsum, np.cumsum, 0), (ops.cumprod, np.cumprod, 1)]
)
def test_scans(executor, op, oracle, identity, rng):
    calls = [op, lambda x: op(x, 1), lambda x: op(x, -1, "float64"), lambda x: op(x, 0, exclusive=True)]
    model = compile_all(calls, "int8", executor)
    for shape in ((1, 1, 1), (2, 0, 3), (3, 9, 5)):
        x = rng.integers(-100, 100, shape).astype(np.int8)
        shifted = np.concatenate([np.full_like(x[:1], identity), x[:-1]])
        want = [
            oracle(x, None, np.int8),
            oracle(x, 1, np.int8),
            oracle(x, -1, np.float64),
            oracle(shifted, 0, np.int8),
        ]
        assert_close(model(x), want)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_composites_and_pythons_operators(executor, rng):
    x = np.round(normal(rng, 2, 3, 4) * 2)
    x[0, 0, :3] = np.nan, -200, np.inf
    formulas = [
        lambda x: x > 1,
        lambda x: x >= 1,
        lambda x: ~(x < 0) & (x <= 2),
        lambda x: 1 - x * 0.5,
        lambda x: 2 / (x**2 + 1),
    ]
    model = compile_all(
        [*formulas, lambda x: ops.ne(x, 0), ops.relu, ops.sigmoid, ops.shape_of], "float32", executor
    )
    others = [x != 0, np.maximum(x, 0), torch.from_numpy(x).sigmoid().numpy(), np.int64(x.shape)]
    assert_close(model(x), [*(formula(x) for formula in formulas), *others])
