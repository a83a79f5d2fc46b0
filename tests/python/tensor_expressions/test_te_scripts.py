"""Kernels as Python functions. Python itself, running the same function on numpy arrays, is the oracle."""

import math

import numpy as np
import pytest

import ferrule
from devices import runnable
from ferrule import te
from graphs import assert_close, normal
from te_kernels import insertion_sort


def lowered(function, *arguments):
    """Arrays become placeholders whose first size is open."""
    rows = te.var("rows")
    given = [
        te.placeholder((rows, *x.shape[1:]), x.dtype) if isinstance(x, np.ndarray) else x for x in arguments
    ]
    results = function(*given)
    outputs = results if isinstance(results, tuple) else (results,)
    return te.lower(te.create_schedule(outputs), [*(x for x in given if isinstance(x, te.Tensor)), *outputs])


def check(function, target, *arguments):
    kernel = runnable(te.build(lowered(function, *arguments), target=target))
    got, want = kernel(*(x for x in arguments if isinstance(x, np.ndarray))), function(*arguments)
    assert_close(*((x if isinstance(x, tuple) else [x]) for x in (got, want)))


@te.script
def anchors(feature, sizes, ratios, step=-1):
    height, width = feature.shape[0], feature.shape[1]
    each = len(sizes) + len(ratios) - 1
    out = te.output_tensor((height * width * each, 2))
    stride = step if step > 0 else 1 / height
    for i in te.parallel(height):
        for j in range(width):
            for k in range(each):
                if k < len(sizes):
                    half = sizes[k] / 2
                else:
                    half = sizes[0] * math.sqrt(ratios[k - len(sizes) + 1]) / 2
                for side in te.unroll(2):
                    out[(i * width + j) * each + k, side] = (i + 0.5) * stride + (-half, half)[side]
    return out


@te.script
def statistics(x, limit):
    out, counts = te.output_tensor(5, "float64"), te.allocate(4, "int32")
    total = streak = longest = 0
    for i in range(4):
        counts[i] = 0
    for i in range(len(x)):
        total += x[i]
        counts[min(int(abs(x[i]) * 2), 3)] += 1
        streak = streak + 1 if i > 0 and -limit < x[i - 1] < x[i] else 0
        if not streak <= longest or i == 0:
            longest = streak
    out[0], out[1], out[2], out[3] = total, longest, counts[0], counts[-1]
    out[4] = 0
    for i in range(counts[1], 2 * counts[2] + 20, 3):
        out[4] += te.exp(-i / 10)
    return out


@te.script
def running_sum(x):
    out = te.output_tensor(x.shape)
    for i in te.parallel(x.shape[0]):
        out[i] = x[i] + (out[i - 1] if i > 0 else 0)
    return out


@te.script
def compacted(x):
    out, kept = te.output_tensor(1), 0
    for i in te.parallel(x.shape[0]):
        kept += x[i] > 0
        out[0] = kept
    return out


def test_scripts_compute_what_python_does(backend, rng):
    check(insertion_sort, backend, normal(rng, 150, 9))
    check(anchors, backend, normal(rng, 3, 4), (0.5, 0.25), (1, 2, 0.5))
    check(anchors, backend, normal(rng, 3, 4), (0.5,), (1, 3), 0.1)
    check(statistics, backend, rng.standard_normal(50), 0.7)
    check(running_sum, backend, normal(rng, 3000))
    check(compacted, backend, normal(rng, 3000))


def test_only_independent_iterations_run_in_parallel(rng):
    x = normal(rng, 5, 4)
    assert "parallel" in str(lowered(insertion_sort, x))
    assert "parallel" in str(lowered(anchors, x, (0.5, 0.25), (1, 2)))
    assert "parallel" not in str(lowered(running_sum, x[0]))
    assert "parallel" not in str(lowered(compacted, x[0]))


def test_a_script_takes_part_in_a_schedule(backend, rng):
    x = te.placeholder(te.var(), name="x")
    squares = te.compute(x.shape, lambda i: x[i] * x[i], "squares")
    totals = running_sum(squares)
    roots = te.compute(x.shape, lambda i: te.sqrt(totals[i]))
    s = te.create_schedule(roots)
    s[roots].vectorize(roots.op.axis[0])
    for refused in (
        s[squares].compute_inline,
        s[totals].compute_inline,
        lambda: s.cache_write(totals, "local"),
    ):
        with pytest.raises(ferrule.InvalidValueError, match="script"):
            refused()
    data = normal(rng, 37)
    assert_close([runnable(te.build(s, [x, roots], backend))(data)], [np.sqrt(np.cumsum(data * data))])


def test_a_write_out_of_range_fails_the_run(backend):
    @te.script
    def mark(places):
        out = te.output_tensor(4, "int32")
        for i in range(places.shape[0]):
            out[places[i]] = i
        return out

    kernel = runnable(te.build(lowered(mark, np.int64([0])), target=backend))
    assert kernel(np.int64([3, 1, 0, 2])).tolist() == [2, 1, 3, 0]
    with pytest.raises(ferrule.OutOfRangeError, match='stage "mark"'):
        kernel(np.int64([1, 2**40]))


def loops_while(x):
    while x[0] > 0:
        pass


def writes_its_input(x):
    x[0] = 1


def leaks_a_name(x):
    out = te.output_tensor(1)
    for i in range(x.shape[0]):
        last = x[i]
    out[0] = last


def returns_early(x):
    if x[0] > 0:
        return x
    return x


def returns_its_input(x):
    return x


def asserts_on_data(x):
    assert x[0] > 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (loops_while, r"cannot have `while x\[0\] > 0:` here"),
        (writes_its_input, "x is not from te.output_tensor"),
        (leaks_a_name, "set it before the loop"),
        (returns_early, "a return at its end"),
        (returns_its_input, "returns arrays from te.output_tensor"),
        (asserts_on_data, "known only when the kernel runs"),
    ],
)
def test_what_a_script_cannot_do_is_named_with_its_line(function, message):
    with pytest.raises(ferrule.Error, match=message) as caught:
        te.script(function)(te.placeholder(te.var()))
    assert "test_te_scripts.py, line " in str(caught.value)
