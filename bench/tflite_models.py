"""Converts Keras networks to each of TensorFlow Lite's forms."""

import contextlib
import io
from typing import Any

import tensorflow as tf

FORMS = ("float", "float16", "dynamic-range", "full-integer")


def convert(network: Any, form: str, samples: Any = ()) -> bytes:
    """The `samples` are a batch, from which the full-integer form takes its ranges."""
    converter = tf.lite.TFLiteConverter.from_keras_model(network)
    converter.optimizations = [] if form == "float" else [tf.lite.Optimize.DEFAULT]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if form == "full-integer":
        converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    with contextlib.redirect_stdout(io.StringIO()):
        return bytes(converter.convert())
