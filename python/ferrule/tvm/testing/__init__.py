"""Helpers for tests."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._testing import (
    assert_allclose,
    assert_prim_expr_equal,
    device_enabled,
    enabled_targets,
    exclude_targets,
    fixture,
    main,
    parameter,
    parameters,
    parametrize_targets,
    pytest_generate_tests,
    requires_cuda,
    requires_gpu,
    requires_llvm,
    requires_metal,
    requires_nvptx,
    requires_opencl,
    requires_rocm,
    requires_vulkan,
    slow,
    uses_gpu,
)
from ferrule.tvm.testing import plugin as plugin

# Other names that TVM has had for modules.
utils = sys.modules[__name__]

__all__ = [
    "assert_allclose",
    "assert_prim_expr_equal",
    "device_enabled",
    "enabled_targets",
    "exclude_targets",
    "fixture",
    "main",
    "parameter",
    "parameters",
    "parametrize_targets",
    "pytest_generate_tests",
    "requires_cuda",
    "requires_gpu",
    "requires_llvm",
    "requires_metal",
    "requires_nvptx",
    "requires_opencl",
    "requires_rocm",
    "requires_vulkan",
    "slow",
    "uses_gpu",
]

_namespaces.refuse_other_names(__name__)
