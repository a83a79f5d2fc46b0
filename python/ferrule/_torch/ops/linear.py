"""Matrix products, and linear systems."""

from collections.abc import Sequence
from typing import Any

from ferrule._errors import UnsupportedError
from ferrule._torch.node import Converters, Node
from ferrule._torch.value import Operand, Value, unrounded, where


def linear(x: Value, weights: Value, bias: Value | None) -> Value:
    return x.call("nn.linear", weights, *([] if bias is None else [bias]))


def _linear(n: Node, x: Value, weights: Value, bias: Value | None) -> Value:
    return linear(x, weights, bias)


def _product(n: Node, a: Value, b: Value) -> Value:
    return a @ b


def _scaled(n: Node, x: Value, factor: Operand) -> Value:
    return x if factor == 1 else x * unrounded(n.builder, factor, x.dtype)


def _add_product(n: Node, x: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    product = a @ b
    if product.rank > n.traced.ndim:
        product = product.call("sum", axis=0)
    product = _scaled(n, product, alpha)
    # With a factor of 0, even NaN is ignored.
    return product if beta == 0 else product + _scaled(n, x.cast(product.dtype), beta)


def _einsum(n: Node, equation: str, operands: Sequence[Value], _path: Any = None) -> Value:
    return operands[0].call("einsum", *operands[1:], equation=equation)


def _trilinear(n: Node, *arguments: Any) -> Value:
    factors, added, summed = arguments[:3], arguments[3:6], arguments[6]
    letters = [chr(ord("a") + axis) for axis in range(factors[0].rank + len(added[0]))]

    def without(axes: list[int]) -> str:
        return "".join(letter for axis, letter in enumerate(letters) if axis not in axes)

    return _einsum(n, f"{','.join(map(without, added))}->{without(summed)}", factors)


def _swapped(a: Value) -> Value:
    return a.move_axis(-1, -2)


def _solve(n: Node, a: Value, b: Value, is_left: bool = True) -> Value:
    traced = n.traced[0] if isinstance(n.traced, list | tuple) else n.traced
    if b.rank == 1 or (b.rank == a.rank - 1 and traced.ndim == b.rank):  # It holds vectors.
        return a.call("solve", b.insert_axis(b.rank)).pick(-1, 0)
    return a.call("solve", b) if is_left else _swapped(_swapped(a).call("solve", _swapped(b)))


def _solve_triangular(
    n: Node, a: Value, b: Value, is_upper: bool, is_left: bool, has_unit_diagonal: bool
) -> Value:
    diagonal = a.positions(-1) - a.positions(-2)
    a = where(diagonal >= 0 if is_upper else diagonal <= 0, a, 0)
    return _solve(n, where(diagonal.equals(0), 1, a) if has_unit_diagonal else a, b, is_left)


def _results(n: Node, results: list[Value], has_status: bool = False) -> list[Value | None]:
    """Then come PyTorch's factors for gradients, and a status. A singular matrix fails the run."""
    factors = range(len(results), len(n.traced) - has_status)
    if any(map(n.wants, factors)):
        raise UnsupportedError("the factors of a matrix are not supported")
    batch = n.values[n.source.args[0]].shape[:-2]
    return [*results, *(None for _ in factors), *([n.full(batch, 0)] if has_status else [])]


def _sign_and_logarithm(n: Node, a: Value) -> list[Value | None]:
    pivots = a.call("linear.pivots")
    return _results(
        n, [pivots.call("sign").call("prod", axis=-1), abs(pivots).call("log").call("sum", axis=-1)]
    )


CONVERTERS: Converters = {
    "_linalg_det": lambda n, a: _results(n, [a.call("determinant")]),
    "_linalg_slogdet": _sign_and_logarithm,
    "_linalg_solve_ex": lambda n, a, b, is_left, _: _results(n, [_solve(n, a, b, is_left)], has_status=True),
    "inverse linalg_inv": lambda n, a: a.call("inverse"),
    "linalg_solve": _solve,
    "linalg_inv_ex": lambda n, a, _: _results(n, [a.call("inverse")], has_status=True),
    "linalg_solve_triangular": _solve_triangular,
    "_trilinear": _trilinear,
    "addbmm addmm addmv baddbmm": _add_product,
    "bmm dot matmul mm mv": _product,
    "bmm.dtype mm.dtype": lambda n, a, b, dtype: a.cast(dtype) @ b.cast(dtype),
    "einsum": _einsum,
    "linear": _linear,
}
