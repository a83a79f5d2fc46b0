"""Sorts, selections, scans and non-maximum suppression on GPUs.

A block sorts 1,024 elements and scans 1,792 at a time. For a tiny target those are 8 and 14.
"""

import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from devices import compile_for
from ferrule import ir, ops
from graphs import Graph, assert_close, check, launched_kernels
from orders import lines, order_of

NUMBERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
NUMBERS += ["float16", ml_dtypes.bfloat16, "float32", "float64"]


def compiled(body, target, *types):
    """The model, and the names of the GPU's own operators in it, in order."""
    params = [ir.Var(f"x{i}", ir.TensorType(*given)) for i, given in enumerate(types)]
    function = ir.Function(params, body(*params))
    text = str(ir.optimize(ir.Module({"main": function}), "main", target))
    return compile_for(function, target), re.findall(r"\bgpu\.(\w+)\(", text)


def first(x, count, descending):
    return ops.slice(ops.argsort(x, 1, descending), [0, 0], [4, count], [1, 1])


def sort_stages(merges):
    return ["sort_runs"] + ["merge_runs"] * merges


@pytest.mark.parametrize("dtype", NUMBERS)
def test_sorts_and_scans_of_each_dtype(gpu, rng, dtype):
    dtype = np.dtype(dtype)
    x, terms = lines(rng, dtype, 40), rng.integers(0, 7, (4, 40)).astype(dtype)
    model, stages = compiled(
        lambda p, q: ir.Tuple([ops.argsort(p, 1), ops.cumsum(q, 1)]), f"{gpu}/tiny", *[(x.shape, dtype)] * 2
    )
    assert sorted(stages) == ["merge_runs", "scan_parts", "sort_runs", "total_parts"]
    assert_close(model(x, terms), [order_of(x, False), terms.cumsum(1, dtype)], 0)


@pytest.mark.parametrize(
    ("length", "count", "merges"),
    [
        (1, 1, 0),
        (5, 5, 0),
        (300, 7, 0),
        (1024, 1024, 0),
        (1025, 1025, 1),
        (8400, 300, 1),
        (16384, 2, 1),
        (16385, 1500, 2),
        (131072, 50, 2),
    ],
)
def test_the_top_of_a_fixed_length(gpu, rng, length, count, merges):
    x = lines(rng, np.dtype("float32"), length)
    model, stages = compiled(lambda t: first(t, count, True), gpu, (x.shape, x.dtype))
    assert stages == sort_stages(merges)
    assert_array_equal(model(x), order_of(x, True)[:, :count])


@pytest.mark.parametrize(
    ("size", "dtype", "descending", "lengths"),
    [
        ("", "float32", False, [0, 1, 2, 3, 512, 513, 1024, 1025, 8192, 8193]),
        ("/tiny", "float64", True, [8, 9, 64, 65, 512, 513, 4096, 4097, 32768, 32769]),
        ("", "bool", False, [0, 1, 1792, 1793, 9000]),
        ("/tiny", "bool", True, [14, 15, 9000]),
    ],
)
def test_any_number_of_the_first_of_any_length(gpu, rng, size, dtype, descending, lengths):
    n, k = ir.size("n"), ir.size("k")
    model, stages = compiled(lambda x, _: first(x, k, descending), gpu + size, ([4, n], dtype), ([k], "bool"))
    assert stages == (["total_parts", "scan_parts", "partition"] if dtype == "bool" else sort_stages(5))
    for length in lengths:
        x = lines(rng, np.dtype(dtype), length)
        want = order_of(x, descending)
        for count in {min(length, wanted) for wanted in (0, 1, 11, length)}:
            assert_array_equal(model(x, np.zeros(count, bool)), want[:, :count])


def test_the_last_merge_takes_any_number_of_runs(gpu, rng):
    model, stages = compiled(lambda x: ops.argsort(x, 0), f"{gpu}/tiny", (["n"], "int32"))
    assert stages == sort_stages(5)
    x = rng.integers(1000, size=10 * 32768 + 1, dtype=np.int32)
    assert_array_equal(model(x), x.argsort(kind="stable"))


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_short_lines_share_a_block(gpu, rng, dtype):
    x = (rng.integers(3, size=(301, 5, 3)) * np.finfo(np.float32).smallest_subnormal).astype(dtype)
    model, stages = compiled(lambda t: ops.argsort(t, 1), gpu, (["n", 5, 3], dtype))
    assert stages == sort_stages(0)
    assert_array_equal(model(x), x.argsort(1, kind="stable"))


