"""Matmuls and convolutions with too few rows, columns or channels for a register tile."""

import re

import numpy as np
import pytest
import torch

from graphs import Graph, check, generators_met, launched_kernels

DTYPES = [np.float16, np.float32, np.float64, np.int32]


def whole_numbers(rng, dtype, *shape):
    return rng.integers(-3, 4, shape).astype(dtype)


def convolved(w, **options):
    return lambda x: [
        torch.conv2d(*(torch.from_numpy(a).double() for a in (x, w)), **options).numpy().astype(x.dtype)
    ]


@pytest.mark.parametrize(("rows", "depth"), [(2, 128), (3, 131), (5, 270), (8, 1001)])
def test_a_few_long_rows_share_each_load_of_fed_weights(target, rng, rows, depth):
    g = Graph()
    x, w = whole_numbers(rng, np.float32, rows, depth), whole_numbers(rng, np.float32, 301, depth)
    y = g.Gemm(g.input(x), g.input(w, ["n", depth]), transB=1)
    assert "row_dots" in launched_kernels(g.model(y))[0]
    feeds = [{"x0": x, "x1": w[:n]} for n in (0, 1, 6)]
    check(g, y, target=target, want=lambda x, w: [x @ w.T], feeds=feeds, tolerance=0)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 131, 1024), (3, 70, 5003), (4, 3, 1100)])
def test_a_few_rows_add_up_the_long_rows_of_a_fed_matrix(target, rng, rows, depth, columns):
    g = Graph()
    y = g.MatMul(
        *(g.input(whole_numbers(rng, np.float32, *shape)) for shape in ((rows, depth), (depth, columns)))
    )
    assert "row_sums" in launched_kernels(g.model(y))[0]
    check(g, y, target=target, want=lambda x, w: [x @ w], tolerance=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [(2,), (2, 4), (9,)])
def test_a_few_rows_meet_fed_weights_with_no_packing(rng, rows, dtype):
    g = Graph()
    x, weights = (g.input(whole_numbers(rng, dtype, *shape)) for shape in ((*rows, 131), (45, 131)))
    y = g.MatMul(x, g.Transpose(weights))
    assert any("_matmul" in text for text in launched_kernels(g.model(y))) == (rows == (9,))
    check(g, y, want=lambda x, weights: [x @ weights.T])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [(2,), (2, 2), (5,)])
def test_a_few_rows_weigh_the_rows_of_a_fed_matrix(rng, rows, dtype):
    g = Graph()
    y = g.MatMul(*(g.input(whole_numbers(rng, dtype, *shape)) for shape in ((*rows, 531), (531, 145))))
    assert any("_matmul" in text for text in launched_kernels(g.model(y))) == (rows == (5,))
    check(g, y, want=lambda x, matrix: [x @ matrix])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("depth", "columns"), [(3, 3), (4, 2), (77, 1), (131, 4)])
def test_a_few_columns_need_no_packing(rng, depth, columns, dtype):
    g, w = Graph(), whole_numbers(rng, dtype, depth, columns)
    y = g.MatMul(g.input(whole_numbers(rng, dtype, 2, 301, depth)), w)
    assert not any("packed_matmul" in text for text in launched_kernels(g.model(y)))
    check(g, y, want=lambda x: [x @ w])


@pytest.mark.parametrize("dtype", DTYPES[:3])
@pytest.mark.parametrize(("channels", "filters"), [(1, 2), (2, 1), (2, 2), (4, 4), (3, 4), (8, 8)])
def test_small_groups_share_a_vector(target, rng, channels, filters, dtype):
    g, w = Graph(), whole_numbers(rng, dtype, 7 * filters, channels, 3, 3)
    x = g.input(whole_numbers(rng, dtype, 2, 7 * channels, 9, 21), ["n", 7 * channels, "h", "w"])
    y = g.Conv(x, w, group=7, pads=[1] * 4, strides=[1, 2])
    lanes = 8 if dtype == np.float64 else 16
    assert ("depthwise" in dict(generators_met(g.model(y), "x86-64-v4"))) == (filters < lanes)
    feeds = [{x: whole_numbers(rng, dtype, 1, 7 * channels, 1, 2)}]
    check(g, y, target=target, want=convolved(w, padding=1, groups=7, stride=(1, 2)), feeds=feeds)


