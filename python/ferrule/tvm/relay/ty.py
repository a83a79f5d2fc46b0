"""Types."""

from ferrule.tvm import _namespaces
from ferrule.tvm._scalars import Any_ as Any
from ferrule.tvm._scalars import Var as ShapeVar
from ferrule.tvm._types import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    Kind,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeRelation,
    TypeVar,
    is_dynamic,
    scalar_type,
)
from ferrule.tvm._types import Kind as TypeKind
from ferrule.tvm._types import TypeRelation as TypeConstraint

__all__ = [
    "Any",
    "FuncType",
    "GlobalTypeVar",
    "IncompleteType",
    "Kind",
    "RefType",
    "ShapeVar",
    "TensorType",
    "TupleType",
    "Type",
    "TypeCall",
    "TypeConstraint",
    "TypeKind",
    "TypeRelation",
    "TypeVar",
    "is_dynamic",
    "scalar_type",
]

_namespaces.refuse_other_names(__name__)