def test_nonzero_is_a_scan(gpu, rng):
    g = Graph()
    y = g.NonZero(g.input(rng.random((70, 90)) < 0.3))
    assert "gpu.partition" in "".join(launched_kernels(g.model(y), gpu))
    check(g, y, target=gpu, feeds=[{"x0": np.full((70, 90), flag)} for flag in (False, True)])


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        ((2, 127), []),
        ((2, 128), ["scan_parts"]),
        ((2, 3584), ["scan_parts"]),
        ((2, 3585, 3), ["total_parts", "scan_parts"]),
        ((512, 3585), ["total_parts", "scan_parts"]),
        ((513, 3585), ["scan_parts"]),
    ],
)
def test_a_scan_of_a_fixed_length(gpu, rng, shape, wanted):
    x = rng.integers(-9, 10, shape).astype(np.float32)
    model, stages = compiled(lambda t: ops.cumsum(t, 1), gpu, (shape, x.dtype))
    assert stages == wanted
    assert_array_equal(model(x), x.cumsum(1))


@pytest.mark.parametrize(
    ("combine", "peer"), [("add", np.add), ("mul", np.multiply), ("min", np.minimum), ("max", np.maximum)]
)
def test_a_scan_of_any_length(gpu, rng, combine, peer):
    model, stages = compiled(
        lambda t: ops.scan(t, combine=combine, axis=0), f"{gpu}/tiny", (["n"], "float32")
    )
    assert stages == ["total_parts", "scan_parts"]
    for length in (0, 1, 14, 15, 14 * 1024, 14 * 1024 + 1):
        x = rng.choice(np.float32([-1, 1]), length)
        x = x.cumsum() if combine in ("min", "max") else x
        x[length * 7 // 8 :][1:2] = np.nan
        assert_array_equal(model(x), peer.accumulate(x))


def boxes_and_scores(rng, count, lists=3):
    """The corners are whole, and many scores are equal."""
    corners = rng.integers(60, size=(2, count, 2))
    boxes = np.concatenate([corners, corners + rng.integers(-20, 20, corners.shape)], 2)
    return boxes.astype(np.float32), rng.integers(-50, 200, (2, lists, count)).astype(np.float32)


def test_suppression_of_any_number_of_boxes(gpu, rng):
    g, (boxes, scores) = Graph(), boxes_and_scores(rng, 1300)
    given = g.input(boxes, [2, "n", 4]), g.input(scores, [2, 3, "n"]), g.input(np.int64([40]))
    y = g.NonMaxSuppression(*given, np.float32([0.31]), np.float32([20]))
    assert "gpu.nms" in "".join(launched_kernels(g.model(y), gpu))
    feeds = [
        dict(zip(given, (*boxes_and_scores(rng, count), np.int64([most])), strict=True))
        for count, most in [(1, 5), (30, 0), (70, 1000), (512, 9), (513, 9)]
    ]
    check(g, y, target=gpu, feeds=feeds)


@pytest.mark.parametrize(("dtype", "count"), [("float32", 20), ("float64", 100)])
def test_soft_suppression_agrees_with_the_cpu(gpu, rng, dtype, count):
    boxes = (boxes_and_scores(rng, count)[0] / 2 + [0, 0, 15, 15]).astype(dtype)
    scores = rng.uniform(-1, 1, (2, count)).astype(dtype)
    scores[0, 3] = np.nan
    given = boxes, scores, np.int64([count * 3 // 4]), np.array([0.5, -0.8, 0.7], dtype)
    (model, stages), (peer, _) = (
        compiled(ops.nms, target, *[(x.shape, x.dtype) for x in given]) for target in (gpu, "cpu")
    )
    assert stages == ["nms"]
    assert_close([model(*given)], [peer(*given)])


def test_constants_are_folded_on_the_host(gpu, rng):
    g, (boxes, scores) = Graph(), boxes_and_scores(rng, 600, lists=1)
    x = rng.integers(100, size=5000).astype(np.float32)
    results = [
        *g.TopK(x, [70], outputs=2),
        g.CumSum(x, 0),
        g.NonMaxSuppression(boxes, scores, [9], [np.float32(0.31)]),
    ]
    kernels = "".join(launched_kernels(g.model(*results), gpu))
    assert "gpu.nms" not in kernels
    check(g, *results, target=gpu)


def test_a_line_too_long_to_number_is_refused(gpu):
    with pytest.raises(ferrule.InvalidValueError, match="a GPU cannot sort 2147483648 elements"):
        compiled(lambda t: ops.argsort(t, 0), gpu, ([2**31], "float32"))


def test_bools_after_a_bad_index_are_sorted_within_bounds(gpu):
    model, stages = compiled(
        lambda p, i: ops.argsort(ops.take(p, i) > 0, 0), f"{gpu}/tiny", ((9,), "float32"), ((500,), "int64")
    )
    assert "partition" in stages
    with pytest.raises(ferrule.Error, match="out of range"):
        model(np.ones(9, np.float32), np.arange(500))
