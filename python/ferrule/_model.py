"""A compiled model."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ferrule import _core
from ferrule._arguments import as_list, as_names, as_path, as_texts_by_key, type_name
from ferrule._arrays import as_bits, from_numbers, narrow_dtype
from ferrule._devices import as_device_array, fill
from ferrule._errors import Error, InvalidTypeError, InvalidValueError
from ferrule._strings import Vocabulary, as_maps

# As PortKind in runtime/signature.h.
_TENSOR, _UNRANKED_TENSOR, _SHAPE, _OTHER, _ARRAY_OF_TENSORS = range(5)


class Port(NamedTuple):
    """An input or output. A dimension that is not fixed is its name or formula.

    The dtype or shape is None where it is left open, and both are for anything but a tensor.
    """

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str, ...] | None


def _port(description: "_core._Port") -> Port:
    name, dtype, shape, _, kind, _, convention = description
    if convention.startswith("maps "):
        return Port(name, None, None)
    dtype = np.dtype(object) if convention.startswith("strings ") else narrow_dtype(convention, dtype)
    return Port(name, dtype if kind <= _UNRANKED_TENSOR else None, shape if kind == _TENSOR else None)


def _as_tensor(value: Any, dtype: np.dtype[Any] | None, name: str) -> Any:
    is_array = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    return value if is_array else from_numbers(value, dtype, f"input {name!r}")


def _as_meant(result: Any, convention: str) -> Any:
    """As `Port::convention` in runtime/signature.h says."""
    if convention == "optional":
        return result[0] if result else None
    if convention.startswith("maps "):
        return as_maps(result, convention)
    narrow = narrow_dtype(convention)
    return result.view(narrow) if narrow is not None and isinstance(result, np.ndarray) else result


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _unpickle(artifact: bytes, threads: int, kind: Callable[..., "Model"], *more: Any) -> "Model":
    return kind(_core.unpickle(artifact, threads), *more)


class Model:
    """A model that is ready to run, from `compile` or `load`. Any number of threads may run it at once."""

    def __init__(self, executor: _core.Executor) -> None:
        self._executor = executor
        self._inputs = tuple(map(_port, executor.inputs()))
        self._outputs = tuple(map(_port, executor.outputs()))
        self._returns_tuple = executor.returns_tuple()
        self._positions = {port.name: i for i, port in enumerate(self._inputs)}
        self._kinds = [
            (name, dtype, kind, narrow_dtype(convention))
            for name, dtype, _, _, kind, _, convention in executor.inputs()
        ]
        self._left_out = {name: None for name, *_, is_optional, _ in executor.inputs() if is_optional}
        conventions = [convention for *_, convention in executor.outputs()]
        self._conventions = conventions if any(conventions) else []
        # Then numpy arrays can go straight in and out, and no result is None.
        self._is_plain = not self._conventions and all(narrow is None for *_, narrow in self._kinds)
        self._is_plain &= all(kind <= _UNRANKED_TENSOR for *_, kind, _, _ in executor.outputs())
        self._names = tuple(port.name for port in self._inputs)
        self._text_inputs, self._text_outputs = (
            [i for i, port in enumerate(ports) if port.dtype == object]
            for ports in (self._inputs, self._outputs)
        )
        texts = [
            port[-1] for port in (*executor.inputs(), *executor.outputs()) if port[-1].startswith("strings ")
        ]
        self._vocabulary = Vocabulary(texts[0]) if texts else None
        self._is_plain &= not texts

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._inputs

    @property
    def optional_inputs(self) -> tuple[str, ...]:
        """The names of the inputs that may be left out, or be None."""
        return tuple(self._left_out)

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._outputs

    @property
    def conditions(self) -> tuple[str, ...]:
        """What a model from PyTorch needs of its open sizes, such as `length <= 512`. Other runs fail."""
        try:
            return tuple(self._executor.conditions())
        except Error:  # It has no program yet.
            return ()

    @property
    def metadata(self) -> dict[str, str]:
        """The source's own texts by key, and those that were given to `compile`."""
        return self._executor.metadata()

    @property
    def device(self) -> str | None:
        """Where it runs: "cuda" or "vulkan", or None for a CPU."""
        return self._executor.device() or None

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Sequence[Any] | None = None,
        donate: Sequence[str] | None = None,
        on_device: bool = False,
    ) -> list[Any]:
        """Runs the model, without holding the GIL, and returns its outputs in order.

        Args:
            inputs: A value for each input's name. An array is numpy's, a `DeviceArray`, or anything with
                DLPack. A dense one that is where the model runs is not copied.
            out: An array to fill for each output, in order. They are what is returned.
            donate: Names of inputs that the run may overwrite, and hand back as outputs.
            on_device: Whether a GPU's results stay there, as `DeviceArray`s.
        """
        if self._is_plain and out is None and donate is None and not on_device:
            plain = self._executor.run_with_arrays(self._names, inputs)
            if plain is not None:
                return plain
        if not isinstance(inputs, Mapping):
            raise InvalidTypeError(
                f"run takes a dict of inputs by name, not a {type_name(inputs)}; "
                "call the model to pass them by position"
            )
        if inputs.keys() != self._positions.keys():
            inputs = self._complete(inputs)
        donated = [] if donate is None else self._check_names(as_names(donate, "donate"))
        destinations = self._destinations(out)
        arguments = [inputs[name] for name in self._positions]
        shared = [as_device_array(array, is_filled=True) for array in destinations]
        fills_device = any(array is not None for array in shared)
        result = self._run(
            arguments, [] if fills_device else destinations, donated, fills_device or bool(on_device)
        )
        if destinations and not fills_device:
            return destinations
        results = list(result) if self._returns_tuple else [result]
        if fills_device:
            fill(shared, results, [port.name for port in self._outputs])
        return destinations or results

    def __call__(self, *inputs: Any) -> Any:
        """Runs the model on inputs given by position. Returns its one output, or a tuple of them."""
        if self._is_plain and (plain := self._executor.call_with_arrays(inputs)) is not None:
            return plain
        absent = len(self._inputs) - len(inputs)
        if absent and (absent < 0 or any(p.name not in self._left_out for p in self._inputs[-absent:])):
            raise InvalidTypeError(
                f"the model takes {len(self._inputs)} inputs ({_listed(self._positions)}) "
                f"but was given {len(inputs)}"
            )
        return self._run([*inputs, *[None] * absent], [], ())

    def session(self, state: Mapping[str, str] | None = None) -> "Model":
        """The same model, but it keeps some outputs to itself, and gives them to its next run as inputs.

        Args:
            state: For each such input's name, that of its output. By default, those that have the same name
                are paired, and so are ONNX's `past` and `present`.
        """
        if state is None:
            sources = self._executor.state_by_names()
        else:
            pairs, outputs = as_texts_by_key(state, "state"), [port.name for port in self._outputs]
            self._check_names(list(pairs))
            if unknown := [name for name in pairs.values() if name not in outputs]:
                raise InvalidValueError(
                    f"the model has no output {_listed(unknown)}; its outputs are {_listed(outputs)}"
                )
            sources = [outputs.index(pairs[name]) if name in pairs else -1 for name in self._names]
        return Model(self._executor.session(sources, [self._first_value(name) for name in self._names]))

    def _first_value(self, name: str) -> Any:
        """Of an input that a session keeps, if the source gave it one."""
        return None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as one `.frl` file. On failure, whatever `path` held is still there."""
        self._executor.save(as_path(path, "the artifact"))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the `.frl` file."""
        return _unpickle, (self._executor.to_bytes(), self._executor.threads, type(self))

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        def element(convention: str, dtype: np.dtype[Any]) -> object:
            return convention.partition(" ")[0] if " " in convention else narrow_dtype(convention, dtype)

        def show(ports: list[Any]) -> str:
            return ", ".join(
                f"{name}: {text}"
                if dtype is None or kind != _TENSOR
                else f"{name}: {element(convention, dtype)}[{', '.join(map(str, shape))}]"
                for name, dtype, shape, text, kind, _, convention in ports
            )

        ports = f"({show(self._executor.inputs())}) -> ({show(self._executor.outputs())})"
        where = f" where {', '.join(self.conditions)}" if self.conditions else ""
        return f"<ferrule.Model {ports}{where}>"

    def _run(self, inputs: list[Any], out: list[Any], donated: Sequence[int], on_device: bool = False) -> Any:
        unknown: dict[str, int] = {}
        if self._vocabulary is not None:
            for i in self._text_inputs:
                inputs[i] = self._vocabulary.encode(inputs[i], unknown, self._names[i])
        for i, (name, dtype, kind, narrow) in enumerate(self._kinds):
            if inputs[i] is None and name in self._left_out:
                continue
            if narrow is not None:
                inputs[i] = as_bits(_as_tensor(inputs[i], narrow, name), narrow, f"input {name!r}")
            elif kind <= _SHAPE:
                inputs[i] = _as_tensor(inputs[i], dtype, name)
            elif kind == _ARRAY_OF_TENSORS and isinstance(inputs[i], list):
                inputs[i] = [_as_tensor(item, dtype, name) for item in inputs[i]]
        if not self._conventions:
            return self._executor.run(inputs, out, donated, on_device)
        out = [
            as_bits(array, narrow, "an array in out")
            if (narrow := narrow_dtype(convention)) is not None
            else array
            for array, convention in zip(out, self._conventions, strict=False)
        ]
        result = self._executor.run(inputs, out, donated, on_device)
        if out:
            return None
        results = list(map(_as_meant, result if self._returns_tuple else [result], self._conventions))
        if self._vocabulary is not None:
            for i in self._text_outputs:
                results[i] = self._vocabulary.decode(results[i], unknown)
        return tuple(results) if self._returns_tuple else results[0]

    def _destinations(self, out: Any) -> list[Any]:
        if out is None:
            return []
        if any(convention.endswith("]") for convention in self._conventions):
            raise InvalidValueError("a model that gives strings or maps cannot fill the arrays of out")
        arrays = as_list(out)
        if len(arrays) != len(self._outputs):
            raise InvalidValueError(
                f"the model has {len(self._outputs)} outputs, but out has {len(arrays)} arrays"
            )
        return arrays

    def _complete(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Adds the inputs that are left out. TensorFlow's `x:0` is the same tensor as `x`."""

        def own_name(name: Any) -> Any:
            spellings = (name, f"{name}:0", str(name).removesuffix(":0"))
            return next((s for s in spellings if s in self._positions), name)

        given = {own_name(name): value for name, value in inputs.items()}
        self._check_names(list(given))
        if len(given) != len(inputs):
            raise InvalidValueError(f"an input is given twice, among {_listed(inputs)}")
        complete = self._left_out | given
        if missing := [name for name in self._positions if name not in complete]:
            raise InvalidValueError(f"missing input {_listed(missing)}")
        return complete

    def _check_names(self, names: Sequence[str]) -> list[int]:
        if unknown := [name for name in names if name not in self._positions]:
            raise InvalidValueError(
                f"the model has no input {_listed(unknown)}; its inputs are {_listed(self._positions)}"
            )
        return [self._positions[name] for name in names]
