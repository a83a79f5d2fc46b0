"""The shapes of results that PyTorch cannot always find while it traces on CUDA."""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_impls import _is_op_registered_to_fake_rule, register_op_impl


def _gru_cell(_x: Any, _hidden: Any, state: torch.Tensor, *_biases: Any) -> tuple[torch.Tensor, ...]:
    return state.new_empty(state.shape), state.new_empty((state.shape[0], 5 * state.shape[1]))


def _lstm_cell(x: torch.Tensor, _hidden: Any, state: torch.Tensor, *_biases: Any) -> tuple[torch.Tensor, ...]:
    return state.new_empty(state.shape), state.new_empty(state.shape), x.new_empty(x.shape)


def _grid_sampler(x: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
    return x.new_empty((*x.shape[:2], *grid.shape[1:3]))


_RULES: dict[Any, Callable[..., Any]] = {
    # PyTorch would run these two to see, which it cannot do at an open size.
    torch.ops.aten._thnn_fused_gru_cell.default: _gru_cell,
    torch.ops.aten.cudnn_grid_sampler.default: _grid_sampler,
    # Its own rule fails without biases.
    torch.ops.aten._thnn_fused_lstm_cell.default: _lstm_cell,
}


def _fake_results(mode: Any, op: Any, *arguments: Any) -> Any:
    with mode:
        return _RULES[op](*arguments)


def register_missing_shapes() -> None:
    for op in _RULES:
        if not _is_op_registered_to_fake_rule(op):
            register_op_impl(op)(_fake_results)
