"""The importers for PyTorch."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._pytorch import ExportedProgramImporter, from_exported_program, from_fx

# Other names that TVM has had for modules.
exported_program_translator = fx_translator = sys.modules[__name__]

__all__ = ["ExportedProgramImporter", "from_exported_program", "from_fx"]

_namespaces.refuse_other_names(__name__)
