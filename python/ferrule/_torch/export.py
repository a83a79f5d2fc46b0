"""Has PyTorch trace a module, with the dimensions that `shapes` names left open, and lower the result."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import _patches
from torch.utils import _pytree as pytree

from ferrule._arguments import as_list, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule._torch.function import Shapes, require_known, require_rank
from ferrule._torch.names import input_names, output_names
from ferrule._torch.table import decompositions
from ferrule._torch.tensors import numpy_dtype, require_dense, to_tensor

# PyTorch takes a dimension whose example is smaller than this to be fixed.
_LEAST_OPEN_SIZE = 2


def _recurrent_results(x: torch.Tensor, start: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    states = start if isinstance(start, list | tuple) else [start]
    is_bidirectional, is_batch_first = options[-2:]
    width = states[0].shape[2] * (2 if is_bidirectional else 1)
    steps = x.transpose(0, 1) if is_batch_first else x
    output = x.new_empty((*steps.shape[:2], width))
    return output.transpose(0, 1) if is_batch_first else output, *(x.new_empty(s.shape) for s in states)


@contextlib.contextmanager
def _recurrent_layers_kept_whole() -> Iterator[None]:
    """PyTorch would unroll one to find the shapes of its results, which is slow and fixes the length."""
    aten = torch.ops.aten
    with contextlib.ExitStack() as stack:
        for op in (aten.gru.input, aten.lstm.input, aten.rnn_relu.input, aten.rnn_tanh.input):
            stack.enter_context(_patches._register_rnn_while_loop_decomposition(op, _recurrent_results))
            # The dispatcher remembers which function it chose.
            op._dispatch_cache.clear()
            stack.callback(op._dispatch_cache.clear)
        yield


def _parameter_names(module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    """Of the positional arguments."""
    signature = inspect.signature(module.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InvalidTypeError(f"example_inputs do not fit {type_name(module)}.forward: {error}") from None
    names = []
    for name, value in signature.bind_partial(*args).arguments.items():
        is_variadic = signature.parameters[name].kind == inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}_{i}" for i in range(len(value))] if is_variadic else [name]
    return names


def _stand_in(example: torch.Tensor, shape: Sequence[int | str], named: dict[str, int]) -> torch.Tensor:
    """Tracing reads no values. A new tensor also keeps one example that is given twice as two inputs."""
    require_dense(example)
    numpy_dtype(example.dtype)
    sizes = []
    for own, wanted in zip(example.shape, shape, strict=True):
        size = wanted if isinstance(wanted, int) else max(own, _LEAST_OPEN_SIZE)
        sizes.append(named.setdefault(wanted, size) if wanted and isinstance(wanted, str) else size)
    return example.new_empty(sizes)


@contextlib.contextmanager
def _returning_submodules(module: torch.nn.Module, names: Sequence[str]) -> Iterator[None]:
    """Meanwhile, `module` also returns the results of the submodules in `names`."""
    results: dict[str, Any] = {}

    def keep(name: str, _module: torch.nn.Module, _args: Any, result: Any) -> None:
        if name in results:
            raise InvalidValueError(f"the submodule {name!r} is called twice, so it has no one output")
        # What follows may write over it.
        results[name] = pytree.tree_map_only(torch.Tensor, torch.clone, result)

    def add_results(_module: torch.nn.Module, _args: Any, result: Any) -> dict[str, Any]:
        leaves, spec = pytree.tree_flatten(result)
        return results | dict(zip(output_names(spec), leaves, strict=True))

    wanted = {name: submodule for name, submodule in module.named_modules() if name and name in names}
    with contextlib.ExitStack() as stack:
        for name, submodule in wanted.items():
            stack.enter_context(submodule.register_forward_hook(functools.partial(keep, name)))
        if wanted:
            stack.enter_context(module.register_forward_hook(add_results))
        yield


def export(
    module: torch.nn.Module, examples: Any, shapes: Shapes, outputs: Sequence[str]
) -> torch.export.ExportedProgram:
    module = getattr(module, "_orig_mod", module)  # What `torch.compile` has wrapped.
    if isinstance(module, torch.jit.ScriptModule):
        raise UnsupportedError(
            "a TorchScript module cannot be exported; compile the module that it came from"
        )
    if examples is None:
        raise InvalidValueError(
            f"a {type_name(module)} needs example_inputs: its arguments, as a tuple or a dict"
        )
    args, kwargs = ((), dict(examples)) if isinstance(examples, Mapping) else (tuple(as_list(examples)), {})
    leaves, spec = pytree.tree_flatten((args, kwargs))
    leaves = [to_tensor(np.array(x)) if isinstance(x, np.ndarray | np.generic) else x for x in leaves]
    given = dict(zip(input_names(spec, _parameter_names(module, args, kwargs)), leaves, strict=True))
    tensors = {name: leaf for name, leaf in given.items() if isinstance(leaf, torch.Tensor)}
    require_known(shapes, tensors)

    dynamic, named = torch.export.ShapesCollection(), dict[str, int]()
    for name, tensor in tensors.items():
        shape = shapes.get(name, tensor.shape)
        require_rank(name, tensor, shape)
        given[name] = _stand_in(tensor, shape, named)
        dynamic[given[name]] = {
            axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(shape) if isinstance(size, str)
        }
    args, kwargs = pytree.tree_unflatten(given.values(), spec)
    if shapes and (loose := kwargs.keys() - inspect.signature(module.forward).parameters.keys()):
        raise UnsupportedError(
            f"torch.export takes no shapes when forward receives {min(loose)!r} through **kwargs; "
            "wrap the module in one that names its parameters"
        )

    try:
        with torch.no_grad(), _recurrent_layers_kept_whole(), _returning_submodules(module, outputs):
            return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic if shapes else None)
    except Exception as error:
        raise InvalidValueError(f"torch.export cannot trace the {type_name(module)}: {error}") from error


def to_core_aten(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """The result has no operator that writes in place: what changes is among its outputs."""
    table = decompositions()
    try:
        with warnings.catch_warnings(), _recurrent_layers_kept_whole():
            warnings.simplefilter("ignore", FutureWarning)  # PyTorch warns about its own calls.
            return program.run_decompositions(table)
    except Exception as error:
        raise UnsupportedError(f"PyTorch cannot lower the program to Core ATen: {error}") from error
