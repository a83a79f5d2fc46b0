"""TensorIR: scripts, schedules, `ir_builder`, and calls from Relax."""

import numpy as np
import pytest

from ferrule import InvalidValueError, OutOfRangeError, UnsupportedError, tvm
from ferrule.tvm import relax, te
from ferrule.tvm.contrib import cblas
from ferrule.tvm.relax.frontend import nn
from ferrule.tvm.script import ir as script
from ferrule.tvm.script import relax as R  # noqa: N812 - TVM's custom.
from ferrule.tvm.script import tir as T  # noqa: N812

# ruff: noqa: N803, N805, N806 - So are capitals for buffers, and functions in a class.


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def run(function, *args, target="llvm"):
    """Gives what each array holds afterwards."""
    kernel, device = tvm.build(function, target=target), tvm.device(target)
    assert device.exist
    given = [tvm.nd.array(x, device) if isinstance(x, np.ndarray) else x for x in args]
    kernel(*given)
    return [x.numpy() for x in given if isinstance(x, tvm.nd.NDArray)]


def extents(sch, block):
    return [int(sch.get(loop).extent) for loop in sch.get_loops(block)]


@T.prim_func
def dense_relu(
    A: T.Buffer((32, 24), "float32"), B: T.Buffer((24, 48), "float32"), C: T.Buffer((32, 48), "float32")
):
    Y = T.alloc_buffer((32, 48), "float32")
    for i, j, k in T.grid(32, 48, 24):
        with T.block("Y"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                Y[vi, vj] = T.float32(0)
            Y[vi, vj] = Y[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j in T.grid(32, 48):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = T.max(Y[vi, vj], T.float32(0))


def check_dense_relu(mod, target="llvm"):
    a, b = normal(32, 24), normal(24, 48)
    np.testing.assert_allclose(
        run(mod, a, b, normal(32, 48), target=target)[2], np.maximum(a @ b, 0), atol=1e-4
    )


# In these tests, the extents of loops and the names of blocks are those that TVM 0.26 gives.
@pytest.mark.parametrize("target", ["llvm", "vulkan"])
def test_a_gpus_matmul(target):
    sch = tvm.tir.Schedule(dense_relu)
    y = sch.get_block("Y")
    local = sch.cache_write(y, 0, "local")
    sch.reverse_compute_inline("C")
    i, j, k = sch.get_loops(y)
    (i0, i1, i2), (j0, j1, j2), (k0, k1) = (
        sch.split(i, [None, 4, 2]),
        sch.split(j, [None, 4, 4]),
        sch.split(k, [None, 8]),
    )
    sch.reorder(i0, j0, i1, j1, k0, k1, i2, j2)
    sch.reverse_compute_at(local, j1)
    assert extents(sch, local) == [4, 3, 4, 4, 2, 4]
    sch.bind(i0, "blockIdx.y")
    sch.bind(j0, "blockIdx.x")
    sch.bind(sch.fuse(i1, j1), "threadIdx.x")
    for index, name, box in [(0, "A_shared", [8, 8]), (1, "B_shared", [8, 16])]:
        sch.compute_at(shared := sch.cache_read(y, index, "shared"), k0)
        assert (sch.get(shared).name_hint, extents(sch, shared)) == (name, [4, 3, 16, 3, *box])
        _, thread, lanes = sch.split(sch.fuse(*sch.get_loops(shared)[-2:]), [None, 16, 2])
        sch.bind(thread, "threadIdx.x")
        sch.vectorize(lanes)
    assert extents(sch, sch.decompose_reduction(y, k0)) == [4, 3, 16, 2, 4]
    assert extents(sch, "Y_update") == [4, 3, 16, 3, 8, 2, 4]
    assert tvm.build(sch.mod, target="vulkan").get_source().count("shared ") == 2
    check_dense_relu(sch.mod, target)


def test_unit_loops_and_rfactor():
    sch = tvm.tir.Schedule(dense_relu)
    j0, _ = sch.split(sch.get_loops("C")[1], [6, 8])
    kept = sch.copy()
    sch.compute_at("Y", j0)
    kept.compute_at("Y", j0, preserve_unit_loops=True)
    assert (extents(sch, "Y"), extents(kept, "Y")) == ([32, 6, 8, 24], [32, 6, 1, 8, 24])
    check_dense_relu(kept.mod)

    sch = tvm.tir.Schedule(dense_relu)
    partial = sch.rfactor(sch.split(sch.get_loops("Y")[2], [None, 4])[1], 0)
    assert (sch.get(partial).name_hint, extents(sch, partial), extents(sch, "Y")) == (
        "Y_rf",
        [32, 48, 6, 4],
        [32, 48, 4],
    )
    check_dense_relu(sch.mod)


def test_totals_start_where_they_are_asked_to():
    sch = tvm.tir.Schedule(dense_relu)
    assert "total" in sch.mod.script()
    start = sch.decompose_reduction("Y", sch.get_loops("Y")[1])
    sch.vectorize(sch.get_loops(start)[-1])
    assert "Y[i * 48 + j] = f32(0.0)" in sch.mod.script()
    check_dense_relu(sch.mod)


def test_a_trace_can_be_applied_again():
    sch, again = tvm.tir.Schedule(dense_relu, seed=1), tvm.tir.Schedule(dense_relu)
    i, j, k = sch.get_loops(sch.get_block("Y"))
    j0, j1 = sch.split(j, factors=sch.sample_perfect_tile(j, 2, decision=[6, 8]))
    sch.reorder(j0, k, j1)
    sch.parallel(i)
    sch.trace.apply_to_schedule(again)
    assert "l4, l5 = sch.split(l2, factors=[6, 8])" in str(sch.trace)
    assert tvm.ir.structural_equal(sch.mod, again.mod)
    assert not tvm.ir.structural_equal(sch.mod["main"], dense_relu)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda sch, i, j, k: sch.parallel(k), "is reduced over"),
        (lambda sch, i, j, k: sch.reverse_compute_at("C", k), "still being reduced"),
        (lambda sch, i, j, k: sch.split(i, [3, 10]), "do not cover the 32"),
        (lambda sch, i, j, k: sch.fuse(i, k), "not the next loop"),
        (lambda sch, i, j, k: sch.reorder(i, sch.get_loops("C")[0]), "not around the same blocks"),
        (lambda sch, i, j, k: sch.compute_inline("Y"), "cannot inline a reduction"),
        (lambda sch, i, j, k: sch.compute_at("C", i), "cannot attach an output"),
        (lambda sch, i, j, k: sch.cache_read("Y", 2, "local"), "it reads A, B"),
        (lambda sch, i, j, k: sch.get_block("Z"), "there are 'Y', 'C'"),
    ],
)
def test_an_illegal_step_is_refused_and_changes_nothing(change, reason):
    sch = tvm.tir.Schedule(dense_relu)
    with pytest.raises(tvm.tir.ScheduleError, match=reason):
        change(sch, *sch.get_loops("Y"))
    assert tvm.ir.structural_equal(sch.mod["main"], dense_relu)


