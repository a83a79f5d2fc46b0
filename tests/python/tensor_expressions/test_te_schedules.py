"""Tensor expressions, and each schedule primitive."""

import concurrent.futures
import threading

import ml_dtypes
import numpy as np
import pytest

import ferrule
from devices import runnable
from ferrule import te
from graphs import assert_close, normal


def build(schedule, args, target="cpu"):
    return runnable(te.build(schedule, args, target))


def matmul(m, k, n, dtype="float32"):
    a, b, r = te.placeholder((m, k), dtype, "A"), te.placeholder((k, n), dtype, "B"), te.reduce_axis(k, "k")
    return a, b, te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), "C")


def blur(n):
    x = te.placeholder(n + 2, name="x")
    squares = te.compute(n + 2, lambda i: x[i] * x[i], "squares")
    return x, squares, te.compute(n, lambda i: squares[i] + squares[i + 1] + squares[i + 2], "y")


argmax = te.comm_reducer(
    lambda x, y: (te.select(x[1] >= y[1], x[0], y[0]), te.select(x[1] >= y[1], x[1], y[1])),
    lambda index, value: (te.const(-1, index), te.min_value(value)),
    "argmax",
)


# ---- Expressions ----


def test_one_build_serves_every_size(backend, rng):
    a, b, c = matmul(te.var("m"), te.var("k"), te.var("n"))
    kernel = build(te.create_schedule(c), [a, b, c], backend)
    for m, k, n in [(1, 1, 1), (5, 0, 3), (0, 4, 2), (17, 9, 33)]:
        x, y, out = normal(rng, m, k), normal(rng, k, n), np.full((m, n), np.nan, np.float32)
        assert kernel(x, y, out) is None
        assert_close([out, kernel(x, y)], [x @ y] * 2)


@pytest.mark.parametrize(
    "dtype", [np.int8, np.uint16, np.int32, np.int64, np.float16, np.float32, np.float64]
)
def test_operators_follow_numpy(backend, rng, dtype):
    def formulas(a, b):
        return a + b * 3, a // b, a % b, a / b, abs(a - 9), a**2, (a < b) | (a == 7), ~(a >= 2) & (b != 1)

    x, y = (te.placeholder(40, dtype) for _ in range(2))
    outputs = te.compute(40, lambda i: formulas(x[i], y[i]))
    a, b = rng.integers(-11, 12, 40).astype(dtype), rng.choice([-3, -1, 1, 2, 5], 40).astype(dtype)
    want = list(formulas(a, b))
    if np.dtype(dtype).kind != "f":
        want[3] = want[3].astype(np.float32)
    assert_close(build(te.create_schedule(outputs), [x, y, *outputs], backend)(a, b), want, 1e-6)


def test_numbers_and_indices_take_their_neighbours_dtype():
    i, small = te.reduce_axis(5), te.placeholder(5, "int8")[0]
    half, brain = te.placeholder((), "float16")[()], te.placeholder((), ml_dtypes.bfloat16)()
    found = [
        small + 1,
        small * 0.5,
        small + i,
        half * i,
        2.0 - half,
        half + brain,
        i / 2,
        np.float64(1) + half,
    ]
    assert [e.dtype.name for e in found] == [
        "int8",
        "float32",
        "int32",
        "float16",
        "float16",
        "float32",
        "float32",
        "float64",
    ]
    with pytest.raises(ferrule.InvalidValueError, match="300 is out of range for int8"):
        small + 300


def test_padding_and_where_read_nothing_out_of_range(backend, rng):
    n = te.var()
    x, k = te.placeholder(n, name="x"), te.reduce_axis((-2, 3))
    padded = te.compute(n + 2, lambda i: te.if_then_else(te.all(i >= 1, i <= n), x[i - 1], -1))
    window = te.compute(n, lambda i: te.max(x[i + k], axis=k, where=(i + k >= 0) & (i + k < n)))
    schedule, data = te.create_schedule([padded, window]), normal(rng, 9)
    assert "checked" not in str(te.lower(schedule, [x, padded, window]))
    want = [
        np.pad(data, 1, constant_values=-1),
        np.float32([data[max(i - 2, 0) : i + 3].max() for i in range(9)]),
    ]
    assert_close(build(schedule, [x, padded, window], backend)(data), want, 0)


