"""TVM's scalar expressions, tensor expressions, schedules and hybrid scripts."""

import numpy as np
import pytest

from ferrule import tvm
from ferrule.tvm import te, topi


def run(schedule, args, *inputs, target="llvm"):
    """The outputs come last, and have fixed shapes."""
    kernel, device = tvm.build(schedule, args, target), tvm.device(target)
    assert device.exist
    outputs = [tvm.nd.empty(x.shape, x.dtype, device) for x in args[len(inputs) :]]
    kernel(*(tvm.nd.array(x, device) if isinstance(x, np.ndarray) else x for x in inputs), *outputs)
    return [output.asnumpy() for output in outputs]


def test_scalars_keep_their_form_and_compare_late():
    x, one = tvm.var("x"), tvm.const(1)
    total = tvm.expr.Add(one, tvm.const(2))
    assert (total.a, total.b.value, (one + 2).value, (x + 1).dtype, (x * 0.5).dtype) == (
        1,
        2,
        3,
        "int32",
        "float32",
    )
    assert (type(x + 1), str(tvm.max(x + 1, 2) < 5)) == (tvm.tir.Add, "(max((x + 1), 2) < 5)")
    assert x == x != tvm.var("x")
    assert (x + 1 == x + 1).dtype == "bool"
    assert not x + 1 == x + 1  # noqa: SIM201
    assert tvm.arith.Analyzer().can_prove_equal((x + 1) * 2 - 2, x + x)
    assert [f(tvm.const(-7), 2).value for f in (tvm.truncdiv, tvm.truncmod, tvm.floordiv, tvm.floormod)] == [
        -3,
        -1,
        -4,
        1,
    ]
    assert tvm.min_value("float32").value == np.finfo("float32").min

    saved = tvm.load_json(tvm.save_json([{"total": total, "one": one}, x * x, "text"]))
    assert saved[0]["total"].a.same_as(saved[0]["one"])
    assert saved[1].a == saved[1].b != x
    assert saved[2] == "text"


def test_dtypes_mix_as_in_tvm():
    a = te.placeholder((4,), "int8")
    parts = te.compute(
        (4,), lambda i: (a[i] * 100, a[i] / tvm.const(2, "int8"), i - 1, tvm.if_then_else(i == 2, i, 0.5))
    )
    data = np.int8([-7, 7, 100, -1])
    wide, halves, counted, chosen = run(te.create_schedule(parts[0].op), [a, *parts], data)
    np.testing.assert_array_equal(wide, np.int32(data) * 100, strict=True)
    np.testing.assert_array_equal(halves, np.int8([-3, 3, 50, 0]), strict=True)
    np.testing.assert_array_equal(counted, np.int32([-1, 0, 1, 2]), strict=True)
    np.testing.assert_array_equal(chosen, np.float32([0.5, 0.5, 2, 0.5]), strict=True)


def test_sizes_and_scalars_as_arguments(rng, tmp_path):
    n, scale = tvm.var("n"), tvm.var("scale", "float32")
    a = tvm.placeholder((n,), name="a")
    k = tvm.reduce_axis((1, n), "k")
    total = tvm.compute((), lambda: tvm.sum(tvm.exp(a[k]) * scale, axis=k, where=a[k] > 0))
    b = tvm.compute(a.shape, lambda *i: tvm.max(a(*i), 0) / total, name="b", tag="scaled")
    assert (b.op.tag, b.op.input_tensors, total.op.reduce_axis) == ("scaled", [a, total], [k])
    s = tvm.create_schedule(b.op)
    outer, inner = s[b].split(b.op.axis[0], factor=4)
    s[b].parallel(outer)
    s[b].pragma(outer, "parallel_launch_point")
    s[b].vectorize(inner)
    assert s[b].leaf_iter_vars == [outer, inner] == [s[b].relations[0].outer, s[b].relations[0].inner]
    assert s[b].iter_var_attrs[inner].iter_type == tvm.schedule.IterVar.Vectorized
    assert "parallel" in str(tvm.lower(s, [a, scale, b], simple_mode=True))
    tvm.build(s, [a, scale, b], "llvm", name="scaled").export_library(tmp_path / "kernel.so")
    kernel = tvm.module.load(tmp_path / "kernel.so")
    data, out = rng.standard_normal(11, np.float32), tvm.nd.empty((11,))
    kernel["scaled"](tvm.nd.array(data), 0.5, out)
    tvm.testing.assert_allclose(
        out.asnumpy(), data.clip(0) / (np.exp(data[1:][data[1:] > 0]).sum() / 2), 1e-5
    )
    assert kernel.time_evaluator(kernel.entry_name, tvm.cpu(), 2)(tvm.nd.array(data), 0.5, out).mean > 0
    with pytest.raises(tvm.TVMError, match=r"takes \(a, scale, b\)"):
        kernel(out)


