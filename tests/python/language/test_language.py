"""What programs compute, under the debug executor, the virtual machine, and a saved file."""

import itertools
import signal
import threading

import numpy as np
import pytest

import ferrule
from ferrule import Data, ir, ops
from graphs import assert_close, normal
from programs import parse, plain, to_list


def test_mutual_recursion(build):
    is_even = build("""
        fn @main(%n: i64[]) { return if eq(%n, 0) { true } else { @odd(sub(%n, 1)) } }
        fn @odd(%n) { return if eq(%n, 0) { false } else { @main(sub(%n, 1)) } }""")
    assert [bool(is_even(n)) for n in range(7)] == [n % 2 == 0 for n in range(7)]


def test_only_the_chosen_branch_runs(build):
    lookup = build("""fn @main(%x: f32[n], %i: i64[]) {
        return if lt(%i, take(shape_of(%x), 0)) { take(%x, %i) } else { -1.0 } }""")
    assert [lookup([5, 6], i) for i in (1, 2, 900)] == [6, -1, -1]
    with pytest.raises(IndexError, match="line 2"):
        lookup([5, 6], -3)


def test_a_condition_may_have_any_shape_with_one_element(build):
    choose = build("fn @main(%c: bool[n, 1]) { return if %c { 1 } else { 2 } }")
    assert (choose([[True]]), choose([[False]])) == (1, 2)
    with pytest.raises(TypeError, match=r"one bool as the condition, but got bool\[2, 1\]"):
        choose([[True], [True]])


def test_closures_capture_values_and_sizes(build, rng):
    make = build("""fn @main(%x: f32[n]) {
        %doubled = add(%x, %x)
        return fn(%k: f32[]) { return fn(%y: f32[m]) {
            return reshape(concat(mul(%doubled, %k), %y), shape=[1, n + m]) } }
    }""")
    x, y = normal(rng, 3), normal(rng, 5)
    first, second = make(x), make(y)
    assert_close(
        [first(3)(y), second(-1)(x)], [np.concatenate([6 * x, y])[None], np.concatenate([-2 * y, x])[None]]
    )


def test_a_closure_may_call_itself(build):
    power = build("""fn @main(%base: f64[], %n: i32[]) {
        %go = fn(%k) { return if le(%k, 0) { f64[]{1} } else { mul(%base, %go(sub(%k, 1))) } }
        return %go(%n) }""")
    assert power(1.5, 9) == 1.5**9


def test_a_closure_needs_no_name_to_call_itself(build):
    go, k, n = ir.Var(), ir.Var(), ir.Var("n", ir.TensorType((), "int64"))
    total = ir.Function([k], ir.If(k <= 0, 0, k + go(k - 1)))
    assert build(ir.Function([n], ir.Let([(go, total)], go(n))))(100) == 5050


def test_effects_keep_their_order_and_number(build):
    model = build("""fn @main(%x: i64[]) {
        %log = ref(%x)
        %note = fn(%digit: i64[]) { write(%log, add(mul(read(%log), 10), %digit))  return %digit }
        %before = read(%log)
        %unused = %note(1)
        %pair = (%note(2), %note(2))
        if gt(%x, 0) { %note(3) } else { %note(4) }
        return %before, sub(%note(5), %note(6)), read(%log) }""")
    assert plain(model(9)) == (9, -1, 9122356)
    assert plain(model(0)) == (0, -1, 122456)


def test_a_failed_requirement_stops_later_effects(build):
    model = build("""fn @main(%cell: ref[i64[]], %x: f32[n]) {
        write(%cell, 1)
        require(3 > n && n >= 0, "too long")
        write(%cell, 2)
        return () }""")
    cell = ferrule.Ref(0)
    with pytest.raises(ValueError, match=r"too long\n  at line 3.*\n  with n = 4"):
        model(cell, np.zeros(4, np.float32))
    assert cell.value == 1


def test_a_shared_node_is_evaluated_once(build):
    flag, cell = ir.Var("flag", ir.TensorType((), "bool")), ir.RefNew(1)
    change = ir.If(flag, ir.RefWrite(cell, 7), ())
    model = build(ir.Function([flag], ir.Let([(None, change)], ir.RefRead(cell))))
    assert (model(True), model(False)) == (7, 1)


