"""Translates an FX graph of ATen calls, one node at a time."""

import functools
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ferrule import _core
from ferrule._errors import Error, InternalError, UnsupportedError
from ferrule._torch.complex import Complex
from ferrule._torch.node import Node
from ferrule._torch.symbols import Symbols
from ferrule._torch.table import converter_for, is_on_complex_numbers
from ferrule._torch.tensors import as_pairs, numpy_dtype, require_dense, to_array
from ferrule._torch.value import Value

_CHECKS = {"_assert_async", "_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size"}
_LAYOUT = {"sym_storage_offset", "sym_stride"}
_LARGEST_LITERAL = 2**14  # In bytes.


def _aten_name(node: torch.fx.Node) -> str | None:
    return getattr(node.target, "_opname", None)


def _needed(module: torch.fx.GraphModule) -> list[torch.fx.Node]:
    """What the results and the checks depend on, in order. Checks on PyTorch's strides mean nothing here."""
    of_layout: set[torch.fx.Node] = set()
    for node in module.graph.nodes:
        is_number = not isinstance(node.meta.get("val"), torch.Tensor)
        if _aten_name(node) in _LAYOUT or (is_number and of_layout.intersection(node.all_input_nodes)):
            of_layout.add(node)
    needed: set[torch.fx.Node] = set()
    for node in reversed(module.graph.nodes):
        if node in needed or node.op == "output" or (_aten_name(node) in _CHECKS and node not in of_layout):
            needed.update([node, *node.all_input_nodes])
    return [node for node in module.graph.nodes if node in needed]


def _attribute(module: torch.fx.GraphModule, node: torch.fx.Node) -> Any:
    return operator.attrgetter(node.target)(module)


def _unsupported(module: torch.fx.GraphModule) -> Iterator[torch.fx.Node]:
    for node in _needed(module):
        if node.op == "get_attr" and isinstance(inner := _attribute(module, node), torch.fx.GraphModule):
            yield from _unsupported(inner)
        elif node.op.startswith("call") and converter_for(node) is None:
            yield node


def _target_name(node: torch.fx.Node) -> str:
    is_operator = isinstance(node.target, torch._ops.OperatorBase | str)
    name = str(node.target if is_operator else node.target.__name__).removesuffix(".default")
    return f"{name} on complex numbers" if is_on_complex_numbers(node) else name


def _place(node: torch.fx.Node) -> str:
    """The node, its module, and the innermost line outside PyTorch."""
    parts = [f'node "{node.name}"']
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    if paths and paths[-1]:
        parts.append(f'module "{paths[-1]}"')
    lines = re.findall(r'File "(.*?)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [
        f"{file}, line {line}"
        for file, line in lines
        if not file.startswith(("<eval", torch.__path__[0] + "/"))
    ]
    return ", ".join(parts + own[-1:])


def require_supported(module: torch.fx.GraphModule) -> None:
    """Names every operator that is missing, with its first use."""
    missing = {_target_name(node): node for node in reversed(list(_unsupported(module)))}
    if missing:
        places = "".join(f"\n  {name} at {_place(missing[name])}" for name in sorted(missing))
        raise UnsupportedError(
            f"these PyTorch operators are not supported: {', '.join(sorted(missing))}{places}"
        )


class Constants:
    """Gives equal tensors one node, so that graphs which use them alike share the calls and their storage."""

    def __init__(self, builder: _core.Builder, copies: bool) -> None:
        self.builder, self._copies = builder, copies
        self._known: dict[Any, tuple[torch.Tensor, Value]] = {}

    def of(self, tensor: torch.Tensor) -> Value | Complex:
        return Complex.from_pairs(self._real(as_pairs(tensor))) if tensor.is_complex() else self._real(tensor)

    def _real(self, tensor: torch.Tensor) -> Value:
        array = to_array(tensor)
        # A literal is made anew by each trace, while a weight stays where it is.
        place = tensor.data_ptr(), tensor.stride(), tensor.is_neg()
        key = tensor.dtype, array.shape, array.tobytes() if array.nbytes <= _LARGEST_LITERAL else place
        if key not in self._known:
            node = self.builder.constant(array.copy() if self._copies else array)
            self._known[key] = tensor, Value(self.builder, node)  # No other tensor can then take its place.
        return self._known[key][1]


def all_arguments(node: torch.fx.Node) -> list[Any]:
    """All of them by position, with the schema's defaults."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args)
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(argument.name, argument.default_value) for argument in rest)]


def _as_traced(result: Any, traced: Any, symbols: Symbols) -> Any:
    """Gives a result the dtype that PyTorch found for it, and checks its shape against PyTorch's."""
    if isinstance(result, list | tuple) and isinstance(traced, list | tuple):
        return [_as_traced(*pair, symbols) for pair in zip(result, traced, strict=True)]
    if isinstance(result, Complex):
        return Complex(_as_traced(result.re, traced, symbols), _as_traced(result.im, traced, symbols))
    if not isinstance(result, Value):
        symbols.learn(traced, result)
    if not isinstance(result, Value) or not isinstance(traced, torch.Tensor):
        return result
    require_dense(traced)
    if not traced.ndim and result.shape == (1,):
        result = result.reshape([])
    sizes = list(zip(traced.shape, result.shape, strict=False))
    if traced.ndim != result.rank or any(type(a) is type(b) is int and a != b for a, b in sizes):
        raise InternalError(f"the result has shape {list(result.shape)}, but {list(traced.shape)} in PyTorch")
    for theirs, ours in sizes:
        symbols.learn(theirs, ours)
    return result.declare(traced.dtype.to_real())


def _convert(n: Node) -> Any:
    converter = converter_for(n.source)
    assert converter is not None, "require_supported comes first"
    place = _place(n.source)
    n.builder.set_origin(place)
    try:
        if isinstance(n.traced, torch.Tensor):
            numpy_dtype(n.dtype)
        arguments = torch.fx.node.map_arg(all_arguments(n.source), n.values.__getitem__)
        return _as_traced(converter(n, *arguments), n.traced, n.symbols)
    except Error as error:
        where = "" if "\n  at " in str(error) else f"\n  at {place}"
        raise type(error)(f"{_target_name(n.source)}: {error}{where}") from None


def translate(
    constants: Constants, module: torch.fx.GraphModule, symbols: Symbols, inputs: Sequence[Any]
) -> list[Any]:
    """Adds the graph's calls to the builder, and gives its results. A `torch.Tensor` input is a constant."""
    symbols = Symbols(symbols)  # The sizes that a branch binds are unknown outside it.
    given = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    values: dict[torch.fx.Node, Any] = {}

    def write(body: torch.fx.GraphModule, *operands: Any) -> list[Any]:
        return translate(constants, body, symbols, operands)

    *steps, output = _needed(module)
    for node in steps:
        if node.op == "call_function":
            values[node] = _convert(Node(constants.builder, node, symbols, values))
            continue
        value = given[node] if node.op == "placeholder" else _attribute(module, node)
        if isinstance(value, torch.fx.GraphModule):
            value = functools.partial(write, value)
        values[node] = constants.of(value) if isinstance(value, torch.Tensor) else value
    results = torch.fx.node.map_arg(output.args[0], values.__getitem__)
    return list(results) if isinstance(results, list | tuple) else [results]
