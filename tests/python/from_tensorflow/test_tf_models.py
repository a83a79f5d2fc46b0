"""Whole TensorFlow models."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import ferrule
import tf_zoo
from measure import TOLERANCE, relative_error
from tf_checks import check, v1


@pytest.mark.parametrize("name", tf_zoo.KERAS_NETWORKS.values())
def test_keras_networks(name, tmp_path):
    network = tf_zoo.keras_network(name)
    pictures = tf_zoo.normal(2, *network.input_shape[1:])
    want = network(pictures).numpy()
    assert relative_error(want[0], want[1]) > 0.01  # The logits do depend on the picture.
    network.export(tmp_path, verbose=False)
    for source, executor in ((network, "graph"), (tmp_path, "vm")):
        model = ferrule.compile(source, executor=executor, cache=False)
        assert relative_error(model(pictures), want) <= TOLERANCE
        assert relative_error(model(pictures[1:]), want[1:]) <= TOLERANCE


def inception_v1(contents):
    """GoogLeNet as TensorFlow 1 shipped it: from a JPEG file, through response norms, to 1008 logits."""
    seeds = itertools.count()

    def conv(x, filters, size, stride=1):
        shape = (size, size, x.shape[-1], filters)
        weights = tf_zoo.normal(*shape, seed=next(seeds), scale=(2 / np.prod(shape[:3])) ** 0.5)
        bias = tf_zoo.normal(filters, seed=next(seeds), scale=0.1)
        return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, weights, stride, "SAME"), bias))

    def mixed(x, ones, before_threes, threes, before_fives, fives, pooled):
        branches = [conv(conv(x, before_threes, 1), threes, 3), conv(conv(x, before_fives, 1), fives, 5)]
        return tf.concat([conv(x, ones, 1), *branches, conv(tf.nn.max_pool2d(x, 3, 1, "SAME"), pooled, 1)], 3)

    def pool(x):
        return tf.nn.max_pool2d(x, 3, 2, "SAME")

    def norm(x):
        return tf.nn.lrn(x, 5, 2.0, 1e-4, 0.5)

    pixels = tf.cast(tf.io.decode_jpeg(contents, 3), tf.float32)[None]
    x = norm(pool(conv((v1.image.resize_bilinear(pixels, (224, 224)) - 128) / 128, 64, 7, 2)))
    x = norm(conv(conv(x, 64, 1), 192, 3))
    for stage in (
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [(192, 96, 208, 16, 48, 64), (160, 112, 224, 24, 64, 64), (128, 128, 256, 24, 64, 64),
         (112, 144, 288, 32, 64, 64), (256, 160, 320, 32, 128, 128)],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ):  # fmt: skip
        x = pool(x)
        for widths in stage:
            x = mixed(x, *widths)
    features = tf.reshape(tf.nn.avg_pool2d(x, 7, 1, "VALID"), (-1, 1024))
    return tf.matmul(features, tf_zoo.normal(1024, 1008, scale=1 / 32), name="logits")


def test_inception_v1_is_fed_decoded_pixels(rng, tmp_path):
    file = tf.io.encode_jpeg(np.uint8(rng.integers(0, 256, (60, 45, 3))).repeat(10, 0).repeat(10, 1)).numpy()
    with tf.Graph().as_default(), v1.Session() as session:
        tf.nn.softmax(inception_v1(tf.constant(file, name="contents")))
        pixels, want = session.run(["DecodeJpeg:0", "logits:0"])
        (tmp_path / "inception.pb").write_bytes(session.graph_def.SerializeToString())
        v1.saved_model.simple_save(
            session,
            str(tmp_path / "saved"),
            {"file": session.graph.get_tensor_by_name("contents:0")},
            {"y": session.graph.get_tensor_by_name("logits:0")},
        )
    for source, executor in (("inception.pb", "graph"), ("saved", "vm")):
        model = ferrule.compile(
            tmp_path / source, executor=executor, inputs=["DecodeJpeg"], outputs=["logits"]
        )
        assert relative_error(model(pixels), want) <= TOLERANCE


def test_a_language_model_samples_the_same_words(tmp_path):
    """Two LSTM layers of 200 units over 10,000 words, as for the Penn Treebank, with the state fed back."""
    width, vocabulary, seeds = 200, 10_000, itertools.count()

    def variable(*shape, scale):
        return v1.Variable(tf_zoo.normal(*shape, seed=next(seeds), scale=scale))

    with tf.Graph().as_default(), v1.Session() as session:
        word, state = (
            v1.placeholder(tf.int32, (1, 1), "word"),
            v1.placeholder_with_default(tf.zeros((2, 2, 1, width)), (2, 2, 1, width), "state"),
        )
        h, states, none = (
            tf.nn.embedding_lookup(variable(vocabulary, width, scale=1), word)[:, 0],
            [],
            tf.zeros(width),
        )
        for cell, hidden in map(tf.unstack, tf.unstack(state)):
            weights = {"w": variable(2 * width, 4 * width, scale=0.15), "b": variable(4 * width, scale=0.1)}
            _, cell, *_, h = tf.raw_ops.LSTMBlockCell(
                x=h,
                cs_prev=cell,
                h_prev=hidden,
                wci=none,
                wcf=none,
                wco=none,
                forget_bias=0.0,
                cell_clip=-1,
                **weights,
            )
            states.append([cell, h])
        outputs = {
            "a_odds": tf.nn.softmax(h @ variable(width, vocabulary, scale=0.7)),
            "b_state": tf.stack(states),
        }
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path), {"word": word, "state": state}, outputs)
        tensors = [output.name for output in outputs.values()]
        frozen = v1.graph_util.convert_variables_to_constants(
            session, session.graph_def, [name[:-2] for name in tensors]
        )

        def sample(run):
            words, carried, rng = [17, 4021, 903], {}, np.random.default_rng(0)
            for position in range(40):
                odds, carried["state"] = run({"word": np.int32([[words[position]]]), **carried})
                if position == len(words) - 1:
                    words.append(int(np.searchsorted(np.cumsum(odds[0], dtype=np.float64), rng.random())))
            return words

        want = sample(
            lambda feeds: session.run(tensors, {f"{name}:0": value for name, value in feeds.items()})
        )
    assert len(set(want)) > 30
    for executor in ("graph", "vm"):
        assert sample(ferrule.compile(frozen, executor=executor, outputs=tensors).run) == want
        assert sample(ferrule.compile(tmp_path, executor=executor).run) == want


def test_the_benchmarks_lstm_loop():
    function, x = tf_zoo.workload("lstm_loop")
    check(function, x, graph=False)
