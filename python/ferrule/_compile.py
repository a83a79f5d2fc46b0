"""The two ways to get a `Model`."""

import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule import _core, _tensorflow, ir
from ferrule._adapting import Shapes, adapting
from ferrule._arguments import as_names, as_path, as_shapes, as_text, as_texts_by_key, as_threads, type_name
from ferrule._calibration import set_calibration
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule._model import Model
from ferrule._torch import archive, require_known_version


@dataclass
class Unwritten:
    """A module that only the compiler will hold, so that it can free each weight that it has packed."""

    write_module: Callable[[], ir.Module]


def _is_from(source: Any, *packages: str) -> bool:
    return any(base.__module__.partition(".")[0] in packages for base in type(source).__mro__)


def _path_or_content(source: Any) -> str | bytes | ir.Module | Unwritten | None:
    """None for anything else."""
    if isinstance(source, ir.Module | Unwritten):
        return source
    if isinstance(source, ir.Function):
        return ir.Module({"main": source})
    if isinstance(source, str | os.PathLike):
        return as_path(source, "the source")
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if hasattr(source, "as_graph_def"):
        source = source.as_graph_def()
    if type_name(source) not in ("ModelProto", "GraphDef", "MetaGraphDef"):
        return None
    try:
        return bytes(source.SerializeToString())
    except Exception as error:  # Protobuf refuses a message of 2 GiB or more.
        raise InvalidValueError(
            f"the model cannot be serialised ({error}); save it with external data and compile its path"
        ) from error


def _tensor_names(names: Sequence[str] | None, role: str) -> list[str]:
    checked = [] if names is None else as_names(names, role)
    if names is not None and not checked:
        raise InvalidValueError(f"{role} is empty; leave it out for the model's own {role}")
    return checked


