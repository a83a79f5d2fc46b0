"""The importer for TensorFlow, and what ONNX's shares with it. Weights become constants of the module."""

import copy
import functools
import importlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ferrule import _core, ir
from ferrule._arguments import as_shapes, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._arrays import NDArray
from ferrule.tvm._module import IRModule
from ferrule.tvm._scalars import SizeLike


def shapes_of(shape: Mapping[str, Iterable[SizeLike]] | None) -> dict[str, list[int | str | None]]:
    def dimension(size: SizeLike) -> int | str | None:
        dim = scalars.to_dim(size)
        return None if dim == -1 else repr(dim) if isinstance(dim, ir.Scalar) else dim

    return {name: [dimension(size) for size in sizes] for name, sizes in (shape or {}).items()}


def imported(
    message: Any, shapes: Mapping[str, Sequence[int | str | None]], outputs: Sequence[str] = ()
) -> ir.Module:
    options = _core.make_options(
        "cpu", "auto", as_shapes(shapes), list(outputs), "main", [], "", 0, False, True
    )
    module: ir.Module = _core.lower(message.SerializeToString(), options, False)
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
    module = IRModule._of(imported(graph, {x: sizes for x, sizes in shapes.items() if x in names}, outputs))
    module._frozen = frozen
    return module, {}
