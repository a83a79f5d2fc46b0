"""Everyday TensorFlow functions and Keras layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import ferrule
from graphs import assert_close
from tf_checks import check, check_v1, covers, floats, ints, owned_by, v1

WEIGHTS = floats(2, 2)


def halves(combine):
    return lambda x: combine(*tf.split(x, 2, axis=1))


SMALL = {
    "add_scalar": (lambda x: x + 1, ()),
    "add_matrix": (lambda x: x + 1, (2, 2)),
    "constants": (lambda x: (x + WEIGHTS, x - WEIGHTS, x * WEIGHTS, x / WEIGHTS), (2, 2)),
    "strided_slice": (lambda x: tf.strided_slice(x, [1, 0, 0], [2, 1, 3], [1, 1, 1]), (3, 2, 3)),
    "split_and_pack": (lambda x: tf.stack(tf.split(x, 3, axis=1), axis=1), (1, 30)),
    "shape_as_data": (
        lambda x: x + tf.cast(tf.shape(x), tf.float32) * tf.ones_like(tf.shape(x), tf.float32),
        (3, 2, 3),
    ),
    "pack_twice": (lambda x: tf.stack([x, x]), (2, 3)),
    "maximum": (halves(tf.maximum), (1, 30)),
    "less": (halves(tf.less), (1, 30)),
    "equal": (halves(lambda a, b: tf.equal(tf.round(a), tf.round(b))), (1, 30)),
    "floormod": (halves(tf.math.floormod), (1, 30)),
    "cast": (lambda x: tf.cast(x * 5, tf.int32), (1, 30)),
    "move_axes": (
        lambda x: (tf.transpose(tf.expand_dims(x, 2), [0, 2, 1]), tf.reshape(x, (1, 2, 15))),
        (1, 30),
    ),
    "activations": (lambda x: (tf.tanh(x), tf.sigmoid(x), tf.nn.relu(x), tf.floor(x)), (1, 30)),
    "computed_axis": (
        lambda x: tf.raw_ops.ConcatV2(values=tf.split(x, 3, axis=1), axis=tf.add(1, 0)),
        (2, 30),
    ),
    "input_as_output": (lambda x: (x, 2 * x), (2, 2)),
    "argmax_default_axis": (
        lambda x: [f(x, axis) for f in (tf.argmax, tf.argmin) for axis in (None, 0, 1, 2)],
        (8, 4, 9),
    ),
    "sums": (lambda x: [tf.reduce_sum(x, axis) for axis in (None, 0, (0, 1))], (8, 4, 9)),
    "l2_normalize": (lambda x: tf.nn.l2_normalize(x, (0, 2), 1e-3), (1, 3, 20, 20)),
    "logical_xor": (lambda x: tf.math.logical_xor(x > 0, x[::-1] > 0), (4, 4, 3)),
    "moments": (lambda x: tf.nn.moments(x, [0, 2]), (3, 4, 5)),
    "tensordot": (lambda x: tf.tensordot(x, x, [[0, 2], [0, 2]]), (3, 4, 5)),
    "sorting": (lambda x: (tf.sort(x, 0), tf.argsort(x, 1, "DESCENDING")), (3, 4, 5)),
    "eye_and_trace": (lambda x: tf.linalg.trace(x) + tf.eye(tf.shape(x)[1]), (4, 4)),
    "logsumexp": (lambda x: tf.reduce_logsumexp(x, -1), (3, 5)),
    "gelu_and_swish": (lambda x: (tf.nn.gelu(x), tf.nn.gelu(x, approximate=True), tf.nn.silu(x)), (3, 9)),
    "meshgrid": (lambda x: tf.meshgrid(x[0], tf.linspace(0.0, 1.0, 4)), (2, 3)),
    "repeat": (lambda x: (tf.repeat(x, 2, 1), tf.repeat(x, [1, 0, 3], 0)), (3, 2)),
    "resize_with_pad": (lambda x: tf.image.resize_with_pad(x, 9, 4), (1, 6, 8, 3)),
    "standardize": (tf.image.per_image_standardization, (2, 5, 7, 3)),
    "crop_or_pad": (lambda x: tf.image.resize_with_crop_or_pad(x, 3, 10), (1, 5, 7, 3)),
}


@pytest.mark.parametrize("name", SMALL)
def test_small_functions(name):
    function, shape = SMALL[name]
    check(function, floats(*shape))
    check_v1(function, floats(*shape))


@pytest.mark.parametrize(
    "name", ["moments", "tensordot", "sorting", "eye_and_trace", "resize_with_pad", "crop_or_pad"]
)
def test_small_functions_traced_for_any_size(name):
    function, shape = SMALL[name]
    check(
        function, floats(*shape), more=[[floats(*(size + 4 for size in shape))]], shapes=[[None] * len(shape)]
    )


def test_sizes_that_depend_on_data():
    def function(x, counts):
        kept = tf.boolean_mask(x, x[:, 0] > 0)
        return (
            kept,
            tf.zeros_like(kept)[1:],
            tf.repeat(x, counts, 0),
            tf.sequence_mask(counts),
            x[: counts[0]],
        )

    check(
        function,
        floats(5, 2),
        ints(5, low=0, high=4),
        more=[[-abs(floats(1, 2)), np.int32([0])]],
        shapes=[(None, 2), (None,)],
        graph=False,
    )


@pytest.mark.parametrize("shape", [(100,), (3, 100)])
@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("form", ["plain", "binary", "weighted"])
def test_bincount(shape, axis, form):
    weights = floats(*shape) if form == "weighted" else None

    def count(**limits):
        return lambda x: tf.math.bincount(x, weights, axis=axis, binary_output=form == "binary", **limits)

    values, any_size = ints(*shape, low=0, high=24), [[None] * len(shape)]
    check(count(minlength=20, maxlength=20), values, shapes=any_size)
    check(count(), values, more=[[values // 3]], shapes=any_size, graph=False)


@covers(
    "VarHandleOp ReadVariableOp ResourceGather ResourceGatherNd VariableShape StatefulPartitionedCall "
    "PartitionedCall NoOp Const Placeholder"
)
def test_variables_and_calls():
    module = tf.Module()
    module.table, module.unused = tf.Variable(floats(9, 4)), tf.Variable(["a string"])
    scale = tf.constant(floats(200))
    inner = tf.function(lambda x: x * scale[:4] + tf.reduce_sum(module.table))
    pure = tf.function(lambda x: (x + 1, x * x))

    def function(ids):
        rows = inner(inner(tf.gather(module.table, ids)))
        return (
            pure(rows)[1],
            module.table.gather_nd(ids[:, :1]),
            tf.raw_ops.VariableShape(input=module.table.handle),
        )

    check(owned_by(module, function), ints(2, 3, low=0, high=9))
    check_v1(lambda x: x + v1.get_variable("w", (3,)), floats(3))


@covers("VariableV2")
def test_reference_variables():
    check_v1(lambda x: x @ v1.get_variable("w", (4, 3), use_resource=False), floats(2, 4))


# ---- Keras ----

layers = keras.layers
SEQUENCE, IMAGE = (None, None, 6), (None, 9, 8, 4)
LAYERS = {
    "lstm": (lambda: layers.LSTM(5, return_sequences=True, return_state=True), SEQUENCE),
    "lstm_backwards": (lambda: layers.LSTM(5, go_backwards=True), SEQUENCE),
    "gru": (lambda: layers.GRU(5, return_sequences=True), SEQUENCE),
    "gru_reset_before": (lambda: layers.GRU(5, reset_after=False), SEQUENCE),
    "simple_rnn": (lambda: layers.SimpleRNN(5), SEQUENCE),
    "stacked_cells": (lambda: layers.RNN([layers.LSTMCell(4), layers.GRUCell(3)]), SEQUENCE),
    "bidirectional": (lambda: layers.Bidirectional(layers.LSTM(3, return_sequences=True)), SEQUENCE),
    "masked": (
        lambda: lambda x: layers.GRU(3, return_sequences=True)(layers.Masking()(keras.ops.relu(x - 1))),
        SEQUENCE,
    ),
    "time_distributed": (lambda: layers.TimeDistributed(layers.Dense(3)), SEQUENCE),
    "conv_lstm": (lambda: layers.ConvLSTM1D(2, 3, padding="same"), (None, None, 5, 2)),
    "attention": (lambda: lambda x: layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True), SEQUENCE),
    "grouped_attention": (lambda: lambda x: layers.GroupQueryAttention(4, 4, 2)(x, x), SEQUENCE),
    "dot_attention": (
        lambda: lambda x: layers.Attention(use_scale=True)([x, x], return_attention_scores=True),
        SEQUENCE,
    ),
    "additive_attention": (lambda: lambda x: layers.AdditiveAttention()([x, x]), SEQUENCE),
    "layer_norm": (layers.LayerNormalization, SEQUENCE),
    "causal_conv": (lambda: layers.Conv1D(3, 3, padding="causal", dilation_rate=2), SEQUENCE),
    "group_norm": (lambda: layers.GroupNormalization(2), IMAGE),
    "batch_norm": (layers.BatchNormalization, IMAGE),
    "grouped_conv": (lambda: layers.Conv2D(6, 3, groups=2), IMAGE),
    "separable_conv": (
        lambda: layers.SeparableConv2D(3, 3, dilation_rate=2, depth_multiplier=2, padding="same"),
        IMAGE,
    ),
    "transposed_conv": (
        lambda: layers.Conv2DTranspose(3, 3, strides=2, padding="same"),
        (None, None, None, 4),
    ),
    "upsampling": (
        lambda: lambda x: layers.UpSampling2D(2, interpolation="bilinear")(layers.UpSampling2D(3)(x)),
        (None, None, None, 4),
    ),
    "flatten": (lambda: lambda x: layers.Dense(3, "softmax")(layers.Flatten()(layers.PReLU()(x))), IMAGE),
}


@pytest.mark.parametrize("name", LAYERS)
def test_keras_layers(name):
    make, shape = LAYERS[name]
    keras.utils.set_random_seed(0)
    x = keras.Input(batch_shape=shape)
    model = keras.Model(x, make()(x))
    model.set_weights([w + floats(*w.shape, low=0, high=0.3) for w in model.get_weights()])
    first, second = (floats(*(size or open_size for size in shape)) for open_size in (7, 1))
    loops = not {"While", "StatelessWhile"}.isdisjoint(
        op.type
        for op in tf.function(model).get_concrete_function(tf.TensorSpec(shape)).graph.get_operations()
    )
    check(owned_by(model, lambda t: model(t)), first, more=[[second]], shapes=[shape], graph=not loops)
    assert_close(ferrule.compile(model).run({x.name: first}), tf.nest.flatten(model(first)))


def test_dropout_in_a_recurrent_layer_is_off():
    """Keras still advances its seed, which is a variable."""
    model, x = (
        keras.Sequential([keras.Input((None, 6)), layers.LSTM(5, dropout=0.5, recurrent_dropout=0.5)]),
        floats(2, 3, 6),
    )
    assert_close([ferrule.compile(model)(x)], [model(x)])


def test_keras_models_name_their_inputs_and_outputs():
    words, extra = keras.Input((None,), dtype="int32", name="words"), keras.Input((3,), name="extra")
    summary = layers.LSTM(3)(layers.Embedding(10, 4, mask_zero=True)(words))
    model = keras.Model(
        {"words": words, "extra": extra}, {"sum": summary + extra, "dense": layers.Dense(2)(extra)}
    )
    feeds = {"words": np.int32([[3, 9, 0, 0], [1, 2, 3, 4]]), "extra": floats(2, 3)}
    compiled, want = ferrule.compile(model), model(feeds)
    assert [port.name for port in compiled.outputs] == ["dense", "sum"]
    assert_close(compiled.run(feeds), [want["dense"], want["sum"]])


def test_models_that_declare_no_inputs_are_traced_from_examples():
    class Doubler(keras.Model):
        def call(self, x):
            return 2 * x

    x = floats(2, 3)
    for source in (Doubler(), tf.function(lambda t: 2 * t)):
        with pytest.raises(ferrule.InvalidValueError, match="example_inputs"):
            ferrule.compile(source)
        assert_close([ferrule.compile(source, example_inputs=(x,))(x)], [2 * x])
    sequential = keras.Sequential([keras.Input((3,)), layers.Dense(2)])
    assert_close([ferrule.compile(sequential)(x)], [sequential(x)])


def test_a_compiled_function_keeps_the_values_that_its_variables_had():
    variable, x = tf.Variable(floats(300)), floats(300)
    function = tf.function(lambda t: t + variable).get_concrete_function(tf.TensorSpec([300]))
    model, want = ferrule.compile(function), function(x)
    variable.assign_add(tf.ones(300))
    assert_close([model(x)], [want])
    assert_close([ferrule.compile(function)(x)], [function(x)])
