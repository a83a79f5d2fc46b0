"""Relax's `BlockBuilder`."""

import collections
import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

from ferrule import ir, te
from ferrule._arguments import as_list
from ferrule._errors import InvalidValueError
from ferrule.te import _operators as te_operators
from ferrule.tvm import _expressions as relay
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import Node, in_relax
from ferrule.tvm._containers import Array
from ferrule.tvm._module import IRModule
from ferrule.tvm._relax import expressions as relax
from ferrule.tvm._scalars import PrimExpr
from ferrule.tvm._tensors import Tensor
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._views import RELAX, Scope, view

_Params: TypeAlias = relay.Var | Sequence[relay.Var]

_kernel_numbers = itertools.count()


@dataclass
class _Frame:
    """A function, or an arm of a branch."""

    name: str = ""
    params: _Params | None = None
    attrs: dict[str, object] = field(default_factory=dict)
    blocks: list[tuple[type[relax.BindingBlock], list[relax.VarBinding]]] = field(default_factory=list)
    is_dataflow: bool = False
    is_finished: bool = False


@contextlib.contextmanager
def _sizes_read_from(operand: relay.Expr, tensor: te.Tensor) -> Iterator[None]:
    """A kernel has sizes of its own. Meanwhile the variables in its operand's shape stand for those."""
    declared = getattr(getattr(operand.ty, "shape", None), "values", ())
    with contextlib.ExitStack() as stack:
        for size, own in zip(declared, tensor.shape, strict=False):
            if isinstance(size, scalars.Var):
                stack.callback(setattr, size, "_value", size._value)
                size._value = scalars.from_dim(own, "int64")._value
        yield