def test_nested_patterns_take_the_first_clause_that_fits(build):
    classify = build("""
        type Shape { Dot, Line(i64[]), Pair(Shape, Option[(Shape, i64[])]) }
        fn @main(%s: Shape) { return match %s {
          Pair(Dot, Some((Line(%a), %b))) => add(mul(%a, 100), %b)
          Pair(_, Some((_, %b))) => neg(%b)
          Pair(Line(%a), None) => %a
          _ => 0
        } }""")
    dot, line = Data("Dot"), Data("Line", 3)
    assert classify(Data("Pair", dot, Data("Some", (line, 4)))) == 304
    assert classify(Data("Pair", line, Data("Some", (line, 4)))) == -4
    assert classify(Data("Pair", dot, Data("Some", (dot, 5)))) == -5
    assert classify(Data("Pair", line, Data("None"))) == 3
    assert classify(Data("Pair", dot, Data("None"))) == classify(line) == 0


def test_a_partial_match_fails_by_name(build):
    with pytest.raises(ValueError, match="no clause matches Nil"):
        build("fn @main(%xs: List[i64[]]) { return @nth(%xs, 2) }")(to_list([1, 2]))


def test_generic_functions_are_specialised_for_each_use(build, rng):
    model = build("""
        fn @total(%start, %items) {
          return match %items { Nil => %start, Cons(%x, %rest) => add(%x, @total(%start, %rest)) } }
        fn @main(%a: f32[n, 2], %b: i8[]) {
          %square = fn(%x) { return mul(%x, %x) }
          return @total(%a, @map(%square, Cons(%a, Nil))), @total(%b, @map(%square, Cons(%b, Cons(%b, Nil))))
        }""")
    a = normal(rng, 3, 2)
    assert_close(model(a, 5), [a + a * a, np.int8(55)])


def test_parameters_may_stand_for_a_dtype_or_a_shape(build):
    model = build("""
        fn @repeat<'t: BaseType, 's: Shape>(%x: 't['s], %n: i64[]) -> 't['s] {
          return if eq(%n, 0) { %x } else { @repeat(add(%x, %x), sub(%n, 1)) } }
        fn @main(%a: u8[2], %b: f64[]) { return @repeat(%a, 3), @repeat(%b, 1) }""")
    assert_close(model([1, 40], 0.25), [np.uint8([8, 64]), np.float64(0.5)])


def test_shapes_may_change_as_a_loop_goes(build, rng):
    model = build("""
        fn @grow(%x: f32[n, 2], %k: i64[]) {
          return if eq(%k, 0) { %x } else { @grow(concat(%x, sum(%x, axis=0, keepdims=true)), sub(%k, 1)) } }
        fn @join(%xs: List[f32[?, 2]]) {
          return match %xs { Nil => f32[0, 2]{}, Cons(%x, %rest) => concat(%x, @join(%rest)) } }
        fn @main(%x: f32[m, 2], %k: i64[]) {
          return neg(@join(Cons(@grow(%x, %k), Cons(f32[1, 2]{7, 8}, Nil)))) }""")
    for rows, steps in ((0, 0), (1, 1), (3, 5)):
        x = want = normal(rng, rows, 2)
        for _ in range(steps):
            want = np.concatenate([want, want.sum(0, keepdims=True)])
        assert_close([model(x, steps)], [-np.concatenate([want, np.float32([[7, 8]])])])


def test_sizes_that_vary_need_no_annotation(build):
    model = build("""
        fn @append(%cell, %x) { return write(%cell, concat(read(%cell), %x)) }
        fn @double(%x, %k) { return if eq(%k, 0) { %x } else { @double(concat(%x, %x), sub(%k, 1)) } }
        fn @main(%x: i8[n], %k: i64[]) {
          %log = ref(%x)
          %grown = @iterate(fn(%v) { @append(%log, %v)  return concat(%v, i8[1]{0}) }, %k, %x)
          return neg(%grown), neg(read(%log)), neg(@double(%x, %k))
        }""")
    assert plain(model([1], 2)) == ([-1, 0, 0], [-1, -1, -1, 0], [-1] * 4)


