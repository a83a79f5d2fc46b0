"""Keeps PyTorch's questions about strides from becoming conditions on sizes: Ferrule has its own layouts."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch import _prims_common as prims
from torch._subclasses.fake_impls import _compute_stride
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

# These only pass a question on. The function is what `min` and `max` become while exporting.
_MESSENGERS = "torch", "torch.fx.experimental.sym_node", "torch.fx.experimental.symbolic_shapes"
_MESSENGER_FUNCTION = "_tensor_min_max"

# PyTorch's functions that find strides, and no size.
_STRIDE_FUNCTIONS = frozenset(
    [
        "_broadcast_in_dim_meta",
        "_compute_stride",
        "_is_non_overlapping_and_dense_or_false",
        "are_strides_like_channels_last_or_false",
        "check_contiguous_sizes_strides",
        "compute_elementwise_output_logical_to_physical_perm",
        "compute_required_storage_length",
        "is_channels_last_contiguous_2d",
        "is_channels_last_contiguous_3d",
        "is_contiguous",
        "should_swap",
    ]
)

_evaluate, _reshape = ShapeEnv.evaluate_sym_node, torch._refs._reshape_view_helper


def asker() -> FrameType:
    """The code that has asked about a size, as seen from a function that stands in for one of PyTorch's."""
    frame: FrameType | None = sys._getframe(2)
    while frame and (
        frame.f_globals.get("__name__") in _MESSENGERS or frame.f_code.co_name == _MESSENGER_FUNCTION
    ):
        frame = frame.f_back
    assert frame is not None
    return frame


def is_asked_by_native_code() -> bool:
    """As seen from the same place. Python compares `SymInt`s, while C++ calls their nodes' methods."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_qualname.startswith("SymNode."):
        frame = frame.f_back
    return frame is None or frame.f_globals.get("__name__") not in _MESSENGERS


def repeats_guards(frame: FrameType) -> bool:
    """Lowering runs a generated function that checks the guards of the first trace."""
    return frame.f_code.co_name == "_" and frame.f_code.co_filename == "<string>"


def _is_about_strides(frame: FrameType | None) -> bool:
    while frame and str(frame.f_globals.get("__name__")).startswith(
        ("torch._prims", "torch._subclasses.fake_impls")
    ):
        if frame.f_code.co_name in _STRIDE_FUNCTIONS:
            return True
        frame = frame.f_back
    return False


def _evaluate_freely(environment: ShapeEnv, *arguments: Any, **options: Any) -> Any:
    frame = asker()
    is_free = _is_about_strides(frame) or repeats_guards(frame)
    with environment.suppress_guards() if is_free else contextlib.nullcontext():
        return _evaluate(environment, *arguments, **options)


def _reshape_at_once(x: torch.Tensor, *shape: Any, allow_copy: bool) -> torch.Tensor:
    """PyTorch would split and join axes one by one, with guards at each step."""
    sizes = prims.extract_shape_from_varargs(shape, validate=False)
    symbolic = [n for n in (*sizes, *x.shape, *x.stride()) if isinstance(n, torch.SymInt)]
    is_plain = get_proxy_mode() is None and all(n.node.has_hint() for n in symbolic)
    if is_plain and x.ndim and sizes:
        sizes = prims.infer_size(sizes, x.numel())
        if prims.is_contiguous(x):
            return x.as_strided(sizes, prims.make_contiguous_strides_for(sizes))
        if (strides := _compute_stride(x.shape, x.stride(), sizes)) is not None:
            return x.as_strided(sizes, strides)
    return _reshape(x, *shape, allow_copy=allow_copy)


@contextlib.contextmanager
def strides_unguarded() -> Iterator[None]:
    with (
        mock.patch.object(ShapeEnv, "evaluate_sym_node", _evaluate_freely),
        mock.patch.object(torch._refs, "_reshape_view_helper", _reshape_at_once),
    ):
        yield