def test_a_reducer_of_two_values_across_threads(backend, rng):
    least = tvm.comm_reducer(
        lambda x, y: tuple(tvm.make.Select(x[1] <= y[1], a, b) for a, b in zip(x, y, strict=True)),
        lambda index, value: (tvm.const(-1, index), tvm.max_value(value)),
    )
    a, k = tvm.placeholder((7, 333)), tvm.reduce_axis((0, 333))
    where, value = tvm.compute((7,), lambda i: least((k.var, a[i, k]), axis=k))
    s, lanes = tvm.create_schedule(where.op), tvm.thread_axis((0, 8), "threadIdx.x")
    partial, _ = s.rfactor(where, s[where].split(k, factor=8)[1])
    block, row = s[where].split(s[where].op.axis[0], factor=4)
    s[where].bind(block, tvm.thread_axis("blockIdx.x"))
    s[where].bind(row, tvm.thread_axis("threadIdx.y"))
    s[where].bind(s[where].op.reduce_axis[0], lanes)
    s[partial].compute_at(s[where], s[where].op.reduce_axis[0])
    s[where].set_store_predicate(lanes.var.equal(0))
    data = rng.standard_normal((7, 333), np.float32)
    found, smallest = run(s, [a, where, value], data, target="llvm" if backend == "cpu" else backend)
    assert (found.tolist(), smallest.tolist()) == (data.argmin(1).tolist(), data.min(1).tolist())


def test_a_matmul_with_shared_memory_and_virtual_threads(backend, rng):
    a, b, k = te.placeholder((32, 24)), te.placeholder((24, 32)), te.reduce_axis((0, 24))
    c = te.compute((32, 32), lambda i, j: te.sum(a[i][k] * b[k][j], axis=k))
    s = te.create_schedule(c.op)
    sums = s.cache_write(c, "local")
    caches = [s.cache_read(x, "shared", [sums]) for x in (a, b)]
    bi, bj, i, j = s[c].tile(*c.op.axis, 16, 16)
    virtual, i = s[c].split(i, nparts=2)
    for loop, name in [
        (bi, "blockIdx.y"),
        (bj, "blockIdx.x"),
        (virtual, "vthread"),
        (i, "threadIdx.y"),
        (j, "threadIdx.x"),
    ]:
        s[c].bind(loop, te.thread_axis(name))
    s[sums].compute_at(s[c], j)
    steps, _ = s[sums].split(k, 8)
    for cache in caches:
        s[cache].compute_at(s[sums], steps)
        s[cache].bind(s[cache].split(s[cache].fuse(*cache.op.axis), 16)[1], te.thread_axis("threadIdx.x"))
        s[cache].double_buffer()
    x, y = rng.standard_normal((32, 24), np.float32), rng.standard_normal((24, 32), np.float32)
    (got,) = run(s, [a, b, c], x, y, target="llvm" if backend == "cpu" else backend)
    tvm.testing.assert_allclose(got, x @ y, 1e-5, 1e-5)


def test_topi_mixes_with_formulas(rng):
    a = te.placeholder((6, 5))
    doubled = te.compute(a.shape, lambda i, j: a[i, j] * 2)
    out = topi.sum(topi.nn.softmax(doubled + 1.0) * topi.sort(a), axis=0)
    s = te.create_schedule(out.op)
    te.schedule.AutoInlineInjective(s)
    data = rng.standard_normal((6, 5), np.float32)
    want = (np.exp(2 * data) / np.exp(2 * data).sum(1, keepdims=True) * np.sort(data)).sum(0)
    tvm.testing.assert_allclose(run(s, [a, out], data)[0], want, 1e-5)