def compile(
    source: Any,
    target: str | Sequence[str] = "cpu",
    executor: str = "auto",
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    outputs: Sequence[str] | None = None,
    example_inputs: Any = None,
    threads: int | None = None,
    cache: bool = True,
    *,
    precision: str | None = None,
    calibration: Iterable[Any] | None = None,
    tolerance: float | None = None,
    winograd: bool = True,
    entry: str = "main",
    inputs: Sequence[str] | None = None,
    signature: str | None = None,
    tuning: str | os.PathLike[str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> Model:
    """Compiles a model to native code.

    Args:
        source: The path of an ONNX file, a TensorFlow graph or SavedModel folder, a `.pt2` file, or a module
            as text or JSON. Or the bytes of such a file, an `onnx.ModelProto`, a `GraphDef`, a TensorFlow
            function, a Keras model, a `torch.nn.Module`, an `ExportedProgram`, an `ir.Module` or an
            `ir.Function`.
        target: "cpu" for this machine, or "x86-64-v2", "x86-64-v3", "x86-64-v4", "x86-64-v4+vnni",
            "x86-64-v4+bf16", "x86-64-v4+amx", "aarch64", "aarch64+dotprod", "aarch64+bf16" or
            "aarch64+i8mm". For a GPU, "cuda", "cuda+tf32", "cuda-sm80", "cuda-sm70" or "vulkan". Given
            several CPUs, the model holds kernels for each, and runs the best that the machine can.
        executor: "graph" for a model with no control flow, "vm" for any, or "auto" to choose. "debug" runs
            each operator alone, unoptimised.
        shapes: For some inputs, a size or a name for each dimension: `{"x": (1, 3, "h", "w")}`.
        outputs: Any tensors of the source to compute, in place of its own outputs.
        example_inputs: The arguments of a `torch.nn.Module`, as a tuple or as a dict of keywords. Or arrays
            or `tf.TensorSpec`s, for a function or Keras model that declares no inputs.
        threads: How many threads a run uses. The default is every core that this process may use.
        cache: Whether to reuse an earlier compile from the user's cache folder, and to keep this one.
        precision: "int8", "f16" or "bf16". By default the model keeps the numbers that its source has.
        calibration: For int8, some real inputs, each as `run` takes them or as a call does.
        tolerance: For int8, the relative L2 error that an output may gain. The default is 0.02.
        winograd: Whether small convolutions may use Winograd's algorithm. It is faster, but it rounds a
            little more, and enlarges their weights.
        entry: Which function of a module to compile.
        inputs: Any tensors of a TensorFlow graph to feed. What leads only to them is left out.
        signature: Which signature of a SavedModel to compile.
        tuning: A log that `ferrule tune` wrote. By default, if `cache` is set, the one in the cache folder.
        metadata: Texts by key, to keep in `Model.metadata` with those of the source.
    """
    if signature is not None:
        signature = as_text(signature, "signature")
    sizes, wanted = {} if shapes is None else as_shapes(shapes), _tensor_names(outputs, "outputs")
    content: object = _path_or_content(source)
    make_model: Callable[[_core.Executor], Model] = Model
    if isinstance(content, str | bytes) and archive.is_archive(content):
        source, content = archive.load(content), None
    if content is not None:
        if example_inputs is not None:
            raise InvalidValueError("this source needs no example_inputs; use shapes= to fix its dimensions")
    elif _is_from(source, "tensorflow", "keras", "tf_keras"):
        content, signature = _tensorflow.trace(source, example_inputs, signature), None
    elif _is_from(source, "torch"):
        require_known_version()
        from ferrule._torch.program import import_model

        content, make_model = import_model(source, example_inputs, sizes, wanted, executor)
        sizes, wanted = {}, []
    else:
        raise InvalidTypeError(
            "the source must be a path, bytes, an onnx.ModelProto, a TensorFlow graph or function, "
            f"a Keras model, a PyTorch module or exported program, or an ir.Module, not {type_name(source)}"
        )
    options = _core.make_options(
        ",".join(as_names(target, "target"))
        if isinstance(target, list | tuple)
        else as_text(target, "target"),
        as_text(executor, "executor"),
        sizes,
        wanted,
        as_text(entry, "entry"),
        _tensor_names(inputs, "inputs"),
        signature or "",
        as_threads(threads),
        bool(cache),
        bool(winograd),
    )
    if tuning is not None:
        options.tuning = as_path(tuning, "the tuning log")
    if precision is not None:
        options.precision = as_text(precision, "precision")
    if calibration is not None:
        set_calibration(options, calibration, make_model)
    if tolerance is not None:
        if isinstance(tolerance, bool) or not isinstance(tolerance, numbers.Real):
            raise InvalidTypeError(f"tolerance must be a number, not {type_name(tolerance)}")
        options.tolerance = float(tolerance)
    if metadata is not None:
        options.metadata = as_texts_by_key(metadata, "metadata")
    compiled = _core.compile(content, options)
    if not isinstance(content, str | bytes) or calibration is not None:
        return make_model(compiled)

    def recompile(source: str | bytes, shapes: Shapes, fed: Sequence[str]) -> Model:
        return Model(_core.compile(source, options.with_inputs(as_shapes(shapes), list(fed))))

    return adapting(compiled, content, sizes, recompile)


def _path_or_artifact(given: object) -> str | NDArray[np.uint8]:
    # Bytes may also spell a path. That has no null character, and does not start as an artifact does.
    spells_path = isinstance(given, bytes) and b"\0" not in given and given[:4] not in (b"", b"\x89FRL")
    if isinstance(given, bytes | bytearray | memoryview) and not spells_path:
        return np.frombuffer(given if memoryview(given).c_contiguous else bytes(given), np.uint8)
    return as_path(given, "the artifact")


def load(
    path: str | os.PathLike[str] | bytes | bytearray | memoryview,
    threads: int | None = None,
    verify: bool = True,
    *,
    mapped: bool = False,
) -> Model:
    """Reads a `.frl` file. It holds native code, so load only files that you trust.

    Args:
        path: A file that `Model.save` or `ferrule compile` wrote, or its bytes.
        threads: How many threads a run uses. The default is every core that this process may use.
        verify: False skips the checksums of the weights. Everything else is always checked.
        mapped: True leaves the weights in the file's own pages, which processes then share. While the model
            lives, replace the file only by renaming, as `save` does. Bytes and pipes are always copied.
    """
    return Model(_core.load(_path_or_artifact(path), as_threads(threads), bool(verify), bool(mapped)))
