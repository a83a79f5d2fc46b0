"""What the compiler makes of a module on its way to native code. Each result is a program of its own."""

from ferrule import _core
from ferrule._arguments import as_text
from ferrule._errors import InvalidTypeError
from ferrule.ir._module import Module


def _lower(module: Module, entry: str, target: str, optimizes: bool) -> Module:
    if not isinstance(module, Module):
        raise InvalidTypeError("expected an ir.Module")
    options = _core.make_options(
        as_text(target, "target"), "auto", {}, [], as_text(entry, "entry"), [], "", 0, False, True
    )
    lowered: Module = _core.lower(module, options, optimizes)
    return lowered


def normalize(module: Module, entry: str = "main") -> Module:
    """What is left to do at run time, after inlining and specialising. Its `main` is `entry`."""
    return _lower(module, entry, "cpu", optimizes=False)


def optimize(module: Module, entry: str = "main", target: str = "cpu") -> Module:
    """The same after every pass, with constants folded and a `fused` function for each kernel."""
    return _lower(module, entry, target, optimizes=True)
