"""Branches, loops, sequences, functions and inputs that decide structure, checked against ONNX Runtime."""

import numpy as np
import onnx.parser
import pytest

import ferrule
from graphs import assert_close, normal, run_peer


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')


def agrees(compiled, model, *calls):
    for arrays in calls:
        feeds = {port.name: array for port, array in zip(model.graph.input, arrays, strict=True)}
        given = {name: value for name, value in feeds.items() if value is not None}
        assert_close(compiled.run(feeds), run_peer(model, given))


def i64(value):
    return np.array(value, np.int64)


def test_branch_on_data_with_results_of_different_sizes(build, rng):
    model = parse("""g (float[n] x) => (float[?] y) {
        zero = Constant<value = float {0}>()
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, zero)
        y = If(positive) <then_branch = a () => (float[?] t) { t = Concat<axis = 0>(x, x) },
                          else_branch = b () => (float[?] e) { e = Neg(x) }>
    }""")
    agrees(build(model), model, [np.abs(normal(rng, 3))], [-np.abs(normal(rng, 5))])


LOOP = """g (float[n] x, int64 most) => (float[?] grown, float[?, n] rows) {
    yes = Constant<value = bool {1}>()
    grown, rows = Loop(most, yes, x) <body = b (int64 i, bool c, float[?] s)
            => (bool more, float[?] next, float[n] row) {
        step = Cast<to = 1>(i)
        row = Add(x, step)
        next = Concat<axis = 0>(s, row)
        size = Size(next)
        limit = Constant<value = int64 {14}>()
        more = Less(size, limit)
    }>
}"""


def test_loop_that_grows_collects_and_stops_early(build, rng):
    model = parse(LOOP)
    agrees(
        build(model), model, [normal(rng, 2), i64(3)], [normal(rng, 5), i64(100)], [normal(rng, 1), i64(1)]
    )


def test_loop_of_no_steps(rng):
    x = normal(rng, 3)
    assert_close(ferrule.compile(parse(LOOP))(x, i64(0)), [x, np.zeros((0, 3), np.float32)])


def test_loop_that_changes_a_rank(rng):
    model = parse("""g (float[n] x, int64 count) => (y) {
        front = Constant<value = int64[1] {0}>()
        y = Loop(count, "", x) <body = b (int64 i, bool c, s) => (bool more, next) {
            more = Identity(c)
            next = Unsqueeze(s, front)
        }>
    }""")
    compiled, x = ferrule.compile(model), normal(rng, 3)
    assert_close([compiled(x, i64(2)), compiled(x, i64(0))], [x[None, None], x])


@pytest.mark.parametrize("length", ["4", "t"])
def test_scan_along_any_axis_and_direction(build, rng, length):
    model = parse(f"""g (float[3] start, float[3, {length}] a, float[{length}, 3] b) => (last, all) {{
        last, all = Scan(start, a, b) <num_scan_inputs = 2, scan_input_axes = [1, 0],
            scan_input_directions = [0, 1], scan_output_axes = [-1], scan_output_directions = [1],
            body = s (float[3] state, float[3] p, float[3] q) => (float[3] next, float[3] out) {{
                product = Mul(state, p)
                next = Add(product, q)
                out = Tanh(next)
            }}>
    }}""")
    agrees(build(model), model, [normal(rng, 3), normal(rng, 3, 4), normal(rng, 4, 3)])


def test_sequence_built_in_a_loop(build, rng):
    model = parse("""g (float[n, 2] x, int64 count, int64 at)
            => (float[?, 2] joined, float[?, 2] one, seq(float[?, 2]) rest) {
        none = SequenceEmpty()
        all = Loop(count, "", none) <body = b (int64 i, bool c, seq(float[?, 2]) s)
                => (bool more, seq(float[?, 2]) next) {
            more = Identity(c)
            zero = Constant<value = int64[1] {0}>()
            end = Unsqueeze(i, zero)
            part = Slice(x, zero, end)
            next = SequenceInsert(s, part)
        }>
        joined = ConcatFromSequence<axis = 0>(all)
        one = SequenceAt(all, at)
        rest = SequenceErase(all, at)
    }""")
    compiled = build(model)
    agrees(compiled, model, [normal(rng, 5, 2), i64(4), i64(-1)], [normal(rng, 2, 2), i64(3), i64(1)])
    with pytest.raises(ferrule.Error, match="range"):
        compiled(normal(rng, 5, 2), i64(2), i64(2))


def test_sequence_input_is_not_changed(build, rng):
    model = parse("""g (seq(float[?]) s, float[2] x) => (seq(float[?]) longer, int64 length) {
        longer = SequenceInsert(s, x)
        length = SequenceLength(s)
    }""")
    compiled = build(model)
    agrees(compiled, model, [[normal(rng, 1), normal(rng, 4)], normal(rng, 2)], [[], normal(rng, 2)])
    with pytest.raises(ferrule.Error, match="f32"):
        compiled([np.zeros(2, np.int8)], normal(rng, 2))


