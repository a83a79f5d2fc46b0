"""A compiled model, and how arrays get to it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._arguments import as_names, as_path, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_DTYPE_NUMBERS = {
    dtype: _core.dtype_number(dtype.name) for dtype in (*map(np.dtype, "?bhiqBHIQefd"), _BFLOAT16)
}
_DLPACK = 0  # In place of a dtype's number: the array will say.


class Port(NamedTuple):
    """An input or output. A dimension that is not fixed is its name or formula."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _from_python(value: Any, port: Port) -> NDArray[Any]:
    """Numbers and nested lists take the input's dtype, if they are of its kind and in its range."""
    try:
        array = np.asarray(value)
        is_integral = port.dtype.kind in "iu"
        if array.size == 0 or array.dtype.kind in (
            "b" if port.dtype == bool else "biu" if is_integral else "biuf"
        ):
            return np.asarray(value, port.dtype)
    except (ValueError, OverflowError) as error:
        raise InvalidValueError(f"input {port.name!r} does not convert to {port.dtype}: {error}") from None
    raise InvalidTypeError(
        f"input {port.name!r} must be an array of {port.dtype}, not this {type_name(value)}"
    )


def _as_input(value: Any, port: Port) -> tuple[Any, int]:
    if isinstance(value, np.generic):
        value = np.asarray(value)
    elif not isinstance(value, np.ndarray):
        if hasattr(value, "__dlpack__"):
            return value.detach() if getattr(value, "requires_grad", False) else value, _DLPACK
        value = np.asarray(value) if hasattr(value, "__array__") else _from_python(value, port)
    number = _DTYPE_NUMBERS.get(value.dtype)
    if number is not None:
        return value, number
    if not value.dtype.isnative:
        return _as_input(value.astype(value.dtype.newbyteorder("=")), port)
    raise InvalidTypeError(f"input {port.name!r} has dtype {value.dtype}, but the model takes {port.dtype}")


def _as_destination(value: Any, port: Port) -> tuple[Any, int]:
    if isinstance(value, np.ndarray):
        if value.dtype in _DTYPE_NUMBERS:
            return value, _DTYPE_NUMBERS[value.dtype]
    elif hasattr(value, "__dlpack__"):
        return value, _DLPACK
    raise InvalidTypeError(f"what is given for output {port.name!r} must be an array of {port.dtype}")


class Model:
    """A model that is ready to run, from `compile` or `load`. Any number of threads may run it at once."""

    def __init__(self, executor: _core.Executor) -> None:
        self._executor = executor
        self._inputs = tuple(Port(n, np.dtype(d), s) for n, d, s in executor.inputs())
        self._outputs = tuple(Port(n, np.dtype(d), s) for n, d, s in executor.outputs())
        self._positions = {port.name: i for i, port in enumerate(self._inputs)}
        self._bfloat16_outputs = [i for i, port in enumerate(self._outputs) if port.dtype == _BFLOAT16]

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._outputs

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Sequence[Any] | None = None,
        donate: Sequence[str] | None = None,
    ) -> list[NDArray[Any]]:
        """Runs the model, without holding the GIL, and returns its outputs in order.

        Args:
            inputs: An array for each input's name: numpy, or anything with DLPack. Dense ones are not copied.
            out: An array to fill for each output, in order. They are what is returned.
            donate: Names of inputs that the run may overwrite, and hand back as outputs.
        """
        if not isinstance(inputs, Mapping):
            raise InvalidTypeError(
                f"run takes a dict of inputs by name, not a {type_name(inputs)}; "
                "call the model to pass them by position"
            )
        if inputs.keys() != self._positions.keys():
            self._check_names(list(inputs))
            missing = [name for name in self._positions if name not in inputs]
            raise InvalidValueError(f"missing input {_listed(missing)}")
        donated = [] if donate is None else self._check_names(as_names(donate, "donate"))
        return self._run([inputs[name] for name in self._positions], self._destinations(out), donated)

    def __call__(self, *inputs: Any) -> Any:
        """Runs the model on inputs given by position. Returns one array, or a tuple of several."""
        if len(inputs) != len(self._inputs):
            raise InvalidTypeError(
                f"the model takes {len(self._inputs)} inputs ({_listed(self._positions)}) "
                f"but was given {len(inputs)}"
            )
        results = self._run(inputs, [], ())
        return results[0] if len(results) == 1 else tuple(results)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as one `.frl` file. On failure, whatever `path` held is still there."""
        self._executor.save(as_path(path, "the artifact"))

    def __repr__(self) -> str:
        def show(ports: tuple[Port, ...]) -> str:
            return ", ".join(f"{p.name}: {p.dtype}[{', '.join(map(str, p.shape))}]" for p in ports)

        return f"<ferrule.Model ({show(self._inputs)}) -> ({show(self._outputs)})>"

    def _run(
        self, inputs: Sequence[Any], out: list[tuple[Any, int]], donated: Sequence[int]
    ) -> list[NDArray[Any]]:
        results = self._executor.run(list(map(_as_input, inputs, self._inputs)), out, donated)
        for i in () if out else self._bfloat16_outputs:
            results[i] = results[i].view(_BFLOAT16)
        return results

    def _destinations(self, out: Any) -> list[tuple[Any, int]]:
        if out is None:
            return []
        arrays = out if isinstance(out, list | tuple) else [out]
        if len(arrays) != len(self._outputs):
            raise InvalidValueError(
                f"the model has {len(self._outputs)} outputs, but out has {len(arrays)} arrays"
            )
        return list(map(_as_destination, arrays, self._outputs))

    def _check_names(self, names: Sequence[str]) -> list[int]:
        if unknown := [name for name in names if name not in self._positions]:
            raise InvalidValueError(
                f"the model has no input {_listed(unknown)}; its inputs are {_listed(self._positions)}"
            )
        return [self._positions[name] for name in names]
