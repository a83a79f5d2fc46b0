"""The packages that only language models need."""

import importlib
from typing import Any

from ferrule._errors import UnsupportedError


def need(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(f"this needs the package {error.name}; install ferrule[llm]") from error
