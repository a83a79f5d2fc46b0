"""Compares Ferrule with TensorFlow, through each form in which a model can be handed over."""

import functools
import tempfile

import numpy as np
import tensorflow as tf

import ferrule
from graphs import assert_close

v1 = tf.compat.v1
_RNG = np.random.default_rng(0)
COVERED = set()  # The operators that some test has declared with `covers`.
_seen = set()


def floats(*shape, low=None, high=None, dtype=np.float32):
    """Signed and random, unless a range is given."""
    return np.asarray(_RNG.standard_normal(shape) if low is None else _RNG.uniform(low, high, shape), dtype)


def ints(*shape, low=-9, high=10, dtype=np.int32):
    return np.asarray(_RNG.integers(low, high, shape), dtype)


def bools(*shape):
    return np.asarray(_RNG.random(shape) < 0.5)


def operators_in(graph_def):
    nodes = [*graph_def.node, *(node for f in graph_def.library.function for node in f.node_def)]
    return {node.op for node in nodes}


def covers(operators):
    """Declares that a test compares these operators with TensorFlow, and fails it unless it does."""
    COVERED.update(operators.split())

    def decorate(test):
        @functools.wraps(test)
        def checked(*args, **kwargs):
            _seen.clear()
            test(*args, **kwargs)
            assert set(operators.split()) <= _seen

        return checked

    return decorate


def _compare(sources, runs, graph, tolerance):
    for source, options in sources:
        for executor in ("vm", "graph") if graph else ("vm",):
            model = ferrule.compile(source, **{"executor": executor, "cache": False, **options})
            for feeds, want in runs:
                assert_close(model.run(feeds), want, tolerance)


def check(function, *arrays, more=(), graph=True, shapes=None, symbolic=False, oracle=None, tolerance=2e-5):
    """Runs a function as a graph and as a SavedModel, on `vm` and unless told otherwise on `graph`.

    `more` holds other lists of inputs. The traced `shapes` are by default those of `arrays`. With `symbolic`
    it is also compiled with every size left open.
    """
    names = [f"x{i}" for i in range(len(arrays))]
    shapes = shapes or [np.shape(array) for array in arrays]
    specs = [
        tf.TensorSpec(s, np.asarray(a).dtype, name) for s, a, name in zip(shapes, arrays, names, strict=True)
    ]
    module = tf.Module()
    module.owner = getattr(function, "owner", None)
    module.run = tf.function(lambda *x: tf.nest.flatten(function(*x)), input_signature=specs, autograph=False)
    concrete = module.run.get_concrete_function()
    graph_def = concrete.graph.as_graph_def()
    _seen.update(operators_in(graph_def))
    runs = [
        (
            dict(zip(names, given, strict=True)),
            tf.nest.flatten((oracle or concrete)(*map(tf.constant, given))),
        )
        for given in (arrays, *more)
    ]
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures=concrete)
        _compare(
            [(concrete if concrete.captured_inputs else graph_def, {}), (folder, {})], runs, graph, tolerance
        )
    others = [(concrete, {"executor": "debug"})] if not graph else []
    if symbolic:
        others.append(
            (concrete, {"shapes": {n: [None] * len(s) for n, s in zip(names, shapes, strict=True)}})
        )
    _compare(others, runs, False, tolerance)


def owned_by(owner, function):
    """For a function that uses the variables of a layer or a module."""
    function.owner = owner
    return function


def check_v1(build, *arrays, more=(), graph=True, shapes=None, frozen=True):
    """The same for TensorFlow 1, with its own control flow: frozen, and as a SavedModel of that version."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session, tempfile.TemporaryDirectory() as folder:
            inputs = {
                f"x{i}": v1.placeholder(np.asarray(a).dtype, shapes[i] if shapes else np.shape(a), f"x{i}")
                for i, a in enumerate(arrays)
            }
            outputs = tf.nest.flatten(build(*inputs.values()))
            session.run(v1.global_variables_initializer())
            runs = [
                (
                    dict(zip(inputs, given, strict=True)),
                    session.run(outputs, dict(zip(inputs.values(), given, strict=True))),
                )
                for given in (arrays, *more)
            ]
            _seen.update(operators_in(session.graph_def))
            v1.saved_model.simple_save(session, folder, inputs, {f"y{i}": y for i, y in enumerate(outputs)})
            sources = [(folder, {})]
            if frozen:
                graph_def, kept = (
                    session.graph_def,
                    [tensor.op.name for tensor in (*inputs.values(), *outputs)],
                )
                if v1.global_variables():
                    graph_def = v1.graph_util.convert_variables_to_constants(session, graph_def, kept)
                sources.append((graph_def, {"inputs": list(inputs), "outputs": [y.name for y in outputs]}))
            _compare(sources, runs, graph, 2e-5)
    finally:
        v1.enable_control_flow_v2()
