"""Which operators are converted, and which PyTorch is asked to break into others first."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._export.utils import _special_op_to_preserve_cia
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.utils import _pytree as pytree

from ferrule._torch import sizes
from ferrule._torch.complex import is_complex
from ferrule._torch.node import Converter, Converters
from ferrule._torch.ops import (
    attention,
    complex_numbers,
    control,
    counting,
    creation,
    elementwise,
    indexing,
    linear,
    norms,
    numbers,
    ordering,
    quantized,
    recurrent,
    reductions,
    resampling,
    sampling,
    shaping,
    special,
    strided,
    windows,
)

_FAMILIES = (
    attention,
    counting,
    creation,
    elementwise,
    indexing,
    linear,
    norms,
    numbers,
    ordering,
    quantized,
    recurrent,
    reductions,
    resampling,
    sampling,
    shaping,
    special,
    strided,
    windows,
)

# PyTorch can decompose these too, though it does not by default.
_ALSO_DECOMPOSED = """
    dist ldexp narrow_copy permute_copy tril_indices triu_indices unbind_copy view_copy
"""


def _overload(name: str) -> Any:
    space, _, rest = name.rpartition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, space or "aten"), packet), overload or "default")


def _by_overload(*tables: Converters) -> dict[Any, Converter]:
    return {_overload(name): f for table in tables for names, f in table.items() for name in names.split()}


_CONVERTERS = _by_overload(*(family.CONVERTERS for family in _FAMILIES))
_COMPLEX_CONVERTERS = _by_overload(
    complex_numbers.CONVERTERS,
    {
        name: functools.partial(complex_numbers.part_by_part, _CONVERTERS[_overload(name)], positions)
        for name, positions in complex_numbers.PART_BY_PART.items()
    },
)


def is_on_complex_numbers(node: torch.fx.Node) -> bool:
    traced = torch.fx.node.map_arg([node, node.args], lambda each: each.meta.get("val"))
    return any(map(is_complex, pytree.tree_leaves(traced)))


def converter_for(node: torch.fx.Node) -> Converter | None:
    target = node.target
    if target is operator.getitem:
        return lambda n, items, position: items[position]
    if is_on_complex_numbers(node):
        return _COMPLEX_CONVERTERS.get(target)
    if isinstance(target, torch._ops.OpOverload):
        return _CONVERTERS.get(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return control.CONVERTERS.get(target.name())
    name = sizes.function_name(getattr(target, "__name__", ""))
    is_standard = getattr(target, "__module__", None) in ("_operator", "builtins", "math", "torch")
    return functools.partial(numbers.arithmetic, name) if is_standard and name in sizes.FUNCTIONS else None


def decompositions() -> dict[Any, Callable[..., Any]]:
    """They lead to Core ATen, but stop at anything that has a converter. A library may add more later."""
    table = dict(torch.export.default_decompositions().materialize()) | quantized.DECOMPOSITIONS
    packets = {getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()}
    table |= {
        op: f for op, f in decomposition_table.items() if getattr(op, "overloadpacket", None) in packets
    }
    return {op: decompose for op, decompose in table.items() if op not in _CONVERTERS}


def resampling_kept_whole() -> contextlib.AbstractContextManager[None]:
    """`torch.compile` would decompose `interpolate` whatever the table says, and not as its kernels do."""
    kept = dict.fromkeys(_by_overload(resampling.CONVERTERS), _special_op_to_preserve_cia)
    context: contextlib.AbstractContextManager[None] = _override_composite_implicit_decomp(kept)
    for op in kept:
        op._dispatch_cache.clear()  # The dispatcher remembers which function it chose.
    return context


def operator_names() -> list[str]:
    """Of those that have converters."""
    names = {op.overloadpacket.__name__ for op in _CONVERTERS | _COMPLEX_CONVERTERS}
    return sorted(names.union(*(key.split() for key in control.CONVERTERS)), key=lambda s: (s.strip("_"), s))
