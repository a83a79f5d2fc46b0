"""Users' kernels as operators of the graph IR."""

import inspect
import numbers
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from ferrule import _core, ops
from ferrule._arguments import as_list, as_names, as_text
from ferrule._errors import BY_KIND, InvalidTypeError, InvalidValueError
from ferrule.te._schedule import Schedule
from ferrule.te._tensor import Tensor

_MOST_OPERANDS = 48


def _attribute_default(name: str, value: Any) -> Any:
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list) and all(isinstance(item, numbers.Real) for item in value):
        return tuple(value if all(isinstance(item, int) for item in value) else map(float, value))
    raise InvalidTypeError(f"the default of {name} must be a bool, a number, a string, or a tuple of numbers")


def register_operator(
    name: str,
    function: Callable[..., Any],
    schedule: Callable[..., None] | None = None,
    *,
    stands_for: str | Sequence[str] = (),
    replace: bool = False,
) -> None:
    """Makes a kernel an operator: `ferrule.ops.<name>`, and a name in the text form.

    Args:
        name: A letter, and then letters, digits and underscores.
        function: Gives a tensor or a tuple of them, as `te.compute` or a script does. Its parameters
            without defaults are the operands, and the others the attributes. It is called with placeholders
            for each combination of dtypes and shapes.
        schedule: Is called with a schedule, and then the outputs. The stages that it leaves alone are fused
            and scheduled automatically.
        stands_for: Kinds of ONNX or TensorFlow node that the importer lacks: "Mish", "com.example.Blur".
        replace: Whether it may take the name of an operator that was registered earlier.
    """
    if not (as_text(name, "an operator's name").isidentifier() and name.isascii() and name[0].isalpha()):
        raise InvalidValueError(
            f"{name!r} cannot be an operator's name; use a letter, then letters, digits and _"
        )
    if not callable(function) or not (schedule is None or callable(schedule)):
        raise InvalidTypeError("an operator's function and its schedule must be callable")
    parameters = inspect.signature(function).parameters.values()
    defaults = {p.name: _attribute_default(p.name, p.default) for p in parameters if p.default is not p.empty}
    least = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
    most = _MOST_OPERANDS if any(p.kind is p.VAR_POSITIONAL for p in parameters) else least

    def trace(operands: list[_core.te.Tensor], values: list[Any]) -> Any:
        try:
            result = function(*map(Tensor, operands), **dict(zip(defaults, values, strict=True)))
            outputs = as_list(result)
            if not outputs or not all(isinstance(output, Tensor) for output in outputs):
                raise InvalidTypeError("its function must give a te.Tensor, or a tuple of them")
            plan = Schedule(outputs)
            if schedule is not None:
                schedule(plan, *outputs)
            return plan._schedule
        except Exception as error:
            ours = [f for f in traceback.extract_tb(error.__traceback__) if "/ferrule/te/" not in f.filename]
            place = f"\n  in {ours[-1].filename}, line {ours[-1].lineno}" if ours else ""
            if type(error) in BY_KIND:
                return BY_KIND.index(type(error)), f"{error}{place}"
            return 0, f"{type(error).__name__}: {error}{place}"

    _core.te.register_operator(
        name, least, most, defaults, as_names(stands_for, "stands_for"), trace, bool(replace)
    )
    ops._function_for.cache_clear()


def unregister_operator(name: str) -> None:
    """Models that were compiled with it are not affected."""
    _core.te.unregister_operator(as_text(name, "an operator's name"))
