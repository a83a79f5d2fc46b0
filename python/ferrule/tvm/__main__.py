"""Runs a program that was written for TVM."""

import os
import runpy
import sys

from ferrule.tvm import install

USAGE = "usage: python -m ferrule.tvm SCRIPT [ARGUMENTS]\n       python -m ferrule.tvm -m MODULE [ARGUMENTS]"


def main(arguments: list[str]) -> int | str | None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return None
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[1:] if is_module else arguments
    if not sys.argv or sys.argv[0].startswith("-"):
        return USAGE
    if not is_module and not os.path.exists(sys.argv[0]):
        return f"there is no file {sys.argv[0]!r}"
    install()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