class BlockBuilder(Node):
    _entered: ClassVar[list["BlockBuilder"]] = []

    def __init__(self, mod: IRModule | None = None) -> None:
        self._module = IRModule() if mod is None else mod.clone()
        self._frames: list[_Frame] = []
        self._values: dict[relay.Expr, relay.Expr] = {}
        self._names: collections.Counter[str] = collections.Counter()

    @staticmethod
    def current() -> "BlockBuilder | None":
        return BlockBuilder._entered[-1] if BlockBuilder._entered else None

    # ---- Scopes ----

    @contextlib.contextmanager
    def _frame(self, frame: _Frame) -> Iterator[_Frame]:
        self._frames.append(frame)
        self._entered.append(self)
        try:
            yield frame
        finally:
            self._frames.pop()
            self._entered.pop()

    @property
    def _top(self) -> _Frame:
        if not self._frames:
            raise InvalidValueError("this belongs inside `with builder.function(...)`")
        return self._frames[-1]

    @contextlib.contextmanager
    def function(
        self,
        name: str,
        params: _Params | None = None,
        attrs: Mapping[str, object] | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[None]:
        attrs = dict(attrs or {}) | ({} if private else {"global_symbol": name})
        self._names.clear()
        with self._frame(_Frame(name, params, attrs)) as frame:
            yield
        if not frame.is_finished:
            raise InvalidValueError(f"the function {name} needs an emit_func_output")

    @contextlib.contextmanager
    def testing_scope(self, def_vars: Iterable[PrimExpr] = ()) -> Iterator[None]:
        with self._frame(_Frame()):
            yield

    @contextlib.contextmanager
    def dataflow(self) -> Iterator[None]:
        self._top.is_dataflow = True
        yield
        self._top.is_dataflow = False

    def current_block_is_dataflow(self) -> bool:
        return self._top.is_dataflow

    def get_unique_name(self, name_prefix: str) -> str:
        self._names[name_prefix] += 1
        return f"{name_prefix}{self._names[name_prefix] - 1 or ''}"

    # ---- Bindings ----

    def normalize(self, expr: relax.RelaxLike) -> relay.Expr:
        """Infers its type. Inside a function, each call among its operands gets a binding first."""
        expr = relax.convert_to_expr(expr)
        node = expr._node
        if isinstance(node, ir.OpCall | ir.Call | ir.Tuple) and self._frames:
            parts = [self._atom(x) for x in (expr.fields if isinstance(node, ir.Tuple) else expr._operands)]
            nodes = [part._node for part in parts]
            if isinstance(node, ir.Tuple):
                expr = relay.Tuple(parts)
            else:
                expr = view(
                    ir.OpCall(node.op, nodes, node.attrs)
                    if isinstance(node, ir.OpCall)
                    else ir.Call(node.callee, nodes)
                )
                expr._operands = Array(parts)
        elif isinstance(node, ir.Project) and self._frames:
            expr = relay.TupleGetItem(self._atom(expr.tuple_value), expr.index)
        expr._scope = Scope(True, self._module._node) if ir.walk(expr._node, ir.Global) else RELAX
        expr.ty  # noqa: B018 - Reading it raises any error.
        return expr

    def _atom(self, expr: relay.Expr) -> relay.Expr:
        if isinstance(expr._node, ir.OpCall | ir.Call | ir.Project | ir.If | ir.Let):
            if expr not in self._values:
                self._values[expr] = self.emit(expr)
            return self._values[expr]
        return self.normalize(expr)

    def emit_normalized(self, binding: relax.VarBinding) -> None:
        blocks, kind = self._top.blocks, relax.DataflowBlock if self._top.is_dataflow else relax.BindingBlock
        if not blocks or blocks[-1][0] is not kind:
            blocks.append((kind, []))
        blocks[-1][1].append(binding)
        self._values[binding.var] = binding.value

    def _variable(self, name: str, type: relax.TypeLike, is_local: bool) -> relax.Var:
        kind = relax.DataflowVar if is_local and self._top.is_dataflow else relax.Var
        return kind(self.get_unique_name(name or ("lv" if kind is relax.DataflowVar else "gv")), type)

    def _bind(self, expr: relax.RelaxLike, name: str, is_local: bool) -> relax.Var:
        value = self.normalize(expr)
        self.emit_normalized(relax.VarBinding(var := self._variable(name, value.ty, is_local), value))
        return var

    def emit(self, expr: relax.RelaxLike, name_hint: str = "") -> relax.Var:
        return self._bind(expr, name_hint, is_local=True)

    def emit_output(self, output: relax.RelaxLike, name_hint: str = "") -> relax.Var:
        return self._bind(output, name_hint, is_local=False)

    def match_cast(self, value: relay.Expr, ty: relax.TypeLike, name_hint: str = "") -> relax.Var:
        binding = relax.MatchCast(self._variable(name_hint, ty, is_local=True), self._atom(value), ty)
        ir.infer_type(binding._pair[1])
        self.emit_normalized(binding)
        return binding.var

    def lookup_binding(self, var: relay.Var) -> relay.Expr | None:
        return self._values.get(var)

    # ---- Kernels ----

    def call_te(self, func: Callable[..., object], *args: object, **keywords: object) -> relay.Call:
        """The function becomes an operator. It is called with a tensor for each expression."""
        keywords.pop("primfunc_name_hint", None)

        def replaced(value: object, change: Callable[[relay.Expr], object]) -> Any:
            if isinstance(value, list | tuple):
                return type(value)(replaced(item, change) for item in value)
            if isinstance(value, dict):
                return {name: replaced(item, change) for name, item in value.items()}
            return (
                change(value)
                if isinstance(value, relay.Expr) and not hasattr(type(value), "_dims")
                else value
            )

        def kernel(*tensors: te.Tensor) -> list[te.Tensor]:
            pending = iter(tensors)
            given, named = replaced((args, keywords), lambda _: Tensor(next(pending)))
            with contextlib.ExitStack() as stack:
                stack.callback(in_relax.reset, in_relax.set(True))
                for operand, tensor in zip(operands, tensors, strict=True):
                    stack.enter_context(_sizes_read_from(operand, tensor))
                return [result._tensor for result in as_list(func(*given, **named))]

        operands: list[relay.Expr] = []
        replaced((args, keywords), operands.append)
        name = (
            f"te.{re.sub(r'[^0-9A-Za-z]', '_', getattr(func, '__name__', 'kernel'))}_{next(_kernel_numbers)}"
        )
        te_operators.define(name, kernel, None, [], False)
        call = relay.Call._of(ir.OpCall(name, [operand._node for operand in operands]), RELAX)
        call._operands = Array(operands)
        return call

    def emit_te(
        self, func: Callable[..., object], *args: object, name_hint: str = "", **keywords: object
    ) -> relax.Var:
        return self.emit(self.call_te(func, *args, **keywords), name_hint)

    # ---- Functions ----

    def _sequence(self, output: relax.RelaxLike) -> relax.SeqExpr:
        result = self._atom(relax.convert_to_expr(output))
        body = relax.SeqExpr([kind(bindings) for kind, bindings in self._top.blocks], result)
        self._values = {key: value for key, value in self._values.items() if isinstance(key, relay.Var)}
        return body

    def emit_func_output(self, output: relax.RelaxLike, params: _Params | None = None) -> relay.GlobalVar:
        frame = self._top
        if frame.is_finished or frame.is_dataflow or (params is None) == (frame.params is None):
            raise InvalidValueError(
                "emit_func_output comes once, outside dataflow, and takes the params if `function` did not"
            )
        frame.is_finished = True
        function = relax.Function(as_list(frame.params if params is None else params), self._sequence(output))
        return self.add_func(function.with_attr(frame.attrs), frame.name)

    def add_func(self, func: relay.Function | PrimFunc, func_name: str) -> relay.GlobalVar:
        while func_name in self._module:
            func_name += "_"
        self._module[func_name] = func
        return self._module.get_global_var(func_name)

    def update_func(self, gv: relay.GlobalVar, updated_func: relay.Function | PrimFunc) -> None:
        self._module[gv] = updated_func

    def get(self) -> IRModule:
        return self._module.clone()

    finalize = get