def test_an_index_out_of_range_fails_the_run(backend):
    table, where = te.placeholder(te.var(), name="table"), te.placeholder(3, "int32", "where")
    found = te.compute(3, lambda i: table[where[i]] + table[-1], "found")
    kernel = build(te.create_schedule(found), [table, where, found], backend)
    assert kernel(np.float32([1, 2, 4]), np.int32([2, 0, 1])).tolist() == [8, 5, 6]
    for length, index in [(3, 3), (3, -1), (3, 2**31 - 1), (0, 0)]:
        with pytest.raises(ferrule.OutOfRangeError, match='stage "found"'):
            kernel(np.ones(length, np.float32), np.int32([0, index, 0]))


def test_sizes_that_would_divide_by_zero_or_overflow(backend):
    n, x = te.var(), te.placeholder(te.var())
    square = te.compute((n, n), lambda i, j: x[(i + j) % x.shape[0]])
    found = te.compute(
        2, lambda i: square[x[i % x.shape[0]].astype("int64"), x[i // 2 % x.shape[0]].astype("int64")]
    )
    s = te.create_schedule(found)
    s[square].compute_at(s[found], found.op.axis[0])
    kernel = build(s, [n, x, found], backend)
    assert kernel(3, np.float32([1, 2, 0])).tolist() == [0, 1]
    with pytest.raises(ferrule.OutOfRangeError):
        kernel(3, np.float32([]))
    with pytest.raises(ferrule.OutOfMemoryError):
        kernel(2**31, np.float32([1, 2, 0]))


def test_a_chain_of_stages_too_long_for_the_stack_is_refused_and_freed():
    def schedule_chain():
        last = te.placeholder(())
        for _ in range(10_000):
            last = te.compute((), last)
        with pytest.raises(ferrule.UnsupportedError, match="nested too deep"):
            te.create_schedule(last)

    usual = threading.stack_size(512 << 10)
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(schedule_chain).result()
    finally:
        threading.stack_size(usual)


def test_a_sum_of_conditions_counts_them():
    x, k = te.placeholder(300), te.reduce_axis(300)
    count = te.compute((), lambda: te.sum(x[k] > 0, axis=k))
    assert build(te.create_schedule(count), [x, count])(np.ones(300, np.float32)) == 300


def test_sizes_come_from_inputs_outputs_or_arguments(rng):
    n = te.var("n")
    x, _, y = blur(n)
    data, out = normal(rng, 7), np.empty(5, np.float32)
    want = np.convolve(data**2, np.ones(3, np.float32), "valid")
    kernel = te.build(te.create_schedule(y), [x, y])
    kernel(data, out)
    assert_close([out, te.build(te.create_schedule(y), [n, x, y])(5, data)], [want, want])
    with pytest.raises(ferrule.InvalidValueError, match=r'axis 0 of input "x" must have size n \+ 2'):
        kernel(data[1:], out)
    with pytest.raises(ferrule.InvalidValueError, match="can say how large"):
        kernel(data)


def test_a_kernel_checks_its_arguments_and_times_itself(backend, rng, tmp_path):
    a, b, c = matmul(te.var("m"), te.var("k"), 3)
    kernel = build(te.create_schedule(c), [a, b, c], backend)
    x, y = normal(rng, 2, 4), normal(rng, 4, 3)
    for arguments, error, message in [
        ((x,), TypeError, r"takes 3 arguments \(A, B, C\)"),
        ((x, y.astype(np.float64)), TypeError, 'input "B" has dtype float64'),
        ((x, y[1:]), ValueError, 'input "A" has k = 4'),
        ((x, y, np.empty((3, 3), np.float32)), ValueError, r'output "C" is float32\[2, 3\]'),
    ]:
        with pytest.raises(error, match=message):
            kernel(*arguments)
    assert isinstance(kernel.time(x, y, repeat=1), float)
    kernel.model.save(tmp_path / "kernel.frl")
    assert_close([ferrule.load(tmp_path / "kernel.frl")(x, y)], [x @ y])


def test_names_stay_text(backend):
    x = te.placeholder(2, name='a"; }\n#error')
    y = te.compute(2, lambda i: x[i] + 1, "\x1b[2J main()")
    assert "\x1b" not in str(te.lower(te.create_schedule(y), [x, y]))
    assert build(te.create_schedule(y), [x, y], backend)(np.float32([1, 2])).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda x, k: te.compute(4, lambda i: x[i, k]), "uses k, which is not one of its axes"),
        (lambda x, k: te.compute(4, lambda i: te.sum(x[i, k], axis=k) * 2), "a compute of its own"),
        (lambda x, k: te.compute(4, lambda i: te.exp(te.sum(x[i, k], axis=k))), "a compute of its own"),
        (lambda x, k: te.compute(4, lambda i: te.sum(x[i, k], axis=[k, k])), "name each te.reduce_axis once"),
        (lambda x, k: te.compute(4, lambda i: te.sum(x[i, 0], axis=i)), "cannot reduce over i"),
        (lambda x, k: te.compute(4, lambda i: te.reduce_axis(i + 1)), "use where="),
        (lambda x, k: te.compute(4, lambda i: x[i]), "an index for each axis"),
        (lambda x, k: te.compute(4, lambda i: x[i, 0, 0]), "has 2 axes, but is given 3"),
        (lambda x, k: te.compute(4, lambda i: x[i / 2, 0]), "must be an integer, not f32"),
        (lambda x, k: te.compute(4, lambda i: 1 if x[i, 0] > 0 else 0), "use te.if_then_else"),
        (lambda x, k: te.compute(4, lambda i: 1 if i == 2 else 0), "use te.if_then_else"),
        (lambda x, k: te.compute((4, 4), lambda i: i), "has 2 axes, but its function takes"),
        (lambda x, k: te.compute(-1, lambda i: i), "cannot have the size -1"),
        (lambda x, k: te.compute(4, lambda i: x[i, 0] & 1), "and cannot take f32"),
        (lambda x, k: te.compute(4, lambda i: sum(x[i, 0] for _ in range(2000))), "nested over 1000 deep"),
        (lambda x, k: te.placeholder(3, "complex64"), "not a dtype that Ferrule supports"),
        (lambda x, k: te.thread_axis("threadIdx.w"), "the thread axes are blockIdx.x"),
    ],
)
def test_mistakes_in_a_formula_are_named(write, message):
    with pytest.raises(ferrule.Error, match=message):
        write(te.placeholder((4, 4), name="x"), te.reduce_axis(4))


