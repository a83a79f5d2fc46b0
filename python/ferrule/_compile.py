"""The two ways to get a `Model`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ferrule import _core, ir
from ferrule._arguments import as_names, as_path, as_shapes, as_text, as_threads, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule._model import Model


def _path_or_content(source: Any) -> str | bytes | ir.Module:
    if isinstance(source, ir.Module):
        return source
    if isinstance(source, ir.Function):
        return ir.Module({"main": source})
    if isinstance(source, str | os.PathLike):
        return as_path(source, "the source")
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if type_name(source) == "ModelProto":
        try:
            return bytes(source.SerializeToString())
        except Exception as error:  # Protobuf refuses a message of 2 GiB or more.
            raise InvalidValueError(
                f"the model cannot be serialised ({error}); save it with external data and compile its path"
            ) from error
    packages = {base.__module__.partition(".")[0] for base in type(source).__mro__}
    if packages & {"torch", "tensorflow", "keras"}:
        raise UnsupportedError(f"a {type_name(source)} cannot be compiled directly; export it to ONNX")
    raise InvalidTypeError(
        f"the source must be a path, bytes, an onnx.ModelProto or an ir.Module, not {type_name(source)}"
    )


def compile(
    source: Any,
    target: str = "cpu",
    executor: str = "auto",
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    outputs: Sequence[str] | None = None,
    example_inputs: None = None,
    threads: int | None = None,
    cache: bool = True,
    *,
    winograd: bool = True,
    entry: str = "main",
) -> Model:
    """Compiles a model to native code.

    Args:
        source: The path of an ONNX file or of a module as text or JSON, the bytes of one, an
            `onnx.ModelProto`, an `ir.Module` or an `ir.Function`.
        target: "cpu" for this machine, or "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64".
        executor: "graph" for a model with no control flow, "vm" for any, or "auto" to choose. "debug" runs
            each operator alone, unoptimised.
        shapes: For some inputs, a size or a name for each dimension: `{"x": (1, 3, "h", "w")}`.
        outputs: Any tensors of the source to compute, in place of its own outputs.
        example_inputs: Only for sources that need tracing. ONNX and modules do not.
        threads: How many threads a run uses. The default is every core that this process may use.
        cache: Whether to reuse an earlier compile from the user's cache folder, and to keep this one.
        winograd: Whether 3x3 convolutions may use Winograd's algorithm. It is faster, but it rounds a
            little more, enlarges their weights, and spreads a NaN or infinity over a 4x4 tile as NaN.
        entry: Which function of a module to compile.
    """
    content = _path_or_content(source)
    if example_inputs is not None:
        raise InvalidValueError("this source needs no example_inputs; use shapes= to fix its dimensions")
    names = [] if outputs is None else as_names(outputs, "outputs")
    if outputs is not None and not names:
        raise InvalidValueError("outputs is empty; leave it out for the model's own outputs")
    options = _core.make_options(
        as_text(target, "target"),
        as_text(executor, "executor"),
        {} if shapes is None else as_shapes(shapes),
        names,
        as_text(entry, "entry"),
        as_threads(threads),
        bool(cache),
        bool(winograd),
    )
    return Model(_core.compile(content, options))


def load(path: str | os.PathLike[str], threads: int | None = None, verify: bool = True) -> Model:
    """Opens a `.frl` file. It holds native code, so load only files that you trust.

    Args:
        path: A file that `Model.save` or `ferrule compile` wrote.
        threads: How many threads a run uses. The default is every core that this process may use.
        verify: False skips the checksums of the weights. Everything else is always checked.
    """
    return Model(_core.load(as_path(path, "the artifact"), as_threads(threads), bool(verify)))
