"""Operands at the edge of what an operator takes. TensorFlow gives the answer or the error."""

import numpy as np
import pytest
import tensorflow as tf

import ferrule
from tf_checks import check

raw = tf.raw_ops


def traced(function, *arrays):
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in arrays]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def assert_both_refuse(function, good, bad, message):
    concrete = traced(function, *good)
    model = ferrule.compile(concrete)
    with pytest.raises(tf.errors.OpError):
        concrete(*map(tf.constant, bad))
    with pytest.raises(ferrule.Error, match=message):
        model(*bad)
    np.testing.assert_array_equal(model(*good), concrete(*map(tf.constant, good)).numpy(), strict=True)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("op", ["Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"])
def test_integer_division_by_zero(op, dtype):
    x, good, bad = np.array([[7, -7, 0], [2, 3, -4], [2, 3, 0]], dtype)
    assert_both_refuse(lambda a, b: getattr(raw, op)(x=a, y=b), [x, good], [x, bad], "divided by zero")


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_powers_of_integers_wrap_and_cannot_be_negative(dtype):
    x, good, bad = np.array([[3, -2, 1], [100, 65, 0], [2, 2, -1]], dtype)
    assert_both_refuse(tf.pow, [x, good], [x, bad], "negative power")


def ones(ids):
    return tf.ones_like(ids, tf.float32)


OUT_OF_ORDER = {
    "SegmentSum": (lambda i: tf.math.segment_sum(ones(i), i), [0, 0, 2], [0, 2, 1]),
    "SegmentMax": (lambda i: tf.math.segment_max(ones(i), i), [0, 0, 2], [-1, 0, 1]),
    "SparseSegmentMean": (lambda i: tf.sparse.segment_mean(ones(i), [2, 1, 0], i), [0, 1, 1], [1, 0, 1]),
    "SparseToDense": (
        lambda i: raw.SparseToDense(sparse_indices=i, output_shape=[2, 3], sparse_values=1, default_value=0),
        [[0, 2], [1, 0]],
        [[1, 0], [1, 0]],
    ),
    "InvertPermutation": (tf.math.invert_permutation, [2, 0, 1], [2, 0, 0]),
    "HistogramFixedWidth": (
        lambda i: tf.histogram_fixed_width(tf.sqrt(tf.cast(i, tf.float32)), [0.0, 4.0], 2),
        [1, 9],
        [1, -9],
    ),
}


@pytest.mark.parametrize("op", OUT_OF_ORDER)
def test_places_that_tensorflow_refuses(op):
    function, good, bad = OUT_OF_ORDER[op]
    assert_both_refuse(function, [np.int32(good)], [np.int32(bad)], "out of range")


def test_a_range_that_leads_away_from_its_limit():
    wide, backward = np.int32([-(2**31), 2**31 - 1, 2**30]), np.int32([5, 0, 1])
    assert_both_refuse(lambda x: tf.range(x[0], x[1], x[2]), [wide], [backward], "away from the limit")


def test_random_integers_from_an_empty_range():
    def draw(x):
        return tf.random.uniform([3], x[0], x[1], tf.int32)

    assert_both_refuse(draw, [np.int32([4, 5])], [np.int32([5, 4])], "minval must be below maxval")


def test_a_nan_bound_does_not_clip():
    def clip(x, low, high):
        return raw.ClipByValue(t=x, clip_value_min=low, clip_value_max=high)

    x, nan, one = np.float32([-2, np.nan, 3]), np.float32(np.nan), np.float32(1)
    check(clip, x, nan, one, more=[[x, one, nan], [x, one + 1, one]], tolerance=0)


def test_where_a_nan_goes_among_sorted_numbers():
    def places(x):
        edges = [-1.0, 0.0, 2.0]
        sides = [tf.searchsorted(edges, x, side) for side in ("left", "right")]
        return [*sides, raw.Bucketize(input=x, boundaries=edges)]

    check(places, np.float32([np.nan, 0, 5, -np.inf]))


@pytest.mark.parametrize("combine", [tf.sparse.segment_sum, tf.sparse.segment_mean])
def test_a_segment_of_more_halves_than_a_half_can_count(combine):
    first = np.zeros(3000, np.int32)
    check(lambda x, i: combine(x, i, i), np.float16([1]), first, graph=False, tolerance=0)


def test_a_check_whose_message_is_not_supported_still_holds():
    def checked(x):
        tf.debugging.Assert(tf.reduce_all(x > 0), ["too small:", tf.strings.as_string(x)])
        return x * 2

    assert_both_refuse(checked, [np.float32([1])], [np.float32([-1])], "too small")


def test_a_cut_drops_only_the_checks_of_what_it_cuts_off():
    with tf.Graph().as_default() as graph:
        text = tf.compat.v1.placeholder(tf.string, [1])
        x = tf.identity(tf.strings.to_number(text), "x")
        checks = [
            raw.Assert(condition=tf.strings.length(text)[0] > 0, data=["no text"]),
            raw.Assert(condition=x[0] > 0, data=["too small"]),
        ]
        with tf.control_dependencies(checks):
            tf.multiply(x, 2, "twice")
    model = ferrule.compile(graph, inputs=["x"], outputs=["twice"], shapes={"x": [1]})
    assert model(np.float32([3])).tolist() == [6]
    with pytest.raises(ferrule.Error, match="too small"):
        model(np.float32([-3]))


def test_a_check_that_cannot_be_computed_is_not_dropped():
    def checked(x):
        tf.debugging.Assert(tf.linalg.svd(x, compute_uv=False)[-1] > 0, ["singular"])
        return x * 2

    with pytest.raises(ferrule.UnsupportedError, match="Svd"):
        ferrule.compile(traced(checked, np.eye(2, dtype=np.float32)))


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
)
def test_a_git_lfs_pointer_in_a_saved_model(tmp_path, name):
    module = tf.Module()
    module.weight = tf.Variable([1.0, 2.0])
    module.run = tf.function(lambda x: x * module.weight, [tf.TensorSpec([2])], autograph=False)
    tf.saved_model.save(module, tmp_path / "model")
    (tmp_path / "model" / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ferrule.FormatError, match=f"{name}.* is a Git LFS pointer"):
        ferrule.compile(tmp_path / "model")
