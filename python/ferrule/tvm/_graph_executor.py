"""`relay.build`, and the executor that holds its inputs and outputs between calls."""

import functools
import itertools
import json
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray as HostArray

import ferrule
from ferrule import ir
from ferrule._errors import InvalidTypeError, InvalidValueError, OutOfRangeError, UnsupportedError
from ferrule.tvm._arrays import NDArray, Params, array, borrowed, converted, fits, load_param_dict
from ferrule.tvm._base import refuse_options
from ferrule.tvm._devices import DeviceLike, Devices, check_devices
from ferrule.tvm._executors import kept, leaves
from ferrule.tvm._libraries import BenchmarkResult, Module
from ferrule.tvm._module import IRModule, Source, as_module
from ferrule.tvm._targets import TargetLike, Targets, ferrule_target
from ferrule.tvm._values import from_core, to_core
from ferrule.tvm._views import view
from ferrule.tvm._weights import Weights, compile_function, with_params


class GraphLibrary(Module, kind="graph"):
    """It unpacks as `graph_json, lib, params`. The details name the parameters that were bound."""

    entry_name = "default"

    def _functions(self) -> Mapping[str, Callable[..., object]]:
        return {self.entry_name: self._executor_on}

    def _executor_on(self, *devices: DeviceLike) -> "GraphModule":
        check_devices(devices, self._device_type())
        return GraphModule(self)

    def get_graph_json(self) -> str:
        """Only a description. The library holds the whole model."""
        model = self._models["main"]
        return json.dumps({"inputs": [port.name for port in model.inputs], "outputs": len(model.outputs)})

    def get_lib(self) -> Self:
        return self

    @functools.cached_property
    def _aliases(self) -> dict[str, str]:
        """TVM gives back the bound parameters as `p0`, `p1` and so on. This maps those to their own names."""
        names = sorted(self._weights.values if self._weights else ())
        taken = {*names, *(port.name for port in self._models["main"].inputs)}
        free = (alias for i in itertools.count() if (alias := f"p{i}") not in taken)
        return dict(zip(free, names, strict=False))

    def get_params(self) -> dict[str, NDArray]:
        """Copies, which take effect through `set_input` or `load_params`."""
        values = self._weights.values if self._weights else {}
        return {alias: array(values[name]) for alias, name in self._aliases.items()}

    graph_json, params = property(get_graph_json), property(get_params)
    lib = module = property(get_lib)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.get_graph_json(), self, self.get_params()))

    def __getitem__(self, key: int | str) -> Any:
        return list(self)[key] if isinstance(key, int) else self.get_function(key)


def _tensors_in(value: ir.Expr, type: ir.Type) -> Iterator[ir.Expr]:
    if not isinstance(type, ir.TupleType):
        yield value
        return
    for i, item in enumerate(type.items):
        yield from _tensors_in(ir.Project(value, i), item)


def _with_flat_outputs(module: IRModule, params: Params | None) -> IRModule:
    """TVM numbers the tensors in nested tuples one after another."""
    bound, function = with_params(module, params), module._function(module._entry)._node
    type: Any = ir.infer_type(ir.Global(module._entry), bound._only(bound._reachable([module._entry])))
    if not isinstance(type.result, ir.TupleType) or len(ir.walk(type.result, ir.TupleType)) == 1:
        return module
    flat = ir.Function(function.params, ir.Tuple(_tensors_in(function.body, type.result)))
    return module._with(module._functions | {module._entry: view(flat)})


def build(
    ir_mod: Source | None = None,
    target: Targets | None = None,
    target_host: TargetLike | None = None,
    params: Params | None = None,
    mod_name: str = "default",
    *,
    mod: Source | None = None,
    executor: object = None,
    runtime: object = None,
    workspace_memory_pools: object = None,
    constant_memory_pools: object = None,
) -> GraphLibrary:
    refuse_options(
        "relay.build",
        executor=executor,
        runtime=runtime,
        workspace_memory_pools=workspace_memory_pools,
        constant_memory_pools=constant_memory_pools,
    )
    source, own_target = as_module(mod if ir_mod is None else ir_mod), ferrule_target(target, target_host)
    source = _with_flat_outputs(source, params)
    model = compile_function(with_params(source, params), source._entry, own_target)
    library = GraphLibrary({"main": model}, list(params or {}), Weights.of(source, own_target, params))
    library.entry_name = mod_name
    return library


def optimize(
    mod: Source, target: Targets | None = None, params: Params | None = None
) -> tuple[IRModule, dict[str, NDArray]]:
    """What `build` would compile, in Ferrule's own operators."""
    source = with_params(mod, params)
    needed = source._only(source._reachable([source._entry]))
    return IRModule._of(ir.optimize(needed, source._entry, ferrule_target(target))), {}


