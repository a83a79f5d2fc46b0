"""Relay's operators under TOPI's signatures."""

import inspect
from collections.abc import Callable
from typing import Any

from ferrule.tvm._tensors import apply


def renamed(operator: Any, *names: str, **defaults: Any) -> Callable[..., Any]:
    """The operator, with TOPI's names for its first parameters, and with other defaults."""
    own = list(inspect.signature(operator).parameters)

    def call(*args: Any, **keywords: Any) -> Any:
        given = {own[names.index(name)] if name in names else name: value for name, value in keywords.items()}
        absent = {name: value for name, value in defaults.items() if name not in own[: len(args)]}
        return apply(operator, *args, **(absent | given))

    return call
