"""`InferenceSession`."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ferrule
from ferrule import _core
from ferrule._onnx_outline import Declared, Outline, outline_of
from ferrule.onnxruntime import _errors
from ferrule.onnxruntime._binding import IOBinding, OrtValue, unwrapped
from ferrule.onnxruntime._options import RunOptions, SessionOptions
from ferrule.onnxruntime._types import NodeArg, number_of

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _has_cuda() -> bool:
    try:
        return bool(ferrule.device_name("cuda"))
    except ferrule.UnsupportedError:
        return False


def _chosen_providers(providers: Providers | None) -> list[str]:
    """The first that can be served, and the CPU."""
    for provider in providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name == CPU:
            break
        if name == CUDA and _has_cuda():
            return [CUDA, CPU]
        warnings.warn(f"{name} is not available, so the next provider or the CPU is used", stacklevel=4)
    return [CPU]


def _completed(declared: Declared, port: ferrule.Port) -> Declared:
    """With what compiling has shown, where the model says nothing."""
    shape = declared.shape
    if shape is None and port.shape is not None:
        shape = [size if isinstance(size, int) else None for size in port.shape]
    return declared._replace(element_type=declared.element_type or number_of(port.dtype), shape=shape)


class InferenceSession:
    """Compiles an ONNX model, or takes it from Ferrule's cache. `model` is the `ferrule.Model`."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **ignored: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.path.abspath(path_or_bytes)
        self._options = sess_options or SessionOptions()
        self._providers: list[str] = []
        self.set_providers(providers)
        if (copy := self._options.optimized_model_filepath) and not os.path.exists(copy):
            Path(copy).write_bytes(
                self._source if isinstance(self._source, bytes) else Path(self._source).read_bytes()
            )

    def set_providers(self, providers: Providers | None = None, provider_options: object = None) -> None:
        if (chosen := _chosen_providers(providers)) == self._providers:
            return
        outline = outline_of(self._source)
        try:
            model = ferrule.compile(
                self._source,
                "cuda" if CUDA in chosen else "cpu",
                shapes=self._fixed_shapes(outline) if outline else None,
                threads=max(self._options.intra_op_num_threads, 0) or None,
            )
        except ferrule.Error as error:
            raise _errors.translated(error, _errors.InvalidGraph) from error
        if outline is None:
            raise _errors.InvalidProtobuf("the model is not an ONNX model")
        self.model, self._outline, self._providers = model, outline, chosen
        self._places = {port.name: i for i, port in enumerate(model.outputs)}

    def _fixed_shapes(self, outline: Outline) -> dict[str, list[int | str | None]]:
        fixed: dict[Any, int] = self._options.fixed_sizes
        return {
            port.name: [fixed.get(size, size) for size in port.shape]
            for port in outline.inputs
            if port.shape and any(size in fixed for size in port.shape)
        }

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        if unknown := [name for name in output_names or () if name not in self._places]:
            raise _errors.InvalidArgument(f"the model has no output {unknown[0]!r}")
        feeds = {name: unwrapped(value) for name, value in input_feed.items()}
        try:
            results = (
                self.model.run(feeds) if run_options is None else self._run_until_told(feeds, run_options)
            )
        except ferrule.Error as error:
            required = [port.name for port in self._outline.inputs if not port.is_optional]
            if missing := [name for name in required if name not in feeds]:
                raise ValueError(f"the inputs {missing} are missing from {list(feeds)}") from None
            raise _errors.translated(error, _errors.InvalidArgument) from error
        return [results[self._places[name]] for name in output_names] if output_names else results

    def _run_until_told(self, feeds: Mapping[str, Any], options: RunOptions) -> list[Any]:
        def check() -> None:
            if options.terminate:
                raise _errors.Fail("the run was stopped, since its terminate flag is set")

        check()
        results: list[Any] = _core.call_checking(check, lambda: self.model.run(feeds))
        check()
        return results

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        def work() -> None:
            try:
                results, problem = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                results, problem = [], str(error)
            callback(results, user_data, problem)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(result) for result in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding.destinations:
            raise _errors.InvalidArgument("no output is bound")
        iobinding.deliver(self.run(list(iobinding.destinations), iobinding.inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        shapes = self._fixed_shapes(self._outline)
        return [
            NodeArg(port._replace(shape=shapes.get(port.name, port.shape))) for port in self._outline.inputs
        ]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(NodeArg, map(_completed, self._outline.outputs, self.model.outputs)))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(NodeArg, self._outline.initialized_inputs))

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._outline[3:], self.model.metadata)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self._providers}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def end_profiling(self) -> str:
        """No profile is written. `ferrule profile` makes one."""
        return ""

    def disable_fallback(self) -> None:
        """A session never changes its provider by itself."""

    enable_fallback = disable_fallback
