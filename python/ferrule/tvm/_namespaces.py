"""Makes the modules that `_names.py` lists, each when it is first imported, and each name when first used."""

import difflib
import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from ferrule._errors import UnsupportedError
from ferrule.tvm._names import ADVICE, ALIASES, EMPTY_MODULES, GENERAL_ADVICE, MODULES, PLACEHOLDERS

_HOME = "ferrule.tvm"


class NotOfferedError(UnsupportedError):
    """A name of TVM's that Ferrule does not offer."""


class _NoAttributeError(NotOfferedError, AttributeError):
    pass


class _NoModuleError(NotOfferedError, ImportError):
    pass


def _joined(*parts: str) -> str:
    return ".".join(filter(None, parts))


def why_not(path: str) -> str:
    """The message for `tvm.<path>`."""
    parent, _, name = path.rpartition(".")
    parts = path.split(".")
    advice = next((ADVICE[part] for part in reversed(parts) if part in ADVICE), GENERAL_ADVICE)
    close = difflib.get_close_matches(name, names_in(parent), 1, 0.8) if parent in MODULES else []
    guess = f"\n  hint: there is {_joined('tvm', parent, close[0])}" if close and close[0] != name else ""
    return f"tvm.{path} is not offered by Ferrule{guess}\n  hint: {advice}"


def refuse(path: str) -> NoReturn:
    raise _NoAttributeError(why_not(path))


def _made_in(source: str) -> list[str]:
    """A file's public functions and classes, without those that it imports."""

    def is_own(name: str, value: Any) -> bool:
        home = getattr(value, "__module__", "")
        return home == source or (home.startswith(_HOME) and vars(sys.modules[home]).get(name) is not value)

    return [
        name
        for name, value in vars(importlib.import_module(source)).items()
        if name[0] != "_" and is_own(name, value)
    ]


@functools.cache
def _entries(path: str) -> dict[str, tuple[str, str]]:
    """Each name in a module, with the file that has it and its name there. The first of a name counts."""
    entries: dict[str, tuple[str, str]] = {}
    for line in MODULES.get(path, "").strip().splitlines():
        source, *names = line.split()
        if source.startswith("+"):
            entries = _entries(source[1:]) | entries
            continue
        source = f"{_HOME}.{source}"
        for name in names or _made_in(source):
            spelling, _, original = name.partition("=")
            entries.setdefault(spelling, (source, original or spelling))
    return entries


def _is_module(path: str) -> bool:
    return path in MODULES or path in ALIASES


def names_in(path: str) -> list[str]:
    children = (child.rpartition(".") for child in (*MODULES, *ALIASES) if child)
    return sorted({*_entries(path), *(name for parent, _, name in children if parent == path)})


def _placeholder(path: str) -> Callable[..., NoReturn]:
    def call(*_args: Any, **_keywords: Any) -> NoReturn:
        raise NotOfferedError(why_not(path))

    return call


def look_up(path: str, name: str) -> Any:
    if name == "__all__":
        return [own for own in _entries(path) if own[0] != "_"]
    if name.startswith("__"):
        raise AttributeError(name)
    if name in _entries(path):
        source, original = _entries(path)[name]
        value = getattr(importlib.import_module(source), original)
        setattr(sys.modules[_joined(_HOME, path)], name, value)
        return value
    whole = _joined(path, name)
    if _is_module(whole):
        return importlib.import_module(f"{_HOME}.{whole}")
    return _placeholder(whole) if whole in PLACEHOLDERS else refuse(whole)


def _resolved(path: str) -> str:
    """With any alias at its start replaced."""
    parent, _, name = path.rpartition(".")
    whole = _joined(_resolved(parent), name) if parent else name
    return ALIASES.get(whole, whole)


class _Finder:
    """Every spelling of a module gives one object, whose own name is under `ferrule.tvm`."""

    def __init__(self) -> None:
        self.roots = {_HOME: ""}

    def _path_of(self, name: str) -> str | None:
        for root, start in self.roots.items():
            if f"{name}.".startswith(f"{root}."):
                return _resolved(_joined(start, name[len(root) + 1 :]))
        return None

    def find_spec(
        self, name: str, _path: Sequence[str] | None = None, _target: Any = None
    ) -> ModuleSpec | None:
        path = self._path_of(name)
        if path is None or (name.startswith(f"{_HOME}._") and not _is_module(path.partition(".")[0])):
            return None
        if path not in MODULES and path not in EMPTY_MODULES:
            raise _NoModuleError(why_not(path))
        return ModuleSpec(name, self, is_package=True, loader_state=path)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        path = module.__spec__.loader_state
        if module.__name__ != _joined(_HOME, path):
            sys.modules[module.__name__] = importlib.import_module(_joined(_HOME, path))
            return
        vars(module).update(__getattr__=functools.partial(look_up, path), __dir__=lambda: names_in(path))
        # Importing a submodule sets it on its parent, where a function of the same name must stay.
        module.__class__ = _Namespace


class _Namespace(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        assert self.__spec__ is not None
        if not isinstance(value, ModuleType) or name not in _entries(self.__spec__.loader_state):
            super().__setattr__(name, value)


finder = _Finder()
sys.meta_path.insert(0, finder)
