"""Branches and loops, in the forms of both versions of TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import ferrule
from graphs import assert_close
from tf_checks import COVERED, check, check_v1, covers, floats, operators_in, owned_by, v1


def numbers(*values):
    return [np.int32(value) for value in values]


def branch(x, n):
    return tf.cond(n > 2, lambda: (2 * x, x[0]), lambda: (3 * x, -x[1]))


def branches_of_different_sizes(x, n):
    return tf.cond(n > 2, lambda: x[:1], lambda: tf.concat([x, x], 0)) + 1


def nested_branches(x, n):
    first = tf.cond(
        n > 0, lambda: tf.cond(n > 2, lambda: x + 1, lambda: x * x), lambda: tf.constant(7.0, shape=x.shape)
    )
    return tf.cond(n > 0, lambda: first - x, lambda: -first)


def same_predicate_twice(x, n):
    holds = n > 2
    first = tf.cond(holds, lambda: x + 1, lambda: x - 1)
    return tf.cond(holds, lambda: first * 2, lambda: first * 3), first


def by_cases(x, n):
    return tf.case([(n < 1, lambda: x), (n < 4, lambda: tf.sin(x))], lambda: tf.exp(x))


def count_up(x, n):
    # The condition has the shape (1,).
    limit = tf.cast(n, tf.float32)[None] * 4
    return tf.while_loop(
        lambda i, j: tf.squeeze(i + j < limit), lambda i, j: (i + 2, j + 3), (3.0, x[0, 0] - 5)
    )


def with_captures(x, n):
    weights, shift = np.float32(np.arange(9).reshape(3, 3) / 9 - 0.4), tf.cos(x)
    return tf.while_loop(lambda i, h: i < n, lambda i, h: (i + 1, tf.tanh(h @ weights + shift)), (0, x))[1]


def growing(x, n):
    grow = lambda i, rows: (i + 1, tf.concat([rows, rows[-1:] * 2 - rows[i : i + 1]], 0))  # noqa: E731
    return tf.while_loop(
        lambda i, _: i < n, grow, (0, x), shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, 3]))
    )


def swapping(x, n):
    # Each variable changes only after the one before it has.
    loose = (tf.TensorShape([]), *[tf.TensorShape([None, 3])] * 3)
    return tf.while_loop(
        lambda i, *_: i < n,
        lambda i, a, b, c: (i + 1, tf.tile(x, [i, 1]), a, b),
        (0, x, x, x),
        shape_invariants=loose,
    )[3]


def nested_loops(x, n):
    def outer(i, total):
        def inner(j, h):
            return j + 1, tf.cond(tf.equal((i + j) % 2, 0), lambda: h + x[j % 2], lambda: h * 0.5)

        return i + 1, tf.while_loop(lambda j, _: j <= i, inner, (0, total))[1]

    return tf.while_loop(lambda i, _: i < n, outer, (0, tf.zeros(3)))[1]


def loop_in_branch(x, n):
    return tf.cond(n > 1, lambda: with_captures(x, n), lambda: x)


def at_most_three(x, n):
    return tf.while_loop(
        lambda h: tf.reduce_sum(tf.abs(h)) < tf.cast(n, tf.float32) * 20,
        lambda h: (h * 2,),
        (x,),
        maximum_iterations=3,
    )


def mapping(x, n):
    scanned = tf.scan(lambda total, row: total * 0.5 + row, x)
    return tf.map_fn(lambda row: row * tf.cast(n, tf.float32), scanned), tf.foldl(tf.maximum, x)


PROGRAMS = [
    branch, branches_of_different_sizes, nested_branches, same_predicate_twice, by_cases, count_up,
    with_captures, growing, swapping, nested_loops, loop_in_branch, at_most_three, mapping,
]  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("compare", [check, check_v1])
def test_control_flow(program, compare):
    compare(
        program, floats(2, 3), np.int32(3), more=[[floats(2, 3), n] for n in numbers(0, 1, 6)], graph=False
    )


@pytest.mark.parametrize("program", [branch, with_captures, growing, nested_loops, mapping])
@pytest.mark.parametrize("compare", [check, check_v1])
def test_control_flow_at_any_size(program, compare):
    compare(
        program,
        floats(2, 3),
        np.int32(3),
        more=[[floats(5, 3), np.int32(1)]],
        shapes=[(None, 3), ()],
        graph=False,
    )


def by_index(x, n):
    return tf.switch_case(n, [lambda: x, lambda: with_captures(x, n + 1), lambda: x * x])


@pytest.mark.parametrize("program", [*PROGRAMS, by_index])
def test_freezing_a_function_lowers_its_control_flow(program):
    x = floats(2, 3)
    function = tf.function(program, autograph=False).get_concrete_function(tf.constant(x), tf.constant(0))
    frozen = convert_variables_to_constants_v2(function)
    graph_def = frozen.graph.as_graph_def()
    assert ("_SwitchN" if program is by_index else "Switch") in operators_in(graph_def)
    for model in map(ferrule.compile, (frozen, graph_def)):
        for n in numbers(0, 1, 3):
            assert_close(
                tf.nest.flatten(model(x, n)), tf.nest.flatten(function(tf.constant(x), tf.constant(n)))
            )


COVERED.add("_SwitchN")


@covers("If StatelessIf")
@pytest.mark.parametrize("condition", [True, False])
def test_a_constant_condition_leaves_no_branch(condition):
    double, triple = (
        tf.function(lambda x, k=k: k * x).get_concrete_function(tf.TensorSpec((2, 2))) for k in (2, 3)
    )

    def function(x):
        branches = {"input": [x], "Tout": [tf.float32], "then_branch": double, "else_branch": triple}
        return tf.raw_ops.If(cond=condition, output_shapes=[(2, 2)], **branches), tf.raw_ops.StatelessIf(
            cond=condition, **branches
        )

    check(function, floats(2, 2))


def test_conditions_that_are_no_scalar_bool():
    first, second = (tf.function(lambda k=k: tf.constant(k)).get_concrete_function() for k in (1, 2))

    def function(*conditions):
        return [
            tf.raw_ops.If(cond=c, input=[], Tout=[tf.int32], then_branch=first, else_branch=second)
            for c in conditions
        ]

    check(
        function,
        np.float32(0.5),
        np.zeros(2, np.int32),
        more=[[np.float32(0), np.zeros(0, np.int32)]],
        shapes=[(), (None,)],
        graph=False,
    )


@covers("StatelessWhile")
def test_a_loop_whose_condition_is_a_vector():
    def function(x):
        return tf.while_loop(lambda i: i < x, lambda i: (i + 2,), [3.0]), tf.while_loop(
            lambda i, j: i + j < x, lambda i, j: (i + 2, j + 3), [3.0, 5.0]
        )

    check(function, np.float32([20]), more=[[np.float32([6])], [np.float32([-1])]], graph=False)


@covers("Case StatelessCase While")
def test_cases_and_loops_with_variables():
    module = tf.Module()
    module.weights = tf.Variable(floats(3, 3))

    def function(x, n):
        stateless = tf.switch_case(n, [lambda: x, lambda: -x, lambda: x * x])
        stateful = tf.switch_case(n, [lambda: x @ module.weights, lambda: x], lambda: x + module.weights[0])
        return stateless, tf.while_loop(
            lambda i, _: i < n, lambda i, h: (i + 1, h @ module.weights), (0, stateful)
        )

    check(
        owned_by(module, function),
        floats(2, 3),
        np.int32(0),
        more=[[floats(2, 3), n] for n in numbers(1, 2, 5, -1)],
        graph=False,
    )


@covers("Switch RefSwitch Merge Enter RefEnter Exit LoopCond NextIteration")
def test_reference_variables_in_version_1_control_flow():
    def build(x, n):
        weights = v1.get_variable("w", (3, 3), use_resource=False)
        chosen = tf.cond(n > 1, lambda: tf.raw_ops.Identity(input=weights._variable), lambda: tf.eye(3))
        step = lambda i, h: (i + 1, h @ chosen + tf.raw_ops.Identity(input=weights._variable)[0])  # noqa: E731
        return tf.while_loop(lambda i, _: i < n, step, (0, x))[1]

    check_v1(build, floats(2, 3), np.int32(3), more=[[floats(2, 3), np.int32(1)]], graph=False, frozen=False)


def test_switch_and_merge_by_hand():
    def build(x, holds):
        if_false, if_true = tf.raw_ops.Switch(data=x, pred=holds)
        return list(tf.raw_ops.Merge(inputs=[if_true * 2, if_false - 1]))

    check_v1(build, floats(3), np.True_, more=[[floats(3), np.False_]], graph=False)


def test_what_would_fail_in_a_branch_fails_only_if_it_is_taken():
    def function(x, holds):
        return tf.cond(holds, lambda: tf.reshape(x, [4, -1]), lambda: x)

    concrete = tf.function(function).get_concrete_function(
        tf.TensorSpec((None, None)), tf.TensorSpec((), tf.bool)
    )
    model, x = ferrule.compile(concrete, shapes={"x": (2, 3)}), floats(2, 3)
    assert_close([model(x, False)], [x])
    with pytest.raises(ferrule.InvalidValueError, match="cannot reshape"):
        model(x, True)


@covers("Assert")
@pytest.mark.parametrize("compare", [check, check_v1])
def test_assertions(compare):
    def function(x):
        with tf.control_dependencies([tf.debugging.assert_positive(x, "wanted {positive} numbers")]):
            return tf.sqrt(x)

    compare(function, abs(floats(4)), graph=False)
    model = ferrule.compile(tf.function(function), example_inputs=[floats(2)])
    with pytest.raises(ferrule.InvalidValueError, match=r"assertion failed: wanted \{positive\} numbers"):
        model([1, -1])


def test_unused_results_of_a_loop_are_not_computed():
    def function(x, n):
        step = lambda i, h, text: (i + 1, h * 2, tf.strings.as_string(i))  # noqa: E731
        return tf.while_loop(lambda i, *_: i < n, step, (0, x, ""))[1]

    check(function, floats(3), np.int32(4), graph=False)


# ---- Matmuls that are taken out of a recurrence ----

WIDE = floats(4, 128, 64) / 8


def stacked_layers(x):
    def step(t, low, high, outputs):
        low = tf.tanh(tf.concat([x[t], low], 1) @ WIDE[0])
        high = tf.tanh(tf.concat([high, low], 1) @ WIDE[1]) + low * tf.cast(t % 3, tf.float32)
        return t + 1, low, high, outputs.write(t, high)

    steps, zeros = tf.shape(x)[0], tf.zeros(tf.shape(x)[1:])
    *last, outputs = tf.while_loop(
        lambda t, *_: t < steps,
        step,
        (0, zeros, zeros, tf.TensorArray(tf.float32, steps, element_shape=(None, 64))),
    )
    return last, outputs.stack()


def stops_on_its_own_state(x):
    def step(t, low, high):
        low = low * 0.5 + x[t]
        return t + 1, low, tf.tanh(low @ WIDE[0, :64] + tf.sin(low) @ WIDE[1, :64] + high @ WIDE[2, :64])

    zeros = tf.zeros(tf.shape(x)[1:])
    return tf.while_loop(
        lambda t, low, _: (t < tf.shape(x)[0]) & (tf.reduce_sum(low) < 20), step, (0, zeros, zeros)
    )


def stops_on_the_product(x):
    def step(t, h):
        return t + 1, h + x[t] @ WIDE[0, :64]

    return tf.while_loop(
        lambda t, h: (t < tf.shape(x)[0]) & (tf.reduce_sum(h) < 20), step, (0, tf.zeros(tf.shape(x)[1:]))
    )


def dense_over_rows(x):
    return tf.map_fn(lambda row: tf.nn.relu(row @ WIDE[0, :64]) @ WIDE[1, :64] + row, x)


@pytest.mark.parametrize(
    "program", [stacked_layers, stops_on_its_own_state, stops_on_the_product, dense_over_rows]
)
@pytest.mark.parametrize("compare", [check, check_v1])
def test_recurrences(program, compare):
    # The longest takes several batches of steps. TensorFlow cannot stack an empty list of these.
    shapes = [
        (1, 1),
        (300, 33),
        *([(0, 2)] if program in (stops_on_its_own_state, stops_on_the_product) else []),
    ]
    more = [[floats(*shape, 64)] for shape in shapes]
    compare(program, floats(9, 2, 64), more=more, shapes=[(None, None, 64)], graph=False)


def test_a_rank_cannot_vary():
    function = tf.function(lambda x, holds: tf.cond(holds, lambda: x, lambda: x[0]))
    with pytest.raises(ferrule.UnsupportedError, match=r"rank cannot vary(?s:.*)cond"):
        ferrule.compile(function, example_inputs=[floats(2, 3), np.True_])
