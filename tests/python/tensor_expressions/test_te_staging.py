"""Scripts as stages, scans, and registered functions as stages. Python and numpy are the oracles."""

import runpy

import numpy as np
import pytest

import ferrule
from devices import runnable
from ferrule import ir, ops, te

N = 6
INDICES = ["i, j"] * 16 + ["j, i", "i, 5 - j", "i, 0", "(i + 1) % 6, j", "j // 2, i", "i, (i + j) % 6"]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def random_nest(rng):
    """Lines that use the arrays a, b and c, of which they may write the last two."""

    def element(*arrays, inside=""):
        indices = INDICES + [f"i, {inside}", f"{inside}, j"] * 6 * bool(inside)
        return f"{rng.choice(arrays)}[{rng.choice(indices)}]"

    def statement():
        target, term = element("b", "c"), element(*"aaaabc", inside="k")
        return [
            [f"{target} = {element('a', 'b', 'c')} - {element('a')} + j"],
            [
                f"if {rng.choice(['i < j', element('a', 'b') + ' > 0'])}:",
                f"    {target} = {element('a', 'c')}",
            ],
            ["for k in range(6):", f"    {target} {rng.choice(['+=', '-='])} {term}"],
            ["for k in range(6):", f"    {target} = max({target}, {term})"],
            [
                "for k in range(6):",
                f"    if k == {rng.choice([0, 0, 1])}:",
                f"        {target} = {element('a')}",
                f"    {target} += {term}",
            ],
            [f"old = {element('b')}", f"{element('b', 'c')} = 1", f"{target} = old"],
        ][rng.integers(6)]

    headers = [
        ["for i in range(6):", "for j in range(6):"],
        ["for j in te.parallel(6):", "for i in range(6):"],
        ["for f in range(36):", "i, j = f // 6, f % 6"],
        ["for i0 in range(2):", "for j in range(6):", "for i1 in range(4):", "i = i0 * 4 + i1", "if i < 6:"],
        [
            "for f0 in range(5):",
            "for f1 in range(8):",
            "f = f0 * 8 + f1",
            "i, j = f // 6, f % 6",
            "if f < 36:",
        ],
        ["for i in range(6):", "for j in range(i):"],
    ]
    lines, depth = [], 1
    for line in headers[rng.integers(len(headers))]:
        lines.append("    " * depth + line)
        depth += line.endswith(":")
    return lines + ["    " * depth + line for _ in range(rng.integers(1, 3)) for line in statement()]


def random_script(seed, folder):
    rng = np.random.default_rng(seed)
    lines = [
        "from ferrule import te",
        "@te.script(staged=True)",
        "def function(a):",
        *(f"    {name} = te.output_tensor((6, 6), 'int32')" for name in "bc"),
        "    for i in range(6):",
        "        for j in range(6):",
        "            b[i, j], c[i, j] = 0, a[j, i]",
        *random_nest(rng),
        "    return b, c",
    ]
    (path := folder / f"script{seed}.py").write_text("\n".join(lines))
    return runpy.run_path(str(path))["function"], "\n".join(lines)


@pytest.mark.parametrize("start", range(0, 120, 30))
def test_staging_changes_no_result(start, tmp_path):
    a, data = te.placeholder((N, N), "int32"), np.random.default_rng(0).integers(-3, 4, (N, N), np.int32)
    all_formulas = 0
    for seed in range(start, start + 30):
        function, text = random_script(seed, tmp_path)
        schedule = te.create_schedule(outputs := function(a))
        all_formulas += all(stage.op.axis for stage in schedule.stages)
        np.testing.assert_array_equal(te.build(schedule, [a, *outputs])(data), function(data), text)
    assert 3 <= all_formulas <= 27


@te.script(staged=True)
def dense_relu(x, w):
    sums, out = te.allocate((x.shape[0], 16)), te.output_tensor((x.shape[0], 16))
    for i in range(x.shape[0]):
        for j in range(16):
            sums[i, j] = 0
            for k in range(x.shape[1]):
                sums[i, j] += x[i, k] * w[k, j]
            out[i, j] = max(sums[i, j], 0)
    return out


def test_a_staged_script_can_be_scheduled():
    x, w = te.placeholder((te.var("n"), 5), name="x"), te.placeholder((5, 16), name="w")
    s = te.create_schedule(out := dense_relu(x, w))
    assert len(s.stages) == 2
    sums = s.stages[0]
    rows, columns, depth = sums.loops
    outer, inner = sums.split(rows, 4)
    sums.reorder(depth, inner, columns)
    s[out].reverse_compute_at(sums, outer)
    assert "f32[64]" in repr(te.lower(s, [x, w, out]))
    a, b = normal(10, 5), normal(5, 16)
    np.testing.assert_allclose(te.build(s, [x, w, out])(a, b), np.maximum(a @ b, 0), atol=1e-5)


