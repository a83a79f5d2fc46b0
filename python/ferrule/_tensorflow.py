"""Turns TensorFlow's Python objects into what the importer reads. Nothing here looks at an operator."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule._arguments import type_name
from ferrule._arrays import DTYPE_NUMBERS
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError


class Traced(NamedTuple):
    """As `TracedFunction` in import/source.h, after the serialised graph."""

    graph: bytes
    inputs: list[tuple[str, str]]
    outputs: list[tuple[str, str]]
    captures: dict[str, Any]
    read_table: Callable[[str, str, str], tuple[Any, Any]]


def _distinct(names: Sequence[Any], tensors: Sequence[Any]) -> list[tuple[str, str]]:
    """Pairs each tensor with its name, or with its node's if the names do not tell them apart."""
    if len(set(names)) != len(tensors) or not all(isinstance(name, str) for name in names):
        names = [tensor.name.removesuffix(":0") for tensor in tensors]
    return [(name, tensor.name) for name, tensor in zip(names, tensors, strict=True)]


def _given_name(placeholder: Any) -> str | None:
    name = placeholder.op.node_def.attr.get("_user_specified_name")
    return None if name is None else str(name.s.decode(errors="replace"))


def _from_concrete(function: Any, output_names: Sequence[str] = ()) -> Traced:
    count = len(function.inputs) - len(function.captured_inputs)
    variables = {id(variable.handle): variable for variable in function.variables}
    captures = {}
    for placeholder, captured in zip(function.inputs[count:], function.captured_inputs, strict=True):
        value = variables.get(id(captured), captured)
        # The rest, such as strings, are an error only if an output needs them.
        if value.dtype.name in DTYPE_NUMBERS:
            captures[placeholder.name] = np.asarray(value.numpy())

    def read_table(placeholder: str, keys: str, values: str) -> tuple[Any, Any]:
        handles = {
            tensor.op.name: handle
            for tensor, handle in zip(function.inputs[count:], function.captured_inputs, strict=True)
        }
        if placeholder not in handles:
            raise UnsupportedError(
                f"the table {placeholder!r} is an argument, and not a part of the function"
            )
        found = sys.modules["tensorflow"].raw_ops.LookupTableExportV2(
            table_handle=handles[placeholder], Tkeys=keys, Tvalues=values
        )
        return np.asarray(found.keys), np.asarray(found.values)

    if isinstance(function.structured_outputs, dict):
        output_names = sorted(function.structured_outputs)
    inputs = function.inputs[:count]
    return Traced(
        function.graph.as_graph_def().SerializeToString(),
        _distinct([_given_name(tensor) for tensor in inputs], inputs),
        _distinct(output_names, function.outputs),
        captures,
        read_table,
    )


def _specs_like(tf: Any, examples: Any) -> Any:
    def spec(example: Any) -> Any:
        return (
            example if isinstance(example, tf.TensorSpec) else tf.TensorSpec.from_tensor(tf.constant(example))
        )

    return tf.nest.map_structure(spec, examples)


def _from_keras(tf: Any, model: Any, example_inputs: Any) -> Traced:
    if example_inputs is not None:
        specs = _specs_like(tf, example_inputs)
        specs = specs[0] if isinstance(specs, tuple | list) and len(specs) == 1 else specs
    elif getattr(model, "inputs", None):
        specs = tf.nest.map_structure(
            lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), getattr(model, "input", model.inputs[0])
        )
    else:
        raise InvalidValueError("the Keras model does not declare its inputs, so it needs example_inputs")
    function = tf.function(lambda inputs: model(inputs, training=False)).get_concrete_function(specs)
    return _from_concrete(function, getattr(model, "output_names", None) or ())


def trace(source: Any, example_inputs: Any, signature: str | None) -> Traced:
    """For a function, a loaded SavedModel or a Keras model."""
    keras, tf = sys.modules.get("keras"), sys.modules.get("tensorflow")
    if tf is None or (keras and isinstance(source, keras.Layer) and keras.backend.backend() != "tensorflow"):
        raise UnsupportedError("a Keras model must use the TensorFlow backend; otherwise export it to ONNX")
    if signatures := getattr(source, "signatures", None):
        name = signature or (next(iter(signatures)) if len(signatures) == 1 else "serving_default")
        if name not in signatures:
            raise InvalidValueError(f"the model has no signature {name!r}; it has {sorted(signatures)}")
        source = signatures[name]
    elif signature is not None:
        raise InvalidValueError(f"a {type_name(source)} has no signatures")

    if isinstance(source, tf.types.experimental.ConcreteFunction):
        if example_inputs is not None:
            raise InvalidValueError(
                "a ConcreteFunction needs no example_inputs; use shapes= to fix its dimensions"
            )
        return _from_concrete(source)
    if hasattr(source, "compute_output_shape"):
        return _from_keras(tf, source, example_inputs)
    if not callable(source):
        raise InvalidTypeError(f"a {type_name(source)} cannot be compiled; pass one of its functions")
    function = source if hasattr(source, "get_concrete_function") else tf.function(source.__call__)
    if example_inputs is None:
        try:
            return _from_concrete(function.get_concrete_function())
        except (TypeError, ValueError) as error:
            raise InvalidValueError(
                f"the function needs an input_signature or example_inputs: {error}"
            ) from error
    examples = example_inputs if isinstance(example_inputs, tuple | list) else (example_inputs,)
    return _from_concrete(function.get_concrete_function(*_specs_like(tf, examples)))
