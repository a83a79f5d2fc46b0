"""`relay.build`, and the executor that holds its inputs and outputs between calls."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

import ferrule
from ferrule import ir
from ferrule._errors import InvalidTypeError, InvalidValueError, OutOfRangeError
from ferrule.tvm._arrays import NDArray, load_param_dict
from ferrule.tvm._devices import ferrule_target
from ferrule.tvm._executors import compile_function, leaves, with_params
from ferrule.tvm._libraries import BenchmarkResult, Module
from ferrule.tvm._module import IRModule, as_module
from ferrule.tvm._values import from_core, to_core


class GraphLibrary(Module, kind="graph"):
    """It unpacks as `graph_json, lib, params`. The details name the parameters that were bound."""

    entry_name = "default"

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        return {"default": lambda *_devices: GraphModule(self)}

    def get_graph_json(self) -> str:
        """Only a description. The library holds the whole model."""
        model = self._models["main"]
        return json.dumps({"inputs": [port.name for port in model.inputs], "outputs": len(model.outputs)})

    def get_lib(self) -> Self:
        return self

    def get_params(self) -> dict[str, NDArray]:
        return {}

    graph_json, params = property(get_graph_json), property(get_params)
    lib = module = property(get_lib)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.get_graph_json(), self, {}))

    def __getitem__(self, key: Any) -> Any:
        return list(self)[key] if isinstance(key, int) else self.get_function(key)


def build(
    ir_mod: Any = None,
    target: Any = None,
    target_host: Any = None,
    params: Any = None,
    *,
    mod: Any = None,
    **_options: Any,
) -> GraphLibrary:
    source = as_module(mod if ir_mod is None else ir_mod)
    model = compile_function(with_params(source, params), source._entry, ferrule_target(target))
    return GraphLibrary({"main": model}, list(params or {}))


def optimize(mod: Any, target: Any = None, params: Any = None) -> tuple[IRModule, dict[str, NDArray]]:
    """What `build` would compile, in Ferrule's own operators."""
    source = with_params(mod, params)
    needed = source._only(source._reachable([source._entry]))
    return IRModule._of(ir.optimize(needed, source._entry, ferrule_target(target))), {}


class GraphModule(Module):
    def __init__(self, module: Any) -> None:
        if not isinstance(module, GraphLibrary | GraphModule):
            raise InvalidTypeError("a GraphModule takes what relay.build gives, or its function 'default'")
        self._library: GraphLibrary = module._library if isinstance(module, GraphModule) else module
        self._model: ferrule.Model = self._library._models["main"]
        self._inputs: dict[str, Any] = module._inputs if isinstance(module, GraphModule) else {}
        self._outputs: list[Any] = module._outputs if isinstance(module, GraphModule) else []
        self.module = self

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        names = (
            "set_input",
            "get_input",
            "run",
            "get_output",
            "get_num_inputs",
            "get_num_outputs",
            "load_params",
        )
        return {name: getattr(self, name) for name in names}

    def _port(self, key: int | str) -> ferrule.Port:
        ports = self._model.inputs
        if not 0 <= (index := key if isinstance(key, int) else self.get_input_index(key)) < len(ports):
            raise InvalidValueError(
                f"there is no input {key!r}; there are {', '.join(repr(x.name) for x in ports)}"
            )
        return ports[index]

    def get_input_index(self, name: str) -> int:
        return next((i for i, port in enumerate(self._model.inputs) if port.name == name), -1)

    def set_input(self, key: Any = None, value: Any = None, **params: Any) -> None:
        """It copies each. The parameters that were given to `build` are constants now, and are skipped."""
        if key is not None:
            port, given = self._port(key), to_core(value)
            if port.dtype is not None and not isinstance(given, ferrule.DeviceArray):
                given = np.array(given, None if isinstance(value, NDArray) else port.dtype)
            self._inputs[port.name] = given
        for name, given in params.items():
            if name not in self._library._details:
                self.set_input(name, given)

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        self.set_input(**load_param_dict(params_bytes))

    def get_input(self, index: int | str, out: NDArray | None = None) -> NDArray:
        """One that has not been set is zeros, which can be filled."""
        name, dtype, shape = self._port(index)
        if name not in self._inputs:
            if shape is None or not all(isinstance(size, int) for size in shape):
                raise InvalidValueError(f"input {name!r} has not been set, and its shape is not fixed")
            self._inputs[name] = np.zeros(tuple(map(int, shape)), dtype)
        return NDArray(self._inputs[name]) if out is None else out.copyfrom(self._inputs[name])

    def run(self, **input_dict: Any) -> None:
        self.set_input(**input_dict)
        self._outputs[:] = leaves(from_core(self._model.run(self._inputs)))

    def get_num_inputs(self) -> int:
        return len(self._model.inputs)

    def get_num_outputs(self) -> int:
        return len(self._outputs or self._model.outputs)

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        if not self._outputs:
            raise InvalidValueError("the model has not been run")
        if not 0 <= index < len(self._outputs):
            raise OutOfRangeError(f"there is no output {index} among {len(self._outputs)}")
        result: NDArray = self._outputs[index]
        return result if out is None else out.copyfrom(result)

    def time_evaluator(self, *args: Any, **options: Any) -> Callable[..., BenchmarkResult]:
        """For timing, inputs need not be set."""
        for port in self._model.inputs:
            self.get_input(port.name)
        return super().time_evaluator(*args, **options)

    def benchmark(
        self,
        device: Any,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: Any = None,
        end_to_end: bool = False,
        **inputs: Any,
    ) -> BenchmarkResult:
        self.set_input(**inputs)
        return self.time_evaluator(func_name, device, number, repeat, min_repeat_ms)()


def create(graph_json_str: str, libmod: Any, device: Any = None, *, ctx: Any = None) -> GraphModule:
    return GraphModule(libmod)