@tvm.hybrid.script
def smoothed(x, taps, limit):
    out = output_tensor((x.shape[0] - len(taps) + 1,), "float32")  # noqa: F821 - A script has these names.
    for i in parallel(out.shape[0]):  # noqa: F821
        total = 0.0
        for k in const_range(len(taps)):  # noqa: F821
            total += x[i + k] * taps[k]
        out[i] = sqrt(total) if total > limit else float32(i)  # noqa: F821
    return out


def test_a_hybrid_script(rng):
    x, data = tvm.placeholder((20,)), rng.standard_normal(20, np.float32)
    out = smoothed(x, tvm.convert([0.25, 0.5, 1.0]), tvm.const(0.5))
    total = np.correlate(data, [0.25, 0.5, 1.0])
    want = np.where(total > 0.5, np.sqrt(abs(total)), np.arange(18))
    tvm.testing.assert_allclose(run(tvm.create_schedule(out.op), [x, out], data)[0], want, 1e-6)
    tvm.testing.assert_allclose(smoothed(data, [0.25, 0.5, 1.0], 0.5), want, 1e-6)


def test_packed_functions_cross_the_core():
    @tvm.register_func("tests.apply")
    def apply(function, array, node):
        return function(array.asnumpy().sum().item(), node)

    node = tvm.var("n")
    try:
        assert (
            tvm.get_global_func("tests.apply")(
                tvm.convert(lambda total, x: x + total), tvm.nd.array([1, 2]), node
            ).a
            == node
        )
    finally:
        tvm._ffi.remove_global_func("tests.apply")
    assert tvm.get_global_func("tests.apply", allow_missing=True) is None


def test_loops_can_be_shown_for_arguments_that_cannot_be_built():
    a = tvm.te.placeholder((64 / 8,), name="a")
    b = tvm.te.compute(a.shape, lambda i: a[i] + 1, "b")
    c = tvm.te.compute(a.shape, lambda i: b[i] * 2, "c")
    s = tvm.te.create_schedule(c.op)
    s[b].compute_inline()
    for args, reason in ([a], "none of the arguments is computed"), ([a, b, c], "cannot be inlined"):
        lowered = tvm.lower(s, args)
        assert repr(lowered) == repr(tvm.lower(s, [a, c]))
        with pytest.raises(tvm.TVMError, match=reason):
            tvm.build(lowered)


def test_a_stage_has_the_body_that_the_schedule_left_it():
    a, k = tvm.te.placeholder((4, 8)), tvm.te.reduce_axis((0, 8))
    b = tvm.te.compute((4,), lambda i: tvm.te.sum(a[i, k], axis=k))
    s = tvm.te.create_schedule(b.op)
    assert s[b].op.body is b.op.body
    s.rfactor(b, s[b].split(k, 2)[1])
    assert [int(axis.dom.extent) for axis in s[b].op.body[0].axis] == [2]


def test_saved_kernels_join_into_one_library(tmp_path):
    a = tvm.te.placeholder((2,))
    for name, b in {"twice": a * 2, "less": a - 1}.items():
        kernel = tvm.build(tvm.te.create_schedule(b.op), [a, b], name=name)
        assert kernel.get_source() == repr(tvm.lower(tvm.te.create_schedule(b.op), [a, b]))
        kernel.save(tmp_path / f"{name}.o")
    with pytest.raises(tvm.TVMError, match="'ll' is not offered"):
        kernel.save(tmp_path / "less.ll")
    tvm.contrib.cc.create_shared(tmp_path / "both.so", [tmp_path / "twice.o", tmp_path / "less.o"])
    library, x, y = tvm.runtime.load_module(tmp_path / "both.so"), tvm.nd.empty((2,)), tvm.nd.empty((2,))
    library["twice"](tvm.nd.array(np.float32([1, 2])), x)
    library["less"](x, y)
    assert y.numpy().tolist() == [1, 3]