def test_a_functions_own_sizes_stay_inside_it(build):
    model = build("""
        fn @before(%x: f32[n], %last, %k: i64[]) {
          return if eq(%k, 0) { sum(%last) } else { @before(concat(%x, %x), %x, sub(%k, 1)) } }
        fn @flip(%v: f32[k]) { return neg(%v) }
        fn @clip(%v: f32[k]) { return relu(%v) }
        fn @main(%x: f32[n], %y: f32[m], %c: bool[]) {
          %all = ref([])
          %first = fn(%v: f32[k]) {
            write(%all, @array_push(read(%all), %v))
            return neg(@array_get(read(%all), 0))
          }
          %chosen = if %c { @flip } else { @clip }
          %listed = @head(Cons(@flip, Nil))
          return @before(%x, %x, 2), @map(%first, Cons(%x, Cons(%y, Nil))),
                 neg(%chosen(%x)), neg(%chosen(%y)), neg(%listed(%x)), neg(%listed(%y))
        }""")
    assert plain(model([1, 2], [5], True)) == (6, [[-1, -2]] * 2, [1, 2], [5], [1, 2], [5])


def test_what_is_sure_to_fail_in_a_branch_fails_only_if_that_is_taken(build):
    model = build("""
        fn @peak(%cache: f32[t], %i: i64[]) { return if eq(%i, 1) { max(%cache) } else { 0.0 } }
        fn @biased(%bias, %x) { return match %bias { None => %x, Some(%b) => add(%x, %b) } }
        fn @main(%i: i64[]) {
          return if eq(%i, 2) { take(f32[2]{1, 2}, 5) } else { @biased(None, @peak(f32[0]{}, %i)) } }""")
    assert model(0) == 0
    with pytest.raises(ValueError, match=r"axis 0 is empty.*\n  at line 2, column \d+, called at line 5"):
        model(1)
    with pytest.raises(IndexError, match="at line 5"):
        model(2)


def test_code_grows_in_step_with_closures_that_use_one_another():
    def chain(count, annotation):
        lines = "".join(
            f"%f{i + 1} = fn(%v{annotation}, %k: i64[]) {{ return if eq(%k, 0) {{ neg(%f{i}(%v, 0)) }} "
            f"else {{ %f{i + 1}(neg(%f{i}(%v, %k)), sub(%k, 1)) }} }}\n"
            for i in range(count)
        )
        return parse(f"fn @main(%x: f32[2]) {{ %f0 = fn(%v, %k) {{ %v }} {lines} return %f{count}(%x, 0) }}")

    assert len(str(ir.normalize(chain(41, ": f32[2]"))).splitlines()) < 41 * 30
    assert plain(ferrule.compile(chain(41, ": f32[2]"))([1, 2])) == [-1, -2]
    assert plain(ferrule.compile(chain(3, ""))([1, 2])) == [-1, -2]


@pytest.mark.parametrize("shape", [(0,), (), (9,), (3, 0, 2), (4, 1, 5)])
def test_nonzero(build, rng, shape):
    x = ir.Var("x", ir.TensorType([f"d{i}" for i in range(len(shape))], "float32"))
    model = build(ir.Function([x], ops.nonzero(x)))
    for data in (
        np.round(normal(rng, *shape)),
        np.zeros(shape, np.float32),
        np.full(shape, np.nan, np.float32),
    ):
        assert_close([model(data)], [np.argwhere(data)])


def test_a_size_may_come_from_data(build):
    model = build("""fn @main(%x: f32[n], %sizes: i32[2]) {
        narrow(%sizes, shape[start, count])
        return mul(slice(%x, starts=[start], sizes=[count], steps=[1]),
                   cast(iota(shape=[count]), to=f32)) }""")
    assert plain(model([1, 2, 3, 4, 5], [1, 3])) == [0, 3, 8]
    assert plain(model([1, 2], [2, 0])) == []
    with pytest.raises(ValueError, match="not all within"):
        model([1, 2], [1, 2])
    with pytest.raises(ValueError, match="-1 cannot be a size"):
        model([1, 2], [0, -1])