@pytest.mark.parametrize("keeps", [0, 1])
def test_split_to_a_sequence_of_any_length(build, rng, keeps):
    model = parse(
        f"g (float[2, n] x) => (seq(float[]) y) {{ y = SplitToSequence<axis = 1, keepdims = {keeps}>(x) }}"
    )
    agrees(build(model), model, [normal(rng, 2, 3)], [normal(rng, 2, 1)])


def test_optional_input_and_output(rng):
    model = parse("""g (optional(float[2]) maybe, float[2] x) => (optional(float[2]) y) {
        has = OptionalHasElement(maybe)
        y = If(has) <then_branch = a () => (optional(float[2]) t) {
                v = OptionalGetElement(maybe)
                s = Add(v, x)
                t = Optional(s)
            }, else_branch = b () => (optional(float[2]) e) { e = Optional<type = float[2]>() }>
    }""")
    compiled, x = ferrule.compile(model), normal(rng, 2)
    assert compiled.optional_inputs == ("maybe",)
    assert_close([compiled(x, x)], [x + x])
    assert compiled.run({"x": x}) == [None]


FUNCTIONS = """g (float[n] x) => (float[n] y) {
    a = local.twice<slope = 0.5>(x)
    y = local.twice(a, x)
}
<domain: "local", opset_import: ["": 18, "local": 1]>
twice <slope: float = 0.25> (x, low) => (y) {
    a = local.leaky<by = @slope>(x)
    b = local.leaky(a)
    y = Clip(b, low)
}
<domain: "local", opset_import: ["": 16]>
leaky <by> (x) => (y) { y = LeakyRelu<alpha: float = @by>(x) }
"""


def test_local_functions():
    x = np.float32([-8])
    leaked = x * 0.5 * 0.01 * 0.25 * 0.01
    assert_close([ferrule.compile(parse(FUNCTIONS))(x)], [np.maximum(leaked, x)])


def test_faults_in_functions_are_named():
    with pytest.raises(ferrule.FormatError, match="calls itself"):
        ferrule.compile(parse(FUNCTIONS.replace("local.leaky(a)", "local.twice(a)")))
    with pytest.raises(ferrule.UnsupportedError, match="Mystery"):
        ferrule.compile(parse(FUNCTIONS.replace("Clip", "Mystery")))


def test_axes_as_an_input(rng, tmp_path):
    model = parse("g (float[a, b, 4] x, int64[k] axes) => (y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    compiled = ferrule.compile(model)
    calls = [[normal(rng, 2, 3, 4), i64(axes)] for axes in ([0], [1, -1], [0], [])]
    agrees(compiled, model, *calls, [normal(rng, 5, 1, 4), i64([0])])
    with pytest.raises(
        ferrule.InvalidValueError, match=r'input "axes" decides the axes(.|\n)*fix that input'
    ):
        compiled.save(tmp_path / "model.frl")
    with pytest.raises(ferrule.InvalidValueError, match="axis 7"):
        compiled(normal(rng, 2, 3, 4), i64([7]))


def test_a_size_that_decides_a_rank(rng, tmp_path):
    model = parse("g (float[n, 1, 3] x) => (y) { y = Squeeze(x) }")
    compiled = ferrule.compile(model)
    agrees(compiled, model, *([normal(rng, n, 1, 3)] for n in (2, 1, 5)))
    with pytest.raises(ferrule.InvalidValueError, match="shapes="):
        compiled.save(tmp_path / "model.frl")
    ferrule.compile(model, shapes={"x": (1, 1, 3)}).save(tmp_path / "model.frl")


def test_an_input_of_unknown_rank(rng):
    model = parse("g (float[] x) => (y) { y = Softmax(x) }")
    agrees(ferrule.compile(model), model, [normal(rng, 3)], [normal(rng, 2, 5)], [normal(rng, 7)])


def test_axes_computed_from_large_data_are_refused():
    model = parse("""g (float[300, 2] x) => (y) {
        top = ReduceMax<keepdims = 0>(x)
        axis = Cast<to = 7>(top)
        y = CumSum(x, axis)
    }""")
    with pytest.raises(ferrule.UnsupportedError, match=r"axis of .*CumSum.* depends on data"):
        ferrule.compile(model)


def test_sizes_as_inputs_need_one_program(build, rng):
    model = parse("""g (float[n, 6] x, int64[3] shape, int64[1] start, int64[6] pads) => (y) {
        end = Constant<value = int64[1] {100}>()
        cube = Reshape(x, shape)
        part = Slice(cube, start, end)
        y = Pad(part, pads)
    }""")
    agrees(
        build(model),
        model,
        [normal(rng, 4, 6), i64([0, -1, 2]), i64([1]), i64([1, 0, 0, 0, -1, 2])],
        [normal(rng, 2, 6), i64([-1, 1, 3]), i64([-3]), i64([0] * 6)],
    )
