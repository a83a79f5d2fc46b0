"""The `ferrule` command. It is the C++ one, with the parts that need Python: see cli/command_line.h."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence

from ferrule import _core, ir
from ferrule._command import _language
from ferrule._command._cluster import run_on_cluster
from ferrule._command._frameworks import run_framework
from ferrule._command._hub import fetch_model
from ferrule._torch import archive


def _import_archive(
    path: bytes, shapes: Mapping[str, list[int | str]], outputs: Sequence[str]
) -> ir.Module | None:
    if not archive.is_archive(os.fsdecode(path)):
        return None
    program = archive.load(os.fsdecode(path))
    from ferrule._torch.program import import_model

    return import_model(program, None, shapes, outputs).module


def run(words: Sequence[str]) -> int:
    """Gives the exit status."""
    return _core.run_command(
        [*map(os.fsencode, words)], _import_archive, fetch_model, run_framework, run_on_cluster
    )


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if sys.argv[1:] and sys.argv[1] in _language.COMMANDS:
        return _language.run(sys.argv[1], sys.argv[2:])
    # As in a native program: Python would act on these only once the command had returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run(sys.argv[1:])
