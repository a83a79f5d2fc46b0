"""What is particular to GPUs: their own math functions, long reductions, and indices."""

import numpy as np
import pytest
import torch

import ferrule
from devices import VALIDATION_LOG, compile_for, why_missing
from ferrule import ir, ops, te
from graphs import Graph, assert_close, check, function, normal, whole_numbers


def test_vulkan_runs_under_the_validation_layer():
    assert why_missing("vulkan") is None
    assert VALIDATION_LOG.exists()


def test_softmax_shuffles_within_warps():
    model = ferrule.compile(
        function(lambda x: ops.softmax(x, axis=1), np.zeros((64, 128), np.float32)), target="cuda"
    )
    (ptx,) = model._executor.device_code()
    assert b"shfl.sync" in ptx
    assert b"bar.sync" not in ptx


def exactly(name):
    return lambda *x: getattr(torch, name)(*map(torch.tensor, x)).numpy()


UNARY = "exp log tanh erf erfc lgamma sin cos tan asin acos atan sinh cosh asinh acosh atanh log1p expm1"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*UNARY.split(), "atan2", "pow", "rem"])
def test_functions_are_within_their_bounds(gpu, rng, name, dtype):
    limits = np.finfo(dtype)
    special = np.array(
        [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 3, 0.5, -2.5, limits.max, -limits.max], dtype
    )

    def sample():
        signs, exponents = rng.choice([-1, 1], 6000), rng.uniform(limits.minexp + 2, limits.maxexp - 1, 6000)
        return np.concatenate(
            [signs * 2**exponents, rng.uniform(-1, 1, 3000), rng.uniform(-30, 30, 6000)]
        ).astype(dtype)

    x = [np.concatenate([special, sample()])]
    if name in ("atan2", "pow", "rem"):
        x = [np.concatenate([side.ravel(), sample()]) for side in np.meshgrid(special, special)]
    got = compile_for(function(getattr(ops, name), *x), gpu)(*x)
    with np.errstate(all="ignore"):
        wide = [t.astype(np.float64) for t in x]
        want = (getattr(np, {"rem": "fmod"}.get(name, name), None) or exactly(name))(*wide)
        rounded = want.astype(dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite])
        # The bounds of docs/gpus.md. A driver may flush results below the normal numbers to zero.
        ulps = {
            "rem": 0,
            "erfc": 100 + wide[0] ** 2,
            "pow": 64 + 2 * np.abs(np.log(np.abs(want))),
            "lgamma": 64,
        }.get(name, 8)
        scale = np.maximum(np.abs(rounded), 1) if name == "lgamma" else np.abs(rounded)
        allowed = np.nan_to_num(ulps * np.spacing(scale)) + limits.tiny
        assert not (np.abs(got - want) > allowed)[finite].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_exact_at_every_magnitude(gpu, rng, dtype):
    wholes = np.floor(2 ** rng.uniform(-1, 62, 2000))
    x = (wholes[:, None] + [0, 0.3, 0.5, 0.7]).ravel().astype(dtype)
    x = np.concatenate([x, np.nextafter(x[x > 0], 0), np.array([1e-30, np.finfo(dtype).max, np.inf], dtype)])
    x = np.concatenate([x, -x])
    names = ["round", "floor", "ceil", "trunc"]
    model = compile_for(function(lambda t: ir.Tuple([getattr(ops, name)(t) for name in names]), x), gpu)
    for name, got in zip(names, model(x), strict=True):
        want = getattr(np, name)(x)
        np.testing.assert_array_equal([got, np.signbit(got)], [want, np.signbit(want)], name)