@pytest.mark.parametrize(("dtype", "kernel"), [("float32", "matmul"), ("float64", "matmul"), ("int32", None)])
def test_an_operator_that_sums_products_gets_the_librarys_kernel(dtype, kernel):
    def product(x, y):
        k = te.reduce_axis(x.shape[0])
        return te.compute((y.shape[0], x.shape[1]), lambda i, j: te.sum(x[k, j] * y[i, k], axis=k))

    te.register_operator("product_of_two", product, replace=True)
    x, y = ir.Var("x", ir.TensorType((24, 40), dtype)), ir.Var("y", ir.TensorType((32, 24), dtype))
    function = ir.Function([x, y], ops.product_of_two(x, y))
    a, b = (np.round(normal(*shape) * 3).astype(dtype) for shape in [(24, 40), (32, 24)])
    assert ("matmul" in repr(ir.optimize(ir.Module({"main": function})))) == (kernel == "matmul")
    np.testing.assert_array_equal(ferrule.compile(function)(a, b), b @ a)
    te.unregister_operator("product_of_two")


@pytest.mark.parametrize("target", ["cpu", "vulkan", "cuda"])
def test_a_scan_of_independent_columns_is_parallel(target):
    m, n = te.var("m"), te.var("n")
    x, state = te.placeholder((m, n)), te.placeholder((m, n))
    first = te.compute((2, n), lambda t, i: x[t, i])
    halved = te.compute((m, n), lambda t, i: state[t - 2, i] / 2)
    result = te.scan(first, te.compute((m, n), lambda t, i: halved[t, i] + x[t, i]), state)
    lowered = te.lower(te.create_schedule(result), [x, result])
    assert "parallel" in repr(lowered)
    want = (data := normal(7, 130)).copy()
    for t in range(2, 7):
        want[t] += want[t - 2] / 2
    np.testing.assert_allclose(runnable(te.build(lowered, target=target))(data), want, atol=1e-6)


def test_a_scan_with_two_states_and_a_reduction():
    w, h, total = te.placeholder((4, 4)), te.placeholder((5, 4)), te.placeholder(5)
    k = te.reduce_axis(4)
    mixed = te.compute((5, 4), lambda t, i: te.sum(h[t - 1, k] * w[k, i], axis=k))
    updates = [
        te.compute((5, 4), lambda t, i: te.tanh(mixed[t, i])),
        te.compute(5, lambda t: total[t - 1] + mixed[t, 0]),
    ]
    results = te.scan(
        [te.compute((1, 4), lambda t, i: 1.0), te.compute(1, lambda t: 0.0)], updates, [h, total]
    )
    weights, rows, sums = normal(4, 4), [np.ones(4)], [0]
    for _ in range(4):
        sums.append(sums[-1] + (rows[-1] @ weights)[0])
        rows.append(np.tanh(rows[-1] @ weights))
    got = te.build(te.create_schedule(results), [w, *results])(weights)
    np.testing.assert_allclose(got[0], rows, atol=1e-5)
    np.testing.assert_allclose(got[1], sums, atol=1e-5)


def test_mistakes_in_a_scan():
    state, first = te.placeholder(5, name="state"), te.compute(1, lambda t: 0.0)
    with pytest.raises(ValueError, match=r'reads row .* of "state"'):
        te.scan(first, te.compute(5, lambda t: state[t] + 1), state)
    with pytest.raises(ValueError, match="does not match"):
        te.scan(first, te.compute(6, lambda t: state[t - 1]), state)
    result = te.scan(first, te.compute(5, lambda t: state[t - 2]), state)
    with pytest.raises(ferrule.OutOfRangeError):
        te.build(te.create_schedule(result), [result])()


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_a_registered_function_as_a_stage(target):
    x = te.placeholder(te.var("n"))
    doubled = te.compute(x.shape, lambda i: x[i] * 2)
    ordered, places = te.call_function("test.order", doubled, like=[x, te.placeholder(x.shape, "int64")])
    out = te.compute(x.shape, lambda i: ordered[i] + places[i])
    kernel = runnable(te.build(te.create_schedule(out), [x, out], target))
    ferrule.register_function("test.order", lambda x: (np.sort(x), np.argsort(x)), replace=True)
    assert kernel(np.float32([3, 1, 2])).tolist() == [3, 6, 6]
    ferrule.unregister_function("test.order")


def test_statements_outside_loops_share_a_kernel():
    @te.script(staged=True)
    def reverse(x):
        out = te.output_tensor(300)
        for i in te.unroll(300):
            out[i] = x[299 - i]
        return out

    x = te.placeholder(300)
    s = te.create_schedule(out := reverse(x))
    assert len(s.stages) == 1
    np.testing.assert_array_equal(te.build(s, [x, out])(data := normal(300)), data[::-1])
