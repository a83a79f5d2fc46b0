"""TensorFlow Lite files give what its interpreter gives."""

import flatbuffers
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from keras import layers

import ferrule
from command import ferrule as command
from ferrule import _core
from graphs import assert_close, kernel_precisions
from tf_checks import floats, ints
from tflite_models import FORMS, convert


def interpret(content, arrays):
    interpreter = Interpreter(
        model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    for port, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.resize_tensor_input(port["index"], array.shape)
    interpreter.allocate_tensors()
    for port, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def run(model, arrays):
    return model.run({port.name: x for port, x in zip(model.inputs, arrays, strict=True)})


def from_function(function, *arrays):
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in arrays]
    concrete = tf.function(lambda *x: tf.nest.flatten(function(*x))).get_concrete_function(*specs)
    return tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert()


def operators_of(content):
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    return {names[code.builtinCode] for code in schema.ModelT.InitFromPackedBuf(content).operatorCodes}


def picture_network():
    keras.utils.set_random_seed(0)
    picture = keras.Input((17, 15, 3))
    biased = {"bias_initializer": "random_normal"}
    x = layers.Conv2D(32, 3, 2, "same", activation="relu6", **biased)(picture)
    y = layers.DepthwiseConv2D(3, padding="same", activation="relu", **biased)(x)
    x = layers.MaxPool2D()(layers.ZeroPadding2D()(x + layers.Conv2D(32, 1, **biased)(y)))
    y = layers.Conv2DTranspose(8, 2, padding="same", **biased)(x)
    x = layers.Concatenate()(
        [layers.Conv2D(16, 3, padding="same", dilation_rate=2, activation="hard_silu")(x), y]
    )
    x = layers.AveragePooling2D(2)(layers.UpSampling2D()(x * layers.Activation("sigmoid")(x)))
    return keras.Model(picture, layers.Dense(48, **biased)(layers.GlobalAveragePooling2D()(x)))


@pytest.mark.parametrize("form", FORMS)
def test_a_network_in_each_form(form, tmp_path):
    content = convert(picture_network(), form, floats(8, 17, 15, 3))
    model = ferrule.compile(content)
    for x in (floats(1, 17, 15, 3), floats(3, 17, 15, 3)):
        if form == "full-integer":
            scale, zero = (
                float(model.metadata[f"{model.inputs[0].name}.{key}"]) for key in ("scale", "zero_point")
            )
            x = np.clip(np.round(x / scale + zero), -128, 127).astype(np.int8)
        (got,), (want,) = run(model, [x]), interpret(content, [x])
        if form == "full-integer":  # A sum may round to the next level, which moves what follows.
            assert got.dtype == np.int8
            assert np.abs(got - want.astype(int)).max() <= 2
        else:
            # Each engine rounds the activations of a dynamic-range model to 255 steps, in its own way.
            assert_close([got], [want], 2 / 255 if form == "dynamic-range" else 2e-5)
    if form in ("dynamic-range", "full-integer"):
        pinned = ferrule.compile(content, "x86-64-v3")
        assert any("int" in precision for precision in kernel_precisions(pinned, tmp_path))


X, Y, PICTURES, WHOLE = floats(3, 4), floats(3, 4), floats(2, 4, 6, 4), ints(3, 4, low=1)
ROWS = np.int32([0, 0, 2])


