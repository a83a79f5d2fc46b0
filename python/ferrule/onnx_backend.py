"""Ferrule as an `onnx.backend`. This module needs the `onnx` package.

outputs = ferrule.onnx_backend.prepare(model).run([x])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import ferrule

__all__ = ["Backend", "PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_TARGETS = {"CPU": "cpu", "CUDA": "cuda", "CUDA:0": "cuda", "VULKAN": "vulkan"}


def _as_input(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_input(item) for item in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


class PreparedModel(base.BackendRep):  # type: ignore[misc]
    def __init__(self, model: ferrule.Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a list of inputs, a dict of them or the only one. The outputs go by position and by name."""
        names = [port.name for port in self.model.inputs]
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(names):
                raise ferrule.InvalidTypeError(
                    f"the model takes {len(names)} inputs but was given {len(values)}"
                )
            inputs = dict(zip(names, values, strict=False))
        results = self.model.run({name: _as_input(value) for name, value in inputs.items()}, **options)
        outputs: tuple[Any, ...] = self._outputs(*results)
        return outputs


class Backend(base.Backend):  # type: ignore[misc]
    """The devices are "CPU", "CUDA" and "VULKAN". Other keywords go to `ferrule.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        if device not in _TARGETS:
            return False
        try:
            return device == "CPU" or bool(ferrule.device_name(_TARGETS[device]))
        except ferrule.UnsupportedError:
            return False

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **options: Any) -> PreparedModel:
        if device not in _TARGETS:
            raise ferrule.InvalidValueError(f"the device may be {', '.join(_TARGETS)}, not {device!r}")
        for tolerance in ("rtol", "atol"):  # ONNX's test runner passes them along.
            options.pop(tolerance, None)
        return PreparedModel(ferrule.compile(model, **{"target": _TARGETS[device], **options}))

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: Any,
        inputs: Sequence[Any] | Mapping[str, Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on arrays, at `opset_version` or else the newest that `onnx` knows."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        helper = onnx.helper
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        opset = helper.make_opsetid("", options.pop("opset_version", onnx.defs.onnx_opset_version()))
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device, **options)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
