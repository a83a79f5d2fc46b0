"""Rounds a matrix to levels, with a scale in f16 for each block of a row."""

import functools

import numpy as np

from ferrule import ir, ops
from ferrule._compile import compile
from ferrule._model import Model
from ferrule.llm._weights import Array, Blocks, Weight, as_floats

BLOCK = 32
# A block's largest element is tried at each of these distances, in levels, beyond the lowest level.
OVERSHOOTS = np.linspace(-1, 1, 16, dtype=np.float32)
SEARCHED_AT_ONCE = 2**16  # So that all their tries stay in the cache.
DAMPING = 0.03


@functools.cache
def _search() -> Model:
    """Fits a scale to each way of rounding a block, and gives the best, with the levels nearest under it."""
    blocks = ir.size("blocks")
    x = ir.Var("x", ir.TensorType(("rows", blocks, BLOCK), "float32"))
    importance = ir.Var("importance", ir.TensorType((blocks, BLOCK), "float32"))
    zero = ir.Var("zero", ir.TensorType((), "float32"))

    def ratio(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return ops.where(ops.eq(b, 0), 0, a / b)

    def nearest(steps: ir.Expr) -> ir.Expr:
        return ops.minimum(ops.maximum(ops.round(steps), -zero), zero - 1)

    # There is one more level below the zero than above, so the scale's sign sends the largest element there.
    low, high = ops.min(x, 2, True), ops.max(x, 2, True)
    inverses = ratio(-zero - ir.Constant(OVERSHOOTS), ops.where(high > -low, high, low))

    def total(term: ir.Expr) -> ir.Expr:
        return ops.sum(term * ops.expand_dims(importance, 2), 2)

    column = ops.expand_dims(x, 3)
    tried = nearest(column * ops.expand_dims(inverses, 2))
    along, square = total(tried * column), total(tried * tried)
    fitted = ratio(along, square)
    scales = ops.cast(ops.take_along(fitted, ops.argmax(fitted * along, 2, True), 2), "float16")
    levels = ops.cast(nearest(ratio(x, ops.cast(scales, "float32"))) + zero, "uint8")
    return compile(ir.Function([x, importance, zero], ir.Tuple([scales, levels])))


class Inputs:
    """What a matrix's inputs were like, from the sums of their products."""

    def __init__(self, moments: Array) -> None:
        power = np.diagonal(moments)
        floor = DAMPING * power.mean() or 1
        self.importance = (power + floor) / floor
        # The inputs that matter most are rounded first, while many others can make up for them.
        self.order = np.argsort(-power, kind="stable")
        backwards = self.order[::-1]
        damped = moments[np.ix_(backwards, backwards)]
        damped[np.diag_indices_from(damped)] += floor
        factor = np.linalg.cholesky(damped)[::-1, ::-1]
        # Row k says how much of each earlier weight's error the k-th one should take on.
        self.feedback = np.ascontiguousarray((factor / np.diagonal(factor)).T, np.float32)


def _rounded_in_turn(matrix: Array, scales: Array, zero: int, inputs: Inputs) -> Array:
    """GPTQ: rounds a column at a time, and moves the later ones to cancel its error in the results."""
    errors = np.ascontiguousarray(matrix.T[inputs.order])  # Each holds its weights until it is rounded.
    steps = np.ascontiguousarray(scales.T, np.float32)
    inverses = np.divide(1, steps, out=np.zeros_like(steps), where=steps != 0)
    levels = np.empty(errors.shape, np.uint8)
    for first in range(0, len(errors), BLOCK):
        end = first + BLOCK
        wanted = errors[first:end] + inputs.feedback[first:end, :first] @ errors[:first]
        for k, column in enumerate(inputs.order[first:end], first):
            level = wanted[k - first] + inputs.feedback[k, first:k] @ errors[first:k]
            level = np.rint(level * inverses[column // BLOCK]).clip(-zero, zero - 1)
            errors[k] -= level * steps[column // BLOCK]
            levels[column] = level + zero
    return levels.T


def quantise(weight: Weight, bits: int, inputs: Inputs | None = None) -> Blocks:
    matrix, zero = as_floats(weight), 1 << bits - 1
    rows, depth = matrix.shape
    importance = np.ones(depth) if inputs is None else inputs.importance
    padded = np.pad(matrix, ((0, 0), (0, -depth % BLOCK))) if depth % BLOCK else matrix
    blocks = padded.reshape(rows, -1, BLOCK)
    importance = np.pad(importance, (0, -depth % BLOCK)).astype(np.float32).reshape(-1, BLOCK)
    step = max(SEARCHED_AT_ONCE // depth, 1)
    parts = [_search()(blocks[first : first + step], importance, zero) for first in range(0, rows, step)]
    scales, levels = (np.concatenate(own).reshape(rows, -1) for own in zip(*parts, strict=True))
    levels = levels[:, :depth]
    if not np.isfinite(scales).all():
        raise FloatingPointError
    return Blocks.of(
        levels if inputs is None else _rounded_in_turn(matrix, scales, zero, inputs),
        bits,
        BLOCK,
        zero,
        scales,
    )