def test_shapes_are_values(build):
    model = build(
        """fn @main(%s: shape[rows, 2], %x: f32[%s]) { return shape[2 * rows, 1], sum(%x, axis=0) }"""
    )
    assert plain(model((3, 2), np.ones((3, 2), np.float32))) == ([6, 1], [3, 3])
    with pytest.raises(ValueError, match=r"expected f32|takes"):
        model((3, 2), np.ones((4, 2), np.float32))
    with pytest.raises(ValueError, match=r"got the sizes \[3, 5\]"):
        model((3, 5), np.ones((3, 2), np.float32))


def test_sizes_that_types_could_not_compare_are_checked(build):
    model = build("""
        fn @pairs(%x: f32[2 * k], %like: f32[k]) { return reshape(%x, shape=[k, 2]) }
        fn @main(%xs: List[f32[?]]) { return @pairs(@head(%xs), narrow(@nth(%xs, 1), f32[2])) }""")
    vectors = [np.arange(n, dtype=np.float32) for n in range(6)]
    assert plain(model(to_list([vectors[4], vectors[2]]))) == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match=r"expected f32\[2\], but got f32\[3\]\n  at line 3"):
        model(to_list([vectors[4], vectors[3]]))
    with pytest.raises(ValueError, match=r"%x: expected f32\[k \* 2\]"):
        model(to_list([vectors[5], vectors[2]]))


def test_arrays_are_values(build):
    model = build("""fn @main(%xs: array[i64[]]) {
        %changed = @array_set(%xs, -1, 9)
        return %xs, @array_push(%changed, @array_length(%xs)), @array_pop(%changed),
               @array_get(%xs, 0), @array_fill(2, (1, 2.5)) }""")
    assert plain(model([1, 2])) == ([1, 2], [1, 9, 2], [1], 1, [(1, 2.5)] * 2)
    with pytest.raises(IndexError, match="index -1 is out of range for an array of 0 items"):
        model([])


def test_a_recurrent_network_over_an_array(build, rng):
    model = build("""fn @main(%xs: f32[steps, batch, 4], %w: f32[4, 4], %h0: f32[batch, 4]) {
        %inputs = @array_unstack(%xs)
        (_, %h, %ys) = @while(
          fn(%s) { return lt(%s[0], @array_length(%inputs)) },
          fn(%s) {
            (%t, %h, %ys) = %s
            %next = tanh(add(matmul(%h, %w), @array_get(%inputs, %t)))
            return add(%t, 1), %next, @array_push(%ys, %next)
          },
          (0, %h0, []))
        return %h, @array_stack(%ys) }""")
    for steps, batch in ((1, 1), (6, 3)):
        xs, w, states = normal(rng, steps, batch, 4), normal(rng, 4, 4), [normal(rng, batch, 4)]
        for x in xs:
            states.append(np.tanh(states[-1] @ w + x))
        assert_close(model(xs, w, states[0]), [states[-1], np.stack(states[1:])])


def test_constant_weights_that_a_loop_hands_on_are_packed_while_compiling(build, rng):
    a, b, x = normal(rng, 9, 9), normal(rng, 9, 9), normal(rng, 2, 9)
    loop = parse("""fn @loop(%w, %other, %h, %n) {
        return if eq(%n, 0) { %h } else { @loop(%other, %w, tanh(matmul(%h, %w)), sub(%n, 1)) } }""")
    h = ir.Var("h", ir.TensorType(x.shape, "f32"))
    module = loop | ir.Module({"main": ir.Function([h], ir.Global("loop")(a, b, h, 3))})
    assert_close([build(module)(x)], [np.tanh(np.tanh(np.tanh(x @ a) @ b) @ a)])
    assert "transpose" not in str(ir.optimize(module))


