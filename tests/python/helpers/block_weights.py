"""Block-quantised matrices with their real values, and rows as the kernels round them."""

import numpy as np

from ferrule import ir, ops
from graphs import normal


def rounded(x, span):
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % span)]).reshape(len(x), -1, span)
    peaks = np.abs(padded).max(-1, keepdims=True)
    levels = np.rint(padded * (np.float32(127) / np.maximum(peaks, np.float32(1e-30))))
    return (levels.astype(np.float64) * peaks / 127).reshape(len(x), -1)[:, : x.shape[1]]


class Matrix:
    def __init__(
        self,
        rng,
        bits,
        block,
        dtype=np.uint8,
        zeros=False,
        offsets=False,
        shape=(77, 201),
        level=None,
        from_table=False,
    ):
        lowest, blocks = (
            -(2 ** (bits - 1)) * (dtype == np.int8),
            (shape[0], -(-shape[1] // block) if block else 1),
        )
        levels = np.full(shape, level) if level else rng.integers(lowest, lowest + 2**bits, shape)
        stored = levels.astype(dtype)
        if from_table:
            table, places = stored.ravel()[:16], rng.integers(256, size=shape, dtype=np.uint8)
            levels, stored = (
                table[places & 15].astype(int),
                ops.take(table, ops.cast(ir.Constant(places) & 15, "int32")),
            )
        scales = rng.uniform(-0.02, 0.02, blocks).astype(np.float16)
        zero = rng.integers(lowest, lowest + 2**bits, blocks if zeros else ())
        shifts = [normal(rng, *blocks) / 9] * offsets

        def spread(p):
            return np.repeat(p, block, 1)[:, : shape[1]] if block and np.ndim(p) else p

        self.real = (levels - spread(zero)) * spread(scales.astype(np.float64)) + sum(map(spread, shifts))
        operands = [
            stored,
            ops.cast(ir.Constant(scales), "float32"),
            np.asarray(zero, dtype),
            *shifts,
        ]
        self.expr = ir.OpCall("quant.dequantize", operands, {"bits": bits, "axis": 1, "block": block})

    def layer(self, rows="n"):
        x = ir.Var("x", ir.TensorType((rows, self.real.shape[1]), "float32"))
        return x, ir.OpCall("nn.linear", [ir.OpCall("quant.allow_rounding", [x]), self.expr])
