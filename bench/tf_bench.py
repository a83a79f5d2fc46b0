"""Times TensorFlow models beside TensorFlow itself and XLA."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import ferrule
import measure
import tf_zoo


def fastest_form(function: Any, x: Any, jit_compile: bool) -> Callable[[], Any]:
    """Freezing the variables lets a peer fold batch norms, but does not always help it."""
    traced = tf.function(function).get_concrete_function(x)
    forms = [function]
    if traced.variables:
        frozen = convert_variables_to_constants_v2(traced)
        forms.append(lambda t: frozen(t)[0])
    runs = [partial(tf.function(form, jit_compile=jit_compile).get_concrete_function(x), x) for form in forms]
    return min(runs, key=lambda run: min(measure.burst(run) for _ in range(3)))


def bench(names: list[str], threads: int, rounds: int, folder: Path) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    print(
        f"\nBeside TensorFlow {tf.__version__} and its XLA, f32, {threads} threads\n\n"
        "| Model | Input | Ferrule, ms | TensorFlow, ms | XLA, ms | Over TensorFlow (95%) | Over XLA (95%) "
        "| Compile, s | Error |\n" + "|---" * 9 + "|"
    )
    for name in names:
        function, array = tf_zoo.workload(name)
        x = tf.constant(array)
        traced, start = tf.function(function).get_concrete_function(x), time.perf_counter()
        ferrule.compile(traced, cache=False).save(folder / "model.frl")
        seconds, ours = (
            time.perf_counter() - start,
            partial(ferrule.load(folder / "model.frl", threads), array),
        )
        peers = [fastest_form(function, x, jit_compile) for jit_compile in (False, True)]
        error = max(measure.relative_error(ours(), peer().numpy()) for peer in peers)
        if not error <= measure.TOLERANCE:
            raise RuntimeError(f"{name}: the results differ from TensorFlow's by {error:.1e}")
        results = measure.compare_with_each(ours, peers, rounds)
        print(
            f"| {name} | {'x'.join(map(str, array.shape))} ",
            f"| {results[0].ours * 1e3:.2f} ",
            *(f"| {result.theirs * 1e3:.2f} " for result in results),
            *(f"| {result} " for result in results),
            f"| {seconds:.1f} | {error:.0e} |",
            sep="",
            flush=True,
        )
