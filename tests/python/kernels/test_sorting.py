"""Sorts and selections by each algorithm, against numpy's stable sort."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from devices import compile_for
from ferrule import ir, ops
from graphs import Graph, check

DTYPES = ["bool", "int8", "uint16", "int32", "int64", "uint64", "float16", "bfloat16", "float32", "float64"]


def lines(rng, dtype, length):
    """Random, rising, falling and constant ones, with many ties and the dtype's extremes."""
    if dtype.kind == "b":
        pool = np.array([False, True])
    elif dtype.kind in "iu":
        limits = np.iinfo(dtype)
        pool = np.append(
            rng.integers(limits.min, limits.max, length // 2, dtype), dtype.type([limits.min, limits.max])
        )
    else:
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, ml_dtypes.finfo(dtype).smallest_normal]
        pool = np.append(rng.standard_normal(length // 2), special).astype(dtype)
    line = rng.choice(pool, length)
    rising = line[order_of(line[None], False)[0]]
    return np.stack([line, rising, rising[::-1], np.full_like(line, pool[-1])])


def order_of(x, descending):
    ranks = np.unique(x if x.dtype.kind in "biu" else x.astype(np.float64), return_inverse=True)[1]
    return np.argsort(-ranks if descending else ranks, 1, kind="stable")


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("target", "dtype"), [*(("cpu", d) for d in DTYPES), ("cpu/tiny", "float32"), ("vulkan", "float32")]
)
def test_any_number_of_the_first(rng, target, dtype, descending):
    dtype, n, k = np.dtype(dtype), ir.size("n"), ir.size("k")
    x, wanted = ir.Var("x", ir.TensorType([4, n], dtype)), ir.Var("wanted", ir.TensorType([k], "bool"))
    function = ir.Function([x, wanted], ops.slice(ops.argsort(x, 1, descending), [0, 0], [4, k], [1, 1]))
    assert "order.first" in str(ir.optimize(ir.Module({"main": function}), "main", target))
    model = compile_for(function, target)
    for length, count in [
        (0, 0),
        (1, 1),
        (9, 0),
        (32, 32),
        (33, 33),
        (3001, 1),
        (3001, 32),
        (3001, 33),
        (3001, 1244),
        (3001, 3001),
    ]:
        given = lines(rng, dtype, length)
        assert_array_equal(model(given, np.zeros(count, bool)), order_of(given, descending)[:, :count])


@pytest.mark.parametrize("count", [1, 5, 40, 900, 2000])
def test_the_top_of_an_outer_axis_of_fixed_size(rng, count):
    g = Graph()
    check(
        g, *g.TopK(g.input(rng.integers(500, size=(2000, 3)).astype(np.float32)), [count], axis=0, outputs=2)
    )