def elementwise(x, y, i):
    m, nn = tf.math, tf.nn
    unary = "abs ceil cos exp floor negative round sigmoid sign sin square tanh"
    binary = "add atan2 divide equal floormod greater greater_equal less less_equal"
    binary += " maximum minimum multiply not_equal"
    return (
        [getattr(m, name)(x) for name in unary.split()],
        [getattr(m, name)(x, y) for name in f"{binary} squared_difference subtract".split()],
        [f(abs(x)) for f in (m.log, m.sqrt, m.rsqrt, lambda v: v**y)],
        [f(x * 4) for f in (nn.elu, nn.gelu, nn.leaky_relu, nn.log_softmax, nn.relu, nn.relu6, nn.softmax)],
        (
            tf.clip_by_value(x, -1, 1),
            tf.clip_by_value(y, 0, 1),
            x * nn.relu6(x + 3) * (1 / 6),
            m.l2_normalize(x, -1),
        ),
        (i // 2, tf.cast(x * 9, tf.int32), tf.bitwise.bitwise_xor(i, 5), tf.bitwise.right_shift(i, 1)),
        (
            ~((x > 0) & (y > 0)) | (x > 1),
            tf.where(x > 0, x, y),
            tf.where(x[0] > 0, x, y),
            tf.add_n([x, y, x * x]),
        ),
    )


def moves(x, y, p, i):
    return (
        (tf.concat([x, y], 1), tf.stack([x, y], 1), tf.unstack(x), tf.split(x, 2, 1), tf.split(y, [1, 3], 1)),
        (
            tf.transpose(p, [0, 3, 1, 2]),
            p[1, ::-2, None, 1:],
            tf.slice(x, [1, 1], [2, -1]),
            tf.reverse(x, [1]),
        ),
        [tf.pad(x, [[1, 0], [2, 1]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")],
        (tf.pad(y, [[1, 0], [2, 1]], constant_values=3), tf.tile(x, [2, 1]), tf.reshape(x, [2, -1])),
        (
            tf.gather(p, i, axis=2),
            tf.gather(x, i, batch_dims=1),
            tf.gather_nd(p, i[:, None] // 2),
            tf.one_hot(i, 3, axis=0),
        ),
        (tf.nn.space_to_depth(p, 2), tf.nn.depth_to_space(p, 2), tf.reverse_sequence(x, i + 1, 1, 0)),
        (tf.space_to_batch(p, [2, 2], [[1, 1], [0, 2]]), tf.batch_to_space(p, [2, 1], [[1, 0], [0, 1]])),
        (tf.linalg.diag(x), tf.linalg.set_diag(x, y[:, 0]), tf.scatter_nd(i[:, None], x, [4, 4])),
    )


def searches(x, y, i):
    m, found = tf.math, tf.where(x > 0)
    reductions = (tf.reduce_max, tf.reduce_mean, tf.reduce_min, tf.reduce_prod, tf.reduce_sum)
    segments = (
        m.unsorted_segment_max,
        m.unsorted_segment_min,
        m.unsorted_segment_prod,
        m.unsorted_segment_sum,
    )
    size = tf.shape(found)[0]
    return (
        [f(x, axis, keeps) for f in reductions for axis, keeps in ((0, False), (-1, True))],
        (
            tf.reduce_any(x > 1, 1),
            tf.reduce_all(x > -1, 0),
            tf.argmax(x, 1),
            tf.argmin(x, 0, tf.int32),
            m.top_k(x, 2),
        ),
        (
            [f(x, i // 2, 2) for f in segments],
            m.segment_sum(x, i // 2),
            tf.cumsum(x, 1, True, True),
            tf.unique(i),
        ),
        (found, tf.range(size), tf.fill([size], x[0, 0]), tf.expand_dims(found, 1), tf.zeros_like(found)),
        (
            tf.squeeze(found[:, :1], 1),
            tf.broadcast_to(x[0], [size, 4]),
            tf.matmul(x[None], y[None], adjoint_b=True),
        ),
    )


def windows(p):
    spectrum, resize = tf.signal.rfft(p[0, :, :4]), tf.compat.v1.image.resize
    return (
        (
            tf.image.resize(p, (7, 5)),
            tf.image.resize(p, (7, 5), "nearest"),
            resize(p, (3, 9), align_corners=True),
        ),
        (
            tf.nn.lrn(p, 1, 2, 0.5, 0.75),
            tf.nn.avg_pool2d(p, (3, 2), (1, 2), "SAME"),
            tf.nn.max_pool2d(p, (2, 3), (2, 1), "SAME"),
        ),
        tf.nn.conv3d(p[None], floats(2, 3, 2, 4, 3), (1, 1, 2, 3, 1), "SAME"),
        tf.nn.conv2d(p, floats(2, 3, 2, 6), (1, 2), "VALID"),
        tf.nn.depthwise_conv2d(p, floats(2, 3, 4, 2), (1, 1, 1, 1), "SAME", dilations=(2, 1)),
        (tf.abs(spectrum), tf.math.real(spectrum), tf.math.imag(spectrum)),
        tf.nn.relu(p) - np.float32([0.1, 0.2, 0.3, 0.4]) * tf.nn.relu(-p),
    )


def suppression(boxes, scores):
    boxes = tf.concat([boxes[:, :2], boxes[:, :2] + abs(boxes[:, 2:]) + 1], 1)
    soft = tf.image.non_max_suppression_with_scores(boxes, scores, 3, 1.0, 0.0, 0.5)
    return tf.image.non_max_suppression(boxes, scores, 4, 0.2, 0.0), soft


def control_flow(x, i):
    for _ in tf.range(i[2]):
        x = x * 2 if tf.reduce_sum(x) > 0 else tf.concat([x[1:], tf.cos(x[:1])], 0)
    return x


FUNCTIONS = {
    elementwise: (X, Y, WHOLE),
    moves: (X, Y, PICTURES, ROWS),
    searches: (X, Y, ROWS),
    windows: (PICTURES,),
    suppression: (floats(9, 4), floats(9)),
    control_flow: (X, ROWS),
}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_operators(function):
    arrays = FUNCTIONS[function]
    content = from_function(function, *arrays)
    model = ferrule.compile(content)
    for given in (arrays, [-x if x.dtype.kind == "f" else x for x in arrays]):
        assert_close(run(model, given), interpret(content, given))


def test_a_recurrent_network():
    network = keras.Sequential(
        [keras.Input((5,), 2, "int32"), layers.Embedding(9, 6), layers.LSTM(4), layers.Dense(3)]
    )
    content, x = convert(network, "float"), ints(2, 5, low=0, high=9)
    assert "WHILE" in operators_of(content)
    assert_close(run(ferrule.compile(content), [x]), interpret(content, [x]))


def one_operator(name, inputs, output, options=None, variables=()):
    """The first input is fed, and the others are constants or None. `output` is an array like the result."""
    model, graph, op = schema.ModelT(), schema.SubGraphT(), schema.OperatorT()
    model.version, model.subgraphs, model.buffers, graph.tensors = 3, [graph], [schema.BufferT()], []
    model.operatorCodes = [schema.OperatorCodeT()]
    model.operatorCodes[0].builtinCode = getattr(schema.BuiltinOperator, name)
    model.operatorCodes[0].deprecatedBuiltinCode = min(model.operatorCodes[0].builtinCode, 127)

    def add(array, is_constant=False, is_variable=False):
        tensor = schema.TensorT()
        tensor.shape, tensor.name, tensor.isVariable = (
            list(array.shape),
            f"t{len(graph.tensors)}",
            is_variable,
        )
        tensor.type = getattr(schema.TensorType, array.dtype.name.upper())
        if is_constant:
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    op.inputs = [
        -1 if x is None else add(x, i not in (0, *variables), i in variables) for i, x in enumerate(inputs)
    ]
    graph.inputs, graph.operators = [0], [op]
    graph.outputs = op.outputs = [add(output)]
    if options:
        op.builtinOptions, op.builtinOptionsType = (
            options,
            getattr(schema.BuiltinOptions, type(options).__name__[:-1]),
        )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def with_fields(options, **fields):
    vars(options).update(fields)
    return options


@pytest.mark.parametrize("is_plain", [True, False])
def test_the_fused_lstm(is_plain):
    width = 5 if is_plain else 2

    def four(*shape):
        return [floats(*shape) if is_plain or k else None for k in range(4)]

    extras = [None] * 5 if is_plain else [None, floats(5), floats(5), floats(width, 5), floats(width)]
    inputs = [
        floats(3, 3, 4),
        *four(5, 4),
        *four(5, width),
        *extras[:3],
        *four(5),
        *extras[3:],
        floats(3, width),
        floats(3, 5),
    ]
    options = with_fields(
        schema.UnidirectionalSequenceLSTMOptionsT(),
        fusedActivationFunction=4,
        cellClip=0.8,
        timeMajor=is_plain,
    )
    content = one_operator("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, floats(3, 3, width), options, (18, 19))
    assert_close(run(ferrule.compile(content), inputs[:1]), interpret(content, inputs[:1]))


POOLING = with_fields(schema.Pool2DOptionsT(), strideW=2, strideH=1, filterWidth=3, filterHeight=2)


@pytest.mark.parametrize(
    ("name", "inputs", "output", "options"),
    [
        ("L2_POOL_2D", [PICTURES], X, POOLING),
        ("DYNAMIC_UPDATE_SLICE", [X, floats(2, 2), np.int32([2, 1])], X, None),
        ("EMBEDDING_LOOKUP", [ROWS, X], X, None),
        ("PRELU", [X, floats(4)], X, None),
        ("RANK", [X], ROWS[0], None),
        ("SELECT", [X > 0, X, Y], X, None),
        ("BROADCAST_ARGS", [np.int32([2, 1]), np.int32([3, 1, 4])], ROWS, None),
        (
            "SPARSE_TO_DENSE",
            [np.int32([1, 3]), np.int32([5]), floats(2), floats()],
            X,
            schema.SparseToDenseOptionsT(),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_operators_that_the_converter_seldom_writes(name, inputs, output, options):
    content = one_operator(name, inputs, output, options)
    assert_close(run(ferrule.compile(content), inputs[:1]), interpret(content, inputs[:1]))


def test_signatures_and_chosen_outputs(tmp_path):
    module, spec = tf.Module(), [tf.TensorSpec([None], name="x")]
    module.up = tf.function(lambda x: {"y": tf.exp(x)}, spec)
    module.down = tf.function(lambda x: {"y": -x, "z": x * 2}, spec)
    tf.saved_model.save(module, tmp_path, {"up": module.up, "down": module.down})
    (tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert())
    with pytest.raises(ferrule.InvalidValueError, match=r"signature=.*\"down\""):
        ferrule.compile(tmp_path / "m.tflite")
    np.save(tmp_path / "x.npy", X[0])
    flags = ["--signature", "down", "--output-name", "y", "--input", f"x={tmp_path}/x.npy"]
    command("run", tmp_path / "m.tflite", *flags, "-o", tmp_path / "y.npy")
    assert_close([np.load(tmp_path / "y.npy")], [-X[0]])


def test_what_is_not_supported_is_named():
    assert "SVDF" not in _core.tflite_operators()
    with pytest.raises(ferrule.UnsupportedError, match='unsupported operator: "SVDF"'):
        ferrule.compile(one_operator("SVDF", [X], X))


def test_a_damaged_file_is_refused_or_read(rng):
    content = one_operator("L2_POOL_2D", [PICTURES], X, POOLING)
    for size in range(8, len(content) - 8, 7):
        with pytest.raises(ferrule.FormatError):
            ferrule.compile(content[:size])
    faults = []
    for place in range(8, len(content)):
        try:
            ferrule.compile(content[:place] + rng.bytes(1) + content[place + 1 :], executor="debug")
        except ferrule.Error as error:
            faults.append(type(error))
    assert ferrule.FormatError in faults
    assert ferrule.InternalError not in faults
