"""Names for the leaves of nested inputs and outputs: the keys that lead to each, joined by underscores."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch.utils._pytree import TreeSpec


def _keys(spec: TreeSpec) -> Sequence[Any]:
    """A dict lists its keys, a named tuple has fields, and a dataclass lists the fields that are set."""
    context = spec.context
    for keys in (getattr(context, "_fields", None), context, *(context if isinstance(context, list) else ())):
        if not isinstance(keys, list | tuple) or len(keys) != spec.num_children:
            continue
        if all(isinstance(key, str | int) for key in keys):
            return list(keys)
    return range(spec.num_children)


def _leaf_names(name: str, spec: TreeSpec) -> Iterator[str]:
    if spec.is_leaf():
        yield name
    for key, child in zip(_keys(spec), spec.children(), strict=True):
        yield from _leaf_names(f"{name}_{key}", child)


def _named(names: Iterable[str], specs: Iterable[TreeSpec]) -> list[str]:
    return distinct(leaf for pair in zip(names, specs, strict=True) for leaf in _leaf_names(*pair))


def distinct(names: Iterable[str]) -> list[str]:
    """A name that is taken gains an underscore."""
    found: dict[str, None] = {}
    for name in names:
        while name in found:
            name += "_"
        found[name] = None
    return list(found)


def input_names(spec: TreeSpec, parameters: Sequence[str]) -> list[str]:
    """For `(args, kwargs)`. The parameters name the first."""
    args, kwargs = spec.children()
    return _named([*parameters[: args.num_children], *_keys(kwargs)], [*args.children(), *kwargs.children()])


def output_names(spec: TreeSpec) -> list[str]:
    if spec.is_leaf():
        return ["output0"]
    return _named((key if isinstance(key, str) else f"output{key}" for key in _keys(spec)), spec.children())
