"""Making nodes, as before 0.7."""

from ferrule.tvm import _namespaces
from ferrule.tvm._axes import Range
from ferrule.tvm._containers import make_node as node
from ferrule.tvm._scalars import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    Add,
    And,
    Cast,
    Div,
    FloatImm,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Mod,
    Mul,
    Not,
    Or,
    PrimExpr,
    Select,
    Sub,
    Var,
)
from ferrule.tvm._scalars import Any_ as Any
from ferrule.tvm._scalars import IntImm as UIntImm
from ferrule.tvm._scalars import PrimExpr as Expr
from ferrule.tvm._scalars import PrimExpr as ExprOp
from ferrule.tvm._scalars import Var as SizeVar

__all__ = [
    "EQ",
    "GE",
    "GT",
    "LE",
    "LT",
    "NE",
    "Add",
    "And",
    "Any",
    "Cast",
    "Div",
    "Expr",
    "ExprOp",
    "FloatImm",
    "FloorDiv",
    "FloorMod",
    "IntImm",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Not",
    "Or",
    "PrimExpr",
    "Range",
    "Select",
    "SizeVar",
    "Sub",
    "UIntImm",
    "Var",
    "node",
]

_namespaces.refuse_other_names(__name__)