@pytest.mark.parametrize("dtype", DTYPES[:3])
@pytest.mark.parametrize("filters", [1, 2])
def test_a_few_filters_become_a_column_for_each_tap(target, rng, filters, dtype):
    g, w = Graph(), whole_numbers(rng, dtype, filters, 9, 3, 2)
    x = g.input(whole_numbers(rng, dtype, 2, 9, 20, 37), ["n", 9, "h", "w"])
    y = g.Conv(x, w, pads=[2, 1] * 2, dilations=[2, 1])
    assert f"columns=[{6 * filters}]" in "".join(launched_kernels(g.model(y), "x86-64-v4"))
    feeds = [{x: whole_numbers(rng, dtype, 1, 9, 1, 1)}]
    check(g, y, target=target, want=convolved(w, padding=(2, 1), dilation=(2, 1)), feeds=feeds)


@pytest.mark.parametrize("dtype", DTYPES[1:3])
@pytest.mark.parametrize("filters", [1, 3])
def test_a_few_pointwise_filters_read_the_planes_where_they_lie(target, rng, filters, dtype):
    g, w = Graph(), whole_numbers(rng, dtype, filters, 9, 1, 1)
    y = g.Conv(g.input(whole_numbers(rng, dtype, 2, 9, 20, 37)), w)
    assert not any("packed_" in text for text in launched_kernels(g.model(y)))
    check(g, y, target=target, want=convolved(w))


@pytest.mark.parametrize("dtype", DTYPES[:3])
@pytest.mark.parametrize("shape", [None, ["n", 9, 20, "w"]])
def test_those_filters_share_each_load(rng, monkeypatch, capfd, shape, dtype):
    monkeypatch.setenv("FERRULE_DUMP", "loops")
    g, w = Graph(), whole_numbers(rng, dtype, 3, 9, 1, 1)
    y = g.Conv(g.input(whole_numbers(rng, dtype, 2, 9, 20, 37), shape), w)
    check(g, y, want=convolved(w))
    assert re.search(r"0 \.\. 9 \{\n( +total\S* = .*\n){3} +\}", capfd.readouterr().err)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("image", "window", "options"),
    [
        ((1, 5500), (10,), {"strides": [5]}),
        ((2, 70, 67), (2, 3), {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2]}),
    ],
)
def test_many_planes_from_a_few_terms_are_never_turned(target, rng, image, window, options, dtype):
    g, w = Graph(), whole_numbers(rng, np.float32, 100, image[0], *window)
    x, bias = whole_numbers(rng, dtype, 2, *image), whole_numbers(rng, dtype, 100)
    y = g.Relu(g.Conv(g.input(x, ["n", *image]), w.astype(dtype), bias, **options))
    *_, last = launched_kernels(g.model(y))
    assert "packed_matmul" in last
    assert "transpose" not in last
    check(g, y, target=target, tolerance=0)


@pytest.mark.parametrize(
    ("columns", "kind"), [(5, "f32x4"), (12, "f32x4"), (24, "f32x2"), (39, "f32x2"), (48, "f32")]
)
@pytest.mark.parametrize("depth", [64, 2600])
def test_narrow_products_fill_their_vectors_with_several_terms(target, rng, columns, kind, depth):
    g, w = Graph(), whole_numbers(rng, np.float32, depth, columns)
    y = g.MatMul(g.input(whole_numbers(rng, np.float32, 37, depth), ["n", depth]), w)
    assert generators_met(g.model(y), "x86-64-v4") == [("matmul", kind)]
    feeds = [{"x0": whole_numbers(rng, np.float32, rows, depth)} for rows in (0, 1, 6)]
    check(g, y, target=target, want=lambda x: [x @ w], feeds=feeds, tolerance=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize("is_open", [False, True])
def test_a_given_matrix_is_packed_by_the_kernel_that_uses_it(target, rng, dtype, is_turned, is_open):
    def operands(rows, depth, columns):
        matrix = (columns, depth) if is_turned else (depth, columns)
        return whole_numbers(rng, dtype, 2, rows, depth), whole_numbers(rng, dtype, *matrix)

    g, (x, w) = Graph(), operands(19, 1111, 101)
    shapes = [[2, "m", "k"], ["n", "k"] if is_turned else ["k", "n"]] if is_open else [None, None]
    a, b = g.input(x, shapes[0]), g.input(w, shapes[1])
    y = g.Relu(g.MatMul(a, g.Transpose(b) if is_turned else b))
    assert [name for name, _ in generators_met(g.model(y))] == ["packing_matmul"]
    sizes = [(1, 1, 1), (9, 0, 5), (0, 7, 3), (300, 48, 96)] if is_open else []
    feeds = [dict(zip((a, b), operands(*size), strict=True)) for size in sizes]

    def want(p, q):
        return [np.maximum(p @ (q.T if is_turned else q), 0)]

    check(g, y, target=target, want=want, feeds=feeds, tolerance=0)
