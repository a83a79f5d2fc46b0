"""Four layers, as each source writes them, reach the same generators and keep their weights' width."""

import numpy as np
import pytest
import tensorflow as tf
import torch

import ferrule
from ferrule import _core, tvm
from ferrule.tvm import relax
from graphs import Graph, assert_close, normal
from torch_checks import Function

WIDTH, HEADS, BLOCK = 1024, 16, 32
SIZE = WIDTH // HEADS
_rng = np.random.default_rng(0)
HALVES = (normal(_rng, WIDTH, WIDTH) / 32).astype(np.float16)
NIBBLES = _rng.integers(256, size=(WIDTH, WIDTH // BLOCK, BLOCK // 2), dtype=np.uint8)
SCALES = _rng.uniform(0.01, 0.02, (WIDTH, WIDTH // BLOCK, 1)).astype(np.float32)


class Numpy:
    """The oracle, in f64. A cache is [batch, head, position, feature]."""

    @staticmethod
    def f16(x):
        return np.float64(x) @ np.float64(HALVES)

    @staticmethod
    def int4(x):
        levels = np.stack([NIBBLES & 15, NIBBLES >> 4], -1).reshape(WIDTH, -1, BLOCK)
        return x @ ((levels - 8.0) * SCALES).reshape(WIDTH, WIDTH).T

    @classmethod
    def attention(cls, x, *cache):
        q = cls.f16(x).reshape(1, -1, HEADS, SIZE).swapaxes(1, 2)
        k = np.concatenate([*cache, q], 2)
        weights = np.exp(q @ k.mT / SIZE**0.5) * np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2])
        return weights / weights.sum(-1, keepdims=True) @ k


class Onnx:
    def compile(self, layer, arrays):
        self.g = Graph(opset=23)
        return ferrule.compile(self.g.model(layer(*map(self.g.input, arrays))))

    def f16(self, x):
        return self.g.MatMul(x, HALVES)

    def int4(self, x):
        sizes = {"K": WIDTH, "N": WIDTH, "bits": 4, "block_size": BLOCK}
        return self.g.MatMulNBits(x, NIBBLES, SCALES.ravel(), domain="com.microsoft", **sizes)

    def attention(self, x, *cache):
        q = self.g.Transpose(self.g.Reshape(self.f16(x), [1, -1, HEADS, SIZE]), perm=[0, 2, 1, 3])
        return self.g.Attention(q, q, q, *(["", *cache, *cache] if cache else []), is_causal=1)


class TensorFlow:
    def compile(self, layer, arrays):
        return ferrule.compile(tf.function(layer, autograph=False), example_inputs=arrays)

    def f16(self, x):
        return x @ tf.constant(HALVES)

    def int4(self, x):
        pair = [tf.bitwise.bitwise_and(NIBBLES, 15), tf.bitwise.right_shift(NIBBLES, 4)]
        levels = tf.cast(tf.reshape(tf.stack(pair, -1), [WIDTH, -1, BLOCK]), tf.float32)
        return tf.matmul(x, tf.reshape((levels - 8) * SCALES, [WIDTH, WIDTH]), transpose_b=True)

    def attention(self, x, *cache):
        q = tf.transpose(tf.reshape(self.f16(x), [1, -1, HEADS, SIZE]), [0, 2, 1, 3])
        k = tf.concat([*cache, q], 2)
        scores = tf.matmul(q, k, transpose_b=True) * SIZE**-0.5
        if not cache:
            scores = tf.where(np.tri(q.shape[2], dtype=bool), scores, np.float16(-np.inf))
        return tf.nn.softmax(scores) @ k


class PyTorch:
    def compile(self, layer, arrays):
        self.module = Function(layer)
        for name, array in {"halves": HALVES.T.copy(), "nibbles": NIBBLES, "scales": SCALES}.items():
            self.module.register_buffer(name, torch.from_numpy(array))
        return ferrule.compile(self.module, example_inputs=tuple(map(torch.from_numpy, arrays)))

    def f16(self, x):
        return torch.nn.functional.linear(x, self.module.halves)

    def int4(self, x):
        levels = torch.stack([self.module.nibbles & 15, self.module.nibbles >> 4], -1).view(WIDTH, -1, BLOCK)
        return torch.nn.functional.linear(x, ((levels.float() - 8) * self.module.scales).view(WIDTH, WIDTH))

    def attention(self, x, *cache):
        q = self.f16(x).view(1, -1, HEADS, SIZE).transpose(1, 2)
        k = torch.cat([*cache, q], 2)
        return torch.nn.functional.scaled_dot_product_attention(q, k, k, is_causal=not cache)


class Relax:
    def compile(self, layer, arrays):
        builder = relax.BlockBuilder()
        params = [relax.Var(f"x{i}", relax.TensorType(x.shape, x.dtype.name)) for i, x in enumerate(arrays)]
        with builder.function("main", params):
            builder.emit_func_output(layer(*params))
        machine = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())
        return lambda *given: machine["main"](*map(tvm.runtime.tensor, given)).numpy()

    def f16(self, x):
        return relax.op.matmul(x, relax.const(HALVES))

    def int4(self, x):
        op, nibbles = relax.op, relax.const(NIBBLES[..., None])
        pair = [
            op.bitwise_and(nibbles, relax.const(15, "uint8")),
            op.right_shift(nibbles, relax.const(4, "uint8")),
        ]
        levels = op.astype(op.reshape(op.concat(pair, -1), [WIDTH, WIDTH // BLOCK, BLOCK]), "float32")
        weights = op.reshape((levels - relax.const(8.0)) * relax.const(SCALES), [WIDTH, WIDTH])
        return op.matmul(x, op.permute_dims(weights))

    def attention(self, x, *cache):
        op, swap = relax.op, [0, 2, 1, 3]
        q = op.reshape(self.f16(x), [1, -1, HEADS, SIZE])
        k = op.concat([*(op.permute_dims(past, swap) for past in cache), q], 1)
        return op.permute_dims(op.nn.attention(q, k, k, causal_mask="BottomRight"), swap)


def halves(*shape):
    return (normal(_rng, *shape) / 2).astype(np.float16)


# The method, its operands, the generators besides the one that schedules by rule, and the weights.
LAYERS = {
    "f16": ("f16", [halves(20, WIDTH)], {"matmul"}, [HALVES]),
    "int4": ("int4", [normal(_rng, 1, WIDTH)], {"matmul"}, [NIBBLES, SCALES]),
    "attention": ("attention", [halves(40, WIDTH)], {"matmul", "attention"}, [HALVES]),
    "decoding": (
        "attention",
        [halves(1, WIDTH), halves(1, HEADS, 99, SIZE)],
        {"matmul", "attention"},
        [HALVES],
    ),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("importer", [Onnx, TensorFlow, PyTorch, Relax])
def test_generators_and_file_size(importer, name, monkeypatch):
    method, arrays, generators, weights = LAYERS[name]
    compiles, source = [], importer()

    def watched(content, options, compile=_core.compile):
        compiles.append((_core.generators_met(content, options), compile(content, options)))
        return compiles[-1][1]

    monkeypatch.setattr(_core, "compile", watched)
    got = source.compile(getattr(source, method), arrays)(*arrays)
    # The result is rounded to f16 once.
    tolerance = 2**-10 if got.dtype == np.float16 else 2e-5
    assert_close([got], [getattr(Numpy, method)(*arrays).astype(arrays[0].dtype)], tolerance)
    ((met, executor),) = compiles
    assert dict(met).keys() - {"scheduled"} == generators
    assert len(executor.to_bytes()) <= 1.2 * sum(weight.nbytes for weight in weights)