NUMBERS = [3, 1, 4, 1, 5]
PRELUDE_CASES = {
    "@id(%xs)": NUMBERS,
    "@compose(fn(%x) { return mul(%x, 2) }, @length)(%xs)": 10,
    "@iterate(fn(%x) { return mul(%x, 3) }, @head(%xs), 1)": 27,
    "@tail(%xs)": NUMBERS[1:],
    "@nth(%xs, 2)": 4,
    "@update(%xs, 3, 0)": [3, 1, 4, 0, 5],
    "@foldl(fn(%a, %x) { return add(mul(%a, 10), %x) }, 0, %xs)": 31415,
    "@foldr(fn(%x, %a) { return add(mul(%a, 10), %x) }, 0, %xs)": 51413,
    "@foldr1(fn(%x, %a) { return sub(%x, %a) }, %xs)": 3 - (1 - (4 - (1 - 5))),
    "@reverse(%xs)": NUMBERS[::-1],
    "@concat(%xs, @range(7, 10))": [*NUMBERS, 7, 8, 9],
    "@map(fn(%x) { return (%x, gt(%x, 2)) }, %xs)": [(x, x > 2) for x in NUMBERS],
    "@filter(fn(%x) { return ne(%x, 1) }, %xs)": [3, 4, 5],
    "@find(fn(%x) { return gt(%x, 3) }, %xs)": ("Some", 4),
    "@value_or(@option_map(fn(%x) { return neg(%x) }, @find(fn(%x) { return gt(%x, 8) }, %xs)), 6)": 6,
    "@zip(%xs, @tail(%xs))": list(itertools.pairwise(NUMBERS)),
    "@map_accuml(fn(%s, %x) { return add(%s, %x), %s }, 0, %xs)": (14, [0, 3, 4, 8, 9]),
    "@map_accumr(fn(%s, %x) { return add(%s, %x), %s }, 0, %xs)": (14, [11, 10, 6, 5, 0]),
    "@unfold(fn(%n) { return if eq(%n, 0) { None } else { Some((floordiv(%n, 2), %n)) } }, 11)": [
        11,
        5,
        2,
        1,
    ],
    "@tree_size(Rose(0, @map(fn(%x) { return Rose(%x, Nil) }, %xs)))": 6,
    "@tree_map(@length, Rose(%xs, Cons(Rose(Nil, Nil), Nil)))": ("Rose", 5, [("Rose", 0, [])]),
}


def test_the_prelude(build):
    model = build(f"fn @main(%xs: List[i64[]]) {{ return {', '.join(PRELUDE_CASES)} }}")
    assert dict(zip(PRELUDE_CASES, plain(model(to_list(NUMBERS))), strict=True)) == PRELUDE_CASES


def test_a_program_may_reuse_the_preludes_names(build):
    model = build("""
        fn @foldl(%x: i64[]) { return neg(%x) }
        fn @main() { return @foldl(@length(@range(0, 3))) }""")
    assert model() == -3


DEEP = """
    fn @depth(%n: i64[]) -> i64[] { return if eq(%n, 0) { 0 } else { add(@depth(sub(%n, 1)), 1) } }
    fn @main(%n: i64[]) { %list = @map(@id, @range(0, %n))  return @depth(%n), @length(%list), %list }"""


@pytest.mark.parametrize(("executor", "depth"), [("vm", 1_000_000), ("debug", 100_000)])
def test_deep_recursion_needs_no_machine_stack(executor, depth):
    model, results = ferrule.compile(parse(DEEP), executor=executor), []

    def run():
        found, length, _ = model(depth)  # The list is freed here too.
        results.extend([found, length])

    before = threading.stack_size(256 * 1024)
    try:
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
    finally:
        threading.stack_size(before)
    assert results == [depth, depth]


def test_endless_recursion_is_an_error():
    model = ferrule.compile(parse("fn @main(%n: i64[]) -> List[i64[]] { return Cons(%n, @main(%n)) }"))
    with pytest.raises(MemoryError, match="the stack is full"):
        model(1)


@pytest.mark.parametrize("executor", ["vm", "debug"])
def test_a_signal_stops_an_endless_loop(executor):
    model = ferrule.compile(
        parse("fn @main(%n: i64[]) -> i64[] { return @main(add(%n, 1)) }"), executor=executor
    )
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            model(0)
    finally:
        signal.signal(signal.SIGALRM, before)


