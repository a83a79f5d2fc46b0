"""A function for each operator, made from the core's registry. docs/operators.md lists them.

Each takes its operands, then its attributes by position or by name, and gives an `ir.OpCall`:
`ops.sum(x, axis=1, keepdims=True)`. One that takes any number of operands takes them as a list.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ferrule import _core
from ferrule._errors import InvalidTypeError
from ferrule.ir import OpCall

# Python's keywords cannot be written after a dot.
_RENAMED = {"and_": "and", "or_": "or", "not_": "not"}


@functools.cache
def _function_for(name: str) -> Callable[..., OpCall]:
    least, most, defaults = _core.describe_op(name)
    operands = (
        ["operands"]
        if least != most
        else list("xyz"[:most])
        if most <= 3 and not set("xyz") & set(defaults)
        else [f"x{i}" for i in range(most)]
    )
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(operand, inspect.Parameter.POSITIONAL_ONLY) for operand in operands]
        + [inspect.Parameter(attr, kind, default=default) for attr, default in defaults.items()]
    )

    def call(*args: Any, **attrs: Any) -> OpCall:
        try:
            given = dict(signature.bind(*args, **attrs).arguments)
        except TypeError as error:
            raise InvalidTypeError(f"{name}{signature}: {error}") from None
        values = [given.pop(operand) for operand in operands]
        return OpCall(name, values[0] if least != most else values, given)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = next(
        (
            f"{', '.join(names.split())} ({given}): {meaning}"
            for _, names, given, meaning, _ in _core.operator_reference()
            if name in names.split()
        ),
        None,
    )
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def __getattr__(name: str) -> Callable[..., OpCall]:
    if (op := _RENAMED.get(name, name)) not in _core.op_names():
        raise AttributeError(f"there is no operator {name!r}")
    return _function_for(op)


def __dir__() -> list[str]:
    spelled = {op: name for name, op in _RENAMED.items()}
    return [spelled.get(op, op) for op in _core.op_names()]
