"""Runs a program that was written for another package, with Ferrule in that package's place."""

import os
import runpy
import sys
from collections.abc import Callable


def run_script(package: str, install: Callable[[], None], arguments: list[str]) -> str | None:
    """Gives what `sys.exit` takes."""
    usage = f"usage: python -m {package} SCRIPT [ARGUMENTS]\n       python -m {package} -m MODULE [ARGUMENTS]"
    if arguments[:1] in (["-h"], ["--help"]):
        print(usage)
        return None
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[1:] if is_module else arguments
    if not sys.argv or sys.argv[0].startswith("-"):
        return usage
    if not is_module and not os.path.exists(sys.argv[0]):
        return f"there is no file {sys.argv[0]!r}"
    install()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")
    return None
