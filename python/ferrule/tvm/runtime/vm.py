"""Relay's virtual machine."""

from ferrule.tvm import _namespaces
from ferrule.tvm._executors import Executable, VirtualMachine

__all__ = ["Executable", "VirtualMachine"]

_namespaces.refuse_other_names(__name__)
