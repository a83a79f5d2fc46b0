"""Runs a graph that is given its weights at each call, on a model that was compiled with their values."""

import math
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

import ferrule
from ferrule import ir
from ferrule._torch.crossing import Crossing, example_size
from ferrule._torch.watching import can_watch, checksum

_FREE_RECOMPILES, _RUNS_FOR_A_RECOMPILE = 2, 100
_FEW_ROWS = 8
_aten = torch.ops.aten
_VIEWS = _aten.t, _aten.permute, _aten.transpose, _aten.view, _aten.expand
_PRODUCTS = _aten.mm, _aten.addmm, _aten.bmm, _aten.linear, _aten.matmul, _aten.lstm, _aten.gru


def _meets_many_rows(matrix: torch.fx.Node) -> bool:
    """If not, packing it saves less than it costs to read it for changes."""

    def through(user: torch.fx.Node) -> bool:
        op, result = getattr(user.target, "overloadpacket", None), user.meta.get("val")
        if op in _PRODUCTS and isinstance(result, torch.Tensor):
            return math.prod(map(example_size, result.shape[:-1])) > _FEW_ROWS
        return op in _PRODUCTS or (op in _VIEWS and _meets_many_rows(user))

    return any(map(through, matrix.users))


class PackedWeights:
    """Keeps a model for each module that shares the graph. Weights that keep changing become inputs again."""

    def __init__(
        self,
        main: ir.Function,
        inputs: Sequence[torch.fx.Node],
        weights: Sequence[int],
        compile_module: Callable[[ir.Module], ferrule.Model],
    ) -> None:
        """`weights` are positions among the `inputs`, which are also the parameters of `main`."""
        self._main, self._compile_module = main, compile_module
        self._crossings = [Crossing(node.meta["val"]) for node in inputs]
        self._pays_to_read = {
            i: inputs[i].meta["val"].ndim != 2 or _meets_many_rows(inputs[i]) for i in weights
        }
        self._packed = list(weights)
        self._models: weakref.WeakKeyDictionary[Any, tuple[Mapping[int, int], ferrule.Model]]
        self._models = weakref.WeakKeyDictionary()
        self._latest: Mapping[int, int] = {}
        self._runs = self._compiles = 0
        self._lock = threading.Lock()

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        with self._lock:
            self._runs += 1
            packed, model = self._model_for(arguments)
        given = enumerate(zip(self._main.params, self._crossings, arguments, strict=True))
        return model.run({param.name: each.sent(x) for i, (param, each, x) in given if i not in packed})

    def _model_for(self, arguments: Sequence[Any]) -> tuple[Mapping[int, int], ferrule.Model]:
        packed = [i for i in self._packed if self._pays_to_read[i] or can_watch(arguments[i])]
        owner = arguments[packed[0]].untyped_storage() if packed else self
        checksums = {i: checksum(arguments[i]) for i in packed}
        known, model = self._models.pop(owner, (None, None))
        if model is None or known != checksums:
            dropped = self._compiles - len(self._models)
            if packed and dropped > _FREE_RECOMPILES + self._runs // _RUNS_FOR_A_RECOMPILE:
                self._packed = [i for i in packed if checksums[i] == self._latest.get(i)]
                self._compiles = len(self._models)
                return self._model_for(arguments)
            model = self._compile({i: arguments[i] for i in packed})
            self._compiles, self._latest = self._compiles + 1, checksums
        self._models[owner] = checksums, model
        return checksums, model

    def _compile(self, weights: Mapping[int, torch.Tensor]) -> ferrule.Model:
        params = self._main.params
        # Lending a tensor's own memory to NumPy would end the watch on it.
        values = {
            params[i]: ir.Constant(self._crossings[i].sent(x.detach().clone())) for i, x in weights.items()
        }
        rest = [param for param in params if param not in values]
        return self._compile_module(
            ir.Module({"main": ir.Function(rest, ir.substitute(self._main.body, values))})
        )
