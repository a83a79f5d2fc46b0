"""What Python's own imports cannot do: give one module many names, and explain a name that is missing."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from ferrule.tvm._refusals import (
    EMPTY_MODULES,
    HOME,
    PLACEHOLDERS,
    NotOfferedError,
    is_offered,
    joined,
    names_in,
    refuse,
    refuse_import,
    why_not,
)


def _path_of(module: ModuleType) -> str:
    return module.__name__.removeprefix(HOME).lstrip(".")


def missing(path: str, name: str) -> Callable[..., NoReturn]:
    """Refuses `tvm.<path>.<name>` now, or if it is a placeholder, when it is called."""
    if name.startswith("__"):
        raise AttributeError(name)
    whole = joined(path, name)

    def placeholder(*_args: object, **_keywords: object) -> NoReturn:
        raise NotOfferedError(why_not(whole))

    return placeholder if whole in PLACEHOLDERS else refuse(whole)


def refuse_other_names(name: str) -> None:
    """Each of TVM's modules ends with this, after which what it lacks is refused with advice."""
    if not name.startswith(
        HOME
    ):  # Another finder ran the file under an alias, as pytest's does for a plugin.
        sys.modules[name] = importlib.import_module(joined(HOME, name.removeprefix("tvm.")))
        return
    module = sys.modules[name]
    vars(module).update(
        __getattr__=functools.partial(missing, _path_of(module)), __dir__=lambda: names_in(module)
    )
    # Only for a package does `from module import name` go on to the finder, whose message it then keeps.
    vars(module).setdefault("__path__", [])


class _Finder:
    """Every spelling of a module gives one object, whose own name is under `ferrule.tvm`."""

    def __init__(self) -> None:
        self.roots: dict[str, str] = {}  # The top-level names that `install` takes over, and their modules.

    def _own_name(self, name: str) -> str | None:
        """None for what is no business of this package's."""
        if name in self.roots:
            return self.roots[name]
        if not name.startswith((f"{HOME}.", *(f"{root}." for root in self.roots))):
            return None
        start, _, last = name.rpartition(".")
        parent = importlib.import_module(start)
        if not parent.__name__.startswith(HOME):  # A module of one's own that `install` came too late for.
            return None
        path = joined(_path_of(parent), last)
        if is_offered(path) or path in EMPTY_MODULES:
            return joined(HOME, path)
        if name.startswith(f"{HOME}._") and not is_offered(path.partition(".")[0]):
            return name
        if last not in dir(parent) or not isinstance(other := getattr(parent, last), ModuleType):
            refuse_import(path)
        return other.__name__

    def find_spec(
        self, name: str, _path: Sequence[str] | None = None, _target: ModuleType | None = None
    ) -> ModuleSpec | None:
        own = self._own_name(name)
        if own is None or (own == name and name.removeprefix(f"{HOME}.") not in EMPTY_MODULES):
            return None
        return ModuleSpec(name, self, is_package=True, loader_state=own)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        if (own := module.__spec__.loader_state) != module.__name__:
            sys.modules[module.__name__] = importlib.import_module(own)
        else:
            vars(module)["__all__"] = []
            refuse_other_names(own)


finder = _Finder()
sys.meta_path.insert(0, finder)
