"""Which operators are converted, and which PyTorch is asked to break into others first."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._export.utils import _special_op_to_preserve_cia
from torch.export import _patches
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.utils import _pytree as pytree

from ferrule._torch import sizes
from ferrule._torch.complex import is_complex
from ferrule._torch.missing_shapes import register_missing_shapes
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

register_missing_shapes()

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
_RECURRENT_LAYERS = [_overload(f"{kind}.input") for kind in ("gru", "lstm", "rnn_relu", "rnn_tanh")]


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


def _recurrent_results(x: torch.Tensor, start: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    states = start if isinstance(start, list | tuple) else [start]
    is_bidirectional, is_batch_first = options[-2:]
    width = states[0].shape[2] * (2 if is_bidirectional else 1)
    steps = x.transpose(0, 1) if is_batch_first else x
    output = x.new_empty((*steps.shape[:2], width))
    return output.transpose(0, 1) if is_batch_first else output, *(x.new_empty(s.shape) for s in states)


@contextlib.contextmanager
def recurrent_layers_kept_whole() -> Iterator[None]:
    """PyTorch would unroll one to find the shapes of its results, which is slow and fixes the length."""
    with contextlib.ExitStack() as stack:
        for op in _RECURRENT_LAYERS:
            stack.enter_context(_patches._register_rnn_while_loop_decomposition(op, _recurrent_results))
            # The dispatcher remembers which function it chose.
            op._dispatch_cache.clear()
            stack.callback(op._dispatch_cache.clear)
        yield


@contextlib.contextmanager
def composites_kept_whole() -> Iterator[None]:
    """`torch.compile` would expand these whatever the table says: `interpolate` not as its kernels do,
    attention for one of the device's kernels, and a recurrent layer step by step."""
    kept = [
        *_by_overload(resampling.CONVERTERS),
        _overload("scaled_dot_product_attention"),
        *_RECURRENT_LAYERS,
    ]
    kept.remove(_overload("cudnn_grid_sampler"))  # It is no composite, and would lose the rule for its shape.
    with (
        recurrent_layers_kept_whole(),
        _override_composite_implicit_decomp(dict.fromkeys(kept, _special_op_to_preserve_cia)),
    ):
        for op in kept:
            op._dispatch_cache.clear()  # The dispatcher remembers which function it chose.
        yield


def operator_names() -> list[str]:
    """Of those that have converters."""
    names = {op.overloadpacket.__name__ for op in _CONVERTERS | _COMPLEX_CONVERTERS}
    return sorted(names.union(*(key.split() for key in control.CONVERTERS)), key=lambda s: (s.strip("_"), s))