# ---- Primitives ----


def test_lower_prints_the_loops():
    x, squares, y = blur(10)
    s = te.create_schedule(y)
    outer, _ = s[y].split(y.op.axis[0], 4)
    s[squares].compute_at(s[y], outer)
    assert str(te.lower(s, [x, y])) == (
        "kernel y(x: f32, y: f32) {\n"
        "  scratch squares: f32[6]\n"
        "  for i.outer in 0 .. 3 {\n"
        "    for i in 0 .. 6 {\n"
        "      if i.outer * 4 + i <= 11 {\n"
        "        squares[i] = x[i.outer * 4 + i] * x[i.outer * 4 + i]\n"
        "      }\n"
        "    }\n"
        "    for i.inner in 0 .. 4 {\n"
        "      if i.outer * 4 + i.inner <= 9 {\n"
        "        y[i.outer * 4 + i.inner] = squares[i.inner] + squares[i.inner + 1] + squares[i.inner + 2]\n"
        "      }\n"
        "    }\n"
        "  }\n"
        "}\n"
    )


def test_stages_move_and_move_back():
    x, squares, y = blur(10)
    s = te.create_schedule(y)
    s[squares].compute_inline()
    inlined = te.lower(s, [x, y])
    s[squares].compute_root()
    assert (str(inlined).count("kernel"), str(te.lower(s, [x, y])).count("kernel")) == (1, 2)


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_ragged_register_tile(backend, rng, symbolic):
    a, b, c = matmul(*(map(te.var, "mkn") if symbolic else (37, 19, 53)))
    s = te.create_schedule(c.op)
    sums = s.cache_write(c, "local")
    rows, columns, _, lanes = s[c].tile(*c.op.axis, 3, 8)
    tile = s[c].fuse(rows, columns)
    s[c].parallel(tile)
    s[c].vectorize(lanes)
    s[sums].compute_at(s[c], tile)
    (i, j), (k,) = s[sums].op.axis, s[sums].op.reduce_axis
    s[sums].reorder(k, i, j)
    s[sums].unroll(i)
    s[sums].vectorize(j)
    x, y = normal(rng, 37, 19), normal(rng, 19, 53)
    assert_close([build(s, [a, b, c], backend)(x, y)], [x @ y])