def test_calls_that_fan_out_are_not_all_inlined():
    levels = "".join(
        f"fn @f{i + 1}(%c: bool[]) {{ return if %c {{ @f{i}(%c) }} else {{ @f{i}(%c) }} }}\n"
        for i in range(60)
    )
    model = ferrule.compile(parse(levels + "fn @f0(%c: bool[]) { return 7 }"), entry="f60")
    assert model(True) == 7


def test_threads_share_a_program(build):
    model = build(
        "fn @main(%n: i64[]) { return @foldl(fn(%a, %x) { return add(%a, %x) }, 0, @range(0, %n)) }"
    )
    results = {}
    threads = [threading.Thread(target=lambda n=n: results.update({n: model(n)})) for n in range(2000, 2008)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: sum(range(n)) for n in range(2000, 2008)}


@pytest.mark.parametrize(
    ("body", "feature"),
    [
        ("if lt(%n, 3) { %n } else { 0 }", "control flow"),
        ("@length(@range(0, %n))", "control flow|data types"),
        ("nonzero(%n)", "sizes that depend on data"),
        ("read(ref(%n))", "references"),
    ],
)
def test_the_graph_executor_points_to_vm(body, feature):
    with pytest.raises(ValueError, match=rf"({feature}), which the graph executor(.|\n)*use the executor vm"):
        ferrule.compile(parse(f"fn @main(%n: i64[]) {{ return {body} }}"), executor="graph")


def test_the_graph_executor_takes_what_resolves_while_compiling():
    text = """fn @main(%x: f32[2]) {
        return if lt(1, 2) { @compose(fn(%y) { return neg(%y) }, @id)(%x) } else { %x } }"""
    assert plain(ferrule.compile(parse(text), executor="graph")([1, -2])) == [-1, 2]


@pytest.mark.parametrize("executor", ["graph", "vm", "debug"])
def test_an_open_entry_point_compiles_for_each_signature(executor, rng, tmp_path):
    text = "fn @main(%x: tensor[...], %y) { return sum(add(%x, %y), axis=-1) }"
    model = ferrule.compile(parse(text), executor=executor)
    assert model.inputs[0] == ("x", None, None)
    for x, y in (
        (normal(rng, 2, 3), normal(rng, 3)),
        (np.int16([4, 5]), np.int16(1)),
        (normal(rng, 7, 1), 2.0),
    ):
        assert_close([model(x, y)], [(x + y).sum(-1, x.dtype)])
    with pytest.raises(TypeError, match="dtypes differ"):
        model(np.int16([1]), np.float32(1))
    with pytest.raises(
        ValueError, match=r'give a full type to input "x", which is tensor\[...\] and input "y"'
    ):
        model.save(tmp_path / "open.frl")


def test_an_open_entry_point_looks_into_its_arguments():
    model = ferrule.compile(
        parse("fn @main(%xs, %t) { return @foldl(fn(%a, %x) { return add(%a, %x) }, %t[0], %xs) }")
    )
    assert plain(model(to_list([np.int8([1, 2])] * 3), (np.int8([0, 1]), "unused"))) == [3, 7]
    assert plain(model(to_list([0.5] * 200), (1.0,))) == 101


def test_shapes_can_close_an_entry_point(tmp_path):
    module = parse("fn @flatten(%x: f32[...], %tag: 'a) { return cumsum(%x), %tag }")
    ferrule.compile(module, entry="flatten", shapes={"x": ("n", 2)}).save(tmp_path / "closed.frl")
    assert plain(ferrule.load(tmp_path / "closed.frl")([[1, 2], [3, 4]], 7)) == ([1, 3, 6, 10], 7)


def test_outputs_may_go_into_given_arrays(build):
    model = build("fn @main(%x: f32[n], %c: bool[]) { return if %c { %x } else { concat(%x, %x) } }")
    out = np.zeros(2, np.float32)
    assert model.run({"x": [3], "c": False}, out=[out])[0] is out
    assert plain(out) == [3, 3]
    with pytest.raises(ValueError, match=r"is float32\[1\], but the array given"):
        model.run({"x": [3], "c": True}, out=[out])
