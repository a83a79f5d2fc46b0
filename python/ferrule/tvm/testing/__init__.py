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
    requires_aarch64,
    requires_cuda,
    requires_gpu,
    requires_llvm,
    requires_metal,
    requires_nvptx,
    requires_opencl,
    requires_package,
    requires_rocm,
    requires_vulkan,
    requires_x86,
    slow,
    uses_gpu,
)
from ferrule.tvm._testing import requires_other_library as requires_cublas
from ferrule.tvm._testing import requires_other_library as requires_cudnn
from ferrule.tvm._testing import requires_other_library as requires_cutlass
from ferrule.tvm._testing import requires_other_library as requires_hexagon
from ferrule.tvm._testing import requires_other_library as requires_rpc
from ferrule.tvm._testing import span_filling as disable_span_filling
from ferrule.tvm._testing import span_filling as enable_span_filling
from ferrule.tvm.testing import plugin as plugin

# Other names that TVM has had for modules.
utils = sys.modules[__name__]

__all__ = [
    "assert_allclose",
    "assert_prim_expr_equal",
    "device_enabled",
    "disable_span_filling",
    "enable_span_filling",
    "enabled_targets",
    "exclude_targets",
    "fixture",
    "main",
    "parameter",
    "parameters",
    "parametrize_targets",
    "pytest_generate_tests",
    "requires_aarch64",
    "requires_cublas",
    "requires_cuda",
    "requires_cudnn",
    "requires_cutlass",
    "requires_gpu",
    "requires_hexagon",
    "requires_llvm",
    "requires_metal",
    "requires_nvptx",
    "requires_opencl",
    "requires_package",
    "requires_rocm",
    "requires_rpc",
    "requires_vulkan",
    "requires_x86",
    "slow",
    "uses_gpu",
]

_namespaces.refuse_other_names(__name__)
