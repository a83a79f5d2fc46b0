"""The expressions in which Relax differs from Relay."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from ferrule import ir
from ferrule.tvm import _expressions as relay
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import Node, Span
from ferrule.tvm._containers import Array, Attrs, as_array
from ferrule.tvm._relax.types import ShapeExpr
from ferrule.tvm._scalars import PrimExpr, ScalarLike
from ferrule.tvm._types import Type, node_of_type
from ferrule.tvm._views import RELAX, Scope, plain, view

RelaxLike: TypeAlias = relay.ExprLike | Sequence["RelaxLike"]
TypeLike: TypeAlias = Type | Callable[[], Type]


def convert_to_expr(value: RelaxLike) -> relay.Expr:
    return (
        relay.Tuple(map(convert_to_expr, value)) if isinstance(value, tuple | list) else relay.as_expr(value)
    )


def as_type(type: TypeLike | None) -> Any:
    """`R.Tensor` is a type without being called."""
    return type() if callable(type) and not isinstance(type, Node) else type


class Var(relay.Var, of=ir.Var, relax=True):
    name: str = plain("name")

    def __init__(
        self,
        name: str | None = None,
        ty: TypeLike | None = None,
        span: Span | None = None,
        *,
        name_hint: str | None = None,
    ) -> None:
        super().__init__(name or name_hint or "", as_type(ty), span)


class DataflowVar(Var):
    pass


def const(value: ArrayLike, dtype: DTypeLike | None = None) -> relay.Constant:
    return relay.Constant._of(relay.const(value, dtype)._node, RELAX)


def prim_value(value: ScalarLike) -> PrimExpr:
    return scalars.const(value, type(value)) if type(value) in (int, float) else scalars.as_scalar(value)


class VarBinding(Node):
    def __init__(self, var: Var, value: relay.ExprLike, span: Span | None = None) -> None:
        self.var, self.value = var, relay.as_expr(value)
        self._pair = var._node, self.value._node


class MatchCast(VarBinding):
    def __init__(self, var: Var, value: relay.ExprLike, ty: TypeLike, span: Span | None = None) -> None:
        super().__init__(var, value)
        self.ty = as_type(ty)
        self._pair = var._node, ir.Narrow(self.value._node, node_of_type(self.ty))


class BindingBlock(Node):
    def __init__(self, bindings: Iterable[VarBinding], span: Span | None = None) -> None:
        self.bindings = as_array(bindings)


class DataflowBlock(BindingBlock):
    """The core finds dataflow by itself, so this is only remembered by the `SeqExpr` that was given it."""


class SeqExpr(relay.Expr, of=ir.Let, relax=True):
    def __init__(self, blocks: Iterable[BindingBlock], body: RelaxLike, span: Span | None = None) -> None:
        blocks, body = as_array(blocks), convert_to_expr(body)
        self._hold(
            ir.Let([x._pair for block in blocks for x in block.bindings], body._node),
            blocks=blocks,
            body=body,
        )

    @functools.cached_property
    def blocks(self) -> Array[BindingBlock]:
        def binding(var: ir.Node | None, value: ir.Expr) -> VarBinding:
            var = view(ir.Var("_") if var is None else var, self._scope)
            if isinstance(value, ir.Narrow):
                return MatchCast(var, view(value.value, self._scope), view(value.type, RELAX))
            return VarBinding(var, view(value, self._scope))

        pairs = self._node.bindings
        return Array([BindingBlock([binding(*pair) for pair in pairs])] if pairs else [])

    @functools.cached_property
    def body(self) -> relay.Expr:
        return relay.Expr._of(self._node.body, self._scope)

    def _relax_type(self) -> Any:
        return super()._relax_type() if self._node.bindings else self.body.ty


class Function(relay.Function, of=ir.Function, relax=True):
    is_pure = True

    def __init__(
        self,
        params: Iterable[relay.Var],
        body: RelaxLike,
        ret_ty: TypeLike | None = None,
        is_pure: bool = True,
        attrs: Attrs | None = None,
        span: Span | None = None,
    ) -> None:
        super().__init__(
            params, body if isinstance(body, SeqExpr) else SeqExpr([], body), as_type(ret_ty), attrs=attrs
        )
        self.is_pure = is_pure

    @property
    def ret_ty(self) -> Any:
        return self.ty.ret

    ret_struct_info = ret_ty

    def _seen_in(self, scope: Scope) -> relay.Function:
        function = super()._seen_in(scope)
        if "body" in vars(self):
            function.body = self.body
        return function


def get_shape_of(expr: relay.Expr) -> ShapeExpr:
    shape: ShapeExpr = expr.ty.shape
    return shape