def test_doubles_convert_and_divide_exactly_at_every_magnitude(gpu, rng):
    x, y = rng.choice([-1, 1], (2, 5000)) * 2 ** rng.uniform(-5, [[62], [20]], (2, 5000))
    n = x.astype(np.int64) | 1

    def results(a, b, i, library, cast):
        wide = cast(a, np.int64), cast(library.abs(a) * 2, np.uint64), cast(cast(i, np.uint64), np.float64)
        return [
            *wide,
            cast(a, np.float32),
            cast(i, np.float64),
            library.mod(a, b),
            library.floor_divide(a, b),
        ]

    model = compile_for(function(lambda *t: ir.Tuple(results(*t, ops, ops.cast)), x, y, n), gpu)
    for got, want in zip(model(x, y, n), results(x, y, n, np, np.ndarray.astype), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_loop_that_the_software_driver_would_cut_short_is_an_error():
    x = te.placeholder(te.var())
    k = te.reduce_axis(x.shape[0])
    total = te.compute((), lambda: te.sum(x[k], axis=k))
    kernel, ones = te.build(te.create_schedule(total), [x, total], "vulkan"), np.ones(100_000, np.float32)
    assert kernel(ones[:60_000]) == 60_000
    if "llvmpipe" not in ferrule.device_name("vulkan"):
        assert kernel(ones) == 100_000
        return
    with pytest.raises(ferrule.UnsupportedError, match="65,535 loops"):
        kernel(ones)


def test_scans_and_sorts_of_any_length(gpu, rng):
    def both(t):
        return ir.Tuple([ops.cumsum(t, 1), ops.argsort(t, axis=1), ops.argsort(t, axis=1, descending=True)])

    model = compile_for(function(both, normal(rng, 1), shapes=[(2, "n", 3)]), gpu)
    for length in (1, 127, 1000):
        x = whole_numbers(rng, np.float32, 2, length, 3)
        x[0, length // 2, 0] = np.nan
        falling = torch.argsort(torch.tensor(x), dim=1, descending=True, stable=True)
        assert_close(model(x), [x.cumsum(1), x.argsort(1, kind="stable"), falling], 0)


def test_more_elements_than_one_grid_has_threads(gpu):
    x = np.arange(9_000_001, dtype=np.int32)
    assert_close([compile_for(function(ops.neg, x, shapes=[("n",)]), gpu)(x)], [-x])


def test_scatter_sort_and_scan(gpu, rng):
    g = Graph()
    x = g.input(normal(rng, 300, 3), ["n", 3])
    places = g.input(rng.integers(-300, 300, (500, 1)), ["m", 1])
    scattered = g.ScatterND(x, places, g.input(normal(rng, 500, 3), ["m", 3]), reduction="add")
    check(g, scattered, *g.TopK(x, [5], axis=0, outputs=2), g.CumSum(x, 0), target=gpu)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_indices_count_from_the_end(gpu, dtype):
    indices, table = np.arange(-5, 5, dtype=dtype), np.arange(5) * 3
    assert_close(
        [compile_for(function(lambda i: ops.take(table, i), indices), gpu)(indices)], [table[indices]]
    )


@pytest.mark.parametrize("narrow", [np.int8, np.uint8, np.int16, np.int32, np.uint32])
def test_widened_integers_compare_with_constants(gpu, narrow):
    x = np.array([np.iinfo(narrow).min, 0, 4, 5, 6, np.iinfo(narrow).max], narrow)
    cases = [(wide, limit) for wide in (np.int32, np.int64, np.uint64) for limit in (0, 5, 2**31 - 1)]

    def compare(t, widen):
        return [test for wide, n in cases for test in (widen(t, wide) < n, widen(t, wide) >= n)]

    model = compile_for(function(lambda t: ir.Tuple(compare(t, ops.cast)), x), gpu)
    assert_close(model(x), compare(x, np.ndarray.astype))


def test_a_bad_index_names_its_node_and_spoils_no_later_run(gpu, rng):
    g, table = Graph(), normal(rng, 5, 200)
    model = compile_for(g.model(g.Softmax(g.Gather(table, g.input(np.int64([0, 1])), name="lookup"))), gpu)
    with pytest.raises(ferrule.OutOfRangeError, match="lookup"):
        model(np.int64([1, 2**40]))
    assert_close([model(np.int64([4, -5]))], [torch.softmax(torch.tensor(table[[4, 0]]), 1).numpy()])
