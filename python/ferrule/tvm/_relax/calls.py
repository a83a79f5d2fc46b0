"""Relax's calls of `PrimFunc`s, and of registered functions."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import ir, ops
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm import _expressions as relay
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import Node
from ferrule.tvm._containers import items_of
from ferrule.tvm._module import KernelVar
from ferrule.tvm._packed import CALLER, Slot, describe
from ferrule.tvm._relax import expressions as relax
from ferrule.tvm._relax.builder import BlockBuilder
from ferrule.tvm._relax.types import ShapeExpr
from ferrule.tvm._scalars import PrimExpr
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._types import node_of_type
from ferrule.tvm._views import RELAX, view


class ExternFunc(Node):
    def __init__(self, global_symbol: str) -> None:
        self.global_symbol = global_symbol


def _items(args: object) -> list[Any]:
    given = (
        args.fields if isinstance(args, relay.Tuple) else args.values if isinstance(args, ShapeExpr) else args
    )
    return [] if given is None else items_of(given)


def _tensor_types(*choices: Any) -> list[Any]:
    """From whichever of its names the argument was given by."""
    nodes = [
        node_of_type(relax.as_type(x)) for x in _items(next((x for x in choices if x is not None), None))
    ]
    if not nodes or not all(
        isinstance(x, ir.TensorType) and isinstance(x.shape, tuple) and None not in (x.dtype, *x.shape)
        for x in nodes
    ):
        raise InvalidTypeError("each result needs a tensor type, with a shape and a dtype")
    return nodes


def _zeros(shape: Sequence[Any], dtype: Any) -> ir.Expr:
    zeros: ir.Expr = ops.broadcast(ir.Constant(np.zeros((), dtype)), shape=list(shape))
    return zeros


def _operand(value: Any, dtype: Any = None) -> ir.Expr:
    if isinstance(value, scalars.IntImm | scalars.FloatImm) or type(value) in (int, float):
        return ir.Constant(np.array(getattr(value, "value", value), dtype))
    node: ir.Expr = relax.convert_to_expr(value)._node
    return node


def _kernel_named(gvar: object) -> tuple[str, PrimFunc]:
    if isinstance(gvar, KernelVar):
        return gvar.name_hint, gvar._kernel
    builder = BlockBuilder.current()
    if (
        not isinstance(gvar, relay.GlobalVar)
        or builder is None
        or gvar.name_hint not in builder._module._kernels
    ):
        raise InvalidTypeError(
            f"call_tir takes the global variable of a T.prim_func, not this {type_name(gvar)}"
        )
    return gvar.name_hint, builder._module._kernels[gvar.name_hint]


def call_tir(
    gvar: relay.GlobalVar,
    args: object,
    out_ty: Any = None,
    tir_vars: ShapeExpr | Sequence[PrimExpr] | None = None,
    *,
    out_sinfo: Any = None,
) -> relay.Expr:
    """The function's parameters are the arguments, then the results, and then the `tir_vars`."""
    (name, kernel), inputs, results = _kernel_named(gvar), _items(args), _tensor_types(out_ty, out_sinfo)
    names, read, written, sizes = kernel._lowered._arguments
    given = [*inputs, *results, *_items(tir_vars)]
    if len(given) != len(names) or list(written) != list(range(len(inputs), len(inputs) + len(results))):
        raise InvalidValueError(
            f"@{name} takes ({', '.join(names)}) and writes ({', '.join(names[i] for i in written)}), "
            f"but is given {len(inputs)} arguments and {len(results)} results"
        )
    for i in written:
        declared = kernel._results[i]
        if (
            given[i].dtype != declared.dtype
            or len(given[i].shape) != declared.ndim
            or any(
                isinstance(a, int) and isinstance(b, int) and a != b
                for a, b in zip(given[i].shape, declared.shape, strict=True)
            )
        ):
            raise InvalidTypeError(f"@{name} writes {declared.dtype}{list(declared.shape)}, not {given[i]}")
    # A size that no input shows travels as the shape of an empty tensor.
    operands = [
        _zeros([scalars.to_dim(given[i]) if axis is None else given[i].shape[axis], 0], bool)
        for i, axis in sizes
    ]
    operands += [
        _zeros(given[i].shape, given[i].dtype) if i in written else _operand(given[i], kernel.params[i].dtype)
        for i in read
    ]
    call: relay.Expr = view(ir.OpCall(kernel._operator(name), operands), RELAX)
    return call


def _symbol(func: str | ExternFunc) -> str:
    return func.global_symbol if isinstance(func, ExternFunc) else func


def _call_registered(function: str, operands: list[ir.Expr], results: list[Any]) -> relay.Expr:
    result = results[0] if len(results) == 1 else ir.TupleType(results)
    callee = ir.Extern(function, ir.FuncType([ir.infer_type(x) for x in operands], result))
    call: relay.Expr = view(ir.Call(callee, operands), RELAX)
    return call


def call_dps_packed(
    func: str | ExternFunc, args: object, out_ty: Any = None, *, out_sinfo: Any = None
) -> relay.Expr:
    """The function is given arrays to fill, after the arguments."""
    given, results = _items(args), _tensor_types(out_ty, out_sinfo)
    inputs = [x._node for x in given if isinstance(x, relay.Expr)]
    slots = map(Slot, itertools.count())
    passed = [next(slots) if isinstance(x, relay.Expr | ir.TensorType) else x for x in (*given, *results)]
    description = describe(_symbol(func), passed, range(len(inputs), len(inputs) + len(results)))
    return _call_registered(
        CALLER, [ir.Constant(description), *inputs, *(_zeros(x.shape, x.dtype) for x in results)], results
    )


def call_packed(
    func: str | ExternFunc, *args: object, ty_args: Any = None, sinfo_args: Any = None
) -> relay.Expr:
    results = [node_of_type(relax.as_type(x)) for x in _items(sinfo_args if ty_args is None else ty_args)]
    return _call_registered(_symbol(func), [_operand(x) for x in args], results)