def _zeros(port: ferrule.Port) -> HostArray[Any] | None:
    """None unless its dtype and shape are fixed."""
    if port.dtype is None or port.shape is None or not all(isinstance(size, int) for size in port.shape):
        return None
    return np.zeros(tuple(map(int, port.shape)), port.dtype)


def _refill(handle: NDArray, value: HostArray[Any] | ferrule.DeviceArray) -> None:
    """In the same memory, unless the shape or the dtype is open and has changed."""
    if (handle.shape, handle._array.dtype) == (value.shape, value.dtype):
        handle.copyfrom(value)
    else:
        handle._array = array(value)._array


class _Output(NDArray):
    """It can be fetched before the first run, but not read."""

    _is_computed = False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray[Any]:
        if not self._is_computed:
            raise InvalidValueError("the model has not been run")
        return super().__array__(dtype, copy)

    def __repr__(self) -> str:
        return (
            super().__repr__() if self._is_computed else f"<tvm.nd.NDArray shape={self.shape}, not computed>"
        )


class GraphModule(Module):
    """Each input and output has one array, which `get_input` and `get_output` give and every run uses."""

    def __init__(self, module: Module) -> None:
        if isinstance(module, GraphModule):
            self.__dict__ = vars(module)
            return
        if not isinstance(module, GraphLibrary):
            raise InvalidTypeError("a GraphModule takes what relay.build gives, or its function 'default'")
        self._library, self._model, self.module = module, module._models["main"], self
        self._inputs: dict[str, Any] = {}  # Also the bound parameters that have been changed or fetched.
        self._outputs: dict[int, _Output] = {}
        # The caller's own arrays. An input is read from there, and an output is also written there.
        self._shared_inputs: dict[str, NDArray] = {}
        self._shared_outputs: dict[int, NDArray] = {}
        self._output_count: int | None = None  # It is set by a run.

    def _functions(self) -> Mapping[str, Callable[..., object]]:
        names = (
            "set_input set_input_zero_copy set_output_zero_copy load_params share_params run "
            "get_input get_input_index get_num_inputs get_output get_num_outputs"
        )
        return {name: getattr(self, name) for name in names.split()}

    # ---- Inputs ----

    def _port(self, key: int | str) -> ferrule.Port:
        ports, weights = self._model.inputs, self._library._weights
        key = self._library._aliases.get(key, key) if isinstance(key, str) else key
        if 0 <= (index := self.get_input_index(key) if isinstance(key, str) else key) < len(ports):
            return ports[index]
        if not isinstance(key, str) or key not in self._library._details:
            raise InvalidValueError(
                f"there is no input {key!r}; there are {', '.join(repr(x.name) for x in ports)}"
            )
        if weights is None:
            raise UnsupportedError(
                f"{key!r} is a constant of this library, which was saved without the means to change it\n"
                "  hint: leave it out to keep its value, or build and export the library again"
            )
        return weights.port(key)

    def get_input_index(self, name: str) -> int:
        return next((i for i, port in enumerate(self._model.inputs) if port.name == name), -1)

    def get_num_inputs(self) -> int:
        return len(self._model.inputs)

    def _by_name(
        self, key: int | str | None, value: ArrayLike | None, values: Params
    ) -> dict[int | str, ArrayLike]:
        """A parameter's own name wins over its alias."""
        given: dict[Any, Any] = {**({} if key is None else {key: value}), **values}
        aliases = self._library._aliases
        aliased = {aliases[own]: x for own, x in given.items() if own in aliases}
        return aliased | {own: x for own, x in given.items() if own not in aliases}

    def _set(self, key: int | str, value: ArrayLike) -> None:
        weights, is_in_use = self._library._weights, key in self._inputs or key in self._shared_inputs
        if weights and isinstance(key, str) and not is_in_use and weights.holds(key, value):
            return
        name, dtype, shape = self._port(key)
        given = to_core(value)
        if dtype is not None:
            given = converted(given, dtype)
            if not fits(given.shape, shape):
                raise InvalidValueError(
                    f"input {name!r} has shape {list(shape or ())}, not {list(given.shape)}"
                )
        self._shared_inputs.pop(name, None)
        if dtype is None:
            self._inputs[name] = kept(value)
        elif name in self._inputs:
            _refill(self._inputs[name], given)
        else:
            self._inputs[name] = NDArray(given).copyto(NDArray(given).device)

    def set_input(
        self, key: int | str | None = None, value: ArrayLike | None = None, **params: ArrayLike
    ) -> None:
        """It copies each, in its input's dtype."""
        for name, given in self._by_name(key, value, params).items():
            self._set(name, given)

    def set_input_zero_copy(
        self, key: int | str | None = None, value: ArrayLike | None = None, **params: ArrayLike
    ) -> None:
        """Each run reads these arrays as they are then, until `set_input` gives others."""
        for own, given in self._by_name(key, value, params).items():
            name, dtype, shape = self._port(own)
            self._shared_inputs[name] = borrowed(given, dtype, shape, f"input {name!r}")

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        for name, value in self._by_name(None, None, load_param_dict(params_bytes)).items():
            self._set(name, value)

    def share_params(self, other: "GraphModule", params_bytes: bytes | bytearray) -> None:
        for name in load_param_dict(params_bytes):
            self.set_input_zero_copy(name, other.get_input(name))

    def get_input(self, index: int | str, out: NDArray | None = None) -> NDArray:
        """One that has not been set is zeros, which can be filled."""
        port, weights = self._port(index), self._library._weights
        if port.name not in self._inputs and port.name not in self._shared_inputs:
            first = weights.values[port.name] if weights and port.name in weights.values else _zeros(port)
            if first is None:
                raise InvalidValueError(f"input {port.name!r} has not been set, and its shape is not fixed")
            self._inputs[port.name] = array(first)
        handle: NDArray = (self._inputs | self._shared_inputs)[port.name]
        return handle if out is None else out.copyfrom(handle)

    # ---- Running ----

    def run(self, **input_dict: ArrayLike) -> None:
        for name, value in self._by_name(None, None, input_dict).items():
            self._set(name, value)
        inputs = {name: to_core(x) for name, x in (self._inputs | self._shared_inputs).items()}
        weights = self._library._weights
        changed = inputs.keys() & weights.values.keys() if weights else ()
        model = weights.model_taking(changed) if weights and changed else self._model
        results = list(leaves(from_core(model.run(inputs))))
        self._output_count = len(results)
        for i, result in enumerate(results):
            if not isinstance(result, NDArray):
                raise UnsupportedError(f"output {i} is no tensor, so the model needs relay.vm.compile")
            if i in self._outputs:
                _refill(self._outputs[i], result._array)
            else:  # A copy, since the result may be an input's memory, or another result's.
                self._outputs[i] = _Output(result.copyto(result.device))
            self._outputs[i]._is_computed = True
            if i in self._shared_outputs:
                self._shared_outputs[i].copyfrom(result)

    # ---- Outputs ----

    def get_num_outputs(self) -> int:
        if self._output_count is not None:
            return self._output_count
        if any(port.dtype is None for port in self._model.outputs):
            raise InvalidValueError("the model has not been run, and only a run counts its nested outputs")
        return len(self._model.outputs)

    def _output_index(self, key: int | str) -> int:
        names, count = [port.name for port in self._model.outputs], self.get_num_outputs()
        if key in names and len(names) == count:
            return names.index(key)
        if isinstance(key, str) or not 0 <= key < count:
            raise OutOfRangeError(f"there is no output {key!r} among {count}")
        return operator.index(key)

    def set_output_zero_copy(self, key: int | str, value: ArrayLike) -> None:
        """Each run fills that array."""
        index = self._output_index(key)
        _, dtype, shape = self._model.outputs[index]
        self._shared_outputs[index] = borrowed(value, dtype, shape, f"output {key!r}")

    def get_output(self, index: int | str, out: NDArray | None = None) -> NDArray:
        if (index := self._output_index(index)) not in self._outputs:
            if (first := _zeros(self._model.outputs[index])) is None:
                raise InvalidValueError(f"the model has not been run, and output {index} has no fixed shape")
            self._outputs[index] = _Output(first)
        return self._outputs[index] if out is None else out.copyfrom(np.asarray(self._outputs[index]))

    # ---- Timing ----

    def time_evaluator(self, *args: Any, **options: Any) -> Callable[..., BenchmarkResult]:
        """For timing, inputs need not be set."""
        for port in self._model.inputs:
            self.get_input(port.name)
        return super().time_evaluator(*args, **options)

    def benchmark(
        self,
        device: DeviceLike,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        **inputs: Any,
    ) -> BenchmarkResult:
        self.set_input(**inputs)
        return self.time_evaluator(func_name, device, number, repeat, min_repeat_ms)()


def create(
    graph_json_str: str, libmod: Module, device: Devices | None = None, *, ctx: Devices | None = None
) -> GraphModule:
    module = GraphModule(libmod)
    check_devices(device or ctx, module._library._device_type())
    if "".join(graph_json_str.split()) != "".join(module._library.get_graph_json().split()):
        raise InvalidValueError("the graph JSON is not this library's own, and Ferrule can run no other")
    return module
