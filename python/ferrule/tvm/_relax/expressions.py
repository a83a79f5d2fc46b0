"""The expressions in which Relax differs from Relay."""

import functools
from typing import Any

from ferrule import ir
from ferrule.tvm import _expressions as relay
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import Node
from ferrule.tvm._containers import Array, as_array
from ferrule.tvm._relax.types import ShapeExpr
from ferrule.tvm._types import node_of_type
from ferrule.tvm._views import RELAX, plain, view


def convert_to_expr(value: Any) -> Any:
    return (
        relay.Tuple(map(convert_to_expr, value)) if isinstance(value, tuple | list) else relay.as_expr(value)
    )


def as_type(type: Any) -> Any:
    """`R.Tensor` is a type without being called."""
    return type() if callable(type) and not isinstance(type, Node) else type


class Var(relay.Var, of=ir.Var, relax=True):
    name = plain("name")

    def __init__(
        self, name: str | None = None, ty: Any = None, span: Any = None, *, name_hint: str | None = None
    ) -> None:
        super().__init__(name or name_hint or "", as_type(ty), span)


class DataflowVar(Var):
    pass


def const(value: Any, dtype: Any = None) -> Any:
    return view(relay.const(value, dtype)._node, RELAX)


def prim_value(value: Any) -> Any:
    return scalars.const(value, type(value)) if type(value) in (int, float) else scalars.as_scalar(value)


class VarBinding(Node):
    def __init__(self, var: Var, value: Any, span: Any = None) -> None:
        self.var, self.value = var, relay.as_expr(value)
        self._pair = var._node, self.value._node


class MatchCast(VarBinding):
    def __init__(self, var: Var, value: Any, ty: Any, span: Any = None) -> None:
        super().__init__(var, value)
        self.ty = as_type(ty)
        self._pair = var._node, ir.Narrow(self.value._node, node_of_type(self.ty))


class BindingBlock(Node):
    def __init__(self, bindings: Any, span: Any = None) -> None:
        self.bindings = as_array(bindings)


class DataflowBlock(BindingBlock):
    """The core finds dataflow by itself, so this is only remembered by the `SeqExpr` that was given it."""


class SeqExpr(relay.Expr, of=ir.Let, relax=True):
    def __init__(self, blocks: Any, body: Any, span: Any = None) -> None:
        blocks, body = as_array(blocks), convert_to_expr(body)
        self._hold(
            ir.Let([x._pair for block in blocks for x in block.bindings], body._node),
            blocks=blocks,
            body=body,
        )

    @functools.cached_property
    def blocks(self) -> Array:
        def binding(var: Any, value: Any) -> VarBinding:
            var = view(ir.Var("_") if var is None else var, self._scope)
            if isinstance(value, ir.Narrow):
                return MatchCast(var, view(value.value, self._scope), view(value.type, RELAX))
            return VarBinding(var, view(value, self._scope))

        pairs = self._node.bindings
        return Array([BindingBlock([binding(*pair) for pair in pairs])] if pairs else [])

    @functools.cached_property
    def body(self) -> Any:
        return view(self._node.body, self._scope)

    def _relax_type(self) -> Any:
        return super()._relax_type() if self._node.bindings else self.body.ty


class Function(relay.Function, of=ir.Function, relax=True):
    is_pure = True

    def __init__(
        self,
        params: Any,
        body: Any,
        ret_ty: Any = None,
        is_pure: bool = True,
        attrs: Any = None,
        span: Any = None,
    ) -> None:
        super().__init__(
            params, body if isinstance(body, SeqExpr) else SeqExpr([], body), as_type(ret_ty), attrs=attrs
        )
        self.is_pure = is_pure

    @property
    def ret_ty(self) -> Any:
        return self.ty.ret

    ret_struct_info = ret_ty

    def _seen_in(self, scope: Any) -> Any:
        function = super()._seen_in(scope)
        if "body" in vars(self):
            function.body = self.body
        return function


def get_shape_of(expr: Any) -> ShapeExpr:
    shape: ShapeExpr = expr.ty.shape
    return shape
