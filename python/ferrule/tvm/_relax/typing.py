"""What `.ty` shows. The core infers it, and often knows more than Relax would, so some of that is left out.

An operator's options say what. The first three choose operands, by a count from the first or by a slice:
    sizes: Those that must show their sizes for the result to. By default all must.
    ranks: Likewise for the rank. By default none need to.
    dtypes: Likewise for the dtype, unless that is bool or an attribute gives it. By default none need to.
    aligned: Whether it shows its sizes only if the operands' are seen to agree, or with the value
        "axis", to agree on every other axis.
    looks_through: Whether it sees the sizes that a variable holds.
    shown: A function from that type, the operands' types and the attributes to what is shown in the end.
"""

from collections.abc import Sequence
from typing import Any

from ferrule import ir
from ferrule._errors import InvalidTypeError
from ferrule.ir._scalar import Dim
from ferrule.tvm._base import Attributes
from ferrule.tvm._views import View


def _unclamped(size: Dim) -> Dim:
    """Relax lets a window's formula go below 0."""
    if isinstance(size, ir.Scalar) and size.op == "max" and 0 in size.args:
        size = next(arg for arg in size.args if arg != 0)
    return size


def _agree(shape: tuple[Dim, ...], operands: list[Any], axis: int | None) -> bool:
    sizes = (
        x for type in operands for i, x in enumerate(type.shape) if axis is None or i != axis % type.rank
    )
    return all(size == 1 or size in shape for size in sizes)


def _shown(result: Any, operands: list[Any], options: dict[str, Any], attrs: Attributes) -> ir.Type:
    def chosen(option: str, default: int | None) -> list[Any]:
        choice = options.get(option, default)
        return operands[choice if isinstance(choice, slice) else slice(choice)]

    if isinstance(result, ir.TupleType):
        return ir.TupleType(_shown(item, operands, options, attrs) for item in result.items)
    shape, dtype, rank = result.shape, result.dtype, result.rank
    if isinstance(shape, tuple):
        shape = tuple(map(_unclamped, shape))
        if None in shape or any(not isinstance(x.shape, tuple) for x in chosen("sizes", None)):
            shape = None
        elif options.get("aligned"):
            known = [x for x in operands if isinstance(x.shape, tuple)]
            shape = (
                shape
                if _agree(shape, known, (attrs.get("axis") or 0) if options["aligned"] == "axis" else None)
                else None
            )
    if any(x.rank is None for x in chosen("ranks", 0)):
        shape, rank = None, None
    is_given = dtype == "bool" or any(attrs.get(name) for name in ("dtype", "out_dtype"))
    if not is_given and any(x.dtype is None for x in chosen("dtypes", 0)):
        dtype = None
    return ir.TensorType(shape, dtype, rank=rank, device=result.device)


def type_of_call(node: ir.OpCall, operands: Sequence[View], options: dict[str, Any]) -> ir.Type:
    if any(type is None or isinstance(type._node, ir.TypeVar) for type in operands):
        raise InvalidTypeError(f"{node.op}: each operand must be known to be a tensor")
    holders = {x for type in operands for x in ir.walk(type._node, ir.Var) if x.type.dims is not None}
    looks_through = options.get("looks_through")
    twins = {x: ir.Var(x.name, ir.ShapeType(rank=x.type.rank)) for x in holders if not looks_through}
    given = [ir.infer_type(ir.Var("", ir.substitute(type._node, twins))) for type in operands]
    inferred = ir.infer_type(ir.OpCall(node.op, [ir.Var("", type) for type in given], node.attrs))
    result = _shown(inferred, given, options, node.attrs)
    result = options["shown"](result, given, node.attrs) if "shown" in options else result
    shown: ir.Type = ir.substitute(result, {twin: var for var, twin in twins.items()})
    return shown
