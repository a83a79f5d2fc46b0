"""A compiled model that can be called as its PyTorch source was."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray
from torch.utils import _pytree as pytree

from ferrule import _core
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule._model import Model
from ferrule._torch.names import input_names


class Calling(NamedTuple):
    parameters: list[str]
    """The names of the example's arguments, in order."""
    constants: dict[str, Any]
    """The leaves of the example that are no tensors, and so were compiled in."""
    state: dict[str, NDArray[Any]]
    """The first value of each buffer that the model changes."""
    conditions: tuple[tuple[str, str], ...] = ()
    """Each with its reason, which may be empty."""


class TorchModel(Model):
    def __init__(self, executor: _core.Executor, calling: Calling) -> None:
        super().__init__(executor)
        self._calling = calling
        self._is_flat = (*calling.parameters, *calling.state) == self._names

    @property
    def optional_inputs(self) -> tuple[str, ...]:
        return tuple(self._calling.state)

    @property
    def conditions(self) -> tuple[str, ...]:
        """The debug executor has no program from which to read them."""
        return tuple(text for text, _ in self._calling.conditions)

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Sequence[Any] | None = None,
        donate: Sequence[str] | None = None,
        on_device: bool = False,
    ) -> list[Any]:
        if self._calling.state and isinstance(inputs, Mapping):
            # A copy, since it may be donated.
            first = {name: value.copy() for name, value in self._calling.state.items() if name not in inputs}
            inputs = {**first, **inputs}
        try:
            return super().run(inputs, out, donate, on_device)
        except InvalidValueError as error:
            self._add_reason(error)
            raise

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes an array for each input, or arguments that are nested and named as the example's were."""
        if kwargs or not (self._is_flat or all(hasattr(arg, "shape") for arg in args)):
            results = self.run(self._by_name(args, kwargs))
            return results[0] if len(results) == 1 else tuple(results)
        state = list(self._calling.state.values())
        absent = len(self._names) - len(args)
        try:
            return super().__call__(*args, *(state[-absent:] if 0 < absent <= len(state) else ()))
        except InvalidValueError as error:
            self._add_reason(error)
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild, arguments = super().__reduce__()
        return rebuild, (*arguments, self._calling)

    def _first_value(self, name: str) -> Any:
        return self._calling.state.get(name)

    def _add_reason(self, error: InvalidValueError) -> None:
        """If the error is about one of the conditions."""
        message = str(error)
        for text, reason in self._calling.conditions:
            if reason and reason not in message and _core.condition_prefix + text in message.splitlines():
                error.args = (f"{message}\n  {reason}",)

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        parameters = [*self._calling.parameters, *self._calling.state]
        if len(args) > len(parameters):
            raise InvalidTypeError(f"the model takes {len(parameters)} arguments but was given {len(args)}")
        if twice := kwargs.keys() & parameters[: len(args)]:
            raise InvalidTypeError(f"the argument {min(twice)!r} is given twice")
        leaves, spec = pytree.tree_flatten((args, kwargs))
        given = dict(zip(input_names(spec, parameters), leaves, strict=True))
        for name, compiled in self._calling.constants.items():
            value = given.pop(name, compiled)
            if type(value) is not type(compiled) or value != compiled:
                raise InvalidValueError(f"{name!r} was compiled in as {compiled!r}, and cannot be {value!r}")
        return given