def test_a_formula_is_the_same_function():
    a, b, k = te.placeholder((32, 24)), te.placeholder((24, 48)), te.reduce_axis((0, 24))
    y = te.compute((32, 48), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "product")
    function = te.create_prim_func([a, b, te.compute(y.shape, lambda i, j: te.max(y[i, j], 0))])
    assert tvm.ir.structural_equal(function, dense_relu)
    assert extents(tvm.tir.Schedule(function), "product") == [32, 48, 24]


@T.prim_func
def scaled_sum(x: T.handle, y: T.handle, scale: T.float32, start: T.int32):
    n = T.int32()
    X, Y = T.match_buffer(x, (n,)), T.match_buffer(y, (n,))
    for i in T.serial(start, n):
        Y[i] += X[i] * scale


@pytest.mark.parametrize("target", ["llvm", "vulkan"])
def test_what_is_not_written_keeps_its_contents(target):
    assert run(scaled_sum, np.float32([1, 2, 3]), np.float32([10, 20, 30]), 0.5, 1, target=target)[
        1
    ].tolist() == [10, 21, 31.5]


def test_loops_that_are_no_formula_run_as_written():
    @T.prim_func
    def steps(A: T.Buffer((4,), "int32"), Count: T.Buffer((4,), "int32"), Sums: T.Buffer((5,), "int32")):
        for i in T.parallel(4):
            with T.block("count"):
                value: T.int32 = A[i]
                count = 0
                while value > 1 and count < 100:
                    if value % 2 == 1:
                        value *= 3
                        value += 1
                    else:
                        value //= 2
                    count += 1
                Count[i] = count
        for i in range(1, 5):
            Sums[i] = Sums[i - 1] + Count[i - 1]

    _, counts, sums = run(steps, np.int32([1, 6, 7, 27]), np.zeros(4, np.int32), np.full(5, 3, np.int32))
    assert (counts.tolist(), sums.tolist()) == ([0, 8, 16, 100], [3, 3, 11, 27, 127])
    assert "parallel" in steps.script()
    with pytest.raises(tvm.tir.ScheduleError, match="runs as it is written"):
        tvm.tir.Schedule(steps).get_loops("count")


