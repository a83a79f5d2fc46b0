"""Apache TVM's spellings over Ferrule. See docs/tvm.md.

After `install()`, `import tvm` gives this module. `_names.py` lists what it and its submodules offer.
"""

import sys
from typing import Any

from ferrule._errors import InvalidValueError
from ferrule.tvm import _namespaces

__version__ = "0.26.0"


def install() -> None:
    """From here on, `import tvm` and `import topi` give Ferrule, whether or not TVM is installed."""
    loaded = sys.modules.get("tvm")
    if loaded is not None and loaded is not sys.modules[__name__]:
        raise InvalidValueError(
            "TVM itself has already been imported; call ferrule.tvm.install() before that"
        )
    _namespaces.finder.roots |= {"tvm": "", "topi": "topi"}


def __getattr__(name: str) -> Any:
    return _namespaces.look_up("", name)


def __dir__() -> list[str]:
    return ["install", *_namespaces.names_in("")]
