"""The importers for TensorFlow, Keras and TFLite, and what ONNX's shares with them. Weights are constants."""

import copy
import functools
import importlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ferrule import _core, _tensorflow, ir
from ferrule._arguments import as_shapes, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._arrays import NDArray
from ferrule.tvm._base import refuse_options
from ferrule.tvm._module import IRModule
from ferrule.tvm._scalars import SizeLike


def shapes_of(shape: Mapping[str, Iterable[SizeLike]] | None) -> dict[str, list[int | str | None]]:
    def dimension(size: SizeLike) -> int | str | None:
        dim = scalars.to_dim(size)
        return None if dim == -1 else repr(dim) if isinstance(dim, ir.Scalar) else dim

    return {name: [dimension(size) for size in sizes] for name, sizes in (shape or {}).items()}


def imported(
    source: object, shapes: Mapping[str, Sequence[int | str | None]], outputs: Sequence[str] = ()
) -> ir.Module:
    options = _core.make_options(
        "cpu", "auto", as_shapes(shapes), list(outputs), "main", [], "", 0, False, True
    )
    module: ir.Module = _core.lower(source, options, False)
    return module


def _become(node: Any, op: str, inputs: Sequence[str], **kept: str) -> None:
    """Changes a node in place. Its attributes go, but for some that get new names."""
    attrs = {new: copy.deepcopy(node.attr[old]) for new, old in kept.items()}
    node.op, node.input[:] = op, inputs
    node.ClearField("attr")
    for name, value in attrs.items():
        node.attr[name].CopyFrom(value)


def _add(graph: Any, like: Any, name: str, op: str, inputs: Sequence[str], **numbers: int) -> str:
    node = graph.node.add(name=name, op=op, input=inputs)
    node.attr["dtype" if op == "Placeholder" else "T"].CopyFrom(like.attr["T"])
    for key, number in numbers.items():
        node.attr[key].i = number
    return name


def _expose_lstm_state(graph: Any, shapes: Mapping[str, Sequence[int | str | None]]) -> list[str]:
    """Feeds the first step's cells from `<cell>_c` and `<cell>_h`. Gives the last [layer, 2] states."""
    cells = [node for node in graph.node if node.op == "LSTMBlockCell"]
    if not cells or f"{cells[0].name}_c" not in shapes:
        return []
    first, layers = cells[0], shapes[f"{cells[0].name}_c"][0]
    if not isinstance(layers, int) or layers < 1 or len(cells) % layers:
        raise InvalidValueError(
            f"the graph has {len(cells)} LSTM cells, which do not make up {layers} layers"
        )
    for position, suffix in ((1, "_c"), (2, "_h")):
        stacked = _add(graph, first, first.name + suffix, "Placeholder", [])
        parts = _add(graph, first, f"{stacked}/layers", "Unpack", [stacked], num=layers)
        for layer in range(layers):
            cells[layer].input[position] = f"{parts}:{layer}"
    pairs = [
        _add(graph, x, f"{x.name}/state", "Pack", [f"{x.name}:1", f"{x.name}:6"], N=2)
        for x in cells[-layers:]
    ]
    return [_add(graph, first, f"{first.name}/states", "Pack", pairs, N=layers)]


def _last_outputs(nodes: Sequence[Any]) -> list[str]:
    """Those of the last node. A loop's exit stands for all the variables of its loop."""
    last = next((node for node in reversed(nodes) if node.op != "NoOp"), None)
    if last is None:
        raise InvalidValueError("the graph has no nodes")
    if last.op == "Exit":
        scope = last.name.rpartition("/")[0]
        return [node.name for node in nodes if node.op == "Exit" and node.name.rpartition("/")[0] == scope]
    if last.op == "LSTMBlockCell":
        return [last.name]
    counts = [last.attr[key].i for key in ("num_split", "num") if key in last.attr]
    counts += [len(last.attr[key].list.type) for key in ("Tout", "T") if key in last.attr]
    counts += [2] if last.op in ("TopK", "TopKV2") else []
    return [f"{last.name}:{i}" for i in range(max([1, *counts]))]


def _whole_call(nodes: Mapping[str, Any], output: str) -> list[str]:
    """TVM takes a call for one value, so the `Identity` of its first result stands for them all."""
    node = nodes.get(output.removesuffix(":output:0"))
    if node is None or node.name == output or node.op != "Identity":
        return [output]
    call = nodes.get(node.input[0].removesuffix(":0"))
    if call is None or not call.op.endswith("PartitionedCall") or len(call.attr["Tout"].list.type) < 2:
        return [output]
    return [f"{call.name}:{i}" for i in range(len(call.attr["Tout"].list.type))]


def _constant(node: Any) -> Any:
    return importlib.import_module("tensorflow").make_ndarray(node.attr["value"].tensor)


