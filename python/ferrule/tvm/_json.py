"""Saving TVM's objects inside Ferrule's JSON, and comparing them.

The document is `{"tvm": 1, "objects": [...]}`, with the root last. An object is its class's name and what
makes it, and refers to earlier objects by position.
"""

import copyreg
from collections.abc import Callable, Iterable
from typing import Any

from ferrule import ir
from ferrule._arguments import type_name
from ferrule._errors import FormatError, InvalidValueError, UnsupportedError
from ferrule.ir._scalar import wrap
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import SourceName, Span
from ferrule.tvm._containers import Array, Attrs, Map, convert
from ferrule.tvm._expressions import Constructor, Op, TypeData
from ferrule.tvm._functions import EnvFunc
from ferrule.tvm._module import IRModule
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._views import Scope, View, view

_VERSION = 1
_MAKERS: dict[str, Callable[..., object]] = {
    "Array": lambda *items: Array(items),
    "Map": lambda *flat: Map(dict(zip(flat[::2], flat[1::2], strict=True))),
    "Attrs": lambda key, *flat: Attrs(key, dict(zip(flat[::2], flat[1::2], strict=True))),
    "Span": Span,
    "SourceName": SourceName,
    "EnvFunc": EnvFunc,
    "Op": Op,
    "View": lambda node, relax: view(node, Scope(relax)),
    "IRModule": IRModule._of,
    "Scalar": lambda size, dtype: scalars.from_dim(size, dtype),
}


def _recipe(value: object) -> tuple[str, Iterable[object]]:
    match value:
        case Array() | list() | tuple():
            return "Array", value
        case Map() | dict():
            return "Map", [x for entry in value.items() for x in entry]
        case Attrs():
            return "Attrs", [value._type_key, *(x for entry in value._values.items() for x in entry)]
        case Span():
            return "Span", value._fields
        case SourceName() | EnvFunc():
            return type_name(value), [value.name]
        case Op():
            return "Op", [value._key]
        case View():
            return "View", [value._node, value._scope.relax]
        case IRModule() if not value._kernels:
            return "IRModule", [value._node, any(f._scope.relax for f in value._functions.values())]
        case scalars.Var(_holder=None) | scalars._Formula():
            return "Scalar", [scalars.to_dim(value), value.dtype]
        case scalars.PrimExpr() if value._fields:
            return type_name(value), [getattr(value, name) for name in value._fields]
    raise UnsupportedError(f"a {type_name(value)} cannot be saved as JSON by Ferrule")


def save_json(node: object) -> str:
    objects: list[list[object]] = []
    positions: dict[int, tuple[int, object]] = {}  # Each holds its object, so that the id stays its own.

    def add(value: object) -> int:
        if id(value) not in positions:
            if isinstance(value, int | float | str | ir.Node | ir.Scalar | None):
                objects.append(["", value])
            else:
                kind, parts = _recipe(value)
                objects.append([kind, *[add(part) for part in parts]])
            positions[id(value)] = len(objects) - 1, value
        return positions[id(value)][0]

    add(node)
    return ir.to_json({"tvm": _VERSION, "objects": objects})


def load_json(json_str: str) -> Any:
    document = ir.from_json(json_str)
    if not isinstance(document, dict) or document.get("tvm") != _VERSION:
        raise FormatError(f"this JSON is not version {_VERSION} of what save_json writes")
    objects: list[object] = []
    try:
        for kind, *parts in document["objects"]:
            maker = _MAKERS.get(kind) or vars(scalars).get(kind)
            if (
                kind
                and kind not in _MAKERS
                and not (isinstance(maker, type) and issubclass(maker, scalars.PrimExpr))
            ):
                raise KeyError(kind)
            objects.append(maker(*(objects[i] for i in parts)) if maker else parts[0])
        return objects[-1]
    except (LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"the JSON is damaged: {error!r}") from None


def _pickle_as_json(kind: type[View]) -> None:
    """For that class and all under it. Unpickling then imports this module, and with it every operator."""
    copyreg.pickle(kind, lambda value: (load_json, (save_json(value),)))
    for subclass in kind.__subclasses__():
        _pickle_as_json(subclass)


_pickle_as_json(View)


def _annotated(value: View) -> ir.Node:
    """As TVM has it after inference, with a type on each variable. Results' types follow from those."""

    def annotate(node: ir.Var | ir.Function) -> ir.Node:
        if isinstance(node, ir.Function):
            return ir.Function(node.params, node.body, None, node.type_params)
        return node if node.type is not None else ir.Var(node.name, value._scope.type_of(node))

    annotated: ir.Node = ir.rewrite(value._node, annotate, (ir.Var, ir.Function))
    return annotated


def structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> bool:
    if isinstance(lhs, IRModule) and isinstance(rhs, IRModule):
        return ir.structural_equal(lhs._only([]), rhs._only([])) and structural_equal(
            lhs.functions, rhs.functions, True
        )
    if isinstance(lhs, PrimFunc) and isinstance(rhs, PrimFunc):
        return lhs._fingerprint() == rhs._fingerprint()
    if isinstance(lhs, View | TypeData) and isinstance(rhs, View | TypeData):
        if ir.structural_equal(lhs._node, rhs._node, pair_free=map_free_vars):
            return True
        views = [x for x in (lhs, rhs) if isinstance(x, View) and x._scope.is_inferred]
        return len(views) == 2 and ir.structural_equal(*map(_annotated, views), pair_free=map_free_vars)
    lhs, rhs = (Map(x._values) if isinstance(x, Attrs) else convert(x) for x in (lhs, rhs))
    if isinstance(lhs, scalars.PrimExpr) and isinstance(rhs, scalars.PrimExpr):
        if isinstance(lhs, scalars.Any_) or isinstance(rhs, scalars.Any_):
            return type(lhs) is type(rhs)
        return ir.structural_equal(wrap(lhs._value._node), wrap(rhs._value._node), pair_free=map_free_vars)
    if isinstance(lhs, Map) and isinstance(rhs, Map):
        return set(lhs) == set(rhs) and all(
            structural_equal(lhs[key], rhs[key], map_free_vars) for key in lhs
        )
    if isinstance(lhs, Array) and isinstance(rhs, Array):
        return len(lhs) == len(rhs) and all(
            structural_equal(a, b, map_free_vars) for a, b in zip(lhs, rhs, strict=True)
        )
    return bool(lhs == rhs)


def assert_structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> None:
    if not structural_equal(lhs, rhs, map_free_vars):
        raise InvalidValueError(f"these are not structurally equal:\n{lhs}\nand\n{rhs}")


def structural_hash(node: object, map_free_vars: bool = False) -> int:
    if isinstance(node, PrimFunc):
        return hash(node._fingerprint())
    if isinstance(node, View | TypeData | IRModule):
        return ir.structural_hash(node._node)
    if isinstance(node := convert(node), scalars.PrimExpr):
        return ir.structural_hash(wrap(node._value._node))
    if isinstance(node, Array):
        return hash(tuple(map(structural_hash, node)))
    return hash(node) if isinstance(node, Op | Constructor | str | None) else 0
