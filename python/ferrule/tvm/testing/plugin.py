"""The plugin that gives pytest the fixtures `target` and `dev`."""

from ferrule.tvm import _namespaces
from ferrule.tvm._testing import pytest_generate_tests

__all__ = ["pytest_generate_tests"]

_namespaces.refuse_other_names(__name__)
