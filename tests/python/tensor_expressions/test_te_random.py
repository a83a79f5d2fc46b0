"""Random schedules of random computations give what plain loops give, and what numpy gives.

All values are small integers, so no order of a sum rounds, and results must be equal.
"""

import collections

import numpy as np

import ferrule
from devices import runnable
from ferrule import te

THREADS, BLOCKS = ([f"{kind}Idx.{axis}" for axis in "xyz"] for kind in ("thread", "block"))
# The larger value wins, and of equals the earlier, so the order does not matter.
argmax = te.comm_reducer(
    lambda x, y: [
        te.select((x[1] > y[1]) | (x[1] == y[1]) & (x[0] < y[0]), *pair) for pair in zip(x, y, strict=True)
    ],
    lambda index, value: (te.max_value(index), te.min_value(value)),
)


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first = metafunc.config.getoption("first_graph")
        metafunc.parametrize("seed", range(first, first + metafunc.config.getoption("schedules")))


def pick(rng, items):
    return items[rng.integers(len(items))]


class Pipeline:
    """Matrices, each a `te.Tensor` beside the value that it should have."""

    def __init__(self, rng):
        self.rng, self.dtype, self.inputs = rng, pick(rng, [np.int32, np.int64, np.float32]), []
        self.values = [self.input(*(self.size() for _ in range(2)))]
        makers = [
            self.combine,
            self.stencil,
            self.rearrange,
            self.resample,
            self.gather,
            self.matmul,
            self.centre,
            self.argmax,
        ]
        for _ in range(rng.integers(1, 5)):
            self.values.append(pick(rng, makers)(*self.values[-1]))

    def size(self):
        actual = int(pick(self.rng, [1, 2, 3, 5, 8, 12, 16, 19]))
        return te.var() if self.rng.random() < 0.25 else actual, actual

    def input(self, *sizes):
        array = self.rng.integers(-2, 3, [actual for _, actual in sizes]).astype(self.dtype)
        self.inputs.append((te.placeholder([size for size, _ in sizes], self.dtype), array))
        return self.inputs[-1]

    def combine(self, x, a):
        y, b = pick(
            self.rng,
            [(t, v) for t, v in self.values if repr(t.shape) == repr(x.shape) and v.shape == a.shape],
        )
        return te.compute(x.shape, lambda i, j: x[i, j] * 2 - y[i, j] + j), a * 2 - b + np.arange(
            a.shape[1], dtype=a.dtype
        )

    def stencil(self, x, a):
        m, n = x.shape
        padded = te.compute(
            (m + 2, n + 1), lambda i, j: te.if_then_else(te.all(i >= 1, i <= m, j < n), x[i - 1, j], 1)
        )
        b = np.pad(a, [(1, 1), (0, 1)], constant_values=1)
        return te.compute((m, n), lambda i, j: padded[i, j] - padded[i + 2, j + 1]), b[:-2, :-1] - b[2:, 1:]

    def rearrange(self, x, a):
        m, n = x.shape
        if self.rng.random() < 0.5:
            return te.compute((n, m), lambda i, j: x[m - 1 - j, i]), a[::-1].T
        return te.compute((n, m), lambda i, j: x[(i * m + j) // n, (i * m + j) % n]), a.reshape(a.shape[::-1])

    def resample(self, x, a):
        m, n = x.shape
        return te.compute(((m + 1) // 2, n * 3), lambda i, j: x[i * 2, j // 3]), a[::2].repeat(3, 1)

    def gather(self, x, a):
        found = te.compute(x.shape, lambda i, j: x[i, abs(x[i, j]).astype("int64") % x.shape[1]])
        return found, np.take_along_axis(a, np.abs(a).astype(np.int64) % a.shape[1], 1)

    def matmul(self, x, a):
        y, b = self.input((x.shape[1], a.shape[1]), self.size())
        k = te.reduce_axis(x.shape[1])
        return te.compute((x.shape[0], y.shape[1]), lambda i, j: te.sum(x[i, k] * y[k, j], axis=k)), a @ b

    def centre(self, x, a):
        k, r = te.reduce_axis(x.shape[1]), te.reduce_axis((-1, 1), "r")
        peak = te.compute(x.shape[0], lambda i: te.max(x[i + r, k], axis=[r, k], where=i + r >= 0))
        peaks = np.maximum(a, np.concatenate([a[:1], a[:-1]])).max(1, keepdims=True)
        return te.compute(x.shape, lambda i, j: x[i, j] - peak[i]), a - peaks

    def argmax(self, x, a):
        k = te.reduce_axis(x.shape[0])
        where, best = te.compute(x.shape[1], lambda j: argmax((k.astype("int16"), x[k, j]), axis=k))
        return te.compute(x.shape, lambda i, j: best[j] * where[j] + i), (
            a.max(0) * a.argmax(0) + np.arange(len(a))[:, None]
        ).astype(a.dtype)


def random_step(rng, stages):
    """A name, and a change to a schedule that has these stages. It may be illegal."""
    at, later, first, second, choice = (int(x) for x in rng.integers(2**16, size=5))
    at %= len(stages)
    size = int(pick(rng, [1, 2, 3, 4, 4, 5, 8, 16]))

    def loop(stage, number):
        if not stage.loops:
            raise ferrule.InvalidValueError("it has lent all its loops")
        return stage.loops[number % len(stage.loops)]

    def bind(s, stage):
        outer, inner = stage.split(loop(stage, first), size)
        stage.bind(inner, THREADS[choice % 3])
        if second % 2 and not stage.reduces(outer):
            stage.bind(outer, BLOCKS[second % 3])

    def attach(s, stage):
        consumer = s.stages[min(at + 1 + later % 2, len(stages) - 1)]
        stage.compute_at(consumer, loop(consumer, first))
        stage.set_scope(["local", "shared"][choice % 2])

    def cache_read(s, stage):
        inputs = stage.op.input_tensors
        s[s.cache_read(inputs[second % len(inputs)], ["local", "shared"][choice % 2], [stage.op])].compute_at(
            stage, loop(stage, first)
        )

    def cache_write(s, stage):
        cache = s.cache_write(stage.op.outputs, "local")
        s[cache[0] if isinstance(cache, tuple) else cache].compute_at(stage, loop(stage, first))

    def follow(s, stage):
        s.stages[min(at + 1, len(stages) - 1)].reverse_compute_at(stage, loop(stage, first))

    def reduced(stage):
        return next((x for x in stage.loops[:: 1 - 2 * (choice % 2)] if stage.reduces(x)), loop(stage, 0))

    steps = {
        "split": lambda s, stage: stage.split(loop(stage, first), size),
        "nparts": lambda s, stage: stage.split(loop(stage, first), nparts=size),
        "fuse": lambda s, stage: stage.fuse(loop(stage, first), loop(stage, first + 1)),
        "reorder": lambda s, stage: stage.reorder(
            *np.random.default_rng(choice).permutation(np.array(stage.loops, object))
        ),
        "tile": lambda s, stage: stage.tile(loop(stage, first), loop(stage, second), size, 1 + choice % 4),
        "vectorize": lambda s, stage: stage.vectorize(loop(stage, first)),
        "unroll": lambda s, stage: stage.unroll(stage.split(loop(stage, first), 2 + choice % 2)[1]),
        "parallel": lambda s, stage: stage.parallel(loop(stage, first)),
        "inline": lambda s, stage: stage.compute_inline(),
        "root": lambda s, stage: stage.compute_root(),
        "rfactor": lambda s, stage: s.rfactor(
            stage.op.outputs[0], stage.split(reduced(stage), size)[second % 2], -(later % 2)
        ),
        "across": lambda s, stage: stage.bind(stage.split(reduced(stage), size)[1], THREADS[second % 3]),
        "predicate": lambda s, stage: stage.set_store_predicate(
            te.thread_axis(THREADS[second % 3]) == choice % 2
        ),
        "decompose": lambda s, stage: stage.decompose_reduction(loop(stage, first)),
        "absorb": lambda s, stage: stage.reverse_compute_inline(),
        "follow": follow,
        "bind": bind,
        "attach": attach,
        "cache_read": cache_read,
        "cache_write": cache_write,
    }
    name = pick(
        rng, [*steps, "attach", "attach", "attach", "bind", "reorder", "follow", "follow", "decompose"]
    )
    return name, lambda s: steps[name](s, s.stages[at])


def random_schedule(rng, args):
    """Keeps each step after which both kinds of target still accept the schedule."""
    kept = []

    def replay(steps):
        schedule = te.create_schedule(args[-1])
        for _, step in steps:
            step(schedule)
        return schedule

    for _ in range(rng.integers(4, 30)):
        attempt = [*kept, random_step(rng, replay(kept).stages)]
        try:
            for target in ("cpu", "vulkan"):
                te.lower(replay(attempt), args, target)
        except ferrule.InvalidValueError:
            continue
        kept = attempt
    return replay(kept), [name for name, _ in kept]


def make_case(seed):
    rng = np.random.default_rng(seed)
    pipeline = Pipeline(rng)
    (tensors, arrays), (output, want) = zip(*pipeline.inputs, strict=True), pipeline.values[-1]
    return [*tensors, output], arrays, want, *random_schedule(rng, [*tensors, output])


def test_a_schedule_changes_no_result(seed):
    args, arrays, want, schedule, _ = make_case(seed)
    np.testing.assert_array_equal(te.build(te.create_schedule(args[-1]), args)(*arrays), want, strict=True)
    for target in ("cpu", "vulkan", "cuda")[: 3 if seed % 4 == 0 else 2]:
        got = runnable(te.build(schedule, args, target))(*arrays)
        np.testing.assert_array_equal(
            got, want, f"{target}:\n{te.lower(schedule, args, target)}", strict=True
        )


def test_every_kind_of_step_is_often_kept():
    counts = collections.Counter(name for seed in range(120) for name in make_case(seed)[-1])
    assert len(counts) == 20
    assert min(counts.values()) >= 3
