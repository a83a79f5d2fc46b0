"""What Relay, Relax and scalar expressions share."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm import container as container
from ferrule.tvm import instrument as instrument
from ferrule.tvm import transform as transform
from ferrule.tvm._axes import Range
from ferrule.tvm._base import DataType as PrimType
from ferrule.tvm._base import Node, SourceName, Span
from ferrule.tvm._containers import Array, Attrs, Map, make_node
from ferrule.tvm._containers import Attrs as DictAttrs
from ferrule.tvm._expressions import Call, Constructor, Expr, GlobalVar, Op, TypeData
from ferrule.tvm._expressions import Expr as RelaxExpr
from ferrule.tvm._expressions import Expr as RelayExpr
from ferrule.tvm._expressions import Function as BaseFunc
from ferrule.tvm._functions import EnvFunc
from ferrule.tvm._json import assert_structural_equal, load_json, save_json, structural_equal, structural_hash
from ferrule.tvm._module import IRModule
from ferrule.tvm._relax.types import VDevice
from ferrule.tvm._scalars import PrimExpr
from ferrule.tvm._types import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeRelation,
    TypeVar,
)
from ferrule.tvm._types import Kind as TypeKind
from ferrule.tvm._types import RefType as RelayRefType

# Other names that TVM has had for modules.
base = expr = module = type = op = sys.modules[__name__]

__all__ = [
    "Array",
    "Attrs",
    "BaseFunc",
    "Call",
    "Constructor",
    "DictAttrs",
    "EnvFunc",
    "Expr",
    "FuncType",
    "GlobalTypeVar",
    "GlobalVar",
    "IRModule",
    "IncompleteType",
    "Map",
    "Node",
    "Op",
    "PrimExpr",
    "PrimType",
    "Range",
    "RelaxExpr",
    "RelayExpr",
    "RelayRefType",
    "SourceName",
    "Span",
    "TensorType",
    "TupleType",
    "Type",
    "TypeCall",
    "TypeData",
    "TypeKind",
    "TypeRelation",
    "TypeVar",
    "VDevice",
    "assert_structural_equal",
    "load_json",
    "make_node",
    "save_json",
    "structural_equal",
    "structural_hash",
]

_namespaces.refuse_other_names(__name__)
