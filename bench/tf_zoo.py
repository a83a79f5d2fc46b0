"""The TensorFlow models that the benchmark and the whole-model tests run. All have seeded weights."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

KERAS_NETWORKS = {
    "keras_inception_v3": "InceptionV3",
    "keras_mobilenet_v2": "MobileNetV2",
    "resnet50_v2": "ResNet50V2",
}


def normal(*shape: int, seed: int = 0, scale: float = 1.0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32) * np.float32(scale)


def keras_network(name: str, **options: Any) -> Any:
    """A Keras application that ends in logits, with its batch norms calibrated on random pictures."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None, **options)
    rng = np.random.default_rng(0)
    for norm in (layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)):
        norm.momentum = 0.0  # One batch then sets the statistics.
        norm.beta.assign(rng.normal(0.0, 0.2, norm.beta.shape))
        if norm.scale:
            norm.gamma.assign(rng.uniform(0.5, 1.5, norm.gamma.shape))
    model(normal(4, *model.input_shape[1:], seed=1), training=True)
    return model


def lstm_loop(layers: int = 2, width: int = 200) -> Callable[[Any], Any]:
    """From [steps, batch, width] to the top layer's outputs, as a `tf.while_loop` over a TensorArray."""
    weights = [tf.constant(normal(2 * width, 4 * width, seed=k, scale=width**-0.5)) for k in range(layers)]
    biases = [tf.constant(normal(4 * width, seed=k + layers, scale=0.1)) for k in range(layers)]

    def run(x: Any) -> Any:
        def step(t: Any, states: list[tuple[Any, Any]], outputs: Any) -> Any:
            h, new_states = x[t], []
            for (cell, hidden), weight, bias in zip(states, weights, biases, strict=True):
                i, g, f, o = tf.split(tf.concat([h, hidden], 1) @ weight + bias, 4, 1)
                cell = tf.sigmoid(f + 1) * cell + tf.sigmoid(i) * tf.tanh(g)
                h = tf.sigmoid(o) * tf.tanh(cell)
                new_states.append((cell, h))
            return t + 1, new_states, outputs.write(t, h)

        steps, zeros = x.shape[0], tf.zeros_like(x[0])
        start = (0, [(zeros, zeros)] * layers, tf.TensorArray(tf.float32, steps, element_shape=x.shape[1:]))
        return tf.while_loop(lambda t, *_: t < steps, step, start)[2].stack()

    return run


def workload(name: str) -> tuple[Callable[[Any], Any], np.ndarray]:
    """A function of one tensor, and an input for it."""
    if name == "lstm_loop":
        return lstm_loop(), normal(100, 1, 200)
    model = keras_network(KERAS_NETWORKS[name])
    return lambda x: model(x, training=False), normal(1, *model.input_shape[1:])
