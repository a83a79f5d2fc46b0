"""Relay's operators under TOPI's signatures."""

import inspect
from collections.abc import Callable
from typing import Any

from ferrule.tvm._expressions import ExprLike
from ferrule.tvm._tensors import apply_any


def renamed(operator: Callable[..., ExprLike], *names: str, **defaults: object) -> Callable[..., Any]:
    """The operator, with TOPI's names for its first parameters, and with other defaults."""
    own = list(inspect.signature(operator).parameters)

    def call(*args: object, **keywords: object) -> Any:
        given = {own[names.index(name)] if name in names else name: value for name, value in keywords.items()}
        absent = {name: value for name, value in defaults.items() if name not in own[: len(args)]}
        return apply_any(operator, *args, **(absent | given))

    return call
