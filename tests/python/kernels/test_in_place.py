"""A result that is a changed copy of its operand takes that operand's memory, where nothing can tell."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import ferrule
from graphs import Graph, check, normal
from programs import parse
from torch_checks import Function

FILL = """
fn @fill(%x: f32[n, 2], %i: i64[]) -> f32[n, 2] {
  return if lt(%i, 5) {
    @fill(scatter_nd(%x, reshape(%i, shape=[1]), add(take(%x, sub(%i, 1)), 1.0)), add(%i, 1))
  } else { %x }
}
"""


def filled(x):
    y = x.copy()
    y[1:5] = x[0] + np.arange(1, 5)[:, None]
    return y


def test_a_loop_changes_neither_its_input_nor_a_value_that_is_still_needed(build, rng):
    model = build(
        FILL + "fn @main(%x: f32[n, 2]) { %own = neg(%x) return @fill(%x, 1), @fill(%own, 1), %own }"
    )
    x = rng.integers(9, size=(7, 2)).astype(np.float32)
    before = x.copy()
    for got, want in zip(model(x), (filled(x), filled(-x), -x), strict=True):
        assert_array_equal(got, want)
    assert_array_equal(x, before)


def test_every_step_of_a_loop_works_in_the_donated_memory():
    model, x = (
        ferrule.compile(parse(FILL + "fn @main(%x: f32[n, 2]) { return @fill(%x, 1) }")),
        np.ones((7, 2), np.float32),
    )
    want, (y,) = filled(x), model.run({"x": x}, donate=["x"])
    assert np.shares_memory(x, y)
    assert_array_equal(y, want)


def test_a_constant_is_never_written_to(build):
    model = build("fn @main(%i: i64[1]) { return scatter_nd(f32[3]{1, 2, 3}, %i, f32[]{9}) }")
    assert [model([i]).tolist() for i in (0, 2)] == [[9, 2, 3], [1, 2, 9]]


def test_a_constant_with_one_element_is_copied_too(build):
    model = build('fn @main(%i: i64[1]) { return scatter_nd(f32[1]{7}, %i, f32[]{2}, combine="add") }')
    assert [model([0]).tolist() for _ in range(2)] == [[9], [9]]


def test_updates_that_are_the_tensor_itself(backend, rng):
    g = Graph()
    x = g.Neg(g.input(normal(rng, 3, 40)))
    check(g, g.ScatterND(x, g.input(np.int64([[2], [0], [1]])), x), target=backend)


def test_the_old_value_is_read_after_the_update(backend, rng):
    g = Graph()
    x = g.Neg(g.input(normal(rng, 3, 40)))
    first = g.ScatterND(x, np.int64([[1]]), g.input(normal(rng, 1, 40)))
    check(
        g, g.ScatterND(first, np.int64([[0]]), g.input(normal(rng, 1, 40))), g.Sub(first, x), target=backend
    )


def write_by_index(cache, new, at):
    return cache.index_copy(2, at, new)


def write_by_slice(cache, new, at):
    cache = cache.clone()
    cache[:, :, 5:6] = new
    return cache


def write_by_position(cache, new, at):
    cache = cache.clone()
    cache[:, :, 5] = new[:, :, 0]
    return cache


def cache_writers(write, cache, new, at):
    """Of two caches, which are donated in the opposite order."""
    if write != "TensorScatter":
        examples = tuple(torch.from_numpy(x.copy()) for x in (cache, cache, new, at))
        module = Function(lambda k, v, new, at: (write(k, new * 2, at), write(v, new * 3, at)))
        return lambda **options: ferrule.compile(module, example_inputs=examples, **options)
    g = Graph(opset=24)
    k, v, rows, place = map(g.input, (cache, cache, new, at))
    pairs = (k, cache.dtype.type(2)), (v, cache.dtype.type(3))
    model = g.model(*(g.TensorScatter(old, g.Mul(rows, factor), place) for old, factor in pairs))
    return lambda **options: ferrule.compile(model, **options)


@pytest.mark.parametrize(
    ("dtype", "executor"), [(np.float32, "graph"), (np.float16, "graph"), (np.float32, "vm")]
)
@pytest.mark.parametrize("write", ["TensorScatter", write_by_index, write_by_slice, write_by_position])
def test_a_donated_cache_is_updated_in_place(rng, write, dtype, executor):
    k, v, new, at = (
        *normal(rng, 2, 1, 3, 32, 8).astype(dtype),
        normal(rng, 1, 3, 1, 8).astype(dtype),
        np.int64([5]),
    )
    model = cache_writers(write, k, new, at)(executor=executor)
    names, want = [port.name for port in model.inputs], [k.copy(), v.copy()]
    want[0][:, :, 5:6], want[1][:, :, 5:6] = new * 2, new * 3
    assert_array_equal(model(k, v, new, at), want)
    results = model.run(dict(zip(names, (k, v, new, at), strict=True)), donate=[names[1], names[0]])
    assert list(map(np.shares_memory, results, (k, v))) == [True, True]
    assert_array_equal(results, want)


def test_one_array_that_is_given_twice_is_not_updated_in_place(rng):
    cache, new, at = normal(rng, 1, 3, 32, 8), normal(rng, 1, 3, 1, 8), np.int64([5])
    model, before = cache_writers("TensorScatter", cache, new, at)(), cache.copy()
    results = model.run({"x0": cache, "x1": cache, "x2": new, "x3": at}, donate=["x0"])
    assert_array_equal(cache, before)
    assert_array_equal([y[:, :, 5:6] for y in results], [new * 2, new * 3])
