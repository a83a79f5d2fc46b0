"""Relax."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._base import Span
from ferrule.tvm._executors import Executable as VMExecutable
from ferrule.tvm._executors import VirtualMachine, build
from ferrule.tvm._expressions import Call, Constant, Expr, GlobalVar, If, Tuple, TupleGetItem
from ferrule.tvm._relax.builder import BlockBuilder
from ferrule.tvm._relax.calls import ExternFunc, call_dps_packed, call_tir
from ferrule.tvm._relax.calls import call_packed as call_pure_packed
from ferrule.tvm._relax.expressions import (
    BindingBlock,
    DataflowBlock,
    DataflowVar,
    Function,
    MatchCast,
    SeqExpr,
    Var,
    VarBinding,
    const,
    convert_to_expr,
    get_shape_of,
    prim_value,
)
from ferrule.tvm._relax.expressions import VarBinding as Binding
from ferrule.tvm._relax.expressions import prim_value as PrimValue
from ferrule.tvm._relax.functors import PyExprMutator, PyExprVisitor
from ferrule.tvm._relax.types import FuncType, ObjectType, ShapeExpr, ShapeType, TensorType
from ferrule.tvm._relax.types import FuncType as FuncStructInfo
from ferrule.tvm._relax.types import ObjectType as AnyType
from ferrule.tvm._relax.types import ObjectType as ObjectStructInfo
from ferrule.tvm._relax.types import ShapeType as ShapeStructInfo
from ferrule.tvm._relax.types import TensorType as TensorStructInfo
from ferrule.tvm._transforms import _default_pipeline as get_default_pipeline
from ferrule.tvm._transforms import get_pipeline
from ferrule.tvm._types import TupleType, Type
from ferrule.tvm._types import TupleType as TupleStructInfo
from ferrule.tvm._types import Type as StructInfo
from ferrule.tvm.relax import analysis as analysis
from ferrule.tvm.relax import expr_functor as expr_functor
from ferrule.tvm.relax import frontend as frontend
from ferrule.tvm.relax import op as op
from ferrule.tvm.relay import transform as transform

# ruff: noqa: N812 - These are TVM's names.

# Other names that TVM has had for modules.
expr = ty = type = sys.modules[__name__]

__all__ = [
    "AnyType",
    "Binding",
    "BindingBlock",
    "BlockBuilder",
    "Call",
    "Constant",
    "DataflowBlock",
    "DataflowVar",
    "Expr",
    "ExternFunc",
    "FuncStructInfo",
    "FuncType",
    "Function",
    "GlobalVar",
    "If",
    "MatchCast",
    "ObjectStructInfo",
    "ObjectType",
    "PrimValue",
    "PyExprMutator",
    "PyExprVisitor",
    "SeqExpr",
    "ShapeExpr",
    "ShapeStructInfo",
    "ShapeType",
    "Span",
    "StructInfo",
    "TensorStructInfo",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "TupleStructInfo",
    "TupleType",
    "Type",
    "VMExecutable",
    "Var",
    "VarBinding",
    "VirtualMachine",
    "build",
    "call_dps_packed",
    "call_pure_packed",
    "call_tir",
    "const",
    "convert_to_expr",
    "get_default_pipeline",
    "get_pipeline",
    "get_shape_of",
    "prim_value",
]

_namespaces.refuse_other_names(__name__)
