"""The conditions on the inputs' sizes under which a program was traced, as checks before each run."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule._torch.conditions import LEAST_OPEN_SIZE, Formula, as_code, size_symbol
from ferrule._torch.decisions import Decisions, is_about_strides
from ferrule._torch.function import FunctionWriter, Shapes, must_have_size
from ferrule._torch.graph import all_arguments
from ferrule._torch.lowered import Lowered
from ferrule._torch.sizes import BEYOND_ANY_SIZE, equal, evaluate
from ferrule._torch.symbols import Symbols, formula_of, open_sizes

_aten = torch.ops.aten
# That one number is at most another.
_Order = tuple[Any, Any]


def _slice_orders(x: torch.Tensor, dim: int, start: Any, end: Any, _step: Any) -> Iterator[_Order]:
    """Those from which PyTorch finds its length."""
    size, places = x.shape[dim], []
    for index, default in ((start, 0), (end, size)):
        if index is None or (isinstance(index, int) and abs(index) >= BEYOND_ANY_SIZE):
            places.append(default)
            continue
        yield from ((0, index), (index, -1), (index, size), (-size, index))
        places.append(index + size if statically_known_true(index < 0) else index)
    yield places[0], places[1]


def assumptions(
    program: torch.export.ExportedProgram, restated: Callable[[Formula], Formula | None]
) -> dict[Formula, str]:
    """What the shapes in a program take for granted, because open sizes are at least 2. Each has a reason."""
    found: list[tuple[type, Any, Any, str]] = []
    for node in program.graph.nodes:
        if node.target not in (
            _aten.slice.Tensor,
            _aten.squeeze.default,
            _aten.squeeze.dim,
            _aten.squeeze.dims,
        ):
            continue
        x, *rest = torch.fx.node.map_arg(all_arguments(node), lambda operand: operand.meta["val"])
        if node.target is _aten.slice.Tensor:
            orders = (pair for pair in _slice_orders(x, *rest) if statically_known_true(pair[0] <= pair[1]))
            found += [(sympy.Le, *pair, "a slice would have another length") for pair in orders]
        elif x.ndim:
            axes = [dim % x.ndim for dim in pytree.tree_leaves(rest)] if rest else range(x.ndim)
            found += [(sympy.Ne, x.shape[axis], 1, f"squeeze would drop axis {axis}") for axis in axes]
    conditions = {}
    for relation, a, b, reason in found:
        sides = restated(formula_of(a)), restated(formula_of(b))
        if None not in sides and (condition := relation(*sides)).free_symbols:
            conditions[condition.canonical] = reason
    return conditions


def _ranges(program: torch.export.ExportedProgram) -> Iterator[tuple[str, str]]:
    hint = "hint: compile the module itself, or export it with a Dim that has a name and allows this size"
    for formula, bounds in program.range_constraints.items():
        if bounds.lower.is_Integer and bounds.lower > 0:
            yield f"{as_code(formula)} >= {bounds.lower}", hint
        if bounds.upper.is_Integer:
            yield f"{as_code(formula)} <= {bounds.upper}", hint


def _only_excludes_tiny_sizes(guard: Formula) -> bool:
    from_least = {symbol: size_symbol(symbol.name) + LEAST_OPEN_SIZE for symbol in guard.free_symbols}
    if (
        guard.is_Relational
        and guard.func((guard.lhs - guard.rhs).xreplace(from_least).expand(), 0) is sympy.true
    ):
        return True
    return is_about_strides(guard) or is_about_strides(guard, size=0)


def _live(inputs: Mapping[str, Any]) -> Iterator[str]:
    """These include the guards of every lowering so far, which asks of each size whether it is 0 or 1.

    It asks in order to broadcast and to find strides. Where the answer matters, the program has saved the
    guard, or a decomposition has been seen to compare.
    """
    for environment in {size.node.shape_env for traced in inputs.values() for size in open_sizes(traced)}:
        for guard in environment.guards:
            for condition in sympy.And.make_args(environment.replace(guard.expr)):
                if not _only_excludes_tiny_sizes(condition):
                    yield as_code(condition)


def _saved(program: torch.export.ExportedProgram, inputs: Mapping[str, Any]) -> Iterator[str]:
    """A program from a file has them only as code, in which a size reads `L['pair'][0].size()[1]`."""
    known = {f"flat_args_{i}": traced for i, traced in enumerate(inputs.values())} | dict(inputs)

    def formula(match: re.Match[str]) -> str:
        found = known.get("_".join(re.findall(r"\w+", match[1])))
        if found is None:
            raise UnsupportedError(f"the program has a condition on {match[0]}, which is none of its inputs")
        size = found if match[2] is None else found.shape[int(match[2])]
        code = as_code(size.node.expr) if isinstance(size, torch.SymInt) else str(size)
        return code if code.isalnum() else f"({code})"

    for code in program._guards_code:
        yield re.sub(r"L((?:\[[^]]*\]|\.(?!size\()\w+)+)(?:\.size\(\)\[(\d+)\])?", formula, code)


def require_guards(writer: FunctionWriter, symbols: Symbols, guards: Mapping[str, str]) -> None:
    """Each is code, with its reason if one is known."""
    for guard, reason in guards.items():
        try:
            condition = evaluate(guard, symbols)
        except KeyError:
            continue  # It is about a size that depends on data, which the graph checks for itself.
        writer.require(condition, re.sub(r"\w+", lambda w: str(symbols.get(w[0], w[0])), guard), reason)


def require_exported_sizes(
    writer: FunctionWriter,
    source: torch.export.ExportedProgram,
    lowered: Lowered,
    lowering: Decisions,
    shapes: Shapes,
) -> None:
    """A program that is already exported has no other sides, so each of its conditions must hold."""
    symbols = writer.symbols_of(lowered.inputs(shapes))
    for (name, axis), own in writer.sizes.items():
        traced = lowered.leaves[name].shape[axis]
        if formula_of(traced).is_Integer and own != int(traced):
            raise InvalidValueError(
                f"axis {axis} of input {name!r} was exported with the fixed size {traced}, so it cannot be "
                f"{shapes[name][axis]!r}\n  hint: export it again with that axis in dynamic_shapes"
            )
        if (size := symbols.size(traced)) is not None:
            writer.require(equal(own, size), f"{own} == {size}", must_have_size(name, axis, size))

    compared = map(as_code, lowering.comparisons())
    recorded = dict.fromkeys([*_live(lowered.leaves), *_saved(source, lowered.leaves), *compared], "")
    assumed = {as_code(each): why for each, why in assumptions(lowered.program, lowering.restated).items()}
    require_guards(writer, symbols, dict(_ranges(source)) | recorded | assumed)
