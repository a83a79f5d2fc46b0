"""Declares the inputs and outputs of the function that a graph becomes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from ferrule import _core, ir
from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule._torch.complex import Complex
from ferrule._torch.graph import require_supported, translate
from ferrule._torch.reading import read_integer
from ferrule._torch.sizes import Size, equal
from ferrule._torch.symbols import Symbols, formula_of
from ferrule._torch.tensors import numpy_dtype, require_dense
from ferrule._torch.value import Value, as_tensor

Shapes: TypeAlias = Mapping[str, Sequence[int | str]]


class Input(NamedTuple):
    name: str
    traced: Any
    """A tensor with no data, or a `SymInt`."""
    shape: Sequence[int | str] | None = None
    """The user's size or name for each dimension. An empty name leaves it as it was traced."""


def _dimensions(inputs: Sequence[Input]) -> list[tuple[Input, int, Any, int | str]]:
    """Each with its axis, its traced size and what the user asks for. Those that are asked for come first."""
    found = []
    for given in inputs:
        if not isinstance(given.traced, torch.Tensor):
            continue
        shape = [""] * given.traced.ndim if given.shape is None else given.shape
        require_rank(given.name, given.traced, shape)
        found += [(given, axis, given.traced.shape[axis], wanted) for axis, wanted in enumerate(shape)]
    return sorted(found, key=lambda entry: (entry[3] == "", not formula_of(entry[2]).is_Symbol))


def require_known(shapes: Shapes, inputs: Collection[str]) -> None:
    if unknown := [name for name in shapes if name not in inputs]:
        raise InvalidValueError(
            f"a shape was given for {unknown[0]!r}, but the model has no such input; "
            f"its inputs are {', '.join(map(repr, inputs))}"
        )


def require_rank(name: str, tensor: torch.Tensor, shape: Sequence[int | str]) -> None:
    if len(shape) != tensor.ndim:
        raise InvalidValueError(
            f"input {name!r} has {tensor.ndim} axes, but the shape given for it has {len(shape)}"
        )


class FunctionWriter:
    def __init__(self, inputs: Sequence[Input]) -> None:
        self.builder, self.symbols = _core.Builder(), Symbols()
        self._named: dict[str, Size] = {}
        self._sizes: dict[tuple[str, int], Size] = {}
        for given, axis, traced, wanted in _dimensions(inputs):
            self._sizes[given.name, axis] = self._declare(given.name, axis, traced, wanted)
        self._params = [self._parameter(given) for given in inputs]
        self.inputs = [self._argument(*pair) for pair in zip(inputs, self._params, strict=True)]

    def translate(self, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        require_supported(module)
        return translate(self.builder, module, self.symbols, arguments)

    def finish(self, results: Sequence[Any], names: Sequence[str]) -> ir.Module:
        """A number among the results becomes a scalar tensor."""
        if any(isinstance(result, Complex) for result in results):
            raise UnsupportedError("an output cannot be complex; return torch.view_as_real of it")
        atoms = [as_tensor(self.builder, result).atom for result in results]
        return ir.Module({"main": self.builder.finish(self._params, atoms, list(names))})

    def _declare(self, name: str, axis: int, traced: Any, wanted: int | str) -> Size:
        formula = formula_of(traced)
        if formula.is_Integer and wanted not in ("", int(formula)):
            raise InvalidValueError(
                f"axis {axis} of input {name!r} was exported with the fixed size {formula}, so it cannot be "
                f"{wanted!r}\n  hint: export it again with that axis in dynamic_shapes"
            )
        known = self.symbols.size(traced)
        if wanted == "" and known is not None and (isinstance(known, int) or known.op == "var"):
            return known
        label = f"{name}.{axis}" if wanted == "" else wanted
        size = label if isinstance(label, int) else self._named.setdefault(label, ir.size(label, fresh=True))
        self.symbols.learn(traced, size)
        return size

    def _parameter(self, given: Input) -> ir.Var:
        if not isinstance(given.traced, torch.Tensor):
            return ir.Var(given.name, ir.TensorType((), "int64"))
        require_dense(given.traced)
        shape = [self._sizes[given.name, axis] for axis in range(given.traced.ndim)]
        return ir.Var(given.name, ir.TensorType(shape, numpy_dtype(given.traced.dtype)))

    def _argument(self, given: Input, parameter: ir.Var) -> Value | Size:
        """Checks the sizes that others imply, and restates them so that the builder sees the relation."""
        if not isinstance(given.traced, torch.Tensor):
            return self._integer(given, parameter)
        value = Value(self.builder, parameter)
        shape = []
        for axis, (traced, own) in enumerate(zip(given.traced.shape, value.shape, strict=True)):
            implied = self.symbols.size(traced)
            shape.append(own if implied is None else implied)
            message = f"axis {axis} of input {given.name!r} must have size {shape[-1]}"
            self.builder.require(equal(own, shape[-1]), message)
        return value.reshape(shape)

    def _integer(self, given: Input, parameter: ir.Var) -> Size:
        known = self.symbols.size(given.traced)
        if known is None:
            known = read_integer(Value(self.builder, parameter), given.traced)
            self.symbols.learn(given.traced, known)
        return known