def test_mistakes_in_a_script():
    @T.prim_func
    def overruns(A: T.Buffer((4,))):
        for i in range(5):
            A[i] = T.float32(0)

    with pytest.raises(OutOfRangeError):
        run(overruns, normal(4))

    def exchanges(A: T.Buffer((8,)), B: T.Buffer((8,))):
        S = T.alloc_buffer((8,), scope="shared")
        for t in T.thread_binding(8, thread="threadIdx.x"):
            S[t] = A[t]
            B[t] = S[7 - t]

    def strided(a: T.handle):
        T.match_buffer(a, (4,), strides=[2])

    def unmatched(a: T.handle):
        pass

    for function, kind, message in [
        (exchanges, UnsupportedError, "through a shared buffer"),
        (strided, UnsupportedError, "strides is not offered(.|\n)*test_tvm_tir.py, line"),
        (unmatched, InvalidValueError, "needs a T.match_buffer"),
    ]:
        with pytest.raises(kind, match=message):
            T.prim_func(function)


@script.ir_module
class Network:
    @T.prim_func
    def halves(x: T.handle, low: T.handle, high: T.handle):
        n, m = T.int64(), T.int64()
        X, Low, High = T.match_buffer(x, (n, 4)), T.match_buffer(low, (n, 2)), T.match_buffer(high, (m,))
        for i, j in T.grid(n, 2):
            with T.block("low"):
                Low[i, j] = X[i, j]
        for i in range(m):
            with T.block("high"):
                High[i] = X[i // 2, 2 + i % 2]

    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        n = T.int64()
        parts = R.call_tir(
            Network.halves, (R.nn.relu(x),), [R.Tensor((n, 2), "float32"), R.Tensor((n * 2,), "float32")]
        )
        return R.reshape(parts[0], (n * 2,)) - parts[1]


def call(mod, *arrays):
    return relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())["main"](
        *map(tvm.nd.array, arrays)
    ).numpy()


def test_relax_calls_the_function_that_its_module_has_now():
    x = np.maximum(data := normal(5, 4), 0)
    sch = tvm.tir.Schedule(Network)
    sch.vectorize(sch.get_loops(sch.get_block("low", func_name="halves"))[1])
    for mod in (Network, relax.transform.FoldConstant()(sch.mod)):
        np.testing.assert_array_equal(call(mod, data), (x[:, :2] - x[:, 2:]).ravel())

    def shifted(by):
        a = te.placeholder((3,))
        return te.create_prim_func([a, te.compute((3,), lambda i: a[i] + by)])

    builder, v = relax.BlockBuilder(), relax.Var("v", R.Tensor((3,), "float32"))
    with builder.function("main", [v]):
        builder.emit_func_output(
            relax.call_tir(builder.add_func(shifted(1), "shift"), v, R.Tensor((3,), "float32"))
        )
        with pytest.raises(TypeError, match=r"writes float32\[3\]"):
            relax.call_tir(relax.GlobalVar("shift"), v, R.Tensor((4,), "float32"))
    (mod := builder.get())["shift"] = shifted(2)
    assert call(mod, np.float32([1, 2, 3])).tolist() == [3, 4, 5]


