"""Times TensorFlow Lite files beside its interpreter, which runs them with XNNPACK."""

import time
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import ferrule
import measure
import tf_zoo
from tflite_models import convert

NETWORKS = {"tflite_mobilenet_v2": "MobileNetV2", "tflite_resnet50": "ResNet50"}


def _invoke(interpreter: Interpreter, given: int, x: np.ndarray, wanted: int) -> Any:
    interpreter.set_tensor(given, x)
    interpreter.invoke()
    return interpreter.get_tensor(wanted)


def bench(names: list[str], threads: int, rounds: int) -> None:
    print(
        "\n| Model | Form | Ferrule, ms | Interpreter, ms | Speed-up (95%) | Compile, s "
        "| Error, ours / theirs |\n" + "|---" * 7 + "|"
    )
    for name in names:
        network = tf_zoo.keras_network(NETWORKS[name])
        samples = tf_zoo.normal(4, *network.input_shape[1:])
        want = network(samples[:1]).numpy()
        for form in ("float", "dynamic-range", "full-integer"):
            content, x = convert(network, form, samples), samples[:1]
            interpreter = Interpreter(model_content=content, num_threads=threads)
            interpreter.allocate_tensors()
            (given,), (wanted,) = interpreter.get_input_details(), interpreter.get_output_details()
            if (scale := given["quantization"][0]) != 0:
                x = np.clip(np.round(x / scale + given["quantization"][1]), -128, 127).astype(np.int8)
            start = time.perf_counter()
            ours = partial(ferrule.compile(content, threads=threads, cache=False), x)
            seconds, theirs = (
                time.perf_counter() - start,
                partial(_invoke, interpreter, given["index"], x, wanted["index"]),
            )
            scale, zero = wanted["quantization"]
            errors = [
                measure.relative_error((run().astype(np.float32) - zero) * (scale or 1), want)
                for run in (ours, theirs)
            ]
            if not errors[0] <= max(1.25 * errors[1], measure.TOLERANCE):
                raise RuntimeError(f"{name}, {form}: the errors are {errors}")
            speed = measure.compare(ours, theirs, rounds)
            print(
                f"| {name.removeprefix('tflite_')} | {form} | {speed.ours * 1e3:.2f} "
                f"| {speed.theirs * 1e3:.2f} | {speed} | {seconds:.1f} | {errors[0]:.0e} / {errors[1]:.0e} |",
                flush=True,
            )
