"""Products of matrices."""

from ferrule.tvm import _namespaces
from ferrule.tvm._blas import matmul
from ferrule.tvm._blas import matmul as batch_matmul

__all__ = ["batch_matmul", "matmul"]

_namespaces.refuse_other_names(__name__)
