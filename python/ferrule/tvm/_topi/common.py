"""Applying an operator of Relay to tensors."""

import inspect
from collections.abc import Callable
from typing import Any

from ferrule import te
from ferrule.tvm._base import Array
from ferrule.tvm._expressions import node_of
from ferrule.tvm._tensors import Tensor, tensors_of
from ferrule.tvm._views import view


def _replaced(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, list | tuple | Array):
        return [_replaced(item, change) for item in value]
    return change(value) if isinstance(value, Tensor) else value


def apply(operator: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Gives a tensor, or a list of them."""
    tensors: list[Tensor] = []
    _replaced([args, list(keywords.values())], tensors.append)

    def formula(*params: Any) -> Any:
        pending = iter(params)
        given, named = _replaced([args, list(keywords.values())], lambda _: view(next(pending)))
        return node_of(operator(*given, **dict(zip(keywords, named, strict=True))))

    name = "T_" + getattr(operator, "key", "topi").rpartition(".")[2]
    result = tensors_of(te.call(formula, *(tensor._tensor for tensor in tensors), name=name))
    return list(result) if isinstance(result, tuple) else result


def renamed(operator: Any, *names: str, **defaults: Any) -> Callable[..., Any]:
    """The operator, with TOPI's names for its first parameters, and with other defaults."""
    own = list(inspect.signature(operator).parameters)

    def call(*args: Any, **keywords: Any) -> Any:
        given = {own[names.index(name)] if name in names else name: value for name, value in keywords.items()}
        absent = {name: value for name, value in defaults.items() if name not in own[: len(args)]}
        return apply(operator, *args, **(absent | given))

    return call