def from_tensorflow(
    graph: Any,
    layout: str | None = "NHWC",
    shape: Mapping[str, Iterable[SizeLike]] | None = None,
    outputs: str | Sequence[str] | None = None,
    convert_config: Mapping[str, object] | None = None,
) -> tuple[IRModule, dict[str, NDArray]]:
    """The layout and the configuration choose among TVM's operators, and change no result."""
    if type_name(graph) != "GraphDef":
        raise InvalidTypeError(f"expected a GraphDef, but got {type_name(graph)}")
    frozen = {node.name: functools.partial(_constant, node) for node in graph.node if node.op == "Const"}
    graph = copy.deepcopy(graph)
    shapes = {name.removesuffix(":0"): sizes for name, sizes in shapes_of(shape).items()}
    nodes = {node.name: node for node in graph.node}
    outputs = [outputs] if isinstance(outputs, str) else list(outputs or _last_outputs(graph.node))
    if len(outputs) == 1:
        outputs = _whole_call(nodes, outputs[0])
    # A cell stands for its h.
    outputs = [f"{x}:6" if x in nodes and nodes[x].op == "LSTMBlockCell" else x for x in outputs]
    for node in graph.node:
        if node.op == "PlaceholderWithDefault" and node.name in shapes:
            _become(node, "Placeholder", [], dtype="dtype")
        elif node.op == "PlaceholderWithDefault":
            _become(node, "Identity", node.input[:1], T="dtype")
        elif node.op == "DecodeJpeg" and node.input[0] in shapes:  # What it reads is given as pixels.
            _become(source := nodes[node.input[0]], "Placeholder", [])
            source.attr["dtype"].type = 4  # DT_UINT8
            _become(node, "Identity", node.input[:1])
            node.attr["T"].type = 4
    outputs += _expose_lstm_state(graph, shapes)
    names = {node.name for node in graph.node}
    shapes = {name: sizes for name, sizes in shapes.items() if name in names}
    module = IRModule._of(imported(graph.SerializeToString(), shapes, outputs))
    module._frozen = frozen
    return module, {}


def from_keras(
    model: Any, shape: Mapping[str, Iterable[SizeLike]] | None = None, layout: str = "NCHW"
) -> tuple[IRModule, dict[str, NDArray]]:
    """With NCHW, the inputs and outputs that have four axes have their channels first."""
    if not getattr(model, "inputs", None):
        raise InvalidTypeError(
            f"expected a Keras model that declares its inputs, not this {type_name(model)}"
        )
    if layout not in ("NCHW", "NHWC", "NWC", "NDHWC"):
        raise InvalidValueError(f"the layout must be NCHW, NHWC, NWC or NDHWC, not {layout!r}")
    tf, shapes = importlib.import_module("tensorflow"), shapes_of(shape)

    def moves(x: Any) -> bool:
        return layout == "NCHW" and len(x.shape) == 4

    def spec(x: Any) -> Any:
        sizes = [x.shape[axis] for axis in (0, 3, 1, 2)] if moves(x) else x.shape
        return tf.TensorSpec(sizes, x.dtype, x.name)

    def call(*given: Any) -> Any:
        inputs = [tf.transpose(x, [0, 2, 3, 1]) if moves(x) else x for x in given]
        results = tf.nest.flatten(model(tf.nest.pack_sequence_as(structure, inputs), training=False))
        return [tf.transpose(x, [0, 3, 1, 2]) if moves(x) else x for x in results]

    structure = getattr(model, "input", model.inputs[0])
    function = tf.function(call, autograph=False).get_concrete_function(
        *map(spec, tf.nest.flatten(structure))
    )
    return IRModule._of(imported(_tensorflow.trace(function, None, None), shapes)), {}


def _tflite(model: Any, shapes: Mapping[str, Iterable[SizeLike]] | None) -> ir.Module:
    """The model is the root table of the `tflite` package, or the file's bytes."""
    content = model._tab.Bytes if hasattr(model, "_tab") else model
    if not isinstance(content, bytes | bytearray | memoryview):
        raise InvalidTypeError(f"expected a tflite.Model, but got {type_name(model)}")
    return imported(bytes(content), shapes_of(shapes))


def from_tflite(
    model: Any,
    shape_dict: Mapping[str, Iterable[SizeLike]] | None = None,
    dtype_dict: Mapping[str, str] | None = None,
    op_converter: object = None,
) -> tuple[IRModule, dict[str, NDArray]]:
    refuse_options("from_tflite", op_converter=op_converter)
    module = _tflite(model, shape_dict)
    dtypes = {x.name: x.type.dtype for x in module["main"].params if isinstance(x.type, ir.TensorType)}
    for name, wanted in (dtype_dict or {}).items():
        if dtypes.get(name, wanted) != wanted:
            raise InvalidValueError(f"the input {name!r} is {dtypes[name]}, and not {wanted}")
    return IRModule._of(module), {}


def relax_from_tflite(
    model: Any,
    shape_dict: Mapping[str, Iterable[SizeLike]] | None = None,
    dtype_dict: Mapping[str, str] | None = None,
    op_converter: object = None,
) -> IRModule:
    return IRModule._of(from_tflite(model, shape_dict, dtype_dict, op_converter)[0]._node, relax=True)