def test_a_matmul_through_shared_memory(backend, rng):
    a, b, c = matmul(*map(te.var, "mkn"))
    s = te.create_schedule(c)
    caches = [s.cache_read(a, "shared", [c]), s.cache_read(b, "shared", [c])]
    sums = s.cache_write(c, "local")
    block_y, block_x, i, j = s[c].tile(*c.op.axis, 16, 16)
    thread_y, thread_x, _, _ = s[c].tile(i, j, 2, 2)
    for axis, name in {
        block_y: "blockIdx.y",
        block_x: "blockIdx.x",
        thread_y: "threadIdx.y",
        thread_x: "threadIdx.x",
    }.items():
        s[c].bind(axis, te.thread_axis(name))
    s[sums].compute_at(s[c], thread_x)
    outer, inner = s[sums].split(s[sums].op.reduce_axis[0], 4)
    s[sums].reorder(outer, inner, *s[sums].op.axis)
    for cache in caches:
        s[cache].compute_at(s[sums], outer)
        y, x = s[cache].split(s[cache].fuse(*cache.op.axis), 8)
        s[cache].bind(y, "threadIdx.y")
        s[cache].bind(x, "threadIdx.x")
    text = str(te.lower(s, [a, b, c], "vulkan"))
    assert "shared A.shared: f32[64]" in text
    assert "scratch C.local: f32[4]" in text
    kernel = build(s, [a, b, c], backend)
    for m, k, n in [(16, 4, 16), (35, 10, 21), (1, 1, 1)]:
        x, y = normal(rng, m, k), normal(rng, k, n)
        assert_close([kernel(x, y)], [x @ y])


@pytest.mark.parametrize(
    ("threads", "dtype"), [(16, np.float32), (64, np.float16), (7, np.float64), (1, np.int8)]
)
def test_argmax_by_rfactor_across_threads(backend, rng, threads, dtype):
    rows, length = 10, 1027
    places, values = te.placeholder((rows, length), "int32"), te.placeholder((rows, length), dtype)
    k = te.reduce_axis((0, length))
    where, best = te.compute(rows, lambda i: argmax((places[i, k], values[i, k]), axis=k), "best")
    s = te.create_schedule(where.op)
    partial, _ = s.rfactor(where, s[where].split(k, factor=threads)[1])
    block, row = s[where].split(s[where].op.axis[0], factor=16)
    (across,), lane = s[where].op.reduce_axis, te.thread_axis("threadIdx.x")
    s[where].bind(block, te.thread_axis("blockIdx.x"))
    s[where].bind(row, te.thread_axis("threadIdx.y"))
    s[where].bind(across, lane)
    s[partial.op].compute_at(s[where], across)
    s[where].set_store_predicate(lane.var.equal(threads - 1))
    kernel = runnable(te.build(te.lower(s, [places, values, where, best]), target=backend))

    # All are negative, so a padded term would win. The peaks include both ends.
    data, peaks = (
        rng.uniform(-100, -3, (rows, length)).astype(dtype),
        [0, length - 1, *rng.integers(length, size=8)],
    )
    data[range(rows), peaks] = -2
    arrays = [
        np.tile(np.arange(length, dtype=np.int32), (rows, 1)),
        data,
        np.zeros(rows, np.int32),
        np.zeros(rows, dtype),
    ]
    if backend != "cpu":
        arrays = [ferrule.DeviceArray(x, backend) for x in arrays]
    kernel(*arrays)
    assert_close(map(np.asarray, arrays[2:]), [data.argmax(1).astype(np.int32), data.max(1)], 0)


