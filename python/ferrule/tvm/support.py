"""What this build has, and the helpers that 0.26 keeps here."""

from ferrule.tvm import _namespaces
from ferrule.tvm._utilities import describe, libinfo
from ferrule.tvm.contrib import cc as cc
from ferrule.tvm.contrib import utils as utils

__all__ = ["describe", "libinfo"]

_namespaces.refuse_other_names(__name__)
