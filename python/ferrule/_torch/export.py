"""Has PyTorch trace a module, with the dimensions that `shapes` names left open, and lower the result."""

import contextlib
import functools
import inspect
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
import torch
from torch.utils import _pytree as pytree

from ferrule._arguments import as_list, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule._torch.conditions import LEAST_OPEN_SIZE, Sizes, size_symbol
from ferrule._torch.decisions import Dimensions
from ferrule._torch.fake_quantizers import switches_fixed
from ferrule._torch.function import Shapes, require_known, require_rank
from ferrule._torch.names import input_names, output_names
from ferrule._torch.table import decompositions, recurrent_layers_kept_whole
from ferrule._torch.tensors import numpy_dtype, require_dense, to_tensor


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


def _opened_caches(_module: torch.nn.Module, _args: Any, result: Any) -> Any:
    """A cache of `transformers` becomes the keys and the values of each layer."""
    caches = sys.modules.get("transformers.cache_utils")

    def is_cache(value: Any) -> bool:
        return caches is not None and isinstance(value, caches.Cache)

    def opened(cache: Any) -> Any:
        if hasattr(cache, "cross_attention_cache"):
            return {"self": opened(cache.self_attention_cache), "cross": opened(cache.cross_attention_cache)}
        return [{"key": layer.keys, "value": layer.values} for layer in cache.layers]

    has_caches = any(map(is_cache, pytree.tree_leaves(result, is_cache)))
    return pytree.tree_map_only(is_cache, opened, result, is_cache) if has_caches else None


def _empty_like(example: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """With its axes in the same order in memory, on which `view` and some of PyTorch's kernels depend."""
    order = tuple(range(example.ndim)) if example.is_contiguous() else example.dim_order()
    return torch.empty_permuted(shape, order, dtype=example.dtype, device=example.device)


class Exporter:
    """Exports a module at any values of its open sizes."""

    def __init__(
        self, module: torch.nn.Module, examples: Any, shapes: Shapes, outputs: Sequence[str]
    ) -> None:
        self._module = module = getattr(module, "_orig_mod", module)  # What `torch.compile` has wrapped.
        self._outputs, self.kind = outputs, type_name(module)
        if isinstance(module, torch.jit.ScriptModule):
            raise UnsupportedError(
                "a TorchScript module cannot be exported; compile the module that it came from"
            )
        if examples is None:
            raise InvalidValueError(
                f"a {self.kind} needs example_inputs: its arguments, as a tuple or a dict"
            )
        args, kwargs = (
            ((), dict(examples)) if isinstance(examples, Mapping) else (tuple(as_list(examples)), {})
        )
        self.parameters = _parameter_names(module, args, kwargs)
        leaves, self._spec = pytree.tree_flatten((args, kwargs))
        leaves = [to_tensor(np.array(x)) if isinstance(x, np.ndarray | np.generic) else x for x in leaves]
        self._given = dict(zip(input_names(self._spec, self.parameters), leaves, strict=True))
        tensors = {name: leaf for name, leaf in self._given.items() if isinstance(leaf, torch.Tensor)}
        require_known(shapes, tensors)
        if shapes and (loose := kwargs.keys() - inspect.signature(module.forward).parameters.keys()):
            raise UnsupportedError(
                f"torch.export takes no shapes when forward receives {min(loose)!r} through **kwargs; "
                "wrap the module in one that names its parameters"
            )

        self.labels: dict[sympy.Symbol, str] = {}
        """Each open size, with the name that users know it by."""
        self.example_sizes: dict[str, int] = {}
        self.shapes = {name: self._shape(name, x, shapes.get(name, x.shape)) for name, x in tensors.items()}
        own_names = {size for shape in shapes.values() for size in shape}
        self.named = frozenset(symbol for symbol, label in self.labels.items() if label in own_names)

    def export(self, sizes: Sizes, on_start: Callable[[Dimensions], None]) -> torch.export.ExportedProgram:
        """`on_start` learns which of PyTorch's sizes each symbol stands for, before the module runs."""
        dynamic, given = torch.export.ShapesCollection(), dict(self._given)
        is_open = {symbol: sizes[symbol.name] >= LEAST_OPEN_SIZE for symbol in self.labels}

        def start(_module: torch.nn.Module, args: Any, kwargs: Any) -> None:
            leaves, spec = pytree.tree_flatten((args, kwargs))
            traced = dict(zip(input_names(spec, self.parameters), leaves, strict=True))
            dimensions = (zip(shape, traced[name].shape, strict=True) for name, shape in self.shapes.items())
            on_start([pair for pair in itertools.chain(*dimensions) if is_open.get(pair[0])])

        try:
            for name, shape in self.shapes.items():
                # Tracing reads no values. A new tensor also makes two inputs of an example given twice.
                given[name] = _empty_like(
                    given[name], [x if isinstance(x, int) else sizes[x.name] for x in shape]
                )
                dynamic[given[name]] = {
                    i: torch.export.Dim.AUTO for i, x in enumerate(shape) if is_open.get(x)
                }
            args, kwargs = pytree.tree_unflatten(given.values(), self._spec)
            with (
                torch.no_grad(),
                recurrent_layers_kept_whole(),
                switches_fixed(self._module),
                self._module.register_forward_hook(_opened_caches),
                _returning_submodules(self._module, self._outputs),
                self._module.register_forward_pre_hook(start, prepend=True, with_kwargs=True),
            ):
                return torch.export.export(
                    self._module, args, kwargs, dynamic_shapes=dynamic if any(is_open.values()) else None
                )
        except Exception as error:
            raise InvalidValueError(f"torch.export cannot trace the {self.kind}: {error}") from error

    def _shape(
        self, name: str, example: torch.Tensor, wanted: Sequence[int | str]
    ) -> list[int | sympy.Symbol]:
        require_rank(name, example, wanted)
        require_dense(example)
        numpy_dtype(example.dtype)
        return [
            size if isinstance(size, int) else self._symbol(size or f"{name}.{axis}", example.shape[axis])
            for axis, size in enumerate(wanted)
        ]

    def _symbol(self, label: str, example: int) -> sympy.Symbol:
        for symbol, known in self.labels.items():
            if known == label:
                return symbol
        symbol = size_symbol(f"size{len(self.labels)}")
        self.labels[symbol], self.example_sizes[symbol.name] = label, max(example, LEAST_OPEN_SIZE)
        return symbol


def to_core_aten(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """The result has no operator that writes in place: what changes is among its outputs."""
    table = decompositions()
    try:
        with warnings.catch_warnings(), recurrent_layers_kept_whole():
            warnings.simplefilter("ignore", FutureWarning)  # PyTorch warns about its own calls.
            return program.run_decompositions(table)
    except Exception as error:
        raise UnsupportedError(f"PyTorch cannot lower the program to Core ATen: {error}") from error