def test_rfactor_lets_a_sum_use_threads_and_vectors(backend, rng):
    n = te.var()
    x, k = te.placeholder(n, "int64"), te.reduce_axis((1, n))
    total = te.compute((), lambda: te.sum(x[k] * k, axis=k))
    s = te.create_schedule(total)
    part, rest = s[total].split(k, nparts=3)
    parts = s.rfactor(total, part)
    lanes = s.rfactor(parts, s[parts].split(s[parts].op.reduce_axis[0], 8)[1], factor_axis=-1)
    s[lanes].reorder(*s[lanes].op.reduce_axis, lanes.op.axis[1])
    s[lanes].parallel(lanes.op.axis[0])
    s[lanes].vectorize(lanes.op.axis[1])
    assert rest not in s[total].loops
    kernel = build(s, [x, total], backend)
    for length in (0, 1, 2, 26, 1000):
        data = rng.integers(-99, 99, length)
        assert kernel(data) == data @ np.arange(length)


def attach_at_one_of_two_consumers(s, x, squares, y, z):
    s[squares].compute_at(s[y], y.op.axis[0])


def attach_in_a_vector(s, x, squares, y, z):
    outer, inner = s[z].split(z.op.axis[0], 4)
    s[z].vectorize(inner)
    s[y].compute_at(s[z], inner)
    return outer


def attach_at_a_loop_that_is_then_factored(s, x, squares, y, z):
    s[squares].compute_at(s[y], y.op.reduce_axis[0])
    s.cache_write(y, "local")


def cache_between_shared_loops(s, x, squares, y, z):
    s[z].reverse_compute_at(y, y.op.axis[0])
    s.cache_read(y, "local", [z])


def store_from_no_thread(s, x, squares, y, z):
    s[y].bind(y.op.reduce_axis[0], "threadIdx.x")
    s[y].set_store_predicate(te.thread_axis("threadIdx.x") == 3)


def store_only_some_elements(s, x, squares, y, z):
    s[z].bind(s[z].split(z.op.axis[0], 4)[1], "threadIdx.x")
    s[z].set_store_predicate(te.thread_axis("threadIdx.x") == 0)


def share_an_open_size(s, x, squares, y, z):
    outer, inner = s[z].split(z.op.axis[0], nparts=2)
    s[z].bind(outer, "threadIdx.x")
    s[y].set_scope("shared")
    s[y].compute_at(s[z], outer)
    return inner


def share_too_much(s, x, squares, y, z):
    thread, _ = s[z].split(s[z].split(z.op.axis[0], 2**15)[1], nparts=2)
    s[z].bind(thread, "threadIdx.x")
    s[y].set_scope("shared")
    s[y].compute_at(s[z], thread)


def reduce_across_threads_outside(s, x, squares, y, z):
    s[y].reorder(y.op.reduce_axis[0], y.op.axis[0])
    s[y].bind(y.op.reduce_axis[0], "threadIdx.x")


