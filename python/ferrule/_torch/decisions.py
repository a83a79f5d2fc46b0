"""Notes everything that a trace decides from the open sizes.

PyTorch's guards are not enough. It takes each open size to be at least 2, and records nothing for a question
that this answers. So the comparisons themselves are watched, and restated for sizes that may be 0 or 1.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypeAlias
from unittest import mock

import sympy
import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.sym_node import SymNode
from torch.utils._sympy.functions import Mod, PythonMod

from ferrule._torch.conditions import LEAST_OPEN_SIZE, Formula, size_symbol
from ferrule._torch.layouts import asker, is_asked_by_native_code, repeats_guards, strides_unguarded
from ferrule._torch.symbols import open_sizes

_RELATIONS = {"eq": sympy.Eq, "ne": sympy.Ne, "lt": sympy.Lt, "le": sympy.Le, "gt": sympy.Gt, "ge": sympy.Ge}
_EXTREMES = {"sym_max": sympy.Ge, "sym_min": sympy.Le}

# The parts of PyTorch that are written as a model is. Dynamo runs the branches of `cond` and the like.
_MODELS = "torch.nn.", "torch.functional", "torch._tensor", "torch._dynamo.utils", "torch.distributions."
_DECOMPOSITIONS = "torch._decomp", "torch._refs"
_BROADCASTS = "infer_size", "_broadcast_shapes"
# Within decompositions, these choose between ways to the same values.
_LAYOUTS = (*_BROADCASTS, "should_expand", "expand", "_reshape_view_helper", "_reshape_view_helper_core_alg")


Dimensions: TypeAlias = Sequence[tuple[sympy.Symbol, torch.SymInt]]
"""The open dimensions of the inputs, each with the symbol that names it."""


class Decision(NamedTuple):
    condition: Formula
    is_check: bool = False
    """Whether PyTorch raises an error where it does not hold, so that there is no other side."""


def _chooses_operators(frame: FrameType) -> bool:
    """The rest of PyTorch asks in order to find a result's shape and strides, which Ferrule does itself."""
    module = str(frame.f_globals.get("__name__"))
    if module.startswith(_DECOMPOSITIONS):
        return get_proxy_mode() is not None and frame.f_code.co_name not in _LAYOUTS
    return module.startswith(_MODELS) or not (
        module.startswith(("torch.", "ferrule._torch.")) or repeats_guards(frame)
    )


def is_about_strides(guard: Formula, size: int = 1) -> bool:
    """An axis of size 0 or 1 may have any stride, so PyTorch asks of every size. A remainder is no size."""
    return isinstance(guard, sympy.Ne) and size in guard.args and not guard.has(Mod, PythonMod)


def _parts(condition: Formula) -> list[Formula]:
    """That a tensor has elements is a condition on each of its sizes, and relates none to another."""
    if isinstance(condition, sympy.Ne | sympy.Gt) and condition.rhs == 0 and condition.lhs.is_Mul:
        factors = condition.lhs.args
        if all(factor.is_nonnegative for factor in factors):
            return [sympy.Ne(factor, 0) for factor in factors]
    return [condition]


