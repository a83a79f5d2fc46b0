"""Random TensorIR schedules give what the unscheduled function gives, and what numpy gives.

All values are small integers, so no order of a sum rounds, and results must be equal.
"""

import collections

import numpy as np

import ferrule
from devices import runnable
from ferrule import te, tvm
from ferrule.tvm.script import tir as T  # noqa: N812 - TVM's custom.

# ruff: noqa: N803, N806 - So are capitals for buffers.


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first = metafunc.config.getoption("first_graph")
        metafunc.parametrize("seed", range(first, first + metafunc.config.getoption("schedules")))


def dense(m, n, depth):
    @T.prim_func
    def function(A: T.Buffer((m, depth)), B: T.Buffer((depth, n)), C: T.Buffer((n, m))):
        Y, Z = T.alloc_buffer((m, n)), T.alloc_buffer((m, n))
        for i, j, k in T.grid(m, n, depth):
            with T.block("Y"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    Y[vi, vj] = B[0, vj]
                Y[vi, vj] += A[vi, vk] * B[vk, vj]
        for i, j in T.grid(m, n):
            with T.block("Z"):
                Z[i, j] = Y[i, j] - A[i, 0]
        for j, i in T.grid(n, m):
            with T.block("C"):
                C[j, i] = T.max(Z[i, j], T.float32(-1))

    return function, lambda a, b: np.maximum(a @ b + b[0] - a[:, :1], -1).T


def centred(m, n, depth):
    @T.prim_func
    def function(A: T.Buffer((m, n), "int32"), C: T.Buffer((m, n), "int32")):
        Peak, D, Total = (
            T.alloc_buffer(m, "int32"),
            T.alloc_buffer((m, n), "int32"),
            T.alloc_buffer(m, "int32"),
        )
        for i in range(m):
            for k in range(n):
                with T.block("peak"):
                    vi, vk = T.axis.remap("SR", [i, k])
                    with T.init():
                        Peak[vi] = -1
                    Peak[vi] = T.max(Peak[vi], A[vi, vk])
            for j in range(n):
                with T.block("D"):
                    D[i, j] = A[i, j] - Peak[i]
            Total[i] = 0
            for k in range(n):
                with T.block("total"):
                    Total[i] = Total[i] + D[i, k]
        for f in range(m * n):
            with T.block("C"):
                vi, vj = T.axis.spatial(m, f // n), T.axis.spatial(n, f % n)
                C[vi, vj] = A[vi, vj] * Total[vi]

    return (
        function,
        lambda a: a * (a - np.maximum(a.max(1, keepdims=True), -1)).sum(1, np.int32, keepdims=True),
    )


def convolution(m, n, depth):
    @T.prim_func
    def function(X: T.Buffer((depth, n)), W: T.Buffer((m, depth, 3)), C: T.Buffer((m, n))):
        P = T.alloc_buffer((depth, n + 2))
        for c, x in T.grid(depth, n + 2):
            with T.block("pad"):
                P[c, x] = X[c, x - 1] if 1 <= x <= n else T.float32(0)
        for x0, o, c, r, x1 in T.grid((n + 3) // 4, m, depth, 3, 4):
            with T.block("conv"):
                vx = T.axis.spatial(n, x0 * 4 + x1)
                vo, vc, vr = T.axis.remap("SRR", [o, c, r])
                T.where(x0 * 4 + x1 < n)
                with T.init():
                    C[vo, vx] = T.float32(0)
                C[vo, vx] = C[vo, vx] + P[vc, vx + vr] * W[vo, vc, vr]
        for o, x in T.grid(m, n):
            with T.block("shift"):
                C[o, x] = C[o, x] + T.Cast("float32", x)

    def reference(x, w):
        padded = np.pad(x, [(0, 0), (1, 1)])
        return sum(w[:, :, r] @ padded[:, r : r + n] for r in range(3)) + np.arange(n, dtype=np.float32)

    return function, reference


def random_step(rng, sch):
    """Gives the name of what it did, or raises."""

    def pick(items):
        if not len(items):
            raise ferrule.InvalidValueError("there is nothing to choose")
        return items[rng.integers(len(items))]

    block = pick(sch.get_child_blocks(sch.get_block("root")))
    loops, size, scope = list(sch.get_loops(block)), int(pick([1, 2, 3, 4, 4, 8])), pick(["local", "shared"])
    at = loops.index(loop := pick(loops))
    steps = {
        "split": lambda: sch.split(loop, pick([[None, size], [size, None], [2, None, size]])),
        "fuse": lambda: sch.fuse(loop, pick(loops[at + 1 : at + 2])),
        "reorder": lambda: sch.reorder(*(loops[i] for i in at + rng.permutation(len(loops) - at))),
        "vectorize": lambda: sch.vectorize(loops[-1]),
        "unroll": lambda: sch.unroll(sch.split(loop, [None, 2])[1]),
        "parallel": lambda: sch.parallel(loop),
        "bind": lambda: sch.bind(loop, pick(["blockIdx.x", "blockIdx.y", "threadIdx.x", "threadIdx.y"])),
        "compute_at": lambda: sch.compute_at(pick(sch.get_producers(block)), loop, rng.random() < 0.3),
        "reverse_compute_at": lambda: sch.reverse_compute_at(pick(sch.get_consumers(block)), loop),
        "compute_inline": lambda: sch.compute_inline(block),
        "reverse_compute_inline": lambda: sch.reverse_compute_inline(block),
        "cache_read": lambda: sch.compute_at(sch.cache_read(block, int(rng.integers(2)), scope), loop),
        "cache_write": lambda: sch.reverse_compute_at(sch.cache_write(block, 0, scope), loop),
        "decompose_reduction": lambda: sch.decompose_reduction(block, loop),
        "rfactor": lambda: sch.rfactor(pick(sch.split(loop, [None, size])), -int(rng.integers(2))),
    }
    name = pick([*steps, "split", "reorder", "reverse_compute_at", "bind"])
    steps[name]()
    return name


def make_case(seed):
    """Keeps each step after which both kinds of target still accept the schedule."""
    rng = np.random.default_rng(seed)
    function, reference = [dense, centred, convolution][seed % 3](
        *map(int, rng.choice([1, 2, 5, 8, 12, 16, 19], 3))
    )
    sch, kept = tvm.tir.Schedule(function), []
    for _ in range(rng.integers(4, 30)):
        try:
            name = random_step(rng, attempt := sch.copy())
            for target in ("cpu", "vulkan"):
                attempt.mod["main"]._lowered._graph.print(target)
        except tvm.tir.ScheduleError:
            continue
        sch, kept = attempt, [*kept, name]
    return function, reference, sch, kept


def test_a_schedule_changes_no_result(seed):
    function, reference, sch, _ = make_case(seed)
    rng, buffers = np.random.default_rng(seed), [function.buffer_map[x] for x in function.params]
    arrays = [rng.integers(-2, 3, [int(size) for size in x.shape]).astype(x.dtype) for x in buffers[:-1]]
    want = reference(*arrays)
    np.testing.assert_array_equal(te.build(function._lowered)(*arrays), want, strict=True)
    for target in ("cpu", "vulkan", "cuda")[: 3 if seed % 4 == 0 else 2]:
        got = runnable(te.build(sch.mod["main"]._lowered, target=target))(*arrays)
        np.testing.assert_array_equal(got, want, f"{target}:\n{sch.trace}\n{sch.mod}", strict=True)


def test_every_primitive_is_often_kept():
    counts = collections.Counter(name for seed in range(60) for name in make_case(seed)[-1])
    assert len(counts) == 15
    assert min(counts.values()) >= 3
