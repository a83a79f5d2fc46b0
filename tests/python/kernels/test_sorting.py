"""Sorts and selections by each algorithm, against numpy's stable sort."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from devices import compile_for
from ferrule import ir, ops
from graphs import Graph, check
from orders import lines, order_of

DTYPES = ["bool", "int8", "uint16", "int32", "int64", "uint64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("target", "dtype"), [*(("cpu", d) for d in DTYPES), ("cpu/tiny", "float32")])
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
