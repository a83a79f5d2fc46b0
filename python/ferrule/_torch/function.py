"""Declares the inputs and outputs of the function that a graph becomes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from ferrule import _core, ir
from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule._torch.complex import Complex
from ferrule._torch.graph import Constants, require_supported, translate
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


def must_have_size(name: str, axis: int, size: Size) -> str:
    return f"axis {axis} of input {name!r} must have size {size}"


class FunctionWriter:
    """Any number of graphs may be written into the function, each with its own symbols for the sizes."""

    def __init__(self, inputs: Sequence[Input], copies: bool = False) -> None:
        """Unless it `copies` them, the function shares the graphs' weights."""
        self.builder = _core.Builder()
        self.constants = Constants(self.builder, copies)
        self.conditions: dict[Any, tuple[str, str]] = {}
        """Those on its sizes that users are shown, each with its text and its reason."""
        self.sizes: dict[tuple[str, int], Size] = {}
        """By input and axis."""
        self._named: dict[str, Size] = {}
        self._declared = Symbols()
        for given, axis, traced, wanted in _dimensions(inputs):
            self.sizes[given.name, axis] = self._declare(f"{given.name}.{axis}", traced, wanted)
        self._params = {given.name: self._parameter(given) for given in inputs}

    def require(self, condition: Any, text: str, reason: str = "") -> None:
        """Limits the sizes that the model takes, in a way that shows before it runs."""
        message = f"{_core.condition_prefix}{text}"
        if condition is False:
            raise InvalidValueError(f"{message}\n  {reason}".rstrip())
        # A saved model lists its conditions from these messages, so they hold nothing else.
        self.builder.require(condition, message)
        if condition is not True:
            self.conditions.setdefault(condition, (text, reason))

    def symbols_of(self, inputs: Sequence[Input]) -> Symbols:
        """For a graph that was traced with these inputs."""
        symbols = Symbols()
        for given, axis, traced, _ in _dimensions(inputs):
            symbols.learn(traced, self.sizes[given.name, axis])
        for given in inputs:
            if not isinstance(given.traced, torch.Tensor) and symbols.size(given.traced) is None:
                symbols.learn(given.traced, read_integer(self._value(given), given.traced))
        return symbols

    def argument(self, given: Input, symbols: Symbols) -> Value | Size:
        """Checks the sizes that others imply, and restates them so that the builder sees the relation."""
        if not isinstance(given.traced, torch.Tensor):
            known = symbols.size(given.traced)
            return read_integer(self._value(given), given.traced) if known is None else known
        value, shape = self._value(given), []
        for axis, (traced, own) in enumerate(zip(given.traced.shape, value.shape, strict=True)):
            implied = symbols.size(traced)
            shape.append(own if implied is None else implied)
            self.builder.require(equal(own, shape[-1]), must_have_size(given.name, axis, shape[-1]))
        return value.reshape(shape)

    def translate(
        self, module: torch.fx.GraphModule, symbols: Symbols, arguments: Sequence[Any]
    ) -> list[Any]:
        require_supported(module)
        return translate(self.constants, module, symbols, arguments)

    def output(self, result: Any) -> Value:
        """A number becomes a scalar tensor."""
        if isinstance(result, Complex):
            raise UnsupportedError("an output cannot be complex; return torch.view_as_real of it")
        return as_tensor(self.builder, result)

    def finish(self, results: Sequence[Any], names: Sequence[str]) -> ir.Module:
        atoms = [self.output(result).atom for result in results]
        return ir.Module({"main": self.builder.finish(list(self._params.values()), atoms, list(names))})

    def _declare(self, own_name: str, traced: Any, wanted: int | str) -> Size:
        known = self._declared.size(traced)
        if wanted == "" and known is not None and (isinstance(known, int) or known.op == "var"):
            return known
        label = own_name if wanted == "" else wanted
        size = label if isinstance(label, int) else self._named.setdefault(label, ir.size(label, fresh=True))
        self._declared.learn(traced, size)
        return size

    def _parameter(self, given: Input) -> ir.Var:
        if not isinstance(given.traced, torch.Tensor):
            return ir.Var(given.name, ir.TensorType((), "int64"))
        require_dense(given.traced)
        shape = [self.sizes[given.name, axis] for axis in range(given.traced.ndim)]
        return ir.Var(given.name, ir.TensorType(shape, numpy_dtype(given.traced.dtype)))

    def _value(self, given: Input) -> Value:
        return Value(self.builder, self._params[given.name])