def test_a_number_reaches_a_kernel():
    @script.ir_module
    class Scaling:
        @T.prim_func
        def scale(X: T.Buffer((3,)), by: T.float32, Y: T.Buffer((3,))):
            for i in range(3):
                Y[i] = X[i] * by

        @R.function
        def main(x: R.Tensor((3,), "float32"), by: R.Prim("float32")):
            return R.call_tir(Scaling.scale, (x, by), R.Tensor((3,), "float32"))

    main = relax.VirtualMachine(tvm.compile(Scaling, "llvm"), tvm.cpu())["main"]
    assert main(tvm.nd.array(np.float32([1, 2, 3])), 0.5).numpy().tolist() == [0.5, 1, 1.5]


def test_modules_call_loops_and_registered_functions():
    tvm.register_func("test.reverse", lambda x, by, out: out.copyfrom(x.numpy()[::-1] * by), override=True)
    tvm.register_func("test.negate", lambda x: tvm.nd.array(-x.numpy()), override=True)

    class Model(nn.Module):
        def main(self, a, b):
            a = nn.extern("test.reverse", [a, 2], out=nn.Tensor.placeholder((32, 24), "float32"))
            b = nn.wrap_nested(relax.call_pure_packed("test.negate", b._expr, sinfo_args=b._expr.ty), "b")
            return nn.tensor_ir_op(
                dense_relu, "dense", [a, b], out=nn.Tensor.placeholder((32, 48), "float32")
            )

    mod, _ = Model().export_tvm(
        {"main": {"a": nn.spec.Tensor((32, 24), "float32"), "b": nn.spec.Tensor((24, 48), "float32")}}
    )
    a, b = normal(32, 24), normal(24, 48)
    np.testing.assert_allclose(call(mod, a, b), np.maximum(2 * a[::-1] @ -b, 0), atol=1e-4)
    tvm.get_global_func("test.reverse")(tvm.nd.array(a), 1, out := tvm.nd.empty(a.shape))
    np.testing.assert_array_equal(out.numpy(), a[::-1])


def run_stages(outputs, inputs, *arrays, target="llvm"):
    lowered = tvm.lower(te.create_schedule([x.op for x in outputs]), [*inputs, *outputs])
    return run(lowered, *arrays, target=target)[len(inputs) :]


@pytest.mark.parametrize("target", ["llvm", "vulkan"])
def test_ir_builder(target):
    def body(ins, outs):
        ib = tvm.tir.ir_builder.create()
        x, best, counts = map(ib.buffer_ptr, [*ins, *outs])
        ib.scope_attr(row := te.thread_axis("blockIdx.x"), "thread_extent", 3)
        count = ib.allocate("int32", (1,), scope="local")
        best[row], count[0] = x[row * 5], 0
        with ib.for_range(1, 5) as j:
            with ib.if_scope(x[row, j] > best[row]):
                best[row] = x[row * 5 + j]
            with ib.else_scope():
                count[0] += 1
        counts[row] = count[0]
        return ib.get()

    a, data = te.placeholder((3, 5)), normal(3, 5)
    outputs = te.extern([(3,), (3,)], [a], body, dtype=["float32", "int32"])
    best, counts = run_stages(outputs, [a], data, normal(3), np.zeros(3, np.int32), target=target)
    np.testing.assert_array_equal(best, data.max(1))
    np.testing.assert_array_equal(counts, (data[:, 1:] <= np.maximum.accumulate(data, 1)[:, :-1]).sum(1))


def test_packed_calls_and_scans_as_stages():
    a, state = te.placeholder((4, 3)), te.placeholder((4, 4))
    packed = te.extern(
        (4, 4),
        [a],
        lambda ins, outs: tvm.tir.call_packed(
            "tvm.contrib.cblas.matmul", ins[0], ins[0], outs[0], False, True
        ),
    )
    own = cblas.matmul(a, a, transb=True)
    update = te.compute((4, 4), lambda t, i: state[t - 1, i] + packed[t, i])
    sums = te.scan(te.compute((1, 4), lambda _, i: own[0, i]), update, state)
    schedule = te.create_schedule(sums.op)
    schedule[update].split(update.op.axis[1], 2)
    got = run(tvm.lower(schedule, [a, sums]), data := normal(4, 3), normal(4, 4))[1]
    np.testing.assert_allclose(got, np.cumsum(data @ data.T, 0), atol=1e-5)