@pytest.mark.parametrize(
    ("change", "reason", "choice"),
    [
        (lambda s, x, q, y, z: s[y].parallel(y.op.reduce_axis[0]), "k is reduced over", "rfactor"),
        (lambda s, x, q, y, z: s[y].vectorize(y.op.reduce_axis[0]), "cannot be vectorized", "rfactor"),
        (
            lambda s, x, q, y, z: s[y].bind(y.op.reduce_axis[0], "blockIdx.x"),
            "cannot be blockIdx.x",
            "threadIdx",
        ),
        (
            lambda s, x, q, y, z: s[y].fuse(*s[y].loops),
            "only one of them is reduced",
            "two axes of the result",
        ),
        (lambda s, x, q, y, z: s[z].fuse(*s[z].split(z.op.axis[0], 2)[::-1]), "not the next loop", "reorder"),
        (lambda s, x, q, y, z: s[y].split(z.op.axis[0], 2), "not one of its axes", "its loops are i, k"),
        (lambda s, x, q, y, z: s[y].reorder(*y.op.axis * 2), "names i twice", ""),
        (lambda s, x, q, y, z: s[y].compute_inline(), "cannot inline a reduction", "compute_at"),
        (lambda s, x, q, y, z: s[z].compute_inline(), "cannot inline an output", "cache_write"),
        (lambda s, x, q, y, z: s[y].compute_at(s[q], q.op.axis[0]), "does not use it", 'used by "z"'),
        (lambda s, x, q, y, z: s.rfactor(y, y.op.axis[0]), "not reduced over", "it reduces over k"),
        (lambda s, x, q, y, z: s.cache_read(x, "local", [y]), 'does not read "x"', 'it reads "squares"'),
        (lambda s, x, q, y, z: s.cache_write(y, "texture"), "no scope", "local, shared and global"),
        (lambda s, x, q, y, z: s[x], "is a placeholder", 'the stages are "squares", "y", "z"'),
        (lambda s, x, q, y, z: s[z].unroll(z.op.axis[0]), "which has n iterations", "split it"),
        (lambda s, x, q, y, z: s[z].bind(z.op.axis[0], "threadIdx.x"), "has n iterations", "split the loop"),
        (
            lambda s, x, q, y, z: s[z].bind(s[z].split(z.op.axis[0], 2048)[1], "threadIdx.y"),
            "2048 threads",
            "allows 1024",
        ),
        (attach_at_one_of_two_consumers, '"z" reads it outside that loop', "at the root"),
        (attach_in_a_vector, "which is vectorized", "can be computed at i.outer"),
        (attach_at_a_loop_that_is_then_factored, "no longer a loop", "the loops there are i"),
        (cache_between_shared_loops, "as its one reader", "before reverse_compute_at"),
        (
            lambda s, x, q, y, z: s[z].reverse_compute_at(y, y.op.reduce_axis[0]),
            "still being reduced",
            "further out",
        ),
        (
            lambda s, x, q, y, z: s[y].reverse_compute_at(q, q.op.axis[0]),
            "as its one reader",
            'read by "y", "z"',
        ),
        (lambda s, x, q, y, z: s[z].reverse_compute_inline(), '"y" is a reduction', "reverse_compute_at"),
        (lambda s, x, q, y, z: s[z].decompose_reduction(z.op.axis[0]), "no reduction to decompose", ""),
        (store_from_no_thread, "no thread to store them", "threadIdx.x == 0"),
        (store_only_some_elements, "no thread to store them", "hold the same element"),
        (share_an_open_size, "must be a fixed number", "further in"),
        (share_too_much, "131072 bytes of shared memory", "allows 32768"),
        (reduce_across_threads_outside, "cannot have the loop i inside it", "reorder that outside k"),
    ],
)
def test_an_illegal_schedule_is_refused_with_the_choices(change, reason, choice):
    n, k = te.var("n"), te.reduce_axis(3, "k")
    x = te.placeholder((n, 3), name="x")
    squares = te.compute((n, 3), lambda i, j: x[i, j] * x[i, j], "squares")
    y = te.compute(n, lambda i: te.sum(squares[i, k], axis=k), "y")
    z = te.compute(n, lambda i: squares[i, 0] / y[i], "z")
    for finish in (te.lower, te.build):
        s = te.create_schedule(z)
        with pytest.raises(ferrule.InvalidValueError, match=f"(?s){reason}.*{choice}"):
            change(s, x, squares, y, z), finish(s, [x, z], "vulkan")


def test_the_arguments_must_fit_the_schedule():
    x, squares, y = blur(4)
    s = te.create_schedule(y)
    with pytest.raises(ferrule.InvalidValueError, match='placeholder "x", which is not among'):
        te.build(s, [y])
    s[squares].compute_inline()
    with pytest.raises(ferrule.InvalidValueError, match="it is an argument"):
        te.build(s, [x, squares, y])
    scaled = te.compute(4, lambda i: x[i] * te.var("m"))
    with pytest.raises(ferrule.InvalidValueError, match="nothing gives the size m a value"):
        te.build(te.create_schedule(scaled), [x, scaled])
