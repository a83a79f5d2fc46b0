"""What `contrib.cblas` offers, with no other library."""

from ferrule import ops, te
from ferrule.tvm._arrays import NDArray
from ferrule.tvm._functions import register_func
from ferrule.tvm._tensors import Tensor


def matmul(
    lhs: Tensor, rhs: Tensor, transa: bool = False, transb: bool = False, **_options: object
) -> Tensor:
    """Ferrule's own kernel, for matrices or for batches of them."""
    equation = f"...{'ki' if transa else 'ik'},...{'jk' if transb else 'kj'}->...ij"
    return Tensor(
        te.call(lambda a, b: ops.einsum([a, b], equation=equation), lhs._tensor, rhs._tensor, name="C")
    )


def _packed_matmul(a: NDArray, b: NDArray, out: NDArray, transa: bool, transb: bool) -> None:
    out.copyfrom((a.numpy().T if transa else a.numpy()) @ (b.numpy().T if transb else b.numpy()))


register_func("tvm.contrib.cblas.matmul", _packed_matmul, override=True)
