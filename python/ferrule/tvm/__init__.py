"""Apache TVM's spellings over Ferrule. See docs/tvm.md.

After `install()`, `import tvm` gives this module. Its names are those of `_top.py`, which is slow to import,
and so waits until one is used.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from ferrule._errors import InvalidValueError
from ferrule.tvm import _namespaces, _refusals

__version__ = "0.26.0"


def install() -> None:
    """From here on, `import tvm`, `topi` and `tvm_ffi` give Ferrule, whether or not TVM is installed."""
    loaded = sys.modules.get("tvm")
    if loaded is not None and loaded is not sys.modules[__name__]:
        raise InvalidValueError(
            "TVM itself has already been imported; call ferrule.tvm.install() before that"
        )
    _namespaces.finder.roots |= {"tvm": __name__, "topi": f"{__name__}.topi", "tvm_ffi": f"{__name__}.ffi"}


if TYPE_CHECKING:
    from ferrule.tvm._top import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        if _refusals.has_file(name):
            return importlib.import_module(f"{__name__}.{name}")
        top = importlib.import_module(f"{__name__}._top")
        if name == "__all__":  # As in the other modules, a star takes no submodules.
            return [own for own in top.__all__ if not isinstance(getattr(top, own), ModuleType)]
        if name not in top.__all__:
            return _namespaces.missing("", name)
        return globals().setdefault(name, getattr(top, name))

    def __dir__() -> list[str]:
        return ["install", *importlib.import_module(f"{__name__}._top").__all__]
