"""The importers for PyTorch, which is itself imported only when one is called."""

import importlib
import io
from collections.abc import Mapping, Sequence
from typing import Any

from ferrule import ir
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, UnsupportedError
from ferrule._torch import require_known_version
from ferrule.tvm._arrays import NDArray, array
from ferrule.tvm._base import refuse_options
from ferrule.tvm._module import IRModule
from ferrule.tvm._onnx import from_onnx


def _as_relax(program: Any, keeps_params: bool, gives_tuple: bool) -> IRModule:
    require_known_version()
    from ferrule._torch.program import import_program
    from ferrule._torch.tensors import to_array

    weights = dict(program.named_parameters()) if keeps_params else {}
    imported = import_program(program, {}, [], copies=True, fed=list(weights)).module
    main = imported["main"]
    count = len(main.params) - len(weights)
    if count > len(program.graph_signature.user_inputs):
        raise UnsupportedError(
            "the model changes its own buffers, which a function of Relax cannot do\n"
            "  hint: call eval() before exporting it; or ferrule.compile keeps such state between runs"
        )
    if gives_tuple and not isinstance(imported.check()["main"].result, ir.TupleType):
        imported = ir.Module(imported.functions | {"main": ir.Function(main.params, ir.Tuple([main.body]))})
    module = IRModule._of(imported, relax=True)
    if keeps_params:
        params = [array(to_array(weight)) for weight in weights.values()]
        module["main"] = module._function("main").with_attr({"num_input": count, "params": params})
    return module


def from_exported_program(
    exported_program: Any,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: Mapping[str, object] | None = None,
    run_ep_decomposition: bool = True,
) -> IRModule:
    """How the result is bound, and when operators are decomposed, change no result."""
    refuse_options("from_exported_program", custom_convert_map=custom_convert_map)
    if type_name(exported_program) != "ExportedProgram":
        raise InvalidTypeError(f"expected what torch.export gives, but got {type_name(exported_program)}")
    return _as_relax(exported_program, keep_params_as_input, not unwrap_unit_return_tuple)


def _example(shape: Sequence[Any], dtype: object) -> Any:
    torch = importlib.import_module("torch")
    return torch.zeros([int(size) for size in shape], dtype=getattr(torch, str(dtype).removeprefix("torch.")))


def from_fx(
    model: Any,
    input_info: Sequence[tuple[Sequence[int], str]],
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: Mapping[str, object] | None = None,
) -> IRModule:
    refuse_options("from_fx", custom_convert_map=custom_convert_map)
    program = importlib.import_module("torch").export.export(model, tuple(_example(*x) for x in input_info))
    gives_tuple = not program.call_spec.out_spec.is_leaf() and not unwrap_unit_return_tuple
    return _as_relax(program, keep_params_as_input, gives_tuple)


def from_pytorch(
    script_module: Any,
    input_infos: Sequence[tuple[str, Any]],
    custom_convert_map: Mapping[str, object] | None = None,
    default_dtype: str = "float32",
    use_parser_friendly_name: bool = False,
    keep_quantized_weight: bool = False,
) -> tuple[IRModule, dict[str, NDArray]]:
    """It takes TorchScript, which `torch.export` does not. So the model goes by way of ONNX."""
    refuse_options("from_pytorch", custom_convert_map=custom_convert_map)
    examples = tuple(
        _example(*info) if len(info) == 2 and isinstance(info[1], str) else _example(info, default_dtype)
        for _, info in input_infos
    )
    importlib.import_module("torch").onnx.export(
        script_module, examples, file := io.BytesIO(), input_names=[x for x, _ in input_infos], dynamo=False
    )
    return from_onnx(importlib.import_module("onnx").load_from_string(file.getvalue()))


class ExportedProgramImporter:
    """Programs name it in the annotations of their own converters, which are refused."""