class Decisions:
    """Those of one trace, in order. They are about Ferrule's symbols."""

    def __init__(self, named: frozenset[sympy.Symbol]) -> None:
        """`named` are the sizes that the user has told apart."""
        self._named = named
        self._environment: Any = None
        self._symbols: dict[sympy.Symbol, sympy.Symbol] = {}
        self._is_check: dict[Formula, bool] = {}
        self._compared: dict[Formula, None] = {}
        self._guards_seen = 0
        self._is_resumed = False
        self.fixed: dict[sympy.Symbol, str] = {}
        """The sizes that had to be one number, as for `range`, each with the place."""

    def start(self, dimensions: Dimensions) -> None:
        """To be called before anything is decided."""
        for symbol, size in dimensions:
            self._environment, self._symbols[size.node.expr] = size.node.shape_env, symbol

    def resume(self, program: torch.export.ExportedProgram) -> None:
        """In place of `start`, for a program that is yet to be lowered. Its symbols keep their names.

        One from a file has forgotten that it was traced with open sizes of at least 2, and is reminded.
        PyTorch would otherwise guard against 0 and 1 wherever it lays out a tensor.
        """
        self._is_resumed = True
        for node in program.graph.find_nodes(op="placeholder"):
            for size in open_sizes(node.meta.get("val")):
                self._environment = size.node.shape_env
                self._symbols |= {own: size_symbol(own.name) for own in size.node.expr.free_symbols}
        for own in self._symbols:
            bounds, hint = (
                self._environment.var_to_range[own],
                self._environment.backed_var_to_val.get(own, 0),
            )
            if bounds.lower < LEAST_OPEN_SIZE < bounds.upper and hint >= LEAST_OPEN_SIZE:
                self._environment.constrain_symbol_range(own, LEAST_OPEN_SIZE, bounds.upper)

    def restated(self, formula: Formula) -> Formula | None:
        """None if it depends on data."""
        return formula.xreplace(self._symbols) if formula.free_symbols <= self._symbols.keys() else None

    def implied_sizes(self) -> dict[sympy.Symbol, sympy.Expr]:
        """For each size that the trace has replaced, a number or a formula of the others."""
        pairs = ((ours, self.restated(self._environment.replace(own))) for own, ours in self._symbols.items())
        return {ours: formula for ours, formula in pairs if formula not in (ours, None)}

    def comparisons(self) -> list[Formula]:
        """The conditions on which the choice of operators has depended, without PyTorch's other guards."""
        return list(self._compared)

    def so_far(self) -> list[Decision]:
        self._read_guards()
        return [Decision(*pair) for pair in self._is_check.items()]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name in (*_RELATIONS, *_EXTREMES):
                stack.enter_context(mock.patch.object(SymNode, name, self._watched_operation(name)))
            stack.enter_context(mock.patch.object(SymNode, "expect_true", self._watched_check()))
            stack.enter_context(
                mock.patch.object(torch._C, "_select_conv_backend", self._watched_convolution())
            )
            stack.enter_context(strides_unguarded())
            yield

    def _watched_operation(self, name: str) -> Callable[[SymNode, SymNode], Any]:
        operation = getattr(SymNode, name)

        def watched(a: SymNode, b: SymNode) -> Any:
            result = operation(a, b)
            if a.shape_env is self._environment and isinstance(b, SymNode):
                frame = asker()
                if self._is_resumed and frame.f_code.co_filename.startswith("<eval_with_key>"):
                    return result  # The comparison is a node of the program, and stays one.
                # A method such as `contiguous` has no frame, so its questions seem to be its caller's.
                if _chooses_operators(frame) and not is_asked_by_native_code():
                    self._compare(name, a, b, result)
                elif frame.f_code.co_name in _BROADCASTS:
                    self._broadcast(a, b)
            return result

        return watched

    def _watched_check(self) -> Callable[..., bool]:
        expect_true = SymNode.expect_true

        def watched(node: SymNode, *place: Any) -> bool:
            self._read_guards()
            holds = bool(expect_true(node, *place))
            self._read_guards(checks=(sympy.Basic,) if holds else ())
            return holds

        return watched

    def _watched_convolution(self) -> Callable[..., Any]:
        """PyTorch raises an error unless the window fits, but does not say so by a check."""
        select = torch._C._select_conv_backend

        def watched(*arguments: Any, **options: Any) -> Any:
            self._read_guards()
            backend = select(*arguments, **options)
            self._read_guards(checks=(sympy.Ge, sympy.Le))
            return backend

        return watched

    def _compare(self, name: str, a: SymNode, b: SymNode, result: SymNode) -> None:
        left, right = self.restated(a.expr), self.restated(b.expr)
        if left is None or right is None or a.is_bool():
            return
        self._read_guards()
        if name in _RELATIONS:
            condition = _RELATIONS[name](left, right)
            self._note_comparison(condition if result.hint else ~condition)
            return
        # `min` and `max` decide nothing, unless PyTorch sees which operand they give.
        for one, other in ((a, b), (b, a)):
            if self._environment._maybe_evaluate_static(_EXTREMES[name](one.expr, other.expr)):
                self._note_comparison(_EXTREMES[name](self.restated(one.expr), self.restated(other.expr)))
                return

    def _broadcast(self, a: SymNode, b: SymNode) -> None:
        """PyTorch requires two open sizes to be equal, though either may be 1 instead."""
        pair = self.restated(a.expr), self.restated(b.expr)
        if pair[0] != pair[1] and self._named.issuperset(pair):
            self._read_guards()
            for condition in (*(sympy.Ne(size, 1) for size in pair), sympy.Eq(*pair)):
                self._note_comparison(condition)

    def _note_comparison(self, condition: Formula) -> None:
        self._compared[condition.canonical if condition.is_Relational else condition] = None
        self._note(condition, is_check=False)

    def _note(self, condition: Formula, is_check: bool) -> None:
        for part in _parts(condition.canonical if condition.is_Relational else condition):
            if part.free_symbols:
                self._is_check.setdefault(part, is_check)

    def _read_guards(self, checks: tuple[type, ...] = ()) -> None:
        """Of the new guards, those of the types in `checks` have no other side."""
        guards = self._environment.guards[self._guards_seen :] if self._environment else []
        self._guards_seen += len(guards)
        for guard in guards:
            restated = self.restated(guard.expr)
            for condition in () if restated is None else sympy.And.make_args(restated):
                is_equation = isinstance(condition, sympy.Eq) and condition.canonical not in self._compared
                if is_equation and condition.lhs.is_Symbol and condition.rhs.is_Integer:
                    self.fixed[condition.lhs] = str(guard.sloc)
                # An operator that needs two inputs to agree does not always say so by a check.
                ties_inputs = is_equation and all(side.is_Symbol for side in condition.args)
                if not is_about_strides(condition):
                    self._note(condition, isinstance(condition, checks) or ties_inputs)
