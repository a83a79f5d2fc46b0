"""Users' kernels as operators of the graph IR, and its operators as stages of users' kernels."""

import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from ferrule import _core, ir, ops
from ferrule._arguments import as_list, as_names, as_text
from ferrule._errors import InvalidTypeError, InvalidValueError, as_failure
from ferrule.ir._scalar import wrap
from ferrule.te._schedule import Schedule
from ferrule.te._tensor import Tensor, one_or_all

_MOST_OPERANDS = 48


def call(formula: Callable[..., Any], *operands: Tensor, name: str = "") -> Any:
    """Applies the library's operators to tensors: `te.call(ops.exp, x)`, `te.call(lambda a, b: a @ b, x, w)`.

    Each operator becomes a stage, which keeps the compiler's own kernel unless it is scheduled. A formula
    that gives a tuple makes several tensors.
    """
    if not callable(formula) or not all(isinstance(operand, Tensor) for operand in operands):
        raise InvalidTypeError("te.call takes a function, and then tensors")
    params = [ir.Var(x.name, ir.TensorType(map(wrap, x._tensor.shape()), x.dtype)) for x in operands]
    function = ir.Function(params, formula(*params))
    return one_or_all(
        _core.te.call(as_text(name, "a tensor's name"), function, [x._tensor for x in operands])
    )


def call_function(
    function: str, *operands: Tensor, like: Tensor | Sequence[Tensor], name: str = "call"
) -> Any:
    """A stage that calls what is registered under that name when the kernel runs.

    The function returns an array with the shape and dtype of `like`, or a tuple for a list of them.
    """
    results = as_list(like)
    if not results or not all(isinstance(x, Tensor) for x in (*operands, *results)):
        raise InvalidTypeError("te.call_function takes a name, and then tensors")
    inputs, outputs = ([x._tensor for x in listed] for listed in (operands, results))
    return one_or_all(
        _core.te.call_function(
            as_text(name, "a tensor's name"), as_text(function, "a function's name"), inputs, outputs
        )
    )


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
    define(name, function, schedule, as_names(stands_for, "stands_for"), bool(replace))


def define(
    name: str,
    function: Callable[..., Any],
    schedule: Callable[..., None] | None,
    stands_for: list[str],
    replace: bool,
) -> None:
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
            return as_failure(error)

    _core.te.register_operator(name, least, most, defaults, stands_for, trace, replace)
    ops._function_for.cache_clear()


def unregister_operator(name: str) -> None:
    """Models that were compiled with it are not affected."""
    _core.te.unregister_operator(as_text(name, "an operator's name"))
