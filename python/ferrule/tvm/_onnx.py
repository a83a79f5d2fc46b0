"""The importers for ONNX. Weights become constants of the module, unless they are asked for as parameters."""

import copy
import functools
import importlib
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from numpy.typing import DTypeLike

from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError
from ferrule.tvm._arrays import NDArray, array
from ferrule.tvm._base import DataType, refuse_options
from ferrule.tvm._containers import Attrs
from ferrule.tvm._frontends import imported, shapes_of
from ferrule.tvm._module import IRModule
from ferrule.tvm._scalars import SizeLike

# The inputs that give an operator its sizes, axes or mode. Those of Pad and OneHot lie between values.
_LATER = slice(1, None)
_SETTINGS: dict[str, slice] = dict.fromkeys(
    (
        *("Reshape", "Expand", "Tile", "Slice", "Split", "SplitToSequence", "Squeeze", "Unsqueeze", "Resize"),
        *("Upsample", "TopK", "CumSum", "Dropout", "Col2Im", "CenterCropPad", "AffineGrid", "DFT"),
    ),
    _LATER,
)
_SETTINGS |= {
    "Pad": slice(1, None, 2),
    "OneHot": slice(1, 2),
    "STFT": slice(1, None, 2),
    "MaxUnpool": slice(2, 3),
}
_SETTINGS |= {"ConstantOfShape": slice(None), "Range": slice(None)}


def _onnx() -> ModuleType:
    return importlib.import_module("onnx")


def _value(tensor: Any) -> NDArray:
    return array(_onnx().numpy_helper.to_array(tensor))


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def _settings(graph: Any) -> set[str]:
    """The names of the values that sizes, axes and modes are computed from."""
    nodes, found = list(_nodes(graph)), set()
    makers = {name: node for node in nodes for name in node.output if node.op_type not in ("Shape", "Size")}
    pending = [
        name
        for node in nodes
        for name in node.input[
            _LATER if node.op_type.startswith("Reduce") else _SETTINGS.get(node.op_type, slice(0))
        ]
    ]
    while pending:
        if (name := pending.pop()) and name not in found:
            found.add(name)
            pending += makers[name].input if name in makers else ()
    return found


def _take_weights(graph: Any) -> dict[str, NDArray]:
    """Makes the initializers the last inputs, but for those that the types of the graph depend on."""
    settings = _settings(graph)
    weights = {x.name: x for x in graph.initializer if len(x.dims) > 1 or x.name not in settings}
    values = {name: _value(tensor) for name, tensor in weights.items()}
    inputs = [_onnx().helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in weights.values()]
    for field in (graph.input, graph.initializer):
        for i in reversed(range(len(field))):
            if field[i].name in values:
                del field[i]
    graph.input.extend(inputs)
    return values


def _set_dtypes(graph: Any, dtypes: Mapping[str, DTypeLike]) -> None:
    """The types that the graph declares for what follows from these inputs no longer hold."""
    for value in graph.input:
        if value.name in dtypes:
            number = _onnx().helper.np_dtype_to_tensor_dtype(DataType(dtypes[value.name]).dtype)
            if value.type.tensor_type.elem_type != number:
                value.type.tensor_type.elem_type = number
                for later in (*graph.value_info, *graph.output):
                    later.ClearField("type")


def _import(
    model: Any,
    shape: Mapping[str, Iterable[SizeLike]] | None,
    dtype: str | Mapping[str, DTypeLike],
    opset: int | None,
    *,
    has_params: bool,
    relax: bool,
) -> tuple[IRModule, dict[str, NDArray]]:
    """As in TVM, one dtype for all inputs yields to the model's own."""
    if type_name(model) != "ModelProto":
        raise InvalidTypeError(f"expected an onnx.ModelProto, but got {type_name(model)}")
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    dtypes = (
        {name: x for name, x in dtype.items() if name not in weights} if isinstance(dtype, Mapping) else {}
    )
    if dtypes or opset or has_params:
        model = copy.deepcopy(model)
    _set_dtypes(model.graph, dtypes)
    for entry in model.opset_import:
        if opset and entry.domain in ("", "ai.onnx"):
            entry.version = opset
    params = _take_weights(model.graph) if has_params else {}
    shapes = {name: sizes for name, sizes in shapes_of(shape).items() if name not in weights}
    module = IRModule._of(imported(model.SerializeToString(), shapes), relax)
    module._frozen = {name: functools.partial(_value, x) for name, x in weights.items() if name not in params}
    return module, params


def from_onnx(
    model: Any,
    shape: Mapping[str, Iterable[SizeLike]] | None = None,
    dtype: str | Mapping[str, DTypeLike] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: Mapping[str, object] | None = None,
    export_node_renamed_model_path: str | None = None,
) -> tuple[IRModule, dict[str, NDArray]]:
    """The configuration chooses among TVM's operators, and changes no result."""
    refuse_options("from_onnx", export_node_renamed_model_path=export_node_renamed_model_path)
    return _import(model, shape, dtype, opset, has_params=not freeze_params, relax=False)


def relax_from_onnx(
    model: Any,
    shape_dict: Mapping[str, Iterable[SizeLike]] | None = None,
    dtype_dict: str | Mapping[str, DTypeLike] = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = True,
) -> IRModule:
    """Any name serves Ferrule, so inputs keep those of the model."""
    module, params = _import(
        model, shape_dict, dtype_dict, opset, has_params=keep_params_in_input, relax=True
    )
    main = module._function("main")
    attrs = {"num_input": len(main.params) - len(params)} | (
        {"params": list(params.values())} if params else {}
    )
    module["main"] = main.with_attr(attrs)
    return module


def detach_params(mod: IRModule) -> tuple[IRModule, dict[str, list[NDArray]]]:
    """Takes the attribute `params` from each function that has one."""
    detached, params = mod.clone(), {}
    for name, function in mod._functions.items():
        if function.attrs is not None and "params" in function.attrs:
            params[name] = list(function.attrs["params"])
            detached[name] = bare = function._seen_in(function._scope)
            bare.attrs = Attrs("DictAttrs", {key: x for key, x in function.attrs.items() if key != "params"})
    return detached, params
